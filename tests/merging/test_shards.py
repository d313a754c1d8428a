"""Tables that a route merges by key."""

import json
import random
import signal

import pytest

from tests.support.failures import crash, script
from tests.support.files import PRINT
from tests.support.mysql_jobs import numbers

SHARDS = "".join(f"CREATE TABLE t_{number} (id INT PRIMARY KEY, v INT, g VARCHAR(9));" for number in (1, 2, 3))
ALL = "SELECT id, v FROM t_1 UNION ALL SELECT id, v FROM t_2 UNION ALL SELECT id, v FROM t_3 ORDER BY id"
TOTALS = {"connector": "sql", "query": "SELECT g, count(*) AS n, max(v) AS most FROM input GROUP BY g"}
EXACT = {"consistency": "exact"}


@pytest.mark.each_value
def test_a_row_that_moves_between_shards_stays(db, target):
    db.source(f"{SHARDS} INSERT INTO t_2 (id, v) VALUES (1, 1), (2, 2), (3, 3)")
    job = db.cdc(None, target.sink(), route=target.route("t_*", keys_unique=True))
    db.weir.run(job, "--until-caught-up")
    db.source(
        "INSERT INTO t_1 (id, v) VALUES (5, 5); DELETE FROM t_2 WHERE id = 1; INSERT INTO t_1 (id, v) VALUES (1, 10); "
        "BEGIN; DELETE FROM t_2 WHERE id = 2; INSERT INTO t_1 (id, v) VALUES (2, 20); COMMIT; "
        "BEGIN; INSERT INTO t_1 SELECT * FROM t_2; DELETE FROM t_2; COMMIT; "
        "DELETE FROM t_1 WHERE id = 5; INSERT INTO t_2 (id, v) VALUES (5, 50)"
    )
    db.weir.run(job, "--until-caught-up")
    assert target.rows() == [(1, 10), (2, 20), (3, 3), (5, 50)]


@pytest.mark.parametrize("target", ["mysql"], indirect=True)
def test_a_move_that_a_checkpoint_and_a_crash_cut_in_two(db, target):
    db.source(f"{SHARDS} INSERT INTO t_2 (id, v) SELECT i, i FROM {numbers(3000)}")
    route = target.route("t_*", keys_unique=True)
    db.catch_up(route=route)
    db.source("BEGIN; INSERT INTO t_1 SELECT * FROM t_2; DELETE FROM t_2; COMMIT")
    slowly = db.cdc(route=route, throttle={"rows_per_second": 2000}, checkpoint={"interval": "200ms"})
    crash(db.weir, slowly, "decided:4", "--until-caught-up")
    read = json.loads(db.weir.host("status", slowly, "--json").stdout)["total"]["rows_read"]
    assert 3000 < read < 9000
    db.catch_up(route=route)
    assert target.rows() == list(db.source(ALL))


def workload(rng, homes, turns):
    """Statements that keep each key in one shard at most, between transactions."""
    for turn in range(turns):
        key, shard = rng.randrange(30), f"t_{rng.randint(1, 3)}"
        old, insert = homes.get(key), f"INSERT INTO {shard} (id, v) VALUES ({key}, {rng.randrange(100)})"
        delete = f"DELETE FROM {old} WHERE id = {key}"
        if old is None:
            homes[key] = shard
            yield insert
        elif old != shard:
            homes[key] = shard
            yield rng.choice(
                [f"{delete}; {insert}", f"BEGIN; {delete}; {insert}; COMMIT", f"BEGIN; {insert}; {delete}; COMMIT"]
            )
        elif turn % 3:
            yield f"UPDATE {old} SET v = {rng.randrange(100)} WHERE id = {key}"
        else:
            del homes[key]
            yield delete


