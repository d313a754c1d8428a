"""Jobs between two databases of one MySQL server, and exact readings of their tables."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.services import MySQL
from tests.support.weir import Result, Weir

Options = Mapping[str, object] | None


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def numbers(count: int) -> str:
    """A derived table `n` whose column `i` counts from 1."""
    return f"(WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < {count}) SELECT i FROM r) n"


def rejects(result: Result) -> list[dict[str, Any]]:
    files = sorted(Path(result.summary["rejects"]).glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().split("\n") if line]


@contextmanager
def server_setting(mysql: MySQL, name: str, value: object) -> Iterator[None]:
    [(before,)] = mysql.sql(f"SELECT @@GLOBAL.{name}")
    mysql.sql(f"SET GLOBAL {name} = %s", [value])
    try:
        yield
    finally:
        mysql.sql(f"SET GLOBAL {name} = %s", [before])


@dataclass
class Databases:
    """Unless told otherwise, a job copies every table of `src` into `dst`."""

    weir: Weir
    mysql: MySQL
    src: str
    dst: str

    def source(self, statements: str) -> list[tuple[Any, ...]]:
        settings = f"sql_mode = '', time_zone = '+00:00', {self.mysql.RECURSION_LIMIT} = 100000"
        return self.mysql.sql(f"USE {self.src}; SET {settings}; {statements}")

    def target(self, statements: str) -> list[tuple[Any, ...]]:
        return self.mysql.sql(f"CREATE DATABASE IF NOT EXISTS {self.dst}; USE {self.dst}; {statements}")

    def job(self, source: Options = None, sink: Options = None, **keys: Any) -> Path:
        def stage(options: Options, database: str) -> dict[str, object]:
            default = {"connector": "mysql", "url": f"{self.mysql.url}/{database}"}
            return dict(options) if options and "connector" in options else {**default, **(options or {})}

        return self.weir.job(source=stage(source, self.src), sink=stage(sink, self.dst), **{"parallelism": 2, **keys})

    def copy(self, source: Options = None, sink: Options = None, code: int | None = 0, **keys: Any) -> Result:
        return self.weir.run(self.job(source, sink, **keys), code=code)

    def printed(self, source: Options = None, **keys: Any) -> list[dict[str, Any]]:
        return self.copy(source, {"connector": "print"}, **keys).rows

    def refusal(self, source: Options = None, sink: Options = None, **keys: Any) -> str:
        """The message of a job that must not succeed."""
        result = self.copy(source, sink, code=None, **keys)
        assert result.code in (1, 2), f"exit status {result.code}:\n{result.stderr}"
        return result.stderr

    def tables(self, database: str) -> list[str]:
        rows = self.mysql.sql("SELECT TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s", [database])
        return sorted(name for (name,) in rows if name != "_weir_state")

    def stored(self, database: str, table: str) -> Counter[tuple[Any, ...]]:
        """Each value as the bytes that the server holds or prints, so that no client type blurs it."""
        name = f"{quote(database)}.{quote(table)}"

        def exact(column: str, kind: str) -> str:
            if kind.startswith("float"):
                column = f"CAST({column} AS DOUBLE)"
            elif kind.startswith(("enum", "set")):
                column = f"CONCAT(CAST({column} + 0 AS UNSIGNED), ':', {column})"
            return f"CAST({column} AS BINARY)"

        columns = [exact(quote(row[0]), row[1]) for row in self.mysql.sql(f"SHOW COLUMNS FROM {name}")]
        return Counter(self.mysql.sql(f"SELECT {', '.join(columns)} FROM {name}"))

    def assert_copied(self, *tables: str) -> None:
        """Compares these tables, or all."""
        differences = {}
        for table in tables or self.tables(self.src):
            original, copy = self.stored(self.src, table), self.stored(self.dst, table)
            if original != copy:
                differences[table] = {"missing": list(original - copy)[:3], "extra": list(copy - original)[:3]}
        assert not differences, str(differences)[:3000]
