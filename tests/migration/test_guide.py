"""docs/tutorials/migration.md between each two kinds of database, with the accounts that it describes."""

import itertools
import json
import re
import shlex
import shutil
from contextlib import ExitStack, contextmanager

import pytest

from tests.conftest import serve
from tests.migration import rentals
from tests.migration.conftest import KINDS, application, create_rentals, schema_dump
from tests.support.databases import MySQLDatabase, PostgresDatabase
from tests.support.failures import while_running
from tests.support.postgres import LOGICAL, Postgres
from tests.support.services import mysql_server
from tests.support.tools import ROOT

GUIDE = (ROOT / "docs/tutorials/migration.md").read_text()


def grants(title):
    return re.search(rf"\n-- {title}\n(.*?);\n(?:```|SQL)\n", GUIDE, re.DOTALL)[1].split(";\n")


@contextmanager
def new_database(kind, folder, postgres_version):
    """With the URL of the account `sync`."""
    server = (
        mysql_server("mysql", folder, gtids=True) if kind == "mysql" else Postgres(folder, LOGICAL, postgres_version)
    )
    with contextmanager(serve)(server.without_fsync()):
        if kind == "mysql":
            server.sql("CREATE DATABASE shop; CREATE USER sync IDENTIFIED BY 'x', app; GRANT ALL ON shop.* TO app")
            yield MySQLDatabase(server, "shop"), f"mysql://sync:x@127.0.0.1:{server.port}/shop"
        else:
            database = server.create_database("shop")
            database.sql("CREATE USER sync PASSWORD 'x'")
            yield PostgresDatabase(database), database.url("sync:x")


def create_as_application(database):
    """No account but an administrator's may name that as a definer."""
    programs = r"^CREATE (?=FUNCTION|VIEW|TRIGGER|PROCEDURE|EVENT)"
    database.sql(*(re.sub(programs, "CREATE DEFINER = app ", statement) for statement in rentals.MYSQL), *rentals.ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(("old_kind", "new_kind"), list(itertools.product(KINDS, KINDS)))
def test_the_guide(weir, pytestconfig, old_kind, new_kind):
    def host(command, *flags):
        program, *arguments = shlex.split(command)
        assert program == "host"
        return weir.start(*arguments, *flags, env=env, cwd=weir.folder)

    def is_close_behind():
        state = json.loads(host(status, "--json").finish(None).stdout or "{}")
        is_copied = [table["state"] for table in state.get("tables", [])] == ["copied"] * len(rentals.TABLES)
        return is_copied and state["sources"][0]["lag_seconds"] is not None

    commands = re.findall(r"^host .*", GUIDE, re.MULTILINE)
    check, follow, status, dry_run, prepare, verify, cut_over, clean = commands
    with ExitStack() as stack:
        places = [(old_kind, weir.folder / "old"), (new_kind, weir.folder / "new")]
        (old, source), (new, target) = (
            stack.enter_context(new_database(*place, pytestconfig.getoption("postgres"))) for place in places
        )
        (create_as_application if old_kind == "mysql" else create_rentals)(old)
        names = {"mysql": "MySQL", "postgres": "PostgreSQL"}
        old.sql(*grants(f"The old {names[old_kind]}"))
        new.sql(*grants(f"The new {names[new_kind]}"))
        env = {"SOURCE": source, "TARGET": target, "FROM": old_kind, "TO": new_kind}
        env |= {"DATABASE": "public"} if old_kind == "postgres" else {}
        job = shutil.copy(ROOT / "examples/migration.toml", weir.folder / "migration.toml")
        # The tests' servers have certificates of their own authorities.
        for kind, variable in ((old_kind, "SOURCE"), (new_kind, "TARGET")):
            line = f'url = "${{{variable}}}"\n'
            job.write_text(job.read_text().replace(line, line + 'tls = "disabled"\n' * (kind == "postgres")))
        if old_kind == "postgres":
            creation, option = re.search(
                r"run (CREATE PUBLICATION .*), and set (.*)", host(check).finish(2).stderr
            ).groups()
            old.sql(creation)
            job.write_text(job.read_text().replace("mode =", f"{option}\nmode ="))
        host(check).finish()

        with application(old):
            process = host(follow)
            while_running(process, is_close_behind, "the tables are copied")
            assert "FOREIGN KEY" in host(dry_run).finish().stdout
            assert "warning" not in host(prepare).finish().stderr
            host(verify).finish()
        if old_kind == "mysql":
            old.sql("SET GLOBAL super_read_only = ON")
        host(cut_over).finish()
        process.finish()
        host(verify).finish()
        host(clean).finish()

        if old_kind == new_kind:
            assert schema_dump(new) == schema_dump(old)
        new.sql("INSERT INTO film (title) VALUES ('late')")
        assert new.sql("SELECT id FROM film WHERE title = 'late'")[0] > old.sql("SELECT max(id) FROM film")[0]
        assert old_kind == "mysql" or old.database.slots() == []
