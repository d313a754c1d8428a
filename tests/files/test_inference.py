"""Inference never makes two texts equal, and never chooses between two readings."""

import math
from decimal import Decimal

import pytest

from tests.support.files import PRINT, data_files, exact, files, put, read, refusal, rejects, stored

ROWS = [
    {"item": "Maß", "qty": 1200, "price": Decimal("1234.50"), "day": "2024-03-15"},
    {"item": "bolt", "qty": 85, "price": Decimal("9.99"), "day": "2024-03-01"},
]
# As spreadsheets save cells that are formatted with separators.
EXPORTS = {
    "german": ("item;qty;price;day\r\nMaß;1.200;1.234,50;15.03.2024\r\nbolt;85;9,99;01.03.2024\r\n", "cp1252"),
    "english": ('item,qty,price,day\r\nMaß,"1,200","1,234.50",3/15/2024\r\nbolt,85,9.99,3/1/2024\r\n', "cp1252"),
    "chinese": ('item,qty,price,day\r\nMaß,"1,200","1,234.50",2024/3/15\r\nbolt,85,9.99,2024/3/1\r\n', "gb18030"),
}


@pytest.mark.parametrize("language", EXPORTS)
def test_each_spreadsheets_export_gives_the_same_rows(weir, language):
    text, encoding = EXPORTS[language]
    assert exact(read(weir, "t.csv", text.encode("utf-8-sig"))) == ROWS
    assert exact(read(weir, "t.csv", text.encode(encoding), encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("menge;preis\n1.200;1.234,50\n", [{"menge": 1200, "preis": Decimal("1234.50")}]),
        ("id,name\nA1,Ann,,\nB2,Bob,,\n", [{"id": "A1", "name": "Ann"}, {"id": "B2", "name": "Bob"}]),
        ("name\nSmith, John\nDoe, Jane\n", [{"name": "Smith, John"}, {"name": "Doe, Jane"}]),
        ("n\n1\n\n2\n\n\n", [{"n": 1}, {"n": None}, {"n": 2}]),
        ("id,version\n1,1.1\n2,1.10\n", [{"id": 1, "version": "1.1"}, {"id": 2, "version": "1.10"}]),
    ],
)
def test_a_file_with_one_reading_is_read(weir, text, rows):
    assert exact(read(weir, "t.csv", text)) == rows


def test_a_number_with_two_readings_is_asked_about(weir):
    text = "item;qty;price\nbolt;1,234;9.99\n"
    message = refusal(read(weir, "t.csv", text, code=None))
    assert "qty" in message and "decimal_comma" in message
    assert exact(read(weir, "t.csv", text, decimal_comma=False))[0]["qty"] == 1234


def test_each_file_is_judged_alone(weir):
    put(weir.folder, {"in/a.csv": "id;qty\n1;2,5\n", "in/b.csv": 'id,qty\n2,"1,234"\n'})
    result = weir.run(weir.job(source=files("in"), sink=PRINT), code=None)
    assert "decimal_comma" in refusal(result)
    put(weir.folder, {"in/b.csv": 'id,qty\n2,"1,234"\n3,"1,234.5"\n'})
    result = weir.run(weir.job(source=files("in"), sink=PRINT, parallelism=1))
    assert [row["qty"] for row in exact(result)] == [Decimal("2.5"), 1234, Decimal("1234.5")]


def test_a_declared_decimal_takes_separators(weir):
    result = read(weir, "t.csv", 'id,v\n1,"1,234.50"\n', types={"v": "decimal(10,2)"})
    assert exact(result) == [{"id": 1, "v": Decimal("1234.50")}]


@pytest.mark.parametrize("delimiter", ["|@|", "，", "\x01"])
def test_a_delimiter_may_be_any_text(weir, delimiter):
    text = f'a{delimiter}b\nx|y{delimiter}"1{delimiter}2"\n'
    assert read(weir, "t.csv", text, delimiter=delimiter).rows == [{"a": "x|y", "b": f"1{delimiter}2"}]


def test_json_as_python_writes_it(weir):
    put(weir.folder, {"t.jsonl": '{"x": 1.5}\n{"x": NaN}\n{"x": -Infinity}\n'})
    weir.run(weir.job(source=files("t.jsonl"), sink=files("out"), parallelism=1))
    first, second, third = (row["x"] for row in stored(weir.folder / "out"))
    assert (first, math.isnan(second), third) == (1.5, True, -math.inf)


def test_utf16_without_a_mark_needs_its_name(weir):
    content = "id,city\n1,北京\n".encode("utf-16-le")
    assert "encoding" in refusal(read(weir, "t.csv", content, code=None))
    assert read(weir, "t.csv", content, encoding="utf-16le").rows == [{"id": 1, "city": "北京"}]


def test_csv_is_written_in_an_encoding_that_has_its_characters(weir):
    put(weir.folder, {"t.csv": "id,城市\n1,北京\n2,😀\n"})
    sink = files("out", format="csv", encoding="gbk")
    result = weir.run(weir.job(source=files("t.csv"), sink=sink, errors={"max_rows": 1}))
    assert data_files(weir.folder / "out")[0].read_bytes().decode("gbk").split() == ["id,城市", "1,北京"]
    assert [row["column"] for row in rejects(result)] == ["城市"]


@pytest.mark.parametrize(
    ("sign", "named"),
    [
        (".hoodie/hoodie.properties", "hudi"),
        ("metadata/v1.metadata.json", "iceberg"),
        ("_delta_log/00000000000000000000.json", "Delta"),
    ],
)
@pytest.mark.parametrize("url", ["in", "in/t/**/*.csv"])
def test_a_lake_table_is_not_read_as_files(weir, sign, named, url):
    put(weir.folder, {"in/t/data/a.csv": "id\n1\n", f"in/t/{sign}": "{}"})
    assert named in refusal(weir.run(weir.job(source=files(url), sink=PRINT), code=None))


def test_a_folders_marker_is_no_data(weir):
    put(weir.folder, {"in/dt=1/a.csv": "id\n1\n", "in/dt=1_$folder$": ""})
    assert [row["id"] for row in weir.run(weir.job(source=files("in"), sink=PRINT)).rows] == [1]


def test_a_linked_folder_under_a_glob_is_not_left_out(weir):
    put(weir.folder, {"in/a/t.csv": "id\n1\n", "elsewhere/t.csv": "id\n2\n"})
    (weir.folder / "in/b").symlink_to("../elsewhere")
    assert "is a link" in refusal(weir.run(weir.job(source=files("in/*/t.csv"), sink=PRINT), code=None))
