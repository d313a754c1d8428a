"""Rows leave a lake as they went in."""

import uuid
from base64 import b64decode
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.types import LongType, StringType

from tests.lakes.conftest import assert_same, checkpoints, delete, only, put, refusal, set_property
from tests.lakes.others import Folder
from tests.support.failures import OFTEN, checkpoint, crash, mysql_sink, rows_in
from tests.support.files import files, stored
from tests.support.lakes import iceberg_metadata
from tests.support.mysql_jobs import numbers


def test_a_table_returns_to_mysql_with_its_key(weir, db, s3_lake):
    db.source(
        "CREATE TABLE t (b VARCHAR(9), a INT, m DECIMAL(12,2), d DATE, x BLOB, PRIMARY KEY (a, b)); INSERT INTO t "
        f"SELECT i MOD 7, i, i / 4, DATE '2024-01-01' + INTERVAL i DAY, UNHEX(MD5(i)) FROM {numbers(3000)}"
    )
    for statements in ("DO 0", "UPDATE t SET m = NULL WHERE a MOD 90 = 0; DELETE FROM t WHERE a MOD 70 = 0"):
        db.source(statements)
        db.catch_up(None, s3_lake.sink(partition_by=["b"]))
    weir.run(weir.job("back.toml", source=s3_lake.source(), sink=mysql_sink(db.mysql, db.dst), parallelism=3))
    db.assert_copied("t")
    assert [row[4] for row in db.target("SHOW KEYS FROM t")] == ["a", "b"]


@only("merge-on-read", "iceberg")
def test_tables_are_found_by_folder_and_by_pattern(weir, lake):
    for name in ("shop.a", "shop.b", "crm.a"):
        lake.load(checkpoints([put(1, name)], table=name))
    (lake.folder("shop") / "notes").mkdir()
    (lake.folder("shop") / "notes/read-me.txt").write_text("no table")

    def found(**options):
        return sorted(row["v"] for row in lake.printed(**options).rows)

    assert found() == ["crm.a", "shop.a", "shop.b"]
    assert found(tables=["shop.*"]) == found(url=lake.location("shop")) == ["shop.a", "shop.b"]
    assert found(tables=["*.a"]) == ["crm.a", "shop.a"]
    weir.run(weir.job("one.toml", source=lake.source(url=lake.location("crm.a")), sink=files("out")))
    assert stored(weir.folder / "out/crm/a") == [{"id": 1, "v": "crm.a"}]
    assert "typo" in refusal(lake.printed(tables=["shop.a", "shop.typo"], code=2))
    for empty in ("shop.notes", "absent"):
        refusal(lake.printed(url=lake.location(empty), code=2))


def fill(lake):
    groups = [[put(key, "old") for key in range(first, first + 1000)] for first in (0, 1000, 2000)]
    changes = [put(key, "new") for key in range(0, 3000, 101)] + [delete(key, None) for key in range(0, 3000, 37)]
    lake.load(checkpoints(*groups, changes))


def reading(lake, rate=None, parallelism=2):
    pace = {"throttle": rate and {"rows_per_second": rate}, "checkpoint": OFTEN, "parallelism": parallelism}
    return lake.weir.job(source=lake.source(), sink=files("out"), **pace)


def test_a_killed_read_resumes_in_the_snapshot_that_it_began(weir, lake):
    fill(lake)
    expected = lake.rows()
    crash(weir, reading(lake, 1500), "decided:6", "--fresh")
    crash(weir, reading(lake, 1500, parallelism=1), "prepared:5")
    done = rows_in(checkpoint(weir))
    assert 0 < done < len(expected)
    lake.load(checkpoints([put(2999, "later"), delete(2998, None), put(5000, "later")]), file="writer.toml")
    assert weir.run(reading(lake, parallelism=3)).summary["rows_read"] == len(expected) - done
    assert_same(stored(weir.folder / "out"), expected)


