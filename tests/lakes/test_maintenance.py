"""Commits are few, and a table stays small however many there are."""

import random

import pytest

from tests.lakes.conftest import assert_same, checkpoints, delete, only, put
from tests.lakes.others import Folder
from tests.support.failures import OFTEN, checkpoint, crash, while_running


def test_each_checkpoint_is_one_commit_that_stays_readable(lake):
    rows = [put(key, f"old {key**9}") for key in range(1000)]
    lake.load(checkpoints(rows))
    first, states = len(lake.commits()), [{row[1]: row[2] for row in rows}]
    groups = [[put(1, "new"), put(2000, "new"), delete(2, None)], [], [delete(3, None)], [], [put(2, "back")]]
    for group in filter(None, groups):
        states.append(states[-1] | {key: value for _, key, value in group})
    lake.load(checkpoints(*groups))
    for commit, state in zip(lake.commits()[first - 1 :], states, strict=True):
        assert_same(lake.rows_at(commit), [{"id": key, "v": value} for key, value in state.items() if value])


def test_an_idle_table_is_not_touched(weir, db, lake):
    db.source("CREATE TABLE idle (id INT PRIMARY KEY); CREATE TABLE busy LIKE idle; INSERT INTO idle VALUES (1)")
    db.source("CREATE TABLE unfollowed LIKE idle")
    job = db.cdc({"tables": ["idle", "busy"]}, lake.sink(), checkpoint=OFTEN)
    weir.run(job, "--until-caught-up")
    idle = lake.files(f"{db.src}.idle")
    db.source("INSERT INTO busy VALUES (1)")
    weir.run(job, "--until-caught-up")
    assert lake.files(f"{db.src}.idle") == idle
    before, process = lake.files(db.src), weir.start("run", job)
    for key in range(20):
        epoch = checkpoint(weir)["epoch"]
        db.source(f"INSERT INTO unfollowed VALUES ({key})")
        while_running(process, lambda epoch=epoch: checkpoint(weir)["epoch"] > epoch, "a checkpoint has passed")
    process.stop(code=0)
    assert lake.files(db.src) == before


@pytest.mark.slow
def test_a_thousand_small_commits_leave_a_small_table(lake):
    rng, held, sizes = random.Random(1), {}, []
    for commits in (300, 700):
        groups = []
        for _ in range(commits):
            new, changed, gone = max(held, default=0) + 1, *(rng.choice([*held, 0]) for _ in range(2))
            groups.append([delete(gone, None), put(changed, str(new)), put(new, "a"), put(new + 1, "b")])
            held.pop(gone, None)
            held |= {changed: str(new), new: "a", new + 1: "b"}
        lake.load(checkpoints(*groups), keep_commits=10)
        assert_same(lake.rows(), [{"id": key, "v": value} for key, value in held.items()])
        files = lake.files()
        metadata = sum(len(content) for name, content in files.items() if name.startswith((".hoodie/", "metadata/")))
        sizes.append(metadata)
        assert len(lake.live_files()) <= 60
        assert len(files) <= 300
        assert 10 <= len(lake.commits()) <= 40
        if not lake.is_hudi:
            assert len(lake.open().current_snapshot().manifests(lake.open().io)) <= 30
    assert sizes[1] < min(2 * sizes[0], 2**20), sizes
    for commit in lake.commits()[-10:]:
        assert abs(len(lake.rows_at(commit)) - len(held)) <= 20
    lake.assert_holds(lake.printed().rows)


def test_what_a_killed_run_wrote_is_removed(weir, lake):
    lake.load(checkpoints([put(1, "a")]))
    for point in ("prepared:3", "file-changed:1", "file-changed:2", "file-changed:3"):
        crash(
            weir,
            lake.job(checkpoints([put(2, "abandoned"), put(1, "abandoned")]), compression="none"),
            point,
            "--fresh",
        )
    groups = [[put(1, str(turn)), put(2, str(turn))] for turn in range(40)]
    lake.load(checkpoints(*groups), keep_commits=2)
    assert lake.values() == [(1, "39"), (2, "39")]
    assert [name for name, content in lake.files("").items() if b"abandoned" in content] == []
    if lake.is_hudi:
        assert {file.name.split(".")[0] for file in lake.folder().glob(".hoodie/[0-9]*")} == set(lake.commits())


@only("iceberg")
def test_deletes_are_folded_into_their_file(lake):
    lake.load(checkpoints([put(key, "a") for key in range(90)], [delete(key, None) for key in range(10)]))
    assert len(lake.live_files()) == 2
    lake.load(checkpoints([delete(key, None) for key in range(10, 40)]))
    assert len(lake.live_files()) == 1
    summary = lake.open().current_snapshot().summary
    totals = [summary[f"total-{name}"] for name in ("records", "data-files", "delete-files", "position-deletes")]
    assert (summary.operation.value, totals) == ("replace", ["50", "1", "0", "0"])


@pytest.mark.slow
@only("iceberg")
def test_snapshots_that_others_want_are_kept(lake):
    def tag(table):
        table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()

    def branch(table):
        table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "trial").commit()

    def no_gc(table):
        table.transaction().set_properties({"gc.enabled": "false"}).commit_transaction()

    for protect in (tag, branch, no_gc):
        name = f"shop.{protect.__name__}"
        lake.load(checkpoints([put(1, "first")], table=name))
        protect(Folder(lake.folder(name)).load_table())
        kept, refs = lake.commits(name)[-1], lake.open(name).refs().keys()
        lake.load(checkpoints(*([put(1, str(turn))] for turn in range(30)), table=name), keep_commits=2)
        assert lake.rows_at(kept, name) == [{"id": 1, "v": "first"}]
        assert lake.open(name).refs().keys() == refs
