"""Ways to lose or double a row, each with the rule that prevents it."""

import signal

import duckdb
import pytest

from tests.support.failures import OFTEN, checkpoint, crash, mysql_sink, script, state_files, step, while_running

DAMAGES = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "last-byte-lost": lambda data: data[:-1],
    "bit-flipped": lambda data: data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :],
}
# Epoch 1 creates the table, and epoch 2 ends with the change.
AROUND_A_CHANGE = ["writing:1", "prepared:2", "decided:2", "committed:2", "applied:2", "settled:2", "writing:2"]


def journals_of(weir):
    return [journal for sink in checkpoint(weir)["pending"].values() for journal in sink["journals"]]


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("copy", ["insert"], indirect=True)
def test_a_damaged_newest_checkpoint_stops_the_job_until_it_is_restored(weir, copy, damage):
    crash(weir, copy.job(3, 1500), "settled:2")
    (older,) = state_files(weir, "checkpoints")
    older_bytes = older.read_bytes()
    crash(weir, copy.job(3, 1500), "settled:2")
    # The older one is there to fall back on, which would repeat committed rows.
    older.write_bytes(older_bytes)
    newest, rows = state_files(weir, "checkpoints")[-1], copy.copied()
    intact = newest.read_bytes()
    newest.write_bytes(DAMAGES[damage](intact))
    result = weir.run(copy.job(), code=1)
    assert all(words in result.stderr for words in (newest.name, "damaged", "--fresh"))
    assert copy.copied() == rows
    newest.write_bytes(intact)
    copy.finish()


@pytest.mark.parametrize("copy", ["insert"], indirect=True)
def test_a_fresh_start_gets_past_a_damaged_checkpoint(weir, copy):
    crash(weir, copy.job(3, 1500), "writer-committed:2")
    state_files(weir, "checkpoints")[-1].write_bytes(b"\0" * 100)
    copy.sink["existing"] = "overwrite"
    weir.run(copy.job(), "--fresh")
    copy.assert_exact()


@pytest.mark.parametrize("damage", [*DAMAGES, "value-changed", "missing"])
@pytest.mark.parametrize("copy", ["insert"], indirect=True)
def test_a_damaged_journal_stops_the_job_until_it_is_restored(weir, copy, damage):
    copy.checkpoint["interval"] = "1h"
    crash(weir, copy.job(), "decided:2")
    (journal,) = state_files(weir, "journals")
    intact = journal.read_bytes()
    if damage == "missing":
        journal.unlink()
    else:
        journal.write_bytes(DAMAGES.get(damage, lambda data: data.replace(b"user_7", b"loser7", 1))(intact))
    result = weir.run(copy.job(), code=1)
    assert all(words in result.stderr for words in (journal.name, "damaged", "--fresh")), result.stderr
    assert copy.copied() == []
    journal.write_bytes(intact)
    copy.finish()


@pytest.mark.parametrize("copy", ["insert"], indirect=True)
def test_the_journal_of_a_committed_transaction_is_not_needed(weir, copy):
    copy.checkpoint["interval"] = "1h"
    crash(weir, copy.job(), "writer-committed:1")
    (journal,) = state_files(weir, "journals")
    journal.unlink()
    copy.finish()


@pytest.mark.parametrize("parallelism", [1, 6])
@pytest.mark.parametrize("copy", ["split"], indirect=True)
def test_one_writer_has_committed_and_the_others_have_not(weir, copy, parallelism):
    copy.checkpoint["interval"] = "1h"
    crash(weir, copy.job(4), "decided:2")
    assert len(journals_of(weir)) > 1
    # Live writers commit at once, so only a replay stops between two of them for certain.
    crash(weir, copy.job(parallelism), "replayed:1")
    assert 0 < len(copy.copied()) < copy.ROWS
    copy.finish(parallelism)


