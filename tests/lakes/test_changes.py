"""Upserts and deletes, by any kind of key and by none."""

import random

import pytest

from tests.lakes.conftest import COLUMNS, REGIONS, assert_same, checkpoints, delete, only, put, refusal
from tests.support.files import files, rejects
from tests.support.mysql_jobs import numbers

VERSIONED = {"id": "int64", "version": "int32", "v": "text"}
# Each table's key columns, and how the number i becomes a key.
KEYS = {
    "number": ("a BIGINT", "(i - 20) * 400000000000000000"),
    "unsigned_": ("a BIGINT UNSIGNED", "18446744073709551615 - i * CAST(400000000000000000 AS UNSIGNED)"),
    "text_": (
        "a VARCHAR(200) COLLATE utf8mb4_bin",
        "CONCAT(REPEAT('é', i MOD 3 * 50), ELT(i MOD 4 + 1, 'a', 'A', '😀', ':,'), i DIV 4)",
    ),
    "bytes": ("a VARBINARY(99)", "CONCAT(REPEAT(x'FF', i MOD 2 * 80), CHAR(i * 6), x'00')"),
    "fraction": ("a DECIMAL(30,2)", "(i - 20) * 1.25"),
    "day": ("a DATE", "DATE '1969-12-15' + INTERVAL i DAY"),
    "composite": ("a INT, b VARCHAR(9)", "i DIV 20, SUBSTRING(i MOD 20 + 100, 2 + (i MOD 20 < 10))"),
}


@pytest.mark.slow
def test_each_kind_of_key_finds_its_row(db, lake):
    def names(table):
        return ", ".join(column.split()[0] for column in KEYS[table][0].split(", "))

    def insert(table, condition):
        return f"INSERT INTO {table} SELECT {KEYS[table][1]}, i, 0 FROM {numbers(40)} WHERE {condition}"

    for table, (columns, _) in KEYS.items():
        db.source(f"CREATE TABLE {table} ({columns}, i INT, n INT, PRIMARY KEY ({names(table)}))")
        db.source(insert(table, "i <= 20"))
    rounds = [
        lambda table: f"{insert(table, 'i > 20')}; UPDATE {table} SET n = 1 WHERE i MOD 3 = 0",
        lambda table: f"DELETE FROM {table} WHERE i MOD 5 = 0; UPDATE {table} SET n = 2 WHERE i MOD 2 = 1",
        lambda table: f"{insert(table, 'i MOD 10 = 0')}; DELETE FROM {table} WHERE i IN (1, 39)",
    ]
    db.catch_up(None, lake.sink())
    for statements in rounds:
        db.source("; ".join(map(statements, KEYS)))
        db.catch_up(None, lake.sink())
        db.assert_in(lake, *KEYS)


def test_a_changed_key_leaves_no_old_row(db, lake):
    db.source("CREATE TABLE t (id INT PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (5, 'x'), (6, 'y')")
    db.catch_up(None, lake.sink())
    db.source(
        "BEGIN; UPDATE t SET id = 2 WHERE id = 1; INSERT INTO t VALUES (1, 'b'); COMMIT; "
        "UPDATE t SET id = 0 WHERE id = 5; UPDATE t SET id = 5 WHERE id = 6; UPDATE t SET id = 6 WHERE id = 0"
    )
    db.catch_up(None, lake.sink())
    assert lake.values(f"{db.src}.t") == [(1, "b"), (2, "a"), (5, "y"), (6, "x")]


@pytest.mark.slow
def test_the_last_change_to_a_key_wins_and_a_table_may_become_empty(lake):
    first = [put(1, "a"), put(1, "b"), put(2, "a"), delete(2, "a"), delete(3, None), put(3, "c"), delete(9, None)]
    lake.load(checkpoints(first))
    assert lake.values() == [(1, "b"), (3, "c")]
    lake.load(checkpoints([put(1, None)], [delete(3, None)], [put(3, "back")], [delete(9, None)]))
    assert lake.values() == [(1, None), (3, "back")]
    lake.load(checkpoints([delete(1, None), delete(3, None)]))
    lake.assert_holds([])
    lake.load(checkpoints([put(1, "again")]))
    assert lake.values() == [(1, "again")]


