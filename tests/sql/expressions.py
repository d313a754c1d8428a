"""Seeded expressions on which MySQL and Flink agree, and rows of edge values for them."""

import random

from tests.support.services import MySQL

TABLE = "id INT KEY, i INT, big BIGINT, n DECIMAL(9,2), s VARCHAR(20) COLLATE utf8mb4_0900_bin, d DATE, t DATETIME(3)"
VALUES = {
    "i": [-7, -4, -1, 1, 2, 3, 40],
    "big": [-(2**63) + 1, 2**53 + 1, 2**63 - 1, 0],
    "n": ["-2.50", "0.05", "2.00", "1.25", "9999999.99"],
    "s": ["", "13800138000", "北京市 朝阳", " a b ", "Köln"],
    "d": ["2024-01-31", "2024-02-29", "2023-12-31", "1969-12-31"],
    "t": ["2024-01-31 23:59:59.999", "2024-02-29 00:00:00", "1969-12-31 12:30:01.020"],
}
# By the type that each gives. A name in braces is any expression of that type.
FORMS = {
    "int": [
        "i",
        "CHAR_LENGTH({text})",
        "MOD({int}, 3)",
        "-({int})",
        "ABS({int})",
        "{int} + {int}",
        "GREATEST({int}, {int})",
        "LEAST({int}, 2)",
        "COALESCE({int}, 5)",
        "NULLIF({int}, 1)",
        "LOCATE('0', {text})",
        "MONTH({date})",
        "DAYOFWEEK({date})",
        "DAYOFYEAR({date})",
        "QUARTER({date})",
        "SECOND({time})",
        "CASE WHEN {test} THEN {int} ELSE 9 END",
    ],
    "number": [
        "n",
        "{number} + {int}",
        "n * 1.19",
        "ROUND({number}, 1)",
        "ROUND(n / 3, 4)",
        "FLOOR(n)",
        "CEIL(n)",
        "ABS({number})",
    ],
    "text": [
        "s",
        "SUBSTR({text}, i)",
        "SUBSTRING({text}, i, 2)",
        "LEFT({text}, i)",
        "RIGHT({text}, i)",
        "LPAD({text}, i, '*')",
        "RPAD({text}, i, 'ab')",
        "CONCAT({text}, '-', {text})",
        "CONCAT_WS('/', {text}, {text})",
        "UPPER({text})",
        "TRIM({text})",
        "REPLACE({text}, '0', '零')",
        "REVERSE({text})",
        "MD5({text})",
        "CAST(big AS CHAR(20))",
        "CAST(t AS CHAR(23))",
        "CAST({date} AS CHAR(7))",
        "CAST(-big AS CHAR(20))",
    ],
    "date": [
        "d",
        "d + INTERVAL '1' MONTH",
        "d - INTERVAL '1' YEAR",
        "{date} + INTERVAL '30' DAY",
        "CAST({time} AS DATE)",
    ],
    "time": ["t", "{time} + INTERVAL '36' HOUR", "{time} + INTERVAL '1' MONTH"],
    "test": [
        "{int} < {int}",
        "{number} >= {int}",
        "big > 9007199254740992",
        "{text} = {text}",
        "{text} LIKE '%0_'",
        "{date} < CAST({time} AS DATE)",
        "{time} BETWEEN '2024-01-31 00:00:00' AND '2024-02-29 00:00:00'",
        "{int} IN (1, -4, 40)",
        "NOT ({test})",
        "({test}) OR ({test})",
        "({int}) IS NULL",
    ],
}
ONLY_MYSQL = {
    "time": ["d - INTERVAL '1' SECOND"],
    "number": ["n / 3", "n / i"],
    "text": [
        "DATE_FORMAT({time}, '%H:%i:%s.%f %e %M %Y %W %r')",
        # Flink can't compile these with a length that is a BIGINT.
        "LEFT({text}, {int})",
        "RIGHT({text}, {int})",
        "LPAD({text}, {int}, '*')",
    ],
    "test": [
        "d < '2024-01-31 23:59:59'",
        "d >= 20240201",
        "d IN ('2024-01-31 00:00:01', '2024-02-29')",
        "n = '2.0'",
        "{date} < {time}",
    ],
}


def fill(mysql: MySQL, table: str, seed: int) -> None:
    rng = random.Random(seed)
    mysql.sql(f"CREATE TABLE {table} ({TABLE})")
    for key in range(40):
        row = [rng.choice([*values, *values, None]) for values in VALUES.values()]
        mysql.sql(f"INSERT INTO {table} VALUES ({key}{', %s' * len(row)})", row)


def expressions(seed: int, more: dict[str, list[str]]) -> list[tuple[str, str]]:
    """Each form once, with its type."""
    rng = random.Random(seed)

    def complete(form: str, depth: int) -> str:
        while "{" in form:
            kind = form[form.index("{") + 1 : form.index("}")]
            inner = rng.choice(FORMS[kind]) if depth else FORMS[kind][0]
            form = form.replace(f"{{{kind}}}", f"({complete(inner, max(depth - 1, 0))})", 1)
        return form

    return [(kind, complete(form, 1)) for kind in FORMS for form in FORMS[kind] + more.get(kind, [])]
