"""Copies and looks while others write."""

import time

import pytest

from tests.support.failures import OFTEN, checkpoint, rows_in, while_running
from tests.support.jobs import PRINT
from tests.support.postgres import PASSWORD
from tests.support.services import wait_until


def ids(weir, pg, code=0, **source):
    result = weir.run(weir.job(source=pg.stage(mode="incremental", tables=["t"], **source), sink=PRINT), code=code)
    return result.stderr if code else sorted(row["id"] for row in result.rows)


def start_copy(weir, pg, **source):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE); INSERT INTO t SELECT i, i FROM generate_series(1, 3000) i;"
        "CREATE TABLE u AS SELECT * FROM t WHERE id < 500; ANALYZE"
    )
    stages = {"source": pg.stage(tables=["public.*"], **source), "sink": pg.stage(table="copy.{table}")}
    process = weir.start("run", weir.job(**stages, throttle={"rows_per_second": 1200}, checkpoint=OFTEN, parallelism=1))
    while_running(process, lambda: rows_in(checkpoint(weir)), "rows are copied")
    return process


def test_a_default_copy_is_one_point_in_time(weir, pg):
    process = start_copy(weir, pg)
    before = [pg.texts(table) for table in "tu"]
    pg.sql("UPDATE t SET id = CASE WHEN id < 1500 THEN id + 5000 ELSE -id END WHERE id % 7 = 0; DELETE FROM u")
    assert "further_snapshots" not in process.finish().summary["counters"]
    assert [pg.texts(f"copy.{table}") for table in "tu"] == before


REWRITE = "ALTER TABLE {0} ADD x float DEFAULT random(); ALTER TABLE {0} DROP x;"
TERMINATION = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE query = 'SELECT pg_export_snapshot()' AND datname = current_database()"""


@pytest.mark.parametrize(
    "cause", [None, REWRITE.format("t") + REWRITE.format("u"), TERMINATION], ids=["age", "rewrite", "termination"]
)
def test_a_copy_that_loses_its_snapshot_goes_on_and_says_so(weir, pg, cause):
    process = start_copy(weir, pg, max_snapshot_age=None if cause else "1s")
    pg.sql(cause or "SELECT")
    assert process.finish().summary["counters"]["further_snapshots"] >= 1
    assert [pg.texts(f"copy.{table}") for table in "tu"] == [pg.texts(table) for table in "tu"]


def test_an_id_that_commits_late_comes(weir, pg):
    pg.sql("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES")
    assert ids(weir, pg, cursor="id") == [1]
    with pg.connect() as late, late.transaction():
        late.execute("INSERT INTO t DEFAULT VALUES")
        pg.sql("INSERT INTO t SELECT FROM generate_series(1, 1500)")
        assert [len(ids(weir, pg, cursor="id")) for _ in range(2)] == [1500, 0]
    assert [ids(weir, pg, cursor="id") for _ in range(2)] == [[2], []]


@pytest.mark.parametrize("account", ["weir", "plain"])
def test_a_transaction_that_writes_long_after_it_began_is_not_missed(weir, pg, account):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz DEFAULT now()); INSERT INTO t VALUES (1);"
        f"CREATE USER plain{pg.name} PASSWORD '{PASSWORD}'; GRANT SELECT ON t TO plain{pg.name}"
    )
    url = pg.url() if account == "weir" else pg.url(f"plain{pg.name}:{PASSWORD}")
    source = {"cursor": "at", "lookback": "100ms", "url": url}
    assert ids(weir, pg, **source) == [1]
    with pg.connect() as late, late.transaction():
        time.sleep(0.5)
        pg.sql("INSERT INTO t VALUES (3)")
        assert ids(weir, pg, **source) == [3]
        late.execute("INSERT INTO t VALUES (2)")
    assert ids(weir, pg, **source) == [2]


def test_a_later_row_without_a_cursor_comes_once(weir, pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, at timestamp); INSERT INTO t VALUES (1, NULL), (2, now())")
    assert ids(weir, pg, cursor="at", columns=["id"]) == [1, 2]
    pg.sql("INSERT INTO t VALUES (3, NULL), (4, 'infinity'), (5, '-infinity')")
    assert [ids(weir, pg, cursor="at", columns=["id"]) for _ in range(2)] == [[3, 4, 5], []]


@pytest.mark.parametrize("refill", [3, 4000])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@pytest.mark.parametrize("emptying", ["TRUNCATE t RESTART IDENTITY", "DELETE FROM t; ALTER SEQUENCE t_id_seq RESTART"])
def test_a_sequence_that_starts_again_gives_its_rows_or_stops_the_job(weir, pg, refill, key, emptying):
    pg.sql(f"CREATE TABLE t (id serial {key}, v int); INSERT INTO t (v) SELECT 1 FROM generate_series(1, 3000)")
    ids(weir, pg, cursor="id")
    pg.sql(f"{emptying}; INSERT INTO t (v) SELECT 2 FROM generate_series(1, {refill})")
    if key:
        assert set(ids(weir, pg, cursor="id")) == set(range(1, refill + 1))
        assert ids(weir, pg, cursor="id") == []
    else:
        assert "cursor has gone back" in ids(weir, pg, code=1, cursor="id")


def test_a_rewritten_table_is_not_taken_for_a_new_one(weir, pg):
    pg.sql("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t SELECT FROM generate_series(1, 3000)")
    ids(weir, pg, cursor="id")
    pg.sql("VACUUM FULL t")
    pg.sql("INSERT INTO t DEFAULT VALUES")
    assert ids(weir, pg, cursor="id") == [3001]


def test_the_rows_of_an_hour_that_repeats_come(weir, pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, at timestamp); INSERT INTO t VALUES (1, '2025-10-26 02:59')")
    assert ids(weir, pg, cursor="at") == [1]
    pg.sql("INSERT INTO t VALUES (2, '2025-10-26 02:01')")
    assert 2 in ids(weir, pg, cursor="at")


def test_a_throttle_does_not_keep_a_condition_from_its_index(weir, pg):
    pg.sql(
        "CREATE TABLE t AS SELECT i AS id, i % 300 AS k FROM generate_series(1, 90000) i; "
        "ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (k); ANALYZE"
    )

    def fetched():
        others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        wait_until(lambda: not pg.sql(others), "the other sessions have reported")
        return pg.sql("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables")[0][0]

    before = fetched()
    job = weir.job(source=pg.stage(where="k = 7"), sink=PRINT, throttle={"rows_per_second": 1000})
    assert sorted(row["id"] for row in weir.run(job).rows) == list(range(7, 90000, 300))
    assert fetched() - before < 400
