"""Real Debezium and Weir capture the same tables of PostgreSQL."""

import json
import signal
from collections import defaultdict

import pytest

from tests.formats.test_debezium import ABSENT, TIMES, Difference, seconds
from tests.support.debezium import Debezium
from tests.support.kafka import QUICK_JVM
from tests.support.services import wait_until
from tests.wal.conftest import DOCUMENTS, LARGE

# Each type with a value.
TYPES = {
    "boolean": "true",
    "smallint": "-7",
    "integer": "70000",
    "bigint": "9007199254740993",
    "oid": "4000000000",
    "real": "1.5",
    "double precision": "0.1",
    "numeric(10,2)": "-12.5",
    "numeric": "1500.00",
    "money": "-1234.5",
    "bit": "B'1'",
    "bit(12)": "B'101000000011'",
    "bit varying(12)": "B'101'",
    "character(4)": "'é'",
    "varchar(9)": "'😀'",
    "text": "E'a\\n\"b'",
    "bytea": "'\\x00ff'",
    "date": "'1969-12-31'",
    "time(3)": "'01:02:03.4'",
    "time": "'23:59:59.999999'",
    "timetz": "'01:02:03.25+05:30'",
    "timestamp(3)": "'2024-02-29 01:02:03.4'",
    "timestamp": "'1960-01-01 00:00:00.000001'",
    "timestamptz": "'2024-02-29 01:02:03.4+08'",
    "timestamptz(0)": "'2024-02-29 01:02:03+08'",
    "interval": "'1 year 2 mons -3 days 04:05:06.7'",
    "json": "'{\"a\":  1}'",
    "jsonb": "'[1.50, null]'",
    "xml": "'<a/>'",
    "uuid": "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
    "point": "'(1.5,-2)'",
    "inet": "'10.0.0.1/8'",
    "cidr": "'10.0.0.0/8'",
    "macaddr": "'08:00:2b:01:02:03'",
    "int4range": "'[1,5)'",
    "daterange": "'[2024-01-01,2024-02-01)'",
    "mood": "'glad'",
    "citext": "'Ab'",
    "ltree": "'a.b'",
    "hstore": "'a=>1'",
    "smallint[]": "'{1,NULL}'",
    "bigint[]": "'{}'",
    "double precision[]": "'{0.5}'",
    "boolean[]": "'{t,f}'",
    "numeric(5,2)[]": "'{1.5}'",
    "numeric[]": "'{1.50}'",
    "text[]": "'{\"a,b\",NULL}'",
    "bytea[]": "ARRAY['\\x01'::bytea]",
    "date[]": "'{2024-02-29}'",
    "time[]": "'{01:02:03}'",
    "timestamp[]": "'{\"2024-02-29 01:02:03.4\"}'",
    "timestamptz[]": "'{\"2024-02-29 01:02:03.4+08\"}'",
    "uuid[]": "'{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'",
    "jsonb[]": "ARRAY['{\"a\": 1}'::jsonb]",
    "mood[]": "'{sad}'",
}
TABLES = ["optional", "required", "whole", "t", "last"]
ROW = ", ".join(TYPES.values())

# As docs/connectors/message-formats.md lists them.
LISTED = {
    "version": lambda d: d.in_source("version") and d.ours.startswith("weir-"),
    "snapshot": lambda d: d.in_source("snapshot") and d.theirs.startswith(("first", "last")) and d.ours == "true",
    "position of a copy or a truncate": lambda d: (
        d.op in ("r", "t") and d.in_source("txId", "lsn", "sequence") and d.ours is None
    ),
    "each program's clock": lambda d: (
        d.path[-1] in TIMES
        and (d.path[-2] != "source" or d.op in ("r", "t"))
        and abs(seconds(d.theirs - d.ours, d.path[-1])) < 300
    ),
    "context headers": lambda d: d.path[-1].startswith("__debezium.context.") and d.ours is ABSENT,
    "truncate header": lambda d: d.op == "t" and d.at("headers", "weir.truncate") and d.theirs is ABSENT,
}


