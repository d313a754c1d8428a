"""Writing topics: where messages go, and what happens to those that can't."""

import json
import signal
from collections import Counter

import pytest
from confluent_kafka.admin import ConfigResource

from tests.queues.conftest import numbered, on_kafka, on_pulsar
from tests.support.failures import OFTEN, checkpoint, crash, freeze, rows_in, script, step, while_running
from tests.support.jobs import contents, generate
from tests.support.kafka import Record
from tests.support.mysql_jobs import rejects

TRUNCATE = {"change": "truncate"}


def test_each_table_gets_a_topic(queue):
    sources = [generate(2, name="a", table=f"{queue.topic}.a"), generate(3, name="b", table=f"{queue.topic}.b é$")]
    queue.write(sources, topic=None, partitions=3)
    topics = {name: count for name, count in queue.broker.topics().items() if name.startswith(queue.topic)}
    assert topics == {f"{queue.topic}.a": 3, f"{queue.topic}.b___": 3}
    assert [sorted(value["id"] for value in queue.values(topic)) for topic in sorted(topics)] == [[1, 2], [1, 2, 3]]


def test_tables_share_a_topic_that_exists(queue):
    queue.create(2)
    sources = [generate(2, name="a", table="shop.a"), generate(1, name="b", table="shop.b")]
    queue.write(sources, partitions=5, table_field="from")
    assert queue.broker.topics()[queue.topic] == 2
    assert Counter(value["from"] for value in queue.values()) == {"shop.a": 2, "shop.b": 1}


@on_kafka
def test_a_new_topic_gets_its_settings(queue):
    queue.write(generate(), replicas=1, topic_config={"cleanup.policy": "compact", "segment": {"ms": 600_000}})
    [answer] = queue.broker.admin().describe_configs([ConfigResource("topic", queue.topic)]).values()
    assert [answer.result()[name].value for name in ("cleanup.policy", "segment.ms")] == ["compact", "600000"]


@on_kafka
@pytest.mark.parametrize(
    ("options", "message"), [({"replicas": 3}, "replication factor"), ({"topic_config": {"colour": 1}}, "colour")]
)
def test_a_topic_that_the_broker_refuses_stops_the_job(queue, options, message):
    result = queue.write(generate(), code=2, **options)
    assert f"{queue.topic}: can't create the topic" in result.stderr
    assert message in result.stderr


@on_pulsar
def test_without_the_admin_api_the_namespace_decides_about_new_topics(queue):
    assert "endpoints.admin.url" in queue.write(generate(), endpoints=None, code=2).stderr
    try:
        for partitions in 0, 2:
            queue.broker.set_auto_creation(True, partitions)
            topic = f"{queue.topic}{partitions}"
            queue.write(generate(20), {"name": topic}, endpoints=None, topic=topic)
            assert queue.broker.partitions(topic) == partitions
            assert sorted(value["id"] for value in queue.values(topic)) == list(range(1, 21))
    finally:
        queue.broker.set_auto_creation(False)


@on_pulsar
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delivery": "exactly-once"}, "at least once"),
        ({"replicas": 2}, "are for Kafka"),
        ({"partitions": 2, "endpoints": None}, "endpoints.admin.url"),
        ({"topic": "persistent://other/space/t"}, "no topic's name"),
    ],
)
def test_what_pulsar_lacks_is_refused(queue, options, message):
    assert message in queue.write(generate(), code=2, **options).stderr


def test_check_and_preview_create_no_topic(queue):
    job = queue.weir.job(source=generate(), sink=queue.sink())
    before = contents(queue.weir.folder)
    assert "at least once" in queue.weir.host("check", job).stdout
    queue.weir.host("preview", job)
    assert contents(queue.weir.folder) == before
    assert queue.topic not in queue.broker.topics()


def test_keys_are_placed_as_java_places_them(queue):
    names = [f"{text}{number}" for text in ("", "plain", "ключ", "🙂") for number in range(25)]
    rows = [{"id": number, "v": name} for number, name in enumerate(names)]
    queue.write(script([{"rows": rows}], changes=False), key=["v"], partitions=7)
    records = queue.read()
    assert sorted(json.loads(record.key)["v"] for record in records) == sorted(names)
    keys = [record.key if queue.name == "kafka" else record.key.decode() for record in records]
    assert [record.partition for record in records] == queue.broker.java_partitions(keys, 7)


@on_pulsar
def test_keys_of_bytes_are_placed_as_java_places_them(queue, kafka):
    keys = [bytes([255, number]) for number in range(30)]
    kafka.create_topic(queue.topic)
    kafka.produce(queue.topic, [Record(b"v", key) for key in keys] + [Record(b"v", headers=[("h", b"\xff")])])
    source = {"connector": "kafka", "url": f"kafka://{kafka.server}", "topics": [queue.topic], "format": "raw"}
    result = queue.catch_up({"source": source, "sink": queue.sink(partitions=5), "errors": {"max_rows": 1}})
    assert {r.key: r.partition for r in queue.read()} == dict(
        zip(keys, queue.broker.java_partitions(keys, 5), strict=True)
    )
    assert ["headers that are text" in record["cause"] for record in rejects(result)] == [True]


def test_changes_without_a_key_stay_in_order_in_the_first_partition(queue):
    steps = [step("insert", (number, "v")) for number in range(20)] + [step("delete", (3, "v"))]
    queue.write(script(steps, key=[]), {"parallelism": 3}, format="json", partitions=4)
    assert {(record.partition, record.key) for record in queue.read()} == {(0, None)}
    assert [value["id"] for value in queue.values()] == [*range(20), 3]