@pytest.mark.parametrize("query", [None, "SELECT * FROM input WHERE v > 30", "SELECT id + 0 AS id, v FROM input"])
def test_random_moves_with_kills(db, target, query):
    rng, homes = random.Random(f"{target.kind} {query}"), {}
    db.source(SHARDS + ";".join(workload(rng, homes, 40)))
    transform = query and {"connector": "sql", "query": query, "key": ["id"]}
    keys = {"route": target.route("t_*", keys_unique=True), "transform": transform, "checkpoint": {"interval": "50ms"}}
    job = db.cdc(None, target.sink(), **keys)
    db.weir.run(job, "--until-caught-up")
    for point in ("writing:3", "prepared:1", "decided:1"):
        db.source(";".join(workload(rng, homes, 150)))
        ended = db.weir.run(job, "--until-caught-up", code=None, env={"WEIR_FAILPOINT": point})
        assert ended.code == -signal.SIGKILL, ended.stderr
    db.weir.run(job, "--until-caught-up")
    assert target.rows() == [row for row in db.source(ALL) if "WHERE" not in (query or "") or row[1] > 30]


def test_a_move_in_one_topic_keeps_its_order(weir, kafka, src):
    def event(table, operation, key):
        row = {"id": key}
        images = {"before": row, "after": None} if operation == "d" else {"before": None, "after": row}
        return json.dumps({**images, "op": operation, "source": {"db": "shop", "table": table}}).encode()

    kafka.create_topic(src)
    kafka.produce(
        src,
        [event("t_2", "c", 1), event("t_1", "c", 5), event("t_1", "c", 2), event("t_1", "d", 2), event("t_2", "c", 2)],
    )
    source = {
        "connector": "kafka",
        "url": f"kafka://{kafka.server}",
        "topics": [src],
        "format": "debezium-json",
        "key": ["id"],
    }
    route = [{"from": "shop.t_*", "to": "shop.t", "keys_unique": True}]
    rows = weir.run(weir.job(source=source, route=route, sink=PRINT), "--until-caught-up").rows
    assert [row["_op"] for row in rows if row["id"] == 2] == ["insert", "delete", "insert"]


@pytest.mark.each_value
def test_an_aggregate_counts_merged_shards_as_one_and_has_a_null_group(db, target):
    db.source(f"{SHARDS} INSERT INTO t_1 VALUES (1, 1, 'a'), (3, 3, 'b'); INSERT INTO t_2 VALUES (2, 2, 'a')")
    job = db.cdc(EXACT, target.sink(), transform=TOTALS, route=target.route("t_*"))
    db.weir.run(job, "--until-caught-up")
    assert target.rows("g", "n") == [("a", 2), ("b", 1)]
    db.source("INSERT INTO t_3 VALUES (4, 4, NULL), (5, 5, 'a'); UPDATE t_1 SET g = NULL WHERE id = 3")
    db.weir.run(job, "--until-caught-up")
    assert target.rows("g", "n") == [(None, 2), ("a", 3)]
    db.source("DELETE FROM t_3; INSERT INTO t_2 VALUES (6, 6, 'c')")
    db.weir.run(job, "--until-caught-up")
    assert target.rows("g", "most") == [(None, 3), ("a", 2), ("c", 6)]
    db.source("DELETE FROM t_1")
    db.weir.run(job, "--until-caught-up")
    assert target.rows("g", "n") == [("a", 1), ("c", 1)]


@pytest.mark.parametrize("target", ["mysql", "postgres"], indirect=True)
def test_totals_stay_apart_by_their_origin_and_a_shard_is_never_counted_twice(db, target):
    db.source(f"{SHARDS} INSERT INTO t_1 VALUES (1, 1, 'a'); INSERT INTO t_2 VALUES (2, 2, 'a'), (3, 3, 'a')")
    db.catch_up(EXACT, target.sink(), transform=TOTALS, route=target.route("t_*", origin_column="shard"))
    assert target.rows("shard", "n") == [(f"{db.src}.t_1", 1), (f"{db.src}.t_2", 2)]
    job = db.cdc(EXACT, PRINT, transform=TOTALS, route=target.route("t_*"))
    db.weir.run(job, "--fresh", "--until-caught-up")
    db.source("ALTER TABLE t_1 ADD at TIMESTAMP DEFAULT CURRENT_TIMESTAMP")
    assert "would count its rows twice" in db.weir.run(job, "--until-caught-up", code=2).stderr


