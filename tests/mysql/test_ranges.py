"""The source reads the chosen tables, columns and rows, and each row once."""

import pytest

from tests.support.mysql_jobs import Databases, numbers, quote, server_setting

WORDS = "ELT(i MOD 10 + 1, '0a', '9z', 'apple', 'Berry', 'cedar', 'Zinc', 'éclair', '_x', 'it''s', 'b\\\\')"
HANZI = "CONCAT(ELT(i MOD 5 + 1, '水', '表', '一', 'a', 'Z'), i)"


def keyed(kind, value):
    return f"k {kind} NOT NULL, PRIMARY KEY (k)", value


# Columns and indexes, and the values for each i from 1 to 60.
KEYS = {
    "integer": keyed("INT", "i - 30"),
    "sparse": keyed("BIGINT", "CASE i WHEN 1 THEN -9223372036854775808 WHEN 2 THEN 9223372036854775807 ELSE i END"),
    "doubling": keyed("BIGINT", "1 << i"),
    "unsigned": keyed("BIGINT UNSIGNED", "IF(i < 20, i - 1, 18446744073709551615 - (60 - i))"),
    "zerofill": keyed("INT(8) ZEROFILL", "i * 7"),
    **{
        collation: keyed(f"VARCHAR(12) COLLATE {collation}", f"CONCAT({WORDS}, i)")
        for collation in [
            "utf8mb4_general_ci",
            "utf8mb4_0900_ai_ci",
            "utf8mb4_bin",
            "utf8mb4_0900_as_cs",
            "utf8mb3_czech_ci",
            "latin1_swedish_ci",
            "latin1_bin",
            "utf16_unicode_ci",
            "ucs2_general_ci",
            "utf32_bin",
        ]
    },
    **{name: keyed(f"VARCHAR(12) CHARSET {name}", HANZI) for name in ("gbk", "sjis", "big5", "gb18030")},
    "spaces": keyed("VARCHAR(70) COLLATE utf8mb4_0900_bin", "REPEAT(' ', i - 1)"),
    "below_space": keyed("CHAR(70) COLLATE utf8mb4_bin", r"CONCAT('a', REPEAT('\t', i - 1))"),
    "digits": keyed("VARCHAR(30)", "CONCAT('900719925474099300', i)"),
    "composite": ("a INT, b VARCHAR(9), c DATE, PRIMARY KEY (a, b, c)", f"i MOD 2, {WORDS}, FROM_DAYS(730000 + i)"),
    "descending": ("k INT, PRIMARY KEY (k DESC)", "i"),
    "mixed_directions": ("a INT, b INT, PRIMARY KEY (a, b DESC)", "i MOD 3, i"),
    "descending_first": ("a VARCHAR(9), b INT, PRIMARY KEY (a DESC, b)", f"{WORDS}, i"),
    "enum": ("e ENUM('z','3','a','1'), n INT, PRIMARY KEY (e, n)", "i MOD 5, i"),
    "enum_last": ("n INT, e ENUM('z','3','a','1'), PRIMARY KEY (n, e DESC)", "i DIV 4, i MOD 4 + 1"),
    "set": keyed("SET('f','e','d','c','b','a')", "i"),
    "bit": keyed("BIT(64)", "i << 58"),
    "decimal": keyed("DECIMAL(40,20)", "(i - 30) * 0.00000000000000000001 + SIGN(i - 30) * 10000000000000000000.0"),
    "float": keyed("FLOAT", "(i - 30) / 10"),
    "float_digits": keyed("FLOAT(6,2)", "(i - 30) / 10"),
    "double": keyed("DOUBLE", "POW(-1.1, i * 50)"),
    "binary": keyed("BINARY(16)", "UNHEX(LEFT(SHA2(i, 256), 32))"),
    "varbinary": keyed("VARBINARY(70)", "REPEAT(IF(i MOD 2, x'00', x'ff'), i - 1)"),
    "date": keyed("DATE", "IF(i < 13, CONCAT(IF(i = 1, '0000-', '2020-'), i - 1, '-00'), FROM_DAYS(737800 + i * 5))"),
    "datetime": keyed("DATETIME(6)", "'2024-01-01' + INTERVAL i - 30 MICROSECOND"),
    "timestamp": keyed("TIMESTAMP", "IF(i = 1, '0000-00-00', FROM_UNIXTIME(i * 1800))"),
    "time": keyed("TIME(2)", "SEC_TO_TIME(POW(i - 30, 3) * 100.25)"),
    "year": keyed("YEAR", "IF(i = 1, 0, 1900 + i * 4)"),
    "prefix": ("k TEXT, PRIMARY KEY (k(8))", "LEFT(SHA2(i, 256), 32)"),
    "unique_not_null": ("k VARCHAR(40) NOT NULL, UNIQUE KEY (k)", "LEFT(SHA2(i, 256), 32)"),
    "unique_nullable": ("k INT, UNIQUE KEY (k)", "IF(i MOD 2, i, NULL)"),
    "none": ("k INT", "i MOD 7"),
}
ODD_NAMES = [
    "it's",
    'say "hi"',
    "back`tick",
    "two words",
    "a.b",
    "a:b",
    ":name",
    "why?",
    "订单",
    "select",
    "a\\b",
    "%_",
]


