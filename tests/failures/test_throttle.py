"""The throttle holds at the server, by the server's own counters."""

import signal
import time
from dataclasses import dataclass

import pytest

from tests.support.failures import while_running

RATE = 20_000
ROWS = 40_000


@dataclass
class Sample:
    """The counter had this value at some moment between the two times."""

    asked: float
    count: int
    answered: float


class Sampler:
    def __init__(self, connection, counter):
        self.cursor, self.counter, self.samples = connection.cursor(), counter, []
        self.take()

    def take(self):
        asked = time.monotonic()
        self.cursor.execute("SHOW GLOBAL STATUS LIKE %s", [self.counter])
        self.samples.append(Sample(asked, int(self.cursor.fetchall()[0][1]), time.monotonic()))
        return self.samples[-1].count - self.samples[0].count

    def until_the_end(self, process):
        while process.popen.poll() is None:
            self.take()
            time.sleep(0.01)
        self.take()
        return process.finish()

    def peak(self):
        """The highest rate over a second or more. A late sample lengthens its span, so it can't raise this."""
        return max(
            (last.count - first.count) / max(1, last.answered - first.asked)
            for index, first in enumerate(self.samples)
            for last in self.samples[index:]
        )


@pytest.fixture(scope="session")
def tables(mysql):
    mysql.sql("CREATE DATABASE paced")
    mysql.fill_orders("paced.dense", ROWS)
    for table, column, value, key in (
        ("strings", "k VARCHAR(32)", "MD5(id)", "k"),
        ("sparse", "k BIGINT", "id * id * id", "k"),
        ("composite", "k INT", "id MOD 2", "k, id"),
    ):
        mysql.sql(
            f"CREATE TABLE paced.{table} ({column}, PRIMARY KEY ({key})) SELECT {value} AS k, id FROM paced.dense"
        )
        mysql.sql(f"ANALYZE TABLE paced.{table}")
    mysql.sql("CREATE TABLE paced.wide (id INT PRIMARY KEY, v TEXT)")
    mysql.sql("INSERT INTO paced.wide SELECT id, REPEAT(MD5(id), 64) FROM paced.dense WHERE id <= 2000")

    def source(*names, **options):
        return {"connector": "mysql", "url": mysql.url, "tables": [f"paced.{name}" for name in names], **options}

    return source


@pytest.fixture
def watch(mysql):
    with mysql.connect() as connection:
        yield lambda counter="Innodb_rows_read": Sampler(connection, counter)


def start(weir, source, parallelism=4, **throttle):
    job = weir.job(parallelism=parallelism, source=source, sink={"connector": "discard"}, throttle=throttle)
    return weir.start("run", job)


@pytest.mark.parametrize(
    ("table", "options", "rows"),
    [
        pytest.param("dense", {}, ROWS, id="dense"),
        pytest.param("strings", {"split_rows": 5000}, ROWS, id="strings"),
        pytest.param("sparse", {"split_rows": 5000}, ROWS, id="sparse"),
        pytest.param("composite", {}, ROWS, id="composite"),
        pytest.param("dense", {"where": "age = 7"}, ROWS // 80, id="where"),
        pytest.param("dense", {"mode": "incremental", "cursor": "id"}, ROWS, id="incremental"),
    ],
)
def test_the_server_reads_no_faster_than_the_limit_from_the_start(weir, tables, watch, table, options, rows):
    sampler = watch()
    result = sampler.until_the_end(start(weir, tables(table, **options), rows_per_second=RATE))
    assert result.summary["rows_read"] == rows
    assert sampler.take() >= ROWS
    assert sampler.peak() <= 1.1 * RATE


def test_a_pause_earns_no_burst(weir, tables, watch):
    sampler = watch()
    process = start(weir, tables("dense"), rows_per_second=RATE)
    while_running(process, lambda: sampler.take() > 2000, "it reads")
    process.popen.send_signal(signal.SIGSTOP)
    time.sleep(1)
    assert sampler.take() < ROWS - 1.2 * RATE
    process.popen.send_signal(signal.SIGCONT)
    assert sampler.until_the_end(process).summary["rows_read"] == ROWS
    assert sampler.peak() <= 1.1 * RATE


def test_the_server_sends_no_more_bytes_than_the_limit(weir, tables, watch):
    sampler = watch("Bytes_sent")
    result = sampler.until_the_end(start(weir, tables("wide"), bytes_per_second="2MiB"))
    assert result.summary["rows_read"] == 2000
    assert sampler.take() >= 2000 * 2048
    assert sampler.peak() <= 1.1 * 2 * 2**20


def test_two_sources_share_the_jobs_limit(weir, tables, watch):
    sampler = watch()
    sources = [tables("dense", name="first"), tables("wide", name="second")]
    assert sampler.until_the_end(start(weir, sources, rows_per_second=RATE)).summary["rows_read"] == ROWS + 2000
    assert sampler.peak() <= 1.1 * RATE


def test_a_source_keeps_its_own_limit_under_a_higher_one(weir, tables, watch):
    sampler = watch()
    source = tables("dense", throttle={"rows_per_second": RATE})
    assert sampler.until_the_end(start(weir, source, rows_per_second=10 * RATE)).summary["rows_read"] == ROWS
    assert sampler.peak() <= 1.1 * RATE


def test_one_sources_limit_does_not_hold_back_another(weir, tables):
    slow = tables("dense", name="slow", throttle={"rows_per_second": 1})
    job = weir.job(source=[slow, tables("wide", name="fast")], sink={"connector": "print"})
    process = weir.start("run", job)
    while_running(process, lambda: process.stdout.count('"v"') == 2000, "the fast source is read")
    assert process.stop(code=4).stdout.count('"note"') < 200
