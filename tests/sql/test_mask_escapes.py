"""A value of a masked column reaches no target, file or message."""

import json
import random
import stat

import pytest

from tests.cdc.conftest import Followed
from tests.sql.test_mask import KEY, hashed
from tests.support.failures import script
from tests.support.files import PRINT, files, put, rejects
from tests.support.kafka import Record

MARKER = "s3cr3t"
USERS = (
    "CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(30), note VARCHAR(30)); "
    f"INSERT INTO users VALUES (1, '{MARKER}', 'n')"
)
LENIENT = {"max_rows": 1000}


def mask(**rules):
    return {"connector": "mask", **KEY, **rules}


def leaks(weir):
    """Every run's output, summary and log is among the files of its folder."""
    found = (path for path in weir.folder.rglob("*") if path.is_file() and path.suffix not in (".toml", ".csv"))
    return [path for path in found if MARKER.encode() in path.read_bytes()]


@pytest.fixture
def db(weir, mysql, src, dst):
    followed = Followed(weir, mysql, src, dst)
    followed.source(USERS)
    return followed


@pytest.mark.each_value
@pytest.mark.parametrize(
    "statements",
    [
        "RENAME TABLE users TO customers",
        "CREATE TABLE users_new LIKE users; INSERT INTO users_new SELECT * FROM users",
        "RENAME TABLE users TO old, spare TO users, old TO spare",
        "ALTER TABLE users CHANGE email mail VARBINARY(40)",
        "ALTER TABLE users CHANGE email note VARCHAR(30), CHANGE note email VARCHAR(30)",
        "ALTER TABLE users CHANGE email old VARCHAR(30), ADD email VARCHAR(30), ADD at TIMESTAMP DEFAULT now()",
    ],
)
@pytest.mark.parametrize("tables", [None, ["*.users"]])
def test_no_statement_lets_a_masked_column_out(db, statements, tables):
    db.source("CREATE TABLE spare LIKE users")
    transform = mask(hash=["users.email"], tables=tables)
    db.catch_up(None, PRINT, transform=transform)
    db.source(statements)
    assert "`keep`" in db.catch_up(None, PRINT, code=2, transform=transform).stderr
    assert leaks(db.weir) == []


def test_the_job_goes_on_once_the_column_is_named(db):
    db.catch_up(transform=mask(hash=["users.email"]))
    db.source(
        "RENAME TABLE users TO customers; CREATE TABLE shops LIKE customers; INSERT INTO shops VALUES (1, 'open', '')"
    )
    db.catch_up(code=2, transform=mask(hash=["users.email"]))
    db.catch_up(transform=mask(hash=["users.email", "customers.email"], keep=["shops.email"]))
    assert db.target("SELECT email FROM customers UNION ALL SELECT email FROM shops") == [(hashed(MARKER),), ("open",)]


@pytest.mark.each_value
@pytest.mark.parametrize(
    "statements",
    [
        "ALTER TABLE users RENAME COLUMN email TO mail",
        "ALTER TABLE users RENAME COLUMN email TO note, RENAME COLUMN note TO email",
        "ALTER TABLE users RENAME COLUMN email TO old, ADD email VARCHAR(30)",
        "RENAME TABLE users TO customers",
    ],
)
def test_a_rename_between_incremental_runs_is_noticed(db, statements):
    job = db.job({"mode": "incremental", "cursor": "id"}, PRINT, transform=mask(drop=["users.email"]))
    db.weir.run(job)
    db.source(f"INSERT INTO users VALUES (2, '{MARKER}', ''); {statements}")
    assert "`keep`" in db.weir.run(job, code=2).stderr
    assert leaks(db.weir) == []


