"""`host cutover` leaves a target that the application can use."""

import itertools
import subprocess
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pymysql
import pytest

from tests.migration import rentals
from tests.migration.conftest import KINDS, application, create_rentals, is_mysql, schema_dump

EACH_KIND = pytest.mark.parametrize("kind", KINDS)
UNLIKE = pytest.mark.parametrize(("old", "new"), list(itertools.permutations(KINDS)))
REFUSED = (
    psycopg.IntegrityError,
    psycopg.DataError,
    pymysql.IntegrityError,
    pymysql.DataError,
    pymysql.OperationalError,
)
BROKEN = [
    "INSERT INTO rental (film_id) VALUES (99999)",
    "INSERT INTO customer (email) VALUES ('first')",
    "INSERT INTO film (title) VALUES (NULL)",
    "INSERT INTO film (title, rating) VALUES ('x', 'X')",
    "DELETE FROM language",
]
# Each is part of a line.
FOR_A_PERSON = {
    "mysql": [
        "view popular",
        "view a_hit",
        "function rentals_of",
        "procedure rent",
        "trigger count_rental",
        "event forget",
        "index words",
        "check priced",
        "ON UPDATE CURRENT_TIMESTAMP on changed",
        "SET features",
        "unique column email",
        "accounts",
    ],
    "postgres": [
        "view popular",
        "view titles",
        "routine rentals_of(bigint)",
        "routine joined(text)",
        "trigger count_rental",
        "index words",
        "check priced",
        "sequence ticket",
        "type year",
        "extension citext",
        "generated column doubled",
        "accounts",
    ],
}


def migrate_under_writes(move):
    create_rentals(move.old)
    with application(move.old):
        process = move.follow()
        assert "still written to" in move.cutover(code=1).stderr
        move.cutover("--prepare")
        # The job goes on beside the new indexes.
        move.cutover("--prepare")
    result = move.cutover()
    assert process.finish().summary["rows_rejected"] == 0
    return result


@pytest.mark.each_value
@EACH_KIND
def test_like_databases_end_with_equal_schemas(migration, kind):
    move = migration(kind, kind)
    result = migrate_under_writes(move)
    assert schema_dump(move.new) == schema_dump(move.old)
    assert [line for line in result.stdout.split("\n") if "manual step" in line and "accounts" not in line] == []
    slow = ("index", "NOT NULL", "constraint", "check priced", "the type of")
    assert [line for line in result.stdout.split("\n") if any(f"added {what}" in line for what in slow)] == []
    assert "added" not in move.cutover().stdout
    for database in (move.old, move.new):
        database.sql(*rentals.writes(1000), *rentals.writes(1001)[:5])
    for table in ("rental", "audit", "popular"):
        assert move.new.rows(table) == move.old.rows(table)


@pytest.mark.each_value
@UNLIKE
def test_the_application_works_on_another_kind_of_database(migration, old, new):
    move = migration(old, new)
    result = migrate_under_writes(move)
    manual = [line for line in result.stdout.split("\n") if "manual step" in line]
    # The two servers are in different zones.
    assert [line for line in manual if "the time zone of the application's sessions" in line]
    assert [what for what in FOR_A_PERSON[old] if not any(what in line for line in manual)] == []
    assert "added" not in move.cutover().stdout
    for database in (move.old, move.new):
        database.sql("INSERT INTO film (title) VALUES ('late')", "INSERT INTO customer (email) VALUES ('late')")
    film = "SELECT id, language_id, rating, rate, rentals FROM film WHERE title = 'late'"
    [(_, *defaults)] = move.new.sql(film)
    assert move.new.sql(film) == move.old.sql(film) and defaults == [1, "G", Decimal("4.99"), 0]
    assert move.new.sql("SELECT id, active, note FROM customer WHERE email = 'late'") == [(4, True, "a\\b'c")]
    [(changed,)] = move.new.sql("SELECT changed FROM film WHERE title = 'late'")
    assert abs(changed.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=5)
    for statement in BROKEN:
        with pytest.raises(REFUSED):
            move.new.sql(statement)
    move.new.sql("DELETE FROM film WHERE id = 1", "DELETE FROM customer WHERE id = 1")
    assert move.new.sql("SELECT count(*) FROM rental WHERE film_id = 1 OR customer_id = 1") == [(0,)]
    if new == "mysql":
        [(token,)] = move.new.sql("SELECT token FROM customer WHERE email = 'late'")
        assert uuid.UUID(token).version == 4
        assert "All films" in move.new.sql("SHOW CREATE TABLE film")[0][1]
    else:
        assert move.new.sql("SELECT obj_description('film'::regclass), col_description('film'::regclass, 2)") == [
            ("All films", "it's shown")
        ]
        assert move.new.sql("SELECT conname FROM pg_constraint WHERE NOT convalidated") == []