@pytest.mark.parametrize(
    ("options", "follows"),
    [({}, True), ({"tombstones": False}, False), ({"format": "maxwell-json"}, False)],
    ids=["default", "off", "maxwell"],
)
def test_a_tombstone_follows_a_deletion(queue, options, follows):
    queue.write(script([step("insert", (1, "a")), step("delete", (1, "a"))]), **options)
    records = queue.read()
    assert [record.value is None for record in records] == [False, False] + [True] * follows
    assert len({record.key for record in records}) == 1


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_written(queue, codec):
    rows = [{"id": number, "v": "squeeze " * 500} for number in range(50)]
    queue.write(script([{"rows": rows}], changes=False), compression=codec)
    assert queue.values() == rows
    assert 0 < queue.broker.stored_bytes(queue.topic) < 50_000


def test_an_oversized_row_is_rejected(queue):
    size = {"kafka": 2 << 20, "pulsar": 6 << 20}[queue.name]
    source = script([step("insert", (1, "a"), (2, "x" * size), (3, "c"))])
    stopped = queue.write(source, format="json", code=1)
    assert '{"id":2}' in stopped.stderr
    assert f"its message has {size // 1000}" in stopped.stderr
    assert rows_in(checkpoint(queue.weir)) == 0
    result = queue.write(source, {"errors": {"max_rows": 1, "store": "key"}}, format="json")
    assert [record["key"] for record in rejects(result)] == [{"id": 2}]
    assert [value["id"] for value in queue.values()][-2:] == [1, 3]


@on_kafka
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_small_limit_takes_every_row_that_fits(queue, delivery):
    queue.broker.create_topic(queue.topic, configs={"max.message.bytes": 1000})
    rows = [{"id": size, "v": "x" * size} for size in [*range(300), *range(850, 1000)]]
    result = queue.write(script([{"rows": rows}], changes=False), {"errors": {"max_rows": 150}}, delivery=delivery)
    written, refused = [value["id"] for value in queue.values()], [record["key"]["id"] for record in rejects(result)]
    assert written + refused == [row["id"] for row in rows]
    assert 850 < refused[0] < 950


@on_kafka
def test_a_compacted_topic_refuses_rows_without_a_key(queue):
    source = script([{"rows": [{"id": 1}]}], changes=False, key=[])
    result = queue.write(source, topic_config={"cleanup.policy": "compact"}, code=1)
    assert "a compacted topic needs a key" in result.stderr
    assert rows_in(checkpoint(queue.weir)) == 0


def test_a_killed_job_sends_again_in_order(queue):
    steps = [step("insert", (number, "v")) for number in range(40)]
    keys = {"source": script(steps), "sink": queue.sink(format="json"), "checkpoint": OFTEN}
    crash(queue.weir, queue.weir.job(**keys, throttle={"rows_per_second": 50}), "prepared:3")
    kept, sent = rows_in(checkpoint(queue.weir)), len(queue.read())
    assert kept <= sent
    queue.weir.run(queue.weir.job(**keys))
    assert [value["id"] for value in queue.values()] == [*range(sent), *range(kept, 40)]


@pytest.mark.slow
def test_no_checkpoint_passes_what_a_dead_broker_has_not_acknowledged(queue):
    client = {"message.timeout.ms": 1000} if queue.name == "kafka" else None
    keys = {"throttle": {"rows_per_second": 1000}, "checkpoint": OFTEN, "parallelism": 1}
    job = queue.weir.job(source=generate(1000), sink=queue.sink(client=client), **keys)
    process = freeze(queue.weir, job, "decided:4")
    queue.broker.stop()
    try:
        process.popen.send_signal(signal.SIGCONT)
        while_running(process, lambda: "WARN" in process.stderr, "it has noticed")
        process.stop(signal.SIGKILL)
    finally:
        queue.broker.start()
    assert 0 < rows_in(checkpoint(queue.weir)) <= len(queue.read()) < 1000
    queue.weir.run(job)
    assert {value["id"] for value in queue.values()} == set(range(1, 1001))


def test_a_truncate_is_sent_only_if_asked_for(queue):
    source = script([step("insert", (1, "a")), TRUNCATE, step("insert", (2, "b"))])
    assert "schema_changes" in queue.write(source, schema=False, code=2).stderr
    queue.write(source, {"name": "additive"}, topic=f"{queue.topic}2", schema=False, schema_changes="additive")
    assert [value["op"] for value in queue.values(f"{queue.topic}2")] == ["c", "c"]
    refused = queue.write(source, {"name": "plain"}, format="json", schema_changes="evolve", code=2)
    assert "only debezium-json and canal-json" in refused.stderr


def test_a_truncate_goes_to_every_partition(queue):
    queue.write(script([step("insert", (1, "a")), TRUNCATE]), schema=False, schema_changes="evolve", partitions=3)
    truncates = [record for record in queue.read() if json.loads(record.value)["op"] == "t"]
    assert [record.partition for record in truncates] == [0, 1, 2]
    [[(name, _)]] = {record.headers for record in truncates}
    assert name == "weir.truncate"


def test_rows_are_copied_between_topics_as_they_are(queue):
    queue.create()
    messages = [Record(value, b"k", (("h", b"v"),)) for value in [*numbered(1), b"\xff", b""]]
    queue.put(messages)
    queue.catch_up({"sink": queue.sink(topic=f"{queue.topic}-copy")}, format="raw")
    assert [Record(r.value, r.key, r.headers) for r in queue.read(f"{queue.topic}-copy")] == messages
