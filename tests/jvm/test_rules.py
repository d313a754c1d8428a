"""Weir finds the rows that Spark finds where the formats' rules for merging decide."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.jvm.conftest import WRITE, hudi_options, spark_rows, weir_rows, without
from tests.lakes.conftest import assert_same, checkpoints, only, put
from tests.lakes.test_nested import ROWS, SCHEMA, by_id, load
from tests.support.files import files

MODEL = "org.apache.hudi.common.model."
IN_LOGS = {"hoodie.parquet.small.file.limit": 0}


def rows(*values):
    return f"SELECT * FROM VALUES {', '.join(map(str, values))} AS t(id, dt, n, _hoodie_is_deleted)"


@only("merge-on-read")
@pytest.mark.parametrize("payload", ["OverwriteWithLatestAvroPayload", "DefaultHoodieRecordPayload"])
def test_logs_of_hudi_0x(weir, lake, spark, payload):
    options = hudi_options(lake.kind, more={f"{WRITE}payload.class": MODEL + payload, **IN_LOGS})
    # Each key has its own story: of values, and of deletes as negative ones.
    stories = [(1, 9, 5), (9, 5, 5), (1, 9, -5), (9, -5, -5), (1, -9, 5)]
    for step in range(3):
        batch = [(key, "d", abs(story[step]), story[step] < 0) for key, story in enumerate(stories)]
        spark.write_hudi(rows(*batch), lake.location(), "upsert", options)
    assert_same(without(weir_rows(weir, lake.source(), "shop.t"), "_hoodie_is_deleted"), spark_rows(spark, lake))


@only("merge-on-read")
def test_logs_without_meta_columns(weir, lake, spark):
    options = hudi_options(lake.kind, "dt", {"hoodie.populate.meta.fields": "false", **IN_LOGS})
    spark.write_hudi(rows(("a", "d", 1, False), ("b", "d", 1, False)), lake.location(), "upsert", options)
    spark.write_hudi(rows(("a", "d", 2, False)), lake.location(), "upsert", options)
    found = weir_rows(weir, lake.source(), "shop.t")
    assert sorted((row["id"], row["n"]) for row in found) == [("a", 2), ("b", 1)]


@only("copy-on-write")
def test_a_key_that_spark_has_in_two_partitions(weir, lake, spark):
    given = "SELECT * FROM VALUES (1L, 'd1', 1L), (1L, 'd2', 1L) AS t(id, dt, n)"
    spark.write_hudi(given, lake.location(), "upsert", hudi_options(lake.kind, "dt"))
    lake.load(checkpoints([put(1, "d3", 1)], columns={"id": "int64", "dt": "text", "n": "int64"}))
    assert sorted(row["dt"] for row in spark_rows(spark, lake)) == ["d1", "d2", "d3"]
    assert len(weir_rows(weir, lake.source(), "shop.t")) == 3


def test_sparks_deletion_vectors(weir, disk, spark, src):
    table = f"disk.{src}.t"
    spark.sql(
        f"CREATE TABLE {table} USING iceberg TBLPROPERTIES ('format-version' = '3', "
        "'write.delete.mode' = 'merge-on-read') AS SELECT id FROM range(0, 200000, 1, 1)",
        f"DELETE FROM {table} WHERE id IN (3, 5) OR id BETWEEN 70000 AND 90000",
        f"DELETE FROM {table} WHERE id > 140000 AND id % 2 = 0",
    )
    assert_same(weir_rows(weir, disk.source(), f"{src}.t"), spark.table(f"SELECT * FROM {table}").to_pylist())


def test_spark_reads_and_changes_nested_columns(weir, lake, spark):
    numbered = [{**row, "n": 1} for row in ROWS]
    schema = SCHEMA.append(pa.field("n", pa.int64()))
    load(lake, [{**row, "id": row["id"] % 3 + 1} for row in numbered], schema, key=["id"])
    load(lake, numbered, schema, key=["id"])
    assert by_id(spark_rows(spark, lake)) == numbered
    if lake.is_hudi:
        spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW own USING hudi OPTIONS (path '{lake.location()}')")
        changed = "SELECT id, tags, home, past, counts, 2L AS n FROM own WHERE id = 1"
        spark.write_hudi(changed, lake.location(), "upsert", hudi_options(lake.kind))
        assert by_id(weir_rows(weir, lake.source(), "shop.t")) == [{**numbered[0], "n": 2}, *numbered[1:]]


@only("iceberg")
@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai", "America/New_York"])
def test_parquet_in_sparks_old_calendar(weir, kind, spark, zone):
    settings = {f"spark.sql.parquet.{name}RebaseModeInWrite": "LEGACY" for name in ("datetime", "int96")}
    settings["spark.sql.session.timeZone"] = zone
    days = ["0001-01-02", "1000-03-01", "1582-10-04", "1582-10-15", "1890-06-01", "2024-02-29"]
    query = f"SELECT DATE(d) AS day, TIMESTAMP(d) AS at FROM (SELECT explode(array({str(days)[1:-1]})) AS d)"
    spark.sql(*(f"SET {name}={value}" for name, value in settings.items()))
    try:
        spark.sql(f"INSERT OVERWRITE DIRECTORY '{weir.folder}/old' USING parquet {query}")
        expected = spark.sql(f"SELECT STRING(day) AS day, unix_micros(at) AS at FROM ({query})")
    finally:
        spark.sql(*(f"RESET {name}" for name in settings), "SET spark.sql.session.timeZone=UTC")
    weir.run(weir.job(source=files("old"), sink=files("out")))
    found = pq.read_table(weir.folder / "out/old").cast(pa.schema({"day": pa.string(), "at": pa.int64()}))
    assert_same(found.to_pylist(), expected)
