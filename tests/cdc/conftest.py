import pytest

from tests.conftest import serve
from tests.support.mysql_jobs import Databases
from tests.support.services import MySQL

GTIDS = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]


class Followed(Databases):
    def cdc(self, source=None, sink=None, **keys):
        return self.job({"mode": "cdc", **(source or {})}, sink or {"schema_changes": "evolve"}, **keys)

    def catch_up(self, source=None, sink=None, code=0, **keys):
        return self.weir.run(self.cdc(source, sink, **keys), "--until-caught-up", code=code)

    def changes(self, source=None, **keys):
        return self.catch_up(source, {"connector": "print"}, **keys).rows

    def columns(self, database, table):
        """Integers' display widths aside, which mean nothing."""
        rows = self.mysql.sql(f"SHOW FULL COLUMNS FROM `{database}`.`{table}`")
        return [(row[0], row[1], row[2], row[3]) for row in rows]

    def assert_mirrored(self):
        assert self.tables(self.dst) == [name for name in self.tables(self.src) if not name.startswith("_")]
        for table in self.tables(self.dst):
            assert self.columns(self.dst, table) == self.columns(self.src, table)
            self.assert_copied(table)


@pytest.fixture(scope="package")
def gtid_mysql(tmp_path_factory):
    yield from serve(MySQL(tmp_path_factory.mktemp("gtid"), [*GTIDS, "--binlog-row-metadata=FULL"]))


@pytest.fixture
def db(weir, mysql, src, dst):
    """On a server with default settings."""
    return Followed(weir, mysql, src, dst)


@pytest.fixture
def gtid_db(weir, gtid_mysql, src, dst):
    gtid_mysql.sql(f"CREATE DATABASE {src}")
    return Followed(weir, gtid_mysql, src, dst)


@pytest.fixture(params=["db", "gtid_db"])
def either_db(request):
    return request.getfixturevalue(request.param)