def column(kind):
    return '"' + kind + '"'


def fields(value, path=()):
    if isinstance(value, list) and path[-1] == "fields":
        names = [item["field"] for item in value]
        value = {"order": ",".join(names), **dict(zip(names, value, strict=True))}
    if isinstance(value, dict) and value:
        return {place: leaf for name, item in value.items() for place, leaf in fields(item, (*path, name)).items()}
    return {path: value}


def flat(record):
    key, value = (part and json.loads(part) for part in (record.key, record.value))
    headers = {name: json.loads(content) if name.endswith("key") else content for name, content in record.headers}
    return fields({"key": key, "value": value, "headers": headers or {"": None}})


@pytest.mark.slow
def test_messages_differ_only_as_the_docs_say(db, kafka):
    server = db.source.name
    db.source.sql(
        "CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE EXTENSION hstore; "
        "CREATE TYPE mood AS ENUM ('sad', 'glad')"
    )
    for table in TABLES[:3]:
        columns = ", ".join(f"{column(kind)} {kind}{' NOT NULL' * (table == 'required')}" for kind in TYPES)
        db.source.sql(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns}); INSERT INTO {table} VALUES (1, {ROW})")
    db.source.sql(f"ALTER TABLE whole REPLICA IDENTITY FULL; {DOCUMENTS}; CREATE TABLE last (id int PRIMARY KEY)")
    for table in TABLES:
        kafka.create_topic(f"{server}.public.{table}")
    db.kind = "kafka"
    sink = {**db.sink(), "topic": f"weir-{server}.public.{{table}}", "server_name": server, "schema": None}
    properties = {"topic.prefix": server, "skipped.operations": "none"}
    producer = {"bootstrap.servers": kafka.server}
    folder = db.weir.folder / "debezium"
    with Debezium(
        folder, db.source, [r"public\..*"], producer=producer, schemas=True, properties=properties, jvm=QUICK_JVM
    ) as peer:
        peer.start()
        db.catch_up(sink=sink)
        peer.await_following()
        # Before version 15, the server also sends empty transactions. Both slots must have the same one last.
        db.source.sql("COMMENT ON TABLE last IS 'both follow'")
        for table in TABLES[:3]:
            db.source.sql(f"INSERT INTO {table} VALUES (2, {ROW}); UPDATE {table} SET smallint = 8 WHERE id = 2")
            db.source.sql(f"UPDATE {table} SET id = 3 WHERE id = 2; DELETE FROM {table} WHERE id = 1")
        db.source.sql(
            f"INSERT INTO optional (id) VALUES (4); INSERT INTO t VALUES (1, 1, {LARGE.format(1)}); UPDATE t SET n = 2"
        )
        db.source.sql("TRUNCATE t; INSERT INTO last VALUES (1)")
        db.catch_up(sink=sink)
        wait_until(lambda: peer.is_running() and kafka.read(f"{server}.public.last"), "Debezium has sent every change")
        peer.stop(signal.SIGKILL)
    found = defaultdict(list)
    for table in TABLES:
        theirs, ours = (kafka.read(f"{prefix}{server}.public.{table}") for prefix in ("", "weir-"))
        for one, other in zip(map(flat, theirs), map(flat, ours), strict=True):
            for path in (one.keys() | other.keys()) - {("headers", "")}:
                difference = Difference(
                    one.get(("value", "payload", "op")), path, one.get(path, ABSENT), other.get(path, ABSENT)
                )
                if repr(difference.theirs) != repr(difference.ours):
                    found[next((name for name, explains in LISTED.items() if explains(difference)), None)].append(
                        difference
                    )
    unlisted = {f"{d.op} {d.path[1:]}: {d.theirs!r}, {d.ours!r}" for d in found.pop(None, [])}
    assert not unlisted, "\n".join(sorted(unlisted))
    assert found.keys() == LISTED.keys()
