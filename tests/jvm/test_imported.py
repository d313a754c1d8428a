"""Flink's scripts give what Flink gives, and those that name a metastore run."""

import json
import subprocess

import pytest
from pyiceberg.catalog.hive import HiveCatalog

from tests.importing.test_shapes import Shop
from tests.sql.expressions import expressions, fill
from tests.support.lakes import read_hudi
from tests.support.tools import ROOT, java, tool

ZONE = "SET 'table.local-time-zone' = 'Asia/Shanghai';"
ORDER = "id INT, name STRING, amount DECIMAL(9,2), `at` TIMESTAMP(3), `day` DATE"


@pytest.fixture
def shop(weir, mysql, src, metastore):
    shop = Shop(weir, mysql, src)
    shop.addresses["thrift://127.0.0.1:9083"] = metastore.uri
    return shop


def test_kafka_into_hudi_with_a_metastore(weir, shop, kafka, metastore):
    shop.with_kafka(kafka)
    shop.addresses[r"'topic' = 'orders'"] = f"'topic' = '{shop.name}'"
    kafka.produce(shop.name, [json.dumps({"id": 1, "ts": ts, "date": "d"}).encode() for ts in "ba"])
    shop.run(29)
    assert read_hudi(f"{weir.folder}/out/lake/{shop.name}/orders").to_pylist() == [{"id": 1, "ts": "b", "date": "d"}]
    assert list(metastore.partitions(shop.name, "orders_rt")) == [("d",)]


def test_shards_into_iceberg_with_a_metastore(shop, metastore):
    shop.sql(
        "CREATE TABLE orders_1 LIKE orders; INSERT INTO orders_1 SELECT * FROM orders; RENAME TABLE orders TO orders_2"
    )
    shop.run(30)
    rows = HiveCatalog("lake", uri=metastore.uri).load_table("default_database.dst").scan().to_arrow().to_pylist()
    assert sorted((row["table_name"], row["id"]) for row in rows) == [
        (f"orders_{n}", id_) for n in (1, 2) for id_ in (1, 2)
    ]


def in_both(weir, script):
    """`TARGET` in the script becomes flink, and then weir."""
    for name in ("flink", "weir"):
        (weir.folder / f"{name}.sql").write_text(ZONE + script.replace("TARGET", name))
    program = [ROOT / "tests/java/flink-sql/RunScript.java", weir.folder / "flink.sql"]
    command = [java(), "-Duser.timezone=Asia/Shanghai", "-cp", tool("flink-sql") / "lib/*", *program]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    assert ended.returncode == 0, "\n".join(line for line in ended.stderr.splitlines() if "Caused by" in line)
    weir.run(weir.folder / "weir.sql", "--until-caught-up")


def jdbc(mysql, database, table):
    url = f"jdbc:mysql://127.0.0.1:{mysql.port}/{database}?connectionTimeZone=%2B08:00&forceConnectionTimeZoneToSession=true"
    return (
        f"WITH ('connector' = 'jdbc', 'url' = '{url}', 'table-name' = '{table}', 'username' = 'root', 'password' = '')"
    )


def topic(kafka, name, options):
    return f"WITH ('topic' = '{name}', 'properties.bootstrap.servers' = '{kafka.server}', {options})"


def assert_same_rows(mysql, database, count):
    theirs, ours = (mysql.sql(f"SELECT * FROM {database}.{name} ORDER BY 1, 2") for name in ("flink", "weir"))
    assert len(theirs) == count and ours == theirs


def orders(mysql, src):
    mysql.sql(
        f"USE {src}; CREATE TABLE t (id INT PRIMARY KEY, name TEXT, amount DECIMAL(9,2), "
        "at TIMESTAMP(3) NULL, day DATE); "
        "INSERT INTO t VALUES (1, 'Ann 安', 1.50, '2024-04-30 19:00:00.120', '2024-02-29'), "
        "(2, '', -20, '2024-05-01 04:00', '1969-12-31'), (3, NULL, NULL, NULL, NULL)"
    )
    return f"CREATE TABLE t ({ORDER}) {jdbc(mysql, src, 't')};"


def test_a_query_between_tables(weir, mysql, src):
    source = orders(mysql, src)
    mysql.sql(f"USE {src}; CREATE TABLE flink (id INT, a TEXT, b DECIMAL(12,2), c TEXT, d DATETIME(3), e BIGINT)")
    mysql.sql(f"USE {src}; CREATE TABLE weir LIKE flink")
    sink = f"o (id INT, a STRING, b DECIMAL(12,2), c STRING, d TIMESTAMP(3), e BIGINT) {jdbc(mysql, src, 'TARGET')}"
    values = (
        "id, CONCAT(UPPER(name), '!'), amount * 2, DATE_FORMAT(`at`, 'yyyy-MM-dd HH:mm'), "
        "CAST(TO_TIMESTAMP_LTZ(id * 1000, 3) AS TIMESTAMP(3)), YEAR(`day`)"
    )
    in_both(weir, f"{source} CREATE TABLE {sink}; INSERT INTO o SELECT {values} FROM t;")
    assert_same_rows(mysql, src, 3)


