import json
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.jobs import DISCARD, PRINT, generate, json_lines, json_sink
from tests.support.weir import SCRIPTED


def every_tenth(weir, rows=100, **errors):
    """A job whose transform rejects the ids 10, 20 and so on."""
    transform = {"connector": SCRIPTED, "name": "picky", "reject_every": 10}
    return weir.job(source=generate(rows), transform=transform, sink=json_sink("out"), errors=errors)


def kept(result):
    return json_lines(Path(result.summary["rejects"]))


def bad_csv(weir, **errors):
    (weir.folder / "in.csv").write_text("id,age\n1,30\n2,private\n3,50\n")
    return weir.job(
        source={"connector": "files", "url": "in.csv", "types": {"age": "int32"}}, sink=PRINT, errors=errors
    )


def test_the_first_bad_row_fails_the_job_without_showing_its_value(weir):
    result = weir.run(bad_csv(weir), code=1)
    assert "in.csv, line 3, column age" in result.stderr and "max_rows" in result.stderr
    assert "private" not in result.stderr
    assert not result.summary["complete"] and "line 3" in result.summary["error"]


@pytest.mark.parametrize(
    "errors", [{"max_rows": 10}, {"max_ratio": 0.1}, {"max_ratio": 1}, {"max_rows": 10, "max_ratio": 0.1}], ids=str
)
def test_a_limit_may_be_reached(weir, errors):
    result = weir.run(every_tenth(weir, **errors))
    assert [result.summary[f"rows_{what}"] for what in ("read", "written", "rejected")] == [100, 90, 10]
    assert [row["value"] for row in json_lines(weir.folder / "out")] == [id for id in range(1, 101) if id % 10]
    assert [record["key"] for record in kept(result)] == [{"id": id} for id in range(10, 101, 10)]
    assert result.summary["rejects"] in result.stderr


@pytest.mark.parametrize(
    ("errors", "named"),
    [
        ({"max_rows": 0}, "max_rows = 0"),
        ({"max_rows": 9}, "max_rows = 9"),
        ({"max_ratio": 0.09}, "max_ratio = 0.09"),
        ({"max_rows": 9, "max_ratio": 1}, "max_rows = 9"),
        ({"max_rows": 100, "max_ratio": 0}, "max_ratio = 0"),
    ],
)
def test_a_limit_that_is_passed_fails_the_job_until_it_is_raised(weir, errors, named):
    for _ in range(2):
        assert named in weir.run(every_tenth(weir, **errors), code=1).stderr
    assert len(kept(weir.run(every_tenth(weir, max_rows=10)))) == 10
    assert len(json_lines(weir.folder / "out")) == 90


def test_a_ratio_is_met_exactly_despite_binary_fractions(weir):
    (weir.folder / "in.csv").write_text("id\n" + "x\n" * 29 + "1\n" * 71)
    source = {"connector": "files", "url": "in.csv", "types": {"id": "int32"}}
    assert len(kept(weir.run(weir.job(source=source, sink=DISCARD, errors={"max_ratio": 0.29})))) == 29


def test_bad_rows_at_the_start_are_judged_against_the_whole(weir):
    (weir.folder / "in.csv").write_text("id\n" + "x\n" * 50 + "1\n" * 950)
    job = weir.job(
        source={"connector": "files", "url": "in.csv", "types": {"id": "int32"}},
        sink=DISCARD,
        errors={"max_ratio": 0.06},
        throttle={"rows_per_second": 2000},
        checkpoint={"interval": "10ms"},
    )
    assert len(kept(weir.run(job))) == 50


def test_max_rows_counts_over_all_runs_until_a_fresh_start(weir):
    weir.run(every_tenth(weir, 100, max_rows=15))
    assert "max_rows = 15" in weir.run(every_tenth(weir, 200, max_rows=15), code=1).stderr
    result = weir.run(every_tenth(weir, 200, max_rows=20))
    assert (result.summary["rows_rejected"], result.summary["total"]["rows_rejected"]) == (10, 20)
    assert [record["key"]["id"] for record in kept(result)] == list(range(10, 201, 10))
    (weir.folder / "out").rename(weir.folder / "old")
    assert len(kept(weir.run(every_tenth(weir, 100, max_rows=15), "--fresh"))) == 10


