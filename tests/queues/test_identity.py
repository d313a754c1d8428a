"""Topics that are replaced, compacted or widened between two reads."""

import json
import shutil
import time

import pytest

from tests.conftest import serve
from tests.queues.conftest import PulsarQueue, await_ids, ids, numbered, on_kafka, on_pulsar
from tests.support.jobs import generate
from tests.support.kafka import Kafka, Record
from tests.support.pulsar import Pulsar
from tests.support.services import wait_until


def keyed(id_, value):
    return Record(value and json.dumps({"id": id_, "v": value}).encode(), json.dumps({"id": id_}).encode())


@on_kafka
@pytest.mark.parametrize("is_running", [False, True])
def test_a_topic_that_is_made_anew_stops_the_job(queue, is_running):
    queue.create()
    queue.put(numbered(1, 2))
    queue.catch_up()
    process = is_running and queue.weir.start("run", queue.reading(discovery_interval="200ms"))
    if process:
        queue.put(numbered(3))
        await_ids(process, 3)
    queue.broker.delete_topic(queue.topic)
    queue.create()
    queue.put(numbered(4, 5, 6, 7))
    if process:
        assert process.finish(None, 90).code in (1, 2)
    assert "made anew" in queue.catch_up(code=None).stderr


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 5])
def test_a_pulsar_cluster_that_is_made_anew_stops_the_job(weir, tmp_path, count):
    for broker in serve(Pulsar(tmp_path / "pulsar")):
        queue = PulsarQueue(weir, broker)
        queue.create()
        for id_ in range(3):
            queue.put(numbered(id_))
        queue.catch_up()
        broker.stop()
        for data in (path for path in broker.folder.iterdir() if path.is_dir() and path.name != "tls"):
            shutil.rmtree(data)
        broker.start()
        queue.create()
        for id_ in range(count):
            queue.put(numbered(id_))
        assert "made anew" in queue.catch_up(code=1).stderr


@pytest.mark.slow
def test_ledgers_that_a_backlog_quota_drops_stop_the_job(weir, tmp_path):
    settings = {
        "managedLedgerMaxEntriesPerLedger": 1,
        "managedLedgerMinLedgerRolloverTimeMinutes": 0,
        "backlogQuotaCheckIntervalInSeconds": 1,
        "backlogQuotaDefaultLimitSecond": 4,
        "backlogQuotaDefaultRetentionPolicy": "consumer_backlog_eviction",
        "defaultRetentionTimeInMinutes": 0,
        "defaultRetentionSizeInMB": 0,
    }
    for broker in serve(Pulsar(tmp_path / "pulsar", settings=settings)):
        queue = PulsarQueue(weir, broker)
        queue.create()
        queue.catch_up()
        sending = {"source": generate(10_000), "sink": queue.sink(), "throttle": {"rows_per_second": 3}}
        weir.start("run", weir.job("send.toml", **sending, parallelism=1))
        wait_until(lambda queue=queue: queue.broker.backlogs(queue.topic)["weir-job"] > 2, "messages wait")
        last = ids(queue.catch_up())[-1]
        wait_until(lambda queue=queue, last=last: queue.values()[0]["id"] > last + 2, "unread messages are dropped")
        assert "before they were read" in queue.catch_up(code=1).stderr


@on_pulsar
def test_a_new_pulsar_topic_keeps_its_messages_for_a_later_reader(queue):
    queue.write(generate(3), partitions=2)
    assert queue.broker.backlogs(queue.topic)["weir-unread"] >= 1
    queue.broker.set_retention(queue.topic, 0, 0)
    queue.broker.trim(queue.topic)
    assert len(queue.read()) == 3


@pytest.mark.slow
def test_a_tombstone_that_compaction_has_removed_stops_the_job(weir, tmp_path):
    for broker in serve(Kafka(tmp_path / "kafka", settings={"log.cleaner.backoff.ms": 100})):
        settings = {
            "cleanup.policy": "compact",
            "delete.retention.ms": 500,
            "segment.ms": 100,
            "min.cleanable.dirty.ratio": 0,
        }
        broker.create_topic("t", 1, settings)
        job = weir.job(
            source={"connector": "kafka", "url": f"kafka://{broker.server}", "topics": ["t"], "key": ["id"]},
            sink={"connector": "print"},
        )
        for id_ in (1, 2):
            broker.produce("t", [keyed(id_, "a")])
            assert ids(weir.run(job, "--until-caught-up")) == [id_]
            time.sleep(0.6)
        broker.produce("t", [keyed(1, None)])

        def is_removed(broker=broker):
            broker.produce("t", [keyed(3, "b")])
            return all(record.value for record in broker.read("t"))

        wait_until(is_removed, "the tombstone is removed")
        assert "delete.retention.ms" in weir.run(job, "--until-caught-up", code=1).stderr


@on_kafka
@pytest.mark.parametrize("columns", [None, {"id": "int64", "v": "text"}])
def test_the_older_partitions_are_read_before_one_that_is_gained(queue, columns):
    queue.create()
    queue.put([keyed(1, "first")])
    queue.catch_up(key=["id"], columns=columns)
    queue.put([*(keyed(id_, "filler") for id_ in range(2, 20_000)), keyed(1, "older")])
    queue.broker.add_partitions(queue.topic, 2)
    queue.put([keyed(1, "newer")], partition=1)
    assert [row["v"] for row in queue.catch_up(key=["id"], columns=columns).rows if row["id"] == 1] == [
        "older",
        "newer",
    ]


@on_kafka
def test_a_start_may_lie_past_an_open_transaction(queue):
    queue.create()
    transaction = queue.broker.begin().produce(queue.topic, numbered(1))
    queue.put(numbered(2, 3))
    start = {f"{queue.topic}:0": 2}
    assert ids(queue.catch_up(start=start)) == []
    transaction.commit()
    assert ids(queue.catch_up(start=start)) == [3]
