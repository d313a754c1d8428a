import pytest

from tests.support.mysql_jobs import numbers
from tests.support.services import wait_until

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)"


def short(rows):
    return [(row["_op"], row["id"], row["v"]) for row in rows]


def test_each_change_comes_once_and_in_order(either_db):
    db = either_db
    db.source(f"{TABLE}; INSERT INTO t VALUES (1, 'a')")
    assert short(db.changes()) == [("read", 1, "a")]
    db.source("UPDATE t SET v = 'b'; BEGIN; UPDATE t SET id = 2; INSERT INTO t VALUES (1, 'c'); COMMIT")
    assert short(db.changes()) == [
        ("update-before", 1, "a"),
        ("update-after", 1, "b"),
        ("delete", 1, "b"),
        ("insert", 2, "b"),
        ("insert", 1, "c"),
    ]
    assert db.changes() == []


def test_a_running_job_follows_and_stops_cleanly(db):
    db.source(f"{TABLE}; INSERT INTO t VALUES (1, 'a')")
    process = db.weir.start("run", db.cdc(None, {"connector": "print"}))
    wait_until(lambda: '"read"' in process.stdout, "the copy is printed")
    db.source("DELETE FROM t")
    wait_until(lambda: '"delete"' in process.stdout, "the delete is printed")
    process.stop(code=0)
    assert db.changes() == []


@pytest.mark.needs("compressed_transactions")
def test_compressed_transactions(either_db):
    db = either_db
    db.source(TABLE)
    db.catch_up()
    db.source(f"SET binlog_transaction_compression = ON; INSERT INTO t SELECT i, REPEAT('z', 5000) FROM {numbers(9)}")
    assert db.catch_up().summary["rows_read"] == 9
    assert db.catch_up().summary["rows_read"] == 0
    db.assert_copied()


def test_xa_rows_wait_for_their_outcome_across_a_restart(either_db):
    db = either_db
    db.source(TABLE)
    db.changes()
    for name, row in (("p", 1), ("q", 2)):
        db.source(f"XA START '{name}'; INSERT INTO t VALUES ({row}, ''); XA END '{name}'; XA PREPARE '{name}'")
    db.source("XA START 'r'; INSERT INTO t VALUES (3, ''); XA END 'r'; XA COMMIT 'r' ONE PHASE")
    try:
        assert [row["id"] for row in db.changes()] == [3]
    finally:
        db.source("XA ROLLBACK 'p'; XA COMMIT 'q'")
    assert [row["id"] for row in db.changes()] == [2]


def test_the_copy_waits_for_a_transaction_that_was_prepared_before_it(db):
    db.source(f"{TABLE}; XA START 'early'; INSERT INTO t VALUES (1, ''); XA END 'early'; XA PREPARE 'early'")
    process = db.weir.start("run", db.cdc(), "--until-caught-up")
    try:
        wait_until(lambda: "XA RECOVER" in process.stderr, "the job says that it waits")
    finally:
        db.source("XA COMMIT 'early'")
    process.finish()
    db.assert_copied()


def test_rows_before_a_rollback_to_a_savepoint_are_dropped(db):
    db.source(f"{TABLE}; CREATE TABLE other (n INT) ENGINE = MyISAM")
    db.changes({"tables": ["t"]})
    db.source(
        "BEGIN; INSERT INTO t VALUES (1, ''); SAVEPOINT s; INSERT INTO t VALUES (2, ''); INSERT INTO other VALUES (1); "
        "ROLLBACK TO s; INSERT INTO t VALUES (3, ''); COMMIT"
    )
    assert [row["id"] for row in db.changes({"tables": ["t"]})] == [1, 3]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("binlog_format = STATEMENT", "binlog_format"), ("binlog_row_image = MINIMAL", "binlog_row_image")],
)
def test_an_incomplete_change_stops_the_job_and_keeps_its_place(db, setting, cause):
    db.source(f"{TABLE}; INSERT INTO t VALUES (1, 'a')")
    db.catch_up()
    db.source(f"SET {setting}; UPDATE t SET v = 'secret value'")
    for _ in range(2):
        message = db.catch_up(code=1).stderr
        assert cause in message and "secret value" not in message


def test_statements_about_other_things_stop_nothing(db):
    db.source(TABLE)
    db.catch_up({"tables": ["t"]})
    db.source(
        f"FLUSH TABLES; CREATE ROLE {db.src}; CREATE TABLE other (d DATE DEFAULT (CURRENT_DATE)); "
        "CREATE VIEW w AS SELECT * FROM t; CREATE PROCEDURE p() DELETE FROM t; ANALYZE TABLE t; OPTIMIZE TABLE t; "
        "SET binlog_format = STATEMENT; INSERT INTO other VALUES (NULL); SET binlog_format = ROW; "
        "INSERT INTO t VALUES (1, 'a')"
    )
    db.catch_up({"tables": ["t"]})
    db.assert_copied("t")


def test_a_long_transaction_is_checkpointed_inside(either_db, tmp_path):
    db = either_db
    db.source(TABLE)
    sink = {"connector": "files", "url": "out", "format": "json"}
    db.catch_up(None, sink)
    db.source(f"INSERT INTO t SELECT i, REPEAT('x', 100) FROM {numbers(3000)}")
    job = db.cdc(None, sink, throttle={"rows_per_second": 3000}, checkpoint={"interval": "100ms"})

    def written():
        return [line for file in tmp_path.glob("out/**/*.jsonl") for line in file.read_text().splitlines()]

    db.weir.run(job, "--until-caught-up", code=-9, env={"WEIR_FAILPOINT": "settled:2"})
    assert 0 < len(written()) < 3000
    db.catch_up(None, sink)
    assert len(written()) == len(set(written())) == 3000


def test_unique_values_may_change_hands(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)")
    db.catch_up()
    db.source("UPDATE t SET u = 3 WHERE id = 1; UPDATE t SET u = 1 WHERE id = 2; UPDATE t SET u = 2 WHERE id = 1")
    db.catch_up()
    db.assert_copied()
