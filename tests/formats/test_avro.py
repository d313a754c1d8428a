"""fastavro judges what Weir writes, and writes what Weir reads."""

import json
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from tests.formats.conftest import TOLERANT
from tests.support import all_types
from tests.support.kafka import Record
from tests.support.lakes import read_iceberg


def record(name="Row", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, **others):
    return {"type": kind, "logicalType": name, **others}


@pytest.fixture
def encoder(queue, registry):
    """Registers a schema, and returns the function that makes its messages."""

    def register(schema, part="value"):
        number = registry.register(f"{queue.topic}-{part}", schema)
        return lambda datum: registry.encode(number, datum)

    return register


@pytest.mark.slow
def test_fastavro_reads_every_mysql_type(queue, avro, registry):
    all_types.create(queue.mysql, queue.src)
    queue.write({"tables": ["all_types"]}, **avro)
    types = all_types.column_types(queue.mysql, queue.src, "all_types")
    types = {name: all_types.weir_type(column_type) for name, column_type in types.items()}
    forms = {"float32": "CAST({} AS DOUBLE)", "uint64": "{} + 0"}
    columns = ", ".join(forms.get(own, "{}").format(name) for name, own in types.items())

    def as_in_avro(value, own):
        if isinstance(value, timedelta):
            return value // timedelta(microseconds=1)
        return value.replace(tzinfo=UTC) if value and own.startswith("timestamp") else value

    rows = queue.source(f"SELECT {columns} FROM all_types ORDER BY id")
    for row, message in zip(rows, queue.kafka.read(f"{queue.src}.all_types"), strict=True):
        expected = {name: as_in_avro(value, own) for (name, own), value in zip(types.items(), row, strict=True)}
        assert registry.decode(message.value) == {**expected, "_op": "read"}
        assert registry.decode(message.key) == {"id": row[0]}


def test_schemas_of_an_altered_table_stay_compatible(queue, avro, registry):
    queue.source("CREATE TABLE t (id INT PRIMARY KEY, a INT NOT NULL); INSERT INTO t VALUES (1, 1)")
    queue.write(**avro)
    registry.set_compatibility(f"{queue.topic}-value", "FULL")
    queue.source("ALTER TABLE t DROP a, ADD b TEXT NOT NULL; INSERT INTO t VALUES (2, 'x'); DELETE FROM t WHERE id = 1")
    queue.write(**avro)
    assert [message.value and registry.decode(message.value) for message in queue.records()] == [
        {"id": 1, "a": 1, "_op": "read"},
        {"id": 2, "b": "x", "_op": "insert"},
        {"id": 1, "b": "", "_op": "delete"},
        None,
    ]
    assert [len(registry.versions(f"{queue.topic}-{part}")) for part in ("key", "value")] == [1, 2]

    queue.source("ALTER TABLE t MODIFY b INT; INSERT INTO t VALUES (3, 3)")
    refused = queue.write(**avro, schema_changes="additive", code=None)
    assert refused.code in (1, 2) and f"{queue.topic}-value" in refused.stderr
    assert len(queue.records()) == 4


def test_names_that_avro_forbids_come_back(queue, avro, registry):
    queue.source(
        "CREATE TABLE t (`1st` INT PRIMARY KEY, `a b` INT, a_b INT, `größe` INT);"
        "INSERT INTO t VALUES (1, 2, 3, 4), (5, 6, 7, 8)"
    )
    queue.write(**avro)
    queue.source("DELETE FROM t WHERE a_b = 7")
    queue.write(**avro)
    assert registry.decode(queue.records()[0].value) == {"_1st": 1, "a_b_": 2, "a_b": 3, "gr__e": 4, "_op": "read"}
    queue.load(**avro, key=["1st"])
    assert (list(queue.types()), queue.rows()) == (["1st", "a b", "a_b", "größe"], [(1, 2, 3, 4)])


def test_tables_in_one_topic_have_subjects_of_their_own(queue, avro, registry):
    queue.source(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (v TEXT); INSERT a VALUES (1); INSERT b VALUES (2)"
    )
    # The registry may fail two requests at once, and the copy then starts again.
    queue.write(**avro, topic=queue.topic, schema_changes="additive")
    subjects = [name for name in registry.subjects() if name.startswith(queue.topic)]
    assert subjects == [f"{queue.topic}-{queue.src}.{name}" for name in ("a.Key", "a.Value", "b.Value")]


