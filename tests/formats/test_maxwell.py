"""The expected messages follow Maxwell's page on its data format, and its classes RowMap and RowIdentity."""

import time
from decimal import Decimal

import pytest

from tests.formats.conftest import TOLERANT, keyed, parsed

FORMAT = "maxwell-json"
NAMES = {"database": "shop", "table": "t"}


def row(kind, data, **others):
    return {**NAMES, "type": kind, "ts": 1, "xid": 7, "commit": True, "data": data, **others}


def test_rows_are_spelled_as_by_maxwell(queue):
    queue.source(
        "CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(8,2), at TIMESTAMP(6), day DATETIME, span TIME, bits BIT(3),"
        "size ENUM('s','m'), tags SET('a','b','c'), doc JSON, photo BLOB, v TEXT)"
    )
    queue.write(format=FORMAT)
    queue.source(
        "INSERT INTO t VALUES (1, 1.5, '2024-02-29 12:34:56.5', '2024-02-29 12:34:56', '01:02:03', 5, 'm', 'a,c',"
        """'{"a": [1]}', x'00FF', NULL); UPDATE t SET v = 'é', tags = ''; DELETE FROM t"""
    )
    queue.write(format=FORMAT)
    old = {
        "id": 1,
        "price": Decimal("1.50"),
        "at": "2024-02-29 12:34:56.500000",
        "day": "2024-02-29 12:34:56",
        "span": "01:02:03",
        "bits": 5,
        "size": "m",
        "tags": ["a", "c"],
        "doc": {"a": [1]},
        "photo": "AP8=",
        "v": None,
    }
    new, common = {**old, "tags": [], "v": "é"}, {"database": queue.src, "table": "t", "primary_key_columns": ["id"]}
    values = [parsed(record.value) for record in queue.records()]
    assert all(time.time() - 300 < value.pop("ts") <= time.time() for value in values)
    assert values == [
        {**common, "type": "insert", "data": old},
        {**common, "type": "update", "data": new, "old": {"tags": ["a", "c"], "v": None}},
        {**common, "type": "delete", "data": new},
    ]


def test_a_key_has_its_names_in_lower_case(queue):
    queue.source("CREATE TABLE t (n INT, ShopId CHAR(1), PRIMARY KEY (ShopId, n)); INSERT INTO t VALUES (1, 'A')")
    queue.write(format=FORMAT)
    assert queue.records()[0].key.decode() == f'{{"database":"{queue.src}","table":"t","pk.shopid":"A","pk.n":1}}'


KEYS = {
    "hash": lambda name, n: {**NAMES, f"pk.{name.lower()}": n},
    "array": lambda name, n: ["shop", "t", [{name.lower(): n}]],
}


@pytest.mark.parametrize("name", ["id", "orderId"])
@pytest.mark.parametrize("key_format", KEYS)
def test_maxwell_s_rows_are_read_with_their_key(queue, key_format, name):
    def change(kind, n, v, **others):
        return keyed(KEYS[key_format](name, n), row(kind, {name: n, "v": v}, **others))

    queue.send(
        {**NAMES, "type": "table-create", "def": {"columns": []}, "ts": 1000, "sql": "CREATE TABLE t ..."},
        row("bootstrap-start", {}),
        *(change("bootstrap-insert", n, "old") for n in (1, 2, 3)),
        row("bootstrap-complete", {}),
        change("insert", 4, None),
        change("update", 1, "new", old={"v": "old"}),
        change("update", 5, "old", old={name: 2}),
        change("update", 4, None),
        change("delete", 3, "old"),
    )
    assert queue.load(format=FORMAT).summary["counters"] == {"messages_without_rows": 3}
    assert queue.rows() == [(1, "new"), (4, None), (5, "old")]
    assert queue.key() == [name]


def test_a_table_without_a_key_is_read(queue):
    changes = [row("insert", {"n": 1}), row("insert", {"n": 1}), row("update", {"n": 2}, old={"n": 1})]
    queue.send(*(keyed({**NAMES, "_uuid": f"u{number}"}, change) for number, change in enumerate(changes)))
    queue.load(format=FORMAT)
    assert (queue.rows(), queue.key()) == ([(1,), (2,)], [])


def test_an_update_has_its_old_value_when_nulls_are_left_out(queue):
    """With output_nulls off, a column that became NULL is only in `old`."""
    queue.send(row("insert", {"n": 1, "v": "x"}), row("update", {"n": 1}, old={"v": "x"}))
    assert queue.read(format=FORMAT).rows[1:] == [
        {"n": 1, "v": "x", "_op": "update-before"},
        {"n": 1, "v": None, "_op": "update-after"},
    ]


def test_an_encrypted_row_is_rejected(queue):
    secret = {"encrypted": {"iv": "AAAA", "bytes": "AAAA"}}
    queue.send(secret, {**NAMES, "type": "insert", **secret}, row("insert", {"n": 1}))
    assert list(queue.rejected(queue.read(format=FORMAT, errors=TOLERANT))) == [0, 1]
