"""MySQL 5.7, which lacks the SQL that the other tests fill their tables with."""

from collections import Counter

import pytest

from tests.conftest import serve
from tests.support.services import MySQL57

GTIDS = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]
SCHEMA = """
    CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(20) UNIQUE, doc JSON, at DATETIME(3), e ENUM('a', 'b'));
    CREATE TABLE c (p INT, note TEXT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
    INSERT INTO p VALUES (1, '名', '{"a": 1}', '2025-01-02 03:04:05.678', 'b'), (2, 'b', NULL, NULL, NULL);
    INSERT INTO c VALUES (1, 'x'), (2, 'y'), (2, 'y')"""
CHANGES = (
    "DELETE FROM p WHERE id = 2; ALTER TABLE p ADD v INT DEFAULT 3; UPDATE p SET e = 'a'; "
    "INSERT INTO c VALUES (1, '😀')"
)


@pytest.fixture
def start(tmp_path):
    running = []

    def start(*settings):
        running.append(serve(MySQL57(tmp_path / f"mysql{len(running)}", settings)))
        return next(running[-1])

    yield start
    for server in running:
        server.close()


def rows(server, database):
    return [Counter(server.sql(f"SELECT * FROM {database}.{table}")) for table in "pc"]


def job(weir, source, database, target, copy):
    stages = {"url": f"{source.url}/{database}", "mode": "cdc"}, {"url": f"{target.url}/{copy}"}
    return weir.job(source={"connector": "mysql", **stages[0]}, sink={"connector": "mysql", **stages[1]})


@pytest.mark.parametrize("settings", [[], GTIDS], ids=["files", "gtids"])
@pytest.mark.parametrize("is_source", [True, False], ids=["source", "target"])
def test_a_database_is_mirrored(weir, start, mysql, dst, settings, is_source):
    source, target = (start(*settings), mysql)[:: 1 if is_source else -1]
    source.sql(f"CREATE DATABASE {dst}; USE {dst}; {SCHEMA}")
    mirror = job(weir, source, dst, target, dst)
    weir.run(mirror, "--until-caught-up")
    source.sql(f"USE {dst}; {CHANGES}")
    weir.run(mirror, "--until-caught-up")
    assert rows(target, dst) == rows(source, dst)
    weir.host("verify", mirror)


def test_a_failover_is_followed_by_gtids(weir, start, mysql, dst):
    primary, replica = start(*GTIDS), start(*GTIDS, "--server-id=2", "--log-slave-updates")
    replica.sql("FLUSH LOGS; FLUSH LOGS")
    replica.sql(
        f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {primary.port}, MASTER_USER = 'root', "
        "MASTER_AUTO_POSITION = 1; START SLAVE"
    )
    primary.sql(f"CREATE DATABASE shop; USE shop; {SCHEMA}")
    weir.run(job(weir, primary, "shop", mysql, dst), "--until-caught-up")
    replica.sql("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s)", [primary.log_status()[4]])
    replica.sql(f"STOP SLAVE; RESET SLAVE ALL; USE shop; {CHANGES}")
    weir.run(job(weir, replica, "shop", mysql, dst), "--until-caught-up")
    assert rows(mysql, dst) == rows(replica, "shop")


def test_a_replica_that_does_not_log_what_it_replicates_is_refused(weir, start, mysql, dst):
    replica = start()
    replica.sql(
        f"CREATE DATABASE shop; USE shop; {SCHEMA}; "
        f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {mysql.port}"
    )
    assert "updates" in weir.run(job(weir, replica, "shop", mysql, dst), "--until-caught-up", code=2).stderr


def test_a_row_that_meets_another_in_a_unique_index_is_rejected(weir, start, mysql, src):
    target = start()
    mysql.sql(f"USE {src}; CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 7), (2, 7)")
    target.sql("CREATE DATABASE copy; CREATE TABLE copy.t (id INT PRIMARY KEY, n INT UNIQUE)")
    assert "same unique value" in weir.run(job(weir, mysql, src, target, "copy"), "--until-caught-up", code=1).stderr
