"""Reading topics: which messages arrive, from where, and what the brokers are told."""

import json
import os
import signal
import time
from datetime import UTC, datetime

import pytest

from tests.queues.conftest import await_ids, ids, numbered, on_kafka, on_pulsar
from tests.support.failures import checkpoint, crash, rows_in, while_running
from tests.support.jobs import contents, json_lines, json_sink
from tests.support.kafka import Record
from tests.support.mysql_jobs import rejects
from tests.support.pulsar import Message
from tests.support.services import wait_until

FIXED = {"columns": {"id": "int64"}}
LENIENT = {"errors": {"max_rows": 100}}


def test_names_and_globs_choose_the_topics(queue):
    base = queue.topic
    topics = [f"{base}-named", f"{base}.a", f"{base}.b", f"{base}-other", f"_{base}.c"]
    for number, topic in enumerate(topics):
        queue.create(topic=topic)
        queue.put(numbered(number), topic=topic)
    result = queue.catch_up(topics=[topics[0], f"*{base}.*", f"{base}.[a]"], metadata=["topic"])
    assert sorted((row["id"], row["_topic"]) for row in result.rows) == list(enumerate(topics[:3]))
    assert result.summary["tables"] == 3


def test_a_name_must_exist_and_a_glob_need_not(queue):
    assert f'there is no topic "{queue.topic}"' in queue.catch_up(code=2).stderr
    result = queue.catch_up(topics=[f"{queue.topic}*"])
    assert result.rows == []
    assert "no topic matches" in result.stderr
    assert queue.topic not in queue.broker.topics()


def test_a_topic_that_leaves_the_job_keeps_its_position(queue):
    first, second = f"{queue.topic}a", f"{queue.topic}b"
    for topic, id_ in (first, 1), (second, 2):
        queue.create(topic=topic)
        queue.put(numbered(id_), topic=topic)
    assert sorted(ids(queue.catch_up(topics=[first, second]))) == [1, 2]
    queue.put(numbered(3), topic=first)
    queue.put(numbered(4), topic=second)
    assert ids(queue.catch_up(topics=[first])) == [3]
    assert ids(queue.catch_up(topics=[first, second])) == [4]


@pytest.mark.parametrize("options", [{}, FIXED], ids=["inferred", "fixed"])
def test_new_partitions_and_topics_are_read_from_their_start(queue, options):
    queue.create(1)
    queue.put(numbered(0))
    options = {"topics": [f"{queue.topic}*"], "start": "latest", "discovery_interval": "100ms", **options}
    assert queue.catch_up(**options).rows == []

    def grow(partitions, first):
        queue.broker.add_partitions(queue.topic, partitions)
        queue.put(numbered(first, first + 1, first + 2), partitions - 1)
        queue.create(topic=f"{queue.topic}{partitions}")
        queue.put(numbered(first + 3), topic=f"{queue.topic}{partitions}")

    grow(2, 1)
    process = queue.weir.start("run", queue.reading(**options))
    await_ids(process, 1, 2, 3, 4)
    grow(3, 5)
    await_ids(process, 5, 6, 7, 8)
    result = process.stop(code=0)
    assert sorted(ids(result)) == list(range(1, 9))
    # Pulsar resets the subscriptions of a new partition, which cuts a consumer that has come already.
    assert result.summary["retries"] == 0 or queue.name == "pulsar"


def test_latest_is_fixed_at_the_first_run(queue):
    queue.create(2)
    queue.put(numbered(1, 2))
    assert queue.catch_up(start="latest").rows == []
    queue.put(numbered(3))
    queue.put(numbered(4), 1)
    assert sorted(ids(queue.catch_up(start="latest"))) == [3, 4]


def test_a_start_at_a_time(queue):
    queue.create(3)
    queue.put(numbered(1))
    queue.put(numbered(2), 1)
    moment = max(record.timestamp for record in queue.read()) + 1
    wait_until(lambda: time.time() * 1000 > moment, "the clock has moved on")
    queue.put(numbered(3, 4))
    start = datetime.fromtimestamp(moment / 1000, UTC).isoformat(timespec="milliseconds")
    assert ids(queue.catch_up(start=start)) == [3, 4]
    queue.put(numbered(5), 1)
    queue.put(numbered(6), 2)
    assert sorted(ids(queue.catch_up(start=start))) == [5, 6]
    assert sorted(ids(queue.catch_up({"name": "past"}, start="2001-01-01T00:00:00+02:00"))) == [1, 2, 3, 4, 5, 6]
    assert queue.catch_up({"name": "future"}, start="2201-01-01T00:00:00Z").rows == []


