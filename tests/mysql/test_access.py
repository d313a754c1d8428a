"""Logins, privileges and TLS: a clear message for each mistake, and never a secret."""

import socket
from datetime import datetime
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.mysql_jobs import Databases, server_setting
from tests.support.services import MySQL

PASSWORD = "hunter2-Zq9"


@pytest.fixture
def db(weir, mysql, src, dst):
    databases = Databases(weir, mysql, src, dst)
    databases.source("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 2)")
    return databases


def account(db, password=PASSWORD, require="NONE", grant="SELECT"):
    """Creates a user that is named after the source database."""
    create = f"CREATE USER {db.src} IDENTIFIED WITH caching_sha2_password BY %s REQUIRE {require}"
    db.mysql.sql(create, [password])
    db.source(f"GRANT {grant} ON t TO {db.src}")


def login(db, database=None, password=PASSWORD, **client):
    url = f"mysql://{db.src}:{password}@127.0.0.1:{db.mysql.port}/{database or db.src}"
    return {"url": url, "client": client or None}


def assert_hidden(db, secret):
    written = [file for file in db.weir.folder.rglob("*") if file.is_file() and file.name != "job.toml"]
    assert written
    assert [file for file in written if secret.encode() in file.read_bytes()] == []


@pytest.mark.parametrize("side", ["source", "sink"])
def test_a_wrong_password(db, side):
    account(db, "another")
    message = db.refusal(**{side: login(db)})
    assert "password" in message and side in message
    assert_hidden(db, PASSWORD)


def test_a_closed_port_is_reported_at_once(db):
    # Bound and not listening, so that nothing else can take the port.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        result = db.weir.start("run", db.job({"url": f"mysql://me:{PASSWORD}@{place}/shop"})).finish(None, 30)
    assert result.code in (1, 2) and place in result.stderr
    assert_hidden(db, PASSWORD)


@pytest.mark.parametrize("grant, named", [("INSERT", "SELECT"), ("SELECT (id)", "columns")])
def test_a_missing_privilege_in_the_source(db, grant, named):
    account(db, grant=grant)
    assert named in db.refusal(login(db))
    assert db.tables(db.dst) == []


def test_a_privilege_on_the_chosen_columns_is_enough(db):
    account(db, grant="SELECT (id)")
    assert db.printed({**login(db), "columns": ["id"]}) == [{"id": 1}]


@pytest.mark.parametrize("missing", ["SELECT", "INSERT", "UPDATE", "CREATE", "ALTER"])
def test_a_missing_privilege_in_the_sink_is_named_before_rows_move(db, missing):
    account(db)
    db.source("ALTER TABLE t ADD KEY (v)")
    others = {"SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP"} - {missing}
    db.mysql.sql(f"GRANT {', '.join(sorted(others))} ON {db.dst}.* TO {db.src}")
    assert missing in db.refusal(sink=login(db, db.dst))
    assert db.tables(db.dst) == []
    db.mysql.sql(f"GRANT {missing} ON {db.dst}.* TO {db.src}")
    db.copy(sink=login(db, db.dst))
    db.assert_copied()


@pytest.mark.parametrize("tls", [None, "preferred", "required"])
def test_tls_is_used(db, tls):
    account(db, require="SSL")
    assert db.printed(login(db, tls=tls, verify=False if tls == "required" else None)) == [{"id": 1, "v": 2}]


def test_required_tls_takes_no_unknown_certificate(db):
    assert "client.verify = false" in db.refusal({"client": {"tls": "required"}})


def test_a_first_login_without_tls(db):
    account(db)
    query = "SELECT VARIABLE_VALUE v FROM performance_schema.session_status WHERE VARIABLE_NAME = 'Ssl_cipher'"
    assert db.printed({**login(db, tls="disabled"), "query": query}) == [{"v": ""}]


def test_a_server_that_demands_tls_says_so(db):
    account(db, require="SSL")
    assert "TLS" in db.refusal(login(db, tls="disabled"))
    with server_setting(db.mysql, "require_secure_transport", 1):
        assert "client.tls" in db.refusal({"client": {"tls": "disabled"}})


def test_a_certificate_for_another_name_is_refused(db):
    assert "certificate" in db.refusal({"client": {"ca_file": db.mysql.folder / "data/ca.pem"}})


def issue(file, subject, issuer=None):
    """Writes a certificate and its key. With no issuer it is an authority's, and else one for 127.0.0.1."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={subject}")
    issuer_name, issuer_key = issuer or (name, key)
    builder = x509.CertificateBuilder(
        issuer_name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1)
    )
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = builder.add_extension(names if issuer else x509.BasicConstraints(True, None), not issuer)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    file.with_suffix(".pem").write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem))
    file.with_suffix(".key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return name, key


def test_only_a_certificate_from_the_named_authority_is_trusted(weir, tmp_path):
    issue(tmp_path / "server", "server", issue(tmp_path / "own", "own"))
    issue(tmp_path / "other", "other")
    server = MySQL(tmp_path / "mysql", [f"--ssl-cert={tmp_path}/server.pem", f"--ssl-key={tmp_path}/server.key"])
    try:
        server.start()
        db = Databases(weir, server, "mysql", "unused")
        assert "certificate" in db.refusal({"client": {"ca_file": "other.pem"}, "query": "SELECT 1 v"})
        assert db.printed({"client": {"ca_file": "own.pem"}, "query": "SELECT 1 v"}) == [{"v": 1}]
    finally:
        server.stop()


def test_a_client_certificate(db):
    account(db, require="X509")
    data = db.mysql.folder / "data"
    assert "refused" in db.refusal(login(db))
    source = login(db, cert_file=data / "client-cert.pem", key_file=data / "client-key.pem")
    assert db.printed(source) == [{"id": 1, "v": 2}]


@pytest.mark.parametrize("tls", ["disabled", "required"])
@pytest.mark.parametrize("password", ["p@ss:w/o?r#d", "100%41%zz", "a \"b' \\ ${C}", "密码é🐢", "long" * 30])
def test_a_password_needs_no_escaping(db, password, tls):
    account(db, password)
    job = db.job(login(db, password="${SECRET}", tls=tls, verify=False), {"connector": "print"})
    assert db.weir.run(job, env={"SECRET": password}).rows == [{"id": 1, "v": 2}]
    assert_hidden(db, password)


def test_no_command_shows_or_stores_the_password(db):
    account(db)
    db.mysql.sql(f"GRANT ALL ON {db.dst}.* TO {db.src}")
    sink = {"url": f"mysql://127.0.0.1:{db.mysql.port}/{db.dst}", "client": {"user": db.src, "password": PASSWORD}}
    job = db.job(login(db), sink)
    for command in ("check", "preview", "run", "status"):
        db.weir.host(command, job, "--verbose")
    db.assert_copied()
    assert_hidden(db, PASSWORD)


def test_a_new_password_keeps_the_checkpoint(db):
    account(db)
    db.printed(login(db))
    db.mysql.sql(f"ALTER USER {db.src} IDENTIFIED BY 'rotated'")
    assert db.printed(login(db, password="rotated")) == []


@pytest.mark.parametrize("url", ["mysql://me:{}@127.0.0.1:port", "mysql://me:{}@", "mysq://me:{}@127.0.0.1"])
def test_a_malformed_url_is_not_echoed(db, url):
    db.copy({"url": url.format(PASSWORD)}, code=2)
    assert_hidden(db, PASSWORD)
