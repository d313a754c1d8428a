"""What can't be read with certainty stops the job, and the job goes on from the same place once it can."""

import re
from contextlib import contextmanager

import pytest

from tests.cdc.conftest import Followed
from tests.support.mysql_jobs import server_setting


@contextmanager
def flipped(file, offset):
    def flip():
        with file.open("r+b") as log:
            log.seek(offset)
            [byte] = log.read(1)
            log.seek(offset)
            log.write(bytes([byte ^ 0x10]))

    flip()
    try:
        yield
    finally:
        flip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "offset", "cause"),
    [
        ("Write_rows", -6, "checksum"),
        ("Write_rows", 4, "checksum"),
        ("Write_rows", 12, "offset|truncated|bogus|exceeded"),
        ("Table_map", 28, "checksum"),
        ("Xid", -1, "checksum"),
    ],
    ids=["value", "type", "length", "database", "checksum"],
)
def test_a_damaged_event_stops_the_job_and_keeps_its_place(either_db, event, offset, cause):
    db = either_db
    db.source("FLUSH BINARY LOGS; CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))")
    db.catch_up()
    file, start, *_ = db.mysql.log_status()
    db.source("INSERT INTO t VALUES (1, 'intact'); INSERT INTO t VALUES (2, 'later')")
    events = db.mysql.sql(f"SHOW BINLOG EVENTS IN '{file}' FROM {start}")
    begin, end = next((row[1], row[4]) for row in events if row[2].startswith(event))
    with flipped(db.mysql.folder / "data" / file, offset + (end if offset < 0 else begin)):
        for _ in range(2):
            assert re.search(cause, db.catch_up(code=1, retry={"timeout": "2s"}).stderr)
        assert db.target("SELECT * FROM t") in ([], [(1, "intact")])
    db.catch_up()
    db.assert_copied()


def test_a_log_without_checksums_is_read(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9))")
    db.catch_up()
    with server_setting(db.mysql, "binlog_checksum", "NONE"):
        db.source("INSERT INTO t VALUES (1, 'without')")
        db.catch_up()
        db.source("INSERT INTO t VALUES (2, 'without')")
    db.source("INSERT INTO t VALUES (3, 'with')")
    db.catch_up()
    db.assert_copied()


@pytest.mark.slow
@pytest.mark.parametrize(
    "gtids", [pytest.param(False, id="offsets"), pytest.param(True, id="gtids", marks=pytest.mark.needs("gtid_sets"))]
)
def test_a_server_that_lacks_what_the_job_has_read_is_refused(weir, new_server, gtids):
    first, second = new_server(gtids=gtids), new_server("--server-id=2", gtids=gtids)
    for server in (first, second):
        server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)")
    db = Followed(weir, first, "d", "unused")
    db.changes()
    second.sql("INSERT INTO d.t VALUES (1)")
    second.take_over(first)
    result = db.catch_up(None, {"connector": "print"}, code=1, retry={"timeout": "1s"})
    assert ("lacks" if gtids else "another server") in result.stderr and result.rows == []


@pytest.mark.needs("mariadb_syntax")
def test_mariadbs_compressed_events_name_their_setting(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    db.catch_up()
    with server_setting(db.mysql, "log_bin_compress", 1):
        db.source("INSERT INTO t VALUES (1, REPEAT('z', 5000))")
    assert "log_bin_compress" in db.catch_up(code=1).stderr
