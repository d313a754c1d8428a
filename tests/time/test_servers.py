"""What a server evaluates or converts is as for its own clients, and an instant stays the same instant."""

from datetime import datetime

import pytest

from tests.support.failures import crash
from tests.support.files import PRINT, files, ids, put, stored

MAY = (
    "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL); "
    "INSERT INTO t VALUES (1, '2024-05-01 03:00'), (2, '2024-05-01 12:00'), (3, '2024-05-02 03:00')"
)
FIRST_OF_MAY = "at >= '2024-05-01' AND at < '2024-05-02'"
# New York's clocks show 01:30 at both.
TWICE = ["2024-11-03 05:30:00", "2024-11-03 06:30:00"]
MODES = pytest.mark.parametrize("mode", ["copy", "log"])


def arrive(db, mode, statements, sink=None, **keys):
    """Runs the statements in the source, and has their rows reach the target by a copy or through the log."""
    if mode == "log":
        db.catch_up(sink=sink, **keys)
    db.client(statements)
    (db.catch_up if mode == "log" else db.copy)(sink=sink, **keys)


@pytest.mark.parametrize(("zone", "expected"), [(None, [1, 2]), ("source", [1, 2]), ("UTC", [2, 3])])
def test_a_where_takes_the_servers_day_unless_the_job_has_a_zone(east, zone, expected):
    east.client(MAY)
    job = east.job({"where": FIRST_OF_MAY}, time_zone=zone)
    east.weir.run(job)
    assert [id_ for (id_,) in east.target("SELECT id FROM t ORDER BY id")] == expected
    east.weir.host("verify", job)
    east.target("DELETE FROM t WHERE id = 2")
    east.weir.host("verify", job, code=3)


def test_a_where_takes_postgresqls_day(weir, pg):
    pg.sql("SET TimeZone = DEFAULT; " + MAY.replace("TIMESTAMP", "timestamptz"))
    assert ids(weir.run(weir.job(source=pg.stage(where=FIRST_OF_MAY), sink=PRINT)).rows) == [1, 2]


@pytest.mark.parametrize("condition", ["at < now()", "at >= curdate() - INTERVAL 1 DAY AND at < curdate()"])
def test_the_clock_is_the_servers(east, condition):
    hours = ", ".join(f"({hour + 60}, now() + INTERVAL {hour * 60 + 30} MINUTE)" for hour in range(-60, 20))
    east.client(f"CREATE TABLE t (id INT PRIMARY KEY, at DATETIME); INSERT INTO t VALUES {hours}")
    expected = [id_ for (id_,) in east.client(f"SELECT id FROM t WHERE {condition} ORDER BY id")]
    assert ids(east.printed({"where": condition})) == expected


@MODES
def test_a_timestamp_and_a_datetime_keep_their_clock_time_in_each_other(east, mode):
    east.client("CREATE TABLE t (id INT PRIMARY KEY, a TIMESTAMP NULL, b DATETIME)")
    east.target("CREATE TABLE t (id INT PRIMARY KEY, a DATETIME, b TIMESTAMP NULL)")
    arrive(east, mode, "INSERT INTO t VALUES (1, '2024-05-01 03:00', '2024-05-01 04:00')", {"existing": "append"})
    assert east.client("SELECT a, b FROM t", east.dst) == [(datetime(2024, 5, 1, 3), datetime(2024, 5, 1, 4))]
    east.weir.host("verify", east.weir.folder / "job.toml")


def test_the_server_that_holds_the_clock_time_gives_the_zone(db, pg):
    db.client("CREATE TABLE t (id INT PRIMARY KEY, a TIMESTAMP NULL, b DATETIME)")
    db.client("INSERT INTO t VALUES (1, '2024-05-01 03:00', '2024-05-01 04:00')")
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, a timestamp, b timestamptz)")
    job = db.job(sink=pg.stage(table="public.t", existing="append"))
    db.weir.run(job)
    assert pg.texts("t") == ['(1,"2024-05-01 15:00:00","2024-05-01 08:00:00+00")']
    db.weir.host("verify", job)


@MODES
@pytest.mark.parametrize("source", [{}, {"where": "hour(at) = 1"}], ids=["all", "chosen"])
def test_the_hour_that_occurs_twice_stays_two(db, mode, source):
    db.source("CREATE TABLE t (at TIMESTAMP PRIMARY KEY, n INT)")
    run = (lambda: db.catch_up()) if mode == "log" else (lambda: db.copy(source, throttle={"rows_per_second": 4}))
    if mode == "log":
        run()
    db.source(f"INSERT INTO t VALUES ('{TWICE[0]}', 1), ('{TWICE[1]}', 2)")
    run()
    assert [str(at) for (at,) in db.target("SELECT at FROM t ORDER BY n")] == TWICE


