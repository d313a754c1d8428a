"""Data of unusual shapes, each beside a tenth of it."""

import shutil
from collections.abc import Callable

import duckdb

from tests.bench.measure import Bench, Run, report
from tests.support.mysql_jobs import numbers
from tests.support.services import MySQL

MOST_MEBIBYTES = 512
MOST_TIMES = 12


def small_tables(mysql: MySQL, count: int) -> None:
    for number in range(count):
        mysql.sql(
            f"CREATE TABLE shape.t{number} (id INT PRIMARY KEY, c0 TEXT) "
            f"SELECT i AS id, MD5(i + {number}) AS c0 FROM {numbers(20)}"
        )


def wide_table(mysql: MySQL, count: int) -> None:
    kinds = [("VARCHAR(32)", "MD5(i + {})"), ("BIGINT", "i * {}"), ("DECIMAL(12,2)", "i + {}"), ("DOUBLE", "i / {}")]
    columns = [(f"c{number}", *kinds[number % len(kinds)]) for number in range(count - 1)]
    declared = ", ".join(f"{name} {kind}" for name, kind, _ in columns)
    values = ", ".join(f"{value.format(number)} AS {name}" for number, (name, _, value) in enumerate(columns))
    mysql.sql(
        "SET cte_max_recursion_depth = 100000; "
        f"CREATE TABLE shape.t (id INT PRIMARY KEY, {declared}) SELECT i AS id, {values} FROM {numbers(100_000)}"
    )


def large_values(mysql: MySQL, count: int) -> None:
    mysql.sql("CREATE TABLE shape.t (id INT PRIMARY KEY, c0 LONGTEXT)")
    for number in range(count):
        # Its period is longer than any that Snappy finds.
        piece = f"(SELECT GROUP_CONCAT(MD5(i + {number}) SEPARATOR '') FROM {numbers(5000)})"
        mysql.sql(
            "SET cte_max_recursion_depth = 5000, group_concat_max_len = 160000; "
            f"INSERT INTO shape.t VALUES ({number}, REPEAT({piece}, 100))"
        )


SHAPES: dict[str, tuple[Callable[[MySQL, int], None], int]] = {
    "tables of 20 rows": (small_tables, 2000),
    "columns of 100,000 rows": (wide_table, 200),
    "values of 16 MB": (large_values, 60),
}


def copy_twice(bench: Bench) -> dict[str, Run]:
    mysql, out = bench.mysql, bench.weir.folder / "shapes"
    tables, source = [name for (name,) in mysql.sql("SHOW TABLES IN shape")], f"{mysql.url}/shape"
    sinks = {"Parquet": {"connector": "files", "url": out}, "MySQL": {"connector": "mysql", "url": f"{source}_copy"}}
    runs = {
        name: bench.run(bench.weir.job(source={"connector": "mysql", "url": source}, sink=sink))
        for name, sink in sinks.items()
    }
    originals, copies = (
        [checksum for _, checksum in mysql.sql(f"USE {database}; CHECKSUM TABLE {', '.join(tables)}")]
        for database in ("shape", "shape_copy")
    )
    assert originals == copies
    with mysql.connect(database="shape") as connection, connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f"SELECT id, MD5(c0) FROM {table} ORDER BY id")
            copied = duckdb.execute(f"SELECT id, md5(c0) FROM '{out}/shape/{table}/*.parquet' ORDER BY id")
            assert copied.fetchall() == list(cursor.fetchall())
    shutil.rmtree(out)
    mysql.sql("DROP DATABASE shape; DROP DATABASE shape_copy")
    return runs


def shapes(bench: Bench) -> None:
    """One round."""
    for what, (fill, count) in SHAPES.items():
        runs = []
        for size in (count // 10, count):
            bench.mysql.sql("CREATE DATABASE shape")
            fill(bench.mysql, size)
            runs.append(copy_twice(bench))
        for sink in runs[0]:
            small, large = (run[sink] for run in runs)
            times = large.seconds / small.seconds
            report(
                f"{count:,} {what} → {sink}, beside {count // 10}",
                f"{large.seconds:.1f} s, {small.seconds:.2f} s: {times:.1f} × the time, in {large.mebibytes:.0f} MiB",
                f"{MOST_TIMES} ×, {MOST_MEBIBYTES} MiB",
                times <= MOST_TIMES and large.mebibytes < MOST_MEBIBYTES,
            )
