"""From MySQL's log into PostgreSQL."""

import contextlib
import datetime as dt
import json
import random
import signal
import struct

import pymysql
import pytest

from tests.cdc.conftest import Followed
from tests.cdc.test_workload import statement
from tests.support import all_types
from tests.support.failures import checkpoint, crash, while_running
from tests.support.mysql_jobs import numbers


@pytest.fixture
def db(weir, mysql, src, dst):
    return Followed(weir, mysql, src, dst)


def follow(db, pg, source=None, policy="evolve", **keys):
    source = {"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc", **(source or {})}
    return db.weir.job(source=source, sink=pg.stage(schema_changes=policy), **keys)


def plain(value):
    if isinstance(value, dt.datetime) and value.tzinfo:
        return value.astimezone(dt.UTC).replace(tzinfo=None)
    return value


def assert_mirrored(db, pg, table):
    """Each server's own driver reads its side."""
    types = all_types.column_types(db.mysql, db.src, table)
    listed = pg.sql(f"SELECT column_name FROM information_schema.columns WHERE table_name = '{table}'")
    assert sorted(name for (name,) in listed) == sorted(types)
    casts = {"bit": "`{}` + 0", "float": "CAST(`{}` AS DOUBLE)"}
    bases = [kind.split("(")[0] for kind in types.values()]
    selected = (casts.get(base, "`{}`").format(name) for name, base in zip(types, bases, strict=True))
    original = db.source(f"SET time_zone = '+00:00'; SELECT {', '.join(selected)} FROM {table}")
    selected = (f'"{name}"' + ("::text" if kind == "json" else "") for name, kind in types.items())
    copied = pg.sql(f"SELECT {', '.join(selected)} FROM {table}")
    readers = {"json": lambda text: json.loads(text, parse_int=float), "float": lambda number: struct.pack("f", number)}

    def rows(all_rows):
        def read(row):
            return [
                value if value is None else readers.get(base, plain)(value)
                for base, value in zip(bases, row, strict=True)
            ]

        return sorted(map(read, all_rows), key=lambda row: [str(value) for value in row])

    assert rows(copied) == rows(original)


def test_every_type_through_kills(db, pg):
    def without_nul(statements):
        return [statement.replace("\\0", "") for statement in statements]

    creations = [f"CREATE TABLE {name} ({columns})" for name, columns in all_types.TABLES.items()]
    all_types.execute(db.mysql, db.src, without_nul(creations + all_types.ROWS))
    job = follow(db, pg, {"consistency": "exact", "exclude": ["zero_dates"]})
    crash(db.weir, job, "writing:2", "--until-caught-up")
    db.weir.run(job, "--until-caught-up")
    all_types.execute(db.mysql, db.src, without_nul(all_types.CHANGES))
    for point in ("writing:2", "prepared:1", "writer-committed:1"):
        crash(db.weir, job, point, "--until-caught-up")
    db.weir.run(job, "--until-caught-up")
    for table in ("all_types", "keyless"):
        assert_mirrored(db, pg, table)


@pytest.mark.slow
@pytest.mark.kills_postgres
@pytest.mark.parametrize("consistency", ["lock-free", "exact"])
def test_a_random_workload_with_ddl_through_kills(db, pg, consistency):
    rng = random.Random(5)
    tables = {"a": "id INT PRIMARY KEY, u INT UNIQUE", "b": "id VARCHAR(9) PRIMARY KEY, u INT UNIQUE"}
    tables |= {"keyless": "id INT, u INT"} if consistency == "exact" else {}
    for table, columns in tables.items():
        db.source(
            f"CREATE TABLE {table} ({columns}, n INT); INSERT INTO {table} SELECT i * 2, i, 0 FROM {numbers(2000)}"
        )
    source = {"consistency": consistency, "split_rows": 500}
    for round_ in range(7):
        pace = {"throttle": {"rows_per_second": 2500} if round_ < 3 else None, "checkpoint": {"interval": "100ms"}}
        process = db.weir.start("run", follow(db, pg, source, parallelism=rng.randint(1, 3), **pace))
        is_ready = len if round_ < 3 else lambda tables: any(table["copied"] for table in tables)
        while_running(process, lambda ready=is_ready: ready(checkpoint(db.weir).get("tables", [])), "it has begun")
        with db.mysql.connect(database=db.src) as connection, connection.cursor() as cursor:
            for turn in range(rng.randrange(100, 300)):
                with contextlib.suppress(pymysql.IntegrityError, pymysql.OperationalError):
                    cursor.execute(statement(rng, list(tables), round_ * 1000 + turn))
        assert process.popen.poll() is None, process.stderr
        if round_ == 4:
            pg.server.stop()
            pg.server.start()
        process.stop(signal.SIGKILL)
    db.weir.run(follow(db, pg, source), "--until-caught-up")
    for table in tables:
        assert_mirrored(db, pg, table)