@pytest.mark.each_value
@EACH_KIND
def test_the_script_of_a_dry_run_does_the_same(migration, kind):
    move = migration(kind, kind)
    create_rentals(move.old)
    move.catch_up()
    before = schema_dump(move.new)
    script = move.cutover("--dry-run").stdout
    assert schema_dump(move.new) == before
    if is_mysql(move.new):
        server = move.new.server
        client = [server.programs / "mysql", "--no-defaults", "-h127.0.0.1", f"-P{server.port}", "-uroot"]
        subprocess.run(client, input=script.encode(), check=True)
    else:
        move.new.database.client("psql", "-X", "-v", "ON_ERROR_STOP=1", script=script)
    assert schema_dump(move.new) == schema_dump(move.old)


@EACH_KIND
def test_an_open_transaction_counts_as_a_write(migration, kind):
    move = migration(kind, kind)
    move.old.sql("CREATE TABLE t (id int PRIMARY KEY)")
    move.catch_up()
    with move.old.connect() as writer, writer.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO t VALUES (1)")
        assert "still written to" in move.cutover(code=1).stderr
        cursor.execute("COMMIT")
    move.cutover()
    assert move.new.rows("t") == [(1,)]


@EACH_KIND
def test_a_target_that_differs_gets_no_triggers(migration, kind):
    move = migration(kind, kind)
    create_rentals(move.old)
    move.catch_up()
    move.new.sql("DELETE FROM film WHERE id = 7")
    assert "added trigger" not in move.cutover(code=3).stdout
    move.weir.host("verify", move.job(), "--repair")
    assert "added trigger" in move.cutover().stdout


def test_a_job_that_has_not_copied_all_is_refused(migration):
    move = migration("mysql", "postgres")
    move.old.sql("CREATE TABLE t (id int PRIMARY KEY)")
    assert "has not begun" in move.cutover(code=2).stderr


def test_rejected_rows_keep_the_target_from_being_ready(migration):
    move = migration("mysql", "postgres")
    move.old.sql("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a\\0b')")
    job = move.job(errors={"max_rows": 1})
    move.weir.run(job, "--until-caught-up")
    assert "1 rejected row" in move.cutover("--skip-verify", code=1, job=job).stderr


def test_rows_that_break_a_foreign_key_fail_it_until_they_are_mended(migration):
    move = migration("mysql", "postgres")
    move.old.sql(
        "CREATE TABLE parent (id int PRIMARY KEY)",
        "CREATE TABLE child (id int PRIMARY KEY, parent int, CONSTRAINT up FOREIGN KEY (parent) REFERENCES "
        "parent (id))",
        "SET foreign_key_checks = 0",
        "INSERT INTO child VALUES (1, 7)",
    )
    move.catch_up()
    assert "can't add the check of foreign key up" in move.cutover(code=1).stderr
    move.new.sql("DELETE FROM child")
    assert "added the check of foreign key up" in move.cutover().stdout


def test_a_trigger_that_names_the_old_database_is_left_to_a_person(migration):
    move = migration("mysql", "mysql")
    trigger = f"CREATE TRIGGER log AFTER INSERT ON t FOR EACH ROW INSERT INTO {move.old.name}.audit VALUES (NEW.id)"
    move.old.sql("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE audit (id int PRIMARY KEY)", trigger)
    move.catch_up()
    assert "manual step: trigger log" in move.cutover().stdout
    move.new.sql("INSERT INTO t VALUES (1)")
    assert move.old.rows("audit") == []


def test_a_counter_never_goes_back(migration):
    move = migration("postgres", "postgres")
    move.old.sql("CREATE TABLE t (id serial PRIMARY KEY)", "ALTER SEQUENCE t_id_seq RESTART 40")
    move.catch_up()
    move.cutover()
    assert move.new.sql("SELECT nextval('t_id_seq')") == [(40,)]
    move.cutover()
    assert move.new.sql("SELECT nextval('t_id_seq')") == [(41,)]


def test_a_copy_without_a_log_is_completed_too(migration):
    move = migration("postgres", "mysql")
    create_rentals(move.old)
    job = move.job({"mode": "snapshot"})
    move.weir.run(job)
    move.cutover(job=job)
    with pytest.raises(pymysql.IntegrityError):
        move.new.sql(BROKEN[0])