@pytest.mark.slow
@pytest.mark.parametrize("key", [["id"], []], ids=["keyed", "keyless"])
def test_random_changes_through_many_compactions(lake, key):
    rng, held = random.Random(5), []
    for _ in range(3):
        groups = []
        for _ in range(15):
            groups.append([])
            for _ in range(rng.choice([1, 3, 40])):
                row = (rng.randrange(150), rng.choice(["north", "south", None]), rng.choice(["a", "", None]))
                if held and rng.random() < 0.35:
                    groups[-1].append(delete(*held.pop(rng.randrange(len(held)))))
                else:
                    held = [old for old in held if not key or old[0] != row[0]] + [row]
                    groups[-1].append(put(*row))
        lake.load(checkpoints(*groups, columns=REGIONS, key=key), partition_by=["region"], keep_commits=3)
        rows = [dict(zip(REGIONS, row, strict=True)) for row in held]
        assert_same(lake.rows(), rows)
        assert_same(lake.printed().rows, rows)
    lake.assert_holds(rows)


def test_without_a_key_a_delete_removes_one_equal_row(db, lake):
    db.source(
        "CREATE TABLE t (n INT, v VARCHAR(9), f DOUBLE, b BLOB, d DECIMAL(50,2)); INSERT INTO t VALUES "
        + ", ".join(
            ["(1, 'a', 0.1, x'FF', NULL)"] * 3 + ["(1, 'A', 0.1, x'FF', NULL)", "(NULL, NULL, NULL, NULL, NULL)"] * 2
        )
        + ", (NULL, '', NULL, '', NULL)"
    )
    rounds = [
        "DO 0",
        "DELETE FROM t WHERE BINARY v = 'a' LIMIT 1; DELETE FROM t WHERE v IS NULL LIMIT 1",
        "UPDATE t SET n = 2 WHERE BINARY v = 'a' LIMIT 1; INSERT INTO t SELECT * FROM t; DELETE FROM t WHERE v = ''",
        "INSERT INTO t (n) VALUES (7), (7); DELETE FROM t WHERE n = 7 LIMIT 1; DELETE FROM t WHERE n = 1 LIMIT 5",
    ]
    for statements in rounds:
        db.source(statements)
        db.catch_up({"consistency": "exact"}, lake.sink())
        db.assert_in(lake, "t")


def test_the_key_option_replaces_the_sources(weir, lake):
    (weir.folder / "t.csv").write_text("id,v\n1,a\n2,a\n1,b\n,c\n")
    for _ in range(2):
        lake.load(files("t.csv", table="shop.t"), key=["id"])
    assert lake.values() == [(None, "c"), (1, "b"), (2, "a")]
    lake.load(checkpoints([put(1, "a"), put(1, "a")], [put(1, "b")], table="shop.u"), key=[])
    assert lake.values("shop.u") == [(1, "a"), (1, "a"), (1, "b")]


def test_order_by_keeps_the_highest_version(lake):
    def load(*groups, **options):
        return lake.load(checkpoints(*groups, columns=VERSIONED), order_by="version", **options)

    load([put(1, 5, "new"), put(1, 3, "late"), *(put(key, 5, "first") for key in range(2, 7))])
    assert lake.values()[0] == (1, 5, "new")
    second = [put(1, 4, "late"), put(2, 5, "tie"), delete(3, 4, None), delete(4, 5, None), put(5, 10, "newer")]
    result = load([*second, put(6, None, "unordered")], errors={"max_rows": 1})
    assert [(row["key"], row["column"]) for row in rejects(result)] == [({"id": 6}, "version")]
    assert lake.values() == [(1, 5, "new"), (2, 5, "tie"), (3, 5, "first"), (5, 10, "newer"), (6, 5, "first")]
    # On merge-on-read, version 10 is only in a log.
    load([put(5, 9, "late"), put(4, -1, "back"), put(6, 7, "newer"), delete(6, 6, None)], [delete(5, 9, None)])
    load([delete(1, 9, None), put(1, 2, "back"), delete(2, 1, None), put(2, 3, "late")])
    expected = [(1, 2, "back"), (2, 5, "tie"), (3, 5, "first"), (4, -1, "back"), (5, 10, "newer"), (6, 7, "newer")]
    assert lake.values() == expected
    assert_same(lake.printed().rows, lake.rows())


