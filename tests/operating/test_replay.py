"""`host rejects`."""

import json
import signal

import pytest

from tests.support.failures import OFTEN, mysql_sink, script, step, while_running
from tests.support.files import files
from tests.support.jobs import PRINT

ERRORS = {"errors": {"max_rows": 100}, "checkpoint": OFTEN}
NARROW = "CREATE TABLE t (id BIGINT PRIMARY KEY, v VARCHAR(3))"
WIDEN = "ALTER TABLE t MODIFY v VARCHAR(99)"


def listed(weir, job, *flags):
    return weir.host("rejects", "list", job, "--json", *flags).rows


def replay(weir, job, code=0, env=None):
    return weir.host("rejects", "replay", job, code=code, env=env).stderr


def test_rows_go_in_once_their_cause_is_mended(weir, db):
    db.source("CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'too long')")
    db.target(NARROW)
    job = db.job(**ERRORS)
    assert listed(weir, job) == []
    weir.run(job)
    [one] = listed(weir, job)
    assert (one["row"], one["column"], one["fate"]) == ({"id": 2, "v": "too long"}, "v", "open")
    assert "too long" in weir.host("rejects", "list", job).stdout and listed(weir, job, "--table", "*.other") == []
    assert "1 rejected again" in replay(weir, job, code=1) and len(listed(weir, job)) == 1

    db.target(WIDEN)
    assert "1 row sent again" in replay(weir, job)
    db.assert_copied()
    assert "0 rows sent again" in replay(weir, job) and listed(weir, job) == []
    assert json.loads(weir.host("status", job, "--json").stdout)["total"]["rows_rejected"] == 0


def test_an_old_change_never_overwrites_a_newer_row(weir, db, mysql):
    """The source can't be asked again, so only the kept rows and their order count."""
    db.target(NARROW)
    steps = [
        step("insert", (1, "old and long"), (2, "long too"), (3, "deleted later"), (4, "first long")),
        step("insert", (1, "new"), (4, "second long")),
        step("delete", (3, None)),
    ]
    job = weir.job(source=script(steps), sink=mysql_sink(mysql, db.dst), **ERRORS)
    weir.run(job)
    fates = {one["row"]["v"]: one["fate"] for one in listed(weir, job)}
    assert fates["old and long"] == fates["deleted later"] == "superseded" and fates["long too"] == "open"
    db.target(WIDEN)
    replay(weir, job)
    assert db.target("SELECT * FROM t") == [(1, "new"), (2, "long too"), (4, "second long")]


def test_a_running_job_replays_and_goes_on(weir, db):
    db.source("CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT)")
    db.target(NARROW)
    job = db.cdc(**ERRORS)
    weir.run(job, "--until-caught-up")
    process = weir.start("run", job)
    db.source("INSERT INTO t VALUES (1, 'long one'), (2, 'long two')")
    while_running(process, lambda: len(listed(weir, job)) >= 2, "they are rejected")
    db.source("UPDATE t SET v = 'ok' WHERE id = 2")
    db.target(WIDEN)
    replay(weir, job)
    db.source("INSERT INTO t VALUES (3, 'after')")
    while_running(process, lambda: len(db.target("SELECT * FROM t")) == 3, "the job has gone on")
    db.assert_copied()


@pytest.mark.parametrize("earlier", [[], [("x",)]], ids=["empty", "staged"])
@pytest.mark.parametrize("point", ["mend-prepared", "mend-decided"])
def test_a_killed_replay_doubles_no_row_without_a_key(weir, db, point, earlier):
    db.source("CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('a'), ('twin long'), ('twin long')")
    db.target("CREATE TABLE t (v VARCHAR(3))" + "; INSERT INTO t VALUES ('x')" * len(earlier))
    job = db.job(sink={"existing": "append"}, **ERRORS)
    weir.run(job)
    db.target(WIDEN)
    replay(weir, job, -signal.SIGKILL, {"WEIR_FAILPOINT": f"{point}:1"})
    replay(weir, job)
    assert db.target("SELECT * FROM t ORDER BY v") == [("a",), ("twin long",), ("twin long",), *earlier]


def test_input_that_could_not_be_read_stays_listed(weir):
    (weir.folder / "in.jsonl").write_text('{"id": 1}\n{"id": \n')
    job = weir.job(source=files("in.jsonl"), sink=PRINT, **ERRORS)
    weir.run(job)
    assert "could not be read" in replay(weir, job, code=1) and len(listed(weir, job)) == 1
