"""A malformed message is rejected alone, and no value from it reaches the log. Avro's are in test_avro.py."""

import pytest

from tests.formats.conftest import TOLERANT, encoded

SECRET = "Zq9secret"
NOT_OBJECTS = [
    b"",
    b" \n",
    SECRET,
    f'"{SECRET}"',
    f'["{SECRET}"]',
    f'{{"v": "{SECRET}',
    f'{{"v": {SECRET}}}',
    f'{{"v": "{SECRET}"}} {{"v": "again"}}',
    f'{{"v": "{SECRET}\xff"}}'.encode("latin-1"),
    f'{{"v": "{SECRET}"}}'.encode("utf-16"),
    "[" * 100_000,
]
GOOD = {"id": 1, "v": "good"}
BAD_ROWS = [
    f'{{"id": "{SECRET}"}}',
    f'{{"id": 1, "v": "{SECRET}", "v": "twice"}}',
    f'{{"id": 1, "v": "{SECRET}\\ud800"}}',
    f'{{"id": 1e999, "v": "{SECRET}"}}',
    f'"{SECRET}"',
]


def debezium(row, op='"c"'):
    return f'{{"before": null, "after": {row}, "source": {{"db": "shop", "table": "t"}}, "op": {op}}}'


def wrapped(payload):
    fields = '[{"type": "int64", "field": "id"}, {"type": "string", "field": "v"}]'
    return f'{{"schema":{{"fields":[{{"type":"struct","field":"after","fields":{fields}}}]}},"payload":{payload}}}'


def canal(row, kind='"INSERT"', types='{"id": "int", "v": "text"}'):
    return f'{{"data": [{row}], "database": "shop", "table": "t", "mysqlType": {types}, "type": {kind}}}'


def maxwell(row, kind='"insert"'):
    return f'{{"database": "shop", "table": "t", "type": {kind}, "data": {row}}}'


ROW = encoded(GOOD).decode()


def of_changes(envelope):
    """A good message, and bad ones."""
    kinds = [envelope(ROW, kind) for kind in (f'"{SECRET}"', f'["{SECRET}"]', "null")]
    return envelope(ROW), [*NOT_OBJECTS, {"v": SECRET}, *kinds, *map(envelope, [*BAD_ROWS, "null"])]


# The source's options, a good message, and bad ones.
CASES = {
    "json": ({"format": "json"}, ROW, [*NOT_OBJECTS, *BAD_ROWS, "null"]),
    "csv": (
        {"format": "csv", "columns": ["id:int32", "v"]},
        "1,good",
        [b"", SECRET, f"{SECRET},x", f"1,{SECRET},x", f'1,"{SECRET}', f"1,{SECRET}\n2,x", b"1,\xff" + SECRET.encode()],
    ),
    "debezium": ({"format": "debezium-json"}, *of_changes(debezium)),
    "debezium with schema": ({"format": "debezium-json"}, *of_changes(lambda *parts: wrapped(debezium(*parts)))),
    "canal": ({"format": "canal-json"}, *of_changes(canal)),
    "maxwell": ({"format": "maxwell-json"}, *of_changes(maxwell)),
}


@pytest.mark.parametrize("case", CASES)
def test_malformed_messages_are_rejected_alone(queue, case):
    options, good, bad = CASES[case]
    queue.send(*(message for one in bad for message in (one, good)))
    result = queue.read(**options, types={"id": "int64"}, errors=TOLERANT)
    rejected = queue.rejected(result)
    assert list(rejected) == list(range(0, 2 * len(bad), 2))
    assert [{name: row[name] for name in row.keys() - {"_op"}} for row in result.rows] == [GOOD] * len(bad)
    assert SECRET not in result.stderr + str(result.summary) + str([entry["cause"] for entry in rejected.values()])
    assert SECRET in str(rejected[4]["row"])


@pytest.mark.parametrize("case", CASES)
def test_by_default_the_first_stops_the_job_and_names_its_place(queue, case):
    options, good, _ = CASES[case]
    queue.send(good, SECRET)
    message = queue.read(**options, code=1).stderr
    assert f"topic {queue.topic}, partition 0, offset 1" in message and SECRET not in message


def test_a_deeply_nested_value_is_rejected_alone(queue):
    queue.send({"doc": []}, '{"doc": ' + "[" * 100_000 + "]" * 100_000 + "}", {"doc": [1]})
    result = queue.read(errors=TOLERANT)
    assert (result.rows, list(queue.rejected(result))) == ([{"doc": []}, {"doc": [1]}], [1])
