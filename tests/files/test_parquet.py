"""Parquet from other writers."""

import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import PRINT, data_files, files, ids, refusal, rejects, stored

NUMBERED = pa.table({"id": range(5000), "name": [f"name {n % 7}" for n in range(5000)]})
FLAT = {
    "int8": pa.array([-128, None], pa.int8()),
    "uint64": pa.array([2**64 - 1, None], pa.uint64()),
    "float32": pa.array([0.1, None], pa.float32()),
    "float64": pa.array([float("inf"), None]),
    "flag": pa.array([True, None]),
    "decimal": pa.array([Decimal("-1234567890123456789012345678.0123456789"), None], pa.decimal128(38, 10)),
    "wide_decimal": pa.array([Decimal("9" * 60), None], pa.decimal256(65, 0)),
    "date": pa.array([date(1, 1, 1), None]),
    "time": pa.array([time(23, 59, 59, 999999), None]),
    "time_ms": pa.array([time(1, 2, 3, 4000), None], pa.time32("ms")),
    "duration": pa.array([timedelta(hours=-100), None]),
    "millis": pa.array([datetime(1969, 12, 31, 23, 59, 59, 1000), None], pa.timestamp("ms")),
    "zoned": pa.array([datetime(2024, 1, 1, tzinfo=UTC), None], pa.timestamp("us", "Asia/Shanghai")),
    "dictionary": pa.array(["水", None]).dictionary_encode(),
    "large_string": pa.array(["x" * 3_000_000, None], pa.large_string()),
    "string_view": pa.array(["view", None], pa.string_view()),
    "large_binary": pa.array([b"\0\xff", None], pa.large_binary()),
    "fixed": pa.array([b"abcd", None], pa.binary(4)),
    "nothing": pa.nulls(2),
}
NESTED = {
    "list": pa.array([[1, None], None]),
    "large_list": pa.array([["a"], []], pa.large_list(pa.string())),
    "struct": pa.array([{"a": 1, "b": [{"c": "x"}]}, None]),
    "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
}


def save(weir, table, name="t.parquet", **options):
    (weir.folder / name).parent.mkdir(exist_ok=True)
    pq.write_table(table, weir.folder / name, **options)
    return weir.folder / name


def copy(weir, url="t.parquet", **sink):
    weir.run(weir.job(source=files(url), sink=files("out", **sink), parallelism=1))
    return stored(weir.folder / "out")


def show(weir, url="t.parquet", code=0, errors=None, **options):
    return weir.run(weir.job(source=files(url, **options), sink=PRINT, errors=errors, parallelism=1), code=code)


@pytest.mark.parametrize("columns", [FLAT, NESTED], ids=["flat", "nested"])
def test_pyarrows_types_are_copied_exactly(weir, columns):
    save(weir, pa.table(columns))
    assert copy(weir) == pa.table(columns).to_pylist()


def test_only_a_column_of_very_large_values_goes_without_statistics(weir):
    table = pa.table({"id": [1], "small": ["x"], "large": ["y" * 9_000_000]})
    save(weir, table)
    weir.run(weir.job(source=files("t.parquet"), sink=files("out")))
    [file] = (weir.folder / "out").rglob("*.parquet")
    group = pq.read_metadata(file).row_group(0)
    assert [group.column(index).is_stats_set for index in range(3)] == [True, True, False]
    assert pq.read_table(file).to_pylist() == table.to_pylist()


def test_nanoseconds_are_kept(weir):
    save(weir, pa.table({"at": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))}))
    assert show(weir).rows[0]["at"].endswith("22:13:20.123456789")
    weir.run(weir.job("copy.toml", source=files("t.parquet"), sink=files("out")))
    (path,) = data_files(weir.folder / "out")
    assert pq.read_table(path)["at"].cast(pa.int64()).to_pylist() == [1_700_000_000_123_456_789]


def test_flat_types_become_json(weir):
    save(weir, pa.table(FLAT))
    first, second = copy(weir, format="json")
    assert set(second.values()) == {None}
    assert (first["uint64"], first["date"], first["dictionary"]) == (2**64 - 1, "0001-01-01", "水")
    assert datetime.fromisoformat(first["millis"]) == FLAT["millis"][0].as_py()
    assert datetime.fromisoformat(first["zoned"]) == FLAT["zoned"][0].as_py()
    assert time.fromisoformat(first["time_ms"]) == FLAT["time_ms"][0].as_py()


@pytest.mark.parametrize("format", ["json", "csv"])
def test_nested_values_become_json(weir, format):
    save(weir, pa.table(NESTED))
    row = copy(weir, format=format)[0]
    row = {name: json.loads(value) for name, value in row.items()} if format == "csv" else row
    assert row == {"list": [1, None], "large_list": ["a"], "struct": {"a": 1, "b": [{"c": "x"}]}, "map": {"k": 1}}


