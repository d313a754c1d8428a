"""Rows lie in the right partition, and readers that skip files still find them."""

from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import unquote

import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.expressions import EqualTo, GreaterThanOrEqual, IsNaN, IsNull, LessThanOrEqual

from tests.lakes.conftest import HUDI, REGIONS, assert_same, checkpoints, delete, only, put, refusal
from tests.support.files import rejects
from tests.support.lakes import duckdb_iceberg, iceberg_metadata

ODD = ["a/b", "a=b", "50%", "%2F", "a b+c", "é😀", "..", ".hoodie", "_x", "a:b#?*", "null", "North", "north", "", None]
TYPED = {
    "id": "int64",
    "n": "int32",
    "s": "text",
    "b": "bytes",
    "m": "decimal(9,2)",
    "d": "date",
    "l": "datetime",
    "t": "timestamp",
}
TYPED_ROWS = [
    (1, 34, "iceberg", "AAECAw==", "14.20", "2017-11-16", "2017-11-16 22:31:08", "2017-11-16T22:31:08Z"),
    (2, -1, "é😀水坝x", "/////w==", "-0.01", "1969-12-31", "1969-12-31 23:59:59.999999", "1969-12-31T23:59:59.999999Z"),
    (3, 0, "", "", "0.00", "1970-01-01", "1970-01-01 00:00:00", "1970-01-01T00:00:00Z"),
    (-4, -1000, "ab", "gA==", "-1.28", "1900-03-01", "2024-02-29 23:00:00", "2024-03-01T00:30:00+01:00"),
    (2**40, *[None] * 7),
]


def test_a_row_moves_between_partitions_and_back(lake):
    stay = [(2, "north", "stays"), (3, "south", "stays")]
    lake.load(checkpoints([put(*row) for row in stay], columns=REGIONS), partition_by=["region"])
    for turn, region in enumerate(["north", "south", "west", "north", None, "south"]):
        lake.load(checkpoints([put(1, region, str(turn))], columns=REGIONS), partition_by=["region"])
        assert lake.values() == [(1, region, str(turn)), *stay]
    there_and_back = [put(1, "west", "x"), put(1, "south", "y")]
    # A delete from a queue may hold nothing but the key.
    lake.load(checkpoints(there_and_back, [delete(2, None, None)], columns=REGIONS), partition_by=["region"])
    lake.assert_holds([{"id": 1, "region": "south", "v": "y"}, {"id": 3, "region": "south", "v": "stays"}])


@pytest.mark.parametrize("place", ["lake", "s3_lake"])
def test_odd_partition_values(request, kind, place):
    lake = request.getfixturevalue(place)
    for shift in (0, 1):
        rows = [(key, ODD[(key + shift) % len(ODD)], str(shift)) for key in range(len(ODD))]
        lake.load(checkpoints([put(*row) for row in rows], columns=REGIONS), partition_by=["region"])
        assert lake.values() == rows
    lake.assert_holds(lake.printed().rows)
    if lake.is_hudi:
        for row in lake.read(meta=True).to_pylist():
            assert "/" not in row["_hoodie_partition_path"]
            assert unquote(row["_hoodie_partition_path"]) == f"region={row['region'] or '__HIVE_DEFAULT_PARTITION__'}"
    else:
        for key, region, _ in rows:
            wanted = IsNull("region") if region is None else EqualTo("region", region)
            assert lake.open().scan(wanted).to_arrow()["id"].to_pylist() == [key]


def test_a_value_too_long_for_a_folder_is_stored_or_rejected(lake):
    source = checkpoints([put(1, "é" * 300, "long"), put(2, "north", "short")], columns=REGIONS)
    result = lake.load(source, partition_by=["region"], errors={"max_rows": 1})
    assert [row["key"]["id"] for row in rejects(result)] + [row[0] for row in lake.values()] == [1, 2]


@only(*HUDI)
def test_hudi_names_partitions_by_time_in_a_zone(lake):
    source = checkpoints([put(*row) for row in TYPED_ROWS[2:]], columns=TYPED)
    lake.load(source, partition_by=["year(d)", "month(l)", "day(t)", "n"], time_zone="Asia/Tokyo")
    rows = {row["id"]: row for row in lake.read(meta=True).to_pylist()}
    assert rows[-4]["_hoodie_partition_path"] == "d_year=1900/l_month=2024-02/t_day=2024-03-01/n=-1000"
    assert (rows[-4]["t_day"], rows[-4]["t"]) == ("2024-03-01", datetime(2024, 2, 29, 23, 30, tzinfo=UTC))
    assert rows[2**40]["_hoodie_partition_path"].count("=__HIVE_DEFAULT_PARTITION__") == 4


