"""How closely the throttle holds at the server, and how soon a job starts."""

import bisect
import statistics
import time

from tests.bench.measure import Bench, report

RATE = 20_000
ROWS = 200_000


def throttle(bench: Bench) -> None:
    job = bench.weir.job(source=bench.source(ROWS), sink={"connector": "discard"}, throttle={"rows_per_second": RATE})
    bench.weir.host("check", job, "--fresh")
    moments: list[float] = []
    counts: list[int] = []
    with bench.mysql.connect() as connection, connection.cursor() as cursor:
        process = bench.weir.start("run", job, "--fresh")
        while process.popen.poll() is None:
            cursor.execute("SHOW GLOBAL STATUS LIKE 'Innodb_rows_read'")
            moments.append(time.monotonic())
            counts.append(int(cursor.fetchall()[0][1]))
            time.sleep(0.005)
    assert process.finish().summary["rows_read"] == ROWS
    ends = (bisect.bisect_right(moments, moment + 1) - 1 for moment in moments)
    peak = max(counts[end] - count for count, end in zip(counts, ends, strict=True)) / RATE
    average = (counts[-1] - counts[0]) / (moments[-1] - moments[0]) / RATE
    report("Throttle of 20,000 rows, busiest second at the server", f"{peak:.3f} ×", "at most 1.1 ×", peak <= 1.1)
    report("Throttle of 20,000 rows, average at the server", f"{average:.3f} ×", "at least 0.9 ×", average >= 0.9)


def start(bench: Bench) -> None:
    for name, sink in (("print", {}), ("files", {"url": "small", "existing": "overwrite"})):
        job = bench.weir.job(source={"connector": "generate", "rows": 10}, sink={"connector": name, **sink})
        milliseconds = statistics.median(bench.run(job).seconds for _ in range(21)) * 1000
        report(f"Ten rows to `{name}`, start to end", f"{milliseconds:.0f} ms", "at most 150 ms", milliseconds <= 150)
