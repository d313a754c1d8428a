"""A second process takes the job over, and the first can't do harm afterwards."""

import signal

import pytest

from tests.support.failures import checkpoint, freeze, mysql_sink, script, state_files, step, while_running

SLOW = 1000
POINTS = [
    *((kind, "writing:8") for kind in ("keyed", "keyless", "staged", "split", "insert", "s3", "s3-keyless")),
    *((kind, point) for kind in ("keyless", "insert", "s3") for point in ("claimed:1", "decided:1", "prepared:4")),
    *((kind, point) for kind in ("insert", "s3") for point in ("created:5", "decided:4", "committed:3", "settled:3")),
    ("staged", "decided:1"),
    ("split", "writer-committed:1"),
    ("s3", "recovered:1"),
]


def assert_fenced(result):
    assert result.code == 1, result.stderr
    assert "another process" in result.stderr
    assert not result.summary["complete"]


def wake(process):
    assert_fenced(process.stop(signal.SIGCONT))


@pytest.mark.parametrize("copy", ["keyed", "staged", "split", "insert", "s3"], indirect=True)
def test_a_second_process_takes_over_from_a_running_one(weir, copy):
    first = weir.start("run", copy.job(3, 200))
    copy.await_rows(first)
    second = weir.start("run", copy.job(2, SLOW))
    assert_fenced(first.finish(None))
    second.stop(code=4)
    copy.finish()


@pytest.mark.parametrize("copy", ["keyless", "insert", "s3"], indirect=True)
def test_processes_that_start_together_leave_each_row_once(weir, copy):
    job = copy.job(2, 8000)
    results = [process.finish(None) for process in [weir.start("run", job) for _ in range(3)]]
    assert any(result.code == 0 for result in results), [result.stderr for result in results]
    for result in results:
        if result.code != 0:
            assert_fenced(result)
    copy.assert_exact()


@pytest.mark.parametrize(("copy", "point"), POINTS, indirect=["copy"])
def test_a_frozen_process_wakes_after_its_successor_has_finished(weir, copy, point):
    frozen = freeze(weir, copy.job(3, SLOW), point)
    copy.finish(2)
    wake(frozen)
    copy.assert_exact()
    assert weir.run(copy.job()).summary["nothing_new"]


@pytest.mark.parametrize("point", ["claimed:1", "recovered:1", "writing:8", "decided:4"])
@pytest.mark.parametrize("copy", ["insert", "s3"], indirect=True)
def test_a_frozen_process_wakes_while_its_successor_has_work_in_hand(weir, copy, point):
    frozen = freeze(weir, copy.job(3, SLOW), point)
    successor = freeze(weir, copy.job(2, 8000), "prepared:3")
    wake(frozen)
    assert successor.stop(signal.SIGCONT, code=0).summary["retries"] == 0
    copy.assert_exact()


@pytest.mark.parametrize("point", ["writing:8", "prepared:4", "decided:4"])
@pytest.mark.parametrize("copy", ["keyed", "insert", "s3"], indirect=True)
def test_a_frozen_process_wakes_after_a_fresh_start(weir, mysql, src, copy, point):
    frozen = freeze(weir, copy.job(3, SLOW), point)
    mysql.sql(f"DELETE FROM {src}.t WHERE id < 3900; UPDATE {src}.t SET name = 'newer'")
    copy.sink["existing"] = "overwrite"
    weir.run(copy.job(2), "--fresh")
    wake(frozen)
    copy.assert_exact()
    assert weir.run(copy.job()).summary["nothing_new"]


def test_a_checkpoint_whose_number_was_pruned_long_ago_does_not_count(weir, copy):
    # A MySQL sink would notice first, by its ended sessions.
    copy.sink = {"connector": "files", "url": "out"}
    frozen = freeze(weir, copy.job(3, SLOW), "prepared:3")
    taken = int(state_files(weir, "checkpoints")[-1].name)
    weir.run(copy.job())
    assert int(state_files(weir, "checkpoints")[0].name) > taken + 1
    newest = checkpoint(weir)
    result = frozen.stop(signal.SIGCONT)
    assert_fenced(result)
    assert result.summary["retries"] == 0
    assert checkpoint(weir) == newest


@pytest.mark.parametrize("flags", [[], ["--fresh"]], ids=["resumed", "fresh"])
@pytest.mark.parametrize("point", ["writing:1", "writing:2"])
def test_a_frozen_process_does_not_bring_back_a_deleted_key(weir, mysql, dst, point, flags):
    steps = [step("insert", (1, "stays")), step("insert", (2, "goes"))]
    sink = mysql_sink(mysql, dst, existing="append")
    frozen = freeze(weir, weir.job(parallelism=1, source=script(steps), sink=sink), point)
    weir.run(weir.job(parallelism=2, source=script([*steps, step("delete", (2, "goes"))]), sink=sink), *flags)
    wake(frozen)
    assert mysql.sql(f"SELECT * FROM {dst}.t") == [(1, "stays")]


@pytest.mark.parametrize("connector", ["mysql", "files"])
def test_a_frozen_process_does_not_repeat_a_truncate(weir, mysql, dst, connector):
    steps = [step("insert", (1, "old")), {"change": "truncate"}, step("insert", (2, "new"))]
    sink = mysql_sink(mysql, dst) if connector == "mysql" else {"connector": "files", "url": "out", "format": "csv"}
    job = weir.job(source=script(steps), sink={**sink, "schema_changes": "evolve"})
    frozen = freeze(weir, job, "committed:2")
    weir.run(job)
    wake(frozen)
    if connector == "mysql":
        assert mysql.sql(f"SELECT * FROM {dst}.t") == [(2, "new")]
    else:
        text = "".join(file.read_text() for file in weir.folder.glob("out/shop/t/*.csv"))
        assert (text.count("old"), text.count("new")) == (0, 1)


def test_an_idle_endless_job_notices_its_successor(weir, mysql, dst):
    source = script([step("insert", (1, "a"))], unbounded=True)
    job = weir.job(source=source, sink=mysql_sink(mysql, dst), checkpoint={"interval": "30ms"})
    first = weir.start("run", job)
    while_running(first, lambda: "acknowledged 1 steps" in first.stderr, "the row is committed")
    second = weir.start("run", job)
    assert_fenced(first.finish(None))
    second.stop(code=0)
    assert mysql.sql(f"SELECT * FROM {dst}.t") == [(1, "a")]
