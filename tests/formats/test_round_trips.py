"""MySQL to a topic and back, and `print`, in every format."""

import base64
import json

import pytest

from tests.formats.conftest import TOLERANT, parsed
from tests.support import all_types

OF_CHANGES = ["debezium-json", "canal-json", "maxwell-json"]
# Row 12 holds JSON's null, which a format that embeds JSON can't tell from NULL.
JSON_NULL = {(12, "c_json"): None}


def mirror_all_types(queue, writing, reading):
    """Copies, changes and follows. `reading` gets the columns' types. Returns the wrong values."""
    all_types.create(queue.mysql, queue.src)
    types = all_types.column_types(queue.mysql, queue.src, "all_types")
    options = reading({name: all_types.weir_type(column_type) for name, column_type in types.items()})

    def catch_up():
        queue.write({"tables": ["all_types"]}, **writing)
        queue.load(topics=[f"{queue.src}.all_types"], **options)
        return all_types.differing_values(queue.mysql, queue.src, queue.dst, "all_types")

    copied = catch_up()
    all_types.change(queue.mysql, queue.src)
    followed = catch_up()
    # Rows 11 to 14 repeat those of the copy.
    assert {(row + 10, name) for row, name in copied if row > 1} <= followed.keys()
    assert {(21, name) for row, name in copied if row == 1} <= followed.keys()
    return followed


def only(types, *wanted):
    return {name: own for name, own in types.items() if own in wanted}


@pytest.mark.parametrize("format", ["debezium-json", "canal-json"])
def test_every_type_through_a_format_that_states_types(queue, format):
    assert mirror_all_types(queue, {"format": format}, lambda _: {"format": format}) == {}


@pytest.mark.slow
def test_every_type_through_avro(queue, avro):
    assert mirror_all_types(queue, avro, lambda _: {**avro, "key": ["id"]}) == {}


def test_every_type_through_csv(queue):
    def reading(types):
        return {"format": "csv", "columns": types, "key": ["id"]}

    assert mirror_all_types(queue, {"format": "csv"}, reading) == {}


@pytest.mark.parametrize("is_declared", [True, False], ids=["declared", "inferred"])
def test_every_type_through_json(queue, is_declared):
    def reading(types):
        return {"key": ["id"], "types": types if is_declared else only(types, "bytes", "duration")}

    assert mirror_all_types(queue, {"format": "json"}, reading) == JSON_NULL


def test_every_type_through_maxwell(queue):
    def reading(types):
        return {"format": "maxwell-json", "types": only(types, "bytes", "duration")}

    wrong = mirror_all_types(queue, {"format": "maxwell-json"}, reading)
    sets = {row: json.loads(wrong.pop((row, "c_set"))) for row in (1, 4, 12, 13, 21)}
    assert sets == {1: ["a", "c"], 4: ["a", "b", "c"], 12: [], 13: ["a", "b", "c"], 21: ["a", "c"]}
    assert wrong == JSON_NULL


@pytest.mark.parametrize("format", ["json", "csv", "canal-json", "maxwell-json"])
def test_zero_dates_are_written_as_they_are(queue, format):
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, a DATE, b DATETIME); INSERT INTO t VALUES (1, 0, '2024-00-00')")
    queue.write(format=format)
    [record] = queue.records()
    assert b"0000-00-00" in record.value and b"2024-00-00" in record.value


def test_zero_dates_through_canal(queue):
    all_types.create(queue.mysql, queue.src)
    queue.write({"tables": ["zero_dates"]}, format="canal-json")
    queue.load(format="canal-json", topics=[f"{queue.src}.zero_dates"])
    assert all_types.differing_values(queue.mysql, queue.src, queue.dst, "zero_dates") == {}


def test_avro_rejects_the_row_of_a_zero_date(queue, avro, registry):
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, day DATE); INSERT INTO t VALUES (1, 0), (2, NULL)")
    assert queue.write(**avro, errors=TOLERANT).summary["rows_rejected"] == 1
    assert [registry.decode(record.value)["id"] for record in queue.records()] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("format", OF_CHANGES)
