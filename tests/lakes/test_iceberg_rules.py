"""Iceberg tables that pyiceberg made are read by the format's rules, and stay as their owner made them."""

import json
import math
import struct
import uuid
import zlib
from datetime import date, datetime
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DateType, IntegerType, LongType, NestedField, StringType, TimestampType

from tests.lakes.conftest import assert_same, checkpoints, edit_json, only, put, refusal, rewrite_manifest
from tests.lakes.others import Folder
from tests.support.failures import mysql_sink
from tests.support.files import files
from tests.support.files import put as save
from tests.support.lakes import iceberg_metadata

pytestmark = only("iceberg")
ID, V = NestedField(1, "id", LongType(), required=True), NestedField(2, "v", StringType())
BY_V = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "v"))


def append(table, *rows):
    schema = table.schema().as_arrow()
    table.append(pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema))


def commit_file(table, columns, partition=(), content=DataFileContent.DATA, **more):
    """`columns` has each one's values under its id."""
    path = Path(table.location()) / f"data/{uuid.uuid4()}.parquet"
    path.parent.mkdir(exist_ok=True)
    arrays = [pa.array(values) for values in columns.values()]
    fields = [
        pa.field(f"c{n}", a.type, metadata={"PARQUET:field_id": str(n)}) for n, a in zip(columns, arrays, strict=True)
    ]
    pq.write_table(pa.table(arrays, schema=pa.schema(fields)), path)
    sizes = {"record_count": len(arrays[0]), "file_size_in_bytes": path.stat().st_size}
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(*partition),
        **sizes,
        **more,
    )
    file.spec_id = table.spec().spec_id
    kind = ManifestContent.DATA if content == DataFileContent.DATA else ManifestContent.DELETES
    with (
        mock.patch.object(ManifestWriterV2, "content", return_value=kind),
        table.transaction() as transaction,
        transaction.update_snapshot().fast_append() as snapshot,
    ):
        snapshot.append_data_file(file)
    return path


def test_a_column_that_a_file_lacks_has_its_default_also_after_a_rewrite(lake):
    table = Folder(lake.folder()).create(Schema(ID, V))
    append(table, (1, "a"))
    table.update_schema().add_column("q", LongType(), required=True, default_value=7).commit()
    assert lake.printed().rows == [{"id": 1, "v": "a", "q": 7}]
    lake.load(checkpoints(*([put(key, "b")] for key in range(2, 12))))
    assert len(lake.live_files()) < 10 and lake.open().schema().find_field("q").required
    assert [row["q"] for row in lake.rows()] == [7] * 11


def test_a_value_that_only_the_partition_has(lake):
    day = NestedField(3, "day", DateType())
    spec = PartitionSpec(*BY_V.fields, PartitionField(3, 1001, IdentityTransform(), "day"))
    table = Folder(lake.folder()).create(Schema(ID, V, day), spec)
    commit_file(table, {1: [1]}, ["北京", (date(2024, 5, 1) - date(1970, 1, 1)).days])
    commit_file(table, {1: [2]}, ["", None])
    assert_same(lake.printed().rows, [{"id": 1, "v": "北京", "day": "2024-05-01"}, {"id": 2, "v": ""}])


def test_added_files_are_read_by_the_name_mapping(weir, lake):
    table = Folder(lake.folder()).create(Schema(NestedField(1, "id", LongType()), V))
    pq.write_table(pa.table({"id": [1], "v": ["a"]}), file := lake.folder() / "added.parquet")
    table.add_files([str(file)])
    table.update_schema().rename_column("v", "w").add_column("n", LongType()).commit()
    assert lake.printed().rows == lake.rows() == [{"id": 1, "w": "a", "n": None}]


def test_a_key_in_milliseconds_is_found(lake):
    table = Folder(lake.folder()).create(Schema(NestedField(1, "id", TimestampType()), V))
    commit_file(table, {1: pa.array([datetime(2024, 5, 1)], pa.timestamp("ms")), 2: ["old"]})
    lake.load(checkpoints([put("2024-05-01 00:00:00", "new")], columns={"id": "datetime", "v": "text"}))
    assert [row["v"] for row in lake.printed().rows] == ["new"]


def test_equality_deletes_remove_older_rows_and_keep_a_sink_out(lake):
    table = Folder(lake.folder()).create(Schema(ID, V))
    append(table, (1, "a"), (2, "b"), (3, None), (4, "d"))
    commit_file(table, {1: [1, 2]}, content=DataFileContent.EQUALITY_DELETES, equality_ids=[1])
    commit_file(table, {2: pa.array([None], pa.string())}, content=DataFileContent.EQUALITY_DELETES, equality_ids=[2])
    commit_file(table, {1: [2], 2: ["again"]})
    assert_same(lake.printed().rows, [{"id": 2, "v": "again"}, {"id": 4, "v": "d"}])
    assert "equality" in refusal(lake.load(checkpoints([put(9, "new")]), code=None))


def test_format_3_with_a_deletion_vector(lake):
    table = Folder(lake.folder()).create(Schema(ID, V))
    data = commit_file(table, {1: [1, 2, 3, 4], 2: list("abcd")})
    vector = commit_file(table, {1: [0]}, content=DataFileContent.POSITION_DELETES)
    # One bitmap with one container, which has the positions 1 and 3.
    content = bytes.fromhex("d1d33964") + struct.pack("<QIIIHHIHH", 1, 0, 12346, 1, 0, 1, 16, 1, 3)
    blob = struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content))
    vector.write_bytes(b"PFA1" + blob)
    place = {"referenced_data_file": str(data), "content_offset": 4, "content_size_in_bytes": len(blob)}
    rewrite_manifest(table, {"file_format": "PUFFIN", **place})
    edit_json(Path(iceberg_metadata(lake.location())), lambda metadata: metadata.update({"format-version": 3}))
    assert [row["v"] for row in lake.printed().rows] == ["a", "c"]


