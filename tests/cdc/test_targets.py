"""Targets that others have made, or have set back."""

import signal

import pytest

from tests.support.failures import OFTEN, checkpoint, while_running


class Mirror:
    """The target of a job that follows `db`."""

    def __init__(self, db, pg):
        self.db, self.pg = db, pg

    def sql(self, statements):
        return self.pg.sql(statements) if self.pg else self.db.target(statements)

    def job(self, keys=None, **options):
        return self.db.cdc(sink=self.pg.stage(**options) if self.pg else {"write": None, **options}, **keys or {})

    def catch_up(self, code=0, keys=None, **options):
        return self.db.weir.run(self.job(keys, **options), "--until-caught-up", code=code)

    def back_up(self, *tables):
        self.sql(";".join(f"CREATE TABLE old{table} AS SELECT * FROM {table}" for table in ("_weir_state", *tables)))

    def restore(self, *tables):
        steps = (
            f"DELETE FROM {table}; INSERT INTO {table} SELECT * FROM old{table}" for table in ("_weir_state", *tables)
        )
        self.sql(f"BEGIN; {';'.join(steps)}; COMMIT")


@pytest.fixture(params=["mysql", "postgres"])
def mirror(db, request):
    return Mirror(db, request.getfixturevalue("pg") if request.param == "postgres" else None)


@pytest.mark.parametrize("remedy", [["verify", "--repair"], ["resync", "--table=*.t"]])
def test_a_restored_target_stops_the_job_until_it_is_mended(db, mirror, remedy):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE idle LIKE t; INSERT INTO t VALUES (1); "
        "INSERT INTO idle VALUES (1)"
    )
    mirror.catch_up()
    mirror.back_up("t")
    db.source("INSERT INTO t VALUES (2)")
    mirror.catch_up()
    mirror.restore("t")
    for _ in range(2):
        stop = mirror.catch_up(code=1).stderr
        assert all(part in stop for part in (f"{db.src}.t", "verify --repair", "resync")) and "idle" not in stop
    db.weir.host(remedy[0], mirror.job({"checkpoint": OFTEN}), remedy[1], code=None)
    db.source("INSERT INTO t VALUES (3)")
    mirror.catch_up()
    assert mirror.sql("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_target_that_is_set_back_under_a_running_job_stops_it(db, mirror, key):
    db.source(f"CREATE TABLE t (id INT {key})")
    mirror.catch_up()
    process = db.weir.start("run", mirror.job({"checkpoint": OFTEN}))
    for count in (1, 2):
        db.source(f"INSERT INTO t VALUES ({count})")

        def is_settled(count=count):
            state = checkpoint(db.weir)
            return state["tables"][0]["tally"]["read"] == count and not state["pending"]

        while_running(process, is_settled, "the row is committed")
        (mirror.back_up if count == 1 else mirror.restore)("t")
    db.source("INSERT INTO t VALUES (3)")
    assert "behind the checkpoint" in process.finish(1, 60).stderr


def test_a_killed_job_does_not_take_its_target_for_restored(db, mirror):
    db.source("CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE bag (id INT)")
    mirror.catch_up()
    for number, point in enumerate(["prepared:2", "decided:2", "committed:1", "settled:1"]):
        db.source(f"INSERT INTO t VALUES ({number}); INSERT INTO bag VALUES ({number})")
        result = db.weir.run(mirror.job(), "--until-caught-up", code=None, env={"WEIR_FAILPOINT": point})
        assert result.code in (0, -signal.SIGKILL), result.stderr
    mirror.catch_up()
    assert mirror.sql("SELECT COUNT(*) FROM t JOIN bag USING (id)") == [(4,)]


def test_a_row_moves_between_the_partitions_of_a_target_with_a_wider_key(db, mirror):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, day INT NOT NULL, v INT); "
        "INSERT INTO t VALUES (1, 5, 0), (2, 5, 0), (3, 5, 0)"
    )
    table = "CREATE TABLE t (id INT, day INT, v INT, own INT, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)"
    parts = "; CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE t1 PARTITION OF t DEFAULT"
    mirror.sql(
        table + (parts if mirror.pg else "(PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN MAXVALUE)")
    )
    assert "unique key is wider" in mirror.catch_up(code=2, existing="append").stderr
    mirror.catch_up()
    mirror.sql("UPDATE t SET own = 7")
    db.source(
        "UPDATE t SET day = 15 WHERE id < 3; UPDATE t SET day = 16, v = 1 WHERE id = 1; "
        "DELETE FROM t WHERE id = 2; UPDATE t SET v = 2 WHERE id = 3"
    )
    mirror.catch_up()
    assert mirror.sql("SELECT * FROM t ORDER BY id") == [(1, 16, 1, 7), (3, 5, 2, 7)]
    db.weir.host("verify", mirror.job())