@pytest.mark.parametrize("point", AROUND_A_CHANGE)
def test_a_truncate_removes_the_rows_before_it_and_no_others(weir, mysql, dst, point):
    steps = [step("insert", (1, "old"), (2, "old")), {"change": "truncate", **step("insert", (2, "new"))}]
    sinks = [mysql_sink(mysql, dst), {"connector": "files", "url": "out"}]
    for index, sink in enumerate(sinks):
        source = script([*steps, step("insert", (3, "new"))])
        job = weir.job(f"{index}.toml", parallelism=1, source=source, sink={**sink, "schema_changes": "evolve"})
        crash(weir, job, point)
        weir.run(job)
    expected = [(2, "new"), (3, "new")]
    assert mysql.sql(f"SELECT * FROM {dst}.t ORDER BY id") == expected
    assert duckdb.sql(f"SELECT id, v FROM '{weir.folder}/out/shop/t/*.parquet' ORDER BY id").fetchall() == expected


@pytest.mark.parametrize("point", AROUND_A_CHANGE)
def test_a_journal_is_replayed_with_the_columns_that_it_was_written_with(weir, mysql, dst, point):
    wider = {"columns": {"id": "int64", "v": "text", "w": "text"}, "rows": [{"id": 2, "v": "b", "w": "added"}]}
    source = script([{"rows": [{"id": 1, "v": "a"}]}, wider], key=[], changes=False)
    job = weir.job(parallelism=1, source=source, sink=mysql_sink(mysql, dst))
    crash(weir, job, point)
    weir.run(job)
    assert mysql.sql(f"SELECT id, v, w FROM {dst}.t ORDER BY id") == [(1, "a", None), (2, "b", "added")]


def test_a_truncate_that_is_not_allowed_stops_the_job_until_it_is(weir, mysql, dst):
    source = script([step("insert", (1, "old")), {"change": "truncate"}, step("insert", (2, "new"))])
    result = weir.run(weir.job(source=source, sink=mysql_sink(mysql, dst)), code=None)
    assert result.code in (1, 2)
    assert "schema_changes" in result.stderr
    assert mysql.sql(f"SELECT * FROM {dst}.t") == [(1, "old")]
    weir.run(weir.job(source=source, sink=mysql_sink(mysql, dst, schema_changes="evolve")))
    assert mysql.sql(f"SELECT * FROM {dst}.t") == [(2, "new")]


@pytest.mark.parametrize("copy", ["keyless", "staged", "s3-keyless"], indirect=True)
def test_a_copy_that_starts_again_is_no_schema_change(weir, copy):
    copy.sink["schema_changes"] = "fail"
    crash(weir, copy.job(3, 1500), "writing:8")
    copy.finish()


def test_a_copy_that_starts_again_leaves_the_other_shards_rows(weir, mysql, src, dst):
    mysql.fill_orders(f"{src}.log_small", 50, key=False)
    mysql.fill_orders(f"{src}.log_large", 4000, key=False)
    source = {"connector": "mysql", "url": mysql.url, "tables": [f"{src}.*"]}
    keys = {"source": source, "route": [{"from": f"{src}.log_*", "to": "all.log"}], "sink": mysql_sink(mysql, dst)}
    process = weir.start("run", weir.job(parallelism=2, checkpoint=OFTEN, throttle={"rows_per_second": 1000}, **keys))

    def is_one_read():
        return sorted(table["restarts"] for table in checkpoint(weir).get("tables", [])) == [False, True]

    while_running(process, is_one_read, "the small shard is read")
    process.stop(signal.SIGKILL, code=-signal.SIGKILL)
    weir.run(weir.job(parallelism=1, **keys))
    expected = mysql.sql(f"SELECT * FROM {src}.log_small UNION ALL SELECT * FROM {src}.log_large ORDER BY id")
    assert mysql.sql(f"SELECT * FROM {dst}.log ORDER BY id") == expected


