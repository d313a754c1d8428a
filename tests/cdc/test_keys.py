"""Keys and constraints, while rows change during the copy and after it."""

import signal

import pytest

from tests.support.failures import OFTEN, crash
from tests.support.mysql_jobs import numbers, rejects

FAMILY = (
    "CREATE TABLE parent (id INT PRIMARY KEY, name VARCHAR(9) UNIQUE); CREATE TABLE child (id INT PRIMARY KEY, "
    "parent INT, CONSTRAINT owner FOREIGN KEY (parent) REFERENCES parent (id) {})"
)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 2])
def test_rows_under_a_collated_key_change_during_the_copy(db, batch):
    names = ["0a", "9z", "apple", "Berry", "cedar", "éclair", "Zinc"]
    db.source("CREATE TABLE t (k VARCHAR(8) COLLATE utf8mb4_general_ci PRIMARY KEY, n INT)")
    db.source(f"INSERT INTO t VALUES {', '.join(f'({name!r}, 0)' for name in names)}; ANALYZE TABLE t")
    job = db.cdc({"split_rows": 2}, throttle={"rows_per_second": 3})
    process = db.frozen_at(job, f"writing:{batch}")
    assert len(db.target("SELECT * FROM t")) < len(names)
    db.source(
        "UPDATE t SET n = 1 WHERE k = 'Berry'; DELETE FROM t WHERE k = 'cedar'; UPDATE t SET k = 'APPLE' WHERE k = "
        "'apple'; UPDATE t SET k = 'zz' WHERE k = '0a'; UPDATE t SET k = '0A' WHERE k = 'Zinc'"
    )
    process.stop(signal.SIGCONT, code=0)
    db.assert_copied()


def test_a_key_changes_only_its_case(db):
    db.source(f"CREATE TABLE t (k VARCHAR(9) PRIMARY KEY); INSERT INTO t SELECT CONCAT('k', i) FROM {numbers(200)}")
    db.catch_up(parallelism=4)
    db.source("UPDATE t SET k = UPPER(k); UPDATE t SET k = LOWER(k) WHERE k LIKE '%7'")
    db.catch_up(parallelism=4)
    db.assert_copied()


@pytest.mark.parametrize("is_killed", [False, True])
def test_two_ranges_hold_the_same_unique_value(db, is_killed):
    db.source(f"CREATE TABLE t (id INT PRIMARY KEY, u INT UNIQUE); INSERT INTO t SELECT i, i FROM {numbers(2000)}")
    job = db.cdc({"split_rows": 200}, parallelism=1, throttle={"rows_per_second": 2000}, checkpoint=OFTEN)
    process = db.frozen_at(job, "writing:3")
    assert db.target("SELECT id FROM t WHERE id IN (1, 2000)") == [(1,)]
    db.source("UPDATE t SET u = 0 WHERE id = 1; UPDATE t SET u = 1 WHERE id = 2000")
    if is_killed:
        process.stop(signal.SIGKILL)
        db.catch_up()
    else:
        process.stop(signal.SIGCONT, code=0)
    db.assert_copied()
    assert [row[1] for row in db.target("SHOW INDEX FROM t WHERE Column_name = 'u'")] == [0]


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE ON UPDATE CASCADE"], ids=["restrict", "cascade"])
def test_foreign_keys_in_the_target_neither_refuse_nor_remove_a_row(db, action):
    db.target(FAMILY.format(action))
    db.source(
        f"{FAMILY.format('')}; INSERT INTO parent SELECT i, i FROM {numbers(300)}; "
        f"INSERT INTO child SELECT i, i MOD 300 + 1 FROM {numbers(900)}"
    )
    db.catch_up(parallelism=3)
    db.source(
        "UPDATE parent SET name = CONCAT('x', id); UPDATE parent SET name = 301 - id; "
        "INSERT INTO parent VALUES (301, 'new'); UPDATE child SET parent = 301 WHERE parent < 50; "
        "DELETE FROM parent WHERE id < 50; DELETE FROM child WHERE parent = 60; UPDATE parent SET id = 1 WHERE id = 60"
    )
    db.catch_up(parallelism=3)
    db.assert_copied()
    assert "CONSTRAINT `owner`" in db.target("SHOW CREATE TABLE child")[0][1]


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON DELETE SET NULL", "ON UPDATE CASCADE"])
def test_check_names_a_foreign_key_whose_cascades_are_applied(db, action):
    db.source(FAMILY.format(action))
    assert "foreign key owner are applied" in db.weir.host("check", db.cdc()).stdout


def test_a_frozen_process_does_not_bring_back_a_deleted_row(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY)")
    db.catch_up()
    db.source("INSERT INTO t VALUES (1), (2)")
    frozen = db.frozen_at(db.cdc(), "writing:1")
    db.source("DELETE FROM t WHERE id = 1")
    db.catch_up()
    frozen.stop(signal.SIGCONT, code=1)
    assert db.target("SELECT * FROM t") == [(2,)]


@pytest.mark.parametrize("point", ["prepared:1", "decided:1", "applied:1", "settled:1"])
def test_a_truncate_removes_only_the_rows_before_it_across_a_kill(db, point):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT)")
    db.catch_up()
    db.source("INSERT INTO t VALUES (1, 'before'), (2, 'before'); TRUNCATE t; INSERT INTO t VALUES (2, 'after')")
    crash(db.weir, db.cdc(), point, "--until-caught-up")
    db.catch_up()
    assert db.target("SELECT * FROM t") == [(2, "after")]


def test_an_update_is_rejected_whole_and_a_later_delete_counts(db):
    db.target("CREATE TABLE t (id INT PRIMARY KEY, n TINYINT)")
    db.source("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1), (2, 2)")
    options = {"sink": {"write": "upsert"}, "errors": {"max_rows": 9}}
    db.catch_up(**options)
    db.source("UPDATE t SET n = 1000 WHERE id = 1; INSERT INTO t VALUES (3, 1000)")
    rejected = sorted((record["row"]["id"], record["operation"]) for record in rejects(db.catch_up(**options)))
    assert rejected == [(1, "update-after"), (1, "update-before"), (3, "insert")]
    assert db.target("SELECT * FROM t") == [(1, 1), (2, 2)]
    db.source("DELETE FROM t WHERE n = 1000")
    db.catch_up(**options)
    db.assert_copied()
