"""Logins, TLS and privileges."""

import pytest

from tests.conftest import serve
from tests.support.certificates import Authority
from tests.support.jobs import PRINT, generate
from tests.support.postgres import PASSWORD, Postgres

IS_SECURE = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


def connect(weir, pg, code=0, **keys):
    result = weir.run(weir.job(source=pg.stage(query=IS_SECURE, **keys), sink=PRINT), "--fresh", code=code)
    assert "hunter" not in result.stderr
    return result.stderr if code else result.rows[0]["ssl"]


@pytest.fixture(scope="module")
def plain_server(tmp_path_factory):
    yield from serve(Postgres(tmp_path_factory.mktemp("postgres"), ["ssl=off"]))


def test_tls_is_used_and_verified_unless_the_job_says_otherwise(weir, pg):
    assert connect(weir, pg) is True
    assert connect(weir, pg, client={"verify": False}) is True
    assert connect(weir, pg, tls="disabled") is False
    for client in (None, {"ca_file": Authority(weir.folder).ca_file}):
        assert "client.ca_file, or set client.verify = false" in connect(weir, pg, 2, client=client)
    assert "TLS with localhost failed" in connect(weir, pg, 2, url=pg.url().replace("127.0.0.1", "localhost"))


def test_a_job_that_expects_tls_does_not_go_on_without(weir, plain_server):
    pg = plain_server.create_database("plain")
    assert connect(weir, pg, client=None) is False
    assert "has no TLS" in connect(weir, pg, 2)
    assert "has no TLS" in connect(weir, pg, 2, client=None, tls="required")


@pytest.mark.parametrize("user", ["by_scram", "by_md5", "in_clear"])
def test_each_kind_of_password(weir, pg, user):
    kind = "md5" if user == "by_md5" else "scram-sha-256"
    pg.sql(f"SET password_encryption = '{kind}'; CREATE USER {user} PASSWORD '{PASSWORD}'")
    assert connect(weir, pg, url=pg.url(f"{user}:{PASSWORD}"))
    assert connect(weir, pg, url=pg.url(user), secrets={"password": PASSWORD})
    assert "password authentication failed" in connect(weir, pg, 2, url=pg.url(f"{user}:hunter3"))
    assert "wants a password" in connect(weir, pg, 2, url=pg.url(user))


def test_a_certificate_in_place_of_a_password(weir, pg):
    pg.sql("CREATE USER by_certificate")
    own = pg.server.authority.issue("by_certificate")
    client = {"ca_file": pg.server.authority.ca_file, "cert_file": own.cert_file, "key_file": own.key_file}
    assert connect(weir, pg, url=pg.url("by_certificate"), client=client)


def test_check_says_that_the_connector_sees_the_password_and_writes_nothing(weir, pg):
    result = weir.host("check", weir.job(source=generate(), sink=pg.stage(table="copy.{table}")))
    assert "postgres sink: the connector itself sees these secrets: password" in result.stdout
    assert "-> bigint" in result.stdout and pg.sql("SELECT 1 FROM pg_namespace WHERE nspname = 'copy'") == []


def test_no_password_reaches_the_checkpoint_and_a_new_one_resumes_it(weir, pg):
    pg.sql("CREATE USER rotating SUPERUSER PASSWORD 'hunter1'")
    for rows in (1, 2):
        pg.sql(f"ALTER USER rotating PASSWORD 'hunter{rows}'")
        weir.run(weir.job(source=generate(rows), sink=pg.stage(url=pg.url(f"rotating:hunter{rows}"))))
    assert pg.sql("SELECT count(*) FROM generated") == [(2,)]
    assert not any(b"hunter" in file.read_bytes() for file in (weir.folder / ".weir").rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda url: url + "x", "does not exist"),
        (lambda url: url + "?sslmode=require", "takes no `?` settings"),
        (lambda url: "jdbc:" + url.replace("postgres", "postgresql"), "leave out `jdbc:`"),
        (lambda url: url.replace("postgres", "postgers"), "scheme is unknown"),
        (lambda url: "postgres://" + url.rsplit("@")[-1], "names no user"),
    ],
    ids=["database", "query", "jdbc", "scheme", "user"],
)
def test_a_wrong_url(weir, pg, change, message):
    assert message in connect(weir, pg, 2, url=change(pg.url()))


def test_another_kind_of_server(weir, pg, mysql):
    assert "does not answer as PostgreSQL" in connect(weir, pg, 2, url=mysql.url.replace("mysql", "postgres"))


def test_missing_privileges_are_named_with_their_remedy(weir, pg):
    pg.sql("CREATE USER humble PASSWORD 'x'; CREATE TABLE t (id int)")
    job = weir.job(source=pg.stage(url=pg.url("humble:x")), sink=pg.stage(url=pg.url("humble:x"), table="copy.t"))
    refusal = weir.host("check", job, code=2).stderr
    assert "permission denied for table t" in refusal
    pg.sql(f"GRANT SELECT ON t TO humble; {refusal.split('run ')[1].split(',')[0]}")
    assert weir.run(job).summary["complete"]


def test_a_policy_hides_no_row_in_silence(weir, pg):
    pg.sql("CREATE USER limited PASSWORD 'x'; CREATE TABLE t AS SELECT 1 AS id; GRANT SELECT ON t TO limited")
    pg.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    job = weir.job(source=pg.stage(url=pg.url("limited:x")), sink=PRINT)
    assert "row-level security" in weir.run(job, code=2).stderr


def test_the_source_cannot_write(weir, pg):
    pg.sql("CREATE SEQUENCE s")
    job = weir.job(source=pg.stage(query="SELECT nextval('s')"), sink=PRINT, retry={"timeout": "1ms"})
    assert "read-only transaction" in weir.run(job, code=1).stderr
