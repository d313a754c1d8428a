"""What a rewind means for a job's sinks, transforms, processes and workers."""

import json
import lzma
import signal

import pytest

from tests.lakes.conftest import KINDS, Lake
from tests.rewind.conftest import catch_up, refusal, rewind, stored_files
from tests.rewind.test_binlog import TABLE, TWICE, ids, now, place
from tests.support.failures import OFTEN, checkpoint, crash, freeze, script, step, while_running
from tests.support.jobs import PRINT, generate
from tests.support.mysql_jobs import numbers
from tests.trust.releasing import RELEASED

CHANGES = "INSERT INTO t VALUES (1, 0), (2, 0), (3, 0); UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2"


def changed(db, sink=None, table=TABLE, **keys):
    """A job that has had `CHANGES`, and the position before them."""
    db.source(table)
    job = db.cdc(None, sink, **keys)
    catch_up(db.weir, job)
    to = place(db)
    db.source(CHANGES)
    catch_up(db.weir, job)
    return job, to


def test_what_has_no_log_or_no_zone_is_refused(weir):
    job = weir.job(source=generate(), sink=PRINT)
    assert "run it first" in refusal(weir, job, "earliest")
    weir.run(job)
    assert "needs a real date, a time of day and a zone" in refusal(weir, job, "2025-01-31 12:00:00")
    assert "can't go back" in refusal(weir, job, "2025-01-31T12:00:00Z")


@pytest.mark.slow
def test_a_component_of_the_first_release_is_refused(weir):
    component = weir.folder / "old.wasm"
    component.write_bytes(lzma.decompress((RELEASED / "0.1.0/scripted.wasm.xz").read_bytes()))
    job = weir.job(source={**script([step("insert", (1, "a"))]), "connector": component}, sink=PRINT)
    weir.run(job)
    assert "can't go back" in refusal(weir, job, "earliest")


@pytest.mark.slow
def test_a_replication_slot_cannot_go_back(weir, pg):
    pg.sql(TABLE)
    job = weir.job(source=pg.stage(mode="cdc"), sink=PRINT)
    catch_up(weir, job)
    message = refusal(weir, job, "earliest")
    assert "replication slot can't go back" in message and "host resync" in message


def test_a_sink_that_appends_gets_rows_twice_only_when_that_is_allowed(db):
    job, to = changed(db, db.FILES)
    once = db.filed("t")
    before = stored_files(db.weir)
    shown = rewind(db.weir, job, to, "--dry-run").stdout
    assert f"{db.src}.t: 5 changes" in shown and f"sink appends to {db.src}.t" in shown
    assert stored_files(db.weir) == before
    assert TWICE in refusal(db.weir, job, to)
    rewind(db.weir, job, to, TWICE)
    catch_up(db.weir, job)
    assert once and sorted(db.filed("t"), key=json.dumps) == sorted(once * 2, key=json.dumps)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_lake_keeps_one_row_for_each_key(db, kind):
    lake = Lake(kind, db.weir, str(db.weir.folder / "lake"))
    job, to = changed(db, lake.sink())
    rewind(db.weir, job, to)
    db.source("INSERT INTO t VALUES (4, 0)")
    assert catch_up(db.weir, job).summary["rows_read"] > 5
    assert lake.values(f"{db.src}.t") == [(1, 1), (3, 0), (4, 0)]


@pytest.mark.slow
def test_kafkas_transactions_do_not_take_the_changes_for_committed_ones(db, kafka):
    sink = {"connector": "kafka", "url": f"kafka://{kafka.server}", "delivery": "exactly-once"}
    job, to = changed(db, sink)
    once = [record.key for record in kafka.read(f"{db.src}.t")]
    rewind(db.weir, job, to, TWICE)
    catch_up(db.weir, job)
    assert once and [record.key for record in kafka.read(f"{db.src}.t")] == once * 2


