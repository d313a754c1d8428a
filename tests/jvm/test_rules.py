"""Weir finds the rows that Spark finds where the formats' rules for merging decide."""

import pytest

from tests.jvm.conftest import WRITE, hudi_options, spark_rows, weir_rows
from tests.lakes.conftest import assert_same, checkpoints, only, put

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
    assert_same(weir_rows(weir, lake.source(), "shop.t"), spark_rows(spark, lake))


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
