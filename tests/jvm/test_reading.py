"""Spark reads what Weir wrote."""

from tests.jvm.conftest import churn, orders, spark_rows, without
from tests.lakes.conftest import assert_same
from tests.lakes.test_values import wrong_values
from tests.support import all_types


def test_every_type_arrives_by_copy_and_by_log(db, lake, sparks):
    source = {"tables": ["all_types", "keyless"], "consistency": "exact"}
    all_types.create(db.mysql, db.src)
    db.catch_up(source, lake.sink(), time_zone="UTC")
    all_types.change(db.mysql, db.src)
    db.catch_up(source, lake.sink(), time_zone="UTC")
    for spark in sparks:
        assert wrong_values(db, lake, spark_rows(spark, lake, f"{db.src}.all_types")) == {}
        assert_same(spark_rows(spark, lake, f"{db.src}.keyless"), db.rows("keyless"))


def test_a_long_history_on_s3_with_moves_schema_changes_and_maintenance(db, s3_lake, sparks):
    lake, table = s3_lake, f"{db.src}.t"
    sink = lake.sink(partition_by=["region", "month(day)"], keep_commits=3, schema_changes="evolve")

    def check(statements):
        db.source(statements)
        db.catch_up(None, sink)
        for spark in sparks:
            assert_same(without(spark_rows(spark, lake, table), "day_month"), db.rows("t"))

    db.source(orders())
    for turn in range(20):
        db.catch_up(None, sink)
        db.source(churn(turn))
    check(churn(20))
    history = [key for key in lake.minio.keys(lake.url.split("/")[2]) if key.endswith("commit") or "/snap-" in key]
    assert 0 < len(history) < 15
    check(
        f"{churn(21)}; ALTER TABLE t ADD note TEXT, ADD fee DECIMAL(5,2); UPDATE t SET note = 'é', fee = 1 WHERE id < 3"
    )
    check(f"ALTER TABLE t MODIFY n BIGINT, RENAME COLUMN note TO remark, DROP amount, ADD m INT DEFAULT 7; {churn(22)}")
    check("TRUNCATE t")


def test_filters_find_rows_by_partition_values_and_statistics(db, lake, sparks):
    table, texts = f"{db.src}.t", ["a/b=c %é", "x:y,z", "plain", "Ω" * 30]
    db.source("CREATE TABLE t (id INT, s VARCHAR(40), d DATE, price DECIMAL(9,2), `a b` INT, PRIMARY KEY (s, id))")
    for key, text in enumerate(texts):
        db.source(f"INSERT INTO t VALUES ({key - 1}, '{text}', '1969-12-30' + INTERVAL {key} DAY, {key} - 1.5, {key})")
    transforms = ["d", "price"] if lake.is_hudi else ["day(d)", "bucket(4, id)", "truncate(100, price)"]
    sink = lake.sink(partition_by=["s", *transforms])
    db.catch_up(None, sink)
    db.source("UPDATE t SET `a b` = 9 WHERE id < 1")
    db.catch_up(None, sink)
    for spark in sparks:
        rows = spark_rows(spark, lake, table)
        name = "a_b" if lake.is_hudi else "a b"
        assert_same(rows, [{name if k == "a b" else k: v for k, v in row.items()} for row in db.rows("t")])
        for condition in [f"s = '{texts[0]}'", f"s >= '{texts[3]}'", "d = DATE '1969-12-31'", "id = -1", "price < 0"]:
            found = spark.sql(f"SELECT id FROM loaded WHERE {condition}")
            expected = db.source(f"SELECT id FROM t WHERE {condition}")
            assert sorted((row["id"],) for row in found) == sorted(expected), condition
