"""A copy pauses for a standby that is behind."""

import time

import pytest

from tests.conftest import serve
from tests.support.jobs import PRINT
from tests.support.postgres import Database, Postgres
from tests.support.services import wait_until


@pytest.fixture
def primary(tmp_path):
    yield from serve(Postgres(tmp_path / "primary").without_fsync())


@pytest.fixture
def standby(tmp_path, primary):
    server = Postgres(tmp_path / "standby", ["wal_receiver_status_interval=1"]).without_fsync()
    server.replicate(primary)
    yield from serve(server)


@pytest.mark.slow
def test_the_copy_pauses_while_a_standby_lags(weir, primary, standby):
    databases = [primary.create_database("d"), Database(standby, "d")]
    databases[0].sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 500)")
    replayed = "SELECT 1 FROM pg_stat_replication WHERE replay_lsn >= pg_current_wal_flush_lsn()"
    wait_until(lambda: databases[0].sql(replayed), "the standby has the rows")
    databases[1].sql("SELECT pg_wal_replay_pause()")
    databases[0].sql("CREATE SCHEMA late")
    lagging = "SELECT 1 FROM pg_stat_replication WHERE replay_lag > '2s'"
    wait_until(lambda: databases[0].sql(lagging), "the standby lags")
    sources = [database.stage(max_replica_lag="1s") for database in databases]
    processes = [
        weir.start("run", weir.job(f"{n}.toml", source=source, sink=PRINT)) for n, source in enumerate(sources)
    ]
    wait_until(lambda: all("max_replica_lag" in process.stderr for process in processes), "the copies pause")
    time.sleep(1)
    assert [process.stdout for process in processes] == ["", ""]
    databases[1].sql("SELECT pg_wal_replay_resume()")
    assert [len(process.finish().rows) for process in processes] == [500, 500]


def test_a_limit_that_could_never_act_is_refused(weir, pg):
    pg.sql("CREATE TABLE t (id int PRIMARY KEY)")
    job = weir.job(source=pg.stage(max_replica_lag="1s"), sink=PRINT)
    assert "no replica" in weir.run(job, code=2).stderr
    account = f"reader_{pg.name}"
    pg.sql(f"CREATE USER {account} PASSWORD 'x'; GRANT SELECT ON t TO {account}")
    job = weir.job(source=pg.stage(url=pg.url(f"{account}:x"), max_threads_running=5), sink=PRINT)
    assert "GRANT pg_read_all_stats" in weir.run(job, code=2).stderr
