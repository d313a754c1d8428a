"""CSV as people save it."""

from datetime import date
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from tests.support.files import PRINT, data_files, exact, files, ids, put, read, refusal, rejects, stored

PLAIN = "id,city,amount\n1,北京,1.50\n2,Oslo,20.25\n"
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
ROWS = [{"id": 1, "city": "北京", "amount": Decimal("1.5")}, {"id": 2, "city": "Oslo", "amount": Decimal("20.25")}]
SAVED = {
    "plain": PLAIN,
    "bom before a quote": "\ufeff" + PLAIN.replace("id", '"id"').replace("\n", "\r\n"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'id,city,amount\n1,北京,"1,50"\n2,Oslo,"20,25"\n',
    "excel hint": "sep=;\r\n" + EUROPEAN,
    "utf-16 from excel": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n") + ",,\n  \n",
    "title": "Sales report\n\n" + PLAIN,
    "padded title": "Sales report,,\n,,\n" + PLAIN,
    "title with a comma": "Sales, by city\n\n" + PLAIN,
    "title above semicolons": "Umsatz, März 2024\n" + EUROPEAN,
    "spaces in the header": PLAIN.replace("id,city,amount", " id ,city , amount"),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
}


def column(weir, values, **options):
    text = "id,v\n" + "".join(f"{number},{value}\n" for number, value in enumerate(values))
    return [row["v"] for row in exact(read(weir, "t.csv", text, **options))]


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_rows(weir, way):
    assert exact(read(weir, "t.csv", SAVED[way])) == ROWS


def test_spaces_after_delimiters_are_no_part_of_the_values(weir):
    rows = read(weir, "t.csv", 'id, name, age\n1, Ann, 30\n2, "Bo, Jr.", 41\n').rows
    assert rows == [{"id": 1, "name": "Ann", "age": 30}, {"id": 2, "name": "Bo, Jr.", "age": 41}]


def test_a_stated_encoding_is_used(weir):
    assert exact(read(weir, "t.csv", PLAIN.encode("gbk"), encoding="gbk")) == ROWS


def test_a_gbk_character_may_end_in_the_delimiters_byte(weir):
    name = b"\x81|".decode("gbk")
    assert read(weir, "t.csv", f"a|b\n{name}|x\n".encode("gbk"), encoding="gbk").rows == [{"a": name, "b": "x"}]


@pytest.mark.parametrize("text", ["编号,城市\n1,x\n", "id,city\n1,北京\n2,上海\n"])
def test_an_unstated_encoding_is_asked_for(weir, text):
    assert "encoding" in refusal(read(weir, "t.csv", text.encode("gbk"), code=None))


def test_quoted_fields_survive_reading_and_writing(weir):
    put(weir.folder, {"t.csv": 'id,v\n1,"a,b"\n2,"x\ny"\n3,"say ""hi"""\n4,"x\r\ny"\n5, padded \n'})
    weir.run(weir.job(source=files("t.csv"), sink=files("out", format="csv"), parallelism=1))
    expected = ["a,b", "x\ny", 'say "hi"', "x\r\ny", " padded "]
    assert [row["v"] for row in stored(weir.folder / "out")] == expected
    assert [row["v"] for row in weir.run(weir.job("back.toml", source=files("out/t"), sink=PRINT)).rows] == expected


@pytest.mark.parametrize("values", [["red|green", "blue|black", "grey|white"], ["a@x.org;b@x.org", "c@x.org;d@x.org"]])
def test_the_header_of_a_single_column_is_no_title(weir, values):
    assert read(weir, "t.csv", "\n".join(["tags", *values, ""])).rows == [{"tags": value} for value in values]


def test_a_title_is_found_above_a_header_of_years(weir):
    rows = read(weir, "t.csv", "Sales report\n\nregion,2023,2024\nNorth,1,2\nSouth,3,4\n").rows
    assert rows == [{"region": "North", "2023": 1, "2024": 2}, {"region": "South", "2023": 3, "2024": 4}]


def test_skip_lines_and_delimiter_override_what_is_recognised(weir):
    assert read(weir, "t.csv", "x,y\n1,2\na~b\n3~4,5x\n", skip_lines=2, delimiter="~").rows == [{"a": 3, "b": "4,5x"}]


def test_a_file_without_a_header(weir):
    assert read(weir, "t.csv", "1,a\n2,b\n", header=False).rows == [
        {"column_1": 1, "column_2": "a"},
        {"column_1": 2, "column_2": "b"},
    ]
    named = read(weir, "t.csv", "1,a\n2,b\n", header=False, columns={"zip": "text", "name": "text"})
    assert named.rows == [{"zip": "1", "name": "a"}, {"zip": "2", "name": "b"}]


def test_headers_match_whatever_their_case_spaces_and_order(weir):
    put(weir.folder, {"in/a.csv": "id,Full Name\n1,Ann\n", "in/b.csv": " FULL NAME ;ID\nBo;2\n"})
    rows = weir.run(weir.job(source=files("in"), sink=PRINT, parallelism=1)).rows
    assert rows == [{"id": 1, "Full Name": "Ann"}, {"id": 2, "Full Name": "Bo"}]


@pytest.mark.parametrize(
    "values",
    [
        ["1", "007"],
        ["1", "+4915112345"],
        ["1", "123456789012345678901234567890123456789012"],
        ["12E34", "56E78"],
        ["1.5e-7", "9007199254740993"],
        ["true", "1"],
        ["2024-02-28", "2024-02-30"],
        ["2024-01-01 10:00:00.123456789"],
        ["2024-01-01 10:00:00", "2024-01-01T10:00:00+02:00"],
        ["null", "NULL", "NA", "None"],
    ],
    ids=" ".join,
)
def test_values_that_a_type_would_damage_stay_text(weir, values):
    assert column(weir, values) == values


def test_numbers_keep_every_digit(weir):
    assert column(weir, [2**63 - 1, -(2**63), 2**53 + 1]) == [2**63 - 1, -(2**63), 2**53 + 1]
    long = [Decimal("12345678901234567890.123456789"), Decimal("0.1")]
    assert column(weir, long) == long


@pytest.mark.parametrize(("last", "expected"), [("n/a", "n/a"), ("007", "007"), ("1.5", Decimal("1.5"))])
def test_a_late_row_of_another_type_is_kept(weir, last, expected):
    values = column(weir, [*range(120_000), last])
    assert (len(values), values[-1]) == (120_001, expected)


@pytest.mark.parametrize("value", ["007", "+4915"])
def test_a_later_file_loses_no_leading_zero_to_an_inferred_type(weir, value):
    job = weir.job(source=files("in"), sink=PRINT, errors={"max_rows": 1})
    put(weir.folder, {"in/a.csv": "id,code\n1,123\n"})
    weir.run(job)
    put(weir.folder, {"in/b.csv": f"id,code\n2,{value}\n"})
    result = weir.run(job)
    assert result.rows == [{"id": 2, "code": value}] or [row["column"] for row in rejects(result)] == ["code"]


def test_points_beside_decimal_commas_are_not_taken_for_decimal(weir):
    rows = exact(read(weir, "t.csv", "count;price\n1.234;2,50\n850;3,10\n"))
    assert [row["count"] for row in rows] in ([1234, 850], ["1.234", "850"])


def test_inferred_types_reach_parquet(weir):
    row = "1,2.50,1.5e-7,TRUE,2024-02-29,2024-02-29 10:00:00,2024-02-29T10:00:00+02:00,007"
    put(weir.folder, {"t.csv": f"a,b,c,d,e,f,g,h\n{row}\n"})
    weir.run(weir.job(source=files("t.csv"), sink=files("out")))
    table = pq.read_table(data_files(weir.folder / "out")[0])
    assert [str(kind) for kind in table.schema.types] == [
        *("int64", "decimal128(18, 2)", "double", "bool", "date32[day]"),
        *("timestamp[us]", "timestamp[us, tz=UTC]", "string"),
    ]
    assert table["e"][0].as_py() == date(2024, 2, 29)
    assert table["g"][0].as_py().isoformat() == "2024-02-29T08:00:00+00:00"


def test_an_ambiguous_date_gets_a_message(weir):
    message = refusal(read(weir, "t.csv", "id,born\n1,01/02/2024\n2,03/04/2024\n", code=2))
    assert "born" in message and "date_order" in message


@pytest.mark.parametrize(
    ("values", "options", "first"),
    [
        (["01/02/2024"], {"date_order": "day-first"}, "2024-02-01"),
        (["01/02/2024"], {"date_order": "month-first"}, "2024-01-02"),
        (["01/02/2024"], {"types": {"v": "text"}}, "01/02/2024"),
        (["01.02.2024", "13.02.2024"], {}, "2024-02-01"),
        (["1/2/2024", "2/13/2024"], {}, "2024-01-02"),
    ],
)
def test_an_option_or_another_row_settles_a_date(weir, values, options, first):
    assert column(weir, values, **options)[0] == first


def test_columns_and_types_choose_and_convert(weir):
    text = "ID,Zip,Note\n007,12345,x\n"
    assert read(weir, "t.csv", text, columns=["zip", "id"]).rows == [{"zip": 12345, "id": "007"}]
    typed = read(weir, "t.csv", text, types={"zip": "text", "id": "int32"})
    assert typed.rows == [{"ID": 7, "Zip": "12345", "Note": "x"}]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"columns": ["cty"]}, "city"),
        ({"key": ["number"]}, "number"),
        ({"types": {"cost": "text"}}, "cost"),
        ({"types": {"id": "numbr"}}, "numbr"),
        ({"encoding": "klingon"}, "klingon"),
        ({"delimiter": ""}, "delimiter"),
    ],
)
def test_a_wrong_option_is_named(weir, options, named):
    assert named in refusal(read(weir, "t.csv", PLAIN, code=2, **options))


