"""The rows that a foreign key deletes or changes, which the log lacks."""

import contextlib
import random
import signal
from collections import Counter

import pymysql
import pytest

from tests.support.failures import checkpoint, rows_in, while_running
from tests.support.lakes import read_hudi, read_iceberg
from tests.support.mysql_jobs import numbers

SCHEMA = f"""
    CREATE TABLE a (id INT PRIMARY KEY, code VARCHAR(9) NOT NULL UNIQUE, v INT);
    CREATE TABLE b (id INT PRIMARY KEY, a INT, v INT,
        FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE c (id INT PRIMARY KEY, b INT, code VARCHAR(9), v INT,
        FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL ON UPDATE SET NULL,
        FOREIGN KEY (code) REFERENCES a (code) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE d (b INT, n INT, v INT, PRIMARY KEY (b, n),
        FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE tree (id INT PRIMARY KEY, up INT, a INT, v INT,
        FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
    INSERT INTO a SELECT i, CONCAT('k', i), 0 FROM {numbers(200)};
    INSERT INTO b SELECT i, 1 + i * 7 % 200, 0 FROM {numbers(400)};
    INSERT INTO c SELECT i, 1 + i * 3 % 400, CONCAT(IF(i % 2, 'k', 'K'), 1 + i % 200), 0 FROM {numbers(400)};
    INSERT INTO d SELECT 1 + i % 400, i, 0 FROM {numbers(600)};
    INSERT INTO tree SELECT i, IF(i > 40, i DIV 2, NULL), IF(i % 5, NULL, 1 + i % 200), 0 FROM {numbers(400)}"""
COLUMNS = {"a": "id code v", "b": "id a v", "c": "id b code v", "d": "b n v", "tree": "id up a v"}
FAMILY = """
    CREATE TABLE p (id INT PRIMARY KEY);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, note TEXT, CONSTRAINT owner FOREIGN KEY (p) REFERENCES p (id) {});
    INSERT INTO p VALUES (1), (2), (3); INSERT INTO c VALUES (10, 1, 'x'), (11, 1, 'y'), (20, 2, 'z')"""


def statement(rng):
    few, many, v = rng.randint(1, 220), rng.randint(1, 440), rng.randrange(1000)
    other = rng.randint(1, 440)
    return rng.choice(
        [
            f"DELETE FROM a WHERE id = {few}",
            f"DELETE FROM b WHERE id BETWEEN {many} AND {many + 1}",
            f"DELETE FROM tree WHERE id = {many}",
            f"UPDATE a SET id = {rng.randint(1, 220)} WHERE id = {few}",
            f"UPDATE a SET code = 'k{rng.randint(1, 220)}' WHERE id = {few}",
            f"UPDATE b SET id = {other} WHERE id = {many}",
            f"UPDATE b SET a = {few}, v = {v} WHERE id = {many}",
            f"UPDATE c SET b = {other}, v = {v} WHERE id = {many}",
            f"REPLACE INTO a VALUES ({few}, 'k{few}', {v})",
            f"INSERT INTO a VALUES ({few}, 'k{few}', {v})",
            f"INSERT INTO b VALUES ({many}, {few}, {v})",
            f"INSERT INTO c VALUES ({many}, {other}, 'K{few}', {v})",
            f"INSERT INTO d VALUES ({many}, {v}, {v})",
            f"INSERT INTO tree VALUES ({many}, {rng.randint(1, many)}, NULL, {v})",
        ]
    )


def write(db, rng, transactions):
    with db.mysql.connect(database=db.src) as connection:
        for _ in range(transactions):
            connection.begin()
            for _ in range(rng.randint(1, 4)):
                with contextlib.suppress(pymysql.IntegrityError):
                    connection.query(statement(rng))
            connection.rollback() if rng.random() < 0.1 else connection.commit()


class Target:
    def __init__(self, db, kind, request):
        self.db, self.kind = db, kind
        self.pg = request.getfixturevalue("pg") if kind == "postgres" else None

    @property
    def sink(self):
        if self.kind == "mysql":
            return {"schema_changes": "evolve"}
        return self.pg.stage() if self.pg else {"connector": self.kind, "url": str(self.db.weir.folder / "lake")}

    def rows(self, table, columns):
        query = f"SELECT {', '.join(columns)} FROM {table}"
        if self.kind in ("mysql", "postgres"):
            return self.pg.sql(query) if self.pg else self.db.target(query)
        read = read_hudi if self.kind == "hudi" else read_iceberg
        rows = read(str(self.db.weir.folder / "lake" / self.db.src / table), None).to_pylist()
        return [tuple(row[name] for name in columns) for row in rows]

    def assert_equal(self):
        for table, columns in COLUMNS.items():
            expected = Counter(self.db.source(f"SELECT {columns.replace(' ', ', ')} FROM {table}"))
            found = Counter(self.rows(table, columns.split()))
            assert expected and (table, expected - found, found - expected) == (table, Counter(), Counter())


