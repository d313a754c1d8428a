from contextlib import ExitStack, closing

import pytest

from tests.manual.servers import Servers
from tests.manual.terminal import Terminal
from tests.operating.conftest import kubelet, kubernetes, namespace  # noqa: F401
from tests.support.build import build


@pytest.fixture
def terminal(tmp_path):
    build("all")
    with ExitStack() as stack:
        yield stack.enter_context(closing(Terminal(tmp_path, Servers(tmp_path, stack))))