def test_a_script_adds_each_object_after_those_that_it_needs(migration):
    move = migration("postgres", "postgres")
    move.old.sql(
        "CREATE SCHEMA zoo",
        "CREATE TABLE zoo.animal (id int PRIMARY KEY)",
        "CREATE FUNCTION zoo.twice(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * n'",
        "CREATE TABLE t (id int PRIMARY KEY CHECK (zoo.twice(id) > 0))",
        "CREATE VIEW early AS SELECT 1 AS id",
        "CREATE VIEW zoo.late AS TABLE zoo.animal",
        "CREATE FUNCTION size_of(zoo.late[]) RETURNS int LANGUAGE sql AS 'SELECT cardinality($1)'",
        "CREATE OR REPLACE VIEW early AS SELECT size_of(array_agg(late)) AS id FROM zoo.late",
    )
    job = move.job({"tables": ["public.*", "zoo.*"]}, {"table": "{database}.{table}"})
    move.weir.run(job, "--until-caught-up")
    script = move.cutover("--dry-run", job=job).stdout
    move.new.database.client("psql", "-X", "-v", "ON_ERROR_STOP=1", script=script)
    assert schema_dump(move.new) == schema_dump(move.old)


def test_a_generated_column_with_a_collated_input_keeps_its_values(migration):
    move = migration("postgres", "postgres")
    move.old.sql(
        'CREATE TABLE t (id int PRIMARY KEY, v text COLLATE "C", big text GENERATED ALWAYS AS (upper(v)) STORED)',
        "INSERT INTO t VALUES (1, 'aé')",
    )
    move.catch_up()
    assert "manual step: the expression of generated column big" in move.cutover().stdout
    assert move.new.rows("t") == [(1, "aé", "Aé")]


def test_a_foreign_key_between_integers_of_two_sizes_holds_in_mysql(migration):
    move = migration("postgres", "mysql")
    move.old.sql(
        "CREATE TABLE parent (id bigint PRIMARY KEY)",
        "CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent)",
        "INSERT INTO parent VALUES (1)",
        "INSERT INTO child VALUES (1, 1)",
    )
    move.catch_up()
    move.cutover()
    with pytest.raises(pymysql.IntegrityError):
        move.new.sql("INSERT INTO child VALUES (2, 2)")


def test_an_index_does_not_take_the_name_of_a_table(migration):
    move = migration("mysql", "postgres")
    move.old.sql(
        "CREATE TABLE ticket (id int PRIMARY KEY, status int, KEY status (status))",
        "CREATE TABLE ticket_status (id int PRIMARY KEY)",
    )
    move.catch_up()
    move.cutover()
    assert move.new.sql("SELECT count(*) FROM pg_indexes WHERE tablename = 'ticket'") == [(2,)]


@EACH_KIND
def test_a_repeat_leaves_the_rows_of_the_application_alone(migration, kind):
    move = migration(kind, kind)
    move.old.sql("CREATE TABLE t (id int PRIMARY KEY)")
    move.catch_up()
    move.cutover()
    move.new.sql("INSERT INTO t VALUES (1)")
    move.old.sql("INSERT INTO t VALUES (2)")
    move.cutover()
    assert move.new.rows("t") == [(1,)]


def test_padded_texts_compare_in_mysql_as_they_did(migration):
    move = migration("postgres", "mysql")
    move.old.sql(
        "CREATE TABLE parent (code char(4) PRIMARY KEY)",
        "CREATE TABLE child (id int PRIMARY KEY, code varchar(4) REFERENCES parent)",
        "INSERT INTO parent VALUES ('a')",
        "INSERT INTO child VALUES (1, 'a')",
    )
    move.catch_up()
    move.cutover()
    move.new.sql("INSERT INTO child VALUES (2, 'a')")
    assert move.new.sql("SELECT count(*) FROM parent JOIN child USING (code) WHERE parent.code = 'a'") == [(2,)]
    with pytest.raises(pymysql.IntegrityError):
        move.new.sql("INSERT INTO parent VALUES ('a')")


def test_a_foreign_key_between_enums_holds_in_postgres(migration):
    move = migration("mysql", "postgres")
    move.old.sql(
        "CREATE TABLE parent (e enum('x', 'y') PRIMARY KEY)",
        "CREATE TABLE child (id int PRIMARY KEY, e enum('x', 'y'), FOREIGN KEY (e) REFERENCES parent (e))",
        "INSERT INTO parent VALUES ('x')",
    )
    process = move.follow()
    move.cutover("--prepare")
    move.old.sql("INSERT INTO child VALUES (1, 'x')")
    move.cutover()
    process.finish()
    with pytest.raises(psycopg.IntegrityError):
        move.new.sql("INSERT INTO child VALUES (2, 'y')")


def test_large_objects_are_left_to_a_person(migration):
    move = migration("postgres", "postgres")
    move.old.sql("CREATE TABLE t (id int PRIMARY KEY, o oid)", "INSERT INTO t SELECT 1, lo_from_bytea(0, 'x')")
    move.catch_up()
    assert "manual step: the database's large objects" in move.cutover().stdout
