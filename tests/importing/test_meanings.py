"""An imported job does what it did in the old tool."""

import json

import pytest

from tests.importing.conftest import jdbc, job, table
from tests.support.failures import crash
from tests.support.files import all_files
from tests.support.mysql_jobs import Databases, server_setting
from tests.support.postgres import PASSWORD

PRINT = ("streamwriter", {"print": True})
MAY = "(1, '2024-05-01 03:00', 'a'), (2, '2024-05-01 12:00', 'b'), (3, '2024-05-02 03:00', '北京')"


@pytest.fixture
def db(weir, mysql, src, dst):
    """On a server at +08:00."""
    both = Databases(weir, mysql, src, dst)
    both.source("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, v TEXT)")
    both.source(f"SET time_zone = '+08:00'; INSERT INTO t VALUES {MAY}")
    both.target("CREATE TABLE u (n INT, at DATETIME, w TEXT)")
    with server_setting(mysql, "time_zone", "+08:00"):
        yield both


def reader(db, properties="", **more):
    own = table(db.mysql, db.src, "t", **{"column": ["*"], **more})
    own["connection"][0]["jdbcUrl"] = [jdbc(db.mysql, db.src) + properties]
    return "mysqlreader", own


def writer(db, **more):
    return "mysqlwriter", table(db.mysql, db.dst, "u", **{"column": ["*"], **more})


def in_postgres(pg, name, properties="", **more):
    url = f"jdbc:postgresql://127.0.0.1:{pg.server.port}/{pg.name}{properties}"
    return {"username": "weir", "password": PASSWORD, "connection": [{"jdbcUrl": url, "table": [name]}], **more}


def written(weir, encoding="utf-8"):
    return "".join(file.read_text(encoding) for file in all_files(weir.folder / "out")).splitlines()


def text_writer(**more):
    return "txtfilewriter", {"path": "out", "fileName": "f", "writeMode": "truncate", **more}


@pytest.mark.parametrize(
    "zone", ["", "&serverTimezone=Asia/Shanghai", "&serverTimezone=GMT%2B8", "&serverTimezone=UTC"]
)
def test_a_daily_job_copies_its_own_day_by_position(weir, save, db, zone):
    file = save("job.json", job(reader(db, zone, where="at >= '2024-05-01' AND at < '2024-05-02';"), writer(db)))
    weir.run(file)
    assert db.target("SELECT n, hour(at), w FROM u ORDER BY n") == [(1, 3, "a"), (2, 12, "b")]
    weir.host("verify", file)


def test_all_columns_must_be_as_many_as_the_readers(weir, save, db):
    result = weir.run(save("job.json", job(reader(db, column=["id,v"]), writer(db))), code=2)
    assert "has 2 and its target 3" in result.stderr


@pytest.mark.parametrize(
    ("options", "line"),
    [({}, "3,2024-05-02 03:00:00,北京"), ({"dateFormat": "yyyyMMdd", "encoding": "GBK"}, "3,20240502,北京")],
)
def test_text_has_the_servers_clock_times(weir, save, db, options, line):
    weir.run(save("job.json", job(reader(db, where="id = 3"), text_writer(**options))))
    assert written(weir, options.get("encoding", "utf-8")) == [line]


def test_a_line_break_in_text_fails_the_run_or_is_replaced(weir, save, db):
    db.source("UPDATE t SET v = 'x\ny' WHERE id = 1")
    source = reader(db, column=["id", "v"], where="id = 1")
    message = weir.run(save("job.json", job(source, text_writer())), code=1).stderr
    assert "`replacement`" in message and '"weir"' in message
    weir.run(save("job.json", job(source, text_writer(weir={"replacement": " "}))))
    assert written(weir) == ["1,x y"]


def test_names_fold_as_in_postgresqls_own_sql(weir, save, db, pg):
    pg.sql(
        "CREATE SCHEMA sales; CREATE TABLE sales.orders (id int, v text); INSERT INTO sales.orders VALUES (9, 'old')"
    )
    more = {"column": ["ID", "V"], "preSql": ["truncate table @table"]}
    target = ("postgresqlwriter", in_postgres(pg, "ORDERS", "?currentSchema=sales&stringtype=unspecified", **more))
    weir.run(save("job.json", job(reader(db, column=["id", "v"], where="id < 3"), target)))
    assert pg.texts("sales.orders") == ["(1,a)", "(2,b)"]
    assert pg.sql("SELECT FROM pg_class WHERE relname = 'ORDERS'") == []
    source = ("postgresqlreader", in_postgres(pg, "Sales.ORDERS", column=["ID"]))
    assert weir.run(save("back.json", job(source, PRINT))).rows == [{"id": 1}, {"id": 2}]


