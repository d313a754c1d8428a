"""Tables that others write, and tables that Weir must leave alone."""

import itertools
import json
import signal
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.expressions import In
from pyiceberg.schema import Schema
from pyiceberg.types import FixedType, ListType, LongType, NestedField, StringType, UUIDType

from tests.lakes.conftest import (
    HUDI,
    Lake,
    assert_same,
    checkpoints,
    delete,
    edit_json,
    only,
    put,
    refusal,
    set_property,
    start_frozen,
)
from tests.lakes.others import Folder
from tests.support.lakes import iceberg_metadata

FIELDS = [NestedField(1, "id", LongType(), required=True), NestedField(2, "v", StringType())]
SCHEMA = Schema(*FIELDS, identifier_field_ids=[1])


def arrow(table, rows):
    return pa.Table.from_pylist([{"id": key, "v": value} for key, value in rows], table.schema().as_arrow())


@pytest.mark.slow
@only("iceberg")
def test_pyiceberg_commits_between_any_two_of_weirs_steps(weir, lake):
    for step in itertools.count(1):
        name = f"shop.t{step}"
        lake.load(checkpoints([put(key, "old") for key in range(20)], table=name))
        job = lake.job(checkpoints([put(1, "weir"), delete(2, None), put(50, "weir")], table=name))
        frozen = start_frozen(weir, job, f"file-changed:{step}", "--fresh")
        if frozen is None:
            break
        last = "other" if (50, "weir") in lake.values(name) else "weir"
        # This rewrites the file in which Weir has found its keys, and adds a key that it has not found.
        table = Folder(lake.folder(name)).load_table()
        table.overwrite(arrow(table, [(key, "other") for key in (0, 1, 50, 60)]), In("id", [0, 1, 50]))
        frozen.stop(signal.SIGCONT, code=0)
        expected = [(0, "other"), (1, last), *((key, "old") for key in range(3, 20)), (50, last), (60, "other")]
        assert lake.values(name) == expected, step
    assert step > 3


@pytest.mark.slow
@only("iceberg")
@pytest.mark.parametrize("place", ["lake", "s3_lake"])
def test_two_jobs_create_and_write_one_table_at_once(request, weir, kind, place):
    lake = request.getfixturevalue(place)

    def job(name, first):
        groups = [[put(first + turn, name), put(first, str(turn)), put(0, name)] for turn in range(1, 26)]
        return lake.job(checkpoints(*groups), f"{name}.toml")

    for process in [weir.start("run", job("east", 100)), weir.start("run", job("west", 200))]:
        process.finish()
    shared, *rows = lake.values()
    assert shared in [(0, "east"), (0, "west")]
    east, west = ([(first + turn, name) for turn in range(1, 26)] for name, first in (("east", 100), ("west", 200)))
    assert rows == [(100, "25"), *east, (200, "25"), *west]


@only("iceberg")
def test_weir_and_pyiceberg_take_turns_on_pyicebergs_table(lake):
    folder = Folder(lake.folder())
    table = folder.create(SCHEMA, properties={"owner": "someone"})
    table.append(arrow(table, [(1, "unpartitioned"), (2, "unpartitioned"), (3, "unpartitioned")]))
    first = table.current_snapshot().snapshot_id
    table.update_spec().add_identity("v").commit()
    table.append(arrow(table, [(4, "a"), (5, "b")]))
    table.update_schema().add_column("theirs", LongType()).commit()
    groups = [[put(1, "a"), delete(4, None)], *([put(6, str(turn))] for turn in range(12))]
    lake.load(checkpoints(*groups), partition_by=["v"], keep_commits=2)
    table = folder.load_table()
    table.append(arrow(table, [(7, "b")]))
    expected = [(1, "a"), (2, "unpartitioned"), (3, "unpartitioned"), (5, "b"), (6, "11"), (7, "b")]
    lake.assert_holds([{"id": key, "v": value} for key, value in expected])
    assert_same(lake.printed().rows, lake.rows())
    assert table.properties["owner"] == "someone" and "theirs" in table.schema().column_names
    assert len(lake.rows_at(first)) == 3


def assert_refused(lake, word):
    before, job = lake.files(), lake.job(checkpoints([put(1, "new")]), existing="overwrite")
    for command in ("check", "run"):
        message = refusal(lake.weir.host(command, job, "--fresh", code=None))
        assert word in message.replace(str(lake.weir.folder), "").lower(), message
    assert lake.files() == before


@only(*HUDI)
def test_hudi_tables_that_are_unsafe_to_write(lake):
    lake.load(checkpoints([put(1, "old")]))
    timeline, [*_, last] = lake.folder() / ".hoodie", lake.instants()
    properties = (timeline / "hoodie.properties").read_text()
    settings = [
        ("hoodie.table.version", 5, "version"),
        ("hoodie.table.version", 8, "version"),
        ("hoodie.table.metadata.partitions", "files", "metadata table"),
        ("hoodie.index.type", "BUCKET", "bucket"),
    ]
    for name, value, word in settings:
        set_property(lake, name, value)
        assert_refused(lake, word)
        (timeline / "hoodie.properties").write_text(properties)

    later = int(last.stem) + 1
    instants = [
        (f"{last.stem}.savepoint", "savepoint"),
        *((f"{later}.{action}.requested", str(later)) for action in (last.suffix[1:], "compaction", "replacecommit")),
    ]
    for name, word in instants:
        (timeline / name).touch()
        assert_refused(lake, word)
        (timeline / name).unlink()

    def nest(commit):
        schema = json.loads(commit["extraMetadata"]["schema"])
        schema["fields"].append(
            {"name": "items", "type": ["null", {"type": "array", "items": ["int", "string"]}], "default": None}
        )
        commit["extraMetadata"]["schema"] = json.dumps(schema)

    edit_json(last, nest)
    assert_refused(lake, "items")


@only("copy-on-write")
def test_a_hudi_table_keeps_its_type(weir, lake):
    lake.load(checkpoints([put(1, "old")]))
    assert_refused(Lake("merge-on-read", weir, lake.url), "table_type")


@only("iceberg")
@pytest.mark.parametrize(
    "odd", [ListType(4, UUIDType(), False), UUIDType(), FixedType(4)], ids=["list", "uuid", "fixed"]
)
def test_iceberg_columns_that_weir_cannot_write(lake, odd):
    Folder(lake.folder()).create(Schema(*FIELDS, NestedField(3, "strange", odd), identifier_field_ids=[1]))
    assert_refused(lake, "strange")


@only("iceberg")
def test_iceberg_formats_1_and_3_are_only_read(lake):
    table = Folder(lake.folder()).create(SCHEMA, properties={"format-version": "1"})
    table.append(arrow(table, [(1, "old")]))
    assert_refused(lake, "format")
    assert lake.printed().rows == [{"id": 1, "v": "old"}]
    edit_json(Path(iceberg_metadata(lake.location())), lambda metadata: metadata.update({"format-version": 3}))
    assert_refused(lake, "format")
    assert lake.printed().rows == [{"id": 1, "v": "old"}]