def test_a_repeated_column_name_is_refused(weir):
    assert "total" in refusal(read(weir, "t.csv", "total,total\n1,2\n", code=2))


def test_the_last_row_of_a_key_wins(weir, mysql, dst):
    put(weir.folder, {f"in/{n:02}.csv": f"id,v\n1,early\n1,file {n}\n{n + 2},own\n" for n in range(12)})
    sink = {"connector": "mysql", "url": mysql.url, "table": f"{dst}.t"}
    weir.run(weir.job(source=files("in", key=["id"]), sink=sink, parallelism=3))
    assert mysql.sql(f"SELECT * FROM {dst}.t ORDER BY id") == [(1, "file 11"), *((n, "own") for n in range(2, 14))]


@pytest.mark.parametrize("columns", ["id, v", "v"])
def test_null_and_its_lookalikes_come_back_from_csv(weir, mysql, src, dst, columns):
    values = [None, "", "\\N", "null", " ", '""']
    mysql.sql(f"CREATE TABLE {src}.base (id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(9))")
    mysql.sql(f"INSERT INTO {src}.base (v) VALUES " + ",".join(["(%s)"] * len(values)), values)
    mysql.sql(f"CREATE TABLE {src}.t AS SELECT {columns} FROM {src}.base")
    server = {"connector": "mysql", "url": mysql.url}
    weir.run(weir.job("out.toml", source={**server, "tables": [f"{src}.t"]}, sink=files("out", format="csv")))
    weir.run(weir.job("back.toml", source=files(f"out/{src}/t"), sink={**server, "table": f"{dst}.t"}))
    assert sorted((v for (v,) in mysql.sql(f"SELECT v FROM {dst}.t")), key=repr) == sorted(values, key=repr)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (b"3,x", None),
        (b"3,x,1,extra", None),
        (b"3,\xff\xfe,1", None),
        (b'3,"a"b,1', None),
        (b"3,x,many", "n"),
        (b"3,x,128", "n"),
        (b"3,x,1.5", "n"),
        (b",x,1", "id"),
    ],
)
def test_a_bad_row_is_rejected_alone_with_its_line(weir, line, name):
    text = b'id,v,n\r\n1,"two\r\nlines",1\r\n\r\n2,x,1\r\n' + line + b"\r\n4,x,1\r\n"
    result = read(weir, "t.csv", text, errors={"max_rows": 1}, types={"n": "int8"}, key=["id"])
    assert ids(result.rows) == [1, 2, 4]
    assert [(row["position"], row["column"]) for row in rejects(result)] == [("t.csv, line 6", name)]


