"""What the sink of every database does with the rows of every other."""

import pytest

OFTEN = {"interval": "100ms"}
KEYS = {"keyed": "PRIMARY KEY", "keyless": ""}


@pytest.mark.parametrize("point", ["writing:4", "prepared:3", "decided:3"])
@pytest.mark.parametrize("key", KEYS)
def test_a_kill_loses_and_doubles_no_row(weir, source_db, target_db, key, point):
    source_db.sql(f"CREATE TABLE t (id INT {KEYS[key]}, word VARCHAR(40))")
    source_db.fill("t", "i, MD5(CONCAT(i % 7))", 3000)
    keys = {"source": source_db.source(split_rows=200), "sink": target_db.sink(), "checkpoint": OFTEN}
    weir.run(weir.job(**keys, throttle={"rows_per_second": 1000}), code=-9, env={"WEIR_FAILPOINT": point})
    weir.run(weir.job(**keys))
    assert target_db.rows("t") == source_db.rows("t")


def test_a_copy_by_split_by_resumes(weir, source_db, target_db):
    source_db.sql("CREATE TABLE t (id INT, word VARCHAR(40))", "CREATE INDEX by_id ON t (id)")
    source_db.fill("t", "CASE WHEN i % 9 > 0 THEN i % 5000 END, MD5(CONCAT(i % 7))", 30000)
    source = source_db.source(split_by="id", split_rows=100)
    job = weir.job(source=source, sink=target_db.sink(), checkpoint={"interval": "10ms"}, parallelism=2)
    weir.run(job, code=-9, env={"WEIR_FAILPOINT": "decided:3"})
    weir.run(job)
    assert target_db.rows("t") == source_db.rows("t")


@pytest.mark.parametrize(
    "options, expected",
    [
        ({"existing": "append"}, [(1, 10), (2, None), (9, 0)]),
        ({"existing": "append", "keep_on_null": True}, [(1, 10), (2, 0), (9, 0)]),
        ({"existing": "overwrite"}, [(1, 10), (2, None)]),
    ],
    ids=["upsert", "keep-on-null", "overwrite"],
)
def test_a_target_with_rows_needs_a_choice(weir, source_db, target_db, options, expected):
    table = "CREATE TABLE t (id INT PRIMARY KEY, n INT)"
    source_db.sql(table, "INSERT INTO t VALUES (1, 10), (2, NULL)")
    target_db.sql(table, "INSERT INTO t VALUES (2, 0), (9, 0)")
    assert "existing" in weir.run(weir.job(source=source_db.source(), sink=target_db.sink()), code=2).stderr
    weir.run(weir.job(source=source_db.source(), sink=target_db.sink(**options)))
    assert target_db.rows("t") == expected


@pytest.mark.parametrize("key", KEYS)
def test_a_row_that_the_target_refuses_is_rejected_alone(weir, source_db, target_db, key):
    source_db.sql(f"CREATE TABLE t (id INT {KEYS[key]}, n INT)")
    source_db.fill("t", "i, i % 100", 300)
    target_db.sql(f"CREATE TABLE t (id INT {KEYS[key]}, n INT, CHECK (n <> 7))")
    result = weir.run(weir.job(source=source_db.source(), sink=target_db.sink(), errors={"max_rows": 3}), code=None)
    assert result.summary["rows_rejected"] == 3
    assert target_db.rows("t") == [row for row in source_db.rows("t") if row[1] != 7]


def test_earlier_rows_get_the_default_of_a_new_column(weir, source_db, target_db):
    source_db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    job = weir.job(source=source_db.source(mode="incremental", cursor="id"), sink=target_db.sink())
    weir.run(job)
    source_db.sql("ALTER TABLE t ADD COLUMN state VARCHAR(9) DEFAULT 'it''s'", "INSERT INTO t VALUES (3, NULL)")
    weir.run(job)
    weir.run(job)
    assert target_db.rows("t") == [(1, "it's"), (2, "it's"), (3, None)]


def test_a_table_is_not_overwritten_with_itself(weir, source_db):
    source_db.sql("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    weir.run(weir.job(source=source_db.source(), sink=source_db.sink(existing="overwrite")), code=2)
    assert source_db.rows("t") == [(1,)]