@pytest.mark.parametrize(
    ("change", "destroys"),
    [
        ("ALTER TABLE t ADD c INT NOT NULL DEFAULT 7, ADD d VARBINARY(4) DEFAULT 'a', ADD e DATE", False),
        ("ALTER TABLE t ADD c VARCHAR(9) DEFAULT 'it''s', ADD d DATETIME DEFAULT '2020-01-02 03:04:05'", False),
        ("ALTER TABLE t ADD c DATETIME DEFAULT CURRENT_TIMESTAMP", False),
        ("ALTER TABLE t MODIFY a BIGINT UNSIGNED, MODIFY b DECIMAL(20,4)", False),
        ("ALTER TABLE t DROP b", True),
        ("ALTER TABLE t DROP a, ADD a TEXT", True),
        ("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a", True),
        ("ALTER TABLE t MODIFY a VARCHAR(20)", True),
        ("ALTER TABLE t MODIFY b DECIMAL(6,1)", True),
        ("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (a, id)", True),
        ("TRUNCATE t", True),
        ("DROP TABLE t; CREATE TABLE t (a INT, id INT PRIMARY KEY, other TEXT)", True),
    ],
)
def test_a_schema_change_is_made_once(db, pg, change, destroys):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, a INT, b DECIMAL(6,2)); INSERT INTO t VALUES (1, 2, 3.25)")
    db.weir.run(follow(db, pg), "--until-caught-up")
    db.source(f"{change}; INSERT INTO t (id, a) VALUES (2, 5)")
    if destroys:
        assert "schema_changes" in db.weir.run(follow(db, pg, policy=None), "--until-caught-up", code=2).stderr
    job = follow(db, pg, policy="evolve" if destroys else None)
    crash(db.weir, job, "applied:1", "--until-caught-up")
    db.weir.run(job, "--until-caught-up")
    assert_mirrored(db, pg, "t")


@pytest.mark.slow
def test_a_new_column_whose_values_are_unknown_needs_a_new_copy(db, pg):
    db.source("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    job = follow(db, pg)
    db.weir.run(job, "--until-caught-up")
    db.source("ALTER TABLE t ADD g INT AS (id + 1) STORED")
    assert "host resync" in db.weir.run(job, "--until-caught-up", code=2).stderr
    db.weir.host("resync", job, "--table", f"{db.src}.t")
    assert_mirrored(db, pg, "t")


def test_additive_keeps_what_the_source_gives_up(db, pg):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, a INT NOT NULL, b INT); INSERT INTO t VALUES (1, 2, 3)")
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int)")
    job = follow(db, pg, policy="additive")
    db.weir.run(job, "--until-caught-up")
    db.source("ALTER TABLE t DROP a, RENAME COLUMN b TO c; TRUNCATE t; INSERT INTO t VALUES (4, 5)")
    db.weir.run(job, "--until-caught-up")
    assert pg.texts("t") == ["(1,2,3,)", "(4,,,5)"]


def test_one_shards_truncate_spares_the_others(db, pg):
    db.source("CREATE TABLE t_1 (id INT PRIMARY KEY) SELECT 1 id; CREATE TABLE t_2 (id INT PRIMARY KEY) SELECT 1 id")
    job = follow(db, pg, route=[{"from": f"{db.src}.t_*", "to": "t", "origin_column": "shard"}])
    db.weir.run(job, "--until-caught-up")
    db.source("TRUNCATE t_1; ALTER TABLE t_2 ADD n INT DEFAULT 2; INSERT INTO t_1 VALUES (5)")
    db.source("ALTER TABLE t_1 ADD n INT DEFAULT 2")
    db.weir.run(job, "--until-caught-up")
    assert pg.sql("SELECT id, n, shard FROM t ORDER BY id") == [(1, 2, f"{db.src}.t_2"), (5, 2, f"{db.src}.t_1")]


def test_tables_that_a_foreign_key_links_do_not_wait_for_each_other(db, pg):
    tables = "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, u INT UNIQUE, p INT {})"
    db.source(tables.format("") + "; INSERT INTO p VALUES (1), (2)")
    pg.sql(tables.format("REFERENCES p"))
    db.weir.run(follow(db, pg), "--until-caught-up")
    db.source("INSERT INTO c VALUES (1, 1, 1); DELETE FROM c; DELETE FROM p WHERE id = 1")
    db.weir.start("run", follow(db, pg, throttle={"rows_per_second": 20}), "--until-caught-up").finish(seconds=60)
    assert (pg.texts("p"), pg.texts("c")) == (["(2)"], [])