@pytest.fixture
def db(weir, mysql, src, dst):
    return Databases(weir, mysql, src, dst)


@pytest.fixture
def shop(db):
    db.source(
        "CREATE TABLE orders (id INT PRIMARY KEY, item VARCHAR(9), n INT); CREATE TABLE orders_old LIKE orders; "
        "CREATE TABLE users LIKE orders; INSERT INTO orders VALUES (1, 'a?', 5), (2, ':b', 6), (3, 'c', 7); "
        "INSERT INTO users SELECT * FROM orders; CREATE VIEW orders_view AS SELECT id, n * 2 AS twice FROM orders"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "split_rows, throttle",
    [(1, None), (7, None), (None, {"rows_per_second": 600}), (25, {"rows_per_second": 600})],
    ids=["single-rows", "small-ranges", "small-pages", "small-ranges-and-pages"],
)
def test_each_row_is_read_once_under_any_key(db, split_rows, throttle):
    for name, (columns, values) in KEYS.items():
        db.source(f"CREATE TABLE `{name}` (tag TEXT, {columns})")
        db.source(f"INSERT INTO `{name}` SELECT CONCAT('{name} ', i), {values} FROM {numbers(60)}")
    tags = [row["tag"] for row in db.printed({"split_rows": split_rows}, throttle=throttle, parallelism=4)]
    assert sorted(tags) == sorted(f"{name} {i}" for name in KEYS for i in range(1, 61))


@pytest.mark.slow
def test_a_table_under_any_key_reaches_mysql(db):
    for name, (columns, values) in KEYS.items():
        db.source(f"CREATE TABLE `{name}` ({columns}); INSERT INTO `{name}` SELECT {values} FROM {numbers(60)}")
    # The ENUM's error value is rejected, which a test of values shows.
    db.source("DELETE FROM `enum` WHERE e = 0")
    db.copy({"split_rows": 20})
    db.assert_copied()


@pytest.mark.parametrize("ids", [[], [1], [*range(1, 10), 2**63 - 1]], ids=["empty", "one", "largest"])
def test_no_row_is_lost_at_a_range_end(db, ids):
    db.source("CREATE TABLE t (id BIGINT PRIMARY KEY)" + "".join(f"; INSERT INTO t VALUES ({i})" for i in ids))
    assert sorted(row["id"] for row in db.printed({"split_rows": 3}, parallelism=3)) == ids


def test_a_composite_key_is_cut_within_its_first_column(db):
    db.source(f"CREATE TABLE t (tenant INT, n INT, PRIMARY KEY (tenant, n)) SELECT 1 tenant, i n FROM {numbers(10000)}")
    db.mysql.sql("TRUNCATE mysql.slow_log")
    with (
        server_setting(db.mysql, "log_output", "TABLE"),
        server_setting(db.mysql, "long_query_time", 0),
        server_setting(db.mysql, "slow_query_log", 1),
    ):
        rows = db.printed({"split_rows": 100})
    assert sorted(row["n"] for row in rows) == list(range(1, 10001))
    [(largest,)] = db.mysql.sql("SELECT MAX(rows_sent) FROM mysql.slow_log WHERE sql_text LIKE '%tenant%'")
    assert 0 < largest <= 200


@pytest.mark.slow
@pytest.mark.parametrize("index", ["", ", KEY (s)"], ids=["plain", "indexed"])
def test_split_by_keeps_nulls_and_duplicates(db, index):
    values = {
        "INT": "i MOD 12 - 7",
        "BIGINT UNSIGNED": "18446744073709551615 - i",
        "DOUBLE": "i / 7",
        "DECIMAL(9,3)": "i / 7",
        "DATE NOT NULL": "FROM_DAYS(730000 + i)",
        "DATETIME": "IF(i MOD 3, FROM_DAYS(730000 + i), '0000-00-00')",
        "VARCHAR(9)": WORDS,
        "CHAR(1)": "NULL",
    }
    for table, (kind, value) in enumerate(values.items()):
        db.source(f"CREATE TABLE t{table} (s {kind}{index})")
        db.source(f"INSERT INTO t{table} SELECT IF(i MOD 5, {value}, NULL) FROM {numbers(60)}; ANALYZE TABLE t{table}")
    db.copy({"split_by": "s", "split_rows": 5}, parallelism=3)
    db.assert_copied()


@pytest.mark.parametrize(
    "tables, exclude, expected",
    [
        (None, None, ["orders", "orders_old", "users"]),
        (["{}.ord*"], None, ["orders", "orders_old"]),
        (["{}.*"], ["*.*_old"], ["orders", "users"]),
        (["user?", "users", "{}.users"], None, ["users"]),
        (["{}.orders_view"], None, ["orders_view"]),
    ],
)
def test_globs_choose_base_tables_and_a_view_is_named(db, shop, tables, exclude, expected):
    db.copy({"tables": tables and [pattern.format(db.src) for pattern in tables], "exclude": exclude})
    assert db.tables(db.dst) == expected
    db.assert_copied(*expected)


