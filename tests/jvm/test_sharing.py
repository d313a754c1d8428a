"""Spark and Weir take turns at writing a table."""

import pytest

from tests.jvm.conftest import (
    NO_METADATA,
    POSITION_DELETES,
    WRITE,
    churn,
    hudi_options,
    orders,
    spark_rows,
    weir_rows,
)
from tests.lakes.conftest import HUDI, assert_same, only, refusal

SERVICES = {
    "hoodie.compact.inline.max.delta.commits": 1,
    "hoodie.cleaner.commits.retained": 1,
    "hoodie.keep.min.commits": 2,
    "hoodie.keep.max.commits": 3,
    "hoodie.commits.archival.batch": 1,
}
ROWS = "SELECT id, concat('r', id % 2) AS region, CAST(id AS INT) AS n FROM range(1, 7)"
SAME_ROWS = (
    "CREATE TABLE t (id BIGINT PRIMARY KEY, region VARCHAR(9), n INT); "
    "INSERT INTO t VALUES (1, 'r1', 1), (2, 'r0', 2), (3, 'r1', 3), (4, 'r0', 4), (5, 'r1', 5), (6, 'r0', 6)"
)
CHANGES = (
    "UPDATE t SET n = 20 WHERE id = 2; UPDATE t SET region = 'r2', n = 30 WHERE id = 3; "
    "DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (7, 'r1', 7)"
)


@only(*HUDI)
def test_spark_takes_over_a_hudi_table_and_hands_it_back(db, lake, kind, either_spark):
    spark, table = either_spark, f"{db.src}.t"
    sink = lake.sink(partition_by=["region"], key=["id", "day"], keep_commits=3)
    db.source(orders())
    db.catch_up(None, sink)
    for turn in range(5):
        db.source(churn(turn))
        db.catch_up(None, sink)

    def write(operation, rows, more=None):
        options = {**NO_METADATA, f"{WRITE}precombine.field": "n", **(more or {})}
        columns = "CAST(id AS BIGINT) id, region, day, CAST(amount AS DECIMAL(12,2)) amount, n"
        query = f"SELECT {columns} FROM VALUES {rows} AS v(id, region, day, amount, n)"
        spark.write_hudi(query, lake.location(table), operation, options)

    def mirror(statements):
        db.source(f"SET sql_log_bin = 0; {statements}")
        assert_same(spark_rows(spark, lake, table), db.rows("t"))

    # Rows from the copy, from a log, from a later insert, and a new one.
    rows = (
        "(1, 'south', DATE '2024-02-01', 1.5, 100), (2, NULL, DATE '2024-01-31', 2.5, 100), "
        "(1001, 'north', DATE '2024-02-01', 3.5, 100), (2000, 'west', DATE '2024-02-01', 4.5, 100)"
    )
    write("upsert", rows)
    write("delete", "(3, 'north', DATE '2024-02-01', 0, 100)")
    mirror(f"REPLACE INTO t VALUES {rows}; DELETE FROM t WHERE id = 3")
    # Weir reads Spark's logs, and adds its own.
    db.source(churn(5))
    db.catch_up(None, sink)
    rows = rows.replace("100)", "200)")
    for _ in range(2):
        write("upsert", rows, {**SERVICES, "hoodie.compact.inline": str(kind == "merge-on-read").lower()})
    mirror(f"REPLACE INTO t VALUES {rows}")
    timeline = lake.folder(table) / ".hoodie"
    assert (
        list(timeline.glob("*.clean")) and list(timeline.glob("*.commit")) and list(timeline.glob("archived/.commits*"))
    )

    for turn in range(6, 11):
        db.source(churn(turn))
        db.catch_up(None, sink)
    assert_same(spark_rows(spark, lake, table), db.rows("t"))
    assert_same(weir_rows(db.weir, lake.source(), table), db.rows("t"))
    db.assert_in(lake, "t")


@only(*HUDI)
def test_weir_writes_to_a_hudi_table_that_spark_made(db, lake, kind, either_spark):
    table = f"{db.src}.t"
    payload = {f"{WRITE}payload.class": "org.apache.hudi.common.model.OverwriteWithLatestAvroPayload"}
    options = hudi_options(kind, "region", payload if kind == "merge-on-read" else None)
    either_spark.write_hudi(ROWS, lake.location(table), options=options)
    db.source(SAME_ROWS)
    sink = lake.sink(existing="append", partition_by=["region"], order_by="n")
    db.catch_up(None, sink)
    db.source(CHANGES)
    db.catch_up(None, sink)
    assert_same(spark_rows(either_spark, lake, table), db.rows("t"))


