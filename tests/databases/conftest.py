import pytest

from tests.conftest import NUMBERS
from tests.support.databases import DATABASES


@pytest.fixture(params=DATABASES)
def source_db(request):
    return DATABASES[request.param](request, f"source{next(NUMBERS)}")


@pytest.fixture(params=DATABASES)
def target_db(request):
    return DATABASES[request.param](request, f"target{next(NUMBERS)}")
