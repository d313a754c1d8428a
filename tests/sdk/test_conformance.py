"""`host connector test` passes every bundled connector, and names the promise that a flawed one breaks."""

import re

import pytest

from tests.queues import conftest as queues
from tests.support.jobs import DISCARD, PRINT, contents, generate
from tests.support.mysql_jobs import numbers
from tests.support.weir import FLAWED, REDACT, SHOUT

queue = queues.queue
ROWS = {"connector": "generate", "rows": 60, "table": "shop.orders"}
EVOLVE = {"schema_changes": "evolve"}
SHOWS_AT_ONCE = "it shows no row before its commit"
SOURCE, TRANSFORM, SINK = 4, 6, 9


def verdicts(weir, *flags, code=0, read_back=None, **stages):
    """The promises under each verdict."""
    if read_back:
        flags = (*flags, "--read-back", weir.job("back.toml", source=read_back, sink=DISCARD))
    result = weir.host("connector", "test", weir.job(**{"source": ROWS, "sink": DISCARD, **stages}), *flags, code=code)
    print(result.stdout)
    found = re.findall(r"^  (kept|untested|BROKEN) +([^:\n]+)", result.stdout, re.MULTILINE)
    return {kind: [promise for own, promise in found if own == kind] for kind in ("kept", "untested", "BROKEN")}


def assert_source_conforms(weir, source):
    assert len(verdicts(weir, "--stage", "source", source=source)["kept"]) == SOURCE


def assert_sink_conforms(weir, sink, read_back, *untested, source=ROWS):
    found = verdicts(weir, "--stage", "sink", "--write", source=source, sink=sink, read_back=read_back)
    assert (len(found["kept"]), found["untested"]) == (SINK - len(untested), list(untested))


@pytest.mark.parametrize("sink", [PRINT, DISCARD], ids=["print", "discard"])
def test_generate_print_and_discard(weir, sink):
    found = verdicts(weir, sink=sink)
    assert len(found["kept"]) >= SOURCE + SINK - 2 and "its target holds the right rows" in found["untested"]
    assert set(contents(weir.folder)) == {weir.folder / "job.toml"}


@pytest.mark.parametrize("format", ["parquet", "csv", "json"])
def test_files(weir, format):
    sink = {"connector": "files", "url": "out", "format": format, **EVOLVE}
    read_back = {"connector": "files", "url": "out/shop/${TABLE}/"}
    assert_sink_conforms(weir, sink, read_back)
    weir.run(weir.job(source=ROWS, sink=sink))
    assert_source_conforms(weir, {"connector": "files", "url": "out/shop/orders/"})


@pytest.mark.parametrize("kind", ["iceberg", "copy-on-write", "merge-on-read"])
def test_lakes(weir, kind):
    lake = {"connector": "iceberg" if kind == "iceberg" else "hudi", "url": "lake"}
    sink = {**lake, **EVOLVE, "table_type": None if kind == "iceberg" else kind}
    assert_sink_conforms(weir, sink, {**lake, "tables": ["shop.${TABLE}"]})
    weir.run(weir.job(source=ROWS, sink=sink))
    assert_source_conforms(weir, {**lake, "tables": ["shop.orders"]})


@pytest.mark.parametrize("is_keyed", [True, False], ids=["keyed", "keyless"])
@pytest.mark.parametrize("system", ["mysql", "postgres"])
def test_databases(weir, request, dst, system, is_keyed):
    if system == "mysql":
        stage = {"connector": "mysql", "url": request.getfixturevalue("mysql").url}
    else:
        stage = request.getfixturevalue("pg").stage()
    source = {**ROWS, "columns": None if is_keyed else ["name", "age", "amount"]}
    sink, untested = {**stage, **EVOLVE, "table": dst + ".{table}"}, [SHOWS_AT_ONCE] * is_keyed
    assert_sink_conforms(weir, sink, {**stage, "tables": [dst + ".${TABLE}"]}, *untested, source=source)
    weir.run(weir.job(source=source, sink=sink))
    table = {**stage, "tables": [f"{dst}.orders"], "split_rows": 25}
    assert_source_conforms(weir, table)
    if is_keyed:
        assert_source_conforms(weir, {**table, "mode": "incremental", "cursor": "id", "lookback": 10})


