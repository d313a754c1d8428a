"""A job on MinIO is killed or frozen anywhere, and readers only ever see a state that the source had."""

import itertools
import random
import signal

import pytest
from pymysql.cursors import DictCursor

from tests.lakes.conftest import assert_same, bag, only, start_frozen
from tests.support.failures import OFTEN, crash
from tests.support.jobs import generate
from tests.support.mysql_jobs import numbers

REGION = "ELT({} MOD 2 + 1, 'north', 'south')"


class History:
    """Writes to the source, and knows each state that its tables have had since the lake last showed one."""

    def __init__(self, db, lake, tables):
        self.db, self.lake, self.rng, self.turns = db, lake, random.Random(3), itertools.count(1000)
        for table in tables:
            db.source(f"CREATE TABLE {table} (id INT {'PRIMARY KEY' * (table == 'keyed')}, region CHAR(5), n INT)")
            db.source(f"INSERT INTO {table} SELECT i, {REGION.format('i')}, 0 FROM {numbers(60)}")
        self.states = {table: [bag(db.rows(table))] for table in tables}
        self.columns = {table: [] for table in tables}
        # Few commits are kept, so that cleaning is among the steps.
        sink = lake.sink(schema_changes="evolve", partition_by=["region"], keep_commits=2)
        self.job = db.cdc({"consistency": "exact"}, sink)
        self.catch_up()

    def execute(self, table, *statements):
        with self.db.mysql.connect(database=self.db.src, cursorclass=DictCursor) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
                cursor.execute(f"SELECT * FROM {table}")
                self.states[table].append(bag(cursor.fetchall()))

    def write(self):
        """Every kind of change, to random rows of each table."""
        for table in self.states:
            turn = next(self.turns)
            some = (f"ORDER BY RAND({self.rng.randrange(10**6)}) LIMIT" for _ in itertools.count())
            statements = [
                f"INSERT INTO {table} (id, region, n) VALUES ({turn}, 'north', 0), (-{turn}, 'south', 0)",
                f"UPDATE {table} SET n = {turn} {next(some)} 3",
                f"UPDATE {table} SET region = IF(region = 'north', 'south', 'north') {next(some)} 2",
                f"UPDATE {table} SET id = {turn}000 {next(some)} 1",
                f"DELETE FROM {table} {next(some)} 1",
            ]
            self.execute(table, *self.rng.sample(statements, len(statements)))

    def alter(self, table, change):
        name, columns = f"c{next(self.turns)}", self.columns[table]
        if change == "truncate":
            refill = f"INSERT INTO {table} (id, region) SELECT i, {REGION.format('i')} FROM {numbers(20)}"
            return self.execute(table, f"TRUNCATE {table}", refill)
        clause = f"ADD {name} INT" if change == "add" else f"ADD {name} INT DEFAULT {name[1:]}"
        if columns and change == "replace":
            clause += f", DROP {columns.pop()}"
        elif columns and change == "rename":
            clause = f"CHANGE {columns.pop()} {name} BIGINT"
        columns.append(name)
        self.execute(table, f"ALTER TABLE {table} {clause}")

    def assert_a_past_state(self, when):
        for table, states in self.states.items():
            shown = bag(self.lake.rows(f"{self.db.src}.{table}"))
            nearest = min(states, key=lambda state: (state - shown).total() + (shown - state).total())
            assert shown == nearest, f"{table} after {when}: lacks {nearest - shown}, and has {shown - nearest}"
            del states[: states.index(shown)]

    def assert_current(self, when):
        for states in self.states.values():
            del states[:-1]
        self.assert_a_past_state(when)

    def catch_up(self, when="a whole run"):
        self.db.weir.run(self.job, "--until-caught-up")
        self.assert_current(when)

    def is_killed(self, point):
        result = self.db.weir.run(self.job, "--until-caught-up", code=None, env={"WEIR_FAILPOINT": point})
        assert result.code in (0, -signal.SIGKILL), f"at {point}:\n{result.stderr}"
        self.assert_a_past_state(f"a kill at {point}")
        return result.code != 0

    def finish(self):
        self.catch_up()
        self.db.assert_in(self.lake, *self.states)
        for table in self.states:
            self.lake.assert_holds(self.db.rows(table), f"{self.db.src}.{table}")


