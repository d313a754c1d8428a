"""The sink creates faithful tables, and stores each value exactly or rejects its row."""

import pytest

from tests.support.mysql_jobs import Databases, numbers, rejects, server_setting
from tests.support.weir import SCRIPTED

# Each has the columns id and v.
DEFINITIONS = {
    "defaults": r"""(id INT PRIMARY KEY, v VARCHAR(20) NOT NULL DEFAULT 'it''s, \\ ?\n:x' COMMENT '注释 ''a'', )',
        b BIT(3) DEFAULT b'101', x VARBINARY(4) DEFAULT x'ff00', e ENUM('a','b') DEFAULT 'b', j JSON DEFAULT ('[]'),
        z DATE DEFAULT '0000-00-00', at TIMESTAMP(3) DEFAULT NOW(3) ON UPDATE NOW(3)) COMMENT 'a ''table''; 表'""",
    "charsets": """(id INT PRIMARY KEY, v VARCHAR(9), g TEXT CHARSET gbk, u CHAR(3) COLLATE utf8mb4_bin)
        CHARSET latin1 COLLATE latin1_german1_ci ROW_FORMAT=COMPACT""",
    "computed": """(id INT PRIMARY KEY, v VARCHAR(9), a INT AS (id * 2) STORED, b TEXT AS (CONCAT(v, 'é''水')),
        hidden INT DEFAULT 4 INVISIBLE, KEY (a))""",
    "checks": """(id INT PRIMARY KEY, v VARCHAR(9), CONSTRAINT positive CHECK (id > 0),
        CONSTRAINT idle CHECK (v = 'no') NOT ENFORCED, CHECK (v <> '水'))""",
    "ranges": """(id INT PRIMARY KEY, v VARCHAR(9)) PARTITION BY RANGE (id)
        (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN MAXVALUE)""",
    "hashes": "(id INT, v VARCHAR(9)) PARTITION BY KEY (v) PARTITIONS 3",
    "indexes": """(id INT PRIMARY KEY, v VARCHAR(9), t TEXT, p POINT NOT NULL SRID 0 DEFAULT (POINT(1, 2)),
        UNIQUE KEY u (v), KEY d (v DESC, id) COMMENT 'why', KEY pre (t(5)) INVISIBLE, KEY f ((id + 1)),
        SPATIAL KEY s (p), FULLTEXT KEY f1 (t), FULLTEXT KEY f2 (v) WITH PARSER ngram)""",
    "counter": "(id INT AUTO_INCREMENT PRIMARY KEY, v VARCHAR(9)) AUTO_INCREMENT = 500",
    "side_counter": "(id INT AUTO_INCREMENT, v VARCHAR(9) PRIMARY KEY, KEY (id))",
}
# The source's type, the target's, a value that fits and one that does not.
MISFITS = [
    ("VARCHAR(20)", "VARCHAR(3)", "'ok'", "'secret'"),
    ("VARCHAR(20)", "VARCHAR(3)", "'ok'", "'abc   '"),
    ("VARCHAR(20)", "CHAR(9)", "'ok'", "'secret '"),
    ("VARCHAR(20)", "VARCHAR(20) CHARSET latin1", "'ok'", "'secret水'"),
    ("VARCHAR(20)", "INT", "'12'", "'12secret'"),
    ("VARCHAR(20)", "INT", "'12'", "'007'"),
    ("VARCHAR(20)", "DATE", "'2024-01-01'", "'2023-02-29'"),
    ("VARCHAR(20)", "ENUM('a','b')", "'a'", "'2'"),
    ("VARCHAR(20)", "JSON", "'1'", "'{secret'"),
    ("VARCHAR(20)", "VARCHAR(20) CHECK (v <> 'secret')", "'ok'", "'secret'"),
    ("VARBINARY(9)", "BINARY(2)", "'ok'", "'a'"),
    ("INT", "INT NOT NULL", "1", "NULL"),
    ("INT", "TINYINT", "1", "777777"),
    ("INT", "INT UNSIGNED", "1", "-777777"),
    ("INT", "YEAR", "2024", "24"),
    ("BIGINT", "DOUBLE", "1", "9007199254740993"),
    ("DECIMAL(9,3)", "DECIMAL(9,2)", "1.25", "1.255"),
    ("DOUBLE", "INT", "1", "1.5"),
    ("DOUBLE", "FLOAT", "0.5", "0.123456789012"),
    ("DATETIME(3)", "DATETIME", "'2024-01-01'", "'2024-01-01 00:00:00.5'"),
    ("DATETIME", "DATE", "'2024-01-01'", "'2024-01-01 10:00:00'"),
    ("DATETIME", "TIMESTAMP NULL", "'2024-01-01'", "'2050-01-01'"),
]


