"""Changes as other tools write them, into tables."""

import base64
import datetime as dt
import json
import threading
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.cdc.conftest import Followed
from tests.queues.conftest import KafkaQueue
from tests.support.failures import crash
from tests.support.kafka import Record

UNAVAILABLE = "__debezium_unavailable_value"
DEBEZIUM = {"format": "debezium-json"}


@pytest.fixture
def queue(weir, kafka):
    queue = KafkaQueue(weir, kafka)
    queue.create()
    return queue


@pytest.fixture
def db(weir, mysql, src, dst):
    return Followed(weir, mysql, src, dst)


@pytest.fixture(params=["mysql", "postgres"])
def target(request, db):
    """A sink, and a way to run SQL in it."""
    if request.param == "mysql":
        return {"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}"}, db.target
    pg = request.getfixturevalue("pg")
    return pg.stage(), pg.sql


def event(op, after, before=None, fields=None, **source):
    payload = {"op": op, "before": before, "after": after, "source": {"schema": "public", "table": "t", **source}}
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}
    value = {"schema": schema, "payload": payload} if fields else payload
    return Record(json.dumps(value).encode(), json.dumps({"id": (after or before)["id"]}).encode())


def test_a_value_that_debezium_leaves_out_stays(queue, target):
    sink, sql = target
    kinds = {"id": "int64", "n": "int64", "body": "string", "data": "bytes", "tags": "array"}
    fields = [{"field": name, "type": kind} for name, kind in kinds.items()]
    whole = {"id": 1, "n": 1, "body": "long", "data": "AQI=", "tags": ["a"]}
    omitted = {"body": UNAVAILABLE, "data": base64.b64encode(UNAVAILABLE.encode()).decode(), "tags": [UNAVAILABLE]}
    rows = [
        whole,
        {**whole, **omitted, "n": 2},
        {**whole, **omitted, "n": 3, "body": "new"},
        {**whole, **omitted, "id": 2},
    ]
    queue.put([event("u" if index else "c", row, fields=fields) for index, row in enumerate(rows)])
    result = queue.catch_up({"sink": sink, "errors": {"max_rows": 1}}, **DEBEZIUM)
    [(id_, n, body, data, tags)] = sql("SELECT * FROM t")
    assert (id_, n, body, data) == (1, 3, "new", b"\1\2") and tags in (["a"], '["a"]')
    assert result.summary["rows_rejected"] == 1


def test_a_row_that_omits_a_value_and_is_then_deleted_survives_a_kill(queue, target):
    sink, sql = target
    queue.put([event("c", {"id": 1, "body": "long"})])
    queue.catch_up({"sink": sink}, **DEBEZIUM)
    queue.put([event("u", {"id": 1, "body": UNAVAILABLE}), event("d", None, {"id": 1})])
    job = queue.reading({"sink": sink}, **DEBEZIUM)
    for point in ("prepared:2", "prepared:1", "decided:2"):
        assert queue.weir.run(job, "--until-caught-up", code=None, env={"WEIR_FAILPOINT": point}).code in (0, -9)
    queue.catch_up({"sink": sink}, **DEBEZIUM)
    assert sql("SELECT * FROM t") == []


