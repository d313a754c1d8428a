"""First loads into lake tables, beside plain Parquet, and a backlog of updates to them."""

import random
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow

from tests.bench.copying import SUMS
from tests.bench.following import TRANSACTION_ROWS, await_quiet_server
from tests.bench.measure import MILLION, Bench, Run, report
from tests.support.lakes import duckdb_iceberg, iceberg_metadata, read_hudi

ROWS = MILLION
SINKS = {
    "Parquet": {"connector": "files"},
    "Iceberg": {"connector": "iceberg"},
    "Hudi": {"connector": "hudi", "table_type": "merge-on-read"},
}
# A first load's time, as a multiple of Parquet's.
GOALS = {"Iceberg": 1.5, "Hudi": 2.5}
# The last sum shows an update that reached the wrong row.
CHECKED = f"{SUMS}, sum(id * age)"


@dataclass
class Landing:
    """A job that copies one of the benchmark's tables, and follows it."""

    bench: Bench
    kind: str
    rows: int

    @property
    def folder(self) -> Path:
        return self.bench.weir.folder / f"{self.kind}-{self.rows}"

    def job(self) -> Path:
        source, sink = {**self.bench.source(self.rows), "mode": "cdc"}, {**SINKS[self.kind], "url": self.folder}
        return self.bench.weir.job(f"{self.folder.name}.toml", source=source, sink=sink)

    def load(self) -> Run:
        shutil.rmtree(self.folder, ignore_errors=True)
        job = self.job()
        await_quiet_server(self.bench)
        return self.bench.run(job, "--until-caught-up")

    def catch_up(self) -> Run:
        await_quiet_server(self.bench)
        return self.bench.resume(self.job(), "--until-caught-up")

    def sums(self) -> tuple[object, ...]:
        table = self.folder / self.bench.table(self.rows).replace(".", "/")
        if self.kind == "Iceberg":
            found = duckdb_iceberg(f"SELECT {CHECKED} FROM iceberg_scan('{iceberg_metadata(table)}')")
            return tuple(column[0].as_py() for column in found.columns)
        if self.kind == "Parquet":
            return duckdb.execute(f"SELECT {CHECKED} FROM '{table}/**/*.parquet'").fetchall()[0]
        rows = read_hudi(table)
        # Hudi has no timestamp without a zone.
        times = rows["update_time"].cast(pyarrow.timestamp("us"))
        rows = rows.drop_columns("update_time").append_column("update_time", times)
        return duckdb.from_arrow(rows).aggregate(CHECKED).fetchall()[0]


def check(bench: Bench, rows: int, kinds: list[str]) -> None:
    [expected] = bench.mysql.sql(f"SELECT {CHECKED} FROM {bench.table(rows)}")
    for kind in kinds:
        found = Landing(bench, kind, rows).sums()
        assert found == expected, f"{kind} has {found}, not {expected}"


def update_at_random(bench: Bench, rows: int, updates: int) -> None:
    chance = random.Random(1)
    with bench.mysql.connect() as connection, connection.cursor() as cursor:
        for _ in range(updates // TRANSACTION_ROWS):
            ids = ",".join(map(str, chance.sample(range(1, rows + 1), TRANSACTION_ROWS)))
            assert (
                cursor.execute(f"UPDATE {bench.table(rows)} SET age = age + 1 WHERE id IN ({ids})") == TRANSACTION_ROWS
            )


def lake(bench: Bench) -> None:
    """The large table is loaded once, and the backlog applied once. The check after the backlog covers both."""

    def first_load(kind: str) -> float:
        return Landing(bench, kind, ROWS).load().seconds

    small = bench.medians({kind: partial(first_load, kind) for kind in SINKS})
    check(bench, ROWS, list(SINKS))
    for kind, goal in GOALS.items():
        ratio = small[kind] / small["Parquet"]
        figure = f"{small[kind]:.2f} s, {small['Parquet']:.2f} s: {ratio:.2f} ×"
        report(f"MySQL → {kind}, beside Parquet", figure, f"at most {goal} ×", ratio <= goal)

    landings = [Landing(bench, kind, 10 * ROWS) for kind in GOALS]
    for landing in landings:
        what, large = f"MySQL → {landing.kind}, 10M rows", landing.load()
        ratio = large.seconds / small[landing.kind]
        figure = f"{large.seconds:.1f} s, {small[landing.kind]:.2f} s: {ratio:.1f} ×"
        report(f"{what} beside 1M", figure, "at most 12 ×", ratio <= 12)
        report(f"{what}, memory", f"{large.mebibytes:.0f} MiB", "under 512 MiB", large.mebibytes < 512)

    update_at_random(bench, 10 * ROWS, ROWS)
    for landing in landings:
        run = landing.catch_up()
        rate = ROWS / run.seconds
        figure = f"{rate:,.0f} a second, in {run.mebibytes:.0f} MiB"
        report(f"1M random updates to 10M rows → {landing.kind}", figure, "at least 100,000", rate >= 100_000)
    check(bench, 10 * ROWS, list(GOALS))
