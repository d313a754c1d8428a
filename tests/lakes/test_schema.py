"""A source's schema changes, under each policy."""

import pytest

from tests.lakes.conftest import assert_same, only, refusal
from tests.support.mysql_jobs import numbers

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b INT); INSERT INTO t VALUES (1, 'é', 2)"
NEXT_ID = "(SELECT MAX(id) + 1 FROM (SELECT id FROM t) AS earlier)"
COPIED_AGAIN = "MODIFY c DECIMAL(12,4), MODIFY b BIGINT UNSIGNED"
ALTERS = [
    "ADD c DECIMAL(5,2) AFTER id, ADD f FLOAT",
    "ADD d DECIMAL(9,2) NOT NULL DEFAULT -1.5 FIRST, ADD e ENUM('x','y') NOT NULL, ADD g DATE DEFAULT '2020-01-02'",
    "MODIFY b BIGINT, MODIFY id BIGINT, MODIFY c DECIMAL(20,2), MODIFY f DOUBLE",
    "RENAME COLUMN c TO d, RENAME COLUMN d TO c",
    "DROP a",
    "ADD a INT",
    COPIED_AGAIN,
    "CHANGE id pk BIGINT",
]


@pytest.mark.parametrize("runs_between", [True, False])
def test_a_table_is_followed_through_many_alters(db, lake, runs_between):
    sink, table = lake.sink(schema_changes="evolve"), f"{db.src}.t"
    db.source(f"{TABLE}; INSERT INTO t SELECT i + 1, i, i FROM {numbers(300)}")
    db.catch_up(None, sink)
    for turn, clauses in enumerate(alter for alter in ALTERS if runs_between or alter != COPIED_AGAIN):
        # Old rows stay in each file, beside logs or deletes from before the change.
        db.source(
            f"UPDATE t SET b = b + 1 WHERE id = {turn + 1}; INSERT INTO t (id, b) VALUES ({NEXT_ID}, 7); "
            f"DELETE FROM t WHERE id = {turn + 50}; ALTER TABLE t {clauses}; "
            "UPDATE t SET c = 1.25, f = 0.5, b = b + 1 WHERE b MOD 100 = 20"
        )
        if runs_between:
            db.catch_up(None, sink)
            db.assert_in(lake, "t")
    db.catch_up(None, sink)
    db.assert_in(lake, "t")
    assert lake.schema(table).names == ["pk", "b", "d", "f", "c", "e", "g", "a"]
    lake.assert_holds(db.rows("t"), table)
    assert len(lake.printed().rows) == len(db.rows("t"))


def test_what_the_format_can_express_rewrites_no_file(db, lake):
    sink, table = lake.sink(schema_changes="evolve"), f"{db.src}.t"
    db.source(f"{TABLE}; ALTER TABLE t ADD wide BIGINT")
    db.catch_up(None, sink)
    before = lake.live_files(table)
    db.source("ALTER TABLE t ADD c INT, MODIFY a TEXT")
    if not lake.is_hudi:
        db.source("ALTER TABLE t MODIFY b BIGINT, RENAME COLUMN a TO z, DROP wide")
    db.catch_up(None, sink)
    db.assert_in(lake, "t")
    assert lake.live_files(table) == before
    if not lake.is_hudi:
        ids = {field.name: field.field_id for field in lake.open(table).schema().fields}
        assert ids == {"id": 1, "z": 2, "b": 3, "c": 5}


def test_a_narrower_type_keeps_the_wider_column(db, lake):
    sink = lake.sink(schema_changes="evolve")
    db.source(f"{TABLE}; ALTER TABLE t MODIFY b BIGINT")
    db.catch_up(None, sink)
    db.source("ALTER TABLE t MODIFY b SMALLINT; INSERT INTO t VALUES (2, 'x', 3)")
    db.catch_up(None, sink)
    db.assert_in(lake, "t")
    assert lake.schema(f"{db.src}.t").field("b").type == "int64"


