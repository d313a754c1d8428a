"""Folders and files that the sink writes."""

import json
from urllib.parse import unquote

import duckdb
import pyarrow.parquet as pq
import pytest

from tests.support.files import PRINT, data_files, files, ids, parse, put, refusal, rejects, stored
from tests.support.weir import SCRIPTED

FORMATS = ["csv", "json", "parquet"]
ODD = ["a/b", "..", ".", "a=b", "100%", "%2F", "水 坝", "it's", 'q"', "a\\b", "x\ny", "*?[", "#1", " x ", "_x", "a+b"]


def generated(rows):
    return {"connector": "generate", "rows": rows}


def scripted(*steps, table="db.t", columns=None, **options):
    columns = columns or {"id": "int64", "k": "text"}
    steps = [step if isinstance(step, dict) else {"rows": step} for step in steps]
    return {"connector": SCRIPTED, "table": table, "columns": columns, "steps": steps, **options}


def write(weir, source, code=0, **sink):
    return weir.run(weir.job(source=source, sink=files("out", **sink)), "--fresh", code=code)


def folders(weir):
    root = weir.folder / "out/db/t"
    return {str(path.parent.relative_to(root)): ids(stored(path.parent)) for path in data_files(root)}


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd", "snappy"])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_and_compression_is_read_by_others_and_by_weir(weir, format, compression):
    rows = [{"id": n, "k": f"水 {n}"} for n in range(9000)]
    put(weir.folder, {"t.jsonl": "\n".join(map(json.dumps, rows))})
    write(weir, files("t.jsonl"), format=format, compression=compression)
    written = [{**row, "id": int(row["id"])} for row in stored(weir.folder / "out")]
    back = weir.run(weir.job("back.toml", source=files("out/t"), sink=PRINT)).rows
    assert sorted(written, key=lambda row: row["id"]) == sorted(back, key=lambda row: row["id"]) == rows
    path = data_files(weir.folder / "out")[0]
    if format == "parquet":
        codec = pq.read_metadata(path).row_group(0).column(0).compression
        assert codec == compression.upper().replace("NONE", "UNCOMPRESSED")
    else:
        assert path.suffix == {"gzip": ".gz", "zstd": ".zst", "snappy": ".sz"}.get(compression, path.suffixes[0])


def test_csv_takes_a_delimiter_and_no_header(weir):
    write(weir, scripted([{"id": 1, "k": "a;b,c"}]), format="csv", delimiter=";", header=False)
    assert [path.read_text() for path in data_files(weir.folder / "out")] == ['1;"a;b,c"\n']


@pytest.mark.parametrize("format", FORMATS)
def test_odd_partition_values_stay_in_one_folder_each_and_come_back(weir, format):
    values = [*ODD, "", None, "__HIVE_DEFAULT_PARTITION__"]
    write(weir, scripted([{"id": n, "k": k} for n, k in enumerate(values)]), format=format, partition_by=["k"])
    assert len(folders(weir)) == len(values) and all("/" not in name for name in folders(weir))
    back = weir.run(weir.job("back.toml", source=files("out/db/t"), sink=PRINT)).rows
    assert {row["id"]: row["k"] for row in back} == dict(enumerate(values))


def test_duckdb_reads_odd_partition_values(weir):
    values = [*ODD, None]
    write(weir, scripted([{"id": n, "k": k} for n, k in enumerate(values)]), partition_by=["k"])
    query = f"SELECT id, k FROM read_parquet('{weir.folder}/out/db/t/*/*.parquet', hive_partitioning = true)"
    assert dict(duckdb.sql(query).fetchall()) == dict(enumerate(values))


def test_odd_partition_values_on_s3(weir, minio, bucket):
    source = scripted([{"id": n, "k": k} for n, k in enumerate(ODD)])
    weir.run(weir.job(source=source, sink=files(f"s3://{bucket}/lake", client=minio.client, partition_by=["k"])))
    found = {unquote(key.split("/")[3]): ids(parse(key, minio.read(bucket, key))) for key in minio.keys(bucket)}
    assert found == {f"k={k}": [n] for n, k in enumerate(ODD)}
    back = weir.run(weir.job("back.toml", source=files(f"s3://{bucket}/lake/db/t", client=minio.client), sink=PRINT))
    assert {row["id"]: row["k"] for row in back.rows} == dict(enumerate(ODD))


def test_a_value_too_long_for_a_folder_is_one_rejected_row(weir):
    source = scripted([{"id": 1, "k": "a"}, {"id": 2, "k": "x" * 300}])
    result = weir.run(weir.job(source=source, sink=files("out", partition_by=["k"]), errors={"max_rows": 1}))
    assert folders(weir) == {"k=a": [1]} and [row["column"] for row in rejects(result)] == ["k"]


def test_many_interleaved_partitions_get_one_file_each(weir):
    put(weir.folder, {"t.csv": "id,k\n" + "".join(f"{n},{n % 400}\n" for n in range(40_000))})
    weir.run(weir.job(source=files("t.csv", table="db.t"), sink=files("out", partition_by=["k"]), parallelism=1))
    assert folders(weir) == {f"k={k}": list(range(k, 40_000, 400)) for k in range(400)}
    assert len(data_files(weir.folder / "out")) == 400