MOMENT = datetime(2024, 2, 29, 12, 34, 56, 123456)
COARSE = MOMENT.replace(microsecond=123000)
ID = uuid.UUID(int=7)
# A schema and a datum, with the type and the value in MySQL.
SCALARS = [
    ("boolean", True, "tinyint(1)", 1),
    ("int", -(2**31), "int", -(2**31)),
    ("long", 2**63 - 1, "bigint", 2**63 - 1),
    ("float", 1.5, "float", 1.5),
    ("double", 5e-324, "double", 5e-324),
    ("string", 'é😀"\0', "longtext", 'é😀"\0'),
    ("bytes", b"\0\xff", "longblob", b"\0\xff"),
    ("null", None, "longtext", None),
    ({"type": "fixed", "name": "Two", "size": 2}, b"\xfe\0", "longblob", b"\xfe\0"),
    ({"type": "enum", "name": "Size", "symbols": ["S", "M"]}, "M", "longtext", "M"),
    ("Size", "S", "longtext", "S"),
    (["long", "null"], None, "bigint", None),
    (["null", "string"], "", "longtext", ""),
    (logical("bytes", "decimal", precision=40, scale=2), Decimal("-1.28"), "decimal(40,2)", Decimal("-1.28")),
    (logical("fixed", "decimal", precision=9) | {"name": "Sum", "size": 5}, Decimal(-129), "decimal(9,0)", -129),
    (logical("string", "uuid"), ID, "longtext", str(ID)),
    (logical("int", "date"), date(1969, 12, 31), "date", date(1969, 12, 31)),
    (logical("int", "time-millis"), time(1, 0, 0, 5000), "time(3)", timedelta(hours=1, milliseconds=5)),
    (logical("long", "time-micros"), time(23, 0, 0, 5), "time(6)", timedelta(hours=23, microseconds=5)),
    (logical("long", "timestamp-millis"), COARSE.replace(tzinfo=UTC), "datetime(3)", COARSE),
    (logical("long", "timestamp-micros"), MOMENT.replace(tzinfo=UTC), "datetime(6)", MOMENT),
    (logical("long", "local-timestamp-millis"), COARSE, "datetime(3)", COARSE),
    (logical("long", "local-timestamp-micros"), MOMENT, "datetime(6)", MOMENT),
    (logical("long", "timestamp-nanos"), 1, "longtext", "1970-01-01T00:00:00.000000001Z"),
    (logical("long", "local-timestamp-nanos"), -1, "longtext", "1969-12-31 23:59:59.999999999"),
    (logical("fixed", "duration") | {"name": "Span", "size": 12}, bytes(12), "longblob", bytes(12)),
    (logical("long", "unheard-of"), 5, "bigint", 5),
]


def test_every_scalar_type_is_read(queue, avro, encoder):
    schemas, data = ({f"c{number}": scalar[part] for number, scalar in enumerate(SCALARS)} for part in (0, 1))
    queue.send(encoder(record(**schemas))(data))
    queue.load(**avro)
    assert queue.rows() == [tuple(scalar[3] for scalar in SCALARS)]
    # A column of fewer digits may be created with all six.
    assert [own.replace("(3)", "(6)") for own in queue.types().values()] == [
        scalar[2].replace("(3)", "(6)") for scalar in SCALARS
    ]


def test_floats_that_json_lacks_are_read(queue, avro, encoder):
    encode = encoder(record(a="float", b="double"))
    queue.send(*(encode({"a": float(text), "b": float(text)}) for text in ("nan", "inf", "-inf", "-0.0")))
    lines = queue.read({"connector": "print", "format": "csv"}, **avro).stdout.splitlines()[1:]
    assert [{str(float(text)) for text in line.split(",")} for line in lines] == [{"nan"}, {"inf"}, {"-inf"}, {"-0.0"}]


def test_nested_values_and_unions_are_read(queue, avro, encoder):
    place = record("geo.Place", city="string", since=logical("int", "date"), photo=["null", "bytes"])
    encode = encoder(
        record(
            home=["null", place],
            past={"type": "array", "items": "geo.Place"},
            counts={"type": "map", "values": {"type": "array", "items": ["null", "long"]}},
            any=["null", "long", "string", "boolean", "geo.Place"],
        )
    )
    given = {"city": "Köln", "since": date(2024, 2, 29), "photo": b"\xff"}
    shown = {"city": "Köln", "since": "2024-02-29", "photo": "/w=="}

    def rows(place):
        others = ({"home": None, "past": [], "counts": {}, "any": value} for value in (None, 7, "7", True))
        return [{"home": place, "past": [place, place], "counts": {'"a"': [1, None], "b": []}, "any": place}, *others]

    queue.send(*map(encode, rows(given)))
    assert queue.read(**avro).rows == rows(shown)


def test_records_stay_structs_as_they_gain_fields(queue, avro, encoder):
    first = encoder(record(home=record("Place", zip="int")))
    second = encoder(record(home=record("Place", city="string", zip="long")))
    job = queue.weir.job(
        source=queue.stage(topics=[queue.topic], **avro),
        sink={"connector": "iceberg", "url": "lake", "existing": "append"},
    )
    for message in (first({"home": {"zip": 1}}), second({"home": {"city": "Köln", "zip": 2**40}})):
        queue.send(message)
        queue.weir.run(job, "--until-caught-up")
    [table] = (queue.weir.folder / "lake").glob("*/*")
    homes = sorted(read_iceberg(str(table))["home"].to_pylist(), key=lambda home: home["zip"])
    assert homes == [{"zip": 1, "city": None}, {"zip": 2**40, "city": "Köln"}]