NEW_ROW = "INSERT INTO t (id, b) VALUES (2, 3)"
OLD, NEW = {"id": 1, "a": "é", "b": 2}, {"id": 2, "b": 3}
# The statements, and the rows under "additive".
LOSSES = {
    "drop": (f"ALTER TABLE t DROP a; {NEW_ROW}", [OLD, NEW]),
    "rename": (
        f"ALTER TABLE t RENAME COLUMN a TO c; {NEW_ROW}; UPDATE t SET c = 'z' WHERE id = 2",
        [OLD, {**NEW, "c": "z"}],
    ),
    "truncate": (f"TRUNCATE t; {NEW_ROW}", [OLD, NEW]),
    "drop-table": ("DROP TABLE t", [OLD]),
}


@only("merge-on-read", "iceberg")
@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_stops_the_job_until_it_is_followed_or_withheld(weir, db, lake, loss):
    statements, withheld = LOSSES[loss]

    def run(policy, other, code=0):
        sinks = [lake.sink(schema_changes=policy), lake.sink(schema_changes=other, url=f"{lake.url}/additive")]
        job = weir.job(source={"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc"}, sink=sinks)
        return weir.run(job, "--until-caught-up", code=code)

    db.source(f"{TABLE}; CREATE TABLE bystander LIKE t")
    run(None, None)
    before = lake.files(db.src)
    db.source(statements)
    message = refusal(run(None, "additive", code=2))
    assert "evolve" in message and "additive" in message
    assert "fail" in refusal(run("fail", "additive", code=2))
    assert lake.files(db.src) == before
    run("evolve", "additive")
    assert_same(lake.rows(f"additive.{db.src}.t"), withheld)
    if loss == "drop-table":
        assert lake.printed(url=lake.location(db.src)).rows == []
    else:
        db.assert_in(lake, "t")


@only("merge-on-read", "iceberg")
def test_a_dropped_table_returns_with_other_columns(db, lake):
    sink = lake.sink(schema_changes="evolve")
    db.source(TABLE)
    db.catch_up(None, sink)
    db.source(
        "DROP TABLE t; CREATE TABLE t (b CHAR PRIMARY KEY, id DATE); INSERT INTO t VALUES ('x', '2024-02-29'); "
        "CREATE TABLE n (id INT PRIMARY KEY); INSERT INTO n VALUES (1)"
    )
    db.catch_up(None, sink)
    db.assert_in(lake, "t", "n")


@only("merge-on-read", "iceberg")
def test_only_fail_stops_at_a_new_column_or_a_wider_type(db, lake):
    db.source(TABLE)
    db.catch_up(None, lake.sink())
    for statements in ("ADD c INT DEFAULT 4", "MODIFY b BIGINT; INSERT INTO t VALUES (2, '', 1 << 40, 5)"):
        before = lake.files(db.src)
        db.source(f"ALTER TABLE t {statements}")
        assert "fail" in refusal(db.catch_up(None, lake.sink(schema_changes="fail"), code=2))
        assert lake.files(db.src) == before
        db.catch_up(None, lake.sink())
        db.assert_in(lake, "t")


@pytest.mark.slow
@only("merge-on-read", "iceberg")
@pytest.mark.parametrize("clause", ["ADD g INT AS (b + 1) STORED", "MODIFY a VARBINARY(40)"], ids=["generated", "type"])
def test_values_that_weir_cannot_know_come_with_a_new_copy(weir, db, lake, clause):
    db.source(TABLE)
    job = db.cdc(None, lake.sink(schema_changes="evolve"))
    weir.run(job, "--until-caught-up")
    db.source(f"ALTER TABLE t {clause}; {NEW_ROW}")
    result = weir.run(job, "--until-caught-up", code=None)
    if "copied again" not in result.stderr:
        assert "host resync" in refusal(result)
        assert_same(lake.rows(f"{db.src}.t"), [OLD])
        weir.host("resync", job, f"--table={db.src}.t")
    db.assert_in(lake, "t")


