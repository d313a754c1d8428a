import shutil

import duckdb
import pytest

from tests.support.lakes import iceberg_table
from tests.support.weir import ROOT, SHOUT


@pytest.fixture
def examples(weir):
    for job in (ROOT / "examples").glob("*.toml"):
        shutil.copy(job, weir.folder)
    return weir.folder


@pytest.fixture
def shop(mysql, src):
    mysql.fill_orders(f"{src}.orders", 5000)
    mysql.fill_orders(f"{src}.log", 700, key=False)
    return ["--set", f"SOURCE={mysql.url}", "--set", f"DATABASE={src}"]


def test_the_default_job_needs_no_server(weir, examples):
    weir.run(examples / "first.toml")
    table = iceberg_table(examples / "out/lake/shop/orders")
    rows = table.scan(selected_fields=("id",)).to_arrow()
    assert (rows.num_rows, len(rows["id"].unique()), table.inspect.partitions().num_rows) == (1_000_000, 1_000_000, 12)


def test_a_database_is_copied_to_parquet(weir, examples, mysql, src, shop):
    weir.run(examples / "mysql-to-parquet.toml", *shop)
    for table in ("orders", "log"):
        copied = duckdb.sql(f"FROM '{examples}/out/lake/{src}/{table}/*.parquet' ORDER BY id").fetchall()
        assert copied == mysql.sql(f"SELECT * FROM {src}.{table} ORDER BY id")


def test_a_database_is_copied_to_mysql(weir, examples, mysql, src, shop):
    weir.run(examples / "mysql-to-mysql.toml", *shop, "--set", f"TARGET={mysql.url}")
    for table in ("orders", "log"):
        select = f"SELECT * FROM {{}}.{table} ORDER BY id"
        assert mysql.sql(select.format(f"{src}_copy")) == mysql.sql(select.format(src))


def test_a_connector_from_cargo_component_loads(weir):
    def names(transform):
        job = weir.job(source={"connector": "generate", "rows": 5}, transform=transform, sink={"connector": "print"})
        return [row["name"] for row in weir.run(job, "--fresh").rows]

    assert names({"connector": SHOUT, "column": "name"}) == [name.upper() for name in names(None)]