@pytest.mark.slow
def test_a_mirror_without_a_key_is_refused_only_if_it_has_changes_to_repeat(db):
    db.source("CREATE TABLE keyed (id INT PRIMARY KEY)")
    job, to = changed(db, table="CREATE TABLE t (id INT, n INT)")
    later = place(db)
    db.source("INSERT INTO keyed VALUES (1)")
    catch_up(db.weir, job)
    assert "it has no key" in refusal(db.weir, job, to, TWICE)
    rewind(db.weir, job, later)
    assert catch_up(db.weir, job).summary["rows_read"] == 1
    db.assert_copied()


@pytest.mark.slow
def test_a_unique_value_that_has_passed_to_another_row(db, pg):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, n INT, UNIQUE (n))")
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE)")
    mirror = db.cdc()
    source = {"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc"}
    foreign = db.weir.job("foreign.toml", source=source, sink=pg.stage())
    for job in mirror, foreign:
        catch_up(db.weir, job)
    to = place(db)
    db.source("INSERT INTO t VALUES (1, 7); UPDATE t SET n = 8; INSERT INTO t VALUES (2, 7)")
    for job in mirror, foreign:
        catch_up(db.weir, job)
    assert "could collide" in refusal(db.weir, foreign, to, TWICE)
    rewind(db.weir, mirror, to)
    catch_up(db.weir, mirror)
    db.assert_copied()


@pytest.mark.slow
def test_an_aggregate_is_refused_and_a_filter_is_not(db):
    db.source(TABLE)
    source = {"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc", "consistency": "exact"}
    queries = {"sum": "SELECT n, count(*) AS c FROM input GROUP BY n", "filter": "SELECT * FROM input WHERE id = 3"}
    jobs = {
        name: db.weir.job(f"{name}.toml", source=source, transform={"connector": "sql", "query": query}, sink=PRINT)
        for name, query in queries.items()
    }
    for job in jobs.values():
        catch_up(db.weir, job)
    to = place(db)
    db.source(CHANGES)
    for job in jobs.values():
        catch_up(db.weir, job)
    assert "would count rows twice" in refusal(db.weir, jobs["sum"], to, TWICE)
    rewind(db.weir, jobs["filter"], to, TWICE)
    assert ids(catch_up(db.weir, jobs["filter"])) == [3]


@pytest.mark.slow
def test_an_unfinished_load_is_refused(db):
    db.source(TABLE)
    to = place(db)
    db.source(f"INSERT INTO t SELECT i, 0 FROM {numbers(2000)}")
    job = db.cdc({"split_rows": 100}, checkpoint=OFTEN)
    crash(db.weir, job, "writing:3")
    assert "still being loaded" in refusal(db.weir, job, to)
    catch_up(db.weir, job)
    db.assert_copied()


@pytest.mark.slow
def test_a_running_job_is_refused_but_may_be_asked_for_a_dry_run(db):
    db.source(TABLE)
    job = db.cdc({"server_id": 4712}, checkpoint={"interval": "200ms"})
    catch_up(db.weir, job)
    to, process = place(db), db.weir.start("run", job)
    db.source("INSERT INTO t VALUES (1, 0)")
    while_running(process, lambda: checkpoint(db.weir)["tables"][0]["tally"]["read"], "the row is committed")
    assert "stop it first" in db.weir.host("rewind", job, "--to", to, code=2).stderr
    assert "1 change to" in rewind(db.weir, job, to, "--dry-run").stdout
    summary = process.stop(code=0).summary
    assert (summary["rows_read"], summary["retries"]) == (1, 0)


@pytest.mark.slow
def test_a_frozen_process_cannot_undo_it(db):
    job, to = changed(db, checkpoint=OFTEN)
    db.source("INSERT INTO t VALUES (4, 0)")
    process = freeze(db.weir, job, "writing:1")
    db.target("DELETE FROM t")
    rewind(db.weir, job, to)
    process.popen.send_signal(signal.SIGCONT)
    assert "taken over" in process.finish(1).stderr
    catch_up(db.weir, job)
    db.assert_copied()