@pytest.mark.parametrize(
    "value",
    [
        "170141183460469231731687303715884105::DECIMAL(38,0)",
        "1.25::DECIMAL(4,2)",
        "'123e4567-e89b-12d3-a456-426614174000'::UUID",
        "'{\"a\": [1]}'::JSON",
        "'b'::ENUM('a', 'b')",
        "{'a': [1, 2], 'm': MAP {'k': 1.5}}",
        "TIMESTAMP '9999-12-31 23:59:59.999999'",
        "TIME '12:00:01.5'",
    ],
)
def test_duckdbs_values_are_copied_exactly(weir, value):
    duckdb.sql(f"COPY (SELECT {value} AS v) TO '{weir.folder}/t.parquet'")
    weir.run(weir.job(source=files("t.parquet"), sink=files("out")))
    select = f"SELECT v::TEXT, typeof(v) FROM '{weir.folder}/{{}}.parquet'"
    assert duckdb.sql(select.format("out/t/*")).fetchall() == duckdb.sql(select.format("t")).fetchall()


def test_int96_timestamps_keep_distant_years(weir):
    moments = [datetime(1, 1, 1), datetime(2024, 2, 29, 1, 2, 3, 456789), datetime(9999, 12, 31), None]
    save(weir, pa.table({"at": moments}), use_deprecated_int96_timestamps=True, store_schema=False)
    assert [row["at"] for row in copy(weir)] == moments


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_each_codec_is_read_across_row_groups(weir, codec):
    save(weir, NUMBERED, compression=codec, row_group_size=700)
    assert show(weir).rows == NUMBERED.to_pylist()


def test_version_2_pages_and_delta_encodings_are_read(weir):
    encodings = {"id": "DELTA_BINARY_PACKED", "name": "DELTA_BYTE_ARRAY"}
    save(weir, NUMBERED, data_page_version="2.0", use_dictionary=False, column_encoding=encodings)
    assert show(weir).rows == NUMBERED.to_pylist()


def test_columns_are_chosen_and_ordered(weir):
    save(weir, pa.table({"a": [1], "b": [2], "c": [3]}))
    assert [list(row.items()) for row in show(weir, columns=["C", "a"]).rows] == [[("C", 3), ("a", 1)]]


def test_files_with_different_columns_make_one_table(weir):
    save(weir, pa.table({"id": [1], "a": pa.nulls(1)}), "in/1.parquet")
    save(weir, pa.table({"b": ["x"], "a": [5], "id": [2]}), "in/2.parquet")
    save(weir, pa.table({"id": pa.array([], pa.int64())}), "in/3.parquet")
    assert show(weir, "in").rows == [{"id": 1, "a": None, "b": None}, {"id": 2, "a": 5, "b": "x"}]


def test_files_that_disagree_on_a_type_are_named_before_any_row_moves(weir):
    save(weir, pa.table({"code": [1]}), "in/1.parquet")
    save(weir, pa.table({"code": ["x"]}), "in/2.parquet")
    message = refusal(show(weir, "in", code=None))
    assert "2.parquet" in message and "code" in message


def test_a_dataset_from_duckdb_gets_its_partition_columns(weir):
    rows = "(VALUES (1, 'a/b c', 2023), (2, NULL, 2024), (3, '水=1%', 2024)) t(id, k, y)"
    duckdb.sql(f"COPY (FROM {rows}) TO '{weir.folder}/in' (FORMAT parquet, PARTITION_BY (k, y))")
    found = sorted((row["id"], row["k"], row["y"]) for row in show(weir, "in").rows)
    assert found == duckdb.sql(f"FROM {rows}").fetchall()


def test_a_row_without_its_key_is_rejected_alone(weir):
    save(weir, pa.table({"id": [1, None, 3]}))
    result = show(weir, key=["id"], errors={"max_rows": 1})
    assert ids(result.rows) == [1, 3]
    assert [row["position"] for row in rejects(result)] == ["t.parquet, row 2"]


DAMAGE = {
    "empty": lambda data: b"",
    "text": lambda data: b"id,name\n1,Ann\n",
    "cut": lambda data: data[: len(data) // 2],
    "footer": lambda data: data[:-200] + bytes(192) + data[-8:],
    "footer length": lambda data: data[:-8] + b"\xff\xff\xff\x7fPAR1",
    "page header": lambda data: data[:4] + b"\xff" * 64 + data[68:],
    "value under a checksum": lambda data: data[:1000] + b"\x55" + data[1001:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(weir, damage):
    path = save(weir, NUMBERED, compression="none", write_page_checksum=True)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert "t.parquet" in refusal(show(weir, code=None))