def test_a_member_that_changes_from_bytes_to_text_is_rejected(queue, avro, encoder):
    queue.send(encoder(record(r=record("R", x="bytes")))({"r": {"x": b"\xff"}}))
    queue.send(encoder(record(r=record("R", x="string")))({"r": {"x": "abcd"}}))
    assert "between bytes and another type" in queue.read(code=1, **avro).stderr


def test_a_datum_that_is_no_record_is_the_column_value(queue, avro, encoder):
    queue.send(encoder("string")("alone"))
    assert queue.read(**avro).rows == [{"value": "alone"}]


def test_schemas_evolve_in_any_order(queue, avro, encoder):
    first = encoder(record(id="int", n="int", gone="string"))
    second = encoder(record(added=["null", "double"], n="long", id="int"))
    third = encoder(record(id="int", n="string"))
    queue.send(first({"id": 1, "n": 1, "gone": "x"}))
    queue.load(**avro)
    queue.send(second({"id": 2, "n": 2**40, "added": 0.5}), first({"id": 3, "n": 3, "gone": "y"}))
    queue.load(**avro)
    assert queue.types() == {"id": "int", "n": "bigint", "gone": "longtext", "added": "double"}
    queue.send(third({"id": 4, "n": "four"}), first({"id": 5, "n": 5, "gone": "z"}))
    queue.load(**avro)
    assert queue.rows() == [
        (1, "1", "x", None),
        (2, str(2**40), None, 0.5),
        (3, "3", "y", None),
        (4, "four", None, None),
        (5, "5", "z", None),
    ]


def test_a_tombstone_s_key_is_a_record_a_datum_or_text(queue, avro, encoder):
    encode = encoder(record(id="long"))
    keys = [encoder(record("Key", id="long"), "key")({"id": 1}), encoder("long", "key")(2), b"3"]
    queue.send(*(encode({"id": n}) for n in range(1, 5)), *(Record(None, key) for key in keys))
    queue.load(**avro, key=["id"])
    assert queue.rows() == [(4,)]


@pytest.mark.slow
def test_malformed_messages_are_rejected_alone(queue, avro, encoder):
    encode = encoder(record(id="long", v=["null", "string"], list={"type": "array", "items": "null"}))
    good = encode({"id": 300, "v": "Secret", "list": []})
    looped = encoder(record("Node", v="string", next=["null", "Node"]), "other")({"v": "Secret", "next": None})
    bad = [
        *(good[:length] for length in range(len(good))),
        good + b"\0",
        b"\1" + good[1:],
        b"\0\x7f\xff\xff\xff" + good[5:],
        b"\0\xff\xff\xff\xff" + good[5:],
        good[:7] + b"\x04" + good[8:],
        good[:8] + b"\x01" + good[9:],
        good.replace(b"Secret", b"Secre\xff"),
        good[:5] + b"\xff" * 11,
        good[:-1] + b"\xfe" + b"\xff" * 8 + b"\x01",
        json.dumps({"v": "Secret"}).encode(),
        looped,
    ]
    queue.send(*(message for one in bad for message in (one, good)))
    result = queue.read(**avro, errors=TOLERANT)
    rejected = queue.rejected(result)
    assert result.rows == [{"id": 300, "v": "Secret", "list": []}] * len(bad)
    assert list(rejected) == list(range(0, 2 * len(bad), 2))
    causes = str([entry["cause"] for entry in rejected.values()])
    assert "no Avro schema 2147483647" in causes and "Secre" not in causes + result.stderr


def test_a_registry_with_a_password(queue, registry):
    def options(password):
        client = {"user": registry.USER, "password": password}
        return {"format": "avro", "endpoints": {"registry": {"url": registry.guarded_url, "client": client}}}

    queue.source("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    queue.copy(sink=queue.stage(**options(registry.PASSWORD)))
    refused = queue.read(**options("wrong-Zq9"), errors=TOLERANT, code=None)
    assert refused.code != 0 and "401" in refused.stderr and "wrong-Zq9" not in refused.stderr
    assert queue.read(**options(registry.PASSWORD)).rows == [{"id": 1}]


def test_a_wrong_registry_url_stops_the_job_and_rejects_nothing(queue, registry, encoder):
    queue.send(encoder(record(id="long"))({"id": 1}))
    endpoints = {"registry": {"url": f"{registry.url}/elsewhere"}}
    result = queue.read(format="avro", endpoints=endpoints, errors=TOLERANT, code=None)
    assert result.code != 0 and "schema registry" in result.stderr
    assert not result.summary.get("rows_rejected")


def test_avro_needs_a_registry(queue):
    queue.send(b"\0")
    assert "endpoints.registry.url" in queue.read(format="avro", code=2).stderr