def test_columns_where_and_overrides(db, shop):
    overrides = [{"tables": ["users"], "columns": ["id"], "where": "id = 3"}, {"tables": ["u*"], "where": "FALSE"}]
    condition = "item = 'a?' OR item = ':b' -- why?"
    db.copy({"columns": ["n", "id"], "where": condition, "split_rows": 1, "override": overrides})
    assert db.target("SELECT * FROM orders ORDER BY id") == [(5, 1), (6, 2)]
    assert db.target("SELECT * FROM users") == [(3,)]


def test_columns_without_the_key_keep_equal_rows(db):
    db.source(f"CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b)) SELECT 1 a, i b FROM {numbers(9)}")
    db.copy({"columns": ["a"], "split_rows": 2})
    assert db.target("SELECT * FROM t") == [(1,)] * 9


@pytest.mark.parametrize("ending", ["", ";\n", " -- why?", " ORDER BY 1 LIMIT 9"])
def test_a_query_with_a_key(db, shop, ending):
    query = "SELECT o.id, CONCAT(u.item, '?') AS label, o.n / 4 AS part FROM orders o JOIN users u USING (id)"
    db.copy({"query": query + ending, "table": "joined", "key": ["id"], "split_by": "id", "split_rows": 1})
    assert db.target("SELECT * FROM joined ORDER BY id") == [(1, "a??", 1.25), (2, ":b?", 1.5), (3, "c?", 1.75)]
    assert [index[4] for index in db.target("SHOW INDEX FROM joined")] == ["id"]


def test_a_query_of_computed_values(db, shop):
    query = "SELECT SUM(n) a, AVG(n) b, NULL c, GROUP_CONCAT(item) d, 1 = 1 e, -0.5 f, MAX(n) * 1e0 g FROM orders"
    db.copy({"query": query})
    assert db.target("SELECT * FROM query") == db.source(query)


def test_a_view_gets_a_key(db, shop):
    db.copy({"tables": ["orders_view"], "key": ["id"]})
    db.assert_copied("orders_view")
    assert [index[4] for index in db.target("SHOW INDEX FROM orders_view")] == ["id"]


@pytest.mark.parametrize(
    "source, named",
    [
        ({"tables": ["ordrs"]}, "ordrs"),
        ({"exclude": ["usrs"]}, "usrs"),
        ({"columns": ["id", "itme"]}, "itme"),
        ({"columns": ["id", "id"]}, "id"),
        ({"columns": []}, "column"),
        ({"key": ["nope"]}, "nope"),
        ({"key": ["item"], "columns": ["id"]}, "item"),
        ({"split_by": "nope"}, "nope"),
        ({"where": "nope > 1"}, "nope"),
        ({"where": "id = ?"}, "placeholder"),
        ({"override": [{"tables": ["nope"], "where": "TRUE"}]}, "nope"),
        ({"query": "SELECT * FROM nope"}, "nope"),
        ({"query": "SELECT id, id FROM orders"}, "id"),
        ({"query": "DELETE FROM orders"}, "query"),
        ({"query": "SELECT 1", "tables": ["orders"]}, "tables"),
        ({"table": "orders"}, "tables"),
    ],
    ids=str,
)
def test_a_wrong_option_is_named_before_anything_is_written(db, shop, source, named):
    assert named in db.refusal(source)
    assert db.tables(db.dst) == []
    assert db.source("SELECT COUNT(*) FROM orders") == [(3,)]


@pytest.mark.slow
@pytest.mark.parametrize("local_infile", [0, 1])
def test_odd_names_of_tables_columns_and_indexes(db, local_infile):
    for name in map(quote, ODD_NAMES):
        db.source(f"CREATE TABLE {name} ({name} VARCHAR(9) PRIMARY KEY, v INT, KEY {name} (v, {name}))")
        db.source(f"INSERT INTO {name} SELECT i, i FROM {numbers(400)}")
    with server_setting(db.mysql, "local_infile", local_infile):
        db.copy({"split_rows": 300})
    db.assert_copied()
    for name in map(quote, ODD_NAMES):
        assert db.target(f"SHOW CREATE TABLE {name}") == db.source(f"SHOW CREATE TABLE {name}")


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_name_is_spelled_as_it_is(db, name):
    database = f"{db.src} {name}"
    table = f"{quote(database)}.{quote(name)}"
    db.mysql.sql(f"CREATE DATABASE {quote(database)}; CREATE TABLE {table} ({quote(name)} INT PRIMARY KEY, v INT)")
    db.mysql.sql(f"INSERT INTO {table} VALUES (1, 2)")
    source = {"url": db.mysql.url, "tables": [f"{database}.{name}"], "columns": [name]}
    db.copy(source, {"table": "{database}_copy.{table}"})
    assert db.mysql.sql(f"SELECT * FROM {quote(database + '_copy')}.{quote(name)}") == [(1,)]
