"""The expected messages follow Canal's source: MQMessageUtils, LogEventConvert and RowsLogBuffer."""

import time
from datetime import datetime, timedelta
from decimal import Decimal

from tests.formats.conftest import TOLERANT, parsed

FORMAT = "canal-json"


def flat(kind, data, types, old=None, key=("id",), **others):
    message = {"data": data, "database": "shop", "es": 1, "id": 1, "isDdl": False, "mysqlType": types, "old": old}
    return {**message, "pkNames": key, "sql": "", "sqlType": {}, "table": "t", "ts": 2, "type": kind, **others}


def statement(kind, sql):
    return flat(kind, None, None, key=None, isDdl=True, sql=sql, sqlType=None)


def test_an_update_is_a_flat_message(queue):
    queue.source(
        "CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b CHAR(3), c INT); INSERT INTO t VALUES (1, 'x', NULL, 5)"
    )
    queue.write(format=FORMAT)
    queue.source("UPDATE t SET a = NULL, b = 'y'; DELETE FROM t")
    queue.write(format=FORMAT)
    _, update, deletion = queue.records()
    message = parsed(update.value)
    assert time.time() - 300 < message.pop("es") / 1000 <= message.pop("ts") / 1000 <= time.time()
    assert isinstance(message.pop("id"), int)
    assert message == {
        "data": [{"id": "1", "a": None, "b": "y", "c": "5"}],
        "old": [{"a": "x", "b": None}],
        "database": queue.src,
        "table": "t",
        "type": "UPDATE",
        "gtid": "",
        "isDdl": False,
        "sql": "",
        "pkNames": ["id"],
        "mysqlType": {"id": "int", "a": "text", "b": "char(3)", "c": "int"},
        "sqlType": {"id": 4, "a": 2005, "b": 1, "c": 4},
    }
    assert parsed(update.key) == parsed(deletion.key) == {"id": 1}


# A type and a value in SQL, and Canal's string and sqlType for them.
SPELLINGS = [
    ("tinyint(1)", "TRUE", "1", -6),
    ("smallint", "-5", "-5", 5),
    ("mediumint", "5", "5", 4),
    ("bigint", "5", "5", -5),
    ("tinyint unsigned", "255", "255", 5),
    ("smallint unsigned", "65535", "65535", 4),
    ("mediumint unsigned", "16777215", "16777215", 4),
    ("int unsigned", "4294967295", "4294967295", -5),
    ("bigint unsigned", "18446744073709551615", "18446744073709551615", 3),
    ("bit(12)", "2563", "2563", -7),
    ("float", "1.1", "1.1", 7),
    ("double", "2.5", "2.5", 8),
    ("decimal(8,2)", "1.5", "1.50", 3),
    ("date", "'2024-02-29'", "2024-02-29", 91),
    ("time", "'-838:59:59'", "-838:59:59", 92),
    ("datetime", "'2024-02-29 12:34:56'", "2024-02-29 12:34:56", 93),
    ("datetime(3)", "'2024-02-29 12:34:56.12'", "2024-02-29 12:34:56.120", 93),
    ("timestamp", "'2024-02-29 12:34:56'", "2024-02-29 12:34:56", 93),
    ("year", "2024", "2024", 12),
    ("varchar(9)", "'é'", "é", 12),
    ("longtext", "'é'", "é", 2005),
    ("varbinary(9)", "x'00FF41'", "\0ÿA", 2004),
    ("blob", "x'80'", "\x80", 2004),
    ("enum('a','b')", "'b'", "2", 4),
    ("set('a','b','c')", "'a,c'", "5", -7),
    ("json", "'[1]'", "[1]", 12),
    ("point", "POINT(0, 0)", "\0\0\0\0\1\1" + "\0" * 19, 2004),
    ("multipoint", "MULTIPOINT(POINT(0, 0))", "\0\0\0\0\1\4\0\0\0\1\0\0\0\1\1" + "\0" * 19, 2004),
]


