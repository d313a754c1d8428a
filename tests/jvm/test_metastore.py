"""Tables are registered in a Hive metastore, where Spark finds them by name."""

from pyiceberg.catalog.hive import HiveCatalog

from tests.jvm.conftest import churn, orders, weir_rows
from tests.lakes.conftest import HUDI, assert_same, only, refusal
from tests.support.files import tree
from tests.support.lakes import without_hudi_columns

NULL = "__HIVE_DEFAULT_PARTITION__"
COLUMNS = [("id", "bigint"), ("day", "date"), ("amount", "decimal(12,2)"), ("n", "int")]


def endpoints(metastore):
    return {"metastore": {"url": metastore.uri}}


def by_name(spark, table):
    spark.sql(f"REFRESH TABLE {table}")
    return without_hudi_columns(spark.table(f"SELECT * FROM {table}")).to_pylist()


@only(*HUDI)
def test_a_hudi_table_with_new_partitions_and_columns(db, s3_lake, kind, metastore, sparks):
    lake, names = s3_lake, ["t"] if kind == "copy-on-write" else ["t_ro", "t_rt"]
    sink = lake.sink(partition_by=["region"], schema_changes="evolve", endpoints=endpoints(metastore))
    location = lake.location(f"{db.src}.t").replace("s3:", "s3a:")

    def check(columns, regions):
        db.catch_up(None, sink)
        assert metastore.tables(db.src) == names
        for name in names:
            assert metastore.table(db.src, name).tableType == "EXTERNAL_TABLE"
            assert metastore.columns(db.src, name)[5:] == columns
            assert metastore.partition_columns(db.src, name) == [("region", "string")]
            folders = {(region,): f"{location}/region={region.replace('/', '%2F')}" for region in regions}
            assert metastore.partitions(db.src, name) == folders
        for spark in sparks:
            assert_same(by_name(spark, f"{db.src}.{names[-1]}"), db.rows("t"))

    db.source(orders())
    check(COLUMNS, ["north", "south", NULL])
    if kind == "merge-on-read":
        assert_same(by_name(sparks[0], f"{db.src}.t_ro"), db.rows("t"))
    db.source(f"{churn(0)}; ALTER TABLE t ADD note TEXT; UPDATE t SET region = 'a/b', note = 'é' WHERE id = 9")
    check([*COLUMNS, ("note", "string")], ["north", "south", NULL, "a/b"])
    db.source("ALTER TABLE t DROP amount, MODIFY n BIGINT")
    check([*COLUMNS[:2], ("n", "bigint"), ("note", "string")], ["north", "south", NULL, "a/b"])
    db.source("DROP TABLE t")
    db.catch_up(None, sink)
    assert metastore.tables(db.src) == []


def test_parquet_files_with_new_partitions_and_columns(db, metastore, spark):
    out = db.weir.folder / "out"
    sink = {
        "connector": "files",
        "url": out,
        "partition_by": ["region", "month(day)"],
        "endpoints": endpoints(metastore),
    }

    def check(columns, partitions):
        db.catch_up(None, sink)
        assert [column for column in metastore.columns(db.src, "t") if column[0] != "_op"] == columns
        assert metastore.partition_columns(db.src, "t") == [("region", "string"), ("day_month", "string")]
        assert set(metastore.partitions(db.src, "t")) == partitions
        expected = [{**row, "day_month": f"{row['day']:%Y-%m}"} for row in db.rows("t")]
        assert_same([{**row, "_op": None} for row in by_name(spark, f"{db.src}.t")], expected)

    db.source(orders())
    partitions = {(region, month) for region in ("north", "south", NULL) for month in ("2024-01", "2024-02")}
    check(COLUMNS, partitions)
    db.source("ALTER TABLE t ADD note TEXT; INSERT INTO t VALUES (99, 'a/b é', '2025-03-04', 1, 1, 'new')")
    check([*COLUMNS, ("note", "string")], {*partitions, ("a/b é", "2025-03")})


def test_odd_names_are_made_legal_and_a_name_that_is_taken_is_refused(db, metastore, spark):
    db.source("CREATE TABLE `Odd-Name` (Id INT PRIMARY KEY, `Net Price` INT); INSERT INTO `Odd-Name` VALUES (1, 2)")
    first, second = db.weir.folder / "first", db.weir.folder / "second"
    db.copy(None, {"connector": "hudi", "url": first, "endpoints": endpoints(metastore)})
    assert metastore.columns(db.src, "odd_name")[5:] == [("id", "int"), ("net_price", "int")]
    assert spark.sql(f"SELECT id, net_price FROM {db.src}.odd_name") == [{"id": 1, "net_price": 2}]
    before = metastore.table(db.src, "odd_name")
    for connector in ("hudi", "files"):
        job = db.job(None, {"connector": connector, "url": second, "endpoints": endpoints(metastore)})
        assert str(first) in refusal(db.weir.run(job, "--fresh", code=None))
        assert metastore.table(db.src, "odd_name") == before
        assert tree(second) == {}


@only("iceberg")
def test_the_metastore_as_icebergs_catalog(weir, db, lake, metastore):
    judge, table = HiveCatalog("judge", uri=metastore.uri), f"{db.src}.t"
    sink = lake.sink(partition_by=["region"], schema_changes="evolve", endpoints=endpoints(metastore))
    db.source(orders())
    for turn, statements in enumerate(["DO 0", churn(0), "ALTER TABLE t DROP amount, ADD note TEXT", churn(1)]):
        db.source(statements)
        db.catch_up(None, sink)
        assert_same(judge.load_table(table).scan().to_arrow().to_pylist(), db.rows("t"))
        judge.load_table(table).transaction().set_properties(turn=str(turn)).commit_transaction()
    assert_same(weir_rows(weir, lake.source(endpoints=endpoints(metastore)), table), db.rows("t"))
    assert "catalog" in refusal(lake.printed(code=2))
    db.source("DROP TABLE t")
    db.catch_up(None, sink)
    assert metastore.tables(db.src) == []


def test_anothers_entry_is_only_extended(weir, db, metastore):
    db.source("CREATE TABLE t (id BIGINT PRIMARY KEY, `Net Price` INT, 金额 INT, p VARCHAR(9))")
    db.source("INSERT INTO t VALUES (1, 2, 3, ''), (2, 2, 3, NULL)")
    sink = {"connector": "files", "url": "out", "partition_by": ["p"], "existing": "append"}
    job = db.job(None, {**sink, "endpoints": endpoints(metastore)})
    weir.run(job)
    assert metastore.columns(db.src, "t") == [("id", "bigint"), ("net price", "int"), ("金额", "int")]
    assert [folder.name for folder in (weir.folder / "out" / db.src / "t").iterdir()] == [f"p={NULL}"]

    def register(kind):
        entry = metastore.table(db.src, "t")
        entry.owner, entry.sd.cols = "ann", entry.sd.cols[:1]
        entry.sd.cols[0].type, entry.sd.cols[0].comment = kind, "hers"
        with metastore.client() as client:
            client.drop_table(db.src, "t", False)
            client.create_table(entry)

    register("int")
    assert "has id as int" in refusal(weir.run(job, "--fresh", code=2))
    register("bigint")
    weir.run(job, "--fresh")
    entry = metastore.table(db.src, "t")
    assert (entry.owner, [column.comment for column in entry.sd.cols]) == ("ann", ["hers", None, None])
