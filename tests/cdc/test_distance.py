"""A mirror whose target is far away, or stops answering. Costs are counted in round trips, and never timed."""

import json
import random
import signal
from collections import Counter
from contextlib import closing

import pytest

from tests.support.distance import Link
from tests.support.failures import OFTEN, checkpoint, rows_in, while_running
from tests.support.mysql_jobs import numbers, rejects
from tests.support.services import wait_until
from tests.support.watching import Watched

KEYED = "CREATE TABLE t (id INT PRIMARY KEY, v INT)"
KEYLESS = "CREATE TABLE t (id INT, v INT)"


class Mirror:
    """The table `t`, followed into a target behind a link."""

    def __init__(self, db, sink, link, sql):
        self.db, self.link, self.sql = db, link, sql
        self.sink = {**sink, "url": link.url(sink["url"]), "existing": "append"}

    def job(self, **keys):
        return self.db.cdc({"consistency": "exact"}, self.sink, **{"checkpoint": OFTEN, **keys})

    def is_equal(self):
        return Counter(self.sql("SELECT id, v FROM t")) == Counter(self.db.source("SELECT id, v FROM t"))

    def follow(self, table, **keys):
        """Returns once a change has reached the target, so that each writer has its connection."""
        self.db.source(f"{table}; INSERT INTO t SELECT i, 0 FROM {numbers(100)}")
        self.db.weir.run(self.job(**keys), "--until-caught-up")
        watched = Watched(self.db.weir, self.job(**keys))
        self.db.source("UPDATE t SET v = 1")
        while_running(watched.process, self.is_equal, "the first changes have arrived")
        return watched


@pytest.fixture(params=["mysql", "postgres"])
def mirror(request, db):
    if request.param == "mysql":
        sink, port, sql = {"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}"}, db.mysql.port, db.target
    else:
        pg = request.getfixturevalue("pg")
        sink, port, sql = pg.stage(table="public.{table}"), pg.server.port, pg.sql
    with closing(Link(port, delay=0)) as link:
        yield Mirror(db, sink, link, sql)


def one_row_commits(seed, count):
    chance, statements = random.Random(seed), []
    for number in range(count):
        old = chance.randint(1, 100 + number)
        choices = [f"INSERT INTO t VALUES ({101 + number}, 0)", f"UPDATE t SET v = v + 1 WHERE id = {old}"]
        statements.append(chance.choice([*choices, *choices, f"DELETE FROM t WHERE id = {old}"]))
    return "; ".join(statements)


def metric_lag(watched):
    lines = watched.request("GET", "/metrics")[1].splitlines()
    return max((float(line.split()[-1]) for line in lines if line.startswith("weir_lag_seconds{")), default=0)


def status_lag(weir):
    return json.loads(weir.host("status", weir.folder / "job.toml", "--json").stdout)["sources"][0]["lag_seconds"]


@pytest.mark.each_value
@pytest.mark.parametrize("table", [KEYED, KEYLESS], ids=["keyed", "keyless"])
def test_a_writer_that_is_behind_takes_all_that_waits(mirror, table):
    watched = mirror.follow(table, checkpoint={"interval": "1s"})
    mirror.link.delay, before = 0.1, mirror.link.round_trips
    mirror.db.source(one_row_commits(1, 1000))
    while_running(watched.process, mirror.is_equal, "the target is equal")
    assert mirror.link.round_trips - before < 200
    assert watched.process.stop(code=0).summary["retries"] == 0


@pytest.mark.each_value
def test_one_change_costs_the_fewest_round_trips(mirror):
    watched = mirror.follow(KEYED, parallelism=1, checkpoint={"interval": "1h"})

    def cost(value):
        before = mirror.link.round_trips
        mirror.db.source(f"UPDATE t SET v = {value} WHERE id = 1")
        while_running(watched.process, mirror.is_equal, "the change has arrived")
        return mirror.link.round_trips - before

    cost(2)
    assert [cost(3), cost(4)] == [{"mysql": 2, "postgres": 1}[mirror.sink["connector"]]] * 2


@pytest.mark.parametrize("seed", range(3))
def test_equal_rows_without_a_key_are_deleted_as_often_as_in_the_source(mirror, seed):
    chance = random.Random(seed)
    mirror.db.source(f"{KEYLESS}; INSERT INTO t SELECT i % 700, IF(i % 3, 1, NULL) FROM {numbers(3000)}")
    mirror.db.weir.run(mirror.job(), "--until-caught-up")
    for _ in range(6):
        some = f"WHERE id % 7 = {chance.randrange(7)} ORDER BY RAND({seed}) LIMIT {chance.randint(1, 400)}"
        mirror.db.source(f"DELETE FROM t {some}; UPDATE t SET v = IF(v, NULL, 1) {some}")
    mirror.db.weir.run(mirror.job(), "--until-caught-up")
    assert mirror.is_equal()


def test_a_bad_row_among_merged_batches_is_rejected_alone(mirror):
    mirror.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT CHECK (v <> 13))")
    watched = mirror.follow(KEYED, errors={"max_rows": 10})
    mirror.link.delay = 0.05
    mirror.db.source("; ".join(f"INSERT INTO t VALUES ({200 + n}, {n % 100})" for n in range(300)))
    while_running(watched.process, lambda: mirror.sql("SELECT count(*) FROM t") == [(397,)], "the rest has arrived")
    assert sorted(record["key"]["id"] for record in rejects(watched.process.stop(code=0))) == [213, 313, 413]


