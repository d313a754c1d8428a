import hmac

import pytest

from tests.cdc.conftest import Followed
from tests.support.jobs import PRINT, generate

KEY = {"secrets": {"key": "hunter2"}}
TABLES = (
    "CREATE TABLE people (id INT PRIMARY KEY, Phone VARCHAR(20), mail VARCHAR(20) UNIQUE, born DATE NOT NULL, "
    "note TEXT); "
    "CREATE TABLE calls (id INT PRIMARY KEY, phone BIGINT, note TEXT); INSERT INTO calls VALUES (1, 555, 'kept'); "
    "INSERT INTO people VALUES (1, '555', 'a@b', '2000-01-01', 'x'), (2, NULL, 'c@d', '2000-01-02', 'y')"
)


def hashed(text):
    return hmac.new(b"hunter2", text.encode(), "sha256").hexdigest()


@pytest.fixture
def db(weir, mysql, src, dst):
    followed = Followed(weir, mysql, src, dst)
    followed.source(TABLES)
    return followed


def test_columns_are_masked_across_tables_and_through_changes(db):
    rules = {"hash": ["*.*.phone", "people.id", "mail"], "redact": ["m*l"], "null": ["born"], "drop": ["people.note"]}
    transform = {"connector": "mask", **rules, **KEY}
    db.catch_up(transform=transform)
    db.source("INSERT INTO people VALUES (3, '7', NULL, '2000-01-03', 'z'); DELETE FROM people WHERE id = 2")
    db.source("CREATE TABLE later (id INT PRIMARY KEY, phone TEXT); INSERT INTO later VALUES (1, '7')")
    db.catch_up(transform=transform)
    people = {(hashed("1"), hashed("555"), "***", None), (hashed("3"), hashed("7"), None, None)}
    assert set(db.target("SELECT * FROM people")) == people
    assert db.target("SELECT * FROM calls") == [(1, hashed("555"), "kept")]
    assert db.target("SELECT * FROM later") == [(1, hashed("7"))]


def test_a_masked_column_cannot_escape_by_a_rename(db):
    transform = {"connector": "mask", "redact": ["phone"]}
    db.catch_up(None, PRINT, transform=transform)
    db.source("ALTER TABLE calls RENAME COLUMN phone TO mobile; INSERT INTO calls VALUES (2, 12345678, '')")
    result = db.catch_up(None, PRINT, code=2, transform=transform)
    assert "was renamed to mobile" in result.stderr and "12345678" not in result.stdout


@pytest.mark.parametrize("command", ["check", "preview", "run"])
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"drop": ["*.nmae"]}, '"*.nmae" matches no column'),
        ({"hash": ["name"]}, "needs secrets"),
        ({"redact": ["id"]}, "can only be hashed"),
        ({"null": ["[name"]}, "is no glob"),
        ({}, "masks nothing"),
    ],
)
def test_a_rule_that_would_let_data_past_or_merge_rows_is_refused(weir, command, rules, message):
    result = weir.host(
        command, weir.job(source=generate(), transform={"connector": "mask", **rules}, sink=PRINT), code=2
    )
    assert message in result.stderr and result.stdout == ""
