"""Latency, lag, and the throttles that follow the server or the clock. No test needs a fast machine."""

import json
import re
import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from tests.cdc.conftest import Followed
from tests.support.failures import OFTEN, checkpoint, rows_in, while_running
from tests.support.files import PRINT
from tests.support.mysql_jobs import numbers
from tests.support.services import wait_until
from tests.support.tools import tool

TABLE = "CREATE TABLE t (id INT PRIMARY KEY)"
FILLED = f"{TABLE}; INSERT INTO t SELECT i FROM {numbers(500)}"
STAGES = ["received", "decoded", "transformed", "written", "visible", "throttled", "blocked"]
FIGURES = ["mean_ms", "p50_ms", "p99_ms", "max_ms"]
HOUR = 3600


def latency_of(db, rows, sink=PRINT, **keys):
    """The result of a run during which this many rows are inserted."""
    db.source(TABLE)
    db.catch_up(None, sink, **keys)
    db.source(f"INSERT INTO t SELECT i FROM {numbers(rows)}")
    return db.catch_up(None, sink, **keys)


@pytest.mark.parametrize("sink", [PRINT, None, Followed.FILES], ids=["print", "mysql", "files"])
def test_the_summary_has_the_latency_of_each_stage(either_db, sink):
    began = time.monotonic()
    result = latency_of(either_db, 100, sink)
    latency, stages = result.summary["latency"], result.summary["latency"]["stages"]
    assert latency["rows"] == 100 and list(stages) == STAGES
    # MariaDB stamps a commit in whole seconds.
    most = (time.monotonic() - began + 1) * 1000
    for figures in (latency, *stages.values()):
        mean, p50, p99, highest = (figures[name] for name in FIGURES)
        assert 0 <= p50 <= p99 <= highest <= most and 0 <= mean <= highest
    assert latency["mean_ms"] == pytest.approx(sum(stage["mean_ms"] for stage in stages.values()), rel=0.05)
    assert stages["received"]["p50_ms"] > 0 and stages["throttled"]["max_ms"] == 0
    assert stages["visible"]["p50_ms"] > 0 or sink != Followed.FILES
    assert re.findall(r"^ *(\w+)(?: +[\d.]+){4}$", result.stderr, re.MULTILINE) == [*STAGES, "total"]


def test_time_under_the_throttle_is_shown_apart(db):
    stages = latency_of(db, 3000, throttle={"rows_per_second": 1500}).summary["latency"]["stages"]
    # The second of the two events waits for the first to be paid for.
    assert stages["throttled"]["max_ms"] > 500 and stages["throttled"]["max_ms"] > stages["decoded"]["max_ms"]