def test_a_query_gives_both_instants_of_the_hour_that_occurs_twice(db):
    db.source(f"CREATE TABLE t (n INT, at TIMESTAMP NULL); INSERT INTO t VALUES (1, '{TWICE[0]}'), (2, '{TWICE[1]}')")
    rows = db.printed({"query": "SELECT at, hour(at) AS h FROM t"})
    assert sorted((row["at"], row["h"]) for row in rows) == [(at.replace(" ", "T") + "Z", 1) for at in TWICE]


def test_a_created_datetime_keeps_both_instants(db, pg):
    pg.sql(f"CREATE TABLE t (at timestamptz PRIMARY KEY); INSERT INTO t VALUES ('{TWICE[0]}'), ('{TWICE[1]}')")
    job = db.job(pg.stage(), {"table": "t"})
    db.weir.run(job)
    assert [str(at) for (at,) in db.target("SELECT at FROM t ORDER BY at")] == TWICE
    db.weir.host("verify", job)


@pytest.mark.parametrize("session", ["DEFAULT", "'-03:00'"])
def test_an_added_timestamps_default_is_the_sessions(east, pg, session):
    east.client("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    sinks = [{"connector": "mysql", "url": f"{east.mysql.url}/{east.dst}"}, pg.stage(table="public.t")]
    source = {"connector": "mysql", "url": f"{east.mysql.url}/{east.src}", "mode": "cdc"}
    job = east.weir.job(source=source, sink=[{**sink, "schema_changes": "evolve"} for sink in sinks])
    east.weir.run(job, "--until-caught-up")
    east.client(f"SET time_zone = {session}; ALTER TABLE t ADD at TIMESTAMP NOT NULL DEFAULT '2024-01-01 08:00:00'")
    east.weir.run(job, "--until-caught-up")
    [(expected,)] = east.source("SELECT at FROM t")
    assert east.target("INSERT INTO t (id) VALUES (2); SELECT at FROM t") == [(expected,)] * 2
    assert pg.sql("SELECT at::timestamp FROM t") == [(expected,)]


def test_a_targets_own_default_and_trigger_are_in_its_zone(east, pg):
    east.client(MAY)
    east.target(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, etl_time DATETIME DEFAULT CURRENT_TIMESTAMP, h INT); "
        "CREATE TRIGGER hours BEFORE INSERT ON t FOR EACH ROW SET NEW.h = hour(NEW.at)"
    )
    east.copy(sink={"existing": "append"})
    query = "SELECT h, abs(timestampdiff(MINUTE, etl_time, now())) < 20 FROM t ORDER BY id"
    assert east.client(query, east.dst) == [(3, 1), (12, 1), (3, 1)]
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, etl_time timestamp DEFAULT now())")
    east.weir.run(east.job(sink=pg.stage(table="public.t", existing="append")), "--fresh")
    assert pg.sql("SET TimeZone = DEFAULT; SELECT bool_and(localtimestamp - etl_time < '20 min') FROM t") == [(True,)]


def test_check_prints_the_zones(east):
    east.client(MAY)
    assert "+08:00" in east.weir.host("check", east.job()).stdout
    assert "time zone: Europe/Berlin" in east.weir.host("check", east.job(time_zone="Europe/Berlin")).stdout
    assert "Mars/Base" in east.weir.host("check", east.job(time_zone="Mars/Base"), code=2).stderr


def test_a_job_does_not_resume_in_another_zone(east):
    east.client(MAY)
    crash(east.weir, east.job(), "decided:1")
    assert "time_zone" in east.weir.run(east.job(time_zone="UTC"), code=2).stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "2024-05-01T03:00:00+08:00"),
        ({"timestamps": "local"}, "2024-05-01 03:00:00"),
        ({"date_format": "%d.%m.%Y %H"}, "01.05.2024 03"),
    ],
)
@pytest.mark.parametrize("format_", ["csv", "json"])
def test_text_and_partitions_are_in_the_jobs_zone(weir, options, expected, format_):
    put(weir.folder, {"t.csv": "id,at\n1,2024-04-30T19:00:00Z\n"})
    sink = files("out", format=format_, partition_by=["day(at)"], **options)
    weir.run(weir.job(source=files("t.csv"), sink=sink, time_zone="Asia/Shanghai"))
    assert [row["at"] for row in stored(weir.folder / "out/t/at_day=2024-05-01")] == [expected]


def test_a_time_without_an_offset_is_read_in_the_jobs_zone(weir):
    put(weir.folder, {"t.csv": "id,at\n1,2024-05-01 03:00:00\n"})
    job = weir.job(source=files("t.csv", types={"at": "timestamp"}), sink=files("out"), time_zone="Asia/Shanghai")
    weir.run(job)
    assert [row["at"].isoformat() for row in stored(weir.folder / "out")] == ["2024-04-30T19:00:00+00:00"]