def test_a_start_at_given_offsets(queue):
    queue.create(2)
    queue.put(numbered(1, 2))
    queue.put(numbered(3, 4, 5))
    queue.put(numbered(6), 1)
    assert sorted(ids(queue.catch_up(start={f"{queue.topic}:0": queue.offsets()[3]}))) == [4, 5, 6]


def test_a_start_at_the_offsets_of_a_group(queue):
    queue.create(2)
    queue.put(numbered(1, 2))
    assert ids(queue.catch_up({"name": "earlier"}, group="team")) == [1, 2]
    queue.put(numbered(3))
    queue.put(numbered(4), 1)
    assert sorted(ids(queue.catch_up(start="group", group="team"))) == [3, 4]
    assert sorted(ids(queue.catch_up({"name": "other"}, start="group", group="new"))) == [1, 2, 3, 4]


def test_a_wrong_start_is_refused(queue):
    queue.create()
    queue.put(numbered(1))
    [offset] = queue.offsets()
    for start, message in [
        ("newest", '`start` is "earliest"'),
        ("2025-01-31T12:00:00", "a time with its zone"),
        ({queue.topic: offset}, "TOPIC:PARTITION"),
        ({f"{queue.topic}:7": offset}, "no partition of the job's topics"),
    ]:
        assert message in queue.catch_up(start=start, code=2).stderr


@pytest.mark.parametrize("options", [{}, FIXED], ids=["inferred", "fixed"])
def test_each_catch_up_reads_only_what_is_new(queue, options):
    queue.create(3)
    assert queue.catch_up(**options).rows == []
    queue.put(numbered(*range(3000)))
    queue.put(numbered(-1), 2)
    result = queue.catch_up(**options)
    assert sorted(ids(result)) == list(range(-1, 3000))
    assert [id_ for id_ in ids(result) if id_ >= 0] == list(range(3000))
    assert queue.is_told()
    assert queue.catch_up(**options).rows == []
    queue.put(numbered(-2), 1)
    assert ids(queue.catch_up(**options)) == [-2]


def test_a_catch_up_leaves_what_came_after_its_start(queue):
    queue.create()
    queue.put(numbered(*range(20)))
    job = queue.reading({"throttle": {"rows_per_second": 50}}, **FIXED)
    process = queue.weir.start("run", job, "--until-caught-up", env={"WEIR_FAILPOINT": "writing:1:stop"})
    states = os.WSTOPPED | os.WNOHANG | os.WNOWAIT | os.WEXITED
    while_running(process, lambda: os.waitid(os.P_PID, process.popen.pid, states), "it has read a message")
    queue.put(numbered(20, 21))
    assert ids(process.stop(signal.SIGCONT, code=0)) == list(range(20))
    assert ids(queue.catch_up(**FIXED)) == [20, 21]


@on_kafka
def test_only_committed_messages_are_read(queue):
    kafka, topic = queue.broker, queue.topic
    queue.create()
    kafka.begin().produce(topic, numbered(1, 2)).commit()
    assert ids(queue.catch_up()) == [1, 2]
    kafka.begin().produce(topic, numbered(-1, -2)).abort()
    assert queue.catch_up().rows == []
    assert queue.is_told()
    queue.put(numbered(3))
    unfinished = kafka.begin().produce(topic, numbered(4))
    queue.put(numbered(5))
    assert ids(queue.catch_up()) == [3]
    assert queue.catch_up().rows == []
    assert queue.catch_up({"name": "late"}, start="latest").rows == []
    unfinished.commit()
    assert ids(queue.catch_up()) == [4, 5]
    assert ids(queue.catch_up({"name": "late"}, start="latest")) == [4, 5]


def test_metadata_columns(queue):
    queue.create(2)
    queue.put([Record(b'{"id":1}', "ключ".encode(), [("trace", "é".encode())]), b'{"id":2}'], 1)
    rows = queue.catch_up(metadata=["key", "headers", "topic", "partition", "offset", "time"]).rows
    times = [round(datetime.fromisoformat(row.pop("_time")).timestamp() * 1000) for row in rows]
    assert times == [record.timestamp for record in queue.read()]
    place, (first, second) = {"_topic": queue.topic, "_partition": 1}, queue.offsets()
    assert rows == [
        {"id": 1, "_key": "ключ", "_headers": [{"key": "trace", "value": "é"}], "_offset": first, **place},
        {"id": 2, "_key": None, "_headers": [], "_offset": second, **place},
    ]


@on_kafka
def test_a_key_that_is_no_text_needs_a_column_of_bytes(queue):
    queue.create()
    queue.put([Record(b'{"id":1}', b"\xff\x00", [("a", b"\xff"), ("a", None)])])
    assert "declare the column as bytes" in queue.catch_up(metadata=["key"], code=1).stderr
    [row] = queue.catch_up({"name": "bytes"}, metadata=["key", "headers"], types={"_key": "bytes"}).rows
    assert row == {"id": 1, "_key": "/wA=", "_headers": [{"key": "a", "base64": "/w=="}, {"key": "a", "value": None}]}


