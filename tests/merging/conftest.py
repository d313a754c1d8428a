from dataclasses import dataclass

import pytest

from tests.cdc.conftest import Followed
from tests.lakes.conftest import KINDS, Lake
from tests.support.files import files, stored
from tests.support.postgres import Database

TARGETS = ["mysql", "postgres", *KINDS, "files"]


@dataclass
class Target:
    """One sink, with the table `dst.t` as an independent reader sees it."""

    kind: str
    db: Followed
    pg: Database | None

    @property
    def lake(self):
        return Lake(self.kind, self.db.weir, str(self.db.weir.folder / "lake"))

    def sink(self, **options):
        match self.kind:
            case "mysql":
                return {"connector": "mysql", "url": f"{self.db.mysql.url}/{self.db.dst}", **options}
            case "postgres":
                return self.pg.stage(**options)
            case "files":
                return files("out", format="json", **options)
        return self.lake.sink(**options)

    def route(self, tables, **keys):
        return [{"from": f"{self.db.src}.{tables}", "to": f"{self.db.dst}.t", **keys}]

    def rows(self, key="id", value="v"):
        """Sorted pairs. Files of changes are played through in the order of their names."""
        if self.kind == "mysql":
            pairs = self.db.target(f"SELECT {key}, {value} FROM t")
        elif self.kind == "postgres":
            pairs = self.pg.sql(f"SELECT {key}, {value} FROM t")
        elif self.kind == "files":
            held = {}
            for row in stored(self.db.weir.folder / "out" / self.db.dst / "t"):
                held.pop(row[key], None)
                if row.get("_op") not in ("delete", "update-before"):
                    held[row[key]] = row[value]
            pairs = held.items()
        else:
            pairs = [(row[key], row[value]) for row in self.lake.rows(f"{self.db.dst}.t")]
        return sorted(pairs, key=lambda pair: (pair[0] is not None, pair[0]))


@pytest.fixture
def db(weir, mysql, src, dst):
    return Followed(weir, mysql, src, dst)


@pytest.fixture(params=TARGETS)
def target(request, db):
    return Target(request.param, db, request.getfixturevalue("pg") if request.param == "postgres" else None)
