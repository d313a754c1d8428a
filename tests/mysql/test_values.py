"""Every MySQL type keeps its exact value."""

import base64
import json
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow.parquet
import pytest

from tests.support.mysql_jobs import Databases, numbers, rejects, server_setting

POINT = bytes.fromhex("110F0000 0101000000 0000000000000840 0000000000001040")
TEXTS = ["''", "'żółw🐢'", r"'a\tb\nc\rd\\e\0f\Z'", r"'\\N'", "'NULL'", "' pad '", "'''\"`?'", r"'end\\'"]
BYTES = ["''", "x'00'", "x'ff5c4e090a00'", "'Ab'"]
DOCUMENTS = [
    "'null'",
    "'\"text\"'",
    "'[]'",
    "'1.0'",
    r"""'{"k": "żółw🐢", "a.b\\"c": [1, 2.5, true, null, "\\u0000\\n\\\\"]}'""",
    "'[18446744073709551615, -9223372036854775808, 1e308, 5e-324, -0.0]'",
]
EDGES = {
    **{
        f"{name}{sign}": values
        for name, bits in {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}.items()
        for sign, values in {"": [-(2 ** (bits - 1)), -5, 2 ** (bits - 1) - 1], " UNSIGNED": [0, 2**bits - 1]}.items()
    },
    "TINYINT(1)": [0, 1, 7, -3],
    "INT(6) ZEROFILL": [7, 4000000000],
    "DECIMAL(11,2)": ["987654321.01", "-0.01", 0],
    "DECIMAL(8,2) ZEROFILL": ["1.5", 0],
    "DECIMAL(38,10)": ["-1234567890123456789012345678.0000000001"],
    "DECIMAL(65,0)": ["9" * 65, "-" + "9" * 65],
    "DECIMAL(65,30)": ["9" * 35 + "." + "9" * 30],
    "DECIMAL(30,30)": ["-0." + "0" * 29 + "1"],
    "FLOAT": ["0.1", "16777215", "3.402823466e38", "1.4e-45", "-0e0"],
    "FLOAT(7,3)": ["1234.567", "-9999.999"],
    "DOUBLE": ["0.1e0 + 0.2e0", "1.7976931348623157e308", "5e-324", "-0e0"],
    "DOUBLE(20,5)": ["123456789012.12345"],
    "BIT(1)": [0, 1],
    "BIT(12)": [2563],
    "BIT(64)": ["x'8000000000000001'", "x'3132333435363738'"],
    "YEAR": [0, 1901, 2155],
    "DATE": ["'0000-00-00'", "'2021-04-00'", "'0000-01-01'", "'0001-01-01'", "'1582-10-10'", "'9999-12-31'"],
    "DATETIME": ["'0000-00-00'", "'2021-00-00 10:11:12'", "'2023-03-26 02:30:00'", "'1969-12-31 23:59:59'"],
    "DATETIME(6)": ["'1000-01-01 00:00:00.000001'", "'9999-12-31 23:59:59.999999'"],
    "TIMESTAMP": ["'0000-00-00'", "'1970-01-01 00:00:01'"],
    "TIMESTAMP(3)": ["'2038-01-19 03:14:07.999'"],
    "TIME": ["'100:15:00'", "'838:59:59'", "'-838:59:59'", "'00:00:00'"],
    "TIME(2)": ["'-00:00:00.25'"],
    "TIME(6)": ["'-838:59:58.999999'", "'-01:02:03.0004'"],
    **dict.fromkeys(["CHAR(20)", "VARCHAR(20)", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"], TEXTS),
    **dict.fromkeys(["BINARY(8)", "VARBINARY(8)", "TINYBLOB", "BLOB", "MEDIUMBLOB", "LONGBLOB"], BYTES),
    **{f"VARCHAR(9) CHARSET {name}": ["'水坝'"] for name in ("gbk", "gb18030", "ucs2", "utf16", "utf32", "utf8mb3")},
    "VARCHAR(9) CHARSET latin1": ["'é€'", "x'818d'"],
    "VARCHAR(9) CHARSET sjis": ["'表ソ'"],
    "CHAR(0)": ["''"],
    r"ENUM('oak','elm','2','it''s','a,b','c\\d','水','')": [1, 2, 3, 4, 5, 6, 7, 8],
    "ENUM('3','2','1')": [1, 3],
    "SET('r','w','x','1')": ["'r,x'", "''", 8, 15],
    "JSON": DOCUMENTS,
    "POINT": ["ST_GeomFromText('POINT(3 4)', 3857)"],
    "POINT SRID 4326": ["ST_GeomFromText('POINT(50 120)', 4326)"],
    "GEOMETRY": ["ST_GeomFromText('POLYGON((0 0,1 0,1 1,0 0))')", "ST_GeomFromText('GEOMETRYCOLLECTION EMPTY')"],
    "MULTILINESTRING": ["ST_GeomFromText('MULTILINESTRING((0 0,1 1))')"],
}
# A type, a literal, its value in Parquet, and its value in JSON.
TYPED = [
    ("TINYINT UNSIGNED", "255", 255, 255),
    ("MEDIUMINT UNSIGNED", "16777215", 16777215, 16777215),
    ("MEDIUMINT", "-5", -5, -5),
    ("BIGINT UNSIGNED", "18446744073709551615", 2**64 - 1, 2**64 - 1),
    ("BIGINT", "-9223372036854775808", -(2**63), -(2**63)),
    ("TINYINT(1)", "7", 7, 7),
    ("BIT(1)", "1", 1, 1),
    ("BIT(12)", "b'101000000011'", 2563, 2563),
    ("BIT(64)", "x'8000000000000001'", 2**63 + 1, 2**63 + 1),
    ("YEAR", "0", 0, 0),
    ("YEAR", "2155", 2155, 2155),
    *[
        (kind, text, Decimal(text), Decimal(text))
        for kind, text in [
            ("DECIMAL(11,2)", "987654321.01"),
            ("DECIMAL(38,10)", "-1234567890123456789012345678.0000000001"),
            ("DECIMAL(65,0)", "9" * 65),
        ]
    ],
    ("FLOAT", "16777215", 16777215.0, 16777215),
    ("DOUBLE", "0.1e0 + 0.2e0", 0.1 + 0.2, Decimal("0.30000000000000004")),
    ("DATE", "'1987-04-12'", date(1987, 4, 12), "1987-04-12"),
    ("DATE", "'1582-10-10'", date(1582, 10, 10), "1582-10-10"),
    ("TIME", "'100:15:00'", timedelta(hours=100, minutes=15), "100:15:00"),
    ("TIME(2)", "'-00:00:00.25'", timedelta(seconds=-0.25), "-00:00:00.25"),
    ("TIME(6)", "'-838:59:58.999999'", -timedelta(hours=839, microseconds=-1000001), "-838:59:58.999999"),
    ("ENUM('oak','elm','2')", "'2'", "2", "2"),
    ("SET('r','w','x')", "'x,r'", "r,x", "r,x"),
    ("VARCHAR(9) CHARSET gbk", "'水坝'", "水坝", "水坝"),
    ("VARCHAR(9) CHARSET ucs2", "'水坝'", "水坝", "水坝"),
    ("VARCHAR(9) COLLATE utf8mb4_bin", "'Ab🐢'", "Ab🐢", "Ab🐢"),
    ("VARBINARY(9)", "'Ab'", b"Ab", "QWI="),
    ("POINT", "ST_GeomFromText('POINT(3 4)', 3857)", POINT, base64.b64encode(POINT).decode()),
    ("JSON", """'{"k": "żółw🐢"}'""", '{"k": "żółw🐢"}', {"k": "żółw🐢"}),
]
OPAQUE = "JSON_OBJECT('p', 19.90, 'd', DATE '2024-02-29', 'n', 18446744073709551615)"


@pytest.fixture
def db(weir, mysql, src, dst):
    return Databases(weir, mysql, src, dst)


@pytest.fixture(params=[0, 1], ids=["insert", "load"])
def local_infile(request, mysql):
    with server_setting(mysql, "local_infile", request.param):
        yield request.param


def loads(mysql):
    return int(mysql.sql("SHOW GLOBAL STATUS LIKE 'Com_load'")[0][1])


def fill(db, table, columns, rows):
    """`columns` holds a type and its literals, which are repeated to fill the rows."""
    definitions = ", ".join(f"c{index} {kind} NULL" for index, (kind, _) in enumerate(columns))
    tuples = (f"({row}, {', '.join(str(values[row % len(values)]) for _, values in columns)})" for row in range(rows))
    db.source(
        f"CREATE TABLE {table} (id INT PRIMARY KEY, {definitions}); INSERT INTO {table} VALUES {','.join(tuples)}"
    )


def to_parquet(db, source=None, **keys):
    result = db.copy(source, {"connector": "files", "url": "out", "format": "parquet"}, **keys)
    files = sorted((db.weir.folder / "out").rglob("*.parquet"))
    return result, [row for file in files for row in pyarrow.parquet.ParquetFile(file).read().to_pylist()]


def test_every_type_reaches_mysql(db, local_infile):
    # A table for each family, since one type that LOAD DATA can't carry would keep the others from it.
    families = {}
    for kind, values in EDGES.items():
        family = next((name for name in ("INT(", "CHAR", "TEXT", "BLOB", "TIME") if name in kind), kind[:3])
        families.setdefault(family.strip("("), []).append((kind, [*values, "NULL"]))
    for family, columns in families.items():
        fill(db, f"t_{family}", columns, 600)
    before = loads(db.mysql)
    db.copy(parallelism=1)
    db.assert_copied()
    assert (loads(db.mysql) > before) == bool(local_infile)


def test_every_type_passes_through_a_query(db):
    fill(db, "t", [(kind, values) for kind, values in EDGES.items() if "SRID" not in kind], 8)
    through_table = db.printed()
    job = db.job({"query": "SELECT * FROM t"}, {"connector": "print"})
    assert sorted(db.weir.run(job, "--fresh").rows, key=repr) == sorted(through_table, key=repr)


def test_every_type_reaches_parquet(db):
    fill(db, "t", [(kind, [literal, "NULL"]) for kind, literal, _, _ in TYPED], 2)
    _, rows = to_parquet(db)
    expected = [[0, *(value for _, _, value, _ in TYPED)], [1] + [None] * len(TYPED)]
    assert sorted(list(row.values()) for row in rows) == expected


def test_every_type_is_printed(db):
    fill(db, "t", [(kind, [literal]) for kind, literal, _, _ in TYPED], 1)
    row = json.loads(db.copy(sink={"connector": "print"}).stdout, parse_float=Decimal)
    assert list(row.values()) == [0, *(value for _, _, _, value in TYPED)]


def test_json_keeps_decimals_dates_and_an_empty_value(db, local_infile):
    db.source(f"CREATE TABLE t (id INT PRIMARY KEY, j JSON NOT NULL); INSERT t SELECT i, {OPAQUE} FROM {numbers(600)}")
    db.source("INSERT INTO t (id) VALUES (0)")
    db.copy(parallelism=1)
    db.assert_copied()
    assert db.target("SELECT j FROM t WHERE id < 2 ORDER BY id") == [
        ("null",),
        ('{"d": "2024-02-29", "n": 18446744073709551615, "p": 19.90}',),
    ]


@pytest.mark.parametrize("zone", ["America/Denver", "Europe/Berlin", "Asia/Shanghai"])
def test_no_time_zone_shifts_a_value(db, zone):
    db.source(
        "SET time_zone = '+08:00'; CREATE TABLE t (a TIMESTAMP, b DATETIME, c DATE); "
        "INSERT INTO t VALUES ('2024-03-01 08:00:00', '2023-03-26 02:30:00', '1987-04-12')"
    )
    sinks = [
        {"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}"},
        {"connector": "files", "url": "out", "format": "parquet"},
        {"connector": "print"},
    ]
    job = db.weir.job(source={"connector": "mysql", "url": f"{db.mysql.url}/{db.src}"}, sink=sinks)
    with server_setting(db.mysql, "time_zone", "+08:00"):
        [printed] = db.weir.run(job, env={"TZ": zone}).rows
    expected = {"a": datetime(2024, 3, 1, tzinfo=UTC), "b": datetime(2023, 3, 26, 2, 30), "c": date(1987, 4, 12)}
    assert {name: type(expected[name]).fromisoformat(text) for name, text in printed.items()} == expected
    [file] = (db.weir.folder / "out").rglob("*.parquet")
    assert pyarrow.parquet.ParquetFile(file).read().to_pylist() == [expected]
    db.assert_copied()


@pytest.mark.parametrize(
    "mode", ["ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH", "TRADITIONAL", ""], ids=["ansi", "strict", "lax"]
)
def test_the_servers_sql_mode_changes_no_value(db, mode, local_infile):
    fill(db, "t", [("CHAR(20)", TEXTS), ("TEXT", TEXTS), ("DATE", EDGES["DATE"])], 600)
    with server_setting(db.mysql, "sql_mode", mode):
        db.copy(parallelism=1)
    db.assert_copied()


def test_dates_that_only_a_lax_server_takes_reach_mysql(db):
    db.source("SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t (d DATE); INSERT INTO t VALUES ('2023-02-31')")
    db.copy()
    db.assert_copied()


def test_an_enums_error_value_is_never_changed_in_silence(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a','b')); INSERT INTO t VALUES (1, 'a'), (2, 'wrong')")
    rejected = db.copy(errors={"max_rows": 1}).summary["rows_rejected"]
    assert db.target("SELECT id, e + 0 FROM t ORDER BY id") == [(1, 1), (2, 0)][: 2 - rejected]


def test_enum_labels_beyond_three_bytes_survive(db):
    db.source("CREATE TABLE t (e ENUM('🐢','🐇'), s SET('🐢','x')); INSERT INTO t VALUES (1, 1), (2, 3)")
    db.copy()
    # The server tells no such label, so the target's columns are text.
    assert db.target("TABLE t") == [("🐢", "🐢"), ("🐇", "🐢,x")]


def random_float(rng, code):
    while True:
        [value] = struct.unpack(code, rng.randbytes(struct.calcsize(code)))
        if value - value == 0:
            return value


def random_text(rng):
    return "".join(rng.choices("ab \t\n\r\\'\"\0N,?%é水🐢\u2028", k=rng.randrange(12)))


def random_document(rng, depth=0):
    makers = [
        lambda: random_float(rng, "d"),
        lambda: rng.uniform(-1000, 1000),
        lambda: rng.randrange(-(2**63), 2**64),
        lambda: random_text(rng),
        lambda: rng.choice([None, True, False]),
        lambda: [random_document(rng, depth + 1) for _ in range(rng.randrange(4))],
        lambda: {random_text(rng): random_document(rng, depth + 1) for _ in range(rng.randrange(4))},
    ]
    return rng.choice(makers if depth < 3 else makers[:5])()


def random_column(rng):
    """A type, and a maker of its literals."""
    bits, digits, precision = rng.randint(1, 64), rng.randint(0, 6), rng.randint(1, 65)
    scale = rng.randint(0, min(30, precision))

    def text(value):
        return f"_utf8mb4 x'{value.encode().hex()}'"

    def decimal():
        figures = "".join(rng.choices("0123456789", k=rng.randint(1, precision))).zfill(scale + 1)
        return f"'{rng.choice('+-')}{figures[: len(figures) - scale]}.{figures[len(figures) - scale :]}'"

    def moment(year, years):
        return f"'{datetime(year, 1, 2) + timedelta(microseconds=rng.randrange(years * 365 * 86400 * 10**6))}'"

    return rng.choice(
        [
            ("BIGINT", lambda: rng.getrandbits(bits) - 2 ** (bits - 1)),
            ("BIGINT UNSIGNED", lambda: rng.getrandbits(64)),
            (f"BIT({bits})", lambda: rng.getrandbits(bits)),
            (f"DECIMAL({precision},{scale})", decimal),
            ("FLOAT", lambda: f"{random_float(rng, 'f'):.17e}"),
            ("DOUBLE", lambda: f"{random_float(rng, 'd'):.17e}"),
            (f"FLOAT(12,{digits})", lambda: rng.uniform(-1e5, 1e5)),
            (f"DOUBLE(25,{digits})", lambda: rng.uniform(-1e15, 1e15)),
            ("DATE", lambda: moment(1, 9990)),
            (f"DATETIME({digits})", lambda: moment(1, 9990)),
            (f"TIMESTAMP({digits})", lambda: moment(1970, 67)),
            (f"TIME({digits})", lambda: f"SEC_TO_TIME({rng.uniform(-1, 1) * 10 ** rng.randint(0, 6):.6f})"),
            (rng.choice(["CHAR(12)", "VARCHAR(12)", "TEXT CHARSET utf16"]), lambda: text(random_text(rng))),
            (rng.choice(["BINARY(9)", "BLOB"]), lambda: f"x'{rng.randbytes(rng.randrange(10)).hex()}'"),
            ("SET('a','b','c','1')", lambda: rng.randrange(16)),
            ("JSON", lambda: text(json.dumps(random_document(rng)))),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_random_tables_reach_mysql(db, seed, local_infile):
    rng = random.Random(seed + 100 * local_infile)
    for table in range(12):
        makers = [random_column(rng) for _ in range(rng.randint(1, 5))]
        columns = [(kind, [make() if rng.random() > 0.1 else "NULL" for _ in range(400)]) for kind, make in makers]
        fill(db, f"t{table}", columns, 400)
    db.copy(parallelism=1)
    db.assert_copied()


def test_doubles_inside_json_keep_every_bit(db, local_infile):
    # The server's JSON parser rounds some doubles wrongly, so these are put in without it.
    rng = random.Random(3)
    doubles = [f"{value:.17e}" for _ in range(300) for value in (random_float(rng, "d"), rng.random())]
    documents = [f"JSON_OBJECT('a \"b', JSON_ARRAY(1, {double}), '', {double})" for double in doubles]
    fill(db, "t", [("JSON", documents), ("JSON", [f"CAST({double} AS JSON)" for double in doubles])], 600)
    db.copy(parallelism=1)
    db.assert_copied()


@pytest.fixture
def zero_dates(db):
    db.source(
        "CREATE TABLE t (id INT PRIMARY KEY, a TIMESTAMP NULL, b DATETIME NOT NULL, c DATE); INSERT INTO t VALUES "
        "(1, '0000-00-00', '0000-00-00', '2021-04-00'), (2, NULL, '2024-01-01', '2024-01-01')"
    )


def test_zero_dates_are_kept_in_text(db, zero_dates):
    row = min(db.printed(), key=lambda row: row["id"])
    assert [row[name][:10] for name in "abc"] == ["0000-00-00", "0000-00-00", "2021-04-00"]


def test_a_zero_date_stops_a_copy_to_parquet_and_names_the_way_out(db, zero_dates):
    assert "zero_dates" in db.refusal(sink={"connector": "files", "url": "out", "format": "parquet"})


@pytest.mark.parametrize("mode", ["keep", "reject"])
def test_a_zero_date_rejects_only_its_row_in_parquet(db, zero_dates, mode):
    result, rows = to_parquet(db, {"zero_dates": mode}, errors={"max_rows": 1})
    assert [row["id"] for row in rows] == [2]
    assert [reject["column"] for reject in rejects(result)] == ["a"]


def test_zero_dates_become_null_and_are_counted(db, zero_dates):
    result = db.copy({"zero_dates": "null"})
    assert db.target("SELECT * FROM t WHERE id = 1") == [(1, None, None, None)]
    assert list(result.summary["counters"].values()) == [3]


@pytest.mark.parametrize("charset, unmapped", [("cp1250", "81"), ("gbk", "a140"), ("ucs2", "d800")])
def test_a_character_that_unicode_lacks_never_becomes_a_question_mark(db, charset, unmapped):
    db.source(
        f"CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9) CHARSET {charset}); "
        f"INSERT INTO t VALUES (1, 'why?'), (2, _{charset} x'{unmapped}')"
    )
    original = db.source("SELECT id, HEX(v) FROM t ORDER BY id")
    assert original[1] == (2, unmapped.upper())
    rejected = db.copy(errors={"max_rows": 1}).summary["rows_rejected"]
    assert db.target("SELECT id, HEX(v) FROM t ORDER BY id") == original[: 2 - rejected]
