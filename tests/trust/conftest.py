import pytest

from tests.trust.chaos import HOST
from tests.trust.servers import Servers


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("servers"), HOST) as servers:
        yield servers
