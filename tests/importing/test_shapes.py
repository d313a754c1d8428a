"""Thirty jobs, each written after the shape of one that a user posted in the old tools' trackers. Only addresses and
logins are replaced."""

import json
import re
from pathlib import Path

import pytest

from tests.support.files import all_files
from tests.support.postgres import PASSWORD

SHAPES = {int(file.name[:2]): file for file in (Path(__file__).parent / "shapes").iterdir()}
COPIED = [(1, "Ann"), (2, "Bob")]
# The first two fail in the old tool too.
REFUSED = {
    4: "syntax",
    23: "can't hold updates and deletes",
    24: "and no stream",
}


class Shop:
    def __init__(self, weir, mysql, name):
        self.weir, self.mysql, self.name = weir, mysql, name
        self.addresses = {
            r"127.0.0.1:3306/shop": f"127.0.0.1:{mysql.port}/{name}",
            r"\b3306\b": str(mysql.port),
            r"\bshop\b(?!\.db)": name,
            r"(?<=['\"])sync(?=['\"])": "root",
            r"(?<=['\"])pw(?=['\"])": "",
            r"/tmp/shapes-": f"{weir.folder}/",
            r"hdfs://(lake|127.0.0.1:8020)(?=/)": f"file://{weir.folder}/out",
            r"\"hdfs://(lake|127.0.0.1:8020)\"": '"file:///"',
            r"\"(?=/warehouse|/tmp/landing)": f'"{weir.folder}/out',
        }
        columns = "id BIGINT PRIMARY KEY, name TEXT, `date` DATE, day DATE, made INT, amount DECIMAL(9,2), customer INT"
        self.sql(
            f"CREATE TABLE orders ({columns}); CREATE TABLE orders_copy LIKE orders; "
            "INSERT INTO orders (id, name, made, customer) VALUES (1, 'Ann', 86400, 1), (2, 'Bob', 0, 2); "
            "CREATE TABLE customers SELECT id, name FROM orders"
        )

    def sql(self, statements):
        return self.mysql.sql(f"USE {self.name}; {statements}")

    def with_postgres(self, pg):
        login = {r"(?<=\")sync(?=\")": "weir", r"(?<=\")pw(?=\")": PASSWORD}
        self.addresses = {r"127.0.0.1:5432/shop": f"127.0.0.1:{pg.server.port}/{pg.name}", **login, **self.addresses}

    def with_kafka(self, kafka, *messages):
        self.addresses |= {r"127.0.0.1:9092": kafka.server, r'"topic": "\w+"': f'"topic": "{self.name}"'}
        kafka.create_topic(self.name)
        kafka.produce(self.name, [json.dumps({"id": id_, "name": name}).encode() for id_, name in messages])

    def save(self, number):
        text, file = SHAPES[number].read_text(), self.weir.folder / SHAPES[number].name
        for pattern, replacement in self.addresses.items():
            text = re.sub(pattern, replacement, text)
        file.write_text(text)
        return file

    def run(self, number, *flags, code=0):
        return self.weir.run(self.save(number), "--until-caught-up", *flags, code=code)

    def copied(self):
        return self.sql("SELECT id, name FROM orders_copy ORDER BY id")


@pytest.fixture
def shop(weir, mysql, src):
    return Shop(weir, mysql, src)


@pytest.mark.parametrize("number", [1, 2, 3, 13, 27])
def test_into_mysql(shop, number):
    shop.run(number)
    assert shop.copied() == COPIED


def test_with_a_variable_for_everything(shop):
    url = f"jdbc:mysql://127.0.0.1:{shop.mysql.port}/{shop.name}"
    ends = [f"-D{end}_url={url} -D{end}_user=root -D{end}_pw=" for end in ("in", "out")]
    shop.run(6, "-p", " ".join([*ends, "-Din_table=orders -Dout_table=orders_copy -Dn=4"]))
    assert shop.copied() == COPIED


