"""Copies and looks while others write."""

import time

import pytest

from tests.cdc.conftest import Followed
from tests.support.failures import OFTEN, checkpoint, rows_in, while_running
from tests.support.mysql_jobs import numbers


@pytest.fixture
def db(weir, mysql, src, dst):
    return Followed(weir, mysql, src, dst)


def ids(db, **source):
    return sorted(row["id"] for row in db.printed({"mode": "incremental", **source}))


def start_copy(db, **source):
    db.source(
        f"CREATE TABLE t (id INT PRIMARY KEY, n INT UNIQUE); INSERT INTO t SELECT i, i FROM {numbers(3000)};"
        "CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t WHERE id < 500"
    )
    job = db.job({"split_rows": 500, **source}, throttle={"rows_per_second": 1200}, checkpoint=OFTEN)
    process = db.weir.start("run", job)
    while_running(process, lambda: rows_in(checkpoint(db.weir)), "rows are copied")
    return process


def test_a_default_copy_is_one_point_in_time(db):
    process = start_copy(db)
    before = [db.stored(db.src, table) for table in "tu"]
    db.source("UPDATE t SET id = IF(id < 1500, id + 5000, -id) WHERE id % 7 = 0; DELETE FROM u")
    assert "further_snapshots" not in process.finish().summary["counters"]
    assert [db.stored(db.dst, table) for table in "tu"] == before


def test_a_copy_that_outlasts_its_snapshot_says_so(db):
    assert start_copy(db, max_snapshot_age="1s").finish().summary["counters"]["further_snapshots"] >= 1
    db.assert_copied()


def test_an_id_that_commits_late_comes(db):
    db.source("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY); INSERT INTO t VALUES (1)")
    assert ids(db, cursor="id") == [1]
    with db.mysql.connect(database=db.src) as late:
        late.query("BEGIN")
        late.query("INSERT INTO t VALUES (NULL)")
        db.source(f"INSERT INTO t SELECT NULL FROM {numbers(1500)}")
        assert len(ids(db, cursor="id")) == 1500
        assert ids(db, cursor="id") == []
        late.commit()
    assert ids(db, cursor="id") == [2]


def test_a_time_that_commits_late_comes(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP(6) DEFAULT NOW(6), KEY (at)); INSERT INTO t (id) VALUES (1)"
    )
    source = {"cursor": "at", "lookback": "100ms"}
    assert ids(db, **source) == [1]
    with db.mysql.connect(database=db.src) as late:
        late.query("BEGIN")
        late.query("INSERT INTO t (id) VALUES (2)")
        time.sleep(1.2)
        db.source("INSERT INTO t (id) VALUES (3)")
        assert ids(db, **source) == [3]
        late.commit()
    assert ids(db, **source) == [2]


def test_a_later_row_without_a_cursor_comes_once(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, KEY (at)); INSERT INTO t VALUES (1, NULL), (2, NOW())")
    assert ids(db, cursor="at") == [1, 2]
    db.source("INSERT INTO t VALUES (3, NULL), (4, 0)")
    assert [ids(db, cursor="at") for _ in range(2)] == [[3, 4], []]


@pytest.mark.parametrize("refill", [3, 4000])
def test_a_counter_that_starts_again_gives_its_rows_or_stops_the_job(db, refill):
    fill = "INSERT INTO t SELECT NULL, {} FROM {}"
    db.source("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT);" + fill.format(1, numbers(3000)))
    source = {"mode": "incremental", "cursor": "id"}
    db.copy(source)
    db.source("TRUNCATE t;" + fill.format(2, numbers(refill)))
    if refill < 3000:
        assert "cursor has gone back" in db.copy(source, code=1).stderr
    else:
        db.copy(source)
        db.assert_copied()


def test_the_rows_of_an_hour_that_repeats_come(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, KEY (at)); INSERT INTO t VALUES (1, '2025-10-26 02:59:00')"
    )
    assert ids(db, cursor="at") == [1]
    db.source("INSERT INTO t VALUES (2, '2025-10-26 02:01:00')")
    assert 2 in ids(db, cursor="at")


def test_a_throttle_does_not_keep_a_condition_from_its_index(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, k INT, v INT, KEY (k)); "
        f"INSERT INTO t SELECT i, i % 300, i FROM {numbers(90_000)}; ANALYZE TABLE t"
    )
    counters = "performance_schema.table_io_waits_summary_by_table"
    fetched = f"SELECT COUNT_FETCH FROM {counters} WHERE OBJECT_SCHEMA = '{db.src}'"
    [(before,)] = db.mysql.sql(fetched)
    assert len(db.printed({"where": "k = 7"}, throttle={"rows_per_second": 5000})) == 300
    assert db.mysql.sql(fetched)[0][0] - before < 1500


def test_the_summary_says_that_the_account_sees_only_part(db):
    db.source(f"CREATE TABLE t (id INT); CREATE TABLE u (id INT); CREATE USER {db.src}; GRANT SELECT ON t TO {db.src}")
    result = db.copy({"url": db.mysql.url.replace("root", db.src), "tables": [f"{db.src}.*"]})
    assert result.summary["counters"]["databases_seen_only_in_part"] == 1
    assert f"sees only part of {db.src}" in result.stderr