@pytest.mark.slow
@pytest.mark.parametrize("sink", ["files", "kafka"])
def test_a_commit_that_was_decided_before_a_crash_is_still_carried_out(db, request, sink):
    db.source(TABLE)
    stage = db.FILES
    if sink == "kafka":
        kafka = request.getfixturevalue("kafka")
        stage = {"connector": "kafka", "url": f"kafka://{kafka.server}", "delivery": "exactly-once"}
    job = db.cdc(None, stage, checkpoint={"interval": "1s"})
    catch_up(db.weir, job)
    db.source("INSERT INTO t VALUES (1, 0)")
    to = place(db)
    db.source("INSERT INTO t VALUES (2, 0)")
    crash(db.weir, job, "decided:1", "--until-caught-up")
    assert checkpoint(db.weir)["pending"]
    rewind(db.weir, job, to, TWICE)
    catch_up(db.weir, job)
    if sink == "kafka":
        keys = [json.loads(record.key) for record in kafka.read(f"{db.src}.t")]
        rows = [key.get("payload", key) for key in keys]
    else:
        rows = db.filed("t")
    assert sorted(row["id"] for row in rows) == [1, 2, 2]


@pytest.mark.slow
def test_all_workers_go_back_or_none(db):
    db.source("; ".join(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in "ab"))
    job = db.cdc(checkpoint=OFTEN)

    def run_workers():
        workers = [db.weir.start("run", job, "--worker", f"{index}/2", "--until-caught-up") for index in range(2)]
        return [worker.finish().summary["rows_read"] for worker in workers]

    run_workers()
    before_truncate = place(db)
    db.source("INSERT INTO a VALUES (1); TRUNCATE b")
    to = place(db)
    db.source("INSERT INTO a VALUES (2); INSERT INTO b VALUES (3)")
    run_workers()
    assert "schema change" in refusal(db.weir, job, before_truncate)
    db.target("DELETE FROM a WHERE id = 2; DELETE FROM b")
    assert "worker 1/2" in rewind(db.weir, job, to).stdout
    assert run_workers() == [1, 1]
    db.assert_copied()


@pytest.mark.slow
def test_a_time_moves_all_sources_and_a_position_one(db, pg):
    db.source("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a")
    url = f"{db.mysql.url}/{db.src}"
    sources = [{"name": name, "connector": "mysql", "url": url, "mode": "cdc", "tables": [name]} for name in "ab"]
    job = db.weir.job(source=sources, sink=PRINT)
    pg.sql(TABLE)
    mixed = db.weir.job("mixed.toml", source=[sources[0], pg.stage(name="slot", mode="cdc")], sink=PRINT)
    for each in job, mixed:
        catch_up(db.weir, each)
    since, to = now(db), place(db)
    db.source("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")
    for each in job, mixed:
        catch_up(db.weir, each)
    assert "--source with one of a, b" in refusal(db.weir, job, to, TWICE)
    rewind(db.weir, job, to, "--source", "b", TWICE)
    assert ids(catch_up(db.weir, job)) == [2]
    rewind(db.weir, job, since, TWICE)
    assert sorted(ids(catch_up(db.weir, job))) == [1, 2]
    assert "replication slot" in refusal(db.weir, mixed, since, TWICE)
    rewind(db.weir, mixed, since, "--source", "a", TWICE)
    assert ids(catch_up(db.weir, mixed)) == [1]


@pytest.mark.slow
def test_a_table_that_two_sources_write_is_refused(db):
    db.source("CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1, 0)")
    url = f"{db.mysql.url}/{db.src}"
    sources = [{"name": name, "connector": "mysql", "url": url, "mode": "cdc", "tables": [name]} for name in "ab"]
    sink = {"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}"}
    job = db.weir.job(source=sources, sink=sink, route=[{"from": "*.*", "to": f"{db.dst}.t", "keys_unique": True}])
    catch_up(db.weir, job)
    to = place(db)
    for statement in "DELETE FROM a", "INSERT INTO b VALUES (1, 1)":
        db.source(statement)
        catch_up(db.weir, job)
    assert "another source writes the same keys" in refusal(db.weir, job, to, "--source", "a", TWICE)
    assert db.target("SELECT * FROM t") == [(1, 1)]
