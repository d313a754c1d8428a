import signal

import pytest

from tests.support.failures import OFTEN, crash, freeze, script, step, while_running
from tests.support.jobs import generate
from tests.support.mysql_jobs import rejects

LENIENT = {"max_rows": 100}
ROWS = 3000


def load(weir, pg, rows, columns, code=0, key=("id",), **options):
    source = script([{"rows": rows}], columns=columns, changes=False, key=key)
    return weir.run(weir.job(source=source, sink=pg.stage(**options), errors=LENIENT), "--fresh", code=code)


@pytest.mark.parametrize(
    ("own", "target", "kept", "stored", "refused"),
    [
        ("decimal(9,3)", "numeric(4,2)", "1.250", "1.25", ["1.255", "100"]),
        ("float64", "numeric(4,2)", "0.1", "0.10", ["0.001"]),
        ("float64", "real", "0.1", "0.1", ["0.123456789", "1e60"]),
        ("float32", "float8", "0.5", "0.5", []),
        ("int64", "float8", "4", "4", ["9007199254740993"]),
        ("int64", "smallint", "7", "7", ["40000"]),
        ("decimal(3,1)", "integer", None, None, ["1.5"]),
        ("boolean", "integer", "true", "1", []),
        ("text", "varchar(3)", "éé ", "éé ", ["abcd", "abc ", "a\0"]),
        ("text", "integer", "12", "12", ["twelve"]),
        ("text", "date", "2024-02-29", "2024-02-29", ["today", "01/02/2024", "2024-02-29 10:00", "2023-02-29"]),
        ("text", "timestamp(0)", "2024-02-29T01:02:03Z", "2024-02-29 09:02:03", ["2024-02-29 01:02:03.5"]),
        ("text", "bytea", "\\x41", "\\x5c783431", []),
        ("bytes", "text", None, None, ["AA=="]),
        ("json", "jsonb", "[1]", "[1]", ['"\\u0000"']),
        ("datetime", "timestamp(1)", "2024-01-01 00:00:00.5", "2024-01-01 00:00:00.5", ["2024-01-01 00:00:00.55"]),
        ("datetime", "date", "2024-01-01 00:00", "2024-01-01", ["2024-01-01 00:01"]),
        ("datetime", "time", None, None, ["2024-01-01 00:01"]),
        ("text", "time", "10:00:00", "10:00:00", ["now", "10:00:00+02"]),
        ("duration", "time", "01:00", "01:00:00", ["-01:00", "25:00"]),
        ("int64", "integer NOT NULL", "1", "1", [None]),
    ],
)
@pytest.mark.parametrize("write", ["upsert", "replace"])
def test_a_value_lands_unchanged_or_its_row_is_rejected(weir, pg, own, target, kept, stored, refused, write):
    pg.sql(f"CREATE TABLE t (id int PRIMARY KEY, v {target})")
    rows = [{"id": n, **({} if value is None else {"v": value})} for n, value in enumerate([*refused, kept])]
    result = load(weir, pg, rows, {"id": "int64", "v": own}, write=write)
    assert pg.sql("SELECT id, v::text FROM t") == [(len(refused), stored)]
    found = sorted((record["key"]["id"], record["column"]) for record in rejects(result)) if refused else []
    assert found == [(n, "v") for n in range(len(refused))]
    assert not any(value and len(value) > 5 and value in result.stderr for value in refused)