def test_text_into_all_columns_of_a_table(shop):
    shop.sql("DROP TABLE orders_copy; CREATE TABLE orders_copy (id INT, name TEXT, n INT)")
    shop.sql("INSERT INTO orders_copy (id) VALUES (9)")
    (shop.weir.folder / "in").mkdir()
    (shop.weir.folder / "in/a.csv").write_text("1,Ann,5\n2,Bob,6\n")
    shop.run(7)
    assert shop.copied() == COPIED


@pytest.mark.parametrize(
    ("number", "lines"),
    [
        (5, ["1", "2"]),
        (8, ["1\t1970-01-01 19:00:00", "2\t1969-12-31 19:00:00"]),
        (9, ["1,Ann", "2,Bob"]),
        (15, ["1\x01Ann", "2\x01Bob"]),
    ],
)
def test_into_files(shop, number, lines):
    if number == 15:
        shop.sql("DROP TABLE orders; RENAME TABLE customers TO orders")
    shop.run(number)
    assert sorted("".join(file.read_text() for file in all_files(shop.weir.folder / "out")).splitlines()) == lines


@pytest.mark.parametrize(("number", "ids"), [(11, [1, 2]), (12, [2]), (14, [1, 2]), (25, [1, 2]), (26, [1, 2])])
def test_onto_the_screen(shop, number, ids):
    assert sorted(row["id"] for row in shop.run(number).rows) == ids


def test_from_the_log(shop):
    shop.run(16), shop.run(17)
    shop.sql("INSERT INTO orders (id, name) VALUES (3, 'Cy')")
    shop.run(16)
    assert shop.copied() == [(3, "Cy")]
    assert [row["after_name"] for row in shop.run(17).rows] == ["Cy"]


@pytest.mark.parametrize("number", [10, 21, 22])
def test_into_postgresql(shop, pg, kafka, number):
    shop.with_postgres(pg)
    shop.with_kafka(kafka, *COPIED)
    target = '"user"' if number == 21 else "orders_copy"
    pg.sql(f"CREATE TABLE orders (id bigint PRIMARY KEY, name text); CREATE TABLE {target} (LIKE orders INCLUDING ALL)")
    pg.sql("INSERT INTO orders VALUES (1, 'Ann'), (2, 'Bob')")
    if number != 22:
        pg.sql(f"INSERT INTO {target} VALUES (1, 'old')")
    shop.run(number)
    assert pg.sql(f"SELECT * FROM {target} ORDER BY id") == COPIED


def test_through_kafka(shop, kafka):
    shop.with_kafka(kafka)
    shop.run(19), shop.run(18)
    assert shop.copied() == COPIED
    assert [json.loads(row["message"])["name"] for row in shop.run(20).rows] == ["Ann", "Bob"]


@pytest.mark.parametrize("number", REFUSED)
def test_what_cannot_run_is_named(shop, number):
    result = shop.run(number, code=None)
    assert result.code in (1, 2) and REFUSED[number] in result.stderr


def test_a_sum_into_a_changelog(shop, kafka):
    shop.with_kafka(kafka)
    shop.addresses[r"'topic' = 'orders'"] = f"'topic' = '{shop.name}'"
    shop.sql(
        "DROP TABLE orders; CREATE TABLE orders (id INT PRIMARY KEY, made DATETIME, total DECIMAL(12,2), paid BOOL)"
    )
    for id_ in (1, 2):
        shop.sql(f"INSERT INTO orders VALUES ({id_}, '2024-05-01 03:00', 1.5, true), (-{id_}, '2024-05-01', 9, false)")
        shop.run(28)
    changes = [json.loads(record.value) for record in kafka.read(shop.name)]
    expected = [("+I", 1.5), ("-U", 1.5), ("+U", 3)]
    assert changes == [{"data": {"d": "2024-05-01", "total": total}, "op": op} for op, total in expected]