@pytest.fixture
def db(weir, mysql, src, dst):
    return Databases(weir, mysql, src, dst)


@pytest.fixture
def pair(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)); INSERT INTO t VALUES (1, 'a'), (2, 'b')")


@pytest.fixture
def occupied(db, pair):
    db.target("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9), own INT DEFAULT 0)")
    db.target("INSERT INTO t VALUES (2, 'old', 7), (3, 'old', 7)")


def rows(db):
    return db.target("SELECT * FROM t ORDER BY 1, 2")


def script(*steps, key="int64"):
    columns = {"id": key, "v": "text"}
    return {"connector": SCRIPTED, "table": "s.t", "columns": columns, "key": ["id"], "changes": True, "steps": steps}


def step(*changes):
    return {"rows": [{"_op": operation, "id": key, "v": value} for operation, key, value in changes]}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_table_is_created_as_it_was(db, name):
    db.source(f"CREATE TABLE t {DEFINITIONS[name]}; INSERT INTO t (id, v) VALUES (1, 'a'), (20, 'b')")
    db.copy()
    db.assert_copied()
    [(_, copy)], [(_, original)] = db.target("SHOW CREATE TABLE t"), db.source("SHOW CREATE TABLE t")
    # Given its own statement back, the server spells out the character set that a collation implies.
    assert copy.replace("CHARACTER SET latin1 COLLATE", "COLLATE") == original


def test_an_auto_increment_id_of_zero_stays_zero(db):
    db.source("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY); INSERT INTO t VALUES (5); UPDATE t SET id = 0")
    db.copy()
    db.assert_copied()


def test_a_target_with_rows_needs_a_choice(db, occupied):
    message = db.refusal()
    assert "append" in message and "overwrite" in message
    assert rows(db) == [(2, "old", 7), (3, "old", 7)]


@pytest.mark.parametrize(
    "sink, expected",
    [
        ({"existing": "overwrite"}, [(1, "a", 0), (2, "b", 0)]),
        ({"existing": "append"}, [(1, "a", 0), (2, "b", 7), (3, "old", 7)]),
        ({"existing": "append", "write": "replace"}, [(1, "a", 0), (2, "b", 0), (3, "old", 7)]),
        ({"existing": "append", "write": "insert"}, [(1, "a", 0), (2, "old", 7), (3, "old", 7)]),
    ],
    ids=["overwrite", "upsert", "replace", "insert"],
)
def test_existing_rows_and_write_modes(db, occupied, sink, expected):
    result = db.copy(sink=sink, errors={"max_rows": 1})
    assert rows(db) == expected
    assert result.summary["rows_rejected"] == (sink.get("write") == "insert")


def test_rows_without_a_key_are_appended(db):
    db.source("CREATE TABLE t (a INT, b INT); INSERT INTO t VALUES (1, 1), (1, 1)")
    db.target("CREATE TABLE t (B INT, A INT); INSERT INTO t VALUES (1, 1)")
    db.copy(sink={"existing": "append"})
    assert rows(db) == [(1, 1)] * 3
    assert db.tables(db.dst) == ["t"]