@pytest.mark.parametrize(
    ("write", "expected", "rejected"),
    [
        ("upsert", [(1, "last"), (2, "two")], [3]),
        ("insert", [(1, "one"), (2, "two")], [1, 1, 3]),
        ("replace", [(1, "last"), (3, "two")], []),
    ],
)
def test_rows_that_meet_others(weir, pg, write, expected, rejected):
    pg.sql('CREATE TABLE t ("ID" int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text UNIQUE, n int DEFAULT 1)')
    pg.sql("INSERT INTO t (v) VALUES ('one'), ('two')")
    rows = [{"id": 1, "v": "first"}, {"id": 1, "v": "last"}, {"id": 3, "v": "two"}]
    assert "already holds rows" in load(weir, pg, rows, {"id": "int64", "v": "text"}, 2).stderr
    result = load(weir, pg, rows, {"id": "int64", "v": "text"}, write=write, existing="append")
    assert pg.sql('SELECT "ID", v FROM t ORDER BY 1') == expected
    assert (sorted(record["key"]["id"] for record in rejects(result)) if result.summary["rejects"] else []) == rejected


def test_overwrite_and_the_users_statements(weir, pg):
    pg.sql("CREATE TABLE t AS SELECT 9 AS id")
    statements = {"before_sql": ["CREATE TABLE log AS TABLE t"], "after_sql": ["INSERT INTO log TABLE t"]}
    load(weir, pg, [{"id": 1}], {"id": "int64"}, existing="overwrite", **statements)
    assert (pg.texts("t"), pg.texts("log")) == (["(1)"], ["(1)", "(9)"])
    assert "after_sql, statement 1" in load(weir, pg, [], {"id": "int64"}, 2, table="u", after_sql=["nonsense"]).stderr


def test_names_stay_names(weir, pg):
    name = "x\"; DROP TABLE t; --'\\"
    load(weir, pg, [{name: 1, "c1": "\\."}], {name: "int64", "c1": "text"}, key=[name], table=f"{name}.{name}")
    quoted = '"' + name.replace('"', '""') + '"'
    assert pg.sql(f"SELECT {quoted}, c1 FROM {quoted}.{quoted}") == [(1, "\\.")]
    assert "1 to 63 bytes" in load(weir, pg, [], {"é" * 32: "int64"}, 2, key=[]).stderr


def test_a_table_without_a_key_loses_one_twin_for_each_delete(weir, pg):
    twins = step("insert", (1, "a"), (1, "a"), (1, "a"), (1, None), (1, ""), (1, "A"))
    update = {"rows": step("update-before", (1, None))["rows"] + step("update-after", (2, None))["rows"]}
    weir.run(weir.job(source=script([twins, step("delete", (1, "a"), (1, "a")), update], key=[]), sink=pg.stage()))
    assert pg.texts("t") == sorted(["(1,a)", '(1,"")', "(1,A)", "(2,)"])


@pytest.mark.parametrize("point", ["writing:2", "prepared:2", "decided:2", "writer-committed:1"])
def test_a_unique_value_passes_between_rows_through_a_kill(weir, pg, point):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE)")
    moves = [step("insert", (1, "a")), step("insert", (1, "b"), (2, "a"), (1, "c"), (2, "b"))]
    job = weir.job(source=script(moves), sink=pg.stage())
    crash(weir, job, point)
    weir.run(job)
    assert pg.texts("t") == ["(1,c)", "(2,b)"]


@pytest.fixture(params=["keyed", "keyless", "restarting", "staged"])
def copy(request, weir, pg):
    """Makes the job, and checks its result."""
    kind = request.param
    pg.sql(f"CREATE TABLE t AS SELECT id, id % 7 AS n FROM generate_series(1, {ROWS}) id")
    pg.sql("ALTER TABLE t ADD PRIMARY KEY (id)" if kind.startswith("key") else "UPDATE t SET id = id / 2")
    pg.sql("CREATE SCHEMA copy; CREATE TABLE copy.t AS TABLE t LIMIT 9" if kind == "staged" else "SELECT")
    earlier = pg.texts("copy.t") if kind == "staged" else []
    source = pg.stage(tables=["t"], split_rows=400, columns=["n"] if kind == "keyless" else None)
    sink = pg.stage(table="copy.t", existing="append" if kind == "staged" else None)

    def job(rate=None, parallelism=2):
        throttle = rate and {"rows_per_second": rate}
        return weir.job(source=source, sink=sink, checkpoint=OFTEN, throttle=throttle, parallelism=parallelism)

    yield job
    assert pg.texts("copy.t") == sorted(earlier + pg.texts("(SELECT n FROM t)" if kind == "keyless" else "t"))
    assert pg.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'copy' ORDER BY 1") == [("_weir_state",), ("t",)]


