import pytest

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9), b INT NOT NULL); INSERT INTO t VALUES (1, 'é', 2)"
NEXT_ID = "(SELECT MAX(id) + 1 FROM (SELECT id FROM t) AS earlier)"
ALTERS = [
    "ADD COLUMN c DECIMAL(9,2) NOT NULL DEFAULT -1.5 COMMENT 'it''s, (new)' AFTER id",
    "ADD (d DATETIME(3), `e f` ENUM('x','y''z') NOT NULL), ADD INDEX (d DESC, a(3))",
    "MODIFY b BIGINT UNSIGNED NULL FIRST, ALGORITHM = COPY",
    "CHANGE a name VARCHAR(40) CHARACTER SET latin1 DEFAULT 'n/a'",
    "RENAME COLUMN c TO d, RENAME COLUMN d TO c",
    "DROP COLUMN c, ADD g BOOL DEFAULT TRUE, ADD h NCHAR(3), ADD i TEXT(300), ADD j CHAR(2) CHARSET binary",
    "CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
    "/*!50600 ADD k SET('p','q') */ -- remark\n, ADD l INT AS (id + 1) STORED, ADD UNIQUE KEY u (l)",
    "DEFAULT CHARSET = gbk, ADD m VARCHAR(5) DEFAULT '水', ALTER COLUMN g SET DEFAULT 0",
    "ADD n TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6)",
    "MODIFY d DECIMAL(9,0), DROP INDEX u",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (id, `e f`)",
]


@pytest.mark.slow
@pytest.mark.parametrize("runs_between", [True, False])
def test_a_table_is_followed_through_many_alters(either_db, runs_between):
    db = either_db
    db.source(TABLE)
    db.catch_up()
    for clauses in ALTERS if runs_between else ALTERS[:9]:
        db.source(f"SET sql_mode = 'STRICT_ALL_TABLES'; ALTER TABLE t {clauses}")
        db.source(f"INSERT INTO t (id, b) VALUES ({NEXT_ID}, 7); UPDATE t SET b = b + 1")
        if runs_between:
            db.catch_up()
            db.assert_mirrored()
    result = db.catch_up()
    db.assert_mirrored()
    assert "copied again" not in result.stderr


def test_only_an_alter_that_rewrites_rows_copies_again(db):
    db.source(TABLE)
    db.catch_up()
    db.source("ALTER TABLE t MODIFY b BIGINT NOT NULL, ADD c INT DEFAULT 5")
    assert db.catch_up().summary["rows_read"] == 0
    db.source("ALTER TABLE t ADD d DATETIME(6) DEFAULT NOW(6)")
    assert "copied again" in db.catch_up().stderr
    db.assert_mirrored()


@pytest.mark.slow
def test_tables_are_created_truncated_renamed_and_dropped(either_db):
    db = either_db
    db.source(TABLE)
    db.catch_up()
    process = db.weir.start("run", db.cdc())
    db.source(
        "CREATE TABLE n (id SERIAL, v JSON, w POINT /*!80003 SRID 4326 */, KEY (id)) COMMENT 'new'; "
        "INSERT INTO n (v) VALUES ('1'); "
        "CREATE TABLE l LIKE t; INSERT INTO l SELECT * FROM t; TRUNCATE t; INSERT INTO t VALUES (2, 'after', 0); "
        "CREATE TABLE s (PRIMARY KEY (id)) SELECT * FROM t; RENAME TABLE l TO r; INSERT INTO r VALUES (5, '', 0); "
        "CREATE TABLE gone (id INT PRIMARY KEY); DROP TABLE gone; CREATE TABLE gone (other CHAR PRIMARY KEY); "
        "INSERT INTO gone VALUES ('x')"
    )
    db.catch_up()
    process.stop()
    db.catch_up()
    db.assert_mirrored()


@pytest.mark.parametrize(("shadow", "old"), [("_t_gho", "_t_del"), ("_t_new", "_t_old")])
def test_a_schema_tools_swap_is_an_alter(db, shadow, old):
    db.source(TABLE)
    db.catch_up()
    db.source(
        f"CREATE TABLE {shadow} LIKE t; ALTER TABLE {shadow} ADD z INT; INSERT INTO {shadow} (id, a, b) SELECT * FROM t"
    )
    trigger = f"CREATE TRIGGER pt_osc_t_del AFTER DELETE ON t FOR EACH ROW DELETE FROM {shadow} WHERE id = OLD.id"
    db.source("CREATE TABLE _t_ghc (id INT)" if shadow == "_t_gho" else trigger)
    assert db.catch_up().summary["rows_read"] == 0
    db.source(f"RENAME TABLE t TO {old}, {shadow} TO t; INSERT INTO t VALUES (2, '', 0, 1); DROP TABLE {old}")
    assert db.catch_up().summary["rows_read"] == 1
    db.assert_mirrored()


@pytest.mark.parametrize("statement", ["ALTER TABLE t DROP a", "ALTER TABLE t RENAME COLUMN a TO c", "TRUNCATE t"])
def test_a_loss_stops_the_job_until_it_is_allowed(db, statement):
    db.source(TABLE)
    db.catch_up(None, {"write": "upsert"})
    db.source(f"{statement}; INSERT INTO t (id, b) VALUES (2, 3)")
    message = db.catch_up(None, {"write": "upsert"}, code=2).stderr
    assert "evolve" in message and "additive" in message
    assert db.target("SELECT * FROM t") == [(1, "é", 2)]
    db.catch_up(None, {"write": "upsert", "schema_changes": "evolve"})
    db.assert_mirrored()


