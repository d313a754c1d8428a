"""A job that is killed anywhere delivers every row once when it is run again."""

import json
import random
import signal
import time
from pathlib import Path

import duckdb
import pytest

from tests.support.failures import OFTEN, checkpoint, crash, mysql_sink, rows_in, while_running
from tests.support.weir import SCRIPTED

KINDS = ["keyed", "keyless", "staged", "split", "insert", "s3", "s3-keyless"]
# Slow enough that even a busy machine passes these points long before the end.
SLOW = 1500
MIDWAY = ["writing:8", "prepared:4", "created:6", "decided:4"]
POINTS = [
    *((kind, point) for kind in KINDS for point in MIDWAY),
    *((kind, point) for kind in ("split", "insert", "s3") for point in ("committed:3", "settled:3")),
    *((kind, "writer-committed:2") for kind in ("split", "insert")),
]
TOTALS = {"rows_read": 4000, "rows_written": 4000, "rows_rejected": 0}


@pytest.mark.each_value
@pytest.mark.parametrize(("copy", "point"), POINTS, indirect=["copy"])
def test_a_kill_at_each_step_of_a_checkpoint(weir, copy, point):
    crash(weir, copy.job(3, SLOW), point)
    assert copy.checkpointed() < copy.ROWS
    assert copy.finish(2).summary["total"] == TOTALS


@pytest.mark.parametrize("copy", KINDS, indirect=True)
def test_kills_while_the_target_is_being_created(weir, copy):
    job = copy.job(2)
    for point in ("created:1", "claimed:1", "recovered:1", "prepared:1", "decided:1", "committed:1", "applied:1"):
        crash(weir, job, point)
    assert copy.finish(3).summary["total"] == TOTALS


@pytest.mark.parametrize("copy", KINDS, indirect=True)
def test_kills_while_the_copy_is_ending(weir, copy):
    copy.checkpoint["interval"] = "1h"
    crash(weir, copy.job(3), "decided:2")
    assert copy.checkpointed() == copy.ROWS
    before, job = copy.fetched(), copy.job(1)
    for point in ("recovered:1", "committed:1", "applied:1", "settled:1", "finished:1"):
        crash(weir, job, point)
    weir.run(job)
    assert copy.fetched() - before < 10
    assert copy.finish().summary["nothing_new"]


@pytest.mark.parametrize("copy", KINDS, indirect=True)
def test_kills_at_random_moments(weir, copy):
    chance = random.Random(f"kills of {copy.kind}")
    for _ in range(5):
        before = copy.checkpointed()
        process = weir.start("run", copy.job(chance.randint(1, 4), SLOW))
        if chance.random() < 0.7:
            while_running(process, lambda before=before: copy.checkpointed() != before, "it has made progress")
        time.sleep(chance.uniform(0, 0.15))
        process.stop(signal.SIGKILL, code=-signal.SIGKILL)
    assert copy.finish(5).summary["total"] == TOTALS


@pytest.mark.parametrize("copy", ["keyed", "split", "insert", "s3"], indirect=True)
def test_checkpointed_ranges_are_not_read_again(weir, copy):
    process = weir.start("run", copy.job(3, SLOW))
    copy.await_rows(process, 1000)
    process.stop(signal.SIGKILL, code=-signal.SIGKILL)
    before, left = copy.fetched(), copy.ROWS - copy.checkpointed()
    result = weir.run(copy.job(2))
    # The server also counts the look past each range's end.
    assert left <= copy.fetched() - before <= left + 100
    assert result.summary["rows_read"] == left
    copy.assert_exact()


@pytest.mark.parametrize("copy", ["staged", "s3-keyless"], indirect=True)
def test_an_unfinished_copy_that_must_start_again_shows_no_row(weir, copy):
    process = weir.start("run", copy.job(3, SLOW))
    copy.await_rows(process, 300)
    process.stop(signal.SIGKILL, code=-signal.SIGKILL)
    assert copy.copied() == sorted(copy.earlier)
    copy.finish()