def test_each_set_of_parameters_has_its_own_checkpoint(weir, save, db):
    file = save("job.json", job(reader(db, where="day(at) = $day", password="$secret"), writer(db)))
    crash(weir, file, "committed:2", "-p", "-Dday=1 -Dsecret=")
    weir.run(file, "-p", "-Dday=2 -Dsecret=")
    weir.run(file, "-p", "-Dday=1 -Dsecret= -Dunused=7")
    assert db.target("SELECT n FROM u ORDER BY n") == [(1,), (2,), (3,)]


def test_shards_are_read_from_ranges_and_from_each_connection(weir, save, db):
    db.source("; ".join(f"CREATE TABLE t_0{n} SELECT * FROM t WHERE id = {n}" for n in (1, 2, 3)))
    name, source = reader(db, table="ignored")
    url = source["connection"][0]["jdbcUrl"]
    source["connection"] = [{"jdbcUrl": url, "table": ["t_[01-02]"]}, {"jdbcUrl": url, "table": ["t_03,t_01"]}]
    weir.run(save("job.json", job((name, source), writer(db))))
    assert db.target("SELECT n FROM u ORDER BY n") == [(1,), (1,), (2,), (3,)]


def test_a_sessions_settings_are_made(weir, save, db):
    settings = ["set session group_concat_max_len = 4, time_zone = '+09:00'", "set names gbk", "set sql_mode='ANSI'"]
    name, source = reader(db, session=settings)
    source["connection"][0] |= {"table": [], "querySql": ["SELECT group_concat(id) AS ids, min(hour(at)) AS h FROM t"]}
    assert weir.run(save("job.json", job((name, source), PRINT))).rows == [{"ids": "1,2,", "h": 4}]


def test_an_empty_text_is_null_in_a_column_of_numbers(weir, save, db):
    save("in.txt", ",2024-05-01 03:00:00,\n")
    columns = [{"index": index, "type": "string"} for index in range(3)]
    weir.run(save("job.json", job(("txtfilereader", {"path": "in.txt", "column": columns}), writer(db))))
    assert db.target("SELECT n, w FROM u") == [(None, "")]


@pytest.mark.parametrize("start", ["2024-05-01 12:00:00", "1714536000000"])
def test_chunjun_starts_after_a_time(weir, save, db, start):
    columns = [{"name": "id", "type": "int", "key": "id"}, {"name": "at", "type": "timestamp"}]
    source = reader(db, "&tinyInt1isBit=true", column=columns, increment=True, increColumn="at", startLocation=start)
    assert [row["id"] for row in weir.run(save("job.json", job(source, PRINT))).rows] == [3]


@pytest.mark.parametrize("system", ["mysql", "postgresql"])
def test_an_account_without_create_runs_but_does_not_resume_inserts(weir, save, db, pg, system):
    if system == "mysql":
        db.target(f"CREATE USER {db.dst}; GRANT SELECT, INSERT, DELETE ON u TO {db.dst}")
        target, rows = writer(db, username=db.dst, preSql=["DELETE FROM u"]), db.target
    else:
        pg.sql(f"CREATE TABLE u (n int, at timestamp, w text); CREATE ROLE {db.dst} LOGIN PASSWORD 'x'")
        pg.sql(f"GRANT SELECT, INSERT, DELETE ON u TO {db.dst}")
        own = in_postgres(pg, "u", username=db.dst, password="x", column=["*"], preSql=["DELETE FROM u"])
        target, rows = ("postgresqlwriter", own), pg.sql
    file = save("job.json", job(reader(db), target))
    crash(weir, file, "committed:2")
    assert "--fresh" in weir.run(file, code=2).stderr
    weir.run(file, "--fresh")
    weir.run(file)
    assert list(rows("SELECT n FROM u ORDER BY n")) == [(1,), (2,), (3,)]


def test_one_run_names_every_problem_and_no_line_of_toml(weir, save, db):
    source = reader(db, "&socketFactory=x", mandatoryEncoding="gbk")
    message = weir.run(save("job.json", job(source, writer(db, writeMode="merge"))), code=2).stderr
    assert all(key in message for key in ("socketFactory", "mandatoryEncoding", "writeMode"))
    message = weir.run(save("job.json", job(reader(db, weir={"tabels": []}), PRINT)), code=2).stderr
    assert "job.json: " in message and "tabels" in message