def test_additive_keeps_what_the_source_gives_up(db):
    db.source(TABLE)
    db.catch_up(None, {"schema_changes": "additive"})
    db.source("ALTER TABLE t DROP b, MODIFY a TEXT; TRUNCATE t; INSERT INTO t VALUES (2, REPEAT('x', 20))")
    db.catch_up(None, {"schema_changes": "additive"})
    assert db.target("SELECT * FROM t") == [(1, "é", 2), (2, "x" * 20, None)]


@pytest.mark.parametrize("then", ["DO 0", "INSERT INTO t VALUES (4, 5, 6)"])
@pytest.mark.parametrize("step", ["prepared", "decided", "applied", "settled"])
def test_an_alter_survives_a_kill(db, step, then):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 2, 3)")
    db.catch_up()
    db.source(f"ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a; {then}")
    db.weir.run(db.cdc(), "--until-caught-up", code=-9, env={"WEIR_FAILPOINT": f"{step}:1"})
    db.catch_up()
    db.assert_mirrored()


def test_a_table_that_joins_the_job_is_copied_while_the_others_keep_their_place(db):
    db.source(f"{TABLE}; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t")
    db.changes({"tables": ["t"]})
    db.source("INSERT INTO t VALUES (2, 't', 0); INSERT INTO u VALUES (3, 'u', 0)")
    rows = db.changes({"tables": ["t", "u"]})
    assert sorted((row["id"], row["_op"]) for row in rows) == [(1, "read"), (2, "insert"), (3, "read")]


def test_a_table_that_returns_to_the_job_is_copied_again(db):
    db.source(f"{TABLE}; CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t")
    db.catch_up()
    db.source("UPDATE u SET id = 9")
    db.catch_up({"tables": ["t"]})
    db.catch_up()
    db.assert_mirrored()


def test_an_alter_outside_the_log_stops_the_job(db):
    db.source(TABLE)
    db.catch_up()
    db.source(
        "SET sql_log_bin = 0; ALTER TABLE t MODIFY b DATE NULL; SET sql_log_bin = 1; INSERT INTO t (id) VALUES (2)"
    )
    assert "column b" in db.catch_up(code=1).stderr


@pytest.mark.needs("mariadb_syntax")
@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE t ADD COLUMN IF NOT EXISTS a INT, ADD IF NOT EXISTS c JSON, DROP COLUMN IF EXISTS absent",
        "ALTER ONLINE TABLE IF EXISTS t NOWAIT ADD c INT AS (id + 1) VIRTUAL",
        "ALTER TABLE t ADD c UUID, ADD d INT AS (id + 1) PERSISTENT, MODIFY IF EXISTS absent INT",
        "CREATE OR REPLACE TABLE t (b INT, id INT PRIMARY KEY)",
        "CREATE OR REPLACE UNIQUE INDEX i ON t (a)",
        "CREATE SEQUENCE s; DO NEXTVAL(s); DROP SEQUENCE s",
        "SET STATEMENT max_statement_time = 60 FOR ALTER TABLE t CHANGE a c VARCHAR(9)",
        "SET binlog_alter_two_phase = ON; ALTER TABLE t ADD c INT DEFAULT 4",
    ],
    ids=["if-exists", "online", "persistent", "replace-table", "replace-index", "sequence", "for", "two-phase"],
)
def test_mariadbs_own_statements(db, statement):
    db.source(TABLE)
    db.catch_up()
    db.source(f"{statement}; INSERT INTO t (id, b) VALUES (2, 3)")
    db.catch_up()
    db.assert_mirrored()


PARTITIONED = (
    "CREATE TABLE o (id INT PRIMARY KEY, v INT) PARTITION BY RANGE (id) "
    "(PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20)); "
    "CREATE TABLE old (id INT PRIMARY KEY, v INT); INSERT INTO o VALUES (1, 1), (2, 1), (11, 1)"
)
ON_MARIADB = pytest.mark.needs("mariadb_syntax")
MOVES = [
    ("INSERT INTO old VALUES (3, 3)", "ALTER TABLE o EXCHANGE PARTITION p0 WITH TABLE old"),
    (
        "ALTER TABLE old PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 2)); INSERT INTO old VALUES (1, 1), (2, 2)",
        "ALTER TABLE old REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))",
    ),
    pytest.param(
        "INSERT INTO old VALUES (3, 3)", "ALTER TABLE o NOWAIT EXCHANGE PARTITION p0 WITH TABLE old", marks=ON_MARIADB
    ),
    pytest.param("DROP TABLE old", "ALTER TABLE o CONVERT PARTITION p0 TO TABLE old", marks=ON_MARIADB),
    pytest.param(
        "INSERT INTO old VALUES (23, 3)",
        "ALTER TABLE o CONVERT TABLE old TO PARTITION p2 VALUES LESS THAN (30)",
        marks=ON_MARIADB,
    ),
    pytest.param("INSERT INTO old VALUES (1, 1), (2, 1)", "ALTER IGNORE TABLE old ADD UNIQUE (v)", marks=ON_MARIADB),
]


@pytest.mark.parametrize(("before", "statement"), MOVES)
def test_rows_that_an_alter_moves_are_copied_again(db, before, statement):
    db.source(f"{PARTITIONED}; {before}")
    db.catch_up()
    db.target("ALTER TABLE o REMOVE PARTITIONING")
    db.source(statement)
    db.catch_up()
    db.assert_mirrored()


@pytest.mark.parametrize(("before", "statement"), MOVES)
def test_rows_that_an_alter_moves_stop_a_job_that_copies_nothing(db, before, statement):
    db.source(f"{PARTITIONED}; {before}")
    db.changes({"mode": "binlog"})
    db.source(statement)
    assert "has moved rows" in db.catch_up({"mode": "binlog"}, {"connector": "print"}, code=1).stderr
