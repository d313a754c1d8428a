"""`host verify`."""

import json
import random
import signal

import pytest

from tests.lakes.conftest import KINDS, Lake
from tests.support.failures import checkpoint, while_running
from tests.support.files import files, stored
from tests.support.jobs import DISCARD, contents
from tests.support.mysql_jobs import numbers

TARGETS = ["mysql", "postgres", "parquet", "csv", "json", *KINDS]
KEYED = ["mysql", "postgres", *KINDS]
TABLE = "t (id INT PRIMARY KEY, v VARCHAR(20), d DECIMAL(9,2), f DOUBLE, at DATETIME(3), b VARBINARY(4), j JSON)"
FILL = f"""INSERT INTO t SELECT i, NULLIF(CONCAT('é,"', i), 'é,"3'), i / 10, i / 3e0,
    '2025-01-31' + INTERVAL i * 1000 MICROSECOND, UNHEX('00ff'), JSON_OBJECT('b', i, 'aa', 1) FROM {numbers(2000)}"""
DAMAGE = "UPDATE t SET d = 0 WHERE id = 5; DELETE FROM t WHERE id = 6; INSERT INTO t (id) VALUES (-7)"
FOUND = [("missing", {"id": "-7"}), ("extra", {"id": "6"}), ("differing", {"id": "5"})]


@pytest.fixture
def sink(request, weir, db):
    db.source(f"CREATE TABLE {TABLE}; {FILL}")
    if request.param in KINDS:
        return Lake(request.param, weir, str(weir.folder / "lake")).sink()
    if request.param == "postgres":
        return request.getfixturevalue("pg").stage(table="public.{table}")
    return {} if request.param == "mysql" else files("out", format=request.param)


def each(targets):
    return pytest.mark.parametrize("sink", targets, indirect=True)


def verify(weir, job, *flags, code=0):
    return json.loads(weir.host("verify", job, "--json", *flags, code=code).stdout)


def differences(report):
    return [(one["kind"], one["key"]) for table in report["comparisons"] for one in table["differences"]]


@each(TARGETS)
def test_it_finds_a_missing_an_extra_and_a_changed_row(weir, db, sink):
    job = db.job(sink=sink)
    weir.run(job)
    [table] = verify(weir, job)["comparisons"]
    assert (table["source_rows"], table["target_rows"], table["differences"]) == (2000, 2000, [])
    db.source(DAMAGE)
    before = contents(weir.folder)
    assert differences(verify(weir, job, code=3)) == FOUND
    assert contents(weir.folder) == before


@each(KEYED)
def test_repair_mends_a_keyed_target(weir, db, sink):
    job = db.job(sink=sink)
    weir.run(job)
    db.source(DAMAGE)
    assert verify(weir, job, "--repair")["comparisons"][0]["repaired"] == 3
    assert differences(verify(weir, job)) == []
    if not sink:
        db.assert_copied()


@each(["mysql"])
def test_the_text_names_keys_and_columns(weir, db, sink):
    job = db.job()
    assert "run it" in weir.host("verify", job, code=2).stderr
    weir.run(job)
    db.target("UPDATE t SET v = UPPER(v) WHERE id = 9; UPDATE t SET v = '' WHERE id = 3")
    shown = weir.host("verify", job, "--limit", 1, code=3).stdout
    assert "2 differing among 2,000 rows" in shown and '"} in v\n' in shown and "and 1 more" in shown
    assert "matches none" in weir.host("verify", job, "--table", "no.such", code=2).stderr


def test_it_compares_after_routes_and_transforms(weir, db):
    for table in ("t_1", "t_2"):
        db.source(f"CREATE TABLE {table} (id INT PRIMARY KEY, v TEXT) SELECT i id, 'a' v FROM {numbers(50)}")
    keys = {
        "transform": {"connector": "sql", "query": "SELECT id, upper(v) AS v FROM input WHERE id > 10"},
        "route": [{"from": f"{db.src}.t_*", "to": "merged.t", "origin_column": "shard"}],
    }
    job = db.job(**keys)
    weir.run(job)
    assert verify(weir, job)["comparisons"][0]["target_rows"] == 80
    db.source("UPDATE t_2 SET v = 'b' WHERE id IN (1, 20); UPDATE t_1 SET v = 'A'")
    [(kind, key)] = differences(verify(weir, job, "--repair"))
    assert (kind, key) == ("differing", {"id": "20", "shard": f"{db.src}.t_2"})
    assert db.target("SELECT id FROM t WHERE v <> 'A'") == [(20,)]


