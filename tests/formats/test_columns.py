"""How messages become a table's columns and key."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.formats.conftest import EVOLVE, TOLERANT, keyed
from tests.support.failures import OFTEN, while_running
from tests.support.kafka import Record


def test_types_are_inferred(queue):
    queue.send(
        '{"n": 1, "f": 1, "exact": 0.12345678901234567890, "big": 18446744073709551616, "yes": true, "zip": "007",'
        '"digits": "12", "day": "2024-02-29", "at": "2024-02-29T12:00:00+01:00", "list": [1], "never": null}',
        '{"n": -2, "f": 1.5, "mixed": 1}',
        '{"mixed": "one"}',
    )
    queue.load()
    assert queue.types() == {
        "n": "bigint",
        "f": "double",
        "exact": "decimal(38,20)",
        "big": "decimal(38,0)",
        "yes": "tinyint(1)",
        "zip": "longtext",
        "digits": "longtext",
        "day": "date",
        "at": "datetime(6)",
        "list": "json",
        "mixed": "longtext",
    }
    exact, moment = Decimal("0.12345678901234567890"), datetime(2024, 2, 29, 11)
    assert queue.rows()[-1] == (1, 1, exact, 2**64, 1, "007", "12", date(2024, 2, 29), moment, "[1]", None)


def test_declared_columns_are_the_only_ones(queue):
    queue.send({"extra": 1, "price": "1.5", "id": 1}, {"id": 2}, {"id": 300}, {"id": 3, "price": 1.555})
    result = queue.load(columns={"id": "int8", "price": "decimal(4,2)", "absent": "date"}, errors=TOLERANT)
    assert queue.types() == {"id": "tinyint", "price": "decimal(4,2)", "absent": "date"}
    assert queue.rows() == [(1, Decimal("1.5"), None), (2, None, None)]
    assert {offset: entry["column"] for offset, entry in queue.rejected(result).items()} == {2: "id", 3: "price"}


def test_some_types_are_declared_and_the_rest_inferred(queue):
    queue.send({"a": 1, "b": 1, "c": 1, "d": "AP8="})
    queue.load(types={"a": "text", "t.b": "int8", "other.c": "int8", "d": "bytes"})
    assert queue.types() == {"a": "longtext", "b": "tinyint", "c": "bigint", "d": "longblob"}
    assert queue.rows() == [("1", 1, 1, b"\0\xff")]


def test_a_new_field_is_a_schema_change_in_a_running_job(queue):
    queue.send({"id": 1, "later": None})
    process = queue.weir.start("run", queue.job(queue.stage(topics=[queue.topic]), EVOLVE, checkpoint=OFTEN))
    while_running(process, lambda: "t" in queue.tables(queue.dst) and queue.rows(), "the first row has arrived")
    assert list(queue.types()) == ["id"]
    queue.send({"later": "now", "id": 2}, {"id": 3})
    while_running(process, lambda: len(queue.rows()) == 3, "all rows have arrived")
    assert queue.rows() == [(1, None), (2, "now"), (3, None)]


def test_a_new_field_stops_a_sink_that_refuses_schema_changes(queue):
    queue.send({"id": 1})
    queue.read({"schema_changes": "fail"})
    queue.send({"id": 2, "added": "x"})
    assert "added" in queue.read({"schema_changes": "fail"}, code=2).stderr
    assert queue.rows() == [(1,)]
    queue.load()
    assert queue.rows() == [(1, None), (2, "x")]


def test_the_inferred_schema_is_kept_across_a_restart(queue):
    queue.send({"id": 1, "v": "text", "day": "2024-02-29"})
    queue.read()
    queue.send({"v": 5, "id": 2}, {"id": "three"}, {"id": 4, "day": "soon"})
    result = queue.read(errors=TOLERANT)
    assert result.stdout == '{"id":2,"v":"5","day":null}\n'
    assert {offset: entry["column"] for offset, entry in queue.rejected(result).items()} == {2: "id", 3: "day"}


@pytest.mark.parametrize(
    ("first", "later", "widened"),
    [
        ("1", "1.5", "double"),
        ("1", "18446744073709551616", "decimal(38,0)"),
        ("1", "0.12345678901234567890", "decimal(39,20)"),
        ("9007199254740993", "0.5", None),
    ],
)
def test_an_inferred_integer_widens_without_changing_a_value(queue, first, later, widened):
    for number in (first, later, first):
        queue.send(f'{{"n": {number}}}')
        queue.load()
    assert sorted(Decimal(str(n)) for (n,) in queue.rows()) == sorted(map(Decimal, (first, later, first)))
    assert widened in (None, queue.types()["n"])


def test_a_declared_type_settles_a_rejection(queue):
    queue.send({"id": 1, "code": 5})
    queue.load()
    queue.send({"id": 2, "code": "A5"})
    assert "column code" in queue.load(code=1).stderr
    queue.load(types={"code": "text"})
    assert queue.rows() == [(1, "5"), (2, "A5")]


def test_a_table_has_at_most_a_thousand_columns(queue):
    queue.send({f"c{n}": n for n in range(1000)}, {"c0": 1, "more": 1}, {"c0": 2})
    result = queue.read(errors=TOLERANT)
    assert [(row["c0"], len(row)) for row in result.rows] == [(0, 1000), (2, 1000)]
    assert "1000 columns" in queue.rejected(result)[1]["cause"]


def test_with_a_key_messages_replace_and_delete_rows(queue):
    queue.send(
        *({"id": n, "v": "old"} for n in range(1, 8)),
        {"id": 1, "v": "new"},
        {"id": 2, "_op": "delete"},
        keyed({"id": 3, "other": 1}, None),
        keyed("4", None),
    )
    queue.load(key=["id"])
    queue.send(
        keyed('"5"', None),
        keyed("99", None),
        None,
        {"v": "no key"},
        {"id": 6, "_op": "upsert"},
        keyed("seven", None),
    )
    result = queue.load(key=["id"], errors=TOLERANT)
    assert (queue.rows(), queue.key()) == ([(1, "new"), (6, "old"), (7, "old")], ["id"])
    assert list(queue.rejected(result)) == [14, 15, 16]
    assert result.summary["counters"] == {"tombstones_skipped": 1}


def test_a_csv_tombstone_has_a_line_as_its_key(queue):
    queue.send('1,"a,b",old', "1,c,old", "2,c,old", "1,c,new", "2,c,,delete", keyed('"a,b",1', None))
    queue.load(format="csv", columns=["n:int32", "name", "v"], key=["name", "n"])
    assert queue.rows() == [(1, "c", "new")]


def test_the_message_s_own_key_can_be_the_table_s(queue):
    queue.send(keyed("a", {"v": 1}), keyed("b", {"v": 2}), keyed("a", {"v": 3}), keyed("b", None))
    queue.load(key=["_key"], metadata=["key"])
    assert queue.rows() == [(3, "a")]


def test_a_topic_may_begin_with_a_tombstone(queue):
    queue.send(keyed("1", None))
    queue.load(key=["id"])
    queue.send(keyed("2", {"id": 2, "v": "x"}))
    queue.load(key=["id"])
    assert queue.rows() == [(2, "x")]


def test_without_a_key_a_tombstone_is_counted_and_an_empty_value_rejected(queue):
    queue.send({"id": 1, "_op": "delete"}, keyed({"id": 1}, None), b"")
    result = queue.read(errors=TOLERANT)
    assert result.rows == [{"id": 1, "_op": "delete"}]
    assert result.summary["counters"] == {"tombstones_skipped": 1}
    assert {offset: entry["cause"] for offset, entry in queue.rejected(result).items()} == {2: "it is empty"}


def test_a_raw_column_archives_what_can_t_be_parsed(queue):
    messages = [b"\xff broken", b'{ "id": 1 }', b'{"id": 2', b""]
    queue.send(messages[0])
    queue.load(raw_column="original", metadata=["offset"])
    queue.send(*messages[1:])
    result = queue.load(raw_column="original", metadata=["offset"])
    rows = queue.target("SELECT id, original FROM t ORDER BY _offset")
    assert rows == list(zip([None, 1, None, None], messages, strict=True))
    assert result.summary["rows_rejected"] == 0


def test_with_a_key_a_raw_column_does_not_save_a_malformed_message(queue):
    queue.send('{"id": 1}', '{"id": 2')
    assert list(queue.rejected(queue.load(raw_column="original", key=["id"], errors=TOLERANT))) == [1]
    assert queue.rows() == [(1, b'{"id": 1}')]


def test_a_field_may_not_hide_a_column_that_weir_adds(queue):
    queue.send(Record(b'{"id": 1}', headers=[("h", b"x")]), {"id": 2, "_headers": 5})
    result = queue.read(metadata=["headers"], errors=TOLERANT)
    assert result.rows == [{"id": 1, "_headers": [{"key": "h", "value": "x"}]}]
    assert queue.rejected(result)[1]["column"] == "_headers"


def test_topics_share_the_table_that_the_job_names(queue):
    queue.send({"id": 1, "a": "x"})
    queue.kafka.create_topic(f"{queue.src}.u")
    queue.kafka.produce(f"{queue.src}.u", [json.dumps({"id": 2, "b": "y"}).encode()])
    queue.load(topics=[f"{queue.src}.*"], table="events")
    assert queue.target("SELECT id, a, b FROM events ORDER BY id") == [(1, "x", None), (2, None, "y")]