@pytest.mark.parametrize("batched", [True, False], ids=["one-batch", "two-batches"])
def test_a_key_that_changes_only_its_case_survives(weir, mysql, dst, batched):
    mysql.sql(f"CREATE DATABASE {dst}")
    mysql.sql(f"CREATE TABLE {dst}.t (id VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v TEXT)")
    keys = [f"key{number:03}" for number in range(200)]
    before = step("update-before", *((key, "old") for key in keys))
    after = step("update-after", *((key.upper(), "new") for key in keys))
    pairs = {"rows": [row for pair in zip(before["rows"], after["rows"], strict=True) for row in pair]}
    apart = [step("delete", *((key, "old") for key in keys)), step("insert", *((key.upper(), "new") for key in keys))]
    steps = [step("insert", *((key, "old") for key in keys)), *([pairs] if batched else apart)]
    source = script(steps, columns={"id": "text", "v": "text"})
    weir.run(weir.job(parallelism=4, source=source, sink=mysql_sink(mysql, dst)))
    assert mysql.sql(f"SELECT * FROM {dst}.t ORDER BY id") == [(key.upper(), "new") for key in keys]


def test_a_key_that_comes_and_goes_in_two_cases_within_one_batch_is_gone(weir, mysql, dst):
    mysql.sql(f"CREATE DATABASE {dst}")
    mysql.sql(f"CREATE TABLE {dst}.t (id VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v TEXT)")
    history = [("insert", "a"), ("update-before", "a"), ("update-after", "A"), ("delete", "A"), ("insert", "b")]
    rows = [{"_op": operation, "id": key, "v": "x"} for operation, key in history]
    source = script([{"rows": rows}], columns={"id": "text", "v": "text"})
    weir.run(weir.job(parallelism=4, source=source, sink=mysql_sink(mysql, dst)))
    assert mysql.sql(f"SELECT id FROM {dst}.t") == [("b",)]


def test_a_unique_value_moves_from_a_deleted_row_to_a_new_one(weir, mysql, dst):
    mysql.sql(f"CREATE DATABASE {dst}; CREATE TABLE {dst}.t (id BIGINT PRIMARY KEY, v VARCHAR(9) UNIQUE)")
    old, new = ([(first + number, f"v{number}") for number in range(200)] for first in (0, 1000))
    steps = [step("insert", *old), {"rows": step("delete", *old)["rows"] + step("insert", *new)["rows"]}]
    weir.run(weir.job(parallelism=4, source=script(steps), sink=mysql_sink(mysql, dst)))
    assert mysql.sql(f"SELECT * FROM {dst}.t ORDER BY id") == new


@pytest.mark.slow
def test_a_row_that_commits_after_a_later_one_was_read_is_found(weir, mysql, src, copy):
    copy.source |= {"mode": "incremental", "cursor": "update_time"}
    copy.finish()
    with mysql.connect(autocommit=False) as slow:
        slow.cursor().execute(f"INSERT INTO {src}.t (id, update_time) VALUES (5000, '2025-01-01 00:00:00')")
        mysql.sql(f"INSERT INTO {src}.t (id, update_time) VALUES (5001, '2025-01-01 00:00:02')")
        assert copy.finish().summary["rows_written"] == 1
        slow.commit()
    assert copy.finish().summary["rows_written"] == 1


def test_a_checkpoint_and_a_stop_do_not_wait_for_the_throttle(weir, mysql, dst):
    # The first batch takes an hour to pay for.
    steps = [step("insert", *((key, "x") for key in range(3600))), step("insert", (-1, "later"))]
    keys = {"source": script(steps), "sink": mysql_sink(mysql, dst), "checkpoint": OFTEN}
    process = weir.start("run", weir.job(throttle={"rows_per_second": 1}, **keys))
    while_running(process, lambda: any(t["tally"]["read"] for t in checkpoint(weir).get("tables", [])), "a checkpoint")
    assert process.stop(code=4).summary["rows_written"] == 3600
    assert weir.run(weir.job(**keys)).summary["rows_written"] == 1
    assert mysql.sql(f"SELECT COUNT(*) FROM {dst}.t") == [(3601,)]


@pytest.mark.parametrize("copy", ["keyed", "keyless", "insert"], indirect=True)
def test_a_slowly_read_range_is_checkpointed_and_stopped_inside(weir, copy):
    process = weir.start("run", copy.job(2, 5))
    copy.await_rows(process, 2)
    assert 2 <= process.stop(code=4).summary["rows_written"] < 500
    copy.finish()