def test_a_read_whose_snapshot_is_gone_asks_for_a_fresh_start(weir, lake):
    fill(lake)
    crash(weir, reading(lake, 1500), "decided:4", "--fresh")
    for _ in range(2):
        groups = [[put(turn, "later")] for turn in range(20)]
        lake.load(checkpoints(*groups), file="writer.toml", existing="overwrite", keep_commits=2)
    assert "--fresh" in refusal(weir.run(reading(lake), code=None))


@only("iceberg")
def test_pyicebergs_nested_and_evolved_columns(lake):
    token = uuid.UUID(int=2**127 + 5)
    columns = {
        "n": pa.array([1], pa.int32()),
        "gone": ["old"],
        "items": [[1, None]],
        "pair": [{"a": "é"}],
        "lookup": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32())),
        "token": pa.array([token.bytes], pa.uuid()),
    }
    table = Folder(lake.folder()).create(pa.table(columns).schema)
    table.append(pa.table(columns))
    table.update_schema().update_column("n", LongType()).delete_column("gone").rename_column("pair.a", "b").commit()
    table.update_schema().rename_column("n", "number").add_column("gone", StringType()).commit()
    [row] = lake.printed().rows
    nested = [row.pop(name) for name in ("items", "pair", "lookup")]
    assert nested == [[1, None], {"b": "é"}, {"k": 1}]
    assert b64decode(row.pop("token")) == token.bytes
    assert row == {"number": 1, "gone": None}


@only("merge-on-read")
@pytest.mark.parametrize(
    ("name", "value", "word"),
    [
        ("hoodie.table.version", 4, "version"),
        ("hoodie.table.version", 10, "version"),
        ("hoodie.compaction.payload.class", "com.example.Adding", "custom"),
        ("hoodie.datasource.write.drop.partition.columns", "true", "partition columns"),
    ],
)
def test_hudi_tables_that_would_be_misread_are_refused(lake, name, value, word):
    groups = [put(key, "north") for key in range(2000)], [delete(1, None)]
    lake.load(checkpoints(*groups), partition_by=["v"])
    set_property(lake, name, value)
    assert word in refusal(lake.printed(code=None))


def needed_files(lake):
    """One of each kind that a reader can't do without."""
    live = lake.live_files()
    if lake.is_hudi:
        logs = [file for file in live if ".log." in file.name]
        assert logs or lake.kind == "copy-on-write"
        return [next(file for file in live if file not in logs), *logs[:1], lake.instants()[-1]]
    table = lake.open()
    snapshot, task = table.current_snapshot(), next(task for task in table.scan().plan_files() if task.delete_files)
    paths = [task.file.file_path, next(iter(task.delete_files)).file_path, snapshot.manifest_list]
    paths += [snapshot.manifests(table.io)[0].manifest_path, iceberg_metadata(lake.location())]
    return [Path(path.removeprefix("file://")) for path in paths]


def test_a_damaged_file_is_named(lake):
    fill(lake)
    faults = []
    for file in needed_files(lake):
        content = file.read_bytes()
        middle = len(content) // 2
        damages = {
            "cut": content[:middle],
            "other": b"\xff" * len(content),
            "end": content[:-24] + b"\xff" * 20 + content[-4:],
        }
        for damage, damaged in damages.items():
            file.write_bytes(damaged)
            result = lake.printed(code=None)
            if result.code == 0 or file.name not in refusal(result):
                faults.append((file.name, damage, result.stderr))
        # Not every byte is under a checksum, so this may go unnoticed.
        file.write_bytes(content[:middle] + b"\xff" * 12 + content[middle + 12 :])
        if (result := lake.printed(code=None)).code != 0:
            refusal(result)
        file.write_bytes(content)
    assert faults == []


def test_a_sink_commits_nothing_on_top_of_a_damaged_file(lake):
    lake.load(checkpoints([put(1, "old"), put(2, "old")]))
    [file], commits = lake.live_files(), lake.commits()
    content = file.read_bytes()
    file.write_bytes(content[:-9])
    job = lake.job(checkpoints([put(1, "new")]))
    assert file.name in refusal(lake.weir.run(job, "--fresh", code=None))
    assert lake.commits() == commits
    file.write_bytes(content)
    lake.weir.run(job)
    assert lake.values() == [(1, "new"), (2, "old")]