def test_a_kill_at_every_step(weir, copy):
    points = ["applied:1", "writing:4", "prepared:2", "created:3", "decided:2", "recovered:1", "writing:2"]
    for turn, point in enumerate(points):
        crash(weir, copy(2000, 1 + turn % 3), point)
    crash(weir, copy(), "finished:1")
    weir.run(copy())


def test_a_kill_after_the_copy_is_moved_or_marked(weir, copy):
    crash(weir, copy(), "applied:2")
    weir.run(copy())


def test_a_frozen_process_wakes_after_its_successor(weir, copy):
    frozen = freeze(weir, copy(3000), "writing:8")
    weir.run(copy())
    frozen.stop(signal.SIGCONT, code=1)


@pytest.mark.slow
@pytest.mark.kills_postgres
def test_the_server_crashes(weir, pg, copy):
    process = weir.start("run", copy(1500))
    writers = "SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'weir %' OFFSET 1"
    while_running(process, lambda: pg.sql(writers), "rows are written")
    pg.server.stop()
    pg.server.start()
    assert process.finish().summary["retries"] > 0


def test_a_newer_state_table_is_refused(weir, pg):
    weir.run(weir.job(source=generate(1), sink=pg.stage()))
    pg.sql("UPDATE _weir_state SET version = 2")
    assert "a newer Weir" in weir.run(weir.job(source=generate(2), sink=pg.stage()), code=2).stderr


@pytest.mark.parametrize("options", [{"existing": "overwrite"}, {"existing": "append", "write": "replace"}])
def test_no_removal_cascades_to_another_table(weir, pg, options):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int REFERENCES t ON DELETE CASCADE)")
    pg.sql("INSERT INTO t VALUES (1); INSERT INTO other VALUES (1)")
    assert "cascade to other" in load(weir, pg, [{"id": 1}], {"id": "int64"}, 2, **options).stderr
    assert pg.texts("other") == ["(1)"]


def test_an_overwrite_takes_the_rows_of_the_heirs_too(weir, pg):
    pg.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (2)")
    source = script([step("insert", (2, None), (3, None)), step("delete", (2, None))], key=[], columns={"id": "int64"})
    weir.run(weir.job(source=source, sink=pg.stage(existing="overwrite")))
    assert (pg.texts("t"), pg.texts("child")) == (["(3)"], [])


def test_what_the_sink_cannot_do_is_said_before_any_row(weir, pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS IDENTITY); INSERT INTO t VALUES (1)")
    columns = {"id": "int64", "v": "int64"}
    assert "GENERATED BY DEFAULT" in load(weir, pg, [], columns, 2, existing="append").stderr
    job = weir.job(source=pg.stage(query="SELECT 1 AS id"), sink=pg.stage(table="t", existing="append"))
    assert "set the source's `key`" in weir.run(job, code=2).stderr
    pg.sql("CREATE TABLE u (id int, v money)")
    assert "may round or cut" in load(weir, pg, [], columns, table="u").stderr


def test_the_databases_own_settings_change_no_value(weir, pg):
    pg.sql(
        "CREATE TABLE t AS SELECT 1 AS id, ARRAY['a', NULL] AS items, 'loose <b/>'::xml AS markup; CREATE SCHEMA copy"
    )
    pg.sql(f"ALTER DATABASE {pg.name} SET array_nulls = off; ALTER DATABASE {pg.name} SET xmloption = document")
    weir.run(weir.job(source=pg.stage(tables=["t"]), sink=pg.stage(table="copy.t")))
    assert pg.sql("SELECT items[2] IS NULL, markup::text FROM copy.t") == [(True, "loose <b/>")]