def test_generated_columns_are_masked_with_their_input(db):
    db.source(
        "ALTER TABLE users ADD loud TEXT AS (concat('+', email)) INVISIBLE, ADD louder TEXT AS (concat(loud, '!'))"
    )
    job = db.cdc(None, PRINT, transform=mask(redact=["email"]))
    assert (
        "email is redacted; loud derives from email and is redacted; louder derives"
        in db.weir.host("check", job).stdout
    )
    db.weir.run(job, "--until-caught-up")
    db.source(
        f"ALTER TABLE users ADD later TEXT AS (concat(EMAIL, id)); INSERT INTO users (id, email) VALUES (2, '{MARKER}')"
    )
    last = db.weir.run(job, "--until-caught-up").rows[-1]
    assert [last[name] for name in ("loud", "louder", "later")] == ["***"] * 3
    assert leaks(db.weir) == []


def test_postgresqls_generated_columns_too(weir, pg):
    pg.sql(
        "CREATE TABLE t (id int PRIMARY KEY, phone text, long text GENERATED ALWAYS AS ('+86' || phone) STORED, "
        f"twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO t VALUES (1, '{MARKER}')"
    )
    [row] = weir.run(weir.job(source=pg.stage(), transform=mask(drop=["phone"]), sink=PRINT)).rows
    assert row == {"id": 1, "twice": 2}


def topic(kafka, name, values, **options):
    kafka.create_topic(name)
    kafka.produce(name, [Record(value.encode(), key=MARKER.encode()) for value in values])
    return {"connector": "kafka", "url": f"kafka://{kafka.server}", "topics": [name], **options}


def test_a_raw_copy_of_a_message_is_masked_too(weir, kafka, src):
    messages = [json.dumps({"id": 1, "phone": MARKER}), f"{{broken {MARKER}"]
    source = topic(kafka, src, messages, raw_column="raw", metadata=["key"])
    rows = weir.run(weir.job(source=source, transform=mask(redact=["phone"]), sink=PRINT), "--until-caught-up").rows
    assert [(row["id"], row["raw"], row["_key"]) for row in rows] == [(1, "***", "***"), (None, "***", "***")]
    assert leaks(weir) == []


def test_a_column_that_debezium_renames_is_noticed(weir, kafka, src):
    events = [
        {"after": {"id": 1, name: MARKER}, "op": "c", "source": {"db": "a", "table": "t"}}
        for name in ("phone", "mobile")
    ]
    source = topic(kafka, src, map(json.dumps, events), format="debezium-json", key=["id"])
    result = weir.run(
        weir.job(source=source, transform=mask(redact=["phone"]), sink=PRINT), "--until-caught-up", code=2
    )
    assert "may have been renamed to mobile" in result.stderr
    assert leaks(weir) == []


@pytest.mark.each_value
@pytest.mark.parametrize("joins_first", [False, True])
def test_a_lookup_brings_no_masked_column_back(db, joins_first):
    db.source("CREATE TABLE orders (id INT PRIMARY KEY, who INT); INSERT INTO orders VALUES (7, 1), (8, 9)")
    lookup = [{"name": "users", "connector": "mysql", "url": db.mysql.url, "tables": [f"{db.src}.users"]}]
    query = "SELECT o.id, u.email AS contact, u.note FROM input o LEFT JOIN users u ON u.id = o.who"
    stages = [mask(hash=["users.email"]), {"connector": "sql", "query": query}]
    rows = db.printed({"tables": ["orders"]}, lookup=lookup, transform=stages[::-1] if joins_first else stages)
    assert [tuple(row.values()) for row in rows] == [(7, hashed(MARKER), "n"), (8, None, None)]


def test_a_row_that_the_source_rejects_is_stored_without_its_masked_values(db):
    db.source(
        "CREATE TABLE t (k VARCHAR(20) PRIMARY KEY, day DATE, n INT); "
        f"INSERT INTO t VALUES ('{MARKER}', '0000-00-00', 7)"
    )
    source, transform = {"tables": ["t"], "zero_dates": "reject"}, mask(hash=["k"])
    assert "a row whose key is masked" in db.refusal(source, PRINT, transform=transform)
    [record] = rejects(db.copy(source, PRINT, transform=transform, errors=LENIENT))
    assert (record["row"]["n"], record["masked"]) == (7, ["k"])
    assert leaks(db.weir) == []
    stored = [path for path in (db.weir.folder / ".weir").rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in stored} == {0o600, 0o700}