def test_a_table_without_a_key_is_compared_with_its_twins(weir, db):
    db.source("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (1), (1), (2)")
    job = db.job()
    weir.run(job)
    db.target("DELETE FROM t WHERE n = 1 LIMIT 2")
    report = verify(weir, job, "--repair", code=3)
    assert report["comparisons"][0]["missing"] == 2 and "host resync" in report["notes"][0]


def test_repair_doubles_no_row_where_the_target_has_no_key(weir, db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)")
    db.target("CREATE TABLE t (id INT, n INT)")
    job = db.job(sink={"write": "insert"})
    weir.run(job)
    db.source("UPDATE t SET n = 2")
    assert "host resync" in verify(weir, job, "--repair", code=3)["notes"][0]
    assert db.target("SELECT * FROM t") == [(1, 1)]


def test_a_table_that_left_the_job_and_an_empty_one_are_no_damage(weir, db):
    db.source("CREATE TABLE empty_one (id INT PRIMARY KEY); CREATE TABLE t LIKE empty_one; INSERT INTO t VALUES (1)")
    weir.run(db.job(sink=files("out", format="json")))
    report = verify(weir, db.job({"exclude": ["*.t"]}, files("out", format="json")))
    assert len(report["comparisons"]) == 1 and "no longer among" in report["skipped"][0]


def test_what_cannot_be_compared_is_named(weir, db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY)")
    weir.run(db.job(sink=DISCARD))
    assert "nothing can be compared" in weir.host("verify", weir.folder / "job.toml", code=2).stderr


def test_it_keeps_to_the_throttle(weir, db):
    db.source(f"CREATE TABLE t (id INT PRIMARY KEY) SELECT i id FROM {numbers(2000)}")
    weir.run(db.job())
    process = weir.start("verify", db.job(throttle={"rows_per_second": 10}))
    with pytest.raises(Exception, match="timed out"):
        process.popen.wait(2)
    assert "no result" in process.stop(code=4).stderr


def churn(seed):
    rng = random.Random(seed)

    def statements(turn):
        key = rng.randrange(100, 2100)
        return rng.choice(
            [
                f"UPDATE t SET d = {turn} WHERE id BETWEEN {key} AND {key + 5}",
                f"DELETE FROM t WHERE id = {key}",
                f"REPLACE INTO t (id, d) VALUES ({key}, {turn})",
            ]
        )

    return statements


def follow(weir, job):
    process = weir.start("run", job)
    while_running(process, lambda: any(one["copied"] for one in checkpoint(weir).get("tables", [])), "it has copied")
    return process


@each(["mysql", "json", "merge-on-read", "iceberg"])
def test_lag_is_no_damage(weir, db, sink):
    job = db.cdc(sink=sink, checkpoint={"interval": "500ms"})
    follow(weir, job)
    with db.writers(churn(1)):
        assert differences(verify(weir, job)) == []


@each(["mysql"])
def test_repair_takes_turns_with_a_job_under_load(weir, db, sink):
    job = db.cdc(checkpoint={"interval": "300ms"})
    process = follow(weir, job)
    db.target(DAMAGE)
    with db.writers(churn(2)):
        found = differences(verify(weir, job, "--repair"))
    assert found == [("missing", {"id": "6"}), ("extra", {"id": "-7"}), ("differing", {"id": "5"})]
    process.stop(code=0)
    weir.run(job, "--until-caught-up")
    db.assert_copied()


@pytest.mark.parametrize("point", ["mend-prepared", "mend-decided"])
@each(["mysql", "iceberg"])
def test_a_killed_repair_leaves_a_job_that_goes_on(weir, db, sink, point):
    job = db.job(sink=sink, checkpoint={"interval": "100ms"})
    weir.run(job)
    db.source(DAMAGE)
    weir.host("verify", job, "--repair", code=-signal.SIGKILL, env={"WEIR_FAILPOINT": f"{point}:1"})
    weir.run(job)
    verify(weir, job, "--repair")
    [table] = verify(weir, job)["comparisons"]
    assert table["target_rows"] == 2000


def test_files_are_a_source_too(weir):
    (weir.folder / "in.csv").write_text("id,v\n1,a\n2,b\n")
    job = weir.job(source=files("in.csv"), sink=files("out"))
    weir.run(job)
    assert differences(verify(weir, job)) == [] and len(stored(weir.folder / "out")) == 2
    (weir.folder / "in.csv").write_text("id,v\n1,a\n2,c\n")
    assert sorted(kind for kind, _ in differences(verify(weir, job, code=3))) == ["extra", "missing"]