def test_the_group_is_told_after_each_checkpoint_and_at_a_stop(queue):
    queue.create(2)
    queue.put(numbered(1, 2))
    process = queue.weir.start("run", queue.reading())
    while_running(process, queue.is_told, "the group is told")
    queue.put(numbered(3), 1)
    while_running(process, queue.is_told, "the group is told again")
    assert rows_in(checkpoint(queue.weir)) == 3
    process.stop(code=0)

    process = queue.weir.start("run", queue.reading({"checkpoint": {"interval": "1h"}}))
    queue.put(numbered(4))
    await_ids(process, 4)
    assert not queue.is_told()
    process.stop(code=0)
    assert queue.is_told()


@on_kafka
def test_the_checkpoint_overrules_the_group(queue):
    queue.create()
    queue.put(numbered(1, 2))
    queue.catch_up(start="group")
    queue.put(numbered(3, 4))
    queue.broker.set_group_offsets("weir-job", queue.topic, {0: 4})
    assert ids(queue.catch_up(start="group")) == [3, 4]


@on_kafka
def test_deleted_offsets_stop_the_job(queue):
    queue.create()
    queue.put(numbered(*range(5)))
    queue.catch_up()
    queue.put(numbered(*range(5, 20)))
    queue.broker.delete_records(queue.topic, 0, 12)
    result = queue.catch_up(code=1)
    assert f"{queue.topic}, partition 0: the offsets 5..11 were deleted" in result.stderr
    assert (result.rows, result.summary["retries"]) == ([], 0)
    assert ids(queue.weir.run(queue.reading(), "--until-caught-up", "--fresh")) == list(range(12, 20))


@on_kafka
def test_a_topic_that_was_made_anew_stops_the_job(queue):
    queue.create()
    queue.put(numbered(1, 2, 3))
    queue.catch_up()
    queue.broker.delete_topic(queue.topic)
    queue.create()
    queue.put(numbered(4))
    assert "may have been made anew" in queue.catch_up(code=1).stderr


@on_pulsar
@pytest.mark.parametrize("read", [1, 0], ids=["after a message", "before any message"])
def test_expired_messages_stop_the_job(queue, read):
    pulsar, topic = queue.broker, queue.topic
    queue.create()
    queue.put(numbered(*range(read)))
    queue.catch_up()
    queue.put(numbered(2, 3))
    pulsar.unload(topic)
    queue.put(numbered(4))
    queue.put(numbered(5))
    # A gap that ends with its ledger looks like a ledger that was read to its end, and is not noticed.
    pulsar.skip(topic, "weir-job", 2)
    pulsar.set_retention(topic, 0, 0)
    wait_until(lambda: pulsar.trim(topic) or queue.values() == [{"id": 4}, {"id": 5}], "the ledger is deleted")
    result = queue.catch_up(code=1)
    assert f"{topic}, partition 0" in result.stderr
    assert "expired before they were read" in result.stderr
    assert result.rows == []


@on_pulsar
def test_the_subscription_keeps_what_is_unread_and_frees_the_rest(queue):
    pulsar, topic = queue.broker, queue.topic
    queue.create()
    queue.put(numbered(1))
    queue.catch_up()
    pulsar.set_retention(topic, 0, 0)
    pulsar.unload(topic)
    queue.put(numbered(2))
    wait_until(lambda: pulsar.trim(topic) or queue.values() == [{"id": 2}], "the first ledger is deleted")
    assert ids(queue.catch_up()) == [2]
    wait_until(lambda: pulsar.trim(topic) or queue.values() == [], "the second ledger is deleted")
    assert queue.catch_up().rows == []
    queue.put(numbered(3))
    assert ids(queue.catch_up()) == [3]


@on_pulsar
def test_a_topic_that_the_broker_unloads_is_read_on(queue):
    queue.create()
    queue.put(numbered(1))
    process = queue.weir.start("run", queue.reading())
    while_running(process, queue.is_told, "the message is checkpointed")
    queue.broker.unload(queue.topic)
    queue.put(numbered(2))
    await_ids(process, 2)
    assert ids(process.stop(code=0)) == [1, 2]


def test_every_codec_is_read(queue):
    queue.create()
    expected = []
    for codec in "none", "gzip", "snappy", "lz4", "zstd":
        rows = [{"id": number, "text": codec * 200} for number in range(30)]
        queue.put([json.dumps(row).encode() for row in rows], compression=codec)
        expected += rows
    assert queue.catch_up().rows == expected