def test_a_bad_byte_in_a_stated_encoding_is_one_rejected_row(weir):
    text = "id,v\n1,北京\n".encode("gbk") + b"2,\x81\n" + "3,上海\n".encode("gbk")
    result = read(weir, "t.csv", text, errors={"max_rows": 1}, encoding="gbk")
    assert [row["v"] for row in result.rows] == ["北京", "上海"]
    assert [row["position"] for row in rejects(result)] == ["t.csv, line 3"]


def test_the_first_bad_row_fails_the_job(weir):
    assert "t.csv, line 3" in read(weir, "t.csv", "a,b\n1,2\n3\n4,5\n", code=1).stderr


def test_an_unclosed_quote_is_named(weir):
    result = read(weir, "t.csv", 'a,b\n1,x\n2,"oops\n3,y\n', code=None)
    assert result.code in (1, 2) and "line 3" in result.stderr and "quote" in result.stderr


@pytest.mark.slow
def test_a_large_record_is_read_and_one_beyond_the_limit_refused(weir):
    job = weir.job(source=files("t.csv"), sink=files("out", format="json"))
    put(weir.folder, {"t.csv": b"id,v\n1,x\n2," + b"x" * (90 << 20) + b"\n"})
    message = refusal(weir.run(job, code=None))
    assert "64 MiB" in message and "line 3" in message
    put(weir.folder, {"t.csv": b"id,v\n1,x\n2," + b"x" * (60 << 20) + b"\n"})
    weir.run(job)
    assert sorted(len(row["v"]) for row in stored(weir.folder / "out")) == [1, 60 << 20]
