"""A table that several jobs write."""

import pytest

OTHERS = "another job has written to it"


@pytest.fixture
def owner(db, target):
    """The job that has created the table, to which another has then added the row 2."""
    db.source("CREATE TABLE a (id INT PRIMARY KEY, v INT); CREATE TABLE b LIKE a")
    db.source("INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (2, 2)")

    def run(table, *flags, **options):
        source = {"mode": "cdc", "tables": [table]}
        job = db.job(source, target.sink(**options), file=f"{table}.toml", route=target.route(table))
        db.weir.run(job, "--until-caught-up", *flags)
        return job

    job = run("a", schema_changes="evolve", existing="overwrite")
    run("b", existing="append")
    return job


def stays_or_stops(result, target):
    assert (2, 2) in target.rows()
    assert result.code == 0 or OTHERS in result.stderr, result.stderr


@pytest.mark.each_value
def test_a_new_copy_leaves_another_jobs_rows(db, target, owner):
    db.source("ALTER TABLE a ADD at TIMESTAMP DEFAULT CURRENT_TIMESTAMP")
    stays_or_stops(db.weir.run(owner, "--until-caught-up", code=None), target)


def test_a_resync_leaves_another_jobs_rows(db, target, owner):
    stays_or_stops(db.weir.host("resync", owner, "--table", f"{db.src}.a", code=None), target)
    db.weir.run(owner, "--until-caught-up")
    assert target.rows() == [(1, 1), (2, 2)]


def test_a_truncate_leaves_another_jobs_rows(db, target, owner):
    db.source("TRUNCATE a")
    stays_or_stops(db.weir.run(owner, "--until-caught-up", code=None), target)


@pytest.mark.each_value
def test_a_repair_leaves_another_jobs_rows(db, target, owner):
    assert OTHERS in db.weir.host("verify", owner, "--repair", code=3).stdout
    assert target.rows() == [(1, 1), (2, 2)]


@pytest.mark.each_value
def test_an_overwrite_makes_the_table_the_jobs_own_again(db, target, owner):
    db.weir.run(owner, "--until-caught-up", "--fresh")
    assert target.rows() == [(1, 1)]
    db.source("TRUNCATE a; INSERT INTO a VALUES (3, 3)")
    db.weir.run(owner, "--until-caught-up")
    assert target.rows() == [(3, 3)]


def test_two_files_of_one_name_do_not_share_a_checkpoint(db):
    db.source("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO b VALUES (1)")

    def run(folder, table, code=0, **keys):
        (db.weir.folder / folder).mkdir(exist_ok=True)
        job = db.job(
            {"tables": [table]}, file=f"{folder}/job.toml", checkpoint={"url": db.weir.folder / "state"}, **keys
        )
        return db.weir.run(job, code=code)

    run("first", "a")
    assert "first/job.toml, which has other options" in run("second", "b", code=2).stderr
    assert db.tables(db.dst) == ["a"]
    run("moved", "a")
    run("second", "b", name="other")
    db.assert_copied()


@pytest.mark.parametrize("target", ["mysql", "postgres", "iceberg", "merge-on-read"], indirect=True)
@pytest.mark.parametrize("other", ["a", "b"])
def test_an_origin_column_keeps_jobs_apart_only_by_its_values(db, target, other):
    db.source("CREATE TABLE a (id INT PRIMARY KEY, v INT); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1, 1)")

    def run(name, table, code=0):
        sink, route = (
            target.sink(existing="append", schema_changes="evolve"),
            target.route(table, origin_column="origin"),
        )
        job = db.job({"mode": "cdc", "tables": [table]}, sink, file=f"{name}.toml", route=route)
        return db.weir.run(job, "--until-caught-up", code=code)

    run("first", "a")
    db.source(f"INSERT INTO {other} VALUES (2, 2)")
    run("second", other)
    db.source("TRUNCATE a")
    assert (OTHERS in run("first", "a", code=2 if other == "a" else 0).stderr) == (other == "a")
    assert target.rows() == ([(1, 1), (2, 2)] if other == "a" else [(2, 2)])
