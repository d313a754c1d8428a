"""`--worker I/N`."""

import json
import signal
import time

import pytest

from tests.lakes.conftest import KINDS, Lake
from tests.support.failures import OFTEN, Copy, while_running
from tests.support.files import files, ids, put, stored
from tests.support.jobs import DISCARD, generate
from tests.support.mysql_jobs import numbers


def start(weir, job, count, *flags):
    return [weir.start("run", job, "--worker", f"{index}/{count}", *flags) for index in range(count)]


def run(weir, job, count, *flags):
    return [worker.finish().summary for worker in start(weir, job, count, *flags)]


def rows_read(weir, job):
    return json.loads(weir.host("status", job, "--json").stdout)["total"]["rows_read"]


@pytest.mark.parametrize("kind", ["keyed", "keyless", "insert", "s3"])
@pytest.mark.parametrize("later", [1, 2, 4])
def test_the_number_of_workers_may_change_after_a_kill(weir, mysql, src, dst, request, kind, later):
    copy = Copy(kind, weir, mysql, src, dst)
    if kind == "s3":
        copy.to_s3(request.getfixturevalue("minio"), request.getfixturevalue("bucket"))
    job = copy.job(1, rate=1500)
    workers = start(weir, job, 3)
    while_running(workers[0], lambda: rows_read(weir, job) > 300 or kind == "keyless", "some rows are checkpointed")
    time.sleep(0.5 if kind == "keyless" else 0)
    for worker in workers:
        worker.stop(signal.SIGKILL)
    assert all(summary["complete"] for summary in run(weir, copy.job(2), later))
    copy.assert_exact()
    assert rows_read(weir, job) == copy.ROWS
    assert sum(summary["rows_read"] for summary in run(weir, job, 2)) == 0
    copy.assert_exact()


def test_steps_that_are_done_once_are_done_once(weir, db):
    db.source(f"CREATE TABLE t (id INT PRIMARY KEY) SELECT i id FROM {numbers(3000)}")
    db.target("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (-1); CREATE TABLE steps (step TEXT, n INT)")
    sink = {f"{when}_sql": [f"INSERT INTO steps SELECT '{when}', COUNT(*) FROM t"] for when in ("before", "after")}
    job = db.job({"split_rows": 200}, {**sink, "existing": "overwrite"}, checkpoint=OFTEN)
    assert all(summary["rows_read"] > 0 for summary in run(weir, job, 3))
    run(weir, job, 3)
    db.assert_copied()
    assert db.target("SELECT * FROM steps") == [("before", 1), ("after", 3000)]


@pytest.mark.parametrize("point", ["dividing", "merged"])
def test_files_are_overwritten_only_when_all_workers_have_ended(weir, point):
    put(weir.folder, {f"in/{n}.csv": f"id\n{n}\n" for n in range(9)} | {"out/old.csv": "id\n-1\n"})
    job = weir.job(source=files("in"), sink=files("out", format="csv", folder="", existing="overwrite"))
    lead = weir.start("run", job, "--worker", "0/2", env={"WEIR_FAILPOINT": f"{point}:1"})
    other = weir.start("run", job, "--worker", "1/2")
    lead.finish(-signal.SIGKILL)
    assert ids(stored(weir.folder / "out")) == [-1]
    weir.run(job, "--worker", "0/2")
    other.finish()
    assert ids(stored(weir.folder / "out")) == list(range(9))


def test_the_throttle_is_for_all_workers_together(weir, db):
    db.source(f"CREATE TABLE t (id INT PRIMARY KEY) SELECT i id FROM {numbers(3000)}")
    job, began = db.job({"split_rows": 100}, DISCARD, throttle={"rows_per_second": 1000}), time.monotonic()
    assert sum(summary["rows_read"] for summary in run(weir, job, 3)) == 3000
    assert time.monotonic() - began > 2.7