# Hudi's two kinds differ only in how they change a keyed row.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "work"),
    [("copy-on-write", "keyed"), ("copy-on-write", "keyless"), ("merge-on-read", "keyed"), ("merge-on-read", "rewrite")]
    + [("iceberg", work) for work in ("keyed", "keyless", "rewrite")],
)
def test_a_kill_after_each_file_of_a_commit(db, s3_lake, work):
    history = History(db, s3_lake, ["keyless" if work == "keyless" else "keyed"])
    for step in itertools.count(1):
        if work == "rewrite":
            history.alter("keyed", "replace")
        else:
            history.write()
        if not history.is_killed(f"file-changed:{step}"):
            break
        # The run that recovers has new work of its own.
        history.write()
        history.catch_up(f"a kill at file {step}")
    assert step > 4
    history.finish()


@pytest.mark.slow
def test_random_work_and_kills_also_during_recovery(db, s3_lake):
    history, rng = History(db, s3_lake, ["keyed", "keyless"]), random.Random(9)
    steps = ["writing", "prepared", "decided", "recovered", "committed", "applied", "settled"]
    points = [f"{step}:1" for step in steps] + [f"file-changed:{rng.randint(1, 25)}" for _ in range(11)]
    changes = itertools.cycle(["add", "default", "rename", "replace", "truncate"])
    kills = 0
    for point in rng.sample(points, len(points)):
        history.write()
        history.alter(rng.choice(["keyed", "keyless"]), next(changes))
        kills += history.is_killed(point)
    assert kills > 12
    history.finish()


@pytest.mark.slow
def test_a_frozen_process_wakes_after_its_successor(weir, db, s3_lake):
    history = History(db, s3_lake, ["keyed"])
    for step in itertools.count(1):
        history.write()
        frozen = start_frozen(weir, history.job, f"file-changed:{step}", "--until-caught-up")
        if frozen is None:
            break
        # The successor replaces the files of that commit, and then cleans it off the timeline.
        for change in ("replace", "add"):
            history.alter("keyed", change)
            history.write()
        history.catch_up(f"a takeover at file {step}")
        result = frozen.stop(signal.SIGCONT)
        assert result.code == 1 and "another process" in result.stderr, f"at file {step}:\n{result.stderr}"
        history.assert_current(f"waking at file {step}")
    assert step > 4
    history.finish()


@pytest.mark.slow
@only("merge-on-read", "iceberg")
@pytest.mark.parametrize("point", ["decided:1", "file-changed:2"])
def test_a_frozen_process_repeats_no_truncate(weir, db, s3_lake, point):
    history = History(db, s3_lake, ["keyless"])
    history.alter("keyless", "truncate")
    frozen = start_frozen(weir, history.job, point, "--until-caught-up")
    # The successor's commits outnumber those that are kept.
    for _ in range(4):
        history.write()
        history.catch_up()
    assert "another process" in frozen.stop(signal.SIGCONT, code=1).stderr
    history.assert_current("waking")


@only("merge-on-read", "iceberg")
def test_the_table_is_created_once_whenever_the_kill_comes(weir, lake):
    for step in itertools.count(1):
        job = lake.job(generate(5, table=f"shop.t{step}"), f"job{step}.toml", key=[], existing=None)
        result = weir.run(job, code=None, env={"WEIR_FAILPOINT": f"file-changed:{step}"})
        if result.code == 0:
            break
        assert result.code == -signal.SIGKILL, result.stderr
        weir.run(job)
        assert len(lake.rows(f"shop.t{step}")) == 5, step
    assert step > 3


@pytest.mark.each_value
@only("merge-on-read", "iceberg")
@pytest.mark.parametrize("key", [True, False], ids=["keyed", "keyless"])
def test_an_overwrite_shows_the_old_rows_until_its_copy_ends(weir, db, s3_lake, key):
    db.source(f"CREATE TABLE t (id INT {'PRIMARY KEY' * key}, n INT) SELECT i id, 0 n FROM {numbers(1000)}")
    db.copy(None, s3_lake.sink())
    old, stages = db.rows("t"), ({"split_rows": 200}, s3_lake.sink(existing="overwrite"))
    db.source("DELETE FROM t WHERE id < 100; UPDATE t SET n = 1")
    job = db.job(*stages, throttle={"rows_per_second": 600}, checkpoint=OFTEN)
    for flags, point in ((["--fresh"], "decided:4"), ([], "writing:5"), ([], "prepared:3")):
        crash(weir, job, point, *flags)
        assert_same(s3_lake.rows(f"{db.src}.t"), old)
    weir.run(db.job(*stages, parallelism=3))
    db.assert_in(s3_lake, "t")
