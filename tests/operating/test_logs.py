"""`--log-format json`."""

import json

from tests.support.jobs import DISCARD, generate
from tests.support.weir import SCRIPTED

POD = {"POD_NAME": "p-0", "NODE_NAME": "n", "POD_NAMESPACE": "data"}


def logged(weir, job, *flags, code=0, env=None):
    result = weir.run(job, "--log-format", "json", "--verbose", *flags, code=code, env=env)
    return [json.loads(line) for line in result.stderr.splitlines()]


def test_each_line_says_where_it_comes_from(weir):
    lines = logged(weir, weir.job(name="a\nb", source=generate(), sink=DISCARD), "--run-id", "r1", env=POD)
    [end] = [line for line in lines if "is complete" in line["message"]]
    assert end.pop("time").endswith("Z") and end.pop("message")
    where = {"job": "a\nb", "run": "r1", "worker": 0, "stage": None, "table": None}
    assert end == {"level": "info", **where, "pod": "p-0", "node": "n", "namespace": "data"}


def test_a_connectors_line_has_its_stage_and_table(weir, db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    lines = logged(weir, db.job(sink={"connector": SCRIPTED, "misdeed": "tell-context"}), code=1)
    assert ("sink", f"{db.src}.t") in [(line["stage"], line["table"]) for line in lines]
    assert lines[-1]["run"] and "pod" not in lines[-1]


def test_no_secret_and_no_cell_is_logged(weir, db, mysql):
    mysql.sql(f"CREATE USER {db.src} IDENTIFIED BY 'hunter2'; GRANT ALL ON *.* TO {db.src}")
    db.source("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, v TEXT); INSERT INTO t VALUES ('key-4711', 'cell-4711')")
    db.target("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, v VARCHAR(2))")
    lines = logged(weir, db.job({"url": f"mysql://{db.src}:hunter2@127.0.0.1:{mysql.port}/{db.src}"}), code=1)
    assert lines[-1]["level"] == "error" and "column v" in lines[-1]["message"]
    assert "hunter2" not in str(lines) and "-4711" not in str(lines)


def test_an_invalid_job_is_json_too(weir):
    [line] = logged(weir, weir.job(source=generate(), snk=DISCARD), code=2)
    assert line["level"] == "error" and "did you mean `sink`" in line["message"]
