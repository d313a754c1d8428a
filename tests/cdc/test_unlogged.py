"""Statements that change rows without row events, and those that only seem to."""

import pytest

from tests.support.mysql_jobs import numbers

PARTITIONED = """
    CREATE TABLE t (id INT, day INT, PRIMARY KEY (id, day))
    PARTITION BY RANGE (day) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20));
    INSERT INTO t VALUES (1, 5), (2, 15)"""
PLAIN = f"CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT i, i FROM {numbers(3)}"


def test_a_swap_with_a_table_of_other_rows_is_copied_again(db):
    db.source(PLAIN)
    db.catch_up()
    db.source("CREATE TABLE _t_new LIKE t; INSERT INTO _t_new VALUES (7, 7); RENAME TABLE t TO _t_old, _t_new TO t")
    db.catch_up()
    db.assert_copied("t")


@pytest.mark.parametrize("verb", ["DROP", "TRUNCATE"])
def test_a_purged_partition_is_followed_or_stops_a_job_that_makes_no_copies(db, verb):
    db.source(PARTITIONED)
    db.catch_up()
    log = db.weir.job(
        "log.toml",
        source={"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "binlog"},
        sink={"connector": "print"},
    )
    db.weir.run(log, "--until-caught-up")
    db.source(f"ALTER TABLE t {verb} PARTITION p0")
    db.catch_up()
    db.assert_mirrored()
    assert "the log does not hold those rows" in db.weir.run(log, "--until-caught-up", code=1).stderr


def test_additive_keeps_the_rows_of_a_dropped_partition(db):
    db.source(PARTITIONED)
    db.catch_up(sink={"schema_changes": "additive"})
    db.source("ALTER TABLE t DROP PARTITION p0; INSERT INTO t VALUES (3, 16)")
    assert "its rows are kept" in db.catch_up(sink={"schema_changes": "additive"}).stderr
    assert db.target("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    "change",
    [
        "ADD PARTITION (PARTITION p2 VALUES LESS THAN (30))",
        "REORGANIZE PARTITION p1 INTO (PARTITION p1 VALUES LESS THAN (16), PARTITION p2 VALUES LESS THAN MAXVALUE)",
        "REMOVE PARTITIONING",
        "PARTITION BY HASH (id) PARTITIONS 3",
        "ADD PARTITION (PARTITION p2 VALUES LESS THAN (30)); ALTER TABLE t DROP PARTITION p0",
        "DROP PARTITION p0; ALTER TABLE t ADD PARTITION (PARTITION p0 VALUES LESS THAN (30))",
    ],
)
def test_a_mirror_gets_the_new_partitions(db, change):
    db.source(PARTITIONED)
    db.catch_up()
    db.source(f"ALTER TABLE t {change}; INSERT INTO t VALUES (3, 25)")
    db.catch_up()
    db.assert_mirrored()
    assert db.target("SHOW CREATE TABLE t") == db.source("SHOW CREATE TABLE t")


@pytest.mark.parametrize("drop", ["CONSTRAINT", pytest.param("CHECK", marks=pytest.mark.needs("binary_json"))])
def test_a_dropped_check_and_a_new_default_are_followed(db, drop):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v INT COMMENT 'no DEFAULT (x)', CONSTRAINT small CHECK (v < 9))")
    db.catch_up()
    db.source(f"ALTER TABLE t DROP {drop} small; ALTER TABLE t ALTER v SET DEFAULT 70; INSERT INTO t (id) VALUES (1)")
    db.catch_up()
    db.assert_mirrored()
    assert db.target("INSERT INTO t (id) VALUES (2); SELECT v FROM t") == [(70,), (70,)]


def test_a_statement_that_only_reads_a_followed_table_is_ignored(db):
    db.source(f"{PLAIN}; CREATE TABLE sums (n INT PRIMARY KEY)")
    source = {"tables": [f"{db.src}.t"]}
    db.catch_up(source)
    db.source("SET binlog_format = STATEMENT; REPLACE INTO sums SELECT COUNT(*) FROM t")
    db.source("INSERT INTO t VALUES (4, 4)")
    db.catch_up(source)
    db.assert_copied("t")