@pytest.mark.parametrize("point", ["writing:8", "prepared:4", "decided:4"])
@pytest.mark.parametrize("copy", ["keyed", "insert", "s3"], indirect=True)
def test_incremental_mode_is_killed_in_its_first_copy_and_in_a_later_look(weir, mysql, src, copy, point):
    copy.source |= {"mode": "incremental", "cursor": "update_time"}
    mysql.sql(f"CREATE INDEX i ON {src}.t (update_time)")
    crash(weir, copy.job(3, SLOW), point)
    copy.finish(2)
    # Hundreds of rows share each cursor value, so a checkpoint falls among them.
    mysql.sql(
        f"INSERT INTO {src}.t SELECT id + 4000, name, age, note, amount, '2025-01-01' + INTERVAL id MOD 7 DAY "
        f"FROM {src}.t"
    )
    crash(weir, copy.job(1, SLOW), point)
    assert copy.finish(3).summary["total"]["rows_written"] == 8000
    assert weir.run(copy.job()).summary["rows_written"] == 0


def rejected_ids(result):
    files = Path(result.summary["rejects"].removeprefix("file://")).iterdir()
    return sorted(json.loads(line)["row"]["id"] for file in files for line in file.read_text().splitlines())


@pytest.mark.parametrize("copy", ["keyed", "keyless", "split", "insert"], indirect=True)
def test_rows_that_the_sink_rejects_are_kept_once(weir, mysql, src, dst, copy):
    mysql.sql(f"CREATE DATABASE {dst}; CREATE TABLE {dst}.t LIKE {src}.t")
    mysql.sql(f"ALTER TABLE {dst}.t ADD CHECK (id MOD 40 > 0)")
    bad = [row[0] for row in mysql.sql(f"SELECT id FROM {src}.t WHERE id MOD 40 = 0 ORDER BY id")]
    # A reject that counted twice would pass this limit.
    errors = {"max_rows": len(bad)}
    for parallelism, point in ((3, "rejects-stored:2"), (1, "decided:5"), (2, "rejects-stored:1"), (2, "prepared:4")):
        crash(weir, copy.job(parallelism, SLOW, errors=errors), point)
    result = weir.run(copy.job(4, errors=errors))
    assert rejected_ids(result) == bad
    assert result.summary["total"]["rows_rejected"] == len(bad)
    assert copy.copied() == sorted(mysql.sql(f"SELECT * FROM {src}.t WHERE id MOD 40"))


@pytest.mark.parametrize("copy", ["keyed", "keyless"], indirect=True)
def test_a_transform_keeps_its_state_and_its_rejects_across_kills(weir, mysql, src, dst, copy):
    keys = {"transform": {"connector": SCRIPTED, "sum": True, "reject_every": 25}, "errors": {"max_rows": 160}}
    for parallelism, point in ((3, "decided:5"), (1, "prepared:4"), (2, "rejects-stored:2"), (4, "created:5")):
        crash(weir, copy.job(parallelism, SLOW, **keys), point)
    assert 0 < copy.checkpointed() < copy.ROWS
    crash(weir, copy.job(2, **keys), "writing:1")
    crash(weir, copy.job(2, **keys), "finished:1")
    result = weir.run(copy.job(3, **keys))
    assert copy.copied() == mysql.sql(f"SELECT SUM(id) FROM {src}.t WHERE id MOD 25")
    assert rejected_ids(result) == list(range(25, 4001 if copy.resumes else 3991, 25))


def test_a_kill_between_two_sinks_commits(weir, mysql, src, dst):
    mysql.fill_orders(f"{src}.keyed", 3000)
    mysql.fill_orders(f"{src}.keyless", 1000, key=False)

    def job(parallelism, throttle=None):
        source = {"connector": "mysql", "url": mysql.url, "tables": [f"{src}.*"], "split_rows": 500}
        sinks = [{"connector": "files", "url": "out"}, mysql_sink(mysql, dst, write="insert")]
        return weir.job(parallelism=parallelism, source=source, sink=sinks, checkpoint=OFTEN, throttle=throttle)

    for parallelism, point in ((3, "committed:5"), (2, "writer-committed:2"), (1, "committed:4")):
        crash(weir, job(parallelism, {"rows_per_second": SLOW}), point)
    assert 0 < rows_in(checkpoint(weir)) < 4000
    weir.run(job(4))
    for table in ("keyed", "keyless"):
        expected = mysql.sql(f"SELECT * FROM {src}.{table} ORDER BY id")
        assert mysql.sql(f"SELECT * FROM {dst}.{table} ORDER BY id") == expected
        assert duckdb.sql(f"FROM '{weir.folder}/out/{src}/{table}/*.parquet' ORDER BY id").fetchall() == expected
