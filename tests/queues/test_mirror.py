"""A database is mirrored through a queue, by one job on each side."""

import contextlib
import json
import random
import signal
from collections import Counter

import pymysql
import pytest

from tests.queues.conftest import on_kafka
from tests.support.failures import checkpoint, crash, mysql_sink, rows_in, script, step
from tests.support.kafka import Record
from tests.support.mysql_jobs import Databases, numbers
from tests.support.services import wait_until

ROWS = 600
TRUNCATE = {"change": "truncate"}
TABLES = {"a": "id INT PRIMARY KEY", "b": "id VARCHAR(9) PRIMARY KEY"}


def inserts(keys, value):
    return step("insert", *((key, value) for key in keys))


def mirror(queue, mysql, dst, keys=None, **source):
    sink = mysql_sink(mysql, dst, schema_changes="evolve")
    return queue.reading({"sink": sink, **(keys or {})}, format="debezium-json", **source)


def event(operation, key=None):
    after = None if key is None else {"id": key}
    return json.dumps(
        {"op": operation, "before": None, "after": after, "source": {"db": "shop", "table": "t"}}
    ).encode()


def statement(rng, turn):
    table, key, other = rng.choice(list(TABLES)), rng.randrange(ROWS * 2), rng.randrange(ROWS * 2)
    column, chance = f"c{rng.randrange(4)}", rng.random()
    if chance < 0.01:
        return f"TRUNCATE {table}; INSERT INTO {table} (id, n) SELECT i * 3, {turn} FROM {numbers(ROWS // 2)}"
    if chance < 0.03:
        return f"ALTER TABLE {table} ADD {column} {rng.choice(['INT', 'VARCHAR(20)', 'DECIMAL(10,2)'])} NULL"
    return rng.choice(
        [
            f"REPLACE INTO {table} (id, n, note) VALUES ({key}, {turn}, 'é🙂{other}')",
            f"UPDATE {table} SET n = {turn} WHERE id BETWEEN '{key}' AND '{key + 20}'",
            f"UPDATE {table} SET id = {other} WHERE id = '{key}'",
            f"UPDATE {table} SET id = {other} WHERE id = '{key}'; INSERT INTO {table} (id, n) VALUES ({key}, {turn})",
            f"DELETE FROM {table} WHERE id = '{key}'",
            f"UPDATE {table} SET {column} = {turn} % 100 WHERE id BETWEEN '{key}' AND '{key + 5}'",
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("queue", "delivery"),
    [
        ("kafka", "at-least-once"),
        ("kafka", "exactly-once"),
        pytest.param("pulsar", "at-least-once", marks=pytest.mark.slow),
    ],
    indirect=["queue"],
)
def test_the_target_ends_equal_to_the_source(weir, queue, mysql, src, dst, delivery):
    rng, db = random.Random(7), Databases(weir, mysql, src, dst)
    for table, key in TABLES.items():
        db.source(f"CREATE TABLE {table} ({key}, n INT, note VARCHAR(20))")
        db.source(f"INSERT INTO {table} SELECT i * 2, 0, NULL FROM {numbers(ROWS)}")
    sink = queue.sink(topic=None, partitions=3, delivery=delivery, schema_changes="evolve")
    source = {"connector": "mysql", "url": f"{mysql.url}/{src}", "mode": "cdc", "split_rows": 200}

    def jobs(**keys):
        keys |= {"parallelism": rng.randint(1, 3), "checkpoint": {"interval": "100ms"}}
        reading = mirror(queue, mysql, dst, keys, topics=[f"{src}.*"], discovery_interval="100ms")
        return [weir.job("feed.toml", source=source, sink=sink, **keys), reading]

    def write(round_):
        with mysql.connect(database=src) as connection, connection.cursor() as cursor:
            for turn in range(rng.randrange(40, 100)):
                # Random statements may break a key, or name a column that is not there.
                with contextlib.suppress(pymysql.IntegrityError, pymysql.OperationalError):
                    cursor.execute(statement(rng, round_ * 1000 + turn))
                    while cursor.nextset():
                        pass

    def mirrored():
        return rows_in(checkpoint(weir))

    def await_both(processes, condition):
        wait_until(lambda: any(p.popen.poll() is not None for p in processes) or condition(), "rows arrive")

    def await_passage(processes, key):
        db.source(f"INSERT INTO a (id) VALUES ({key})")
        await_both(processes, lambda: "a" in db.tables(dst) and db.target(f"SELECT 1 FROM a WHERE id = {key}"))

    for round_ in range(5):
        before = mirrored()
        processes = [weir.start("run", job) for job in jobs(throttle={"rows_per_second": 3000})]
        write(round_)
        await_both(processes, lambda before=before: mirrored() > before)
        if round_ == 2:
            # A job whose first connection fails does not retry, so both must be at work.
            await_passage(processes, -2)
            write(100)
            queue.broker.stop()
            write(101)
            queue.broker.start()
            await_passage(processes, -3)
        for process in rng.sample(processes, 2):
            write(round_ + 10)
            assert process.popen.poll() is None, process.stderr
            process.stop(signal.SIGKILL)
    # A column reaches the mirror with the next row.
    for table in TABLES:
        db.source(f"INSERT INTO {table} (id) VALUES (-1)")
    feed, reading = jobs()
    weir.run(feed, "--until-caught-up")
    topics = [f"{src}.{table}" for table in TABLES]
    if delivery == "exactly-once":
        queue.broker.await_markers(*topics)
    weir.run(reading, "--until-caught-up")
    db.assert_copied()
    if delivery == "exactly-once":
        assert_each_change_once(queue.broker.java_read(*topics))


def assert_each_change_once(records):
    events = [json.loads(record.value)["payload"] for record in records if record.value]
    changes = [event for event in events if event["op"] in "cud"]
    places = Counter((e["op"], e["source"]["file"], e["source"]["pos"], e["source"]["row"]) for e in changes)
    assert len(places) > 1000
    assert [event for event in events if event["op"] == "t"], "the workload has truncates"
    assert [place for place, count in places.items() if count > 1] == []


@pytest.mark.parametrize("point", ["decided:3", "applied:2"])
def test_truncates_keep_their_place_among_several_partitions(queue, mysql, dst, point):
    steps = [inserts(range(30), "first"), TRUNCATE, inserts(range(20, 50), "second"), TRUNCATE, TRUNCATE]
    source = script([*steps, inserts(range(40, 70), "third")])
    queue.write(source, {"name": "feed"}, partitions=4, schema_changes="evolve")
    job = mirror(queue, mysql, dst)
    crash(queue.weir, job, point, "--until-caught-up")
    queue.weir.run(job, "--until-caught-up")
    assert mysql.sql(f"SELECT id, v FROM {dst}.t ORDER BY id") == [(key, "third") for key in range(40, 70)]


def test_a_truncate_that_is_sent_twice_counts_once(queue, mysql, dst):
    source = script([inserts(range(30), "old"), TRUNCATE, inserts(range(20, 50), "new")])
    feed = queue.weir.job("feed.toml", source=source, sink=queue.sink(partitions=3, schema_changes="evolve"))
    crash(queue.weir, feed, "applied:2")
    queue.weir.run(mirror(queue, mysql, dst), "--until-caught-up")
    queue.weir.run(feed)
    assert sum(bool(record.headers) for record in queue.read()) == 6
    queue.weir.run(mirror(queue, mysql, dst), "--until-caught-up")
    assert mysql.sql(f"SELECT id, v FROM {dst}.t ORDER BY id") == [(key, "new") for key in range(20, 50)]


def test_a_truncate_waits_for_a_partition_that_lacks_it(queue, mysql, dst):
    def truncate(partition):
        queue.put([Record(event("t"), headers=[("weir.truncate", b"round/2")])], partition)

    def rows():
        queue.weir.run(mirror(queue, mysql, dst, key=["id"]), "--until-caught-up")
        return [key for (key,) in mysql.sql(f"SELECT id FROM {dst}.t ORDER BY id")]

    queue.create(2)
    queue.put([event("c", 1)])
    truncate(0)
    queue.put([event("c", 2)])
    queue.put([event("c", 3)], 1)
    assert rows() == [1, 3]
    truncate(1)
    assert rows() == [2]


def test_a_late_start_between_the_copies_of_a_truncate_does_not_stall(queue, mysql, dst):
    queue.create(2)
    truncate = Record(event("t"), headers=[("weir.truncate", b"round/2")])
    queue.put([truncate])
    job = mirror(queue, mysql, dst, key=["id"], start="latest")
    queue.weir.run(job, "--until-caught-up")
    queue.put([truncate, event("c", 1)], 1)
    queue.put([event("c", 2)])
    queue.weir.run(job, "--until-caught-up")
    assert mysql.sql(f"SELECT id FROM {dst}.t ORDER BY id") == [(1,), (2,)]


@on_kafka
def test_a_truncate_of_another_producer_needs_a_single_partition(queue, mysql, dst):
    messages = [event("c", 1), event("t"), event("c", 2)]
    queue.create()
    queue.put(messages)
    queue.weir.run(mirror(queue, mysql, dst, key=["id"]), "--until-caught-up")
    assert mysql.sql(f"SELECT id FROM {dst}.t") == [(2,)]
    queue.broker.add_partitions(queue.topic, 2)
    queue.put([event("t"), event("c", 3)])
    stopped = queue.weir.run(mirror(queue, mysql, dst, key=["id"]), "--until-caught-up", code=1)
    assert 'set truncates = "skip"' in stopped.stderr
    skipped = queue.weir.run(mirror(queue, mysql, dst, key=["id"], truncates="skip"), "--until-caught-up")
    assert skipped.summary["counters"] == {"truncates_skipped": 1}
    assert mysql.sql(f"SELECT id FROM {dst}.t ORDER BY id") == [(2,), (3,)]
