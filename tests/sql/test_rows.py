"""Queries that treat each row alone."""

import hashlib

import pytest

from tests.sql.conftest import change, shown, update
from tests.support.failures import script
from tests.support.files import exact
from tests.support.jobs import PRINT, generate
from tests.support.mysql_jobs import Databases, rejects

COLUMNS = {"id": "int64", "Name": "text", "amount": "decimal(8,2)", "at": "datetime", "doc": "json"}
DOCUMENT = '{"a": [1, {"b c": "é"}], "big": 12345678901234567890123, "none": null}'
ROW = {"id": 7, "Name": "Ada Lovelace", "amount": "19.90", "at": "9999-02-28 13:04:05.25", "doc": DOCUMENT}
PAIR = {"id": "int64", "n": "int64"}
EXPRESSIONS = {
    "amount * 1.1": "21.890",
    "id / 2": 3,
    "CAST(id AS STRING) || '!'": "7!",
    "CAST('12' AS INT) + TRY_CAST('x' AS INT)": None,
    "CASE WHEN id > 9 THEN id / (id - 7) ELSE -1 END": -1,
    "IF(id IN (6, 7), 'yes', 'no')": "yes",
    "coalesce(NULL, ifnull(NULL, name))": "Ada Lovelace",
    "UPPER(substring(name FROM 5 FOR 4))": "LOVE",
    "concat_ws('-', trim(' a '), lpad('b', 3, '0'), char_length(NAME))": "a-00b-12",
    "concat(id, 'a') || coalesce(concat(name, NULL), '?')": "7a?",
    "name LIKE 'Ada%' AND regexp(name, 'l.ce$')": True,
    "regexp_replace(name, '[aeo]', '_')": "Ad_ L_v_l_c_",
    "regexp_extract(name, '(\\w+) (\\w+)', 2)": "Lovelace",
    "regexp_extract(name, 'L..')": "Lov",
    "split_index(name, ' ', 0)": "Ada",
    "locate('Love', name)": 5,
    "md5(name)": hashlib.md5(b"Ada Lovelace").hexdigest(),
    "sha1(name)": hashlib.sha1(b"Ada Lovelace").hexdigest(),
    "sha256(name)": hashlib.sha256(b"Ada Lovelace").hexdigest(),
    "to_base64('a')": "YQ==",
    "year(at) + EXTRACT(MONTH FROM at) + hour(at)": 9999 + 2 + 13,
    "at + INTERVAL '1' DAY": "9999-03-01 13:04:05.25",
    "at > '2024-01-01' AND at > TIMESTAMP '9000-01-01 00:00:00' AND at > DATE '2024-01-01'": True,
    "CAST(at AS DATE)": "9999-02-28",
    "date_trunc('hour', TIMESTAMP '2024-02-29 13:04:05')": "2024-02-29 13:00:00",
    "date_format(at, 'yyyy-MM-dd''T''HH:mm:ss.SSS')": "9999-02-28T13:04:05.250",
    "date_format(at, '%d/%m')": "28/02",
    "to_timestamp('29.02.2024 01:02', 'dd.MM.yyyy HH:mm')": "2024-02-29 01:02:00",
    "unix_timestamp('1970-01-02 00:00:00')": 86400,
    "from_unixtime(86400)": "1970-01-02 00:00:00",
    "now() > TIMESTAMP '2024-01-01 00:00:00' AND current_date > DATE '2024-01-01'": True,
    "json_value(doc, '$.a[1][''b c'']')": "é",
    "json_value(doc, '$.big')": "12345678901234567890123",
    "json_value(doc, '$.none')": None,
    "json_query(doc, '$.a[1]')": '{"b c": "é"}',
    "json_exists(doc, '$.none') AND NOT json_exists(doc, '$.a[2]')": True,
    "round(amount, 0) + abs(-1) + mod(id, 4)": "24",
    "_database || '/' || _table || '/' || _op": "shop/t/read",
}