@pytest.mark.parametrize(
    ("way", "write"),
    [
        ("CREATE TRIGGER copying AFTER INSERT ON other FOR EACH ROW INSERT INTO t VALUES (NEW.n, 0)", "other"),
        ("CREATE VIEW shown AS SELECT id FROM t", "shown"),
    ],
)
def test_a_statement_that_writes_a_followed_table_by_a_detour_stops_the_job(db, way, write):
    db.source(f"{PLAIN}; CREATE TABLE other (n INT PRIMARY KEY); {way}")
    source = {"tables": [f"{db.src}.t"]}
    db.catch_up(source)
    db.source(f"SET binlog_format = STATEMENT; INSERT INTO {write} VALUES (9)")
    assert "statement" in db.catch_up(source, code=1).stderr


@pytest.mark.needs("mariadb_syntax")
def test_a_table_with_system_versioning_gives_its_current_rows(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v INT) WITH SYSTEM VERSIONING; INSERT INTO t VALUES (1, 1), (2, 2)")
    db.source("UPDATE t SET v = 5 WHERE id = 1")
    db.catch_up()
    db.source(
        "UPDATE t SET v = 6 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 3); "
        "DELETE HISTORY FROM t"
    )
    db.catch_up()
    assert db.target("SELECT id, v FROM t ORDER BY id") == [(1, 6), (3, 3)]


def test_a_hidden_last_column_of_a_table_without_a_key_is_passed_over(db):
    db.source("CREATE TABLE t (v INT); INSERT INTO t VALUES (1)")
    db.catch_up()
    hidden = "`__#alibaba_rds_row_id#__`"
    db.source(
        f"SET sql_log_bin = 0; ALTER TABLE t ADD {hidden} BIGINT DEFAULT 7; SET sql_log_bin = 1;"
        f"INSERT INTO t (v) VALUES (2); DELETE FROM t WHERE v = 1; SET sql_log_bin = 0; ALTER TABLE t DROP {hidden}"
    )
    db.catch_up()
    db.assert_mirrored()


@pytest.mark.slow
@pytest.mark.needs("client_programs")
def test_a_short_retention_on_rds_is_named(weir, new_server, mysql, tmp_path):
    # A server tells where it is installed, and RDS has a folder of that name.
    (tmp_path / "rdsdbbin").mkdir()
    for part in ("lib", "share"):
        (tmp_path / "rdsdbbin" / part).symlink_to(mysql.home / part)
    server = new_server(f"--basedir={tmp_path}/rdsdbbin")
    server.sql(
        f"CREATE DATABASE shop; USE shop; {PLAIN}; CREATE TABLE mysql.rds_configuration (name TEXT, value TEXT);"
        "INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)"
    )
    source = {"connector": "mysql", "url": f"{server.url}/shop", "mode": "cdc"}
    job = weir.job(source=source, sink={"connector": "print"})
    assert "binlog retention hours" in weir.host("check", job, code=2).stderr
    server.sql("UPDATE mysql.rds_configuration SET value = 168")
    assert "binlog retention hours" not in weir.host("check", job).stdout


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("JSON NOT NULL", "null"),
        ("SET('p', 'q') DEFAULT 'q,p'", "p,q"),
        ("DATETIME DEFAULT '2024-1-2'", "2024-01-02 00:00:00"),
    ],
)
@pytest.mark.needs("binary_json")
def test_the_earlier_rows_of_another_system_get_a_new_columns_value(db, pg, column, value):
    db.source(PLAIN)
    db.catch_up(sink=pg.stage())
    db.source(f"ALTER TABLE t ADD x {column}")
    db.catch_up(sink=pg.stage())
    assert pg.sql("SELECT DISTINCT x::text FROM t") == db.source("SELECT DISTINCT CAST(x AS CHAR) FROM t") == [(value,)]