@pytest.mark.parametrize(
    ("rows", "key"),
    [([(1, "a"), (2, "a")], ["id"]), ([(1, "a"), (1, "b")], ["id", "v"]), ([(1, "a"), (1, "a")], [])],
)
def test_an_identifier_is_a_key_only_as_far_as_it_is_unique(weir, lake, mysql, dst, rows, key):
    append(Folder(lake.folder()).create(Schema(ID, V, identifier_field_ids=[1]), BY_V), *rows)
    weir.run(weir.job(source=lake.source(), sink=mysql_sink(mysql, dst)))
    assert mysql.sql(f"SELECT * FROM {dst}.t ORDER BY id, v") == rows
    assert [row[4] for row in mysql.sql(f"SHOW KEYS FROM {dst}.t")] == key


def test_a_new_row_does_not_replace_several(lake):
    append(Folder(lake.folder()).create(Schema(ID, V, identifier_field_ids=[1]), BY_V), (1, "a"), (1, "b"))
    assert "`key`" in refusal(lake.load(checkpoints([put(1, "c")]), code=None))
    assert lake.values() == [(1, "a"), (1, "b")]


def test_the_first_plan_obeys_schema_changes(weir, lake):
    required = [
        NestedField(1, "id", IntegerType(), required=True),
        NestedField(3, "owner", StringType(), required=True),
    ]
    Folder(lake.folder()).create(Schema(*required, NestedField(2, "qty", IntegerType())))
    save(weir.folder, {"t.csv": "id,qty,ownr\n1,2,Ann\n"})
    source, before = files("t.csv", table="shop.t"), lake.files()
    changes = ["id changes from int to long", "owner is required", "lacks the column ownr"]
    message = refusal(lake.load(source, code=2, schema_changes="fail"))
    assert all(change in message for change in changes)
    assert "owner is required" in refusal(lake.load(source, code=2))
    listed = weir.host("check", lake.job(source, schema_changes="evolve"))
    assert all(change in listed.stdout + listed.stderr for change in changes) and lake.files() == before


def test_nan_is_counted(lake):
    lake.load(checkpoints([put(1, 1.0), put(2, "NaN")], columns={"id": "int64", "x": "float64"}))
    Folder(lake.folder()).load_table().delete("x < 10")
    assert [math.isnan(row["x"]) for row in lake.rows()] == [True]


def test_properties_that_hide_values_and_place_files(weir, lake):
    place = weir.folder / "lake/elsewhere"
    hidden = {"write.metadata.metrics.default": "none", "write.metadata.metrics.column.v": "truncate(2)"}
    Folder(lake.folder()).create(Schema(ID, V), properties={**hidden, "write.data.path": str(place)})
    lake.load(checkpoints([put(1, "secret")]))
    [task] = lake.open().scan().plan_files()
    assert (dict(task.file.lower_bounds), dict(task.file.upper_bounds)) == ({2: b"se"}, {2: b"sf"})
    assert list(task.file.value_counts) == [2] and lake.live_files()[0].parent == place


def test_others_expiry_keeps_what_weirs_does(lake):
    lake.load(checkpoints([put(1, "a")]))
    names = ["history.expire.max-snapshot-age-ms", "history.expire.min-snapshots-to-keep"]
    assert [lake.open().properties[name] for name in names] == ["3600000", "100"]
    lake.load(checkpoints(*([put(1, "b")] for _ in range(4))), keep_commits=2, keep_for="1d")
    assert [lake.open().properties[name] for name in names] == ["86400000", "2"] and len(lake.commits()) >= 5


def test_a_folder_that_a_catalog_has_taken_over_is_refused(lake):
    lake.load(checkpoints([put(1, "a")]))
    lake.load(checkpoints([put(1, "a")], table="shop.other"))
    metadata = json.loads(Path(iceberg_metadata(lake.location())).read_text())
    (lake.folder() / f"metadata/00000-{uuid.uuid4()}.metadata.json").write_text(json.dumps(metadata))
    assert "catalog" in refusal(lake.load(checkpoints([put(2, "b")]), code=None))
    assert "catalog" in refusal(lake.printed(code=None))
    for file in lake.folder().glob("metadata/v*"):
        file.unlink()
    assert "catalog" in refusal(lake.printed(code=None))
    assert len(lake.printed(exclude=["shop.t"]).rows) == 1


def test_a_sort_orders_column_is_not_dropped(lake):
    table = Folder(lake.folder()).create(Schema(ID, V))
    table.update_sort_order().asc("v", IdentityTransform()).commit()
    source = checkpoints([put(1, "a")])
    source["steps"].append({"columns": {"id": "int64"}, "rows": [{"_op": "insert", "id": 2}]})
    assert "sorted by v" in refusal(lake.load(source, code=None, schema_changes="evolve"))


def test_partitions_from_before_a_new_spec_are_not_overwritten_in_part(lake):
    table = Folder(lake.folder()).create(Schema(ID, V))
    append(table, (1, "a"))
    table.update_spec().add_identity("v").commit()
    assert "rewrite" in refusal(lake.load(checkpoints([put(2, "a")]), code=2, existing="overwrite-partitions"))
