"""A sink that keeps each change gets none that the lock-free copy already held."""

import signal
from contextlib import closing

import pytest

from tests.mysql.test_ranges import KEYS
from tests.support.distance import Link
from tests.support.failures import OFTEN, checkpoint, rows_in, while_running
from tests.support.mysql_jobs import numbers

ROWS = 1500
TABLE = f"CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT i * 2, 0 FROM {numbers(ROWS)}"


def replayed(rows, key="id"):
    """Each key's `n` after these changes, each of which must find just the row that it expects."""
    held = {}
    for row in rows:
        if row["_op"] in ("delete", "update-before"):
            assert held.pop(row[key], None) == row["n"], row
        else:
            assert row[key] not in held, row
            held[row[key]] = row["n"]
    return held


def churn(turn):
    """Inserts, updates, deletes and moves rows all over the table."""
    key = turn * 37 % ROWS * 2
    return (
        f"INSERT IGNORE INTO t VALUES ({key + 1}, 0); UPDATE t SET n = n + 1 WHERE id = {turn * 91 % ROWS * 2}; "
        f"DELETE FROM t WHERE id = {key}; "
        f"UPDATE IGNORE t SET id = {ROWS * 2 + 1} - id WHERE id = {turn * 53 % ROWS * 2}"
    )


def in_order(db, table):
    """The copy's rows first, since its files are written beside each other."""
    return sorted(db.filed(table), key=lambda row: row["_op"] != "read")


def interrupt(db, job, how, rows):
    process = db.weir.start("run", job)
    while_running(process, lambda: rows_in(checkpoint(db.weir)) >= rows, "some rows are copied")
    process.stop(how)


def test_a_server_that_is_never_quiet(either_db):
    db = either_db
    db.source(TABLE)
    with closing(Link(db.mysql.port, delay=0.004)) as link, db.writers(churn):
        source = {"url": f"{link.url(db.mysql.url)}/{db.src}"}
        rows = db.changes(source)
        rows += db.changes(source)
    rows += db.changes()
    assert replayed(rows) == dict(db.source("SELECT * FROM t"))


def test_a_copy_that_renews_its_snapshot(db):
    db.source(TABLE)
    with db.writers(churn):
        rows = db.changes({"max_snapshot_age": "1s", "split_rows": 200}, throttle={"rows_per_second": 700})
    rows += db.changes()
    assert replayed(rows) == dict(db.source("SELECT * FROM t"))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "stop"])
def test_an_interrupted_copy_into_files_beside_a_mirror(db, how):
    db.source(TABLE)
    source = {"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc", "split_rows": 200}
    sinks = [db.FILES, {"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}"}]

    def job(rate):
        return db.weir.job(source=source, sink=sinks, parallelism=2, checkpoint=OFTEN, throttle=rate)

    with db.writers(churn):
        interrupt(db, job({"rows_per_second": 600}), how, 300)
        interrupt(db, job({"rows_per_second": 600}), how, 700)
        db.source("UPDATE t SET n = n + 10; DELETE FROM t WHERE id MOD 10 = 0")
        db.weir.run(job(None), "--until-caught-up")
    db.weir.run(job(None), "--until-caught-up")
    assert replayed(in_order(db, "t")) == dict(db.source("SELECT * FROM t"))
    db.assert_copied()


def copy_in_part(db):
    db.source(TABLE)
    sink = {**db.FILES, "schema_changes": "evolve"}
    interrupt(db, db.cdc({}, sink, checkpoint=OFTEN, throttle={"rows_per_second": 600}), signal.SIGTERM, 200)
    return sink


@pytest.mark.parametrize("statement", ["ALTER TABLE t ALTER n SET DEFAULT 7", "TRUNCATE t; INSERT t VALUES (2900, 1)"])
def test_a_statement_between_two_snapshots(db, statement):
    sink = copy_in_part(db)
    db.source(f"UPDATE t SET n = 1; {statement}; UPDATE t SET n = n + 1")
    db.catch_up({}, sink)
    assert replayed(in_order(db, "t")) == dict(db.source("SELECT id, n FROM t"))


def test_a_new_column_reaches_the_rows_that_were_copied_without_it(db):
    sink = copy_in_part(db)
    db.source("ALTER TABLE t ADD extra INT; UPDATE t SET extra = id")
    db.catch_up({}, sink)
    assert {row["id"]: row.get("extra") for row in in_order(db, "t")} == dict(db.source("SELECT id, extra FROM t"))


def test_a_transaction_that_is_prepared_when_a_snapshot_opens(db):
    sink = copy_in_part(db)
    db.source(f"XA START '{db.src}'; INSERT INTO t VALUES (2901, 0); XA END '{db.src}'; XA PREPARE '{db.src}'")
    process = db.weir.start("run", db.cdc({}, sink), "--until-caught-up")
    while_running(process, lambda: "XA RECOVER" in process.stderr, "the copy waits")
    db.source(f"XA COMMIT '{db.src}'")
    process.finish()
    assert replayed(in_order(db, "t")) == dict(db.source("SELECT id, n FROM t"))


def assert_each_change_comes_once(db, keys):
    """Each table is changed between its first rows and the rest."""
    for number, (name, (columns, values)) in enumerate(keys.items()):
        db.source(
            f"CREATE TABLE t{number} (id INT, `count` INT, {columns}) COMMENT '{name}'; "
            f"INSERT INTO t{number} SELECT i, 0, {values} FROM {numbers(60)}"
        )
        source = {"tables": [f"t{number}"], "split_rows": 7}
        job = db.cdc(source, db.FILES, checkpoint=OFTEN, throttle={"rows_per_second": 90})
        interrupt(db, job, signal.SIGTERM, 12)
        db.source(f"UPDATE t{number} SET `count` = 1")
        db.catch_up(source, db.FILES)
        rows = [{**row, "n": row["count"]} for row in in_order(db, f"t{number}")]
        assert replayed(rows) == dict.fromkeys(range(1, 61), 1), name
        assert 60 < len(rows) < 180, name
        (db.weir.folder / ".weir").rename(db.weir.folder / f"state{number}")


@pytest.mark.slow
@pytest.mark.needs("binary_json")
def test_the_server_tells_the_copied_keys_of_any_type(db):
    unordered = ["set", "float_digits", "prefix", "unique_nullable", "none"]
    assert_each_change_comes_once(db, {name: key for name, key in KEYS.items() if name not in unordered})


@pytest.mark.needs("mariadb_syntax")
def test_the_server_tells_the_copied_addresses(db):
    keys = {
        "uuid": ("k UUID PRIMARY KEY", "CONCAT(LEFT(MD5(i), 12), '1abc8', RIGHT(MD5(i), 15))"),
        "inet4": ("k INET4 PRIMARY KEY", "CONCAT('10.0.0.', i * 4)"),
    }
    assert_each_change_comes_once(db, keys)
