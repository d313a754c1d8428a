"""In a random zone, Weir's rows equal those that a plain client selects and inserts."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.mysql_jobs import server_setting

ZONES = ["Europe/Berlin", "America/St_Johns", "Australia/Lord_Howe", "America/Santiago", "Africa/Casablanca"]
SEEDS = pytest.mark.parametrize("seed", range(12))


def instants(rng, zone):
    """Most are close to a change of the zone's clocks."""
    start = datetime(rng.randrange(2012, 2024), 1, 1, tzinfo=UTC)
    hours = [start + timedelta(hours=hour) for hour in range(365 * 24)]
    offsets = [hour.astimezone(ZoneInfo(zone)).utcoffset() for hour in hours]
    changes = [hour for hour, offset, before in zip(hours[1:], offsets[1:], offsets, strict=False) if offset != before]
    near = [rng.choice(changes or hours) + timedelta(seconds=rng.randrange(-9000, 9000)) for _ in range(150)]
    return [*near, *rng.sample(hours, 50)]


def rows(rng, zone):
    """The values of an instant in UTC, a clock time that exists, and a date."""
    first, second = instants(rng, zone), [at.astimezone(ZoneInfo(zone)) for at in instants(rng, zone)]
    pairs = enumerate(zip(first, second, strict=True))
    return first, ", ".join(f"({id_}, '{a:%F %T}', '{b:%F %T}', '{b:%Y-%m-15}')" for id_, (a, b) in pairs)


def condition(rng, zone, times):
    clock = rng.choice(times).astimezone(ZoneInfo(zone))
    return rng.choice(
        [
            f"a >= '{clock:%F}'",
            f"a < '{clock:%F} 12:00:00'",
            f"CAST(a AS DATE) = '{clock:%F}'",
            f"extract(HOUR FROM a) <> {clock.hour}",
            "extract(HOUR FROM a) <= extract(HOUR FROM b)",
        ]
    )


@SEEDS
@pytest.mark.parametrize("mode", ["copy", "log"])
def test_mysql(db, seed, mode):
    rng = random.Random(seed)
    zone = rng.choice([*ZONES, "SYSTEM"])
    rules = db.mysql.zone if zone == "SYSTEM" else zone
    db.mysql.load_zone(rules)
    times, values = rows(rng, rules)
    where = condition(rng, rules, times) if mode == "copy" else None
    types = [rng.choice(["TIMESTAMP NULL", "DATETIME"]) for _ in "abc"]
    db.source("CREATE TABLE t (id INT PRIMARY KEY, a TIMESTAMP NULL, b DATETIME, c DATE)")
    db.target("CREATE TABLE t (id INT PRIMARY KEY, a {}, b {}, c {}); CREATE TABLE plain LIKE t".format(*types))
    with server_setting(db.mysql, "time_zone", zone):
        job = db.job({"where": where, "mode": "cdc" if mode == "log" else None}, {"existing": "append"})
        if mode == "log":
            db.weir.run(job, "--until-caught-up")
        db.source(f"INSERT INTO t VALUES {values}")
        db.weir.run(job, "--until-caught-up")
        db.client(f"INSERT INTO {db.dst}.plain SELECT * FROM t WHERE {where or 'TRUE'}")
        assert db.stored(db.dst, "t") == db.stored(db.dst, "plain"), (zone, where, types)
        db.weir.host("verify", job)


@SEEDS
def test_postgresql(weir, pg, seed):
    rng = random.Random(seed)
    zone = rng.choice(ZONES)
    times, values = rows(rng, zone)
    where, types = condition(rng, zone, times), [rng.choice(["timestamptz", "timestamp"]) for _ in "abc"]
    pg.sql(f"ALTER DATABASE {pg.name} SET TimeZone = '{zone}'")
    pg.sql(f"CREATE TABLE t (id int PRIMARY KEY, a timestamptz, b timestamp, c date); INSERT INTO t VALUES {values}")
    pg.sql("CREATE TABLE copy (id int PRIMARY KEY, a {}, b {}, c {}); CREATE TABLE plain (LIKE copy)".format(*types))
    job = weir.job(source=pg.stage(tables=["t"], where=where), sink=pg.stage(table="copy", existing="append"))
    weir.run(job)
    pg.sql(f"SET TimeZone = DEFAULT; INSERT INTO plain SELECT * FROM t WHERE {where}")
    assert pg.texts("copy") == pg.texts("plain"), (zone, where, types)
    weir.host("verify", job)
