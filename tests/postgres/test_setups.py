"""Inheritance, poolers, and values that only PostgreSQL has."""

import json
import uuid
from decimal import Decimal

import pytest

from tests.conftest import serve
from tests.support.failures import script, step
from tests.support.jobs import PRINT
from tests.support.mysql_jobs import Databases, rejects
from tests.support.postgres import Database, Pooler

FAMILY = """
    CREATE TABLE m (id int PRIMARY KEY, v text); CREATE SCHEMA chunks;
    CREATE TABLE chunks.c () INHERITS (m); CREATE TABLE chunks.d () INHERITS (chunks.c);
    CREATE TABLE chunks.e () INHERITS (m);
    INSERT INTO m VALUES (1, 'm'); INSERT INTO chunks.c VALUES (1, 'c'), (2, 'c'); INSERT INTO chunks.d VALUES (3, 'd');
    INSERT INTO chunks.e VALUES (4, 'e')"""


@pytest.fixture
def db(weir, mysql, src, dst):
    return Databases(weir, mysql, src, dst)


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (["public.m"], {"m": "ccdem"}),
        (["public.m", "chunks.c"], {"m": "em", "c": "ccd"}),
        (["public.*", "chunks.*"], {"m": "m", "c": "cc", "d": "d", "e": "e"}),
    ],
)
@pytest.mark.each_value
def test_each_row_of_a_table_with_heirs_comes_once(weir, pg, tables, expected):
    pg.sql(FAMILY)
    job = weir.job(source=pg.stage(tables=tables), sink=pg.stage(table="copy.{table}"))
    weir.run(job)
    assert {
        name: pg.sql(f"SELECT string_agg(v, '' ORDER BY v) FROM copy.{name}")[0][0] for name in expected
    } == expected
    weir.host("verify", job)


def test_a_table_with_heirs_needs_a_key_for_its_changed_rows(weir, pg):
    pg.sql(FAMILY + "; ALTER TABLE m ADD at timestamp")
    source = pg.stage(tables=["m"], mode="incremental", cursor="at")
    assert "set `key`" in weir.run(weir.job(source=source, sink=PRINT), code=2).stderr
    assert len(weir.run(weir.job(source={**source, "key": ["id", "v"]}, sink=PRINT)).rows) == 5


def test_changes_reach_the_heirs_of_a_target(weir, pg):
    pg.sql(
        "CREATE TABLE t (id bigint PRIMARY KEY, v text); CREATE TABLE heir () INHERITS (t); "
        "INSERT INTO heir VALUES (1, 'a'), (2, 'b')"
    )
    source = script([step("delete", (1, "a")), step("insert", (2, "new"), (3, "c"))])
    weir.run(weir.job(source=source, sink=pg.stage(existing="append")))
    assert pg.sql("SELECT * FROM t ORDER BY id") == [(2, "new"), (3, "c")]


def test_infinite_dates_and_nan_are_copied_as_they_are(weir, pg):
    pg.sql(
        "CREATE TABLE t (d date, a timestamp, b timestamptz, n numeric(9, 2), w numeric(60, 2), id serial PRIMARY KEY);"
        "INSERT INTO t VALUES ('infinity', 'infinity', '-infinity', 'NaN', 1), ('-infinity', '-infinity', "
        "'infinity', 1, 'NaN')"
    )
    job = weir.job(source=pg.stage(tables=["t"]), sink=pg.stage(table="copy.t"))
    weir.run(job)
    assert pg.texts("copy.t") == pg.texts("t")
    weir.host("verify", job)
    pg.sql("UPDATE copy.t SET n = 2")
    weir.host("verify", job, "--repair", code=None)
    assert pg.texts("copy.t") == pg.texts("t")


@pytest.mark.parametrize("name", ["xmin", "名" * 22])
def test_check_names_a_column_that_postgres_can_t_have(db, pg, name):
    db.source(f"CREATE TABLE t (`{name}` INT)")
    result = db.weir.host("check", db.job(sink=pg.stage()), code=2)
    assert name in result.stderr and "AS in a `sql` transform" in result.stderr


def test_a_numeric_without_digits_becomes_a_decimal(db, pg):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric); "
        "INSERT INTO t VALUES (1, 9.5), (2, 10.25), (3, 1e40), (4, 'NaN')"
    )
    result = db.copy(pg.stage(), errors={"max_rows": 2})
    assert db.target("SELECT MAX(n), COUNT(*) FROM t") == [(Decimal("10.25"), 2)]
    assert len(rejects(result)) == 2
    pg.sql("DELETE FROM t WHERE id > 2")
    db.weir.host("verify", db.job(pg.stage(), errors={"max_rows": 2}))


