"""What a read-committed consumer of Kafka sees of a job that is interrupted."""

import json
import signal
from collections import Counter

import pytest

from tests.failures.test_takeover import wake
from tests.queues.conftest import KafkaQueue, numbered
from tests.support.failures import OFTEN, checkpoint, crash, freeze, rows_in, script, state_files, step, while_running
from tests.support.jobs import generate
from tests.support.mysql_jobs import numbers
from tests.support.services import wait_until

ROWS = 10_000
SLOW = 400
POINTS = ["claimed:1", "recovered:1", "writing:4", "prepared:3", "created:5", "decided:3"]
# The first two interrupt the recovery of what the kill before them left decided.
POINTS += ["replayed:1", "recovered:1", "writer-committed:2", "committed:3", "settled:3"]


class Exact(KafkaQueue):
    def job(self, parallelism=2, rate=None, client=None, **keys):
        """Two tables, so that several writers have transactions."""
        sources = [generate(ROWS // 2, name=name, table=name) for name in "ab"]
        sink = self.sink(delivery="exactly-once", partitions=3, table_field="table", client=client)
        throttle = {"rows_per_second": rate} if rate else None
        defaults = {"source": sources, "sink": sink, "checkpoint": OFTEN, "throttle": throttle}
        return self.weir.job(parallelism=parallelism, **defaults | keys)

    def assert_each_once(self, by_java=False):
        """Java's consumer takes seconds to start."""
        self.broker.await_markers(self.topic)
        records = self.broker.java_read(self.topic) if by_java else self.read()
        seen = Counter((row["table"], row["id"]) for row in (json.loads(record.value) for record in records))
        expected = Counter((table, id_ + 1) for table in "ab" for id_ in range(ROWS // 2))
        assert (list(expected - seen)[:5], list(seen - expected)[:5]) == ([], []), "missing, and repeated"

    def wake_and_finish(self, process):
        before = rows_in(checkpoint(self.weir))
        process.popen.send_signal(signal.SIGCONT)
        while_running(process, lambda: rows_in(checkpoint(self.weir)) > before, "it has gone on")
        process.stop(code=4)
        self.weir.run(self.job())


@pytest.fixture
def exact(weir, kafka):
    return Exact(weir, kafka)


def test_a_kill_at_each_step(weir, exact):
    for point in POINTS:
        crash(weir, exact.job(2, SLOW), point)
    crash(weir, exact.job(), "finished:1")
    weir.run(exact.job())
    exact.assert_each_once(by_java=True)
    assert state_files(weir, "journals") == []


def test_a_kill_after_a_truncate_does_not_repeat_the_rows_before_it(weir, exact):
    source = script([step("insert", (1, "old")), {"change": "truncate"}, step("insert", (2, "new"))])
    sink = exact.sink(delivery="exactly-once", schema=False, schema_changes="evolve")
    job = weir.job(source=source, sink=sink, parallelism=1)
    crash(weir, job, "applied:2")
    weir.run(job)
    exact.broker.await_markers(exact.topic)
    assert [value["after"]["id"] for value in exact.values() if value["op"] != "t"] == [1, 2]


@pytest.mark.slow
def test_parallelism_changes_between_kills(weir, exact):
    for parallelism, point in (4, "decided:3"), (1, "prepared:2"), (4, "writer-committed:1"), (4, "prepared:2"):
        crash(weir, exact.job(parallelism, SLOW // 2), point)
    weir.run(exact.job(1))
    exact.assert_each_once()


@pytest.mark.slow
@pytest.mark.parametrize("interruption", ["kill", "freeze"])
def test_a_decided_transaction_that_times_out_is_sent_again(weir, exact, interruption):
    job = exact.job(2, SLOW, {"transaction.timeout.ms": 2000}, checkpoint={"interval": "200ms"})
    process = freeze(weir, job, "decided:3")
    if interruption == "kill":
        process.stop(signal.SIGKILL)
    exact.broker.await_markers(exact.topic)
    assert len(exact.read()) < rows_in(checkpoint(weir))
    if interruption == "kill":
        weir.run(exact.job())
    else:
        exact.wake_and_finish(process)
    exact.assert_each_once(by_java=True)


@pytest.mark.slow
def test_a_job_outlives_a_restart_of_the_broker(weir, exact):
    process = freeze(weir, exact.job(2, SLOW), "decided:4")
    before = rows_in(checkpoint(weir))
    exact.broker.stop()
    process.popen.send_signal(signal.SIGCONT)
    exact.broker.start()
    while_running(process, lambda: rows_in(checkpoint(weir)) > before + SLOW, "it has gone on")
    process.stop(code=4)
    weir.run(exact.job())
    exact.assert_each_once()


@pytest.mark.slow
def test_checkpoints_without_rows(weir, exact):
    feed = f"{exact.topic}-feed"
    exact.create(topic=feed)
    process = weir.start("run", exact.job(source=exact.source(topics=[feed], format="raw")))
    for count in 1, 2, 3:
        exact.put(numbered(count), topic=feed)
        wait_until(lambda: exact.topic in exact.broker.topics(), "the topic exists")
        while_running(process, lambda count=count: len(exact.read()) >= count, "the message is committed")
        # A marker moves the source on, and so makes a checkpoint that has no row.
        end = exact.broker.end_offsets(feed)[0]
        exact.broker.begin().produce(feed, numbered(-1)).abort()
        while_running(process, lambda end=end: exact.broker.group_offsets("weir-job", feed).get(0) == end + 2, "idle")
    assert process.stop(code=0).summary["retries"] == 0
    assert sorted(record.value for record in exact.read()) == numbered(1, 2, 3)


def test_nothing_shows_before_its_checkpoint_and_a_stop_commits(weir, exact):
    exact.create()
    # The end of a copy would make a checkpoint.
    process = weir.start("run", exact.job(rate=10, checkpoint={"interval": "5m"}))
    while_running(process, lambda: exact.broker.read(exact.topic, committed=False), "a message is sent")
    assert exact.read() == []
    process.stop(code=4)
    exact.broker.await_markers(exact.topic)
    assert len(exact.read()) == rows_in(checkpoint(weir)) > 0


@pytest.mark.parametrize("point", ["writing:4", "decided:3"])
def test_a_frozen_process_wakes_after_its_successor_has_finished(weir, exact, point):
    frozen = freeze(weir, exact.job(2, SLOW), point)
    weir.run(exact.job())
    wake(frozen)
    exact.assert_each_once()


@pytest.mark.parametrize("point", ["claimed:1", "recovered:1"])
def test_a_frozen_process_wakes_while_its_successor_has_a_transaction(weir, exact, point):
    frozen = freeze(weir, exact.job(2, SLOW), point)
    successor = freeze(weir, exact.job(2, SLOW), "decided:3")
    wake(frozen)
    exact.wake_and_finish(successor)
    exact.assert_each_once()


def test_a_fresh_start_ends_the_transactions_of_the_old_run(weir, exact):
    exact.create()
    # Tables of changes are spread over the writers. While a copy goes on, only the interval makes a checkpoint.
    sources = [script([step("insert", (1, "a"))], name=name, table=name, unbounded=True) for name in "abcdef"]
    sources.append(generate(ROWS, name="slow", table="slow", throttle={"rows_per_second": 1}))
    sink = exact.sink(delivery="exactly-once", format="json", table_field="table")
    process = weir.start("run", exact.job(4, source=sources, sink=sink, checkpoint={"interval": "5m"}))

    def tables_sent():
        return {json.loads(record.value)["table"] for record in exact.broker.read(exact.topic, committed=False)}

    while_running(process, lambda: tables_sent() >= set("abcdef"), "every table's row is sent")
    process.stop(signal.SIGKILL)
    weir.run(exact.job(1), "--fresh")
    exact.assert_each_once()


def test_a_timeout_that_the_broker_or_the_interval_forbids_is_refused(weir, exact):
    assert "transaction.max.timeout.ms" in weir.run(exact.job(client={"transaction.timeout.ms": 10**9}), code=2).stderr
    job = exact.job(client={"transaction.timeout.ms": 5000}, checkpoint={"interval": "10s"})
    assert "transaction.timeout.ms" in weir.run(job, code=2).stderr


@pytest.fixture
def keyless_copy(mysql, src, exact):
    """Gives its job, at a rate."""
    mysql.sql(f"CREATE TABLE {src}.t (id INT) SELECT i id FROM {numbers(1000)}")
    return lambda rate=None: exact.job(rate=rate, source={"connector": "mysql", "url": f"{mysql.url}/{src}"})


def sent_ids(exact):
    exact.broker.await_markers(exact.topic)
    return sorted(json.loads(record.value)["id"] for record in exact.read())


def test_a_copy_that_cannot_resume_stops_instead_of_repeating_messages(weir, exact, keyless_copy):
    process = weir.start("run", keyless_copy(100))
    while_running(process, lambda: any(table["tally"]["read"] for table in checkpoint(weir).get("tables", [])), "rows")
    process.stop(code=4)
    sent = sent_ids(exact)
    assert 0 < len(sent) < 1000
    assert "would get messages twice" in weir.run(keyless_copy(), code=2).stderr
    assert sent_ids(exact) == sent


def test_such_a_copy_starts_again_if_it_had_committed_nothing(weir, exact, keyless_copy):
    crash(weir, keyless_copy(SLOW), "writing:1")
    weir.run(keyless_copy())
    assert sent_ids(exact) == list(range(1, 1001))