@pytest.fixture(params=["mysql", "postgres", "iceberg", "hudi"])
def target(db, request):
    return Target(db, request.param, request)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_random_workload_with_kills_leaves_the_target_equal(db, target, seed):
    rng = random.Random(seed)
    db.source(SCHEMA)
    often = {"checkpoint": {"interval": "100ms"}}
    for turn in range(4):
        rate = {"rows_per_second": 1000} if turn < 2 else None
        before = rows_in(checkpoint(db.weir))
        process = db.weir.start("run", db.cdc({"split_rows": 100}, target.sink, throttle=rate, **often))
        write(db, rng, 15)
        while_running(process, lambda before=before: rows_in(checkpoint(db.weir)) != before, "it has come further")
        write(db, rng, 15)
        process.stop(signal.SIGKILL)
    db.catch_up({"split_rows": 100}, target.sink, **often)
    target.assert_equal()
    for point in ["prepared:2", "decided:2", "committed:2"]:
        write(db, rng, 25)
        job = db.cdc({"split_rows": 100}, target.sink, **often)
        assert db.weir.run(job, "--until-caught-up", code=None, env={"WEIR_FAILPOINT": point}).code in (0, -9)
    db.catch_up({"split_rows": 100}, target.sink, **often)
    target.assert_equal()


def test_each_level_is_followed_without_a_warning(db, target):
    db.source(SCHEMA)
    db.catch_up(sink=target.sink)
    db.source("DELETE FROM a WHERE id < 30; UPDATE b SET id = id + 1000; DELETE FROM tree WHERE id = 31")
    db.source("UPDATE a SET code = CONCAT('n', id) WHERE id > 150")
    result = db.catch_up(sink=target.sink)
    target.assert_equal()
    assert db.mysql.version == "mysql-9" or result.summary["counters"]["rows_cascaded"] > 600
    assert "WARN" not in result.stderr
    db.weir.host("verify", db.cdc(sink=target.sink))


def test_a_key_that_is_added_or_dropped_counts_from_then_on(db):
    db.source(FAMILY.format(""))
    db.catch_up()
    db.source(
        "ALTER TABLE c DROP FOREIGN KEY owner; ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE;"
        "DELETE FROM p WHERE id = 1; RENAME TABLE p TO q; ALTER TABLE c DROP FOREIGN KEY c_ibfk_1; DELETE FROM q"
    )
    db.catch_up()
    assert db.target("SELECT id FROM c") == [(20,)]


def test_a_session_without_foreign_key_checks_leaves_the_children(db):
    db.source(FAMILY.format("ON DELETE CASCADE"))
    db.catch_up()
    db.source("SET foreign_key_checks = 0; DELETE FROM p WHERE id = 1; SET foreign_key_checks = 1; DELETE FROM p")
    db.catch_up()
    assert db.target("SELECT id FROM c ORDER BY id") == [(10,), (11,)]


def test_a_parent_need_not_be_among_the_tables(db):
    db.source(FAMILY.format("ON DELETE SET NULL"))
    source = {"tables": [f"{db.src}.c"]}
    db.catch_up(source)
    db.source("DELETE FROM p WHERE id = 1")
    db.catch_up(source)
    assert db.tables(db.dst) == ["c"]
    db.assert_copied("c")


def test_a_child_without_a_key_loses_each_of_its_rows(db):
    db.source(FAMILY.format("ON DELETE CASCADE") + "; ALTER TABLE c DROP PRIMARY KEY; INSERT INTO c SELECT * FROM c")
    db.catch_up()
    db.source("DELETE FROM p WHERE id = 1")
    db.catch_up()
    db.assert_mirrored()


def test_a_cascade_passes_a_mask_on_another_column(db):
    db.source(FAMILY.format("ON DELETE SET NULL"))
    mask = {"connector": "mask", "tables": ["*.c"], "redact": ["note"]}
    db.catch_up(transform=mask)
    masked = db.target("SELECT note FROM c ORDER BY id")
    db.source("DELETE FROM p WHERE id = 1")
    db.catch_up(transform=mask)
    assert db.target("SELECT p FROM c ORDER BY id") == [(None,), (None,), (2,)]
    assert db.target("SELECT note FROM c ORDER BY id") == masked != [("x",), ("y",), ("z",)]