def test_a_late_row_does_not_move_its_key(lake):
    groups = [[put(1, "north", "b")], [put(1, "south", "a")], [put(2, "north", "a")], [put(2, "west", "b")]]
    lake.load(checkpoints(*groups, columns=REGIONS), order_by="v", partition_by=["region"])
    assert lake.values() == [(1, "north", "b"), (2, "west", "b")]


@only("merge-on-read")
def test_logs_hold_updates_and_deletes_but_no_new_keys(lake):
    lake.load(checkpoints([put(key, f"old {key**9}") for key in range(2000)]))
    lake.load(checkpoints([put(1, "new"), delete(2, None), put(5000, "new")]))
    assert any(".log." in file.name for file in lake.live_files())
    based = {row["id"]: row["v"] for row in lake.read(read_optimized=True).to_pylist()}
    assert based[5000] == "new"
    assert [row for row in lake.values() if row[0] in (1, 2, 5000)] == [(1, "new"), (5000, "new")]


def snapshot(weir, text):
    (weir.folder / "t.csv").write_text(f"id,region,v\n{text}")
    return files("t.csv", table="shop.t", types=REGIONS, key=["id"])


@pytest.mark.parametrize(
    ("existing", "kept"),
    [
        ("append", [(2, "north", "old"), (4, "south", "old"), (5, None, "old")]),
        ("overwrite", []),
        ("overwrite-partitions", [(4, "south", "old"), (5, None, "old")]),
    ],
    ids=["append", "overwrite", "overwrite-partitions"],
)
def test_existing_decides_which_rows_stay(weir, lake, existing, kept):
    options = {"partition_by": ["region"]}
    lake.load(snapshot(weir, "1,north,old\n2,north,old\n3,south,old\n4,south,old\n5,,old\n"), existing=None, **options)
    before, source = lake.files(), snapshot(weir, "1,north,new\n3,west,new\n6,west,new\n")
    assert "existing" in refusal(lake.load(source, existing=None, code=2, **options))
    assert lake.files() == before
    lake.load(source, existing=existing, **options)
    # Key 3 has left a partition that the job did not write to.
    assert lake.values() == sorted([(1, "north", "new"), (3, "west", "new"), (6, "west", "new"), *kept])


def test_an_overwrite_by_no_rows_empties_the_table_which_then_needs_no_option(weir, lake):
    lake.load(snapshot(weir, "1,north,old\n"))
    lake.load(snapshot(weir, ""), existing="overwrite")
    assert lake.values() == []
    lake.load(snapshot(weir, "2,north,new\n"), existing=None)
    assert lake.values() == [(2, "north", "new")]


@only("copy-on-write", "iceberg")
def test_a_table_that_does_not_suit_the_job_is_refused(lake):
    lake.load(checkpoints([put(1, "a")]))
    before = lake.files()
    if lake.is_hudi:
        assert "key" in refusal(lake.load(checkpoints([put(1, "a")], key=["v"]), code=None))
    assert "partition" in refusal(lake.load(checkpoints([put(1, "a")]), partition_by=["v"], code=None))
    refusal(lake.load(checkpoints([put("x", "a")], columns={**COLUMNS, "id": "text"}), code=None))
    assert lake.files() == before