@pytest.mark.slow
def test_mysqls_log(weir, mysql, src):
    file, offset, *_ = mysql.log_status()
    mysql.sql(
        f"USE {src}; CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t SELECT i, 0 FROM {numbers(20)}; "
        "UPDATE t SET n = 1 WHERE id < 9; ALTER TABLE t ADD c INT; DELETE FROM t WHERE id = 3; UPDATE t SET c = id"
    )
    source = {"connector": "mysql", "url": f"{mysql.url}/{src}"}
    assert_source_conforms(weir, {**source, "mode": "binlog", "start": f"{file}:{offset}"})
    assert_source_conforms(weir, {**source, "mode": "cdc"})
    assert_source_conforms(weir, {**source, "mode": "cdc", "consistency": "exact"})


@pytest.mark.slow
def test_queues(weir, queue):
    delivery = "exactly-once" if queue.name == "kafka" else None
    sink = queue.sink(topic="{table}", format="debezium-json", delivery=delivery, **EVOLVE)
    read_back = queue.source(topics=["${TABLE}"], format="debezium-json")
    assert_sink_conforms(weir, sink, read_back, *[SHOWS_AT_ONCE] * (not delivery))
    queue.create(2)
    queue.write(ROWS)
    assert_source_conforms(weir, queue.source())


def test_the_example_transforms_one_after_the_other(weir):
    transforms = [{"connector": SHOUT, "column": "name"}, {"connector": REDACT, "column": "name", "pattern": "[A-E]"}]
    for stage in ("transform-1", "transform-2"):
        assert len(verdicts(weir, "--stage", stage, transform=transforms)["kept"]) == TRANSFORM


def flawed(weir, role, flaw, code):
    stages = {"source": {"connector": FLAWED}}
    stages[role] = {"connector": FLAWED, "flaw": flaw, "url": "out" if role == "sink" else None}
    read_back = {"connector": "files", "url": "out/${TABLE}/"} if role == "sink" else None
    return verdicts(weir, "--stage", role, "--write", code=code, read_back=read_back, **stages)


@pytest.mark.parametrize(("role", "promises"), [("source", SOURCE), ("transform", TRANSFORM), ("sink", SINK)])
def test_without_its_flaws_it_passes(weir, role, promises):
    assert len(flawed(weir, role, None, 0)["kept"]) == promises


@pytest.mark.parametrize(
    ("role", "flaw", "broken"),
    [
        ("source", "repeats-keys", ["keys"]),
        ("source", "ignores-budget", ["budgets"]),
        ("source", "stores-position-early", ["resumes"]),
        ("source", "stores-position-late", ["resumes"]),
        ("source", "forgets-plan", ["nothing is new"]),
        ("transform", "needs-input", ["empty input"]),
        ("transform", "counts-batches", ["batches", "resumes", "updates", "deletes", "new column"]),
        ("transform", "forgets-state", ["resumes"]),
        ("transform", "ignores-updates", ["updates"]),
        ("transform", "ignores-deletes", ["deletes"]),
        ("transform", "restarts-at-new-column", ["new column"]),
        (
            "sink",
            "drops-last-row",
            ["stores", "resumes", "repeated", "shows", "updates", "deletes", "column", "truncate"],
        ),
        ("sink", "sweeps-decided-work", ["resumes"]),
        ("sink", "commits-twice", ["resumes", "repeated commit", "new column", "truncate"]),
        ("sink", "shows-rows-early", ["resumes", "shows no row"]),
        ("sink", "ignores-updates", ["updates"]),
        ("sink", "ignores-deletes", ["deletes"]),
        ("sink", "keeps-old-columns", ["new column"]),
        ("sink", "ignores-truncate", ["truncate"]),
    ],
)
def test_a_flaw_is_named(weir, role, flaw, broken):
    found = flawed(weir, role, flaw, 1)["BROKEN"]
    assert len(found) == len(broken) and all(word in promise for word, promise in zip(broken, found, strict=True))


@pytest.mark.parametrize(
    ("flags", "stages", "message"),
    [
        ([], {"sink": {"connector": "files", "url": "out"}}, "point it at a scratch one, and add --write"),
        (["--stage", "sunk"], {}, 'no stage "sunk"'),
        (["--stage", "sink"], {"source": generate(5)}, "12 rows or more"),
        ([], {"source": generate(100_001)}, "test it on less data"),
    ],
)
def test_a_job_that_cannot_be_tested(weir, flags, stages, message):
    job = weir.job(**{"source": ROWS, "sink": DISCARD, **stages})
    assert message in weir.host("connector", "test", job, *flags, code=2).stderr
    assert not (weir.folder / "out").exists()