def test_a_line_that_is_not_read_is_not_stored(weir):
    put(weir.folder, {"in.csv": f"id,phone\n1,2\n2,{MARKER},3\n"})
    source = files("in.csv", columns=["id:int64", "phone:text"], header=True)
    [record] = rejects(weir.run(weir.job(source=source, transform=mask(drop=["phone"]), sink=PRINT, errors=LENIENT)))
    assert record["position"] == "in.csv, line 3"
    assert leaks(weir) == []


@pytest.mark.parametrize(
    "query", ["SELECT v, 1 / id AS n FROM input", "SELECT lower(v) AS other, 1 / id AS n FROM input"]
)
def test_a_row_that_a_query_rejects_before_the_mask(weir, query):
    source = script([{"rows": [{"id": 0, "v": MARKER}]}], key=["v"], changes=False)
    transform = [{"connector": "sql", "query": query}, mask(hash=["other" if "other" in query else "v"])]
    weir.run(weir.job(source=source, transform=transform, sink=PRINT), code=1)
    job = weir.job(source=source, transform=transform, sink=PRINT, errors=LENIENT)
    assert weir.run(job).summary["rows_rejected"] == 1
    replayed = weir.host("rejects", "replay", job, code=1)
    assert "masked values were not kept" in replayed.stdout + replayed.stderr
    assert leaks(weir) == []


@pytest.mark.each_value
@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("change", [{"secrets": {"key": "other"}}, {"hash": ["id"]}, {"redact": ["email"]}])
def test_a_job_does_not_resume_under_another_key_or_with_fewer_masks(db, command, change):
    transform = mask(hash=["id", "email"])
    db.catch_up(transform=transform)
    assert "Undo the change" in db.weir.host(command, db.cdc(transform=transform | change), code=2).stderr


STATEMENTS = [
    "INSERT INTO {table} (id, {column}, day) VALUES ({number}, '{marker}{number}', '2024-01-01')",
    "INSERT INTO {table} (id, {column}, day) VALUES ({number}, '{marker}{number}', '0000-00-00')",
    "UPDATE {table} SET {column} = '{marker}{number}'",
    "ALTER TABLE {table} ADD c{number} INT DEFAULT 1 FIRST",
    "ALTER TABLE {table} ADD c{number} TIMESTAMP DEFAULT CURRENT_TIMESTAMP",
    "ALTER TABLE {table} ADD g{number} TEXT AS (concat('x', {column}))",
    "ALTER TABLE {table} RENAME COLUMN {column} TO renamed{number}",
    "ALTER TABLE {table} CHANGE {column} renamed{number} TEXT",
    "RENAME TABLE {table} TO table{number}",
    "CREATE TABLE copy{number} (PRIMARY KEY (id)) SELECT id, {column} FROM {table}",
]


