"""Hudi's own rules for reading. A table is made another's by taking Weir's records out of it."""

import shutil
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tests.lakes.conftest import HUDI, assert_same, checkpoints, delete, edit_json, only, put, refusal, set_property
from tests.support.failures import mysql_sink
from tests.support.files import files
from tests.support.mysql_jobs import server_setting

DAYS = {"id": "int64", "dt": "text", "v": "text"}


def disown(lake):
    def forget(commit):
        commit["extraMetadata"] = {"schema": commit["extraMetadata"]["schema"]}

    set_property(lake, "weir.table.v1", "")
    for file in lake.instants():
        edit_json(file, forget)


@only(*HUDI)
def test_in_anothers_table_a_key_is_unique_in_its_partition(weir, lake, mysql, dst):
    lake.load(checkpoints([put(1, "d1", "a")], columns=DAYS), partition_by=["dt"])
    disown(lake)
    lake.load(checkpoints([put(1, "d2", "b")], [put(1, "d3", "c"), put(1, "d1", "new")], columns=DAYS))
    lake.load(checkpoints([delete(1, "d2", "b")], columns=DAYS))
    assert lake.values() == [(1, "d1", "new"), (1, "d3", "c")]
    assert "needs its partition" in lake.load(checkpoints([delete(1, None, None)], columns=DAYS), code=1).stderr
    weir.run(weir.job("out.toml", source=lake.source(), sink=mysql_sink(mysql, dst)))
    assert mysql.sql(f"SELECT * FROM {dst}.t ORDER BY dt") == lake.values()


@only(*HUDI)
def test_a_stray_folder_is_no_partition(lake):
    lake.load(checkpoints([put(1, "a")]), partition_by=["v"])
    [file] = lake.live_files()
    (lake.folder() / "backup").mkdir()
    shutil.copy(file, lake.folder() / "backup")
    assert lake.printed().rows == [{"id": 1, "v": "a"}]


@only(*HUDI)
def test_two_tables_of_one_name_are_refused(weir, lake):
    lake.load(checkpoints([put(1, "a")]))
    shutil.copytree(lake.folder("shop"), weir.folder / "lake/us/shop")
    assert "are named shop.t" in refusal(lake.printed(code=2))


@only(*HUDI)
def test_chinese_columns_get_names_that_differ(lake):
    columns = {"id": "int64", "金额": "int64", "数量": "int64"}
    lake.load(checkpoints([put(1, 2, 3)], columns=columns))
    assert_same(lake.rows(), [{"id": 1, "_x91D1_x989D": 2, "_x6570_x91CF": 3}])


@only(*HUDI)
def test_a_datetime_is_the_instant_that_its_servers_clocks_show_so(db, lake):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME); INSERT INTO t VALUES (1, '2024-05-01 03:00')")
    with server_setting(db.mysql, "time_zone", "+08:00"):
        db.catch_up(None, lake.sink(partition_by=["day(at)"]))
        db.weir.host("verify", db.weir.folder / "job.toml")
    at = datetime(2024, 4, 30, 19, tzinfo=UTC)
    assert lake.rows(f"{db.src}.t") == [{"id": 1, "at": at, "at_day": "2024-05-01"}]


@only(*HUDI)
def test_commits_stay_for_an_hour_by_default(lake):
    lake.load(checkpoints(*([put(1, str(turn))] for turn in range(35))))
    assert len(lake.commits()) >= 35


@only("merge-on-read")
def test_a_row_that_comes_back_older_outlasts_an_earlier_log(lake):
    columns = {"id": "int64", "n": "int64"}
    lake.load(checkpoints([put(1, 1)], [put(1, 9)], [delete(1, 9), put(1, 5)], columns=columns), order_by="n")
    assert lake.printed().rows == lake.rows() == [{"id": 1, "n": 5}]


@only(*HUDI)
def test_bytes_and_small_decimals_are_spelled_in_a_key_as_java_spells_them(weir, lake):
    row = {"b": [b"\0\xff"], "d": pa.array([Decimal("0.00000012")], pa.decimal128(9, 8))}
    pq.write_table(pa.table(row), weir.folder / "in.parquet")
    lake.load(files("in.parquet", table="shop.t"), key=["b", "d"])
    assert pq.read_table(*lake.live_files())["_hoodie_record_key"].to_pylist() == ["b:00ff,d:1.2E-7"]


def test_a_partitions_date_gains_its_time_of_day(db, lake):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, at DATE); INSERT INTO t VALUES (1, '2024-05-01'), (2, NULL)")
    sink = lake.sink(partition_by=["day(at)"], schema_changes="evolve")
    db.catch_up(None, sink)
    db.source("ALTER TABLE t MODIFY at DATETIME; INSERT INTO t VALUES (3, '2024-05-01 23:00')")
    db.catch_up(None, sink)
    db.weir.host("verify", db.weir.folder / "job.toml")
    rows = sorted(lake.rows(f"{db.src}.t"), key=lambda row: row["id"])
    assert rows[1]["at"] is None and rows[2]["at"] - rows[0]["at"] == timedelta(hours=23)
    assert len({file.parent for file in lake.live_files(f"{db.src}.t")}) == 2