def test_random_expressions(weir, mysql, src):
    fill(mysql, f"{src}.t", 0)
    # Flink takes times before 1970 apart wrongly.
    mysql.sql(f"UPDATE {src}.t SET t = t + INTERVAL 1 YEAR WHERE t < '1970-01-01'")
    types = {
        "int": "BIGINT",
        "number": "DECIMAL(20,6)",
        "text": "STRING",
        "date": "DATE",
        "time": "TIMESTAMP(3)",
        "test": "BOOLEAN",
    }
    kinds, texts = zip(*expressions(0, {}), strict=True)
    columns = ", ".join(f"c{place} {types[kind]}" for place, kind in enumerate(kinds))
    stored = columns.replace("STRING", "TEXT").replace("TIMESTAMP", "DATETIME")
    mysql.sql(f"USE {src}; CREATE TABLE flink (id INT, {stored}); CREATE TABLE weir LIKE flink")
    source = "t (id INT, i INT, big BIGINT, n DECIMAL(9,2), s STRING, d DATE, t TIMESTAMP(3))"
    # Flink would fill CHAR(n) with spaces.
    listed = ", ".join(texts).replace(" AS CHAR(", " AS VARCHAR(")
    tables = f"CREATE TABLE {source} {jdbc(mysql, src, 't')};"
    tables += f"CREATE TABLE o (id INT, {columns}) {jdbc(mysql, src, 'TARGET')};"
    in_both(weir, f"{tables} INSERT INTO o SELECT id, {listed} FROM t;")
    theirs, ours = (
        zip(*mysql.sql(f"SELECT * FROM {src}.{name} ORDER BY id"), strict=True) for name in ("flink", "weir")
    )
    pairs = (
        (text, zip(own, other, strict=True)) for text, own, other in zip(("id", *texts), ours, theirs, strict=True)
    )
    assert {text: wrong[0] for text, both in pairs if (wrong := [pair for pair in both if pair[0] != pair[1]])} == {}


@pytest.mark.parametrize("is_upsert", [False, True])
def test_messages_of_a_table(weir, mysql, src, kafka, is_upsert):
    options = "'connector' = 'upsert-kafka', 'key.format' = 'json', 'value.format' = 'json'"
    options = options if is_upsert else "'connector' = 'kafka', 'format' = 'json'"
    key = ", PRIMARY KEY (id) NOT ENFORCED" if is_upsert else ""
    for name in ("flink", "weir"):
        kafka.create_topic(f"{src}_{name}")
    sink = f"o ({ORDER}{key}) {topic(kafka, src + '_TARGET', options)}"
    in_both(
        weir,
        f"{orders(mysql, src)} CREATE TABLE {sink}; INSERT INTO o SELECT * FROM t;",
    )
    theirs, ours = (
        [(record.key, json.loads(record.value)) for record in kafka.read(f"{src}_{name}")] for name in ("flink", "weir")
    )
    assert len(theirs) == 3 and ours == theirs


@pytest.mark.parametrize(
    ("window", "count"),
    [
        ("TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)", 6),
        ("HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '12' HOUR, INTERVAL '1' DAY)", 12),
    ],
)
def test_windows_over_messages(weir, mysql, src, kafka, window, count):
    hours = [*range(48), 1000]
    events = [{"user": {"geo": {"city": "ab"[hour % 2]}}, "ms": 1714521600000 + hour * 3600_000} for hour in hours]
    kafka.create_topic(src)
    kafka.produce(src, [json.dumps(event).encode() for event in events])
    mysql.sql(f"USE {src}; CREATE TABLE flink (since DATETIME, city TEXT, n BIGINT); CREATE TABLE weir LIKE flink")
    options = "'connector' = 'kafka', 'format' = 'json', 'scan.startup.mode' = 'earliest-offset'"
    in_both(
        weir,
        "CREATE TABLE t (`user` ROW<geo ROW<city STRING>>, ms BIGINT, city AS `user`.geo.city, "
        f"ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) {topic(kafka, src, options)};"
        f"CREATE TABLE o (since TIMESTAMP(3), city STRING, n BIGINT) {jdbc(mysql, src, 'TARGET')};"
        f"INSERT INTO o SELECT window_start, city, COUNT(*) FROM TABLE({window}) "
        "GROUP BY window_start, window_end, city;",
    )
    # Only Flink's input ends, which closes the last event's windows.
    mysql.sql(f"DELETE FROM {src}.flink WHERE since > '2024-06-01'")
    assert_same_rows(mysql, src, count)