@pytest.mark.parametrize(
    ("kind", "value", "level", "zone", "folder"),
    [
        ("timestamp", "2023-12-31T23:30:00Z", "day(at)", None, "at_day=2023-12-31"),
        ("timestamp", "2023-12-31T23:30:00Z", "year(at)", "Asia/Shanghai", "at_year=2024"),
        ("timestamp", "2024-07-01T02:00:00Z", "month(at)", "America/New_York", "at_month=2024-06"),
        ("timestamp", "2024-03-31T01:00:00Z", "hour(at)", "Europe/Berlin", "at_hour=2024-03-31-03"),
        ("timestamp", "1969-12-31T23:59:59.5Z", "day(at)", None, "at_day=1969-12-31"),
        ("datetime", "2023-12-31 23:30:00", "day(at)", "Asia/Shanghai", "at_day=2023-12-31"),
        ("date", "2024-02-29", "month(at)", "America/New_York", "at_month=2024-02"),
        ("date", None, "day(at)", None, "at_day=__HIVE_DEFAULT_PARTITION__"),
    ],
)
def test_time_partitions_follow_the_time_zone(weir, kind, value, level, zone, folder):
    source = scripted([{"id": 1, "at": value}], columns={"id": "int64", "at": kind})
    write(weir, source, partition_by=[level], time_zone=zone)
    assert folders(weir) == {folder: [1]}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"partition_by": ["nope"]}, "nope"),
        ({"partition_by": ["day(k)"]}, "day(k)"),
        ({"partition_by": ["week(k)"]}, "month"),
        ({"partition_by": ["id", "k"]}, "partition_by"),
        ({"time_zone": "Mars/Base"}, "Mars/Base"),
        ({"format": "binary"}, "binary"),
        ({"folder": "{tabel}"}, "tabel"),
        ({"format": "csv", "delimiter": '"'}, "delimiter"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_written(weir, options, named):
    assert named in refusal(write(weir, scripted([{"id": 1, "k": "a"}]), code=2, **options))
    assert data_files(weir.folder / "out") == []


@pytest.mark.parametrize(("format", "compression"), [("csv", None), ("json", "gzip"), ("parquet", None)])
def test_files_end_near_max_file_size(weir, format, compression):
    write(weir, generated(60_000), format=format, compression=compression, max_file_size="256KiB")
    sizes = [path.stat().st_size for path in data_files(weir.folder / "out")]
    assert len(sizes) > 2 and 128 << 10 < max(sizes) < 384 << 10
    assert ids(stored(weir.folder / "out")) == list(range(1, 60_001))


OLD, NEW = [{"id": 1, "k": "a"}, {"id": 2, "k": "b"}], [{"id": 3, "k": "b"}, {"id": 4, "k": "c"}]


def test_a_folder_that_holds_files_stops_a_fresh_run(weir):
    write(weir, scripted(OLD))
    message = refusal(write(weir, scripted(NEW), code=2))
    assert all(choice in message for choice in ("existing", "append", "overwrite-partitions"))
    assert folders(weir) == {".": [1, 2]}


@pytest.mark.parametrize(
    ("existing", "rows", "expected"),
    [
        ("append", NEW, {"k=a": [1], "k=b": [2, 3], "k=c": [4]}),
        ("overwrite", NEW, {"k=b": [3], "k=c": [4]}),
        ("overwrite-partitions", NEW, {"k=a": [1], "k=b": [3], "k=c": [4]}),
        ("overwrite", [], {}),
        ("overwrite-partitions", [], {"k=a": [1], "k=b": [2]}),
    ],
)
def test_existing_says_what_happens_to_old_files(weir, existing, rows, expected):
    write(weir, scripted(OLD, table="db.t2"))
    write(weir, scripted(OLD), partition_by=["k"])
    write(weir, scripted(rows), partition_by=["k"], existing=existing)
    assert folders(weir) == expected
    assert ids(stored(weir.folder / "out/db/t2")) == [1, 2]


def test_overwrite_on_s3_spares_a_table_with_a_longer_name(weir, minio, bucket):
    sink = files(f"s3://{bucket}", client=minio.client, existing="overwrite")
    for source in (scripted(OLD, table="db.t2"), scripted(OLD), scripted(NEW)):
        weir.run(weir.job(source=source, sink=sink), "--fresh")
    found = [(key.split("/")[1], ids(parse(key, minio.read(bucket, key)))) for key in minio.keys(bucket)]
    assert found == [("t", [3, 4]), ("t2", [1, 2])]


def test_a_failed_overwrite_leaves_the_old_data(weir):
    write(weir, scripted(OLD))
    put(weir.folder, {"t.csv": "id,k\n" + "7,x\n" * 2000 + "ragged\n"})
    source, sink = files("t.csv", table="db.t"), files("out", existing="overwrite")
    job = weir.job(source=source, sink=sink, throttle={"rows_per_second": 4000}, checkpoint={"interval": "50ms"})
    weir.run(job, "--fresh", code=1)
    assert folders(weir) == {".": [1, 2]}


@pytest.mark.parametrize("existing", ["overwrite", "overwrite-partitions"])
def test_a_killed_overwrite_leaves_the_old_data_and_resumes(weir, existing):
    write(weir, generated(5))
    slow = {"throttle": {"rows_per_second": 4000}, "checkpoint": {"interval": "50ms"}}
    job = weir.job(source=generated(4000), sink=files("out", existing=existing), **slow)
    weir.run(job, "--fresh", code=-9, env={"WEIR_FAILPOINT": "decided:5"})
    assert ids(stored(weir.folder / "out")) == [1, 2, 3, 4, 5]
    weir.run(job)
    assert ids(stored(weir.folder / "out")) == list(range(1, 4001))


def test_a_rerun_of_an_overwriting_job_keeps_its_own_files(weir):
    write(weir, scripted(OLD))
    job = weir.job("next.toml", source=files("in", table="db.t"), sink=files("out", existing="overwrite"))
    for number in (7, 8):
        put(weir.folder, {f"in/{number}.csv": f"id,k\n{number},x\n"})
        weir.run(job)
    assert folders(weir) == {".": [7, 8]}


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_empty_table_shows_its_columns(weir, format):
    write(weir, scripted(OLD), format=format)
    write(weir, scripted(), format=format, existing="overwrite")
    table = duckdb.sql(f"FROM '{weir.folder}/out/db/t/*.{format}'")
    assert (table.columns, table.fetchall()) == (["id", "k"], [])


def test_odd_table_names_get_one_folder_each(weir, mysql, src):
    names = ["a/b", "..", "a.b", "订单 表", "it's", 'q"', "a%2Fb", "a*", "_weir", "{table}", "k=v"]
    for number, name in enumerate(names):
        mysql.sql(f"CREATE TABLE {src}.`{name}` (id INT PRIMARY KEY); INSERT INTO {src}.`{name}` VALUES ({number})")
    write(weir, {"connector": "mysql", "url": mysql.url, "tables": [f"{src}.*"]})
    found = {unquote(folder.name): ids(stored(folder)) for folder in (weir.folder / "out" / src).iterdir()}
    assert found == {name: [number] for number, name in enumerate(names)}


@pytest.mark.parametrize("format", FORMATS)
def test_changes_carry_their_operation_in_order(weir, format):
    changes = [("insert", "a"), ("update-before", "a"), ("update-after", "b"), ("delete", "b")]
    rows = [{"id": 1, "k": k, "_op": operation} for operation, k in changes]
    write(weir, scripted(rows[:1], rows[1:3], rows[3:], key=["id"], changes=True), format=format)
    assert [(row["_op"], row["k"]) for row in stored(weir.folder / "out")] == changes


def test_a_new_column_starts_a_new_file(weir):
    wider = {"columns": {"id": "int64", "k": "text", "n": "int64"}, "rows": [{"id": 3, "k": "c", "n": 9}]}
    write(weir, scripted(OLD[:1], wider), format="csv")
    assert stored(weir.folder / "out") == [{"id": "1", "k": "a"}, {"id": "3", "k": "c", "n": "9"}]


@pytest.mark.parametrize(("format", "compression"), [("csv", "gzip"), ("json", None), ("parquet", None)])
def test_a_reader_never_sees_a_partial_file(weir, format, compression):
    sink = files("out", format=format, compression=compression, folder="t")
    slow = {"throttle": {"rows_per_second": 20_000}, "checkpoint": {"interval": "100ms"}}
    process, seen = weir.start("run", weir.job(source=generated(20_000), sink=sink, **slow)), {}
    while process.popen.poll() is None:
        for path in set((weir.folder / "out/t").glob("*")) - set(seen):
            seen[path] = path.read_bytes()
    process.finish()
    assert seen and all(path.read_bytes() == data for path, data in seen.items())
    assert ids(stored(weir.folder / "out")) == list(range(1, 20_001))
    assert sorted(path for path in (weir.folder / "out").rglob("*") if path.is_file()) == data_files(
        weir.folder / "out"
    )


@pytest.mark.parametrize(
    ("source", "sink"),
    [
        ("data/orders/*.csv", {"existing": "overwrite"}),
        ("data/orders/a.csv", {"existing": "overwrite-partitions"}),
        ("data/or*/a*.csv", {"existing": "overwrite"}),
        ("data/orders/*.csv", {"existing": "append", "format": "csv"}),
    ],
)
def test_a_table_does_not_land_on_the_jobs_input(weir, source, sink):
    put(weir.folder, {"data/orders/a.csv": "id\n1\n"})
    result = weir.run(weir.job(source=files(source, table="orders"), sink=files("data", **sink)), code=2)
    assert "the input of" in result.stderr and (weir.folder / "data/orders/a.csv").exists()
