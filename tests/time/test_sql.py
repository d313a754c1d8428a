"""Queries go by the clocks of the job's zone."""

import pytest

from tests.sql.conftest import shown
from tests.support.failures import script
from tests.support.jobs import PRINT

COLUMNS = {"at": "timestamp", "clock": "datetime"}


def select(weir, query, rows, zone, **options):
    source = script([{"rows": rows}], columns=COLUMNS, changes=False, key=[])
    transform = {"connector": "sql", "query": query, **options}
    return shown(weir.run(weir.job(source=source, transform=transform, sink=PRINT, time_zone=zone)))


def test_expressions_take_an_instant_apart_in_the_jobs_zone(weir):
    expected = {
        "hour(at)": 3,
        "CAST(at AS DATE)": "2024-05-01",
        "CAST(at AS DATETIME)": "2024-05-01 03:00:00",
        "date_format(at, 'yyyy-MM-dd HH')": "2024-05-01 03",
        "at = clock": True,
        "at >= '2024-05-01'": True,
        "unix_timestamp(clock)": 1714503600,
        "from_unixtime(1714503600)": "2024-05-01 03:00:00",
        "unix_timestamp(date_trunc('day', at))": 1714492800,
        "to_timestamp_ltz(1714503600000, 3) = at": True,
        "convert_tz(clock, 'Asia/Shanghai', 'Europe/Berlin')": "2024-04-30 21:00:00",
        "convert_tz('2024-05-01 03:00:00', '+08:00', 'UTC')": "2024-04-30 19:00:00",
    }
    query = "SELECT " + ", ".join(f"{value} AS c{number}" for number, value in enumerate(expected)) + " FROM input"
    [row] = select(weir, query, [{"at": "2024-04-30T19:00:00Z", "clock": "2024-05-01 03:00:00"}], "Asia/Shanghai")
    assert dict(zip(expected, row, strict=True)) == expected


@pytest.mark.parametrize(("width", "counts"), [("DAY", [2, 25, 3]), ("HOUR", [1] * 30)])
def test_a_window_follows_the_clocks_through_their_change(weir, width, counts):
    hours = [{"at": f"2024-10-{26 + hour // 24}T{hour % 24:02}:30:00Z"} for hour in range(20, 50)]
    window = f"at, INTERVAL '1' {width}"
    query = f"SELECT TUMBLE_START({window}) AS start, count(*) AS n FROM input GROUP BY TUMBLE({window})"
    assert [count for _, count, _ in sorted(select(weir, query, hours, "Europe/Berlin", lateness=0))] == counts
