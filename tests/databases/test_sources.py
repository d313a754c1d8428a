"""What the source of every database does."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.jobs import PRINT
from tests.support.services import wait_until

OFTEN = {"interval": "100ms"}
SPLIT_COLUMNS = {
    "INT": "i % 12 - 7",
    "BIGINT": "9223372036854775807 - i",
    "DOUBLE PRECISION": "i / 7.0",
    "DECIMAL(9,3)": "i / 7.0",
    "DATE": "CAST(CONCAT(1990 + i, '-02-03') AS DATE)",
    "VARCHAR(9)": "CONCAT(CASE i % 4 WHEN 0 THEN 'a' WHEN 1 THEN 'B' WHEN 2 THEN 'it''s' ELSE '水' END, i % 9)",
    "CHAR(1)": "NULL",
}


def printed(weir, source, *flags, **keys):
    return weir.run(weir.job(source=source, sink=PRINT, **keys), *flags).rows


@pytest.mark.parametrize("key", ["id", "word", "word, id"])
def test_ranges_of_a_key_give_each_row_once(weir, source_db, key):
    source_db.sql(f"CREATE TABLE t (id INT, word VARCHAR(40), PRIMARY KEY ({key}))")
    source_db.fill("t", "i, MD5(CONCAT(i))", 500)
    rows = printed(weir, source_db.source(split_rows=30), parallelism=3)
    assert sorted(row["id"] for row in rows) == list(range(1, 501))


@pytest.mark.parametrize("is_indexed", [False, True], ids=["plain", "indexed"])
def test_split_by_keeps_nulls_and_duplicates(weir, source_db, is_indexed):
    for number, (kind, value) in enumerate(SPLIT_COLUMNS.items()):
        source_db.sql(f"CREATE TABLE t{number} (tag VARCHAR(9), s {kind})")
        if is_indexed:
            source_db.sql(f"CREATE INDEX i{number} ON t{number} (s)")
        source_db.fill(f"t{number}", f"CONCAT('{number} ', i), CASE WHEN i % 5 > 0 THEN {value} END", 60)
    rows = printed(weir, source_db.source(split_by="s", split_rows=5), parallelism=3)
    expected = [f"{number} {i}" for number in range(len(SPLIT_COLUMNS)) for i in range(1, 61)]
    assert sorted(row["tag"] for row in rows) == sorted(expected)


def test_columns_where_and_a_query(weir, source_db):
    source_db.sql("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)")
    source_db.fill("t", "i, i * 2, i * 3", 3)
    assert printed(weir, source_db.source(columns=["b", "id"], where="a = 4")) == [{"b": 6, "id": 2}]
    query = source_db.source(query="SELECT a + b AS total FROM t WHERE id = 3")
    assert printed(weir, query, "--fresh") == [{"total": 15}]


@pytest.mark.parametrize(
    "options, named",
    [
        ({"tables": ["nope"]}, "nope"),
        ({"columns": ["id", "nope"]}, "nope"),
        ({"key": ["nope"]}, "nope"),
        ({"split_by": "nope"}, "nope"),
        ({"table": "t"}, "tables"),
        ({"mode": "incremental"}, "cursor"),
        ({"mode": "incremental", "cursor": "id", "consistency": "exact"}, "consistency"),
    ],
    ids=str,
)
def test_a_wrong_option_is_named(weir, source_db, options, named):
    source_db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    result = weir.run(weir.job(source=source_db.source(**options), sink=PRINT), code=2)
    assert named in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_incremental_runs_give_each_new_row_once(weir, source_db, key):
    source_db.sql(f"CREATE TABLE t (id INT {key}, version INT)", "INSERT INTO t VALUES (1, 5), (2, 5)")
    source = source_db.source(mode="incremental", cursor="version")
    runs = [printed(weir, source)]
    source_db.sql("INSERT INTO t VALUES (3, 5), (4, 6), (5, NULL)")
    runs += [printed(weir, source), printed(weir, source)]
    assert [sorted(row["id"] for row in rows) for rows in runs] == [[1, 2], [3, 4, 5], []]


def test_an_exact_copy_is_one_moment_even_after_a_kill(weir, source_db, target_db):
    for table in ("a", "b"):
        source_db.sql(f"CREATE TABLE {table} (id INT PRIMARY KEY, generation INT)")
        source_db.fill(table, "i, 0", 2000)
    source = source_db.source(consistency="exact", split_rows=100)
    job = weir.job(source=source, sink=target_db.sink(), checkpoint=OFTEN, throttle={"rows_per_second": 2000})

    def advance():
        updates = [f"UPDATE {table} SET generation = generation + 1" for table in ("a", "b")]
        source_db.sql("BEGIN", *updates, "COMMIT")

    weir.run(job, code=-9, env={"WEIR_FAILPOINT": "decided:5"})
    advance()
    process = weir.start("run", job)
    while process.popen.poll() is None:
        advance()
        time.sleep(0.2)
    process.finish()
    [(generation, count)] = Counter(row[1] for row in target_db.rows("a") + target_db.rows("b")).items()
    assert generation > 0
    assert count == 4000


@contextmanager
def busy(database, sessions):
    """So many statements are running meanwhile."""
    with ThreadPoolExecutor(sessions) as pool, database.connect() as holder:
        holder.cursor().execute(database.lock)
        for _ in range(sessions):
            pool.submit(database.sql, database.lock)
        yield


def test_a_copy_pauses_while_the_server_is_busy(weir, source_db):
    source_db.sql("CREATE TABLE t (id INT PRIMARY KEY)")
    source_db.fill("t", "i", 500)
    job = weir.job(source=source_db.source(max_threads_running=12), sink=PRINT)
    with busy(source_db, 20):
        time.sleep(1)
        process = weir.start("run", job)
        wait_until(lambda: "max_threads_running" in process.stderr, "the copy pauses")
        time.sleep(1)
        assert process.stdout == ""
    assert len(process.finish().rows) == 500
