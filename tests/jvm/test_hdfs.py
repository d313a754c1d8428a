"""Files, lake tables and checkpoints on hdfs://."""

import random
import signal

import pyarrow.parquet as pq
import pytest

from tests.jvm.conftest import churn, orders, spark_rows, weir_rows
from tests.lakes.conftest import Lake, assert_same, refusal
from tests.support.failures import OFTEN, crash
from tests.support.files import tree
from tests.support.jobs import PRINT, generate


def test_files_and_their_checkpoints_survive_kills(weir, hdfs, dst):
    url, rows = f"{hdfs.url}/{dst}", 6000
    sink = {"connector": "files", "url": f"{url}/out", "folder": "t"}
    keys = {"checkpoint": {"url": f"{url}/state", **OFTEN}, "throttle": {"rows_per_second": 1000}, "parallelism": 2}
    job = weir.job(source=generate(rows), sink=sink, **keys)
    for point in ("prepared:2", "decided:2", "file-changed:3", "committed:1"):
        crash(weir, job, point)
    weir.run(job)
    assert hdfs.files(f"/{dst}/state") and not (weir.folder / ".weir").exists()
    assert all(path.startswith(f"/{dst}/out/t/") and path.endswith(".parquet") for path in hdfs.files(f"/{dst}/out"))
    stored = pq.read_table(hdfs.download(f"/{dst}/out/t", weir.folder / "copy")).to_pylist()
    assert len(stored) == len({row["id"] for row in stored}) == rows
    job = weir.job("read.toml", source={"connector": "files", "url": f"{url}/out/t/*.parquet"}, sink=PRINT)
    assert_same(weir.run(job).rows, stored)


def test_files_of_any_size_and_name_go_there_and_back(weir, hdfs, dst):
    files = {"empty": b"", "a b/é=1%2F.txt": b"text", "large.bin": random.Random(1).randbytes(20 << 20)}
    for name, content in files.items():
        (weir.folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (weir.folder / "in" / name).write_bytes(content)
    for origin, target in (("in", f"{hdfs.url}/{dst}"), (f"{hdfs.url}/{dst}", "back")):
        source = {"connector": "files", "url": origin, "format": "binary"}
        weir.run(weir.job(source=source, sink={"connector": "files", "url": target}), "--fresh")
    assert tree(hdfs.download(f"/{dst}", weir.folder / "copy")) == files
    assert tree(weir.folder / "back") == files


def test_a_user_who_may_not_write_is_told_so(weir, hdfs, dst):
    sink = {"connector": "files", "url": f"{hdfs.url}/{dst}", "client": {"user": "guest"}}
    assert "Permission denied" in refusal(weir.run(weir.job(source=generate(), sink=sink), code=None))
    assert hdfs.files(f"/{dst}") == []


def test_a_lake_table_survives_kills(weir, db, kind, hdfs, spark):
    lake, table = Lake(kind, weir, f"{hdfs.url}/{db.dst}/lake"), f"{db.src}.t"
    sink = lake.sink(partition_by=["region"], keep_commits=3)
    job = db.cdc(None, sink, checkpoint={"url": f"{hdfs.url}/{db.dst}/state"})
    db.source(orders())
    weir.run(job, "--until-caught-up")
    for turn, point in enumerate(["decided:1", "committed:1", *(f"file-changed:{step}" for step in (1, 3, 5, 7))]):
        db.source(churn(turn))
        result = weir.run(job, "--until-caught-up", code=None, env={"WEIR_FAILPOINT": point})
        assert result.code == -signal.SIGKILL or (turn > 3 and result.code == 0), result.stderr
        weir.run(job, "--until-caught-up")
    assert_same(spark_rows(spark, lake, table), db.rows("t"))
    assert_same(weir_rows(weir, lake.source(), table), db.rows("t"))


@pytest.mark.parametrize("umask", ["027", "u=rwx,g=rx,o="])
def test_hadoops_umask_is_obeyed(weir, hdfs, dst, umask):
    (weir.folder / "core-site.xml").write_text(
        "<configuration><property><name>fs.permissions.umask-mode</name>"
        f"<value>{umask}</value></property></configuration>"
    )
    job = weir.job(source=generate(3), sink={"connector": "files", "url": f"{hdfs.url}/{dst}/out", "folder": "t"})
    weir.run(job, env={"HADOOP_CONF_DIR": str(weir.folder)})
    paths = [f"/{dst}", f"/{dst}/out/t", *hdfs.files(f"/{dst}")]
    assert [hdfs.permission(path) for path in paths] == ["750", "750", "640"]
