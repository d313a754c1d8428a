import itertools
import shutil

import pytest

from tests.support.services import MinIO, MySQL
from tests.support.weir import Weir

NUMBERS = itertools.count(1)


def serve(service):
    try:
        service.start()
        yield service
    finally:
        service.stop()
        shutil.rmtree(service.folder)


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    yield from serve(MySQL(tmp_path_factory.mktemp("mysql")))


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    yield from serve(MinIO(tmp_path_factory.mktemp("minio")))


@pytest.fixture
def weir(tmp_path):
    runner = Weir(tmp_path)
    yield runner
    runner.close()


@pytest.fixture
def src(mysql):
    """The name of a new, empty database."""
    name = f"src{next(NUMBERS)}"
    mysql.sql(f"CREATE DATABASE {name}")
    return name


@pytest.fixture
def dst():
    """The name of a database that does not exist yet."""
    return f"dst{next(NUMBERS)}"


@pytest.fixture
def bucket(minio):
    name = f"bucket{next(NUMBERS)}"
    minio.s3.create_bucket(Bucket=name)
    return name
