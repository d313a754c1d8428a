"""Expressions mean what they mean in MySQL, or are refused before a row moves."""

from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from tests.sql.conftest import shown
from tests.sql.expressions import ONLY_MYSQL, expressions, fill
from tests.support.jobs import PRINT

COLUMNS = {"d": "date", "t": "datetime", "span": "duration", "s": "text", "n": "int64"}
ROW = {"d": "2024-01-31", "t": "2024-01-31 03:04:05.678", "span": "10:00:00", "s": "13800138000", "n": 20240131}


@pytest.mark.parametrize("seed", range(3))
def test_random_expressions_equal_mysqls(weir, mysql, src, seed):
    fill(mysql, f"{src}.t", seed)
    texts = [text for _, text in expressions(seed, ONLY_MYSQL)]
    listed = ", ".join(f"{text} AS c{place}" for place, text in enumerate(texts))
    transform = {"connector": "sql", "query": f"SELECT id, {listed} FROM input"}
    source = {"connector": "mysql", "url": f"{mysql.url}/{src}"}
    weir.run(weir.job(source=source, transform=transform, sink={"connector": "files", "url": "out"}))
    ours = pq.read_table(weir.folder / f"out/{src}/t").sort_by("id").to_pydict()
    theirs = list(zip(*mysql.sql(f"SELECT {listed} FROM {src}.t ORDER BY id"), strict=True))
    pairs = ((text, zip(ours[f"c{place}"], theirs[place], strict=True)) for place, text in enumerate(texts))
    assert {text: wrong[0] for text, both in pairs if (wrong := [pair for pair in both if pair[0] != pair[1]])} == {}


def test_the_plain_cases(select):
    expected = {
        "substr(s, -4)": "8000",
        "CAST(20240131 AS DATE)": "2024-01-31",
        "d - INTERVAL '1' SECOND": "2024-01-30 23:59:59",
        "CAST(2.00 / 3 AS STRING)": "0.666667",
        "CAST(span AS STRING)": "10:00:00",
        "CAST(CAST(t AS DATETIME(0)) AS STRING)": "2024-01-31 03:04:05",
        "date_format(t, '%H:%i')": "03:04",
        "date_format(t, '%H:%M')": "03:04",
        "EXTRACT(MICROSECOND FROM t)": 678000,
        "log(1)": 0,
        "round(log(100), 2)": 4.61,
        "s > 9": True,
        "CAST(CAST(2.5 AS DECIMAL) AS STRING)": "3",
    }
    listed = ", ".join(f"{text} AS c{place}" for place, text in enumerate(expected))
    [row] = shown(select(f"SELECT {listed} FROM input", COLUMNS, [ROW]))
    assert dict(zip(expected, row, strict=True)) == expected


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("d > n", "a number is no date"),
        ("CAST(n AS DATE)", "a number is no date"),
        ("CAST(d AS SIGNED)", "is no number"),
        ("to_timestamp(s, 'yyyy-MM-dd hh:mm')", "needs AM or PM"),
        ("to_timestamp(s, 'yyyy-MM-dd HH')", "both hours and minutes"),
        ("date_format(t, '%Q')", "does not know"),
    ],
)
def test_what_would_give_another_value_is_refused(select, value, cause):
    assert cause in select(f"SELECT {value} AS c FROM input", COLUMNS, [ROW], code=2).stderr


def test_postgresqls_numbers_and_padded_texts(weir, pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, n numeric, c char(5), v text); CREATE TABLE lands (LIKE t)")
    pg.sql("INSERT INTO t VALUES (1, 9.5, 'US', 'US'), (2, 10.25, 'US', 'x'), (3, 100, 'DE', 'x')")
    pg.sql("INSERT INTO lands VALUES (7, 0, 'US', 'DE')")

    def rows(query):
        lookup = [{"name": "lands", **pg.stage(tables=["public.lands"])}] if "JOIN" in query else None
        stages = {"source": pg.stage(tables=["public.t"]), "transform": {"connector": "sql", "query": query}}
        return sorted(row["r"] for row in weir.run(weir.job(**stages, lookup=lookup, sink=PRINT), "--fresh").rows)

    assert [Decimal(str(value)) for value in rows("SELECT max(n) AS r FROM input")[-1:]] == [100]
    assert rows("SELECT id AS r FROM input WHERE n > 9.75 AND n * 2 < '150'") == [2]
    assert rows("SELECT id AS r FROM input WHERE c = 'US' AND c IN (v, 'other')") == [1]
    assert rows("SELECT o.id AS r FROM input o JOIN lands l ON l.c = o.v") == [1]
    assert rows("SELECT o.id AS r FROM input o JOIN lands l ON l.v = o.c") == [3]
