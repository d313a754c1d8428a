"""Iceberg tables in a REST catalog, on S3."""

import signal

import pytest

from tests.jvm.conftest import POSITION_DELETES, churn, orders, weir_rows
from tests.lakes.conftest import assert_same, start_frozen


@pytest.fixture
def stage(catalog, minio):
    endpoints = {"catalog": {"url": catalog.uri}}
    return {"connector": "iceberg", "url": catalog.warehouse, "client": minio.client, "endpoints": endpoints}


def test_a_table_from_creation_to_drop(db, stage, catalog, minio, spark):
    table = f"{db.src}.t"
    sink = {**stage, "partition_by": ["region", "month(day)"], "keep_commits": 3, "schema_changes": "evolve"}

    def check(statements):
        db.source(statements)
        db.catch_up(None, sink)
        assert_same(spark.table(f"SELECT * FROM rest.{table}").to_pylist(), db.rows("t"))

    check(orders())
    assert catalog.client().load_table(table).schema().identifier_field_names() == {"id"}
    for turn in range(10):
        db.source(churn(turn))
        db.catch_up(None, sink)
    check(f"ALTER TABLE t ADD note TEXT, MODIFY n BIGINT, RENAME COLUMN amount TO total; {churn(10)}")
    check(f"ALTER TABLE t ADD m INT DEFAULT 7, DROP note; {churn(11)}")
    assert_same(catalog.read(table).to_pylist(), db.rows("t"))
    assert_same(weir_rows(db.weir, stage, table), db.rows("t"))
    snapshots = catalog.client().load_table(table).snapshots()
    lists = [f"s3://warehouse/{key}" for key in minio.keys("warehouse", f"iceberg/{db.src}/") if "/snap-" in key]
    assert len(snapshots) <= 6
    assert sorted(lists) == sorted(snapshot.manifest_list for snapshot in snapshots)
    check("TRUNCATE t")
    db.source("DROP TABLE t")
    db.catch_up(None, sink)
    assert catalog.tables(db.src) == []
    check(orders(5))


def test_keys_are_found_again_after_another_writer_commits_first(db, stage, catalog):
    """The other writer moves every row to a new file, at each of the first steps of Weir's commit."""
    table = f"{db.src}.t"
    db.source(orders())
    db.catch_up(None, stage)
    for turn in range(8):
        db.source(churn(turn))
        process = start_frozen(db.weir, db.cdc(None, stage), f"file-changed:{turn + 1}", "--until-caught-up")
        if process is None:
            assert turn > 2, "the commit has too few steps for this test"
            break
        other = catalog.client().load_table(table)
        other.overwrite(other.scan().to_arrow())
        process.stop(signal.SIGCONT, code=0)
        assert_same(catalog.read(table).to_pylist(), db.rows("t"))


def test_tables_that_spark_made_are_read_by_name_and_written(db, stage, spark):
    table = f"{db.src}.t"
    spark.sql(
        f"CREATE NAMESPACE rest.{db.src}",
        f"CREATE TABLE rest.{db.src}.old USING iceberg TBLPROPERTIES ({POSITION_DELETES}) "
        "AS SELECT id, concat('v', id) AS v FROM range(5)",
        f"ALTER TABLE rest.{db.src}.old RENAME TO {table}",
        f"DELETE FROM rest.{table} WHERE id = 2",
    )
    assert_same(weir_rows(db.weir, stage, table), [{"id": key, "v": f"v{key}"} for key in (0, 1, 3, 4)])
    db.source("CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'new'), (2, 'back')")
    db.copy(None, {**stage, "existing": "append"})
    assert [row["v"] for row in spark.sql(f"SELECT v FROM rest.{table} ORDER BY id")] == [
        "v0",
        "new",
        "back",
        "v3",
        "v4",
    ]