def test_spark_and_weir_take_turns_on_an_iceberg_table(db, disk, spark):
    table, sink = f"{db.src}.t", disk.sink(partition_by=["region", "bucket(2, id)"], keep_commits=3)

    def turn_of_weir(turn):
        db.source(churn(turn))
        db.catch_up(None, sink)
        assert_same(spark_rows(spark, disk, table), db.rows("t"))

    db.source(orders())
    turn_of_weir(0)
    turn_of_weir(1)
    spark.sql(f"ALTER TABLE disk.{table} SET TBLPROPERTIES ({POSITION_DELETES})")
    for statement in ("UPDATE {} SET n = 100, region = 'west' WHERE id < 3", "DELETE FROM {} WHERE id IN (7, 1000)"):
        spark.sql(statement.format(f"disk.{table}"))
        db.source(f"SET sql_log_bin = 0; {statement.format('t')}")
    turn_of_weir(2)
    spark.sql(
        f"CALL disk.system.rewrite_position_delete_files(table => '{table}', options => map('rewrite-all', 'true'))",
        f"CALL disk.system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))",
        f"CALL disk.system.rewrite_manifests('{table}')",
        f"CALL disk.system.expire_snapshots(table => '{table}', older_than => TIMESTAMP '2999-01-01 00:00:00')",
    )
    for turn in range(3, 7):
        turn_of_weir(turn)
    disk.assert_holds(db.rows("t"), table)


def test_weir_writes_to_an_iceberg_table_that_spark_made_and_evolved(db, disk, spark):
    table = f"{db.src}.t"
    spark.sql(
        f"CREATE TABLE disk.{table} USING iceberg PARTITIONED BY (bucket(2, id)) AS {ROWS}",
        f"ALTER TABLE disk.{table} REPLACE PARTITION FIELD bucket(2, id) WITH region",
    )
    db.source(SAME_ROWS)
    sink = disk.sink(existing="append", partition_by=["region"])
    db.catch_up(None, sink)
    db.source(CHANGES)
    db.catch_up(None, sink)
    assert_same(spark_rows(spark, disk, table), db.rows("t"))


def assert_refused(db, lake, reason, **options):
    db.source(f"{SAME_ROWS}; {CHANGES}")
    before = lake.files(f"{db.src}.t")
    for existing in ("append", "overwrite"):
        result = db.weir.run(db.job(None, lake.sink(existing=existing, **options)), "--fresh", code=None)
        assert reason in refusal(result).replace(lake.url, "").lower()
        assert lake.files(f"{db.src}.t") == before


# By a word of the refusal.
UNSAFE_HUDI = {
    "metadata table": {"hoodie.metadata.enable": "true"},
    "bucket": {"hoodie.index.type": "BUCKET", "hoodie.bucket.index.num.buckets": 2},
    "version": {"hoodie.write.table.version": 8},
    "pending": {
        "hoodie.compact.inline": "false",
        "hoodie.compact.schedule.inline": "true",
        "hoodie.compact.inline.max.delta.commits": 1,
    },
    "savepoint": {},
}


@only("merge-on-read")
@pytest.mark.parametrize("reason", UNSAFE_HUDI)
def test_an_unsafe_hudi_table_is_refused_untouched(db, lake, kind, spark, new_spark, reason):
    location, writer = lake.location(f"{db.src}.t"), new_spark if reason == "version" else spark
    for _ in range(2 if reason == "pending" else 1):
        writer.write_hudi(ROWS, location, options=hudi_options(kind, more=UNSAFE_HUDI[reason]))
    if reason == "savepoint":
        spark.sql(f"CALL create_savepoint(path => '{location}', commit_time => '{lake.commits(f'{db.src}.t')[0]}')")
    assert_refused(db, lake, reason, order_by="n")
    assert_same(weir_rows(db.weir, lake.source(), f"{db.src}.t"), writer.sql(ROWS))


@pytest.mark.parametrize("version", [1, 3])
def test_an_unsafe_iceberg_table_is_refused_untouched(db, disk, spark, version):
    properties = f"TBLPROPERTIES ('format-version' = '{version}')"
    spark.sql(f"CREATE TABLE disk.{db.src}.t USING iceberg {properties} AS SELECT * FROM ({ROWS})")
    assert_refused(db, disk, "format")
