"""A value from the log equals the same value from a copy, and what the server returns."""

import random

import pytest

from tests.mysql.test_values import EDGES, random_column
from tests.support.mysql_jobs import rejects

DOCUMENTS = [
    "JSON_OBJECT('p', 19.90, 'd', DATE '2024-02-29', 'n', 18446744073709551615)",
    "JSON_ARRAY(TIME '-838:59:58.5', TIMESTAMP '2024-02-29 01:02:03', -0.005, x'00ff', REPEAT(x'ab', 99))",
    "'[1e15, 1e14, 123456789012345678.0, 1e-15, 1e-16, -0.0, 70000, -70000, 5000000000, \"\\\\u0001\"]'",
    "JSON_OBJECT('large', JSON_ARRAY(REPEAT('x', 70000), 70000, 3000000000, true, null))",
]


def compare(db, tables):
    """Each table has a column's type, and its literals."""
    for name, (column, _) in tables.items():
        db.source(f"CREATE TABLE {name} (id INT PRIMARY KEY, v {column})")
    job = db.weir.job(
        source={"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc"},
        sink=[{"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}"}, {"connector": "print", "table_field": "t"}],
    )
    db.weir.run(job, "--until-caught-up")
    for name, (_, literals) in tables.items():
        rows = ", ".join(f"({number}, {literal})" for number, literal in enumerate([*literals, "NULL"]))
        db.source(f"INSERT INTO {name} VALUES {rows}")
    logged = db.weir.run(job, "--until-caught-up").stdout.replace(',"_op":"insert"', "")
    copy = db.weir.job(
        "copy.toml",
        source={"connector": "mysql", "url": f"{db.mysql.url}/{db.src}"},
        sink={"connector": "print", "table_field": "t"},
    )
    assert sorted(logged.split("\n")) == sorted(db.weir.run(copy).stdout.split("\n"))
    return db


def test_the_edges_of_every_type(either_db):
    compare(either_db, {f"t{number}": pair for number, pair in enumerate(EDGES.items())}).assert_copied()


@pytest.mark.parametrize("seed", [1, 2])
def test_random_types_and_values(either_db, seed):
    rng = random.Random(seed)
    columns = [random_column(rng) for _ in range(40)]
    tables = {f"t{number}": (kind, [make() for _ in range(40)]) for number, (kind, make) in enumerate(columns)}
    compare(either_db, tables).assert_copied()


def test_json_is_printed_as_the_server_prints_it(db):
    compare(db, {"t": ("JSON", DOCUMENTS)}).assert_copied()


def test_every_character_set(db):
    charsets = [name for name, *_ in db.mysql.sql("SHOW CHARACTER SET") if name != "binary"]
    text = "_utf8mb4 'aé€ßжλשع水坝日本한글ก🐢[ '"
    tables = {f"t_{name}": (f"VARCHAR(30) CHARSET {name}", [f"CONVERT({text} USING {name})"]) for name in charsets}
    compare(db, tables).assert_copied()


def test_a_character_that_unicode_lacks_rejects_its_row(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9) CHARSET cp1250)")
    db.catch_up(errors={"max_rows": 5})
    db.source("INSERT INTO t VALUES (1, _cp1250 x'81'), (2, '?')")
    result = db.catch_up(errors={"max_rows": 5})
    assert [(record["position"], record["column"]) for record in rejects(result)] == [('key {"id":1}', "v")]
    assert db.target("SELECT * FROM t") == [(2, "?")]


def test_hidden_and_generated_columns(either_db):
    db = either_db
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, h INT INVISIBLE, a INT, v INT AS (a + 1), s INT AS (a * 2) STORED, "
        "z TEXT, KEY f ((a + 7)))"
    )
    db.changes()
    db.source("INSERT INTO t (id, h, a, z) VALUES (1, 2, 3, 'end')")
    assert db.changes() == [{"id": 1, "h": 2, "a": 3, "v": 4, "s": 6, "z": "end", "_op": "insert"}]


def test_partial_json_updates(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, other JSON, j JSON, v INT); INSERT INTO t VALUES "
        "(1, '[]', JSON_OBJECT('pad', REPEAT('x', 500), 'n', 1, 'a b', JSON_ARRAY(1, 2, 3), 'gone', 'soon'), 0)"
    )
    db.catch_up()
    db.source(
        "SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET j = JSON_SET(j, '$.n', 2), v = 9; "
        """UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$."a b"[1]', 'x', '$."a b"[9]', 4), '$.gone', '$."a b"[0]'); """
        "UPDATE t SET j = JSON_SET(j, '$.b', JSON_OBJECT('c', 1))"
    )
    file, _, *_ = db.mysql.sql("SHOW BINARY LOG STATUS")[0]
    assert "Update_rows_partial" in [event[2] for event in db.mysql.sql(f"SHOW BINLOG EVENTS IN '{file}'")]
    db.catch_up()
    db.assert_copied()
