"""Joins with a `[[lookup]]`."""

import json
import signal

import duckdb
import pytest

from tests.sql.conftest import change, shown, update
from tests.support.failures import OFTEN, Copy, script, while_running
from tests.support.files import files, put, stored
from tests.support.jobs import PRINT
from tests.support.mysql_jobs import numbers

ORDERS = {"id": "int64", "who": "int64"}
JOIN = "SELECT o.id, p.name FROM input o {} people p ON p.id = o.who"
PEOPLE = "people (id INT PRIMARY KEY, name VARCHAR(9), town VARCHAR(9)); INSERT INTO people VALUES "
ROWS = "(1, 'it''s', 'x'), (2, NULL, 'x'), (3, 'c', 'Y')"


@pytest.fixture
def in_mysql(mysql, src):
    mysql.sql(f"USE {src}; CREATE TABLE {PEOPLE}{ROWS}")
    return {"connector": "mysql", "url": mysql.url, "tables": [f"{src}.people"]}


@pytest.fixture
def in_postgres(pg):
    pg.sql(f"CREATE TABLE {PEOPLE}{ROWS}")
    return pg.stage(tables=["public.people"])


@pytest.fixture
def in_file(weir):
    put(weir.folder, {"people.csv": "id,name,town\n1,it's,x\n2,,x\n3,c,Y\n"})
    return files("people.csv")


def join(weir, lookup, query, rows, columns=ORDERS, code=0, **source):
    source = script([{"rows": rows}], columns=columns, **{"changes": False, "key": [], **source})
    transform = {"connector": "sql", "query": query}
    job = weir.job(source=source, lookup=[{"name": "people", **lookup}], transform=transform, sink=PRINT)
    return weir.run(job, "--fresh", code=code)


@pytest.mark.parametrize("place", ["in_mysql", "in_postgres", "in_file"])
def test_each_kind_of_lookup_joins(weir, request, place):
    lookup, orders = request.getfixturevalue(place), [{"id": n, "who": w} for n, w in enumerate([1, 9, None, 2, 1])]
    assert shown(join(weir, lookup, JOIN.format("JOIN"), orders)) == [(0, "it's"), (3, None), (4, "it's")]
    left = [(0, "it's"), (1, None), (2, None), (3, None), (4, "it's")]
    assert shown(join(weir, lookup, JOIN.format("LEFT JOIN"), orders)) == left
    # Text is compared by its bytes, whatever the server's collation, and stays text in the server's SQL.
    towns = [{"town": town} for town in ("x", "y", "Y", "x' OR ''='", "\\")]
    query = "SELECT i.town, p.id FROM input i JOIN people p ON p.town = i.town"
    assert sorted(shown(join(weir, lookup, query, towns, {"town": "text"}))) == [("Y", 3), ("x", 1), ("x", 2)]


def test_an_update_that_loses_its_partner_is_a_delete(weir, in_mysql):
    rows = [change("insert", id=1, who=1), *update({"id": 1, "who": 1}, {"id": 1, "who": 3})]
    rows += update({"id": 1, "who": 3}, {"id": 1, "who": 9})
    result = join(weir, in_mysql, JOIN.format("JOIN"), rows, changes=True, key=["id"])
    assert [(row["_op"], row["name"]) for row in result.rows] == [
        ("insert", "it's"),
        ("update-before", "it's"),
        ("update-after", "c"),
        ("delete", "c"),
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (JOIN.format("RIGHT JOIN"), "JOIN or LEFT JOIN"),
        ("SELECT o.id FROM input o JOIN people p ON p.id > o.who", "equal"),
        ("SELECT o.id FROM input o JOIN persons p ON p.id = o.who", "no [[lookup]]"),
    ],
)
def test_other_joins_are_refused(weir, in_file, query, message):
    assert message in join(weir, in_file, query, [{"id": 1, "who": 1}], code=2).stderr


