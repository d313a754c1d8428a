"""Tables are copied again, and shards are emptied, without harm to the others."""

import pytest

from tests.support.failures import OFTEN, while_running
from tests.support.files import PRINT
from tests.support.mysql_jobs import numbers

TABLES = ["a1", "a2", "b", "c"]
UNLOGGED = "SET sql_log_bin = 0; DELETE FROM {0} WHERE id = 1; UPDATE {0} SET n = 7 WHERE id = 2"
SINKS = pytest.mark.parametrize("sink", ["mysql", "files"])


def create(db, names, rows=5):
    for name in names:
        db.source(
            f"CREATE TABLE {name} (id INT PRIMARY KEY, n INT); INSERT INTO {name} SELECT i, 0 FROM {numbers(rows)}"
        )


def resync(db, job, *tables, **options):
    return db.weir.host("resync", job, *(f"--table={db.src}.{table}" for table in tables), **options)


def held(db, sink, table, columns=("id", "n")):
    if sink == "files":
        return sorted(tuple(row.get(name) for name in columns) for row in db.filed(table))
    return sorted(db.target(f"SELECT {', '.join(columns)} FROM {table}"))


@SINKS
@pytest.mark.parametrize("consistency", ["lock-free", "exact"])
@pytest.mark.parametrize("mode", ["cdc", "snapshot"])
def test_only_the_named_tables_are_replaced(db, mode, consistency, sink):
    create(db, TABLES)
    job = db.cdc({"mode": mode, "consistency": consistency}, db.FILES if sink == "files" else {"write": "upsert"})
    db.weir.run(job, "--until-caught-up")
    for table in TABLES:
        db.source(f"INSERT INTO {table} VALUES (6, 0); {UNLOGGED.format(table)}")
    resync(db, job, "a*", "b")
    for table in ("a1", "a2", "b"):
        assert held(db, sink, table) == db.source(f"SELECT * FROM {table}")
    assert held(db, sink, "c") == [(key, 0) for key in range(1, 7 if mode == "cdc" else 6)]
    assert db.weir.run(job, "--until-caught-up").summary["rows_read"] == 0


def test_a_running_job_takes_the_request(db):
    create(db, ["a", "b"])
    job = db.cdc(checkpoint={"interval": "200ms"})
    db.weir.run(job, "--until-caught-up")
    process = db.weir.start("run", job)
    db.source("INSERT INTO b VALUES (6, 0)")
    while_running(process, lambda: len(held(db, "mysql", "b")) == 6, "the job follows")
    db.source(UNLOGGED.format("a"))
    assert "running job" in resync(db, job, "a").stderr
    db.source("INSERT INTO b VALUES (7, 0)")
    while_running(
        process, lambda: all(db.stored(db.src, name) == db.stored(db.dst, name) for name in "ab"), "both are equal"
    )
    assert process.stop(code=0).summary["rows_read"] == 2 + 4


@SINKS
@pytest.mark.parametrize("point", ["claimed:1", "applied:1", "writing:4"])
@pytest.mark.parametrize("mode", ["cdc", "snapshot"])
def test_the_next_run_finishes_a_killed_resync(db, mode, point, sink):
    create(db, ["a", "b"], 1000)
    stages = {"mode": mode, "split_rows": 100}, db.FILES if sink == "files" else {"write": "upsert"}
    db.catch_up(*stages, throttle={"rows_per_second": 10**6})
    db.source(UNLOGGED.format("a"))
    job = db.cdc(*stages, throttle={"rows_per_second": 2000}, checkpoint=OFTEN)
    resync(db, job, "a", code=-9, env={"WEIR_FAILPOINT": point})
    db.catch_up(*stages)
    for table in ("a", "b"):
        assert held(db, sink, table) == db.source(f"SELECT * FROM {table}")


@pytest.mark.parametrize(("mode", "table", "named"), [("cdc", "typo*", "typo*"), ("binlog", "a", "--fresh")])
def test_a_request_that_cannot_be_met_is_refused(db, mode, table, named):
    create(db, ["a"])
    db.changes({"mode": mode})
    assert named in resync(db, db.cdc({"mode": mode}, PRINT), "a", table, code=2).stderr
    assert db.changes({"mode": mode}) == []


@pytest.fixture
def merged(db):
    """A job that has merged three shards."""
    create(db, ["t_1", "t_2", "t_3"])
    route = {"from": f"{db.src}.t_*", "to": f"{db.src}.t", "origin_column": "shard"}
    job = db.cdc(route=[route])
    db.weir.run(job, "--until-caught-up")
    return job


def assert_merged(db):
    shards = [f"SELECT '{db.src}.{name}', id, n FROM {name}" for name in db.tables(db.src)]
    assert held(db, "mysql", "t", ["shard", "id", "n"]) == sorted(db.source(" UNION ALL ".join(shards)))


@pytest.mark.parametrize("point", [None, "decided:1", "applied:1"])
@pytest.mark.parametrize(
    "statement", ["TRUNCATE t_2; INSERT INTO t_2 VALUES (2, 9)", "DROP TABLE t_2"], ids=["truncate", "drop"]
)
def test_a_shard_loses_only_its_own_rows(db, merged, statement, point):
    db.source(
        f"INSERT INTO t_2 VALUES (6, 0); INSERT INTO t_1 VALUES (6, 0); {statement}; DELETE FROM t_3 WHERE id = 1"
    )
    if point:
        db.weir.run(merged, "--until-caught-up", code=-9, env={"WEIR_FAILPOINT": point})
    db.weir.run(merged, "--until-caught-up")
    assert_merged(db)


def test_a_shard_is_copied_again_beside_the_others(db, merged):
    db.source(UNLOGGED.format("t_2"))
    resync(db, merged, "t_2")
    assert_merged(db)


@pytest.mark.parametrize(
    "clause",
    [
        "ADD x INT NOT NULL DEFAULT 3 FIRST",
        "MODIFY n TINYINT",
        "DROP n",
        "CHANGE n m INT",
        "ADD x DATETIME DEFAULT NOW()",
    ],
)
def test_an_early_alter_of_one_shard_harms_no_other(db, merged, clause):
    db.source(
        f"UPDATE t_1 SET n = 100000; ALTER TABLE t_2 {clause}; INSERT INTO t_2 (id) VALUES (6); "
        "INSERT INTO t_3 VALUES (6, 200000)"
    )
    db.weir.run(merged, "--until-caught-up")
    for name in ("t_1", "t_3"):
        assert db.target(f"SELECT id, n FROM t WHERE shard = '{db.src}.{name}' ORDER BY id") == db.source(
            f"SELECT * FROM {name}"
        )
    assert db.target(f"SELECT id FROM t WHERE shard = '{db.src}.t_2' ORDER BY id") == db.source("SELECT id FROM t_2")