@pytest.mark.parametrize(("expression", "value"), EXPRESSIONS.items())
def test_an_expression(select, expression, value):
    [row] = exact(select(f"SELECT {expression} AS v FROM input", COLUMNS, [ROW]))
    assert str(row["v"]) == str(value)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT * EXCEPT (N) FROM input;", {"id": 1}),
        ("select * REPLACE (n * 10 AS n), _table as origin from INPUT -- why", {"id": 1, "n": 20, "origin": "t"}),
        ("SELECT * FROM input WHERE _op = 'read'", {"id": 1, "n": 2}),
        ("SELECT i.n, `id` AS `a b` FROM input i", {"n": 2, "a b": 1}),
        ("WITH w AS (SELECT n + 1 AS M FROM input) SELECT * FROM (SELECT m FROM w) WHERE m = 3", {"M": 3}),
    ],
)
def test_the_forms_of_a_projection(select, query, expected):
    assert select(query, PAIR, [{"id": 1, "n": 2}]).rows == [expected]


def test_an_update_may_enter_or_leave_the_filter(select):
    moves = [(5, 6), (5, 0), (0, 5), (0, 1)]
    rows = [row for key, (old, new) in enumerate(moves) for row in update({"id": key, "n": old}, {"id": key, "n": new})]
    result = select(
        "SELECT * FROM input WHERE n > 2", PAIR, [*rows, change("delete", id=9, n=0)], changes=True, source_key=["id"]
    )
    assert shown(result) == [(0, 5, "update-before"), (0, 6, "update-after"), (1, 5, "delete"), (2, 5, "insert")]


def test_an_update_of_the_jobs_own_key_is_a_delete_and_an_insert(weir):
    source = script([{"rows": update({"id": 1, "n": 5}, {"id": 1, "n": 6})}], columns=PAIR)
    transform = {"connector": "sql", "query": "SELECT n FROM input", "key": ["n"]}
    assert shown(weir.run(weir.job(source=source, transform=transform, sink=PRINT))) == [(5, "delete"), (6, "insert")]


@pytest.mark.parametrize(
    ("query", "is_kept"), [("id AS k", True), ("id + 0 * length(name) AS k", False), ("name", False)]
)
def test_the_key_is_carried_or_check_says_that_it_is_lost(weir, query, is_kept):
    job = weir.job(source=generate(), transform={"connector": "sql", "query": f"SELECT {query} FROM input"}, sink=PRINT)
    report = weir.host("check", job).stdout
    assert (" key\n" in report, "the query loses the key (id)" in report) == (is_kept, not is_kept)


@pytest.mark.parametrize(
    ("expression", "bad", "cause"),
    [
        ("100 / CAST(v AS INT)", "0", "divides by zero"),
        ("CAST(v AS INT)", "hunter2", "can't be cast"),
        ("CAST(v AS BIGINT) * 4", str(2**62), "out of range"),
        ("CAST(v AS DECIMAL(3,1))", "12345", "its expression fails"),
        ("json_value(v, '$')", "{hunter2", "not JSON"),
    ],
)
def test_a_row_whose_expression_fails_is_rejected_alone(select, expression, bad, cause):
    rows = [{"id": n, "v": bad if n in (3, 8) else "5"} for n in range(12)]
    query, columns = f"SELECT id, {expression} AS result FROM input", {"id": "int64", "v": "text"}
    result = select(query, columns, rows, errors={"max_rows": 5})
    assert [row["id"] for row in result.rows] == [n for n in range(12) if n not in (3, 8)]
    assert [(r["row"]["id"], r["column"], cause in r["cause"]) for r in rejects(result)] == [
        (3, "result", True),
        (8, "result", True),
    ]
    assert "hunter2" not in select(query, columns, rows, code=1).stderr


def test_an_update_is_rejected_whole(select):
    rows = [*update({"id": 1, "n": 1}, {"id": 1, "n": 0}), change("insert", id=2, n=2)]
    result = select(
        "SELECT id, 4 / n AS v FROM input", PAIR, rows, changes=True, source_key=["id"], errors={"max_rows": 5}
    )
    assert shown(result) == [(2, 2, "insert")] and len(rejects(result)) == 2


