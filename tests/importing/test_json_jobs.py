"""The JSON jobs of DataX and ChunJun."""

import json

import pytest

from tests.importing.conftest import job, table
from tests.support.failures import crash
from tests.support.mysql_jobs import Databases, rejects

PRINT = ("streamwriter", {"print": True})
MADE_UP = ("streamreader", {"sliceRecordCount": 2, "column": [{"type": "string", "value": "Weir"}]})
SERVER = {"username": "u", "password": "hunter2", "connection": [{"jdbcUrl": "jdbc:mysql://h/d", "table": ["t"]}]}


@pytest.fixture
def db(weir, mysql, src, dst):
    both = Databases(weir, mysql, src, dst)
    both.source("CREATE TABLE t (id INT PRIMARY KEY, a TEXT, b TEXT)")
    both.source("INSERT INTO t VALUES (1, 'a1', 'b1'), (2, NULL, ''), (3, 'a\"3', 'b3')")
    both.target("CREATE TABLE u (n INT PRIMARY KEY, a TEXT, b TEXT, kept INT DEFAULT 7)")
    return both


def test_datax_pairs_columns_by_position_and_each_run_copies_again(weir, save, db, mysql, src, dst):
    reader = table(mysql, src, "t", column=["`id`", "b", "concat(a, '!')"], where="id <= $top")
    writer = table(mysql, dst, "u", column=["n", "a", "b"], preSql=["DELETE FROM @table"], batchSize=9)
    file = save("job.json", job(("mysqlreader", reader), ("mysqlwriter", writer)))
    assert "only tunes the old tool: writer.parameter.batchSize" in weir.run(file, "-p", "-Dtop=2").stderr
    assert db.target("SELECT * FROM u") == [(1, "b1", "a1!", 7), (2, "", None, 7)]
    weir.run(file, "-p", "-Dtop=1 -Dother='x y'")
    assert db.target("SELECT n FROM u") == [(1,)]


def test_a_job_that_repeats_still_resumes(weir, save, db, mysql, src, dst):
    reader, writer = table(mysql, src, "t", column=["id"]), table(mysql, dst, "u", column=["n"])
    file = save("job.json", job(("mysqlreader", reader), ("mysqlwriter", writer), {"errorLimit": {"record": 0}}))
    crash(weir, file, "committed:2")
    weir.run(file)
    assert db.target("SELECT n FROM u") == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("mode", "row", "rejected"),
    [("insert", (1, "old", "old", 0), 1), ("update", (1, "a1", "old", 0), 0), ("replace", (1, "a1", None, 7), 0)],
)
def test_the_write_modes(weir, save, db, mysql, src, dst, mode, row, rejected):
    db.target("INSERT INTO u VALUES (1, 'old', 'old', 0)")
    reader, writer = table(mysql, src, "t", column=["id", "a"]), table(mysql, dst, "u", column=["n", "a"])
    result = weir.run(save("job.json", job(("mysqlreader", reader), ("mysqlwriter", {**writer, "writeMode": mode}))))
    assert db.target("SELECT * FROM u")[::2] == [row, (3, 'a"3', None, 7)]
    assert (len(rejects(result)) if result.summary["rejects"] else 0) == rejected


def test_datax_reads_and_writes_text(weir, save):
    save("in.txt", 'id,skip,name\n1,x,"a""b"\n2,x,\n3,x,NULL\n4,x,a|b\n')
    columns = [{"index": 2, "type": "string"}, {"index": 0, "type": "long"}, {"value": "c", "type": "string"}]
    reader = {"path": ["in.txt"], "column": columns, "skipHeader": True, "nullFormat": "NULL"}
    writer = {"path": "out", "fileName": "f", "writeMode": "append", "fieldDelimiter": "|", "nullFormat": "\\N"}
    result = weir.run(save("job.json", job(("txtfilereader", reader), ("txtfilewriter", writer))))
    assert "".join(file.read_text() for file in weir.folder.glob("out/*.csv")) == 'a"b|1|c\n|2|c\n\\N|3|c\n'
    assert [record["cause"][:14] for record in rejects(result)] == ["without quotes"]


def test_datax_reads_no_text_as_null_by_default(weir, save):
    save("in.txt", "\\N,\n,1\n")
    reader = {"path": "in.txt", "column": [{"index": 0, "type": "string"}, {"index": 1, "type": "long"}]}
    rows = weir.run(save("job.json", job(("txtfilereader", reader), PRINT))).rows
    assert [tuple(row.values()) for row in rows] == [("\\N", None), ("", 1)]


def test_text_without_quotes_is_read_as_it_stands(weir, save):
    save("in.txt", '"a\x01 b\n\x01\n\\N\x01"\n')
    source = {"connector": "files", "url": "in.txt", "header": False, "delimiter": "\x01", "quotes": False}
    rows = weir.run(weir.job(source=source, sink={"connector": "print"})).rows
    assert [tuple(row.values()) for row in rows] == [('"a', " b"), ("", ""), (None, '"')]


