"""One server of each kind for all the tests, and one Spark for each version of Hudi."""

from collections.abc import Mapping

import pyarrow.parquet as pq
import pytest

from tests.conftest import serve
from tests.lakes import conftest as lakes
from tests.lakes.conftest import Lake
from tests.support.catalog import RestCatalog
from tests.support.hdfs import Hdfs
from tests.support.metastore import Metastore
from tests.support.mysql_jobs import numbers
from tests.support.spark import Spark

kind, lake, s3_lake, db = lakes.kind, lakes.lake, lakes.s3_lake, lakes.db

BUNDLES = ["hudi-0.15", "hudi-1.0"]
WRITE = "hoodie.datasource.write."
NO_METADATA = {"hoodie.metadata.enable": "false"}
POSITION_DELETES = ", ".join(f"'write.{verb}.mode' = 'merge-on-read'" for verb in ("delete", "update", "merge"))


def orders(rows=60):
    """MySQL's statements for a table `t`."""
    return (
        "CREATE TABLE t (id BIGINT PRIMARY KEY, region VARCHAR(20), day DATE, amount DECIMAL(12,2), n INT); "
        "INSERT INTO t SELECT i, ELT(i MOD 3 + 1, 'north', 'south', NULL), '2024-01-31' + INTERVAL i MOD 2 DAY, "
        f"i * 1.25, i FROM {numbers(rows)}"
    )


def churn(turn):
    """An update, a move to another region, a delete and an insert in `orders`."""
    return (
        f"UPDATE t SET n = n + 1 WHERE id IN (1, 2, {turn + 3}); "
        f"UPDATE t SET region = IF(region <=> 'north', 'south', 'north') WHERE id = {turn % 4 + 30}; "
        f"DELETE FROM t WHERE id = {turn + 35}; "
        f"INSERT INTO t (id, region, day, n) VALUES ({turn + 1000}, 'north', '2024-02-01', 0)"
    )


def spark_rows(spark, lake, table="shop.t"):
    return (spark.read_hudi if lake.is_hudi else spark.read_iceberg)(lake.location(table)).to_pylist()


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


def weir_rows(weir, source, table):
    """What a source reads of the table, with exact values."""
    out = weir.folder / "read"
    sink = {"connector": "files", "url": out, "existing": "overwrite"}
    weir.run(weir.job("read.toml", source={**source, "tables": [table]}, sink=sink), "--fresh")
    files = (out / table.replace(".", "/")).glob("*.parquet")
    return [row for file in files for row in pq.read_table(file).to_pylist()]


def frozen(rows, *names):
    """Makes these nested columns fit for a set."""
    return [{name: repr(value) if name in names else value for name, value in row.items()} for row in rows]


def hudi_options(kind, partitions="", more: Mapping[str, object] | None = None):
    """For a table that Spark creates, with the key `id`."""
    return {
        "hoodie.table.name": "t",
        f"{WRITE}table.type": kind.upper().replace("-", "_"),
        f"{WRITE}recordkey.field": "id",
        f"{WRITE}precombine.field": "n",
        f"{WRITE}partitionpath.field": partitions,
        **NO_METADATA,
        **(more or {}),
    }


@pytest.fixture(scope="session")
def metastore(minio, tmp_path_factory):
    yield from serve(Metastore(tmp_path_factory.mktemp("metastore"), minio))


@pytest.fixture(scope="session")
def catalog(minio, tmp_path_factory):
    minio.s3.create_bucket(Bucket="warehouse")
    yield from serve(RestCatalog(tmp_path_factory.mktemp("catalog"), minio))


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    yield from serve(Hdfs(tmp_path_factory.mktemp("hdfs")))


@pytest.fixture(scope="session")
def spark(metastore, catalog, minio, tmp_path_factory):
    yield from serve(Spark(tmp_path_factory.mktemp("spark"), BUNDLES[0], metastore, catalog, minio))


@pytest.fixture(scope="session")
def new_spark(metastore, minio, tmp_path_factory):
    yield from serve(Spark(tmp_path_factory.mktemp("spark"), BUNDLES[1], metastore, minio=minio))


@pytest.fixture(params=BUNDLES)
def either_spark(request):
    return request.getfixturevalue("spark" if request.param == BUNDLES[0] else "new_spark")


@pytest.fixture
def sparks(kind, spark, request):
    """Both have the same Iceberg."""
    return [spark] if kind == "iceberg" else [spark, request.getfixturevalue("new_spark")]


@pytest.fixture
def disk(weir, spark):
    """The Iceberg tables that Spark knows as disk.DATABASE.TABLE."""
    return Lake("iceberg", weir, str(spark.warehouse))