def test_a_schema_change_plans_the_query_again(select):
    wider = {"columns": {**PAIR, "more": "text"}, "rows": [{"id": 2, "n": 2, "more": "x"}]}
    result = select("SELECT * EXCEPT (n), n + 1 AS m FROM input", PAIR, [{"id": 1, "n": 1}], wider)
    assert result.rows == [{"id": 1, "m": 2}, {"id": 2, "more": "x", "m": 3}]
    assert "No field named n" in select("SELECT n FROM input", PAIR, [], {"columns": {"id": "int64"}}, code=2).stderr


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT id,\n  nmae FROM input", "line 2, column 3: No field named nmae"),
        ("SELECT id FROM input WHERE", "Expected: an expression"),
        ("SELECT id FORM input", "Line: 1, Column: 16"),
        ("SELECT uper(name) AS u FROM input", "line 1, column 8: Invalid function 'uper'"),
        ("SELECT id FROM orders", "its table is called input"),
        ("SELECT id + 1 FROM input", "column 8: this column needs a name"),
        ("SELECT id FROM input ORDER BY id", "column 31: ORDER BY"),
        ("SELECT id FROM input LIMIT 1", "LIMIT"),
        ("SELECT id FROM input FETCH FIRST 1 ROWS ONLY", "a clause that Weir can't run"),
        ("SELECT a.id FROM input a JOIN input b ON a.id = b.id", "lookup"),
        ("SELECT id FROM input UNION ALL SELECT id FROM input", "no UNION"),
        ("SELECT id FROM input WHERE id IN (SELECT 1)", "only in FROM"),
        ("SELECT sum(id) OVER () AS s FROM input", "OVER"),
        ("SELECT DISTINCT ON (id) name FROM input", "can't run"),
        ("SELECT * REPLACE (1 AS nmae) FROM input", "REPLACE names nmae"),
        ("SELECT * EXCEPT (nmae) FROM input", "nmae"),
        ("SELECT INTERVAL '1' DAY AS i FROM input", "a type that Weir does not carry"),
        ("SELECT date_format(now(), 'qq') AS q FROM input", "does not know qq"),
        ("SELECT 1 AS one", "needs FROM input"),
        ("DELETE FROM input", "one SELECT"),
        ("SELECT id FROM input; SELECT id FROM input", "one SELECT"),
        ("", "one SELECT"),
        (f"SELECT {'(' * 500}id{')' * 500} AS v FROM input", "recursion limit"),
        (f"SELECT id{' + 1' * 150} AS v FROM input", "more than 100 levels"),
        (f"SELECT id{' + 1' * 5000} AS v FROM input", "more than 1000 operators"),
    ],
    ids=lambda text: text[:40],
)
def test_check_refuses_what_cannot_run(weir, query, message):
    job = weir.job(source=generate(), transform={"connector": "sql", "query": query}, sink=PRINT)
    assert message in weir.host("check", job, code=2).stderr


def test_the_deepest_queries_that_are_allowed_run(select):
    for expression, value in ((f"n{' + 1' * 98}", 100), ("abs(" * 20 + "n" + ")" * 20, 2)):
        assert shown(select(f"SELECT {expression} AS v FROM input", PAIR, [{"id": 1, "n": 2}])) == [(value,)]


def test_columns_that_are_only_copied_keep_what_mysql_knows_of_them(weir, mysql, src, dst):
    db = Databases(weir, mysql, src, dst)
    db.source(
        "SET sql_mode = ''; CREATE TABLE t (id MEDIUMINT PRIMARY KEY, d DATE); INSERT INTO t VALUES (1, '0000-00-00')"
    )
    db.copy(transform={"connector": "sql", "query": "SELECT * FROM input WHERE d < '2000-01-01'"})
    db.assert_copied("t")
    assert "mediumint" in db.target("SHOW CREATE TABLE t")[0][1]
    transform = {"connector": "sql", "query": "SELECT id, year(d) AS y FROM input"}
    assert "such as 0000-00-00" in weir.run(db.job(None, PRINT, transform=transform), "--fresh", code=1).stderr