def test_an_array_fits_a_json_column(db, pg):
    pg.sql(
        """CREATE TABLE t (id int PRIMARY KEY, a int[], b text[]); """
        """INSERT INTO t VALUES (1, '{1,NULL}', '{{"a,b"},{NULL}}'), (2, '{}', NULL)"""
    )
    pg.sql("CREATE SCHEMA copy; CREATE TABLE copy.t (id int PRIMARY KEY, a jsonb, b json)")
    db.target("CREATE TABLE t (id INT PRIMARY KEY, a JSON, b JSON)")
    db.copy(pg.stage(tables=["t"]))
    db.weir.run(db.weir.job("own.toml", source=pg.stage(tables=["t"]), sink=pg.stage(table="copy.t")))
    expected = pg.sql("SELECT to_json(a), to_json(b) FROM t ORDER BY id")
    assert pg.sql("SELECT a, b FROM copy.t ORDER BY id") == expected
    assert [(json.loads(a), b and json.loads(b)) for a, b in db.target("SELECT a, b FROM t ORDER BY id")] == expected


@pytest.mark.parametrize("key", ["a", "a, b"])
def test_a_long_text_key_loads_into_mysql(db, pg, key):
    pg.sql(
        f"CREATE TABLE t (a varchar(500), b varchar(20), PRIMARY KEY ({key})); "
        "INSERT INTO t VALUES (repeat('名', 500), 'b')"
    )
    db.copy(pg.stage())
    assert db.target("SELECT * FROM t") == [("名" * 500, "b")]


def test_sixteen_bytes_and_a_uuid_take_each_other(db, pg):
    value = uuid.UUID(int=0x0123456789ABCDEF00FF)
    db.source(f"CREATE TABLE t (id BINARY(16) PRIMARY KEY); INSERT INTO t VALUES (x'{value.hex}')")
    pg.sql("CREATE TABLE t (id uuid PRIMARY KEY)")
    db.target("CREATE TABLE t (id BINARY(16) PRIMARY KEY)")
    db.weir.run(db.job(sink=pg.stage()))
    assert pg.sql("SELECT id FROM t") == [(value,)]
    db.weir.host("verify", db.job(sink=pg.stage()))
    db.weir.run(db.job(source=pg.stage()), "--fresh")
    db.assert_copied()
    db.weir.host("verify", db.job(source=pg.stage()))


@pytest.fixture
def pooled(pg, tmp_path, request):
    """The database, through pgbouncer in transaction mode with this many connections."""
    for pooler in serve(Pooler(tmp_path / "pooler", pg.server, request.param)):
        yield Database(pooler, pg.name)


@pytest.mark.slow
@pytest.mark.parametrize("pooled", [1, 20], indirect=True)
def test_a_pooler_s_sessions_are_left_as_they_were(weir, pg, pooled):
    pg.sql(
        f"ALTER DATABASE {pg.name} SET TimeZone = 'Asia/Shanghai'; "
        f"ALTER DATABASE {pg.name} SET IntervalStyle = iso_8601;"
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz[], span interval);"
        "INSERT INTO t SELECT i, ARRAY[now()], '1 day' FROM generate_series(1, 500) i"
    )
    settings = "SELECT name, setting FROM pg_settings WHERE name <> 'application_name'"
    before = pooled.sql(settings)
    source, sink = (
        {"connector": "postgres", "url": pooled.url(), "tables": ["t"]},
        {"connector": "postgres", "url": pooled.url()},
    )
    job = weir.job(
        source={**source, "split_rows": 50},
        sink={**sink, "table": "copy.t", "after_sql": ["VACUUM copy.t"]},
        parallelism=3,
    )
    weir.host("check", job)
    pooled.sql("INSERT INTO t VALUES (0, NULL, NULL)")
    weir.run(job)
    assert pg.texts("copy.t") == pg.texts("t")
    assert all(pooled.sql(settings) == before for _ in range(5))
    printed = weir.run(weir.job("print.toml", source=source, sink=PRINT)).rows
    assert {row["span"] for row in printed} == {None, "1 day"}


@pytest.mark.slow
@pytest.mark.parametrize("pooled", [20], indirect=True)
def test_row_security_hides_no_row_behind_a_pooler(weir, pg, pooled):
    pg.sql(
        f"CREATE ROLE owner{pg.name}; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2);"
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id = 1); "
        f"GRANT SELECT ON t TO owner{pg.name};"
        f"ALTER DATABASE {pg.name} SET role = owner{pg.name}"
    )
    job = weir.job(source={"connector": "postgres", "url": pooled.url()}, sink=PRINT)
    assert all("row-level security" in weir.run(job, code=2).stderr for _ in range(4))