@pytest.mark.parametrize("case", ["a sink that can't be asked", "a column that is left out"])
def test_a_key_that_deletes_refuses_a_job_which_can_t_follow_it(db, case):
    db.source(FAMILY.format("ON DELETE CASCADE"))
    without = {"override": [{"tables": ["c"], "columns": ["id", "note"]}]}
    source, sink = ({}, {"connector": "print"}) if "sink" in case else (without, None)
    refusal = db.catch_up(source, sink, code=2).stderr
    assert "owner" in refusal and 'cascades = "ignore"' in refusal
    db.catch_up({**source, "cascades": "ignore"}, sink)


@pytest.mark.needs("unlogged_cascades")
def test_a_key_that_only_updates_stops_such_a_job_when_it_first_fires(db):
    db.source(FAMILY.format("ON UPDATE CASCADE"))
    db.changes()
    db.source("DELETE FROM p WHERE id = 3")
    assert len(db.changes()) == 1
    db.source("UPDATE p SET id = 5 WHERE id = 1")
    stop = db.catch_up(sink={"connector": "print"}, code=None)
    assert stop.code in (1, 2) and "owner" in stop.stderr


def test_a_parent_that_the_account_can_t_see_refuses_the_job(db):
    db.source(FAMILY.format("ON DELETE CASCADE"))
    db.mysql.sql(
        f"CREATE USER {db.src}; GRANT SELECT ON {db.src}.c TO {db.src};"
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {db.src}"
    )
    url = f"{db.mysql.url.replace('root', db.src)}/{db.src}"
    assert "owner" in db.catch_up({"url": url}, code=2).stderr


def test_a_start_in_the_past_knows_the_keys_before_the_log_names_their_tables(db):
    db.source(FAMILY.format("ON DELETE CASCADE"))
    db.copy()
    file, offset = db.mysql.log_status()[:2]
    db.source("DELETE FROM p WHERE id = 1; INSERT INTO c VALUES (5, 2, '')")
    db.weir.run(
        db.cdc({"mode": "binlog", "start": f"{file}:{offset}"}, {"existing": "append"}), "--until-caught-up", "--fresh"
    )
    db.assert_copied()


@pytest.mark.parametrize("cascades", ["apply", "ignore"])
def test_a_targets_own_cascade_takes_no_later_row(db, pg, cascades):
    pg.sql(
        "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE)"
    )
    tables, rows = FAMILY.format("ON DELETE CASCADE").split("INSERT", 1)
    db.source(tables.strip(";\n "))
    db.catch_up({"cascades": cascades}, pg.stage())
    db.source(f"INSERT {rows}")
    db.catch_up({"cascades": cascades}, pg.stage())
    db.source("INSERT INTO c VALUES (7, 2, ''); DELETE FROM p WHERE id = 1; INSERT INTO p VALUES (1)")
    db.source("INSERT INTO c VALUES (8, 1, '')")
    db.catch_up({"cascades": cascades}, pg.stage())
    assert pg.sql("SELECT id FROM c ORDER BY id") == [(7,), (8,), (20,)]


def test_the_rename_of_a_keys_column_can_t_be_withheld(db):
    db.source(FAMILY.format("ON DELETE CASCADE"))
    db.catch_up()
    db.source("ALTER TABLE c RENAME COLUMN p TO q; DELETE FROM p WHERE id = 1")
    assert "renamed to q" in db.catch_up(sink={"schema_changes": "additive"}, code=2).stderr
    db.catch_up()
    db.assert_mirrored()


def test_a_child_is_found_whose_text_only_the_collation_takes_for_its_parents(db):
    db.source(
        "CREATE TABLE p (id VARCHAR(9) PRIMARY KEY); INSERT INTO p VALUES ('Łódź'), ('Köln'), ('Bern');"
        "CREATE TABLE c (id INT PRIMARY KEY, p VARCHAR(9), FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);"
        "INSERT IGNORE INTO c VALUES (1, 'Lodz'), (2, 'Koln'), (3, 'BERN')"
    )
    db.catch_up()
    for name in ("Łódź", "Köln"):
        db.source(f"DELETE FROM p WHERE id = '{name}'")
        db.catch_up()
        db.assert_mirrored()