def flink_table(name, columns, **options):
    listed = ", ".join(f"'{key.replace('_', '-')}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE {name} ({columns}) WITH ({listed});\n"


def topic(kafka, name, **more):
    return {"connector": "kafka", "topic": name, "properties.bootstrap.servers": kafka.server, **more}


def test_flinks_windows_take_the_fields_of_a_row(weir, save, kafka, src):
    kafka.create_topic(src)
    events = [{"ms": seconds * 1000, "user": {"geo": {"city": "Oslo"}, "age": 2}} for seconds in (10, 40, 70)]
    kafka.produce(src, [b"not JSON", *(json.dumps(event).encode() for event in events)])
    columns = (
        "ms BIGINT, `user` ROW<geo ROW<city STRING>, age INT NOT NULL>, ts AS TO_TIMESTAMP_LTZ(ms, 3), "
        "WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"
    )
    options = {"json.ignore-parse-errors": "true", "scan.startup.mode": "earliest-offset"}
    tables = "SET table.local-time-zone = Asia/Shanghai; SET 'pipeline.name' = 'x';"
    tables += flink_table("events", columns, **topic(kafka, src, format="json", **options))
    tables += flink_table("p", "start TIMESTAMP(3), stop TIMESTAMP(3), city STRING, years INT", connector="print")

    def windows(call):
        query = (
            "INSERT INTO p SELECT window_start, window_end, `user`.geo.city, sum(`user`.age) "
            f"FROM TABLE({call}) GROUP BY window_start, window_end, `user`.geo.city"
        )
        rows = weir.run(save("job.sql", tables + query), "--fresh", "--until-caught-up").rows
        return sorted((row["start"][11:], row["stop"][11:], row["city"], row["years"]) for row in rows)

    assert windows("TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE)") == [
        ("08:00:00", "08:01:00", "Oslo", 4),
        ("08:01:00", "08:02:00", "Oslo", 2),
    ]
    assert windows("HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '1' MINUTE)") == [
        ("07:59:30", "08:00:30", "Oslo", 2),
        ("08:00:00", "08:01:00", "Oslo", 4),
        ("08:00:30", "08:01:30", "Oslo", 4),
        ("08:01:00", "08:02:00", "Oslo", 2),
    ]


def test_flinks_connectors_merge_shards_and_keep_totals(weir, save, db, kafka):
    db.source(
        "; ".join(f"CREATE TABLE s_{n} (id INT PRIMARY KEY, paid BOOL) SELECT 1 AS id, 1 AS paid" for n in (1, 2))
    )
    login = {"connector": "mysql-cdc", "hostname": "127.0.0.1", "port": db.mysql.port, "username": "root"}
    login |= {"database_name": db.src, "server_time_zone": "Asia/Shanghai"}
    shards = "table_name STRING METADATA VIRTUAL, id INT, paid BOOLEAN"
    text = flink_table("shards", shards, **login, table_name="s_[0-9]+")
    text += flink_table("t", "id INT, `at` TIMESTAMP(0)", **login, table_name="t")
    keyed = "name STRING, id INT, PRIMARY KEY (name, id) NOT ENFORCED"
    text += flink_table("m", keyed, connector="jdbc", url=jdbc(db.mysql, db.dst), username="root", table_name="m")
    sink = topic(kafka, db.dst, connector="upsert-kafka", **{"key.format": "json", "value.format": "json"})
    text += flink_table("totals", "day STRING PRIMARY KEY NOT ENFORCED, n BIGINT", **sink)
    text += "INSERT INTO m SELECT table_name, id FROM shards WHERE paid = true;"
    text += "INSERT INTO totals SELECT DATE_FORMAT(`at`, 'MM-dd'), count(*) FROM t GROUP BY DATE_FORMAT(`at`, 'MM-dd')"
    weir.run(save("job.sql", text), "--until-caught-up")
    assert db.target("SELECT * FROM m ORDER BY name") == [("s_1", 1), ("s_2", 1)]
    totals = {json.loads(record.key)["day"]: json.loads(record.value)["n"] for record in kafka.read(db.dst)}
    assert totals == {"05-01": 2, "05-02": 1}


def test_a_scripts_sink_has_its_own_name(weir, save):
    text = flink_table("g", "id BIGINT", connector="generate", rows=1)
    text += flink_table("raw_events", "id BIGINT", connector="files", url="out")
    weir.run(save("job.sql", text + "INSERT INTO raw_events SELECT * FROM g"))
    assert [file.parent.name for file in all_files(weir.folder / "out")] == ["raw_events"]
