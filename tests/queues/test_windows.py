"""A window waits for the partition that is furthest behind."""

import json
import random
from datetime import datetime, timedelta

import duckdb
import pyarrow
import pytest

from tests.queues.conftest import printed
from tests.support.failures import OFTEN, crash, while_running
from tests.support.jobs import PRINT
from tests.support.watching import Watched

START = datetime(2024, 1, 1)
COLUMNS = {"at": "datetime", "g": "int64", "n": "int64"}


def event(seconds, group=0, number=1):
    return {"at": START + timedelta(seconds=seconds), "g": group, "n": number}


def send(queue, events, partition):
    queue.put([json.dumps(row, default=str).encode() for row in events], partition)


def windowed(queue, sink=PRINT, seconds=60, values="count(*) AS c", keys=None, **options):
    window = f"at, INTERVAL '{seconds}' SECOND"
    query = f"SELECT TUMBLE_START({window}) AS start, g, {values} FROM input GROUP BY TUMBLE({window}), g"
    transform = {"connector": "sql", "query": query, "lateness": "10s", **options}
    return queue.reading({"transform": transform, "sink": sink, **(keys or {})}, columns=COLUMNS)


def test_a_backlog_over_three_partitions_loses_no_event(queue, pg):
    queue.create(3)
    job = windowed(queue, pg.stage(table="public.t"))
    for first in 0, 30_000:
        for partition in range(3):
            send(queue, [event(number * 0.02) for number in range(first + partition, first + 30_000, 3)], partition)
        assert not queue.weir.run(job, "--until-caught-up").summary["counters"].get("late_rows")
    assert pg.sql("SELECT c FROM t") == [(3000,)] * 20


def test_an_idle_partition_holds_no_window_open_and_late_rows_are_shown(queue):
    queue.create(2)
    send(queue, [event(1), event(2), event(100)], 0)
    job = windowed(queue, idle_timeout="1s", late_rows="drop")
    running = Watched(queue.weir, job)
    while_running(running.process, lambda: printed(running.process), "the first window closes")
    assert [row["c"] for row in printed(running.process)] == [2]
    send(queue, [event(3)], 1)

    def is_counted():
        lines = running.request("GET", "/metrics")[1].splitlines()
        return any(line.startswith("weir_late_rows_total") and line.endswith(" 1") for line in lines)

    while_running(running.process, is_counted, "the late row is counted")
    running.process.stop()
    assert "1 late row" in queue.weir.host("status", job).stdout


@pytest.mark.parametrize("seed", range(4))
def test_random_windows_equal_duckdbs_through_backlogs_and_kills(queue, pg, seed):
    rng = random.Random(seed)
    partitions, seconds = rng.randrange(2, 6), rng.choice([5, 20, 60, 300])
    values = ", ".join(rng.sample(["count(*) AS c", "sum(n) AS s", "min(n) AS low", "max(at) AS newest"], 2))
    queue.create(partitions)
    keys = {"parallelism": rng.randrange(1, 4), "checkpoint": OFTEN}
    job, events = windowed(queue, pg.stage(table="public.t"), seconds, values, keys), []
    clocks = [rng.randrange(600) for _ in range(partitions)]
    for point in "decided:1", "prepared:1", None:
        for partition in range(partitions):
            own = []
            for _ in range(rng.randrange(1, 3000)):
                clocks[partition] += rng.choice([0, 0, 1])
                own.append(event(clocks[partition] - rng.randrange(10), rng.randrange(3), rng.randrange(100)))
            send(queue, own, partition)
            events += own
        if point:
            crash(queue.weir, job, point, "--until-caught-up")
        if not point or rng.random() < 0.5:
            queue.weir.run(job, "--until-caught-up")
    judge = duckdb.from_arrow(pyarrow.Table.from_pylist(events))
    start = f"time_bucket(INTERVAL {seconds} SECOND, \"at\", TIMESTAMP '1970-01-01')"
    expected = judge.query(
        "e", f"SELECT {start}, g, {values.replace('(at)', '(e.at)')} FROM e GROUP BY 1, 2"
    ).fetchall()
    assert sorted(pg.sql("SELECT * FROM t")) == sorted(expected)
