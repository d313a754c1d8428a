"""Lists, maps and structs stay what they are, from Parquet through each lake and back."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.schema import Schema
from pyiceberg.types import ListType, LongType, NestedField

from tests.lakes.conftest import HUDI, only, refusal
from tests.lakes.others import Folder
from tests.support.files import files

AT = datetime(2024, 2, 29, 1, 2, 3, 456789, tzinfo=UTC)
PLACE = pa.struct(
    {"city": pa.string(), "at": pa.timestamp("us", "UTC"), "rent": pa.decimal128(9, 2), "on": pa.date32()}
)
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "tags": pa.list_(pa.int16()),
        "home": PLACE,
        "past": pa.list_(PLACE),
        "counts": pa.map_(pa.string(), pa.list_(pa.binary())),
    }
)
HOME = {"city": "Köln", "at": AT, "rent": Decimal("-1.50"), "on": date(1, 1, 1)}
ROWS = [
    {"id": 1, "tags": [1, None], "home": HOME, "past": [HOME, None], "counts": [("a", [b"\xff"]), ("b", None)]},
    {"id": 2, "tags": [], "home": dict.fromkeys(HOME), "past": [], "counts": []},
    {"id": 3, "tags": None, "home": None, "past": [None], "counts": None},
]


def load(lake, rows, schema=None, code=0, **options):
    pq.write_table(pa.Table.from_pylist(rows, schema), lake.weir.folder / "in.parquet")
    return lake.load(files("in.parquet", table="shop.t"), code, **options)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def copied_out(lake):
    lake.weir.run(lake.weir.job("out.toml", source=lake.source(), sink=files("out", existing="overwrite")), "--fresh")
    return by_id(pq.read_table(lake.weir.folder / "out/shop/t").to_pylist())


def test_values_survive_a_copy_an_update_and_the_way_back(weir, lake):
    load(lake, ROWS, SCHEMA, key=["id"])
    assert by_id(lake.rows()) == ROWS
    weir.host("verify", weir.folder / "job.toml")
    moved = [{**row, "id": row["id"] % 3 + 1} for row in ROWS]
    load(lake, moved, SCHEMA, key=["id"])
    assert copied_out(lake) == by_id(moved)
    weir.host("verify", weir.folder / "job.toml")


def test_a_struct_gains_and_widens_fields(lake):
    load(lake, [{"id": 1, "s": [{"a": 1}]}], pa.schema({"id": pa.int64(), "s": pa.list_(pa.struct({"a": pa.int32()}))}))
    load(lake, [{"id": 2, "s": [{"b": "x", "a": 2**40}]}])
    load(lake, [{"id": 3, "s": [{"b": "y"}]}])
    assert [row["s"] for row in by_id(lake.rows())] == [
        [{"a": 1, "b": None}],
        [{"a": 2**40, "b": "x"}],
        [{"a": None, "b": "y"}],
    ]
    assert "list<struct<a: long, b: string>>" in refusal(load(lake, [{"id": 4, "s": [{"a": "text"}]}], code=None))


def test_a_table_that_has_json_text_goes_on_so(weir, lake):
    load(lake, [{"id": 1, "s": '{"a":[1]}'}])
    load(lake, [{"id": 2, "s": {"a": [2]}}], key=[])
    assert [json.loads(row["s"]) for row in by_id(lake.rows())] == [{"a": [1]}, {"a": [2]}]


@only("iceberg")
def test_a_folder_of_files_that_has_json_text_goes_on_so(weir, lake):
    load(lake, [{"id": 2, "s": {"a": [2]}}])
    (weir.folder / "out/shop/t").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1], "s": ['{"a":[1]}']}), weir.folder / "out/shop/t/old.parquet")
    weir.run(weir.job("out.toml", source=lake.source(), sink=files("out", existing="append")))
    texts = [pq.read_table(file)["s"][0].as_py() for file in (weir.folder / "out/shop/t").glob("*.parquet")]
    assert sorted(texts) == ['{"a":[1]}', '{"a":[2]}']


@only("iceberg")
def test_a_row_without_a_required_item_is_rejected_alone(lake):
    fields = [NestedField(1, "id", LongType()), NestedField(2, "s", ListType(3, LongType(), element_required=True))]
    Folder(lake.folder()).create(Schema(*fields))
    load(lake, [{"id": 1, "s": [1]}, {"id": 2, "s": [2, None]}, {"id": 3, "s": None}], errors={"max_rows": 1})
    assert by_id(lake.rows()) == [{"id": 1, "s": [1]}, {"id": 3, "s": None}]


@only(*HUDI)
def test_what_avro_lacks_comes_back_from_hudi(weir, lake):
    inner = pa.struct({"金额": pa.int64(), "at": pa.timestamp("us"), "by": pa.map_(pa.int32(), pa.string())})
    row = {"id": 1, "s": {"金额": 5, "at": AT.replace(tzinfo=None), "by": [(7, "x")]}}
    load(lake, [row], pa.schema({"id": pa.int64(), "s": inner}))
    weir.host("verify", weir.folder / "job.toml")
    assert copied_out(lake) == [{"id": 1, "s": {"金额": 5, "at": AT, "by": '{"7":"x"}'}}]
