"""Random writes during the copy and after it, with the job killed and the server restarted."""

import contextlib
import random
import signal

import pymysql
import pytest

from tests.cdc.conftest import Followed
from tests.support.failures import checkpoint, while_running
from tests.support.mysql_jobs import numbers

ROWS = 3000


@pytest.fixture(params=["offsets", pytest.param("gtids", marks=pytest.mark.needs("gtid_sets"))])
def server(request, new_server):
    return new_server(gtids=request.param == "gtids")


def is_copied(weir):
    return any(table["copied"] for table in checkpoint(weir).get("tables", []))


def statement(rng, tables, turn):
    table, key, other = rng.choice(tables), rng.randrange(ROWS * 2), rng.randrange(ROWS * 2)
    column = f"c{rng.randrange(3)}"
    writes = [
        f"REPLACE INTO {table} (id, u, n) VALUES ({key}, {other}, {turn})",
        f"UPDATE {table} SET n = {turn} WHERE id BETWEEN '{key}' AND '{key + 40}'",
        f"UPDATE {table} SET id = {other} WHERE id = '{key}'",
        f"UPDATE {table} SET u = {other} WHERE id = '{key}'",
        f"DELETE FROM {table} WHERE id = '{key}'",
        f"UPDATE {table} SET {column} = {turn} % 100 WHERE id = '{key}'",
    ]
    alters = [f"ADD {column} INT DEFAULT {turn} FIRST", f"DROP {column}", f"MODIFY {column} BIGINT"]
    return f"ALTER TABLE {table} {rng.choice(alters)}" if rng.random() < 0.02 else rng.choice(writes)


@pytest.mark.parametrize("consistency", ["lock-free", "exact"])
def test_the_target_ends_equal_to_the_source(weir, server, consistency):
    rng, db = random.Random(7), Followed(weir, server, "live", "mirror")
    server.sql("CREATE DATABASE live")
    source = {"consistency": consistency, "split_rows": 500}
    tables = {"a": "id INT PRIMARY KEY, u INT UNIQUE", "b": "id VARCHAR(9) PRIMARY KEY, u INT UNIQUE"}
    tables |= {"keyless": "id INT, u INT"} if consistency == "exact" else {}
    for table, columns in tables.items():
        db.source(f"CREATE TABLE {table} ({columns}, n INT)")
        db.source(f"INSERT INTO {table} SELECT i * 2, i, 0 FROM {numbers(ROWS)}")
    weir.host("check", db.cdc(source))
    for round_ in range(8):
        # An exact copy starts again after each kill, so the later rounds let it end.
        is_hurried = consistency == "exact" and round_ >= 3
        pace = {"throttle": {"rows_per_second": 10**6 if is_hurried else 2500}, "checkpoint": {"interval": "100ms"}}
        process = weir.start("run", db.cdc(source, parallelism=rng.randint(1, 3), **pace))
        if is_hurried:
            while_running(process, lambda: is_copied(weir), "the copy has ended")
        with server.connect(database="live") as connection, connection.cursor() as cursor:
            for turn in range(rng.randrange(100, 300)):
                # Random statements may break a key, or name a column that is not there.
                with contextlib.suppress(pymysql.IntegrityError, pymysql.OperationalError):
                    cursor.execute(statement(rng, list(tables), round_ * 1000 + turn))
        assert process.popen.poll() is None, process.stderr
        if round_ == 4:
            server.stop()
            server.start()
        process.stop(signal.SIGKILL)
    db.catch_up(source)
    db.assert_mirrored()


@pytest.mark.slow
def test_shards_on_two_servers_merge_into_one_table(weir, mysql, gtid_mysql, src, dst):
    rng, servers = random.Random(11), {"east": mysql, "west": gtid_mysql}
    gtid_mysql.sql(f"CREATE DATABASE {src}")
    shards = [(name, server, f"{src}.t_{number}") for name, server in servers.items() for number in (1, 2)]
    for _, server, table in shards:
        server.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, n INT) SELECT i id, 0 n FROM {numbers(500)}")
    sources = [
        {"name": name, "connector": "mysql", "url": f"{server.url}/{src}", "mode": "cdc"}
        for name, server in servers.items()
    ]
    keys = {
        "source": sources,
        "route": [{"from": f"{src}.t_*", "to": f"{dst}.t", "origin_column": "shard"}],
        "sink": {"connector": "mysql", "url": mysql.url, "state_database": dst},
        "checkpoint": {"interval": "100ms"},
    }
    for _, altered, altered_table in shards:
        process = weir.start("run", weir.job(**keys, throttle={"rows_per_second": 1500}))
        # Each shard gets the new column in its own time.
        altered.sql(f"ALTER TABLE {altered_table} ADD extra INT; UPDATE {altered_table} SET extra = id WHERE id < 50")
        for turn in range(40):
            (_, server, table), key = rng.choice(shards), rng.randrange(600)
            writes = [f"REPLACE INTO {table} (id, n) VALUES ({key}, {turn})", f"DELETE FROM {table} WHERE id = {key}"]
            server.sql(rng.choice(writes))
        assert process.popen.poll() is None, process.stderr
        process.stop(signal.SIGKILL)
    weir.run(weir.job(**keys), "--until-caught-up")
    for name, server, table in shards:
        merged = mysql.sql(f"SELECT id, n, extra FROM {dst}.t WHERE shard = '{name}.{table}' ORDER BY id")
        assert merged == server.sql(f"SELECT id, n, extra FROM {table} ORDER BY id")
