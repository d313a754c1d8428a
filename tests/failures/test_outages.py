"""Full disks, servers that go away, and signals lose nothing."""

import contextlib
import os
import resource
import signal

import duckdb
import pymysql
import pytest

from tests.conftest import serve
from tests.support.failures import OFTEN, Copy, freeze, mysql_sink, script, step, while_running
from tests.support.services import MinIO, MySQL

RETRYING = "going back to the last checkpoint"

own = contextlib.contextmanager(serve)


@pytest.fixture(scope="module")
def spare_mysql(tmp_path_factory):
    with own(MySQL(tmp_path_factory.mktemp("spare-mysql"))) as server:
        yield server


@pytest.fixture
def shaky_mysql(spare_mysql):
    """A server that the test may stop."""
    if spare_mysql.process is None:
        spare_mysql.start()
    return spare_mysql


def run_out_of_space(weir, job, point, size):
    """From the point on, no file grows beyond the size. A full filesystem would take root to mount."""
    # Python ignores SIGXFSZ, and the job inherits that.
    process = freeze(weir, job, point, restore_signals=False)
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (size, size))
    result = process.stop(signal.SIGCONT, code=1)
    assert "File too large" in result.stderr, result.stderr
    assert not result.summary["complete"]
    return result


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_a_full_disk_under_the_output(weir, mysql, src, copy, format):
    copy.sink = {"connector": "files", "url": "out", "format": format}
    process = weir.start("run", copy.job(2, 1000))
    copy.await_rows(process)
    process.stop(code=4)
    query = f"SELECT id, note FROM '{weir.folder}/out/{src}/t/*.{format}' ORDER BY id"
    published = duckdb.sql(query).fetchall()
    copy.checkpoint["interval"] = "1h"
    run_out_of_space(weir, copy.job(1), "writing:1", 30_000)
    assert duckdb.sql(query).fetchall() == published
    weir.run(copy.job(2))
    assert duckdb.sql(query).fetchall() == mysql.sql(f"SELECT id, note FROM {src}.t ORDER BY id")
    files = [file for file in (weir.folder / "out").rglob("*") if file.is_file()]
    assert sorted(files) == sorted(weir.folder.glob(f"out/{src}/t/*.{format}"))


@pytest.mark.parametrize("point", ["prepared:4", "decided:4"])
@pytest.mark.parametrize("copy", ["keyed", "staged", "insert"], indirect=True)
def test_a_full_disk_under_the_checkpoints(weir, copy, point):
    assert ".weir" in run_out_of_space(weir, copy.job(3, 1500), point, 2000).stderr
    copy.finish()
    assert not list(weir.folder.glob(".weir/**/*.tmp"))


@pytest.mark.parametrize("copy", ["insert"], indirect=True)
def test_a_full_disk_under_a_journal(weir, copy):
    copy.checkpoint["interval"] = "1h"
    assert "journals" in run_out_of_space(weir, copy.job(), "writing:1", 50_000).stderr
    assert copy.copied() == []
    copy.finish()


def test_rows_that_a_full_device_refused_are_printed_by_the_next_run(weir):
    job = weir.job(source={"connector": "generate", "rows": 100}, sink={"connector": "print"})
    process = weir.start("run", job, preexec_fn=lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1))
    assert "No space left" in process.finish(1).stderr
    assert len(weir.run(job).rows) == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "point", "how"),
    [("insert", "decided:4", signal.SIGKILL), ("staged", "writing:8", signal.SIGTERM)],
)
def test_mysql_restarts_during_a_copy(weir, shaky_mysql, src, dst, kind, point, how):
    shaky_mysql.sql(f"CREATE DATABASE {src}")
    copy = Copy(kind, weir, shaky_mysql, src, dst)
    process = freeze(weir, copy.job(3, 4000), point)
    shaky_mysql.stop(how)
    process.popen.send_signal(signal.SIGCONT)
    while_running(process, lambda: process.stderr.count(RETRYING) >= 2, "it has tried twice")
    shaky_mysql.start()
    summary = process.finish().summary
    assert summary["retries"] >= 2
    assert summary["rows_written"] == copy.ROWS
    copy.assert_exact()
    copy.assert_tidy()


@pytest.mark.slow
@pytest.mark.parametrize("point", ["prepared:4", "decided:4"])
def test_minio_restarts_during_a_copy(weir, mysql, src, dst, tmp_path, point):
    with own(MinIO(tmp_path / "minio")) as minio:
        minio.s3.create_bucket(Bucket="lake")
        copy = Copy("s3", weir, mysql, src, dst)
        copy.to_s3(minio, "lake")
        process = freeze(weir, copy.job(3, 4000), point)
        minio.stop()
        process.popen.send_signal(signal.SIGCONT)
        while_running(process, lambda: RETRYING in process.stderr, "it has missed the server")
        minio.start()
        assert process.finish().summary["rows_written"] == copy.ROWS
        copy.assert_exact()
        copy.assert_tidy()