def test_two_rows_never_become_one_in_a_unique_index_that_ignores_case(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, n VARCHAR(9) COLLATE utf8mb4_bin UNIQUE); INSERT INTO t VALUES (1, 'a')"
    )
    db.target("CREATE TABLE t (id INT PRIMARY KEY, n VARCHAR(9) COLLATE utf8mb4_general_ci UNIQUE)")
    keys = {"errors": {"max_rows": 1}}
    db.catch_up(**keys)
    db.source("INSERT INTO t VALUES (2, 'A')")
    assert db.catch_up(**keys).summary["rows_rejected"] == 1
    assert db.target("SELECT * FROM t") == [(1, "a")]


def test_a_targets_own_column_stays_beside_a_second_unique_index(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, n INT UNIQUE); INSERT INTO t VALUES (1, 1)")
    db.target("CREATE TABLE t (id INT PRIMARY KEY, n INT UNIQUE, own INT)")
    db.catch_up()
    db.target("UPDATE t SET own = 7")
    db.source("UPDATE t SET n = 2; INSERT INTO t VALUES (2, 1)")
    db.catch_up()
    assert db.target("SELECT * FROM t ORDER BY id") == [(1, 2, 7), (2, 1, None)]


def test_the_error_value_of_an_enum_is_copied_and_followed(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a', 'b'), v TEXT); "
        "INSERT INTO t VALUES (1, 'no', ''), (2, 'a', '')"
    )
    db.catch_up()
    db.source("UPDATE t SET e = 'no' WHERE id = 2; UPDATE t SET v = 'x'; INSERT INTO t VALUES (3, 'b', '')")
    db.catch_up()
    db.assert_mirrored()


@pytest.mark.needs("binary_json")
def test_a_row_may_have_more_long_numbers_than_a_statement_has_placeholders(db):
    document = "[" + ",".join(["0.1234567890123456"] * 22_000) + "]"
    db.source(
        f"CREATE TABLE t (id INT PRIMARY KEY, a JSON, b JSON, c JSON); SET @d = '{document}'; "
        "INSERT INTO t VALUES (1, @d, @d, @d)"
    )
    db.copy()
    db.assert_copied()


@pytest.mark.slow
@pytest.mark.needs("keyring_file")
def test_an_encrypted_table_is_not_copied_into_the_clear(weir, new_server, mysql, dst):
    server = new_server("--early-plugin-load=keyring_file.so", "--keyring-file-data=keyring")
    server.sql(
        "CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY) ENCRYPTION = 'Y'; INSERT INTO shop.t VALUES (1)"
    )
    source = {"connector": "mysql", "url": f"{server.url}/shop"}
    weir.run(weir.job(source=source, sink={"connector": "mysql", "url": f"{server.url}/copy"}))
    assert "ENCRYPTION='Y'" in server.sql("SHOW CREATE TABLE copy.t")[0][1]
    refused = weir.run(
        weir.job("other.toml", source=source, sink={"connector": "mysql", "url": f"{mysql.url}/{dst}"}), code=None
    )
    assert refused.code in (1, 2) and "keyring" in refused.stderr