@pytest.mark.parametrize("kind", ["mysql", *KINDS])
def test_each_followed_table_has_one_worker(weir, db, kind):
    for table in "abc":
        db.source(f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT) SELECT i id, 0 n FROM {numbers(100)}")
    lake = Lake(kind, weir, str(weir.folder / "lake"))
    job = db.cdc(sink=None if kind == "mysql" else lake.sink(), checkpoint=OFTEN)
    assert [summary["rows_read"] for summary in run(weir, job, 3, "--until-caught-up")] == [100] * 3
    db.source("UPDATE a SET n = 1; DELETE FROM b WHERE id > 5; CREATE TABLE d (id INT PRIMARY KEY, n INT)")
    db.source("INSERT INTO d VALUES (1, 2)")
    run(weir, job, 2, "--until-caught-up")
    for table in "abcd":
        copied = db.target(f"SELECT * FROM {table}") if kind == "mysql" else lake.values(f"{db.src}.{table}")
        assert copied == db.source(f"SELECT * FROM {table}")
    assert weir.host("verify", job).stdout.count("no difference") == 4


@pytest.mark.slow
def test_a_topics_partitions_are_divided(weir, kafka, src):
    kafka.create_topic(src, 4)
    source = {"connector": "kafka", "url": f"kafka://{kafka.server}", "topics": [src], "columns": {"id": "int64"}}
    job = weir.job(source=source, sink=files("out"), checkpoint=OFTEN)
    for count, first in ((2, 0), (3, 400), (1, 800)):
        producer = kafka.producer()
        for number in range(first, first + 400):
            producer.produce(src, json.dumps({"id": number}).encode(), partition=number % 4)
        producer.flush()
        read = [summary["rows_read"] for summary in run(weir, job, count, "--until-caught-up")]
        assert read == {1: [400], 2: [200, 200], 3: [200, 200, 0]}[count]
    assert ids(stored(weir.folder / "out")) == list(range(1200))


def test_a_fresh_start_shuts_the_workers_out(weir, db):
    db.source("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1)")
    job = db.cdc({"server_id": 4711}, {"existing": "overwrite"}, checkpoint=OFTEN)
    run(weir, job, 2, "--until-caught-up")
    workers = start(weir, job, 2)
    db.source("INSERT INTO a VALUES (2); INSERT INTO b VALUES (3)")
    while_running(workers[1], lambda: rows_read(weir, job) == 3, "both follow the log")
    assert not any("going back" in worker.stderr for worker in workers)
    weir.run(job, "--fresh", "--until-caught-up")
    for worker in workers:
        worker.finish(1, 30)
    db.assert_copied()


def test_an_aggregate_stays_with_one_worker(weir, db):
    transform = {"connector": "sql", "query": "SELECT id % 2 AS odd, count(*) AS n FROM input GROUP BY id % 2"}
    job = db.job(generate(1000), {"table": "t"}, transform=transform)
    assert [summary["rows_read"] for summary in run(weir, job, 2)] == [1000, 0]
    assert db.target("SELECT * FROM t") == [(0, 500), (1, 500)]


@pytest.mark.parametrize(("flags", "message"), [(["3/3"], "counts from 0"), (["0/2", "--fresh"], "--run-id")])
def test_wrong_flags_are_refused(weir, flags, message):
    assert message in weir.run(weir.job(source=generate(), sink=DISCARD), "--worker", *flags, code=2).stderr


def test_a_worker_that_never_began_is_named(weir, db):
    db.source(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)"
    )
    job = db.cdc()
    first = weir.start("run", job, "--worker", "0/2", "--until-caught-up")
    while_running(first, lambda: rows_read(weir, job) == 1, "the first worker's table is copied")
    missing = f"worker 1/2 has not begun, so rows of {db.src}.b are missing"
    assert missing in weir.host("status", job).stdout
    assert missing in weir.host("verify", job, code=3).stdout
    weir.run(job, "--worker", "1/2", "--until-caught-up")
    first.finish()
    assert "incomplete" not in weir.host("verify", job).stdout + weir.host("status", job).stdout