def test_many_tables_in_one_topic(queue, format):
    queue.source(
        "CREATE TABLE a (id INT PRIMARY KEY, v TEXT); CREATE TABLE b (id INT PRIMARY KEY, n INT);"
        "CREATE TABLE pairs (x INT, Yy VARCHAR(9), n INT, PRIMARY KEY (Yy, x)); CREATE TABLE keyless (n INT, v TEXT);"
        "INSERT INTO a VALUES (1, 'one'), (2, 'two'); INSERT INTO b VALUES (1, 10), (2, 20);"
        "INSERT INTO pairs VALUES (1, 'p', 1), (2, 'p', 2); INSERT INTO keyless VALUES (1, 'x'), (1, 'x'), (2, NULL)"
    )
    writing = {"format": format, "topic": queue.topic, "partitions": 3, "tombstones": True}
    queue.write(**writing)
    queue.source(
        "DELETE FROM a WHERE id = 1; UPDATE b SET id = 3 WHERE id = 2; UPDATE pairs SET n = NULL WHERE x = 1;"
        "DELETE FROM pairs WHERE x = 2; DELETE FROM keyless WHERE n = 1 LIMIT 1; UPDATE keyless SET v = 'y' WHERE n = 2"
    )
    queue.write(**writing)
    result = queue.load(format=format)
    queue.assert_copied()
    assert [queue.key(table) for table in ("a", "pairs", "keyless")] == [["id"], ["Yy", "x"], []]
    assert "tombstones_skipped" not in result.summary["counters"]


@pytest.mark.parametrize("format", [*OF_CHANGES, "json", "avro"])
def test_a_mirror_gets_new_and_wider_columns(queue, format, request):
    options = request.getfixturevalue("avro") if format == "avro" else {"format": format}
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, n SMALLINT, gone INT); INSERT INTO t VALUES (1, 1, 1)")
    for statements in (
        "DO 0",
        "ALTER TABLE t ADD v TEXT AFTER id, MODIFY n BIGINT; INSERT INTO t VALUES (2, 'new', 1 << 40, 2)",
        "ALTER TABLE t DROP gone; INSERT INTO t VALUES (3, 'last', 3)",
    ):
        queue.source(statements)
        queue.write(**options)
        queue.load(**options, key=None if format in OF_CHANGES else ["id"])
    assert queue.rows() == [(1, 1, 1, None), (2, 1 << 40, 2, "new"), (3, 3, None, "last")]


@pytest.mark.parametrize("format", ["debezium-json", "canal-json"])
def test_a_truncate_is_mirrored(queue, format):
    queue.source("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    queue.write(format=format)
    queue.source("TRUNCATE t; INSERT INTO t VALUES (3)")
    queue.write(format=format)
    queue.load(format=format)
    assert queue.rows() == [(3,)]


def printed(queue, **options):
    """The lines for a copied row, its update and its deletion."""
    job = queue.job({"mode": "cdc"}, {"connector": "print", **options})
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a,é')")
    copied = queue.weir.run(job, "--until-caught-up").stdout
    queue.source("UPDATE t SET v = NULL; DELETE FROM t")
    return copied.splitlines() + queue.weir.run(job, "--until-caught-up").stdout.splitlines()


OLD, NEW = {"id": 1, "v": "a,é"}, {"id": 1, "v": None}
PLAIN_ROWS = [
    {**OLD, "_op": "read"},
    {**OLD, "_op": "update-before"},
    {**NEW, "_op": "update-after"},
    {**NEW, "_op": "delete"},
]


def test_print_json(queue):
    rows = [parsed(line) for line in printed(queue, format="json", table_field="from")]
    assert rows == [{"from": queue.topic, **row} for row in PLAIN_ROWS]


def test_print_csv(queue):
    header = "id,v,_op"
    lines = [header, '1,"a,é",read', header, '1,"a,é",update-before', "1,,update-after", "1,,delete"]
    assert printed(queue, format="csv") == lines


def test_print_avro(queue, avro, registry):
    assert [registry.decode(base64.b64decode(line)) for line in printed(queue, **avro)] == PLAIN_ROWS


@pytest.mark.parametrize("schema", [None, True])
def test_print_debezium(queue, schema):
    values = [parsed(line) for line in printed(queue, format="debezium-json", schema=schema)]
    events = [value["payload"] if schema else value for value in values]
    changes = [(event["op"], event["before"], event["after"]) for event in events]
    assert changes == [("r", None, OLD), ("u", OLD, NEW), ("d", NEW, None)]


def test_print_canal(queue):
    changes = [(flat["type"], flat["data"], flat["old"]) for flat in map(parsed, printed(queue, format="canal-json"))]
    old, new = [{**OLD, "id": "1"}], [{**NEW, "id": "1"}]
    assert changes == [("INSERT", old, None), ("UPDATE", new, [{"v": "a,é"}]), ("DELETE", new, None)]


def test_print_maxwell(queue):
    changes = [(row["type"], row["data"], row.get("old")) for row in map(parsed, printed(queue, format="maxwell-json"))]
    assert changes == [("bootstrap-insert", OLD, None), ("update", NEW, {"v": "a,é"}), ("delete", NEW, None)]


def test_print_raw(queue):
    queue.send("first", b"", "{not JSON é")
    assert queue.read({"connector": "print", "format": "raw"}, format="raw").stdout == "first\n\n{not JSON é\n"