@pytest.mark.slow
def test_an_outage_ends_in_a_stop_or_after_the_retry_timeout(weir, mysql, shaky_mysql, src, dst, copy):
    copy.sink = mysql_sink(shaky_mysql, dst, write="insert")
    impatient = freeze(weir, copy.job(3, 1000, retry={"timeout": "1s"}), "decided:4")
    other = weir.job("other.toml", source=script([step("insert", (1, "a"))]), sink=mysql_sink(shaky_mysql, f"{dst}b"))
    patient = freeze(weir, other, "writing:1")
    shaky_mysql.stop()

    result = impatient.stop(signal.SIGCONT, code=1)
    assert "retry.timeout" in result.stderr
    assert str(shaky_mysql.port) in result.stderr
    patient.popen.send_signal(signal.SIGCONT)
    while_running(patient, lambda: RETRYING in patient.stderr, "it has missed the server")
    assert not patient.stop(code=4).summary["complete"]

    shaky_mysql.start()
    weir.run(copy.job())
    weir.run(other)
    assert shaky_mysql.sql(f"SELECT * FROM {dst}.t ORDER BY id") == mysql.sql(f"SELECT * FROM {src}.t ORDER BY id")
    assert shaky_mysql.sql(f"SELECT * FROM {dst}b.t") == [(1, "a")]


@pytest.mark.parametrize("side", ["source", "sink"])
@pytest.mark.parametrize(
    ("copy", "point"),
    [("keyed", "writing:8"), ("split", "writing:3"), ("insert", "prepared:4"), ("insert", "decided:4")],
    indirect=["copy"],
)
def test_killed_connections_are_made_again(weir, mysql, dst, copy, point, side):
    user = f"{dst}_user"
    mysql.sql(f"CREATE USER {user}; GRANT ALL ON *.* TO {user}")
    getattr(copy, side)["url"] = mysql.url.replace("root", user)
    process = freeze(weir, copy.job(3, 4000), point)
    for (session,) in mysql.sql("SELECT ID FROM performance_schema.processlist WHERE USER = %s", [user]):
        # A session may have ended since it was listed.
        with contextlib.suppress(pymysql.OperationalError):
            mysql.sql(f"KILL {session}")
    summary = process.stop(signal.SIGCONT, code=0).summary
    assert summary["retries"] >= 1
    assert (summary["rows_written"], summary["rows_rejected"]) == (copy.ROWS, 0)
    copy.assert_exact()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
@pytest.mark.parametrize("copy", ["keyed", "staged", "split", "s3"], indirect=True)
def test_a_signal_takes_a_last_checkpoint(weir, copy, how):
    copy.checkpoint["interval"] = "1h"
    process = freeze(weir, copy.job(3, 1000), "writing:3")
    process.popen.send_signal(how)
    summary = process.stop(signal.SIGCONT, code=4).summary
    assert not summary["complete"]
    assert 0 < summary["rows_written"] < copy.ROWS
    if copy.resumes:
        assert len(copy.copied()) == summary["rows_written"]
    left = copy.ROWS - summary["rows_written"] if copy.resumes else copy.ROWS
    assert copy.finish().summary["rows_read"] == left


def test_a_second_signal_stops_a_job_whose_sink_is_stuck(weir, mysql, dst, copy):
    process = freeze(weir, copy.job(), "writing:1")
    with mysql.connect() as holder:
        holder.cursor().execute(f"LOCK TABLES {dst}.t WRITE")
        process.popen.send_signal(signal.SIGCONT)
        process.popen.send_signal(signal.SIGTERM)
        while_running(process, lambda: "second signal" in process.stderr, "it has heard the first signal")
        process.stop(code=4)
    copy.finish()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_an_endless_job_stops_cleanly_and_goes_on(weir, mysql, src, copy, how):
    copy.source |= {"mode": "incremental", "cursor": "update_time", "poll_interval": "50ms"}
    process = weir.start("run", copy.job())
    copy.await_rows(process, copy.ROWS)
    assert process.stop(how, code=0).summary["rows_written"] == copy.ROWS
    mysql.sql(f"UPDATE {src}.t SET name = 'later', update_time = '2025-01-01' WHERE id <= 3")
    assert weir.run(copy.job(), "--until-caught-up").summary["rows_written"] == 3
    copy.assert_exact()


def test_a_job_that_is_stopped_before_it_has_caught_up_says_so(weir, mysql, dst):
    steps = [step("insert", *((key, "x") for key in range(3600))), step("insert", (-1, "later"))]
    keys = {"source": script(steps, unbounded=True), "sink": mysql_sink(mysql, dst), "checkpoint": OFTEN}
    job = weir.job(throttle={"rows_per_second": 1}, **keys)
    process = weir.start("run", job, "--until-caught-up")
    while_running(process, lambda: (weir.folder / ".weir/job/checkpoints").exists(), "it has begun")
    assert not process.stop(code=4).summary["complete"]
