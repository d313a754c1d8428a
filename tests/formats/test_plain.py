"""The formats json, csv and raw."""

import csv
import io
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.formats.conftest import TOLERANT, keyed, parsed
from tests.support.files import files
from tests.support.kafka import Record

CHANGES = "UPDATE t SET v = '' WHERE id = 1; UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 1"


def written_changes(queue, **options):
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a,\"é\"\n'), (2, NULL)")
    queue.write(**options)
    queue.source(CHANGES)
    queue.write(**options)
    return [(record.key, record.value) for record in queue.records()]


def test_changes_as_json(queue):
    assert [(parsed(key), parsed(value)) for key, value in written_changes(queue, format="json")] == [
        ({"id": 1}, {"id": 1, "v": 'a,"é"\n', "_op": "read"}),
        ({"id": 2}, {"id": 2, "v": None, "_op": "read"}),
        ({"id": 1}, {"id": 1, "v": "", "_op": "update-after"}),
        ({"id": 2}, {"id": 2, "v": None, "_op": "delete"}),
        ({"id": 2}, None),
        ({"id": 3}, {"id": 3, "v": None, "_op": "insert"}),
        ({"id": 1}, {"id": 1, "v": "", "_op": "delete"}),
        ({"id": 1}, None),
    ]


def test_changes_as_csv(queue):
    messages = written_changes(queue, format="csv", tombstones=False)
    assert list(csv.reader(io.StringIO(messages[0][1].decode()))) == [["1", 'a,"é"\n', "read"]]
    assert messages[1:] == [
        (b"2", b"2,,read"),
        (b"1", b'1,"",update-after'),
        (b"2", b"2,,delete"),
        (b"3", b"3,,insert"),
        (b"1", b'1,"",delete'),
    ]


def test_rows_that_are_no_changes_are_json_with_the_chosen_key(queue):
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'x')")
    queue.copy(sink=queue.stage(key=["v"]))
    assert [(record.key, record.value) for record in queue.records()] == [(b'{"v":"x"}', b'{"id":1,"v":"x"}')]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_nested_columns_are_written(queue, format, request):
    row = {"id": 1, "tags": ["a", None], "place": {"city": "Köln", "at": [1.5, 2.5]}}
    pq.write_table(pa.Table.from_pylist([row]), queue.weir.folder / "t.parquet")
    options = request.getfixturevalue("avro") if format == "avro" else {}
    queue.copy(files("t.parquet"), queue.stage(topic=queue.topic, **options))
    [record] = queue.records()
    if format == "json":
        assert json.loads(record.value) == row
    else:
        datum = request.getfixturevalue("registry").decode(record.value)
        assert datum == row


def test_a_subject_that_has_json_text_goes_on_so(queue, avro, registry):
    for tags in ('["a"]', ["b"]):
        pq.write_table(pa.table({"tags": [tags]}), queue.weir.folder / "t.parquet")
        job = queue.weir.job(source=files("t.parquet"), sink=queue.stage(topic=queue.topic, **avro))
        queue.weir.run(job, "--fresh")
    assert sorted(registry.decode(record.value)["tags"] for record in queue.records()) == ['["a"]', '["b"]']


def test_nested_json_is_kept_exactly(queue):
    nested = '{"big": 123456789012345678901234567890, "exact": 0.10000000000000000001, "list": [[], {"é": null}]}'
    messages = [f'{{\n  "id": 1,\n  "doc": {nested}\n}}\n', '{"doc": [1,\n"two"], "id": 2}', '{"id": 3, "doc": "a"}']
    queue.send(*messages)
    assert [parsed(line) for line in queue.read().stdout.splitlines()] == [parsed(text) for text in messages]
    queue.load(file="load.toml")
    assert queue.types() == {"id": "bigint", "doc": "json"}


def test_csv_is_read_by_its_columns(queue):
    queue.send('1,"a,""b""\nc",1.50,2024-02-29', "2,,,\r\n", '\ufeff3,"",-0.1,\n', "4, é ,,")
    queue.load(format="csv", columns={"id": "int32", "v": "text", "price": "decimal(4,2)", "day": "date"})
    assert queue.rows() == [
        (1, 'a,"b"\nc', Decimal("1.5"), date(2024, 2, 29)),
        (2, None, None, None),
        (3, "", Decimal("-0.1"), None),
        (4, " é ", None, None),
    ]


def test_csv_needs_columns(queue):
    queue.send("1")
    assert "needs `columns`" in queue.read(format="csv", code=2).stderr


def test_one_column_through_csv(queue):
    queue.source("CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('a'), (NULL), (''), (' ')")
    queue.copy(sink=queue.stage(format="csv"))
    assert [row["v"] for row in queue.read(format="csv", columns=["v"]).rows] == ["a", None, "", " "]


HEADERS = (("text", "é".encode()), ("bytes", b"\xff\0"), ("empty", b""), ("null", None), ("text", b"again"))
RAW = [
    Record(bytes(range(256)), b"\xff\0", HEADERS),
    Record(b"", b""),
    Record(None, b"key"),
    Record(b"value", None),
    Record(None, None),
    Record(b"x" * 500_000),
]


def test_raw_is_unchanged_from_kafka_to_kafka(queue):
    queue.send(*RAW)
    queue.read(queue.stage(topic=f"{queue.dst}-copy"), format="raw")
    copies = queue.kafka.read(f"{queue.dst}-copy")
    assert [Record(record.value, record.key, record.headers) for record in copies] == RAW


def test_raw_keeps_the_partitions_and_times_that_are_read(queue):
    queue.kafka.create_topic(queue.topic, 3)
    queue.send(*(Record(b"%d" % n, b"same", partition=n % 3, timestamp=1_700_000_000_000 + n) for n in range(9)))
    queue.read(queue.stage(topic=f"{queue.dst}-copy", partitions=3), format="raw", metadata=["partition", "time"])
    original, copy = (
        [(record.partition, record.timestamp, record.value) for record in queue.kafka.read(topic)]
        for topic in (queue.topic, f"{queue.dst}-copy")
    )
    assert copy == original


def test_raw_through_mysql(queue):
    queue.send(*RAW)
    queue.load(format="raw", metadata=["offset"])
    rows = queue.target("SELECT `key`, value, headers FROM t ORDER BY _offset")
    assert [row[:2] for row in rows] == [(record.key, record.value) for record in RAW]
    assert json.loads(rows[0][2]) == [
        {"key": "text", "value": "é"},
        {"key": "bytes", "base64": "/wA="},
        {"key": "empty", "value": ""},
        {"key": "null", "value": None},
        {"key": "text", "value": "again"},
    ]
    queue.copy({"url": f"{queue.mysql.url}/{queue.dst}"}, queue.stage(format="raw"))
    copies = queue.kafka.read(f"{queue.dst}.t")
    assert [Record(record.value, record.key, record.headers) for record in copies] == RAW


def test_raw_as_text_rejects_other_bytes(queue):
    queue.send(keyed("k", "é"), keyed("k", b"\xff"))
    result = queue.read(format="raw", types={"key": "text", "value": "text"}, errors=TOLERANT)
    assert result.rows == [{"key": "k", "value": "é", "headers": []}]
    assert queue.rejected(result)[1]["row"] == {"key": "k", "value_base64": "/w=="}


def test_raw_refuses_a_table_of_other_columns(queue):
    queue.source("CREATE TABLE t (a INT, b INT)")
    assert "value, key and headers" in queue.refusal(sink=queue.stage(format="raw"))