@pytest.mark.parametrize(
    ("name", "arguments", "values"),
    [
        ("dx_substr", ["1", "2"], ["ei"] * 4),
        ("dx_replace", ["1", "2", "**"], ["W**r"] * 4),
        ("dx_pad", ["l", "6", "'"], ["''Weir"] * 4),
        ("dx_filter", ["like", "W.*"], []),
        ("dx_filter", ["like", "ei"], ["Weir"] * 4),
        ("dx_filter", ["!=", "Weir"], ["Weir"] * 4),
    ],
)
def test_dataxs_transformers(weir, save, name, arguments, values):
    calls = [{"name": name, "parameter": {"columnIndex": 0, "paras": arguments}}]
    file = save("job.json", job(MADE_UP, PRINT, {"speed": {"channel": 2}}, transformer=calls))
    assert [row["column_1"] for row in weir.run(file).rows] == values


def test_chunjun_goes_from_mysql_through_kafka_to_mysql(weir, save, db, mysql, kafka, src, dst):
    servers = {"bootstrap.servers": kafka.server}
    columns = [{"name": "id", "type": "int"}, {"name": "a", "type": "string"}, {"name": "c", "value": "it's"}]
    reader = table(mysql, src, "t", column=columns, increColumn="id", startLocation="${from}")
    writer = {"topic": src, "tableFields": ["k", "v", "w"], "producerSettings": servers}
    weir.run(save("out.json", job(("mysqlreader", reader), ("kafkawriter", writer))), "-p", "from=1,other=2")
    sent = sorted(((record.key, json.loads(record.value)) for record in kafka.read(src)), key=str)
    assert sent == [(None, {"k": 2, "v": None, "w": "it's"}), (None, {"k": 3, "v": 'a"3', "w": "it's"})]

    fields = [{"name": "k", "type": "int"}, {"name": "w", "type": "string"}]
    reader = {"topic": src, "mode": "earliest-offset", "codec": "json", "column": fields, "consumerSettings": servers}
    back = job(("kafkasource", reader), ("mysqlwriter", table(mysql, dst, "u", column=["n", "b"])))
    content = back["job"]["content"][0]
    content["reader"]["table"] = {"tableName": "src"}
    content["transformer"] = {"transformSql": "select src.k * 10, upper(w) from src where k > 2"}
    weir.run(save("back.json", back), "--until-caught-up")
    assert db.target("SELECT n, b FROM u") == [(30, "IT'S")]


@pytest.mark.parametrize(
    ("dialect", "limit", "errors"),
    [
        ("datax", {}, {"max_ratio": 1}),
        ("datax", {"record": 0, "percentage": 0.5}, None),
        ("datax", {"percentage": 0.5}, {"max_ratio": 0.5}),
        ("chunjun", {}, None),
        ("chunjun", {"record": 3, "percentage": 50}, {"max_rows": 3, "max_ratio": 0.5}),
    ],
)
def test_the_dialects_mean_different_limits(imported, dialect, limit, errors):
    own = job(("mysqlreader", SERVER), PRINT, {"errorLimit": limit})
    assert imported("job.json", own, "--dialect", dialect).get("errors") == errors


def test_values_stay_text_and_variables_that_are_not_given_stay_variables(imported):
    own = json.dumps(job(("mysqlreader", {**SERVER, "password": "${p}", "username": "${u}"}), PRINT))
    source = imported("job.json", f"// why\n{own}", "--set", 'p=a"\\${b}\n')["source"]
    assert source["client"] == {"user": "${u}", "password": 'a"\\$${b}\n'}
    assert imported("job.json", own, "--set", "p=\\\t")["source"]["client"]["password"] == "\\\t"
    counted = json.dumps(job(MADE_UP, PRINT, {"speed": {"channel": 0}})).replace("0", "${n}")
    assert imported("job.json", counted, "-p", "n=3")["parallelism"] == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (job(("oraclereader", SERVER), PRINT), "Weir has no source for oracle"),
        (job(("mysqlreader", {**SERVER, "sesion": "hunter2"}), PRINT), "reader.parameter.sesion: Weir has no equal"),
        (job(MADE_UP, ("mysqlwriter", {**SERVER, "column": ["a", "b"]})), "1 are read and 2 are written"),
        (job(MADE_UP, ("mysqlwriter", {**SERVER, "writeMode": "merge"})), 'no equal of "merge"'),
        (job(MADE_UP, PRINT, transformer=[{"name": "dx_groovy", "parameter": {"code": "x"}}]), "dx_groovy"),
        (job(("streamreader", {}), ("mysqlwriter", {**SERVER, "mode": "update", "uniqueKey": ["a"]})), "allReplace"),
        ('{"job": {"password": "hunter2"\n oops', "not valid JSON at line 2"),
        ("[" * 100_000, "more than 64 levels"),
        ("[]", "no job.content"),
        (job(("streamreader", {"column": MADE_UP[1]["column"]}), PRINT), "sliceRecordCount: it is missing"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_would_change_the_data_is_refused_by_name(weir, save, content, message):
    result = weir.host("import", save("job.json", content), code=2)
    assert message in result.stderr and "hunter2" not in result.stderr and result.stdout == ""
