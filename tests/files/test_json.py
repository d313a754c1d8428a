"""JSON lines, arrays and indented objects."""

import json
from decimal import Decimal

import pytest

from tests.support.files import exact, files, ids, put, read, refusal, rejects, stored

ROWS = [
    {"id": 1, "name": 'say "}]" \\', "more": {"tags": ["a b", None], "n": 1}, "ok": True},
    {"id": 2, "name": "水\n😀\u2028", "more": [], "ok": False},
    {"id": 3, "name": "", "more": None, "ok": None},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SAVED = {
    "lines": LINES,
    "escaped lines": "\n".join(map(json.dumps, ROWS)),
    "bom, crlf and blank lines": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "utf-16": LINES.encode("utf-16"),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent="\t") for row in ROWS),
    "objects on one line": "".join(map(json.dumps, ROWS)),
}


def nested(levels):
    return "[" * levels + "]" * levels


@pytest.mark.parametrize("way", SAVED)
def test_every_layout_gives_the_same_rows(weir, way):
    assert read(weir, "t.json", SAVED[way]).rows == ROWS


def test_rows_come_back_from_the_sink(weir):
    put(weir.folder, {"t.ndjson": LINES})
    weir.run(weir.job(source=files("t.ndjson"), sink=files("out", format="json"), parallelism=1))
    assert stored(weir.folder / "out") == ROWS


def test_keys_may_be_missing_late_or_in_another_order(weir):
    rows = read(weir, "t.jsonl", '{"a":1}\n' * 5000 + '{"b":"x","a":2}\n{}\n').rows
    assert rows == [{"a": 1, "b": None}] * 5000 + [{"a": 2, "b": "x"}, {"a": None, "b": None}]


def test_keys_that_differ_in_case_stay_apart(weir):
    assert read(weir, "t.jsonl", '{"e":"trade","E":17}\n').rows == [{"e": "trade", "E": 17}]


def test_values_are_not_damaged(weir):
    text = '{"id":9007199254740993,"zip":"007","n":"12","d":0.1234567890123456789012,"big":18446744073709551615}\n'
    (row,) = exact(read(weir, "t.jsonl", text))
    assert str(row.pop("big")) == "18446744073709551615"
    assert row == {"id": 2**53 + 1, "zip": "007", "n": "12", "d": Decimal("0.1234567890123456789012")}


def test_a_key_of_mixed_types_loses_no_value(weir):
    values = [1, "x", {"a": 1}, [2], True, None]
    assert [row["v"] for row in read(weir, "t.json", json.dumps([{"v": v} for v in values])).rows] == values


def test_columns_choose_keys_and_types(weir):
    result = read(weir, "t.jsonl", '{"id":"7","at":"2024-02-29","other":1}\n', columns={"id": "int64", "at": "date"})
    assert result.rows == [{"id": 7, "at": "2024-02-29"}]


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize(
    "line",
    [b'{"id":9,"v":"cut', b'{"id":9,', b"not json", b"[1,2]", b'{"id":9,"v":"\xff"}', b'{"id":9,"id":8}'],
)
def test_a_broken_line_is_rejected_alone_with_its_number(weir, line, number):
    lines = [b'{"id":1,"v":"a"}', b'{"id":2,"v":"b"}']
    lines.insert(number - 1, line)
    result = read(weir, "t.jsonl", b"\n".join(lines), errors={"max_rows": 1})
    assert ids(result.rows) == [1, 2]
    assert [row["position"] for row in rejects(result)] == [f"t.jsonl, line {number}"]


def test_a_bad_element_of_an_array_is_rejected_alone(weir):
    result = read(weir, "t.json", '[\n{"id":1},\n{"id":oops},\n7,\n{"id":2}\n]', errors={"max_rows": 2})
    assert ids(result.rows) == [1, 2]
    assert [row["position"] for row in rejects(result)] == ["t.json, line 3", "t.json, line 4"]


@pytest.mark.parametrize("text", ['[{"id":1},\n{"id":2}', '[{"id":1},\n{"id":', '[{"id":1},\n{"id":2}] {"id":3}'])
def test_a_cut_or_overrun_array_never_passes_for_complete(weir, text):
    result = read(weir, "t.json", text, code=None)
    assert result.code in (1, 2) and "t.json" in result.stderr and "line 2" in result.stderr


@pytest.mark.parametrize("text", ['// export\n[{"id":1}]\n', "id,name\n1,Ann\n", "[1,2,3]"])
def test_a_file_with_no_readable_record_names_the_line(weir, text):
    assert "line 1" in refusal(read(weir, "t.json", text, code=None))


@pytest.mark.parametrize("levels", [101, 200_000])
def test_nesting_beyond_the_limit_rejects_that_line(weir, levels):
    text = f'{{"id":1,"v":{nested(100)}}}\n{{"id":2,"v":{nested(levels)}}}\n{{"id":3}}\n'
    result = read(weir, "t.jsonl", text, errors={"max_rows": 1})
    (rejected,) = rejects(result)
    assert ids(result.rows) == [1, 3]
    assert rejected["position"] == "t.jsonl, line 2" and "100 levels" in rejected["cause"]


def test_nesting_beyond_the_limit_in_an_array_is_named(weir):
    assert "100 levels" in refusal(read(weir, "t.json", f'[{{"v":{nested(200_000)}}}]', code=None))


def test_a_record_beyond_the_size_limit_is_refused(weir):
    assert "64 MiB" in refusal(read(weir, "t.json", b'[{"v":"' + b"x" * (90 << 20) + b'"}]', code=None))
