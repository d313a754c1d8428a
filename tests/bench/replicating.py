"""A backlog of small transactions into MySQL, beside a replica."""

import shutil
from contextlib import ExitStack

from tests.bench.following import core_share, report_rates
from tests.bench.measure import Bench, timed
from tests.support.services import MySQL, mysql_server, wait_until

ROWS = 100_000
TRANSACTIONS = 30_000
# Each statement commits by itself, and changes one row. 7919 is a prime, so the keys are spread and none repeats.
WORKLOAD = f"""
CREATE PROCEDURE work(first INT) BEGIN
    DECLARE n INT DEFAULT first;
    WHILE n < first + {TRANSACTIONS // 3} DO
        UPDATE t SET age = age + 1 WHERE id = 2 * (n * 7919 MOD {ROWS // 2}) + 1;
        DELETE FROM t WHERE id = 2 * (n * 7919 MOD {ROWS // 2}) + 2;
        INSERT INTO t VALUES ({ROWS} + n + 1, 'new', 1, MD5(n), 1.5, '2025-01-31');
        SET n = n + 1;
    END WHILE;
END"""


def start(bench: Bench, stack: ExitStack, number: int, *settings: str) -> MySQL:
    server = mysql_server("mysql", bench.weir.folder / f"server{number}", [f"--server-id={number}", *settings], True)
    stack.callback(shutil.rmtree, server.folder)
    stack.callback(server.stop)
    server.start()
    return server


def replica(bench: Bench) -> None:
    """Weir writes to another database of the replica, which has MySQL's defaults, and so four threads that apply."""
    with ExitStack() as stack:
        # The primary's durability would only slow the making of the backlog.
        primary = start(bench, stack, 1, "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0")
        target = start(bench, stack, 2)
        primary.sql(f"CREATE DATABASE live; USE live; {WORKLOAD}")
        primary.fill_orders("live.t", ROWS)
        source = {"connector": "mysql", "url": f"{primary.url}/live", "mode": "cdc"}
        job = bench.weir.job("replica.toml", source=source, sink={"connector": "mysql", "url": f"{target.url}/mirror"})
        firsts = iter(range(0, ROWS, TRANSACTIONS // 3))

        def catch_up() -> None:
            wait = "SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, 600)"
            assert target.sql(f"START REPLICA; {wait}", [primary.log_status()[4]]) == [(0,)]

        def check(table: str) -> None:
            assert target.sql(f"CHECKSUM TABLE {table}")[0][1] == primary.sql("CHECKSUM TABLE live.t")[0][1]
            wait_until(lambda: target.process and core_share(target.process, 0.5) < 0.1, "the server is quiet")

        def theirs() -> float:
            target.sql("STOP REPLICA")
            primary.sql(f"CALL live.work({next(firsts)})")
            seconds = timed(catch_up)
            check("live.t")
            return seconds

        def own() -> float:
            seconds = bench.resume(job, "--until-caught-up").seconds
            check("mirror.t")
            return seconds

        target.replicate(primary)
        catch_up()
        own()
        seconds = bench.medians({"replica": theirs, "weir": own})
    rates = TRANSACTIONS / seconds["weir"], TRANSACTIONS / seconds["replica"]
    report_rates("MySQL → MySQL, a backlog of one-row transactions, beside a replica", *rates, 1)
