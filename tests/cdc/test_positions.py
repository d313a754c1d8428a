import time
from datetime import UTC, datetime

import pytest

from tests.cdc.conftest import GTIDS, Followed
from tests.conftest import serve
from tests.support.mysql_jobs import numbers
from tests.support.services import MySQL, wait_until

TABLE = "CREATE TABLE t (id INT PRIMARY KEY)"
ORIGIN = "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"


def ids(rows):
    return [row["id"] for row in rows]


def status(db):
    return db.mysql.sql("SHOW BINARY LOG STATUS")[0]


def purge(db):
    db.mysql.sql("FLUSH BINARY LOGS; FLUSH BINARY LOGS")

    def is_purged():
        db.mysql.sql(f"PURGE BINARY LOGS TO '{status(db)[0]}'")
        return len(db.mysql.sql("SHOW BINARY LOGS")) == 1

    wait_until(is_purged, "no earlier reader holds a file open")


def test_mode_binlog_begins_at_the_present(db):
    db.source(f"{TABLE}; INSERT INTO t VALUES (1)")
    assert db.changes({"mode": "binlog"}) == []
    db.source("INSERT INTO t VALUES (2)")
    assert ids(db.changes({"mode": "binlog"})) == [2]


@pytest.mark.parametrize("form", ["earliest", "file", "time", "gtids"])
def test_a_start_in_the_past(gtid_db, form):
    # No other test writes a time in the future.
    db, soon = gtid_db, int(time.time()) + (1000 if form == "time" else 0)
    db.source(f"{TABLE}; INSERT INTO t VALUES (1)")
    file, offset, _, _, gtids = status(db)
    db.source(f"SET timestamp = {soon}; INSERT INTO t VALUES (2); FLUSH BINARY LOGS; INSERT INTO t VALUES (3)")
    starts = {"file": f"{file}:{offset}", "time": datetime.fromtimestamp(soon, UTC).isoformat(), "gtids": gtids}
    source = {"mode": "binlog", "start": starts.get(form, form)}
    assert ids(db.changes(source)) == ([1, 2, 3] if form == "earliest" else [2, 3])
    db.source("INSERT INTO t VALUES (4)")
    assert ids(db.changes(source)) == [4]


def test_gaps_and_tags_in_a_gtid_set(gtid_db):
    db = gtid_db
    db.source(TABLE)
    db.changes()
    for gtids, expected in ((["1", "2", "5", "blue:300"], [1, 2, 5, 300]), (["3", "4", "blue:7"], [3, 4, 7])):
        for gtid in gtids:
            db.source(f"SET gtid_next = '{ORIGIN}:{gtid}'; INSERT INTO t VALUES ({gtid.split(':')[-1]})")
        assert ids(db.changes()) == expected


def test_the_position_moves_on_while_the_tables_are_idle(either_db):
    db = either_db
    db.source(f"{TABLE}; CREATE TABLE other (n INT)")
    db.changes({"tables": ["t"]})
    db.source("INSERT INTO other VALUES (1); FLUSH BINARY LOGS; INSERT INTO other VALUES (2); FLUSH BINARY LOGS")
    db.changes({"tables": ["t"]})
    db.mysql.sql(f"PURGE BINARY LOGS TO '{status(db)[0]}'")
    db.source("INSERT INTO t VALUES (1)")
    assert ids(db.changes({"tables": ["t"]})) == [1]


def test_a_purged_log_stops_the_job(either_db):
    db = either_db
    db.source(TABLE)
    db.catch_up()
    db.source("INSERT INTO t VALUES (1)")
    purge(db)
    assert "purged" in db.catch_up(code=1).stderr


@pytest.fixture
def replica(tmp_path):
    yield from serve(MySQL(tmp_path / "replica", [*GTIDS, "--server-id=2", "--log-bin=other-name"]))


@pytest.fixture
def primary(tmp_path):
    yield from serve(MySQL(tmp_path / "primary", GTIDS))


def test_a_job_moves_to_a_promoted_replica(weir, primary, replica):
    replica.sql(
        f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {primary.port}, SOURCE_USER = 'root', "
        "SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1; START REPLICA"
    )
    primary.sql("CREATE DATABASE d")
    db = Followed(weir, primary, "d", "unused")
    db.source(f"{TABLE}; INSERT INTO t VALUES (1)")
    assert ids(db.changes()) == [1]
    db.source("INSERT INTO t VALUES (2)")
    assert replica.sql("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, 60)", [status(db)[4]]) == [(0,)]
    # The replica takes over the primary's address.
    primary.stop()
    replica.stop()
    replica.port = primary.port
    replica.settings.append("--skip-replica-start")
    replica.start()
    db.source("INSERT INTO t VALUES (3)")
    assert ids(db.changes()) == [2, 3]


def test_check_names_what_is_missing(db):
    db.source(
        f"{TABLE}; CREATE TABLE child (id INT PRIMARY KEY, CONSTRAINT owner FOREIGN KEY (id) REFERENCES t (id) "
        f"ON DELETE CASCADE); CREATE USER {db.src}; GRANT SELECT ON {db.src}.* TO {db.src}"
    )
    job = db.cdc({"client": {"user": db.src}})
    message = db.weir.host("check", job, code=2).stderr
    for privilege in ("REPLICATION CLIENT", "REPLICATION SLAVE"):
        statement = f"GRANT {privilege} ON *.* TO '{db.src}'@'%'"
        assert statement in message
        db.mysql.sql(statement)
    assert "foreign key owner" in db.weir.host("check", job).stdout
    db.weir.run(job, "--until-caught-up")


def test_a_row_that_was_copied_and_deleted_before_the_next_checkpoint_is_gone(db):
    db.source(f"{TABLE}; INSERT INTO t SELECT i FROM {numbers(2000)}")
    job = db.cdc(parallelism=1, checkpoint={"interval": "1h"})
    db.weir.run(job, code=-9, env={"WEIR_FAILPOINT": "writing:2"})
    assert db.target("SELECT id FROM t WHERE id = 7") == [(7,)]
    db.source("DELETE FROM t WHERE id = 7")
    db.catch_up()
    db.assert_copied()