@pytest.mark.each_value
def test_the_changes_before_a_rejected_one_arrive(mirror):
    mirror.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT CHECK (v <> 13))")
    mirror.db.source(f"{KEYED}; INSERT INTO t VALUES (1, 0)")
    job = mirror.job(errors={"max_rows": 10})
    mirror.db.weir.run(job, "--until-caught-up")
    mirror.db.source("INSERT INTO t VALUES (2, 5); DELETE FROM t WHERE id = 1; REPLACE INTO t VALUES (1, 13), (2, 13)")
    mirror.db.weir.run(job, "--until-caught-up")
    assert mirror.sql("SELECT id, v FROM t") == [(2, 5)]


@pytest.mark.parametrize("mirror", ["postgres"], indirect=True)
def test_a_row_is_deleted_only_after_those_that_referred_to_it_have_moved(mirror):
    mirror.sql("CREATE TABLE t (id INT PRIMARY KEY, v INT REFERENCES t ON DELETE CASCADE)")
    mirror.db.source(f"{KEYED}; INSERT INTO t VALUES (1, NULL), (2, 1), (3, 2), (4, 3)")
    mirror.db.weir.run(mirror.job(), "--until-caught-up")
    mirror.db.source("UPDATE t SET v = 1 WHERE v = 2; DELETE FROM t WHERE id = 2")
    mirror.db.weir.run(mirror.job(), "--until-caught-up")
    assert mirror.is_equal()


@pytest.mark.each_value
def test_a_writer_commits_nothing_once_its_fence_is_not_its_own(mirror):
    watched = mirror.follow(KEYED, checkpoint={"interval": "1h"})
    mirror.sql("UPDATE _weir_state SET number = number + 1 WHERE slot = -1")
    mirror.db.source("UPDATE t SET v = 2")
    assert "so this one stops" in watched.process.finish(code=1).stderr
    assert mirror.sql("SELECT DISTINCT v FROM t") == [(1,)]


def test_the_lag_is_the_age_of_the_oldest_change_that_the_target_lacks(mirror):
    watched = mirror.follow(KEYED)
    while_running(watched.process, lambda: status_lag(mirror.db.weir) == 0, "no lag is shown")
    mirror.link.go_silent(also_new=False)
    with mirror.db.writers(lambda turn: f"UPDATE t SET v = {turn} WHERE id = 1"):
        while_running(watched.process, lambda: metric_lag(watched) > 3, "the metric shows the lag")
        while_running(watched.process, lambda: status_lag(mirror.db.weir) >= 3, "the status shows the lag")
    assert "going back" not in watched.process.stderr


@pytest.mark.parametrize("cause", ["silent", "killed", "stopped"])
def test_the_lag_rises_while_the_log_is_not_read(db, cause):
    db.source(KEYED)
    with closing(Link(db.mysql.port, delay=0)) as link:
        source = {"url": link.url(f"{db.mysql.url}/{db.src}")}
        watched = Watched(db.weir, db.cdc(source, checkpoint=OFTEN))
        db.source("INSERT INTO t VALUES (1, 1)")
        while_running(watched.process, lambda: rows_in(checkpoint(db.weir)) == 1, "the row has arrived")
        while_running(watched.process, lambda: status_lag(db.weir) == 0, "no lag is shown")
        if cause == "silent":
            link.go_silent(also_new=True)
            while_running(watched.process, lambda: metric_lag(watched) > 3, "the metric shows the lag")
        else:
            watched.process.stop(signal.SIGKILL if cause == "killed" else signal.SIGTERM)
        wait_until(lambda: status_lag(db.weir) > 3, "the status shows the lag")


@pytest.mark.slow
@pytest.mark.parametrize("also_new", [False, True], ids=["connection", "server"])
def test_a_silent_target_is_noticed_within_a_minute(mirror, also_new):
    watched = mirror.follow(KEYED)
    mirror.link.go_silent(also_new)
    mirror.db.source("UPDATE t SET v = 2")
    wait_until(lambda: "has gone silent" in watched.process.stderr, "the silence is noticed", 60)
    assert metric_lag(watched) > 15
    mirror.link.admit_new()
    while_running(watched.process, mirror.is_equal, "the target is equal")


@pytest.mark.slow
def test_a_statement_that_takes_long_is_not_taken_for_silence(mirror):
    watched = mirror.follow(KEYED, parallelism=1)
    if mirror.sink["connector"] == "mysql":
        mirror.sql("CREATE TRIGGER slow BEFORE UPDATE ON t FOR EACH ROW DO SLEEP(36)")
    else:
        mirror.sql(
            "CREATE FUNCTION nap() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(36); RETURN NEW; END' LANGUAGE plpgsql"
        )
        mirror.sql("CREATE TRIGGER slow BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION nap()")
    mirror.db.source("UPDATE t SET v = 2 WHERE id = 1")
    while_running(watched.process, mirror.is_equal, "the target is equal")
    assert watched.process.stop(code=0).summary["retries"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("mirror", ["postgres"], indirect=True)
def test_one_signal_ends_a_job_whose_target_does_not_answer(mirror, pg):
    watched = mirror.follow(KEYED)
    with pg.connect() as holder, holder.transaction():
        holder.execute("LOCK TABLE t")
        mirror.db.source("UPDATE t SET v = 2")
        while_running(watched.process, lambda: metric_lag(watched) > 1, "a writer waits")
        watched.process.popen.terminate()
        assert "did not end within" in watched.process.finish(code=4, seconds=60).stderr
    mirror.db.weir.run(mirror.job(), "--until-caught-up")
    assert mirror.is_equal()
