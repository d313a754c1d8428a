"""A mirror whose target is 20 ms away each way, beside the same target on loopback."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.bench.measure import Bench, report, timed
from tests.bench.queueing import BROKER, BROKER_JVM, stage
from tests.bench.replicating import start
from tests.support.distance import FAR, Link
from tests.support.kafka import Kafka
from tests.support.postgres import Postgres
from tests.support.services import MySQL, wait_until
from tests.support.watching import Watched

ROWS = 200_000
RATE = 2_000
SECONDS = 60
FIRST_ROWS = 20
BACKLOG_PASSES = 4
SUMS = "SELECT count(*), sum(id * age) FROM {}"
# Each statement commits by itself, and changes one row. 7919 is a prime, so the keys are spread and none repeats.
WORKLOAD = f"""
CREATE PROCEDURE steady() BEGIN
    DECLARE n INT DEFAULT 0;
    DECLARE began DATETIME(6) DEFAULT SYSDATE(6);
    WHILE n < {RATE * SECONDS // 3} DO
        UPDATE t SET age = age + 1 WHERE id = 2 * (n * 7919 MOD {ROWS // 2}) + 1;
        DELETE FROM t WHERE id = 2 * (n * 7919 MOD {ROWS // 2}) + 2;
        INSERT INTO t VALUES ({ROWS} + n + 1, 'new', 1, MD5(n), 1.5, '2025-01-31');
        SET n = n + 1;
        DO SLEEP(GREATEST(0, 3 * n / {RATE} - TIMESTAMPDIFF(MICROSECOND, began, SYSDATE(6)) / 1e6));
    END WHILE;
END"""


@dataclass
class Target:
    name: str
    link: Link
    sink: dict[str, object]
    # The table's count and sum there. A topic is judged by its number of messages.
    state: Callable[[], object]


@contextmanager
def mysql_target(bench: Bench) -> Iterator[Target]:
    with closing(Link(bench.mysql.port)) as link:
        sink: dict[str, object] = {"connector": "mysql", "url": link.url(f"{bench.mysql.url}/far")}
        yield Target("MySQL", link, sink, lambda: bench.mysql.sql(SUMS.format("far.t")))
    bench.mysql.sql("DROP DATABASE far")


@contextmanager
def postgres_target(bench: Bench) -> Iterator[Target]:
    server = Postgres(bench.weir.folder / "postgres")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, server.folder)
        stack.callback(server.stop)
        server.start()
        database, link = server.create_database("far"), stack.enter_context(closing(Link(server.port)))
        sink = database.stage(url=link.url(database.url()), table="public.{table}")
        yield Target("PostgreSQL", link, sink, lambda: database.sql(SUMS.format("t")))


@contextmanager
def kafka_target(bench: Bench) -> Iterator[Target]:
    with ExitStack() as stack:
        links = []

        def route(port: int) -> str:
            links.append(stack.enter_context(closing(Link(port))))
            return links[0].address

        kafka = Kafka(bench.weir.folder / "kafka", BROKER, BROKER_JVM, route)
        stack.callback(shutil.rmtree, kafka.folder)
        stack.callback(kafka.stop)
        kafka.start()
        kafka.create_topic("far")
        sink = stage(kafka, topic="far", format="canal-json")
        yield Target("Kafka", links[0], sink, lambda: kafka.end_offsets("far")[0])


def assert_arrived(source: MySQL, target: Target, messages: int) -> None:
    assert target.state() == (messages if target.name == "Kafka" else source.sql(SUMS.format("live.t")))


def measure_steady_work(bench: Bench, source: MySQL, target: Target, job: Path) -> None:
    watched = Watched(bench.weir, job)
    # A writer connects at its first row, which takes a dozen round trips once.
    source.sql(f"UPDATE live.t SET age = age + 1 WHERE id <= {FIRST_ROWS}")
    time.sleep(3)
    seconds = timed(lambda: source.sql("CALL live.steady()"))
    # The count includes the first copy, and an update is read as two rows.
    expected = ROWS + RATE * SECONDS * 4 // 3 + 2 * FIRST_ROWS
    wait_until(lambda: watched.rows_read() == expected, "every change is read")
    p99 = watched.process.stop(code=0).summary["latency"]["p99_ms"]
    assert_arrived(source, target, ROWS + FIRST_ROWS + RATE * SECONDS)
    figure = f"{RATE * SECONDS / seconds:,.0f} commits a second, p99 {p99:.0f} ms"
    report(f"One-row commits → a far {target.name}", figure, "500 ms", p99 < 500)


def measure_backlog(bench: Bench, source: MySQL, target: Target, job: Path) -> None:
    messages = ROWS + FIRST_ROWS + RATE * SECONDS

    def rate(delay: float) -> float:
        nonlocal messages
        target.link.delay = delay
        updates = (
            f"UPDATE live.t SET age = age + 1 WHERE id BETWEEN {n} AND {n + 999}" for n in range(1, 2 * ROWS, 1000)
        )
        source.sql("; ".join([*updates] * BACKLOG_PASSES))
        seconds = bench.resume(job, "--until-caught-up").seconds
        messages += BACKLOG_PASSES * ROWS
        assert_arrived(source, target, messages)
        return BACKLOG_PASSES * ROWS / seconds

    rates = bench.medians({"near": lambda: rate(0), "far": lambda: rate(FAR)})
    share = rates["far"] / rates["near"]
    figure = f"{rates['far']:,.0f} a second; without the delay {rates['near']:,.0f}: {share:.2f} ×"
    report(f"A backlog → a far {target.name}", figure, "0.5 ×", share >= 0.5)


def far(bench: Bench) -> None:
    with ExitStack() as stack:
        # The source's durability would only limit how many commits it can make.
        source = start(bench, stack, 1, "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0")
        for open_target in (mysql_target, postgres_target, kafka_target):
            source.sql(f"DROP DATABASE IF EXISTS live; CREATE DATABASE live; USE live; {WORKLOAD}")
            source.fill_orders("live.t", ROWS)
            with open_target(bench) as target:
                followed = {"connector": "mysql", "url": f"{source.url}/live", "mode": "cdc"}
                job = bench.weir.job(f"{target.name}.toml", source=followed, sink=target.sink)
                bench.run(job, "--until-caught-up")
                measure_steady_work(bench, source, target, job)
                measure_backlog(bench, source, target, job)