@pytest.mark.parametrize("hours", [-1, 1])
def test_clocks_that_differ_are_allowed_for(db, hours):
    library = tool("faketime") / "lib/faketime/libfaketimeMT.so.1"
    env = {"LD_PRELOAD": str(library), "FAKETIME": f"{hours:+}h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    db.source(TABLE)
    db.changes()
    db.source("INSERT INTO t VALUES (1); DO SLEEP(1)")
    result = db.weir.run(db.cdc(None, PRINT), "--until-caught-up", env=env)
    skew = datetime.fromisoformat(checkpoint(db.weir)["stored_at"]) - datetime.now(UTC)
    assert round(skew.total_seconds() / HOUR) == hours, "run scripts/install faketime"
    assert 0.5 < result.summary["latency"]["max_ms"] / 1000 < HOUR / 10


@pytest.mark.slow
def test_status_shows_the_lag(db):
    def lag():
        return json.loads(db.weir.host("status", job, "--json").stdout)["sources"][0]["lag_seconds"]

    db.source(TABLE)
    db.catch_up()
    began = time.monotonic()
    db.source(f"INSERT INTO t SELECT i FROM {numbers(40000)}")
    job = db.cdc(throttle={"rows_per_second": 2000}, checkpoint=OFTEN)
    process = db.weir.start("run", job)
    while_running(process, lambda: rows_in(checkpoint(db.weir)) >= 10000, "the job has fallen behind")
    assert 1 < lag() <= time.monotonic() - began + 1
    process.stop(code=0)
    process = db.weir.start("run", db.cdc(checkpoint=OFTEN))
    while_running(process, lambda: rows_in(checkpoint(db.weir)) == 40000 and lag() < 1, "no lag is left")
    db.assert_copied()


def paused(db, source, named):
    """Starts a copy, and returns once it says that it pauses."""
    process = db.weir.start("run", db.job(source, PRINT, name=f"copy-{db.mysql.port}"))
    while_running(process, lambda: named in process.stderr, "the copy pauses")
    time.sleep(1)
    assert process.stdout == ""
    return process


@pytest.mark.parametrize("source", [{}, {"mode": "snapshot", "consistency": "exact"}], ids=["lock-free", "exact"])
def test_the_copy_pauses_while_too_many_threads_run(db, source):
    db.source(FILLED)
    with db.waiting(["SELECT GET_LOCK(DATABASE(), 600)"] * 20):
        paused(db, {**source, "max_threads_running": 15}, "max_threads_running").stop(code=4)
        process = paused(db, {**source, "max_threads_running": 15}, "max_threads_running")
    assert len(process.finish().rows) == 500


@pytest.mark.slow
def test_the_copy_pauses_while_a_replica_lags(weir, new_server):
    primary, replica = new_server(gtids=True), new_server("--server-id=2", gtids=True)
    replica.replicate(primary)
    primary.sql("CREATE DATABASE d")
    Followed(weir, primary, "d", "").source(FILLED)
    wait_until(
        lambda: (
            replica.sql("SHOW DATABASES LIKE 'd'")
            and replica.sql("SHOW TABLES IN d")
            and replica.sql("SELECT * FROM d.t")
        ),
        "the replica has the rows",
    )
    limit = {"max_replica_lag": "1s"}
    jobs = [(primary, {**limit, "endpoints": {"standby": {"url": replica.url}}}), (replica, limit)]
    replica.delay(HOUR)
    primary.sql("CREATE DATABASE late")
    wait_until(lambda: (replica.lag() or 0) > 1, "the replica lags")
    processes = [paused(Followed(weir, server, "d", ""), source, "max_replica_lag") for server, source in jobs]
    replica.delay(0)
    assert [len(process.finish().rows) for process in processes] == [500, 500]


def generated(weir, rows, code=0, **throttle):
    job = weir.job(source={"connector": "generate", "rows": rows}, sink={"connector": "discard"}, throttle=throttle)
    return weir.start("run", job).finish(code, seconds=60)


def period(hours_east=0, **keys):
    """From an hour ago until in an hour, on a clock in that zone."""
    now = datetime.now(timezone(timedelta(hours=hours_east)))
    return {"from": f"{now - timedelta(hours=1):%H:%M}", "to": f"{now + timedelta(hours=1):%H:%M}", **keys}


def test_a_scheduled_pause_ends_on_time(weir):
    end = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=3)
    generated(weir, 100, time_zone="UTC", schedule=[period(to=f"{end:%H:%M:%S}", pause=True)])
    assert datetime.now(UTC) >= end


@pytest.mark.parametrize("limit", [{"rows_per_second": 1000}, {"bytes_per_second": "50KiB"}], ids=["rows", "bytes"])
def test_a_periods_limit_replaces_the_usual_one(weir, limit):
    result = generated(weir, 2000, rows_per_second=1, time_zone="Asia/Shanghai", schedule=[period(8, **limit)])
    assert result.summary["seconds"] > 1


def test_a_period_of_other_days_or_hours_does_not_apply(weir):
    began = f"{datetime.now(UTC) - timedelta(hours=1):%a}".lower()
    days = [day for day in ("mon", "tue", "wed", "thu", "fri", "sat", "sun") if day != began]
    schedule = [period(days=days, pause=True), period(8, pause=True), period(days=[began]), period(pause=True)]
    assert generated(weir, 100, time_zone="UTC", schedule=schedule).summary["rows_read"] == 100


@pytest.mark.parametrize(
    ("throttle", "named"),
    [
        ({"schedule": [{"from": "25:00", "to": "06:00"}]}, "from"),
        ({"schedule": [{"from": "22:00"}]}, "to"),
        ({"schedule": [{"from": "22:00", "to": "06:00", "days": ["someday"]}]}, "days"),
        ({"time_zone": "Mars/Olympus"}, "time_zone"),
    ],
)
def test_a_wrong_schedule_is_named(weir, throttle, named):
    assert re.search(rf"\b{named}\b", generated(weir, 1, code=2, **throttle).stderr)


def test_a_start_does_not_read_the_old_log(weir, new_server):
    mysql = new_server()
    mysql.sql(f"CREATE DATABASE shop; USE shop; {TABLE}; CREATE TABLE other (id INT PRIMARY KEY, text MEDIUMTEXT)")
    mysql.sql(f"INSERT INTO shop.other SELECT i, REPEAT('x', 40000) FROM {numbers(500)}; FLUSH BINARY LOGS")
    job = weir.job(source={"connector": "mysql", "url": mysql.url, "tables": ["shop.t"], "mode": "cdc"}, sink=PRINT)

    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path(f"/proc/{mysql.process.pid}/io").read_text())[1])

    before = bytes_read()
    for _ in range(2):
        weir.run(job, "--until-caught-up")
    assert bytes_read() - before < 10_000_000
