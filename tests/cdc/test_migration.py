"""The commands of docs/migration.md, and what they rely on."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess

import pymysql
import pytest

from tests.cdc.conftest import Followed
from tests.support.failures import while_running
from tests.support.mysql_jobs import numbers
from tests.support.tools import ROOT

SHOP = (
    "CREATE TABLE customers (id INT AUTO_INCREMENT PRIMARY KEY, spent INT NOT NULL DEFAULT 0, KEY (spent)); "
    "CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT, amount INT, "
    "CONSTRAINT buyer FOREIGN KEY (customer) REFERENCES customers (id)); "
    "CREATE TRIGGER count_spending AFTER INSERT ON orders FOR EACH ROW "
    "UPDATE customers SET spent = spent + NEW.amount WHERE id = NEW.customer; "
    "CREATE VIEW large_orders AS SELECT * FROM orders WHERE amount > 50; "
    "CREATE PROCEDURE place_order(buyer INT) INSERT INTO orders (customer, amount) VALUES (buyer, 60); "
    "CREATE EVENT yearly_reset ON SCHEDULE EVERY 1 YEAR STARTS '2037-01-01' DO UPDATE customers SET spent = 0; "
    f"INSERT INTO customers (id) SELECT i FROM {numbers(500)}"
)
NOT_COPIED = ["buyer", "count_spending", "large_orders", "place_order", "yearly_reset"]


@pytest.mark.slow
@pytest.mark.needs("client_programs")
def test_the_guide(weir, new_server):
    old, new = (Followed(weir, new_server(gtids=True), "shop", "shop") for _ in range(2))
    old.mysql.sql("CREATE DATABASE shop")
    # In a script, the server would keep the semicolon as part of the trigger's body.
    for statement in SHOP.split("; "):
        old.source(statement)
    shutil.copy(ROOT / "examples/migration.toml", weir.folder)
    for name, db in (("old", old), ("new", new)):
        (weir.folder / f"{name}.cnf").write_text(f"[client]\nhost=127.0.0.1\nport={db.mysql.port}\nuser=root\n")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/migration.md").read_text(), re.DOTALL)
    check, follow, status, stop_writes, catch_up, *additions = blocks

    def host(command, *flags):
        program, *arguments = shlex.split(command)
        assert program == "host"
        return weir.start(*arguments, *flags, env={"SOURCE": old.mysql.url, "TARGET": new.mysql.url}, cwd=weir.folder)

    def shell(commands):
        env = {"PATH": f"{old.mysql.programs}:{os.environ['PATH']}", "HOME": str(weir.folder)}
        subprocess.run(["bash", "-eo", "pipefail", "-c", commands], cwd=weir.folder, env=env, check=True)

    def is_close_behind():
        state = json.loads(host(status, "--json").finish(None).stdout or "{}")
        is_copied = [table["state"] for table in state.get("tables", [])] == ["copied", "copied"]
        return is_copied and state["sources"][0]["lag_seconds"] is not None

    host(check).finish()
    with old.writers(lambda turn: f"CALL place_order({turn % 500 + 1})"):
        job = host(follow)
        while_running(job, is_close_behind, "the tables are copied")
        assert "behind" in host(status).finish().stdout
    old.source("BEGIN; CALL place_order(1); ROLLBACK")
    shell(stop_writes)
    job.stop(signal.SIGINT, code=0)
    host(catch_up).finish()
    shell("".join(additions))

    for table in ("customers", "orders", "large_orders"):
        assert new.stored("shop", table) == old.stored("shop", table)
    with pytest.raises(pymysql.OperationalError, match="read.only"):
        old.source("CALL place_order(1)")
    # The way back. From here on, both servers answer the application alike.
    old.source("SET GLOBAL read_only = OFF")
    use = "CALL place_order(7); SELECT MAX(orders.id), MAX(spent) FROM orders JOIN customers ON customers.id = 7"
    assert new.source(use) == old.source(use)
    with pytest.raises(pymysql.IntegrityError, match="buyer"):
        new.source("CALL place_order(501)")
    assert [row[1] for row in new.source("SHOW EVENTS")] == ["yearly_reset"]
    assert new.mysql.sql("SHOW TABLES IN weir") == [("_weir_state",)]


def test_check_lists_what_is_not_copied(db):
    db.source(SHOP)
    listed = db.weir.host("check", db.cdc()).stdout
    assert [name for name in NOT_COPIED if name not in listed] == []


@pytest.mark.parametrize("is_made_later", [False, True])
def test_catching_up_carries_the_counters_over(db, is_made_later):
    db.source("CREATE TABLE first (id INT PRIMARY KEY)")
    if is_made_later:
        db.catch_up()
    db.source("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY)")
    for highest in (40, 90):
        # The log holds nothing of this.
        db.source(f"BEGIN; INSERT INTO t VALUES ({highest}); ROLLBACK")
        db.catch_up()
        assert f"AUTO_INCREMENT={highest + 1} " in db.target("SHOW CREATE TABLE t")[0][1]