@only("merge-on-read", "iceberg")
@pytest.mark.parametrize("clause", ["DROP a", "RENAME COLUMN a TO c"])
def test_a_partition_column_must_stay(db, lake, clause):
    sink = lake.sink(schema_changes="evolve", partition_by=["a"])
    db.source(TABLE)
    db.catch_up(None, sink)
    before = lake.files(db.src)
    db.source(f"ALTER TABLE t {clause}; {NEW_ROW}")
    assert "partition" in refusal(db.catch_up(None, sink, code=None))
    assert lake.files(db.src) == before


def test_resync_replaces_only_the_named_table(weir, db, lake):
    db.source(f"{TABLE}, (2, 'x', 3); CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t")
    job = db.cdc(None, lake.sink(partition_by=["a"]))
    weir.run(job, "--until-caught-up")
    before = lake.files(f"{db.src}.u")
    db.source("SET sql_log_bin = 0; DELETE FROM t WHERE id = 1; UPDATE t SET b = 9; DELETE FROM u")
    weir.host("resync", job, f"--table={db.src}.t")
    db.assert_in(lake, "t")
    assert lake.files(f"{db.src}.u") == before


@pytest.mark.slow
def test_merged_shards_change_without_harm_to_each_other(weir, db, lake):
    for shard in ("t_1", "t_2", "t_3"):
        db.source(f"CREATE TABLE {shard} (id INT PRIMARY KEY, n INT) SELECT i id, 0 n FROM {numbers(5)}")
    route = {"from": f"{db.src}.t_*", "to": "shop.t", "origin_column": "shard"}
    job = db.cdc(None, lake.sink(schema_changes="evolve"), route=[route])

    def assert_merged():
        rows = [{**row, "shard": f"{db.src}.{shard}"} for shard in db.tables(db.src) for row in db.rows(shard)]
        assert_same(lake.rows(), rows)

    rounds = [
        "DO 0",
        "UPDATE t_1 SET n = 1 WHERE id < 3; DELETE FROM t_2 WHERE id = 1; UPDATE t_3 SET id = 9 WHERE id = 1",
        "ALTER TABLE t_2 ADD x INT; UPDATE t_2 SET x = id; INSERT INTO t_1 VALUES (6, 6)",
        "ALTER TABLE t_1 ADD x INT; INSERT INTO t_1 VALUES (7, 7, 7); ALTER TABLE t_3 MODIFY n BIGINT",
        "INSERT INTO t_2 (id) VALUES (6); TRUNCATE t_2; INSERT INTO t_2 (id) VALUES (2); UPDATE t_3 SET n = 1 << 40",
        "DROP TABLE t_3",
    ]
    for statements in rounds:
        db.source(statements)
        weir.run(job, "--until-caught-up")
        assert_merged()
    db.source("SET sql_log_bin = 0; DELETE FROM t_1 WHERE id < 4")
    weir.host("resync", job, f"--table={db.src}.t_1")
    assert_merged()


@only("merge-on-read", "iceberg")
def test_each_shard_gets_a_default_in_its_own_time(weir, db, lake):
    for shard in ("t_1", "t_2"):
        db.source(f"CREATE TABLE {shard} (id INT PRIMARY KEY) SELECT i id FROM {numbers(2)}")
    route = {"from": f"{db.src}.t_*", "to": "shop.t", "origin_column": "shard"}
    job = db.cdc(None, lake.sink(schema_changes="evolve"), route=[route])
    weir.run(job, "--until-caught-up")
    db.source("ALTER TABLE t_1 ADD x INT DEFAULT 3; INSERT INTO t_2 VALUES (3); ALTER TABLE t_2 ADD x INT DEFAULT 3")
    weir.run(job, "--until-caught-up")
    assert [row.get("x") for row in lake.rows()] == [3] * 5
