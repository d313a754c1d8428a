"""Where a rewind leads in MySQL's log, and the stretches of it that can't be read again."""

import re
from datetime import timedelta, timezone

import pytest

from tests.cdc.conftest import Followed
from tests.rewind.conftest import catch_up, moment, refusal, rewind
from tests.support.failures import while_running
from tests.support.jobs import PRINT
from tests.support.mysql_jobs import numbers
from tests.support.services import wait_until

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, n INT)"
TWICE = "--allow-duplicates"


def place(db):
    return "{}:{}".format(*db.mysql.log_status()[:2])


def now(db):
    # MariaDB's log has no time finer than a second.
    return moment(timezone(timedelta(hours=-5)), 1.1 if db.mysql.version == "mariadb" else 0.02)


def ids(result):
    return [row["id"] for row in result.rows]


def printing(db, **source):
    """A job that has loaded the empty table t, and prints its changes."""
    db.source(TABLE)
    job = db.cdc(source, PRINT)
    catch_up(db.weir, job)
    return job


def test_a_damaged_mirror_is_mended_from_a_time_in_another_zone(db):
    db.source(f"{TABLE}; INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    job = db.cdc()
    catch_up(db.weir, job)
    db.source("INSERT INTO t VALUES (4, 0)")
    since = now(db)
    db.source("UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2; FLUSH BINARY LOGS")
    db.source("INSERT INTO t VALUES (5, 0); UPDATE t SET n = 2 WHERE id = 1")
    catch_up(db.weir, job)
    db.target("UPDATE t SET n = 9 WHERE id = 1; INSERT INTO t VALUES (2, 9); DELETE FROM t WHERE id = 5")
    assert f"{db.src}.t: 4 changes to read again" in rewind(db.weir, job, since).stdout
    db.source("INSERT INTO t VALUES (6, 0)")
    catch_up(db.weir, job)
    db.assert_copied()
    assert catch_up(db.weir, job).summary["rows_read"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["cdc", "binlog"])
@pytest.mark.parametrize("form", ["time", "offset", "inside"])
def test_exactly_the_changes_from_there_on_come_again(either_db, form, mode):
    db = either_db
    job = printing(db, mode=mode)
    db.source("INSERT INTO t VALUES (1, 0)")
    file, offset, *_ = db.mysql.log_status()
    to = {"time": now(db), "offset": f"{file}:{offset}", "inside": f"{file}:{offset + 100}"}[form]
    db.source("INSERT INTO t VALUES (2, 0); FLUSH BINARY LOGS; FLUSH BINARY LOGS; INSERT INTO t VALUES (3, 0)")
    assert ids(catch_up(db.weir, job)) == [1, 2, 3]
    assert f"to {file}:{offset}." in rewind(db.weir, job, to, TWICE).stdout
    assert f"{file}:{offset}" in db.weir.host("status", job, "--json").stdout
    db.source("INSERT INTO t VALUES (4, 0)")
    assert ids(catch_up(db.weir, job)) == [2, 3, 4]


@pytest.mark.slow
@pytest.mark.needs("gtid_sets")
def test_a_gtid_set_and_a_second_rewind_to_before_the_jobs_start(gtid_db):
    db = gtid_db
    db.source(TABLE)
    before_start = db.mysql.log_status()[4]
    db.source("INSERT INTO t VALUES (1, 0)")
    job = db.cdc({"mode": "binlog"}, PRINT)
    catch_up(db.weir, job)
    after_start = db.mysql.log_status()[4]
    db.source("INSERT INTO t VALUES (2, 0)")
    assert ids(catch_up(db.weir, job)) == [2]
    rewind(db.weir, job, after_start, TWICE)
    rewind(db.weir, job, before_start, TWICE)
    assert ids(catch_up(db.weir, job)) == [1, 2]


@pytest.mark.slow
def test_it_never_skips_ahead(either_db):
    db = either_db
    job = printing(db)
    db.source("INSERT INTO t VALUES (1, 0)")
    ahead = [place(db), now(db), "2999-01-01T00:00:00Z"]
    db.source("INSERT INTO t VALUES (2, 0)")
    for to in ahead:
        assert "would lose rows" in refusal(db.weir, job, to, TWICE)
    assert "has no file" in refusal(db.weir, job, "binlog.999999:4", TWICE)
    assert "FILE:OFFSET" in refusal(db.weir, job, "yesterday", TWICE)
    assert ids(catch_up(db.weir, job)) == [1, 2]


SCHEMA_CHANGES = [
    "TRUNCATE t",
    "ALTER TABLE t ADD z INT",
    "ALTER TABLE t CHANGE n m INT",
    "CREATE TABLE u (id INT PRIMARY KEY)",
    "CREATE TABLE u LIKE t; INSERT INTO u VALUES (7, 7); DROP TABLE u",
    "RENAME TABLE t TO u; RENAME TABLE u TO t",
]


@pytest.mark.parametrize("statement", SCHEMA_CHANGES)
def test_a_schema_change_is_refused_with_the_position_after_it(db, statement):
    db.source(TABLE)
    job = db.cdc()
    catch_up(db.weir, job)
    to = place(db)
    db.source(f"INSERT INTO t (id) VALUES (1); {statement}")
    catch_up(db.weir, job)
    db.source("INSERT INTO t (id) VALUES (2)")
    catch_up(db.weir, job)
    [later] = re.findall(r"schema change: use --to (\S+) or later", refusal(db.weir, job, to))
    db.target("DELETE FROM t WHERE id = 2")
    rewind(db.weir, job, later)
    catch_up(db.weir, job)
    db.assert_mirrored()


@pytest.mark.slow
def test_statements_that_leave_the_jobs_tables_alone_are_no_obstacle(db):
    job = printing(db, tables=["t"])
    to = place(db)
    db.source("CREATE TABLE other (n INT); INSERT INTO t VALUES (1, 0); DROP TABLE other")
    db.source("CREATE TABLE IF NOT EXISTS t (id INT); ANALYZE TABLE t")
    catch_up(db.weir, job)
    rewind(db.weir, job, to, TWICE)
    assert ids(catch_up(db.weir, job)) == [1]


@pytest.mark.slow
@pytest.mark.parametrize("gtids", [False, pytest.param(True, marks=pytest.mark.needs("gtid_sets"))])
def test_a_purged_log_is_refused_and_earliest_takes_what_is_left(weir, new_server, gtids):
    server = new_server(gtids=gtids)
    server.sql("CREATE DATABASE d")
    db = Followed(weir, server, "d", "unused")
    job = printing(db)
    gone = [now(db), place(db), *(db.mysql.log_status()[4:] if gtids else [])]
    db.source("INSERT INTO t VALUES (1, 0)")
    catch_up(weir, job)
    db.source("FLUSH BINARY LOGS; INSERT INTO t VALUES (2, 0)")
    catch_up(weir, job)

    def is_purged():
        server.sql(f"PURGE BINARY LOGS TO '{server.log_status()[0]}'")
        return len(server.sql("SHOW BINARY LOGS")) == 1

    wait_until(is_purged, "no earlier reader holds a file open")
    for to in gone:
        assert "purged" in refusal(weir, job, to, TWICE)
    rewind(weir, job, "earliest", TWICE)
    assert ids(catch_up(weir, job)) == [2]


@pytest.mark.slow
def test_a_stretch_at_which_the_job_would_stop_is_refused(db):
    db.source(f"{TABLE}; INSERT INTO t VALUES (1, 0)")
    to = place(db)
    db.source("SET binlog_row_image = MINIMAL; UPDATE t SET n = 1")
    job = db.cdc()
    catch_up(db.weir, job)
    assert "can't be read" in db.weir.host("rewind", job, "--to", to, code=1).stderr
    assert catch_up(db.weir, job).summary["rows_read"] == 0


@pytest.mark.slow
def test_an_xa_transaction_comes_again_only_whole(db):
    job = printing(db)
    before = place(db)
    db.source(f"XA START '{db.src}'; INSERT INTO t VALUES (1, 0); XA END '{db.src}'; XA PREPARE '{db.src}'")
    between = place(db)
    db.source(f"INSERT INTO t VALUES (2, 0); XA COMMIT '{db.src}'")
    assert ids(catch_up(db.weir, job)) == [2, 1]
    assert "XA transaction" in refusal(db.weir, job, between, TWICE)
    rewind(db.weir, job, before, TWICE)
    assert ids(catch_up(db.weir, job)) == [2, 1]


@pytest.mark.slow
def test_an_xa_transaction_that_is_still_prepared_is_not_forgotten(db):
    job = printing(db)
    db.source(f"XA START '{db.src}'; INSERT INTO t VALUES (1, 0); XA END '{db.src}'; XA PREPARE '{db.src}'")
    try:
        to = place(db)
        db.source("INSERT INTO t VALUES (2, 0)")
        assert ids(catch_up(db.weir, job)) == [2]
        rewind(db.weir, job, to, TWICE)
    finally:
        db.source(f"XA COMMIT '{db.src}'")
    assert ids(catch_up(db.weir, job)) == [2, 1]


@pytest.mark.slow
@pytest.mark.needs("compressed_transactions")
def test_compressed_transactions(either_db):
    db = either_db
    job = printing(db)
    insert = "SET binlog_transaction_compression = ON; INSERT INTO t SELECT i + {}, 0 FROM " + numbers(100)
    db.source(insert.format(0))
    to = place(db)
    db.source(f"{insert.format(100)}; {insert.format(200)}")
    catch_up(db.weir, job)
    assert "200 changes" in rewind(db.weir, job, to, TWICE).stdout
    assert ids(catch_up(db.weir, job)) == list(range(101, 301))


@pytest.mark.slow
@pytest.mark.needs("compressed_transactions")
def test_an_offset_inside_the_last_compressed_transaction_brings_it_again(either_db):
    db = either_db
    job = printing(db)
    db.source(f"SET binlog_transaction_compression = ON; INSERT INTO t SELECT i, 0 FROM {numbers(100)}")
    file, end = db.mysql.log_status()[:2]
    catch_up(db.weir, job)
    assert "100 changes" in rewind(db.weir, job, f"{file}:{end - 10}", TWICE).stdout
    assert ids(catch_up(db.weir, job)) == list(range(1, 101))


@pytest.mark.slow
def test_a_transaction_in_which_the_checkpoint_fell_comes_again_whole(either_db):
    db = either_db
    db.source(TABLE)
    catch_up(db.weir, db.cdc())
    to = place(db)
    db.source(f"INSERT INTO t SELECT i, 0 FROM {numbers(20000)}")
    job = db.cdc(throttle={"rows_per_second": 2000}, checkpoint={"interval": "100ms"})
    process = db.weir.start("run", job)
    while_running(process, lambda: db.target("SELECT 1 FROM t LIMIT 1"), "some rows have landed")
    assert 0 < process.stop(code=0).summary["rows_read"] < 20000
    db.target("DELETE FROM t")
    assert "20,000 changes" in rewind(db.weir, job, to).stdout
    catch_up(db.weir, db.cdc())
    db.assert_copied()


@pytest.mark.slow
@pytest.mark.needs("unlogged_cascades")
def test_a_cascade_is_repeated_only_if_it_is_right_for_newer_rows(db):
    db.source(
        "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES "
        "p (id) ON DELETE CASCADE ON UPDATE CASCADE)"
    )
    db.source("INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (1, 1), (2, 2)")
    job = db.cdc()
    catch_up(db.weir, job)
    before_update = place(db)
    db.source("UPDATE p SET id = 3 WHERE id = 2")
    before_delete = place(db)
    db.source("DELETE FROM p WHERE id = 1; INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (3, 1), (4, 2)")
    catch_up(db.weir, job)
    assert "cascade can't be repeated" in refusal(db.weir, job, before_update)
    rewind(db.weir, job, before_delete)
    catch_up(db.weir, job)
    db.assert_copied()
