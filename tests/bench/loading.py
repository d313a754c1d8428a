"""Into PostgreSQL, beside psql."""

import shutil
import subprocess
from functools import partial

from tests.bench.copying import SUMS
from tests.bench.measure import MILLION, Bench, report, timed
from tests.support.postgres import PASSWORD, Postgres, program

TABLE = "id bigint PRIMARY KEY, name text, age integer, note text, amount numeric(12,2), update_time timestamp"


def postgres(bench: Bench) -> None:
    """All fill an empty table that has its primary key, over TLS."""
    server, file = Postgres(bench.weir.folder / "postgres"), bench.weir.folder / "orders.csv"
    [expected] = bench.mysql.sql(f"SELECT {SUMS} FROM {bench.table(MILLION)}")
    try:
        server.start()
        database = server.create_database("bench")

        def load(work: str) -> float:
            database.sql(f"DROP TABLE IF EXISTS orders; CREATE TABLE orders ({TABLE})")
            database.sql("CHECKPOINT")
            if work == "psql":
                seconds = timed(lambda: psql("FROM"))
            else:
                seconds = bench.run(bench.weir.job(source=sources[work], sink=database.stage(table="orders"))).seconds
            assert database.sql(f"SELECT {SUMS} FROM orders") == [expected]
            return seconds

        def psql(direction: str) -> None:
            place = f"host=127.0.0.1 port={server.port} user=weir dbname=bench sslmode=require"
            command = [program("psql"), place, "-qXc", f"\\copy orders {direction} '{file}' CSV HEADER"]
            subprocess.run(command, env={"PGPASSWORD": PASSWORD}, check=True)

        sources = {
            "MySQL": bench.source(MILLION),
            "the same CSV file": {"connector": "files", "url": file, "key": ["id"]},
        }
        load("MySQL")
        psql("TO")
        seconds = bench.medians({work: partial(load, work) for work in ("psql", *sources)})
        for work in sources:
            own, theirs = seconds[work], seconds["psql"]
            figure = f"{own:.2f} s, {theirs:.2f} s: {own / theirs:.2f} × the time"
            report(f"From {work} into PostgreSQL, beside `psql \\copy`", figure, "1.5 ×", own <= 1.5 * theirs)
    finally:
        server.stop()
        shutil.rmtree(server.folder)