def test_a_killed_job_resumes_within_a_batch(queue):
    queue.create()
    queue.put(numbered(*range(200)))
    keys = {"sink": json_sink("out"), "throttle": {"rows_per_second": 100}}
    crash(queue.weir, queue.reading(keys, **FIXED), "decided:3")
    assert 0 < rows_in(checkpoint(queue.weir)) < 100
    queue.catch_up(keys | {"throttle": None}, **FIXED)
    assert sorted(row["id"] for row in json_lines(queue.weir.folder / "out")) == list(range(200))


def test_a_null_value_differs_from_an_empty_one(queue):
    queue.create()
    messages = [Record(b'{"id":1}', b'{"id":1}'), Record(None, b'{"id":1}'), Record(b"", b'{"id":2}')]
    queue.put(messages)
    plain = queue.catch_up(LENIENT)
    assert plain.rows == [{"id": 1}]
    assert plain.summary["counters"] == {"tombstones_skipped": 1}
    assert [record["row"] for record in rejects(plain)] == [{"key": '{"id":2}', "value": ""}]
    keyed = queue.catch_up({"name": "keyed", **LENIENT}, key=["id"])
    assert [row["id"] for row in keyed.rows] == [1, 1]
    assert keyed.rows[1]["_op"] == "delete"
    queue.catch_up({"name": "raw", "sink": queue.sink(topic=f"{queue.topic}-copy")}, format="raw")
    assert [(r.key, r.value) for r in queue.read(f"{queue.topic}-copy")] == [(m.key, m.value) for m in messages]


@pytest.mark.parametrize("options", [{}, FIXED], ids=["inferred", "fixed"])
def test_bad_messages_are_rejected_with_their_place(queue, options):
    queue.create(2)
    large = json.dumps({"id": 9, "text": "x" * 2000}).encode()
    queue.put([b"{oops", *numbered(1), b"\xff\xfe", large, *numbered(2)], 1)
    places = [f"topic {queue.topic}, partition 1, offset {offset}" for offset in queue.offsets()]
    options = {"max_message_size": 1000, **options}
    assert places[0] in queue.catch_up(code=1, **options).stderr
    result = queue.catch_up(LENIENT, **options)
    assert ids(result) == [1, 2]
    records = rejects(result)
    assert [record["position"] for record in records] == [places[0], places[2], places[3]]
    assert records[1]["row"] == {"key": None, "value_base64": "//4="}
    assert f"{len(large)} bytes" in records[2]["cause"]


def test_bad_messages_are_rejected_before_any_table_exists(queue):
    queue.create()
    queue.put([b"{oops", b"[1]"])
    places = [f"topic {queue.topic}, partition 0, offset {offset}" for offset in queue.offsets()]
    assert places[0] in queue.catch_up(code=1).stderr
    assert [record["position"] for record in rejects(queue.catch_up(LENIENT))] == places
    queue.put(numbered(1))
    result = queue.catch_up(LENIENT)
    assert ids(result) == [1]
    assert result.summary["total"]["rows_rejected"] == 2


@on_pulsar
def test_a_chunked_message_is_rejected(queue):
    queue.create()
    queue.broker.produce(queue.topic, [*numbered(1), b"x" * (6 << 20), *numbered(2)], chunking=True)
    result = queue.catch_up({"errors": {"max_rows": 2, "store": "key"}})
    assert ids(result) == [1, 2]
    assert ["chunk" in record["cause"] for record in rejects(result)] == [True, True]


@on_pulsar
def test_unbatched_messages_keep_their_keys_and_null_values(queue):
    queue.create()
    messages = [Message(b"a", b"\xff\x00", {"p": "q"}), Message(None, "k"), Message(b"")]
    queue.broker.produce(queue.topic, messages, compression="lz4")
    queue.catch_up({"sink": queue.sink(topic=f"{queue.topic}-copy")}, format="raw")
    assert [Message(m.value, m.key, m.properties) for m in queue.broker.read(f"{queue.topic}-copy")] == messages


def test_check_and_preview_write_nothing(queue):
    queue.create()
    queue.put(numbered(4711, 4712))
    job = queue.reading({"sink": queue.sink(topic=f"{queue.topic}-copy")})
    before = contents(queue.weir.folder)
    queue.weir.host("check", job)
    assert "4712" in queue.weir.host("preview", job).stdout
    assert contents(queue.weir.folder) == before
    assert f"{queue.topic}-copy" not in queue.broker.topics()
    if queue.name == "kafka":
        assert queue.broker.group_offsets("weir-job", queue.topic) == {}
    else:
        assert queue.broker.backlogs(queue.topic) == {}


def test_a_preview_of_an_empty_topic_ends(queue):
    queue.create(2)
    assert queue.weir.start("preview", queue.reading()).finish(seconds=60).code == 0
