"""`host verify` of each kind of target, beside a copy of both sides to Parquet."""

import json
import shutil
import time

from tests.bench.measure import MILLION, Bench, await_peak_memory, report
from tests.support.postgres import Postgres

ROWS = 10 * MILLION
Stage = dict[str, object]


def copy_to_parquet(bench: Bench, source: Stage) -> float:
    out = bench.weir.folder / "peer"
    run = bench.run(bench.weir.job("peer.toml", source=source, sink={"connector": "files", "url": out}))
    shutil.rmtree(out)
    return run.seconds


def verify(bench: Bench) -> None:
    """The source is changed after the copies, which damages every kind of target alike."""
    weir, source, table = bench.weir, bench.source(ROWS), bench.table(ROWS)
    server = Postgres(weir.folder / "postgres")
    try:
        server.start()
        database = server.create_database("verify")
        copy: Stage = {"connector": "mysql", "url": f"{bench.mysql.url}/verify"}
        sinks: dict[str, Stage] = {"MySQL": copy, "PostgreSQL": database.stage(table="public.orders")}
        for name, connector in (("Parquet", "files"), ("Hudi", "hudi"), ("Iceberg", "iceberg")):
            sinks[name] = {"connector": connector, "url": weir.folder / f"verified-{connector}"}
        jobs = {name: weir.job(f"verify-{name}.toml", source=source, sink=sink) for name, sink in sinks.items()}
        for job in jobs.values():
            weir.start("run", job).finish(seconds=1200)
        bench.mysql.sql(
            f"UPDATE {table} SET age = -age - 1 WHERE id = 5000000; UPDATE {table} SET id = 0 WHERE id = 77"
        )
        of_source = copy_to_parquet(bench, source)
        for name, job in jobs.items():
            peer = of_source + copy_to_parquet(bench, database.stage() if name == "PostgreSQL" else sinks[name])
            began, process = time.perf_counter(), weir.start("verify", job, "--json")
            memory, own = await_peak_memory(process), time.perf_counter() - began
            [comparison] = json.loads(process.finish(3).stdout)["comparisons"]
            found = [(one["kind"], one["key"]["id"]) for one in comparison["differences"]]
            assert found == [("missing", "0"), ("extra", "77"), ("differing", "5000000")], found
            figure = f"{own:.1f} s, {peer:.1f} s: {own / peer:.2f} × the time, in {memory:.0f} MiB"
            report(f"Verify 10M rows in {name}, beside copying both sides to Parquet", figure, "2 ×", own <= 2 * peer)
    finally:
        bench.mysql.sql(f"UPDATE {table} SET age = -age - 1 WHERE age < 0; UPDATE {table} SET id = 77 WHERE id = 0")
        bench.mysql.sql("DROP DATABASE IF EXISTS verify")
        server.stop()
        shutil.rmtree(server.folder)