def test_values_and_types_are_spelled_as_by_canal(queue):
    columns = ", ".join(f"c{number} {spelling[0]}" for number, spelling in enumerate(SPELLINGS))
    queue.source(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES ({', '.join(row[1] for row in SPELLINGS)})")
    queue.write(format=FORMAT)
    [record] = queue.records()
    message = parsed(record.value)
    written = zip(
        *(part.values() for part in (message["mysqlType"], *message["data"], message["sqlType"])), strict=True
    )
    assert list(written) == [(kind, text, code) for kind, _, text, code in SPELLINGS]
    assert (record.key, message["pkNames"]) == (None, None)


def test_messages_of_many_rows_and_statements_are_read(queue):
    types = {"id": "INTEGER", "v": "VARCHAR(9)"}
    queue.send(
        statement("CREATE", "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(9))"),
        flat("INSERT", [{"id": "9", "v": "early"}], types),
        statement("TRUNCATE", "TRUNCATE t"),
        flat("INSERT", [{"id": str(n), "v": "old"} for n in range(1, 6)], types),
        flat("UPDATE", [{"id": "1", "v": None}, {"id": "7", "v": "old"}], types, [{"v": "old"}, {"id": "2"}]),
        flat("DELETE", [{"id": "3", "v": "old"}, {"id": "4", "v": "old"}], types),
        flat("QUERY", None, None, key=None, sql="DELETE FROM t"),
    )
    assert queue.load(format=FORMAT).summary["counters"] == {"messages_without_rows": 2}
    assert queue.rows() == [(1, None), (5, "old"), (7, "old")]
    assert queue.key() == ["id"]


def test_canal_s_own_spellings_are_read(queue):
    """Its types are as CREATE TABLE had them, and its floats as Java prints them."""
    columns = [
        ("bigint(20) unsigned zerofill", "18446744073709551615", 2**64 - 1),
        ("BOOLEAN", "1", 1),
        ("DECIMAL(8, 2)", "1.50", Decimal("1.50")),
        ("decimal(8)", "15", 15),
        ("DECIMAL", "15", 15),
        ("double", "1.0E-7", 1e-7),
        ("ENUM('A','b,c')", "2", "b,c"),
        ("enum('2','1')", "1", "2"),
        ("SET('a','b','c')", "6", "b,c"),
        ("year(4)", "0000", 0),
        ("time(2)", "-01:00:00.50", -timedelta(hours=1, seconds=0.5)),
        ("datetime", "2024-02-29 12:34:56.5", datetime(2024, 2, 29, 12, 34, 56, 500000)),
        ("BINARY(4)", "\0ÿ", b"\0\xff"),
        ("varchar(9)", "", ""),
    ]
    types, row = ({f"c{number}": column[part] for number, column in enumerate(columns)} for part in (0, 1))
    queue.send(flat("INSERT", [row], types, key=None))
    queue.load(format=FORMAT)
    assert queue.rows() == [tuple(column[2] for column in columns)]


def test_timestamps_are_in_the_time_zone(queue):
    options = {"format": FORMAT, "time_zone": "Europe/Berlin"}
    noon = "'2024-07-01 12:00:00'"
    queue.source(f"CREATE TABLE t (id INT PRIMARY KEY, a TIMESTAMP, b DATETIME); INSERT t VALUES (1, {noon}, {noon})")
    queue.write(**options)
    message = parsed(queue.records()[0].value)
    assert message["data"] == [{"id": "1", "a": "2024-07-01 14:00:00", "b": "2024-07-01 12:00:00"}]
    queue.send({**message, "data": [{"id": "2", "a": "2024-10-27 02:30:00", "b": None}]})
    rejected = queue.rejected(queue.load(**options, errors=TOLERANT))
    assert queue.rows() == [(1, datetime(2024, 7, 1, 12), datetime(2024, 7, 1, 12))]
    assert list(rejected) == [1] and "twice" in rejected[1]["cause"]


def test_a_message_with_one_bad_row_is_rejected_whole(queue):
    rows = [["1"], ["2", "x", "3"], ["4"]]
    queue.send(*(flat("INSERT", [{"id": text} for text in ids], {"id": "int"}) for ids in rows))
    assert list(queue.rejected(queue.load(format=FORMAT, errors=TOLERANT))) == [1]
    assert queue.rows() == [(1,), (4,)]