def test_a_filter_by_operation_is_refused_after_a_join(weir, in_file):
    query = JOIN.format("LEFT JOIN") + " WHERE _op <> 'delete'"
    result = join(
        weir, {**in_file, "key": ["id"]}, query, [change("delete", id=1, who=1)], code=2, changes=True, key=["id"]
    )
    assert "earlier transform" in result.stderr


def test_postgres_finds_keys_of_types_that_travel_as_text(weir, pg):
    pg.sql("CREATE TABLE people (ip inet, n numeric, id int); INSERT INTO people VALUES ('10.0.0.1', 1.50, 7)")
    rows = [{"k": key} for key in ("10.0.0.1", "1.50", "n/a", "")]
    for column, key in (("ip", "10.0.0.1"), ("n", "1.50")):
        query = f"SELECT k, p.id FROM input JOIN people p ON p.{column} = k"
        assert shown(join(weir, pg.stage(tables=["public.people"]), query, rows, {"k": "text"})) == [(key, 7)]


def test_keys_are_asked_for_in_batches_and_remembered(weir, mysql, src, in_mysql):
    def reads():
        query = "SELECT COUNT_FETCH FROM performance_schema.table_io_waits_summary_by_table"
        return mysql.sql(f"{query} WHERE OBJECT_SCHEMA = '{src}' AND OBJECT_NAME = 'people'")[0][0]

    mysql.sql(f"INSERT INTO {src}.people SELECT i + 3, 'n', 't' FROM {numbers(900)}")
    source, before = {"connector": "generate", "rows": 100_000, "columns": ["id"]}, reads()
    transform = {"connector": "sql", "query": "SELECT p.name FROM input JOIN people p ON p.id = input.id % 10"}
    job = weir.job(
        source=source, lookup={"name": "people", **in_mysql}, transform=transform, sink={"connector": "discard"}
    )
    assert weir.run(job).summary["rows_written"] == 90_000
    assert 9 <= reads() - before <= 20


def test_a_running_job_sees_a_change_once_the_cache_has_forgotten(weir, mysql, src, in_mysql):
    source = {"connector": "generate", "rows": 10**6, "columns": ["id"]}
    transform = {"connector": "sql", "query": "SELECT p.name FROM input JOIN people p ON p.id = input.id * 0 + 3"}
    lookup = {"name": "people", **in_mysql, "cache": {"ttl": "200ms"}}
    process = weir.start(
        "run",
        weir.job(source=source, lookup=lookup, transform=transform, sink=PRINT, throttle={"rows_per_second": 100}),
    )
    while_running(process, lambda: '"c"' in process.stdout, "a row is joined")
    mysql.sql(f"UPDATE {src}.people SET name = 'new'")
    while_running(process, lambda: '"new"' in process.stdout, "the change is seen")


@pytest.mark.slow
def test_a_joined_copy_equals_duckdbs_answer_through_kills(weir, mysql, src, dst):
    copy, ages = Copy("keyed", weir, mysql, src, dst), [{"age": n // 2, "label": f"l{n}"} for n in range(100)]
    put(weir.folder, {"ages.jsonl": "".join(json.dumps(row) + "\n" for row in ages)})
    query = "SELECT o.id, a.label FROM input o LEFT JOIN ages a ON a.age = o.age WHERE o.id % 7 > 0"
    keys = {"lookup": {"name": "ages", **files("ages.jsonl")}, "transform": {"connector": "sql", "query": query}}
    copy.sink, copy.checkpoint = files("out"), OFTEN
    for rows in (500, 2000):
        process = weir.start("run", copy.job(rate=3000, **keys))
        copy.await_rows(process, rows)
        process.stop(signal.SIGKILL)
    weir.run(copy.job(**keys))
    tables = f"input AS (SELECT i id, i % 80 age FROM range(1, {copy.ROWS + 1}) t(i))"
    tables += f", ages AS (FROM '{weir.folder}/ages.jsonl')"
    expected = duckdb.execute(f"WITH {tables} {query}").fetchall()
    assert sorted((tuple(row.values()) for row in stored(weir.folder / "out")), key=str) == sorted(expected, key=str)
