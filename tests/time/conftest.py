import pytest

from tests.cdc.conftest import Followed
from tests.support.mysql_jobs import server_setting


class Local(Followed):
    def client(self, statements, database=None):
        """As the user's own client would run them."""
        return self.mysql.sql(f"USE {database or self.src}; SET time_zone = DEFAULT; {statements}")


@pytest.fixture
def db(weir, mysql, src, dst):
    """On a server in New York."""
    mysql.sql(f"CREATE DATABASE {dst}")
    return Local(weir, mysql, src, dst)


@pytest.fixture
def east(db):
    """On a server at +08:00."""
    with server_setting(db.mysql, "time_zone", "+08:00"):
        yield db