def test_sql_before_and_after_runs_once(db, occupied):
    db.target("CREATE TABLE log (n INT)")
    count = "INSERT INTO log SELECT COUNT(*) FROM t"
    for _ in range(2):
        db.copy(sink={"before_sql": ["DELETE FROM t", count], "after_sql": [count]})
        assert db.target("SELECT n FROM log") == [(0,), (2,)]


@pytest.mark.parametrize("option", ["before_sql", "after_sql"])
def test_failed_sql_is_named_and_tried_again(db, pair, option):
    sink = {option: ["INSERT INTO log VALUES (1)"]}
    assert option in db.refusal(sink=sink)
    db.target("CREATE TABLE log (n INT)")
    db.copy(sink=sink)
    assert db.target("SELECT n FROM log") == [(1,)]
    db.assert_copied()


def test_a_missing_column_is_added_unless_that_is_forbidden(db, pair):
    db.target("CREATE TABLE t (id INT PRIMARY KEY)")
    assert "schema_changes" in db.refusal(sink={"schema_changes": "fail"})
    db.copy()
    db.assert_copied()


def test_a_column_that_the_source_gains_between_runs(db, pair):
    source = {"mode": "incremental", "cursor": "id"}
    db.copy(source)
    db.source("ALTER TABLE t ADD w INT NOT NULL DEFAULT 5 AFTER id; INSERT INTO t VALUES (3, 6, 'c')")
    db.copy(source)
    assert db.target("SELECT id, w, v FROM t ORDER BY id") == db.source("SELECT * FROM t ORDER BY id")


@pytest.mark.slow
@pytest.mark.parametrize("local_infile", [0, 1])
def test_a_value_that_would_change_rejects_only_its_row(db, local_infile):
    for table, (kind, narrow, good, bad) in enumerate(MISFITS):
        db.source(f"CREATE TABLE t{table} (id INT PRIMARY KEY, v {kind})")
        db.source(f"INSERT INTO t{table} SELECT i, IF(i = 123, {bad}, {good}) FROM {numbers(400)}")
        db.target(f"CREATE TABLE t{table} (id INT PRIMARY KEY, v {narrow})")
    with server_setting(db.mysql, "local_infile", local_infile):
        result = db.copy(errors={"max_rows": 100, "store": "key"}, parallelism=1)
    for table, misfit in enumerate(MISFITS):
        assert db.target(f"SELECT COUNT(*), SUM(id = 123) FROM t{table}") == [(399, 0)], misfit
    records = rejects(result)
    assert len(records) == len(MISFITS)
    # A CHECK constraint belongs to no one column.
    assert [record for record in records if record["column"] != "v" and "CHECK" not in record["cause"]] == []
    assert "secret" not in result.stderr + str(records)


def test_the_first_bad_row_fails_the_job_without_showing_it(db, pair):
    db.source("UPDATE t SET v = 'secret'")
    db.target("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(2))")
    message = db.refusal()
    assert "too long" in message and "secret" not in message


@pytest.mark.parametrize("local_infile", [0, 1])
def test_a_unique_value_of_another_row_is_rejected(db, local_infile):
    db.source(f"CREATE TABLE t (id INT PRIMARY KEY, v INT) SELECT i id, i v FROM {numbers(400)}")
    db.target("CREATE TABLE t (id INT PRIMARY KEY, v INT UNIQUE); INSERT INTO t VALUES (0, 77)")
    with server_setting(db.mysql, "local_infile", local_infile):
        result = db.copy(sink={"existing": "append"}, errors={"max_rows": 1}, parallelism=1)
    assert rows(db) == [(0, 77), *((i, i) for i in range(1, 401) if i != 77)]
    assert result.summary["rows_rejected"] == 1


def test_keys_that_a_case_blind_target_confuses_are_rejected(db):
    db.source("CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY, v INT)")
    db.source("INSERT INTO t VALUES ('A', 1), ('a', 2), ('b', 3)")
    db.target("CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, v INT)")
    assert db.copy(errors={"max_rows": 1}).summary["rows_rejected"] == 1
    assert rows(db) in ([("A", 1), ("b", 3)], [("a", 2), ("b", 3)])