@pytest.mark.parametrize("seed", range(6))
def test_random_statements_kills_and_repairs_let_no_marker_out(db, seed):
    """Where the job stops, the test names the column as a user would."""
    rng, table, column, globs = random.Random(seed), "users", "email", ["users.email"]
    db.source("ALTER TABLE users ADD day DATE")

    def job():
        sinks = [{"connector": "mysql", "url": f"{db.mysql.url}/{db.dst}", "schema_changes": "evolve"}, PRINT]
        source = {"connector": "mysql", "url": f"{db.mysql.url}/{db.src}", "mode": "cdc", "zero_dates": "reject"}
        return db.weir.job(source=source, transform=mask(hash=globs), sink=sinks, errors=LENIENT)

    db.weir.run(job(), "--until-caught-up")
    for number in range(2, 16):
        has_generated = any(
            "GENERATED" in row[5] and row[0][0] == "g" for row in db.source(f"SHOW COLUMNS FROM {table}")
        )
        form = rng.choice([one for one in STATEMENTS if not (has_generated and "renamed" in one)])
        db.source(form.format(table=table, column=column, number=number, marker=MARKER))
        column = f"renamed{number}" if "renamed" in form else column
        table = f"table{number}" if "RENAME TABLE" in form else table
        point = {"WEIR_FAILPOINT": rng.choice(["writing:1", "prepared:1", "decided:1"])}
        db.weir.run(job(), "--until-caught-up", code=None, env=point)
        result = db.weir.run(job(), "--until-caught-up", code=None)
        # The log lacks what a new generated column holds in earlier rows, and the target can't compute a masked one.
        if "earlier rows" in result.stderr:
            db.weir.host("resync", job(), "--table", f"{db.src}.{table}")
            result = db.weir.run(job(), "--until-caught-up", code=None)
        if result.code != 0:
            assert "`keep`" in result.stderr, result.stderr
            globs.append(f"{f'copy{number}' if 'CREATE' in form else table}.{column}")
            db.weir.run(job(), "--until-caught-up")
    db.target(f"DELETE FROM {table}")
    db.weir.host("verify", job(), "--repair", code=None)
    db.weir.host("rejects", "replay", job(), code=None)
    db.weir.host("rejects", "list", job(), "--json")
    db.weir.host("status", job(), "--json")
    assert db.target(f"SELECT count(*) FROM {table} WHERE length({column}) = 64") != [(0,)]
    assert [name for name in db.tables(db.dst) if MARKER in repr(db.stored(db.dst, name))] == []
    assert leaks(db.weir) == []


@pytest.mark.each_value
@pytest.mark.parametrize(
    "query",
    [
        "SELECT o.id, coalesce(u.email, '') AS contact FROM input o JOIN users u ON u.id = o.id",
        "SELECT o.id, max(u.email) AS contact FROM input o JOIN users u ON u.id = o.id GROUP BY o.id",
    ],
)
def test_what_a_query_computes_from_a_lookup_is_masked_too(db, query):
    db.source("CREATE TABLE orders (id INT PRIMARY KEY); INSERT INTO orders VALUES (1)")
    lookup = [{"name": "users", "connector": "mysql", "url": db.mysql.url, "tables": [f"{db.src}.users"]}]
    stages = [{"connector": "sql", "query": query}, mask(hash=["users.email"])]
    [row] = db.printed({"tables": ["orders"]}, lookup=lookup, transform=stages)
    assert (row["id"], row["contact"]) == (1, hashed(MARKER))


def test_a_twin_that_could_be_swapped_unseen_is_refused(db):
    db.source("CREATE TABLE users_new LIKE users")
    source = {"mode": "incremental", "cursor": "id"}
    assert "users_new: email is not masked" in db.refusal(source, PRINT, transform=mask(hash=["users.email"]))
    assert len(db.printed(source, transform=mask(hash=["users*.email"]))) == 1


def test_a_column_that_stops_being_generated_stays_suspect(db):
    db.source("ALTER TABLE users ADD loud VARCHAR(50) AS (concat('+', email)) STORED")
    db.catch_up(None, PRINT, transform=mask(hash=["email"]))
    db.source("ALTER TABLE users MODIFY loud VARCHAR(50); UPDATE users SET note = 'm'")
    assert "loud is not masked" in db.catch_up(None, PRINT, code=2, transform=mask(hash=["email"])).stderr
    assert leaks(db.weir) == []


def test_a_new_table_that_only_shares_common_names_goes_on(db):
    db.source("CREATE TABLE orders (id INT PRIMARY KEY)")
    db.catch_up(transform=mask(hash=["users.*"]))
    db.source("CREATE TABLE later (id INT PRIMARY KEY, town TEXT); INSERT INTO later VALUES (1, 'a')")
    db.catch_up(transform=mask(hash=["users.*"]))
    db.assert_copied("later")