@only("copy-on-write")
@pytest.mark.parametrize("by", ["f", "b", "t", "bucket(4, id)", "truncate(4, s)"])
def test_hudi_refuses_what_cannot_name_a_folder(lake, by):
    source = checkpoints([], columns={**TYPED, "f": "float64"})
    assert "partition" in refusal(lake.load(source, partition_by=[by], code=2))


@only("iceberg")
@pytest.mark.parametrize(
    "partition_by",
    [
        [f"bucket(16, {name})" for name in TYPED],
        ["truncate(10, id)", "truncate(7, n)", "truncate(3, s)", "truncate(2, b)", "truncate(50, m)"],
        *([f"{unit}({name})" for name in "dlt"] for unit in ("year", "month", "day")),
        ["hour(l)", "hour(t)"],
        list("nsmdlt"),
    ],
    ids=["bucket", "truncate", "year", "month", "day", "hour", "identity"],
)
def test_iceberg_transforms_agree_with_pyiceberg(lake, partition_by):
    changes = [put(*row) for row in TYPED_ROWS]
    lake.load(checkpoints(changes, changes[:2], columns=TYPED), partition_by=partition_by)
    table, rows = lake.open(), lake.rows()
    assert len(rows) == len(TYPED_ROWS) and len(table.spec().fields) == len(partition_by)
    assert {row["m"] for row in rows} == {row[4] and Decimal(row[4]) for row in TYPED_ROWS}
    assert {row["d"] for row in rows} == {row[5] and date.fromisoformat(row[5]) for row in TYPED_ROWS}
    for name in (table.schema().find_column_name(field.source_id) for field in table.spec().fields):
        for row in rows:
            wanted = IsNull(name) if row[name] is None else EqualTo(name, row[name])
            assert table.scan(wanted).to_arrow().to_pylist() == [row], wanted
    assert len(list(table.scan(EqualTo(name, rows[0][name] or rows[1][name])).plan_files())) == 1
    lake.assert_holds(rows)
    assert len(lake.printed().rows) == len(rows)


@only("iceberg")
def test_iceberg_statistics_are_true_and_let_readers_skip_files(lake):
    columns = {"id": "int64", "s": "text", "f": "float64", "m": "decimal(20,2)", "b": "bytes", "t": "timestamp"}
    groups = [
        [put(1, "a" * 99, "NaN", "-1.28", "AA==", "1969-01-01T00:00:00Z"), put(2, "b" * 99, -1.5, "1.28", None, None)],
        [put(3, "\U0010ffff" * 99, 2.5, "9" * 18, "/" * 120, "2024-01-01T00:00:00Z"), put(4, "é", 7, 5, "gA==", None)],
        [put(5, None, None, None, None, None)],
    ]
    lake.load(checkpoints(*groups, columns=columns))
    table = lake.open()
    for file in (task.file for task in table.scan().plan_files()):
        stored = pq.read_table(file.file_path.removeprefix("file://"))
        assert (file.record_count, file.file_size_in_bytes) == (len(stored), len(table.io.new_input(file.file_path)))
        for field in table.schema().fields:
            assert file.value_counts[field.field_id] == len(stored)
            assert file.null_value_counts[field.field_id] == stored[field.name].null_count
        bounds = [from_bytes(table.schema().find_type(1), side[1]) for side in (file.lower_bounds, file.upper_bounds)]
        assert bounds == [min(stored["id"].to_pylist()), max(stored["id"].to_pylist())]
    for row in lake.rows():
        for name, value in row.items():
            filters = [IsNull(name)] if value is None else [IsNaN(name)]
            if value is not None and value == value:
                filters = [test(name, value) for test in (EqualTo, LessThanOrEqual, GreaterThanOrEqual)]
            for wanted in filters:
                assert row["id"] in table.scan(wanted, ("id",)).to_arrow()["id"].to_pylist(), wanted
    for wanted in (EqualTo("id", 4), EqualTo("s", "é"), EqualTo("m", Decimal("5.00")), EqualTo("f", 7.0)):
        assert len(list(table.scan(wanted).plan_files())) == 1, wanted
    query = f"SELECT id FROM iceberg_scan('{iceberg_metadata(lake.location())}') WHERE m > 1 AND s > 'b'"
    assert_same(duckdb_iceberg(query).to_pylist(), [{"id": 2}, {"id": 3}, {"id": 4}])