@pytest.mark.parametrize("together", [True, False], ids=["one-batch", "many-batches"])
def test_updates_deletes_and_key_changes(db, together):
    groups = [
        [("insert", 1, "a"), ("insert", 3, "c"), ("insert", 4, "d")],
        [("update-before", 1, "a"), ("update-after", 2, "a"), ("insert", 1, "b")],
        [("update-before", 3, "c"), ("update-after", 3, None)],
        [("delete", 4, "d"), ("delete", 9, None)],
    ]
    db.copy(script(*(step(*group) for group in ([sum(groups, [])] if together else groups))), parallelism=3)
    assert rows(db) == [(1, "b"), (2, "a"), (3, None)]


def test_a_key_that_changes_only_its_case(db):
    db.target("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, v TEXT)")
    inserts = step(*(("insert", key, "x") for key in "abcdef"))
    renames = [step(("update-before", key, "x"), ("update-after", key.upper(), "y")) for key in "abcdef"]
    db.copy(script(inserts, *renames, key="text"), parallelism=3)
    assert rows(db) == [(key, "y") for key in "ABCDEF"]


def test_a_delete_spares_a_row_whose_key_differs_in_case(db):
    db.target("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, v TEXT)")
    steps = [step(("insert", "a", "x")), step(("insert", "A", "y")), step(("delete", "A", "y"))]
    db.copy(script(*steps, key="text"), errors={"max_rows": 2})
    assert rows(db) == [("a", "x")]


def test_two_rows_swap_their_unique_values(db):
    db.target("CREATE TABLE t (id BIGINT PRIMARY KEY, v VARCHAR(9) UNIQUE)")
    updates = [(1, "a", "spare"), (2, "b", "a"), (1, "spare", "b")]
    swap = [row for key, old, new in updates for row in (("update-before", key, old), ("update-after", key, new))]
    db.copy(script(step(("insert", 1, "a"), ("insert", 2, "b")), step(*swap)))
    assert rows(db) == [(1, "b"), (2, "a")]


@pytest.mark.parametrize("policy, expected", [("evolve", [(2, "b")]), ("additive", [(1, "a"), (2, "b")])])
def test_a_truncate_waits_for_a_policy(db, policy, expected):
    source = script(step(("insert", 1, "a")), {"change": "truncate"}, step(("insert", 2, "b")))
    assert "schema_changes" in db.refusal(source)
    db.copy(source, {"schema_changes": policy})
    assert rows(db) == expected


@pytest.mark.parametrize(
    "source",
    [{}, {"query": "SELECT * FROM t", "table": "t"}, {"tables": ["w"]}],
    ids=["table", "query", "view"],
)
def test_a_table_is_not_overwritten_with_itself(db, pair, source):
    db.source("CREATE VIEW w AS SELECT * FROM t")
    db.copy(source, {"table": f"{db.src}.t", "existing": "overwrite"}, code=None)
    assert db.source("SELECT * FROM t") == [(1, "a"), (2, "b")]


def test_a_target_without_transactions_is_refused(db, pair):
    db.target("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9)) ENGINE=MyISAM")
    assert "InnoDB" in db.refusal()
    assert rows(db) == []


def test_a_value_larger_than_one_protocol_packet(db):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB); INSERT t VALUES (1, REPEAT(x'00ff5c', 6000000))")
    db.copy()
    assert db.target("SELECT MD5(b) FROM t") == db.source("SELECT MD5(b) FROM t")


def test_statements_fit_max_allowed_packet_and_a_larger_row_is_rejected(db):
    values = step(*(("insert", key, "x" * (100_000 if key == 7 else 20_000)) for key in range(12)))
    with server_setting(db.mysql, "max_allowed_packet", 65536):
        result = db.copy(script(values), errors={"max_rows": 1})
    assert db.target("SELECT id, LENGTH(v) FROM t ORDER BY id") == [(key, 20_000) for key in range(12) if key != 7]
    assert ["max_allowed_packet" in record["cause"] for record in rejects(result)] == [True]