def test_a_record_says_where_and_why(weir):
    row = weir.run(weir.job("plain.toml", source=generate(10), sink=PRINT)).rows[-1]
    (record,) = kept(weir.run(every_tenth(weir, 10, max_rows=1)))
    assert datetime.fromisoformat(record.pop("time")).tzinfo
    assert len(bytes.fromhex(record.pop("id"))) == 8
    assert record == {
        "version": 1,
        "stage": "picky",
        "table": {"database": "", "table": "generated"},
        "position": "row 10",
        "key": {"id": 10},
        "column": "id",
        "cause": "the script rejects it",
        "operation": None,
        "row": row,
    }


@pytest.mark.parametrize(("store", "row"), [("row", "2,private"), ("key", None)])
def test_an_unreadable_line_is_kept_as_written_unless_values_are_to_stay_out(weir, store, row):
    result = weir.run(bad_csv(weir, max_rows=1, store=store))
    (record,) = kept(result)
    assert (record["position"], record["column"], record["row"]) == ("in.csv, line 3", "age", row)
    assert [row["id"] for row in result.rows] == [1, 3]


def test_store_key_keeps_the_key_alone(weir):
    (record,) = kept(weir.run(every_tenth(weir, 10, max_rows=1, store="key")))
    assert (record["key"], record["row"]) == ({"id": 10}, None)


def test_an_update_is_rejected_whole(weir):
    rows = [{"n": 1, "id": 1, "_op": "update-before"}, {"n": 10, "id": 1, "_op": "update-after"}]
    script = {"table": "t", "columns": ["n:int64", "id:int64"], "key": ["id"], "changes": True}
    job = weir.job(
        source={"connector": SCRIPTED, **script, "steps": [{"rows": rows}]},
        transform={"connector": SCRIPTED, "reject_every": 10},
        sink=DISCARD,
        errors={"max_rows": 2},
    )
    assert [record["operation"] for record in kept(weir.run(job))] == ["update-before", "update-after"]


def test_a_row_that_one_sink_rejects_still_reaches_the_other(weir, mysql, src):
    mysql.sql(f"CREATE TABLE {src}.generated (id BIGINT PRIMARY KEY CHECK (id <> 2), name TEXT)")
    sinks = [PRINT, {"connector": "mysql", "name": "strict", "url": f"{mysql.url}/{src}"}]
    result = weir.run(weir.job(source=generate(), sink=sinks, errors={"max_rows": 1}))
    assert [row["id"] for row in result.rows] == [1, 2, 3]
    assert mysql.sql(f"SELECT id FROM {src}.generated ORDER BY id") == [(1,), (3,)]
    assert [(record["stage"], record["key"]) for record in kept(result)] == [("strict", {"id": 2})]


def test_url_names_a_folder(weir):
    weir.run(every_tenth(weir, max_rows=10, url="bad rows"))
    assert (len(json_lines(weir.folder / "bad rows")), json_lines(weir.folder / ".weir")) == (10, [])


def test_url_names_a_bucket(weir, minio, bucket):
    result = weir.run(every_tenth(weir, max_rows=10, url=f"s3://{bucket}/bad", client=minio.client))
    (key,) = minio.keys(bucket)
    assert f"s3://{bucket}/{key}".startswith(result.summary["rejects"])
    assert [json.loads(line)["key"]["id"] for line in minio.read(bucket, key).splitlines()] == list(range(10, 101, 10))


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_wrong_url_is_found_before_rows_move(weir, minio, command):
    job = bad_csv(weir, max_rows=1, url="s3://missing/bad", client=minio.client)
    result = weir.host(command, job, code=2)
    assert "NoSuchBucket" in result.stderr and result.stdout == ""
