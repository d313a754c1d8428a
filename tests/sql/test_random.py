"""Random queries over a random stream of changes, through kills. DuckDB answers them on the final table."""

import random
import signal
from decimal import Decimal

import duckdb
import pytest

from tests.cdc.conftest import Followed
from tests.support.failures import OFTEN, checkpoint, while_running

QUERIES = 12
TABLE = "t (id INT PRIMARY KEY, g VARCHAR(9), n BIGINT, amount DECIMAL(10,2), ratio DOUBLE, day DATE)"


def number(rng, depth=2):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(["n", "n", "id", "amount", str(rng.randrange(1, 9)), "length(g)", "month(day)"])
    left, right = number(rng, depth - 1), number(rng, depth - 1)
    forms = [
        f"({left} + {right})",
        f"({left} - {right})",
        f"({left} * 3)",
        f"coalesce({left}, {right})",
        f"abs({left})",
    ]
    return rng.choice([*forms, f"CASE WHEN {condition(rng, depth - 1)} THEN {left} ELSE {right} END"])


def condition(rng, depth=2):
    simple = [f"{number(rng, depth)} {rng.choice(['<', '>=', '<>'])} {number(rng, 0)}", "n IS NULL", "n % 2 = 0"]
    simple += ["g IN ('a', 'é')", "g LIKE '%b%'", "day > DATE '2024-03-01'", "ratio BETWEEN 1 AND 9"]
    if depth == 0 or rng.random() < 0.5:
        return rng.choice(simple)
    left, right = condition(rng, depth - 1), condition(rng, depth - 1)
    return f"{rng.choice(['', 'NOT '])}({left} {rng.choice(['AND', 'OR'])} {right})"


def query(rng):
    where = f" WHERE {condition(rng)}" * (rng.random() < 0.7)
    if rng.random() < 0.4:
        return f"SELECT {rng.choice(['id', 'id', 'g'])}, {number(rng)} AS a, upper(g) || '!' AS b FROM input{where}"
    groups = rng.sample(
        ["coalesce(g, '')", "id % 7", "coalesce(n > 3, false)", "coalesce(year(day), 0)"], rng.randint(1, 2)
    )
    calls = ["count(*)", "count(n)", f"sum({number(rng)})", "sum(ratio)", "avg(n)", f"min({number(rng)})", "max(g)"]
    calls += ["min(day)", "count(DISTINCT n)", f"count(*) FILTER (WHERE {condition(rng, 0)})", "max(n) - min(n)"]
    columns = ", ".join(f"{value} AS c{index}" for index, value in enumerate(groups + rng.sample(calls, 4)))
    having = rng.choice(["", " HAVING count(*) % 2 = 0", " HAVING sum(n) > 40"])
    return f"SELECT {columns} FROM input{where} GROUP BY {', '.join(groups)}{having}"


def statement(rng):
    key, word = rng.randrange(150), rng.choice(["'a'", "'ab'", "'B'", "'é'", "NULL"])
    values = (
        f"{word}, {rng.choice([*range(-3, 12), 'NULL'])}, {rng.randrange(-999, 999) / 100}, {rng.randrange(99) / 8}"
    )
    day = f"'2023-11-01' + INTERVAL {rng.choice([*range(0, 200, 9), 'NULL'])} DAY"
    changes = [f"UPDATE t SET n = n + 1, g = {word} WHERE id % 31 = {key}", f"DELETE FROM t WHERE id = {key}"]
    changes += [f"UPDATE IGNORE t SET id = {rng.randrange(150)} WHERE id = {key}"]
    return rng.choice([*changes, *[f"REPLACE INTO t VALUES ({key}, {values}, {day})"] * 2])


def comparable(rows):
    def plain(value):
        return round(float(value), 9) + 0.0 if isinstance(value, int | float | Decimal) else value

    return sorted((tuple(map(plain, row)) for row in rows), key=repr)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_targets_equal_duckdbs_answers(weir, mysql, src, dst, pg, seed):
    rng, db = random.Random(seed), Followed(weir, mysql, src, dst)
    db.source(f"CREATE TABLE {TABLE}; " + ";".join(statement(rng) for _ in range(200)))
    queries = {f"q{index}": query(rng) for index in range(QUERIES)}
    stages = {
        "source": {"connector": "mysql", "url": f"{mysql.url}/{src}", "mode": "cdc", "consistency": "exact"},
        "transform": [
            {"name": name, "input": "source", "connector": "sql", "query": text} for name, text in queries.items()
        ],
        "sink": [pg.stage(input=name, table=name) for name in queries],
    }
    for turn in range(5):
        # Rare checkpoints leave the targets far ahead of the state.
        job = weir.job(**stages, parallelism=1 + turn % 2, checkpoint=OFTEN if turn % 2 else {"interval": "1h"})
        holder, process = checkpoint(weir).get("holder"), weir.start("run", job)
        while_running(process, lambda old=holder: checkpoint(weir).get("holder") not in (None, old), "it has begun")
        db.source(";".join(f"{statement(rng)}; DO SLEEP(0.01)" for _ in range(100)))
        assert process.popen.poll() is None, process.stderr
        process.stop(signal.SIGKILL)
    weir.run(job, "--until-caught-up")

    oracle = duckdb.connect()
    oracle.execute(f"CREATE TABLE {TABLE.replace('t (', 'input (')}")
    oracle.executemany("INSERT INTO input VALUES (?, ?, ?, ?, ?, ?)", db.source("SELECT * FROM t"))
    answers = {name: oracle.execute(text).fetchall() for name, text in queries.items()}
    assert sum(map(bool, answers.values())) > QUERIES / 2
    for name, text in queries.items():
        assert comparable(pg.sql(f"TABLE {name}")) == comparable(answers[name]), text