def test_a_gained_partition_does_not_wait_for_a_truncate_that_waits_for_it(db, queue):
    db.source("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    sink = queue.sink(schema_changes="evolve")
    source = queue.source(**DEBEZIUM)
    target = {"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}", "schema_changes": "evolve"}
    mirror = db.weir.job("mirror.toml", source=source, sink=target)
    db.catch_up(sink=sink)
    db.weir.run(mirror, "--until-caught-up")
    queue.broker.add_partitions(queue.topic, 2)
    db.source("TRUNCATE t; INSERT INTO t VALUES (3), (4), (5)")
    db.catch_up(sink=sink)
    db.weir.start("run", mirror, "--until-caught-up").finish(seconds=60)
    assert db.target("SELECT id FROM t ORDER BY id") == [(3,), (4,), (5,)]


def test_a_sink_that_can_t_keep_such_a_value_rejects_the_row_unless_the_old_row_has_it(queue):
    old, new = {"id": 1, "body": "long"}, {"id": 1, "body": UNAVAILABLE}
    queue.put([event("c", old), event("u", new, old), event("u", new)])
    result = queue.catch_up({"errors": {"max_rows": 1}}, **DEBEZIUM)
    assert [row["body"] for row in result.rows] == ["long"] * 3 and result.summary["rows_rejected"] == 1


def test_the_targets_types_decode_what_has_no_schema(queue, target):
    sink, sql = target
    sql("CREATE TABLE t (id BIGINT PRIMARY KEY, price DECIMAL(9, 2), day DATE)")
    queue.put([event("c", {"id": 1, "price": "BNI=", "day": 20089, "other": "BNI="})])
    result = queue.catch_up({"sink": sink}, **DEBEZIUM)
    assert sql("SELECT price, day FROM t") == [(Decimal("12.34"), dt.date(2025, 1, 1))]
    assert "other may be an encoded decimal or date" in result.stderr
    assert any(name.startswith("public.t.other ") for name in result.summary["counters"])


def test_a_micro_duration_is_a_duration(queue, pg):
    fields = [
        {"field": "id", "type": "int64"},
        {"field": "span", "type": "int64", "name": "io.debezium.time.MicroDuration"},
    ]
    queue.put([event("c", {"id": 1, "span": 90_000_000_000}, fields=fields)])
    queue.catch_up({"sink": pg.stage()}, **DEBEZIUM)
    assert pg.sql("SELECT span FROM t") == [(dt.timedelta(hours=25),)]


def test_tables_of_one_name_on_two_servers_do_not_become_one(queue):
    for server in ("eu", "us"):
        queue.create(topic=f"{queue.topic}{server}.public.t")
        queue.put([event("c", {"id": 1})], topic=f"{queue.topic}{server}.public.t")
    options = {"topics": [f"{queue.topic}*.t"], **DEBEZIUM}
    assert 'table = "{topic}"' in queue.catch_up(code=2, **options).stderr
    apart = queue.weir.run(queue.reading(table="{topic}", **options), "--until-caught-up", "--fresh")
    assert apart.summary["tables"] == 2


def test_a_tombstone_alone_deletes_its_row_whatever_the_topic_is_called(queue, target):
    sink, sql = target
    queue.put([event("c", {"id": 1}), event("c", {"id": 2})])
    queue.catch_up({"sink": sink}, **DEBEZIUM)
    queue.put([Record(None, b'{"id": 1}')])
    queue.catch_up({"sink": sink}, **DEBEZIUM)
    assert sql("SELECT id FROM t") == [(2,)]


def test_a_unique_value_that_changes_hands_survives_a_kill(queue, target):
    sink, sql = target
    sql("CREATE TABLE t (id BIGINT PRIMARY KEY, v VARCHAR(9) UNIQUE)")
    queue.put([json.dumps({"id": id_, "v": v}).encode() for id_, v in [(1, "a"), (1, "b"), (2, "a")]])
    options = {"key": ["id"], "table": "t", "columns": {"id": "int64", "v": "text"}}
    crash(queue.weir, queue.reading({"sink": sink}, **options), "prepared:2", "--until-caught-up")
    queue.catch_up({"sink": sink}, **options)
    assert sql("SELECT * FROM t ORDER BY id") == [(1, "b"), (2, "a")]


def test_canal_json_is_read_as_ticdc_writes_it(queue):
    flat = {"database": "d", "table": "t", "type": "INSERT", "pkNames": ["id"]}
    types = {"id": "int", "bare": "enum", "labelled": "enum('a','b')"}
    row = {"id": "1", "bare": "2", "labelled": 2}
    queue.put([json.dumps({**flat, "mysqlType": types, "data": data}).encode() for data in ([row], row)])
    assert [(row["bare"], row["labelled"]) for row in queue.catch_up(format="canal-json").rows] == [("2", "b")] * 2


@pytest.mark.parametrize("spelling", ["debezium-json", "maxwell-json"])
def test_a_table_that_is_copied_again_into_a_queue_is_truncated_first_or_stops(db, queue, spelling):
    db.source("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    sink = queue.sink(format=spelling)
    db.catch_up(sink=sink)
    db.source("SET sql_log_bin = 0; DELETE FROM t WHERE id = 1")
    asked = db.weir.host("resync", db.cdc(sink=sink), "--table=*.t", code=None)
    if spelling == "maxwell-json":
        assert asked.code == 2 and "consumers would keep" in asked.stderr
    else:
        db.catch_up(sink=sink)
        assert [value.get("payload", value)["op"] for value in queue.values()] == ["r", "r", "t", "r"]


def test_an_avro_schema_may_refer_to_others(queue):
    money = {"type": "record", "name": "Money", "namespace": "shop", "fields": [{"name": "cents", "type": "long"}]}
    order = {"type": "record", "name": "Order", "fields": [{"name": "total", "type": "shop.Money"}]}
    references = [{"name": "shop.Money", "subject": "money", "version": 1}]
    answers = {
        "/subjects": [],
        "/schemas/ids/7": {"schema": json.dumps(order), "references": references},
        "/subjects/money/versions/1": {"schema": json.dumps(money)},
    }
    queue.put([b"\0\0\0\0\7\6"])
    with answering(answers) as url:
        assert queue.catch_up(format="avro", endpoints={"registry": {"url": url}}).rows == [{"total": {"cents": 3}}]


@contextmanager
def answering(answers):
    """A mock of a registry, with the JSON for each path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers[self.path.split("?")[0]]).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