def test_a_window_over_merged_sources_waits_for_each(weir):
    def source(name, *minutes):
        steps = [{"rows": [{"at": f"2024-01-01 00:0{minute}:30"}]} for minute in minutes]
        return {"name": name, **script(steps, table=f"{name}.t", columns={"at": "datetime"}, key=[], changes=False)}

    window = "TUMBLE(at, INTERVAL '1' MINUTE)"
    query = f"SELECT {window.replace('TUMBLE', 'TUMBLE_START')} AS start, count(*) AS n FROM input GROUP BY {window}"
    transform = {"connector": "sql", "query": query, "lateness": 0}
    sources = [source("east", 1, 2, 3), source("west", *[1] * 50, 3)]
    job = weir.job(source=sources, transform=transform, route=[{"from": "*.t", "to": "all.t"}], sink=PRINT)
    assert [row["n"] for row in weir.run(job).rows] == [51, 1, 2]


@pytest.mark.parametrize("target", ["mysql", "iceberg"], indirect=True)
def test_totals_over_an_interrupted_copy_start_again_and_a_renamed_shard_stops_them(db, target):
    db.source(f"{SHARDS} INSERT INTO t_1 SELECT i, i, 'a' FROM {numbers(3000)}; INSERT INTO t_2 VALUES (0, 0, 'a')")
    sink, keys = target.sink(schema_changes="additive"), {"transform": TOTALS, "route": target.route("t_*")}
    slowly = db.cdc(EXACT, sink, throttle={"rows_per_second": 2000}, checkpoint={"interval": "200ms"}, **keys)
    crash(db.weir, slowly, "decided:5", "--until-caught-up")
    assert 0 < json.loads(db.weir.host("status", slowly, "--json").stdout)["total"]["rows_read"] < 3001
    db.catch_up(EXACT, sink, **keys)
    assert target.rows("g", "n") == [("a", 3001)]
    db.source("RENAME TABLE t_2 TO t_9")
    assert "t_2 was renamed" in db.catch_up(EXACT, sink, code=2, **keys).stderr


@pytest.mark.parametrize("target", ["files"], indirect=True)
def test_moves_during_an_interrupted_copy(db, target):
    db.source(f"{SHARDS} INSERT INTO t_1 (id, v) SELECT i, i FROM {numbers(3000)}")
    db.source("INSERT INTO t_2 (id, v) SELECT id + 5000, v FROM t_1")
    route = target.route("t_*", keys_unique=True)
    slowly = db.cdc(
        None, target.sink(), route=route, throttle={"rows_per_second": 2000}, checkpoint={"interval": "200ms"}
    )
    crash(db.weir, slowly, "decided:6", "--until-caught-up")
    for old, new, key in [("t_1", "t_2", 1), ("t_2", "t_1", 5001), ("t_1", "t_2", 3000), ("t_2", "t_1", 8000)]:
        db.source(f"DELETE FROM {old} WHERE id = {key}; INSERT INTO {new} (id, v) VALUES ({key}, 0)")
    db.catch_up(None, target.sink(), route=route)
    assert target.rows() == list(db.source(ALL))


@pytest.mark.parametrize("target", ["mysql", "postgres"], indirect=True)
def test_a_null_group_comes_to_a_table_of_an_earlier_run(db, target):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v INT, g VARCHAR(9)); INSERT INTO t VALUES (1, 1, 'a')")
    for statement in ("DO 0", "INSERT INTO t VALUES (2, 2, NULL), (3, 3, NULL)"):
        db.source(statement)
        db.copy(None, target.sink(existing="overwrite"), transform=TOTALS, repeat=True)
    assert target.rows("g", "n") == [(None, 2), ("a", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("is_one_transaction", [False, True])
def test_a_deletion_after_more_insertions_than_are_remembered(db, is_one_transaction):
    db.source(f"{SHARDS} INSERT INTO t_2 (id) VALUES (0); CREATE TABLE n (i INT KEY) SELECT i FROM {numbers(1100)}")
    route = [{"from": f"{db.src}.t_*", "to": "t", "keys_unique": True}]
    job = db.cdc({"tables": ["t_*"]}, {"connector": "discard"}, route=route)
    db.weir.run(job, "--until-caught-up")
    between = "" if is_one_transaction else "COMMIT; DO SLEEP(1.1);"
    db.source(f"BEGIN; INSERT INTO t_1 (id) SELECT a.i * 2000 + b.i FROM n a, n b; {between} DELETE FROM t_2; COMMIT")
    result = db.weir.run(job, "--until-caught-up", code=int(is_one_transaction))
    assert ("inserts over 1000000 rows" in result.stderr) == is_one_transaction
