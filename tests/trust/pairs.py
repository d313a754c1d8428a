"""Each kind of source and sink, with one table of `id` and `v` that readers other than Weir check."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support import clickhouse, odbc
from tests.support.files import data_files, parse
from tests.support.kafka import Record
from tests.support.lakes import read_hudi, read_iceberg
from tests.support.mysql_jobs import numbers
from tests.support.postgres import PASSWORD, Database
from tests.support.pulsar import Message
from tests.support.weir import Result, Weir
from tests.trust.servers import Servers

STORES = ["clickhouse", "hbase", "odbc", "hive"]
SOURCES = ["mysql", "mysql-cdc", "postgres", "kafka", "pulsar", "files", "hudi", "iceberg", "postgres-cdc", *STORES]
SINKS = ["mysql", "postgres", "kafka", "pulsar", "files", "hudi", "iceberg", *STORES]
KEYED_SINKS = ["mysql", "postgres", "hudi", "iceberg", "clickhouse", "hbase", "odbc"]
# The connectors that are not named for their server.
SERVER_OF = {"odbc": "postgres", "hive": "metastore"}
COLUMNS = {"id": "int64", "v": "text"}
Stage = dict[str, object]
Row = tuple[int, str]


@dataclass
class Pair:
    """`name` is that of its databases, topics and bucket. Files and checkpoints are on S3, or else in its folder."""

    servers: Servers
    weir: Weir
    name: str
    source: str
    sink: str
    on_s3: bool
    size: int
    sink_options: Stage = field(default_factory=dict)

    @property
    def services(self) -> list[str]:
        connectors = {self.source.removesuffix("-cdc"), self.sink} - {"files", "hudi", "iceberg"}
        kinds = {SERVER_OF.get(connector, connector) for connector in connectors}
        return sorted(kinds | ({"minio"} if self.on_s3 else set()))

    @property
    def is_endless(self) -> bool:
        return self.is_live or self.source in ("kafka", "pulsar")

    @property
    def is_live(self) -> bool:
        return self.source.endswith("-cdc")

    @property
    def may_repeat(self) -> bool:
        """Kafka's exactly-once delivery would stop at the first fault of a copy that can't resume."""
        return self.sink == "pulsar" or (self.sink == "kafka" and self.source in ("clickhouse", "odbc"))

    def source_sql(self, statements: str) -> list[tuple[Any, ...]]:
        if self.source == "postgres-cdc":
            return self.postgres().sql(statements)
        return self.servers.mysql.sql(f"USE {self.name}; {statements}")

    def place(self, folder: str) -> Stage:
        if not self.on_s3:
            return {"url": str(self.weir.folder / folder)}
        client = {**self.servers.minio.client, "endpoint": f"http://{self.servers.address('minio')}"}
        return {"url": f"s3://{self.name}/{folder}", "client": client}

    def _stage(self, kind: str, folder: str) -> Stage:
        match kind:
            case "mysql":
                return {"connector": kind, "url": f"mysql://root@{self.servers.address(kind)}/{self.name}"}
            case "postgres":
                url = f"postgres://weir:{PASSWORD}@{self.servers.address(kind)}/{self.name}"
                return {"connector": kind, "url": url, "tls": "disabled"}
            case "kafka" | "pulsar":
                return {"connector": kind, "url": f"{kind}://{self.servers.address(kind)}"}
            case "clickhouse":
                url = f"http://default:{clickhouse.PASSWORD}@{self.servers.address(kind)}"
                return {"connector": kind, "url": url}
            case "hbase":
                return self.servers.hbase.stage(url=f"hbase://{self.servers.address(kind)}")
            case "odbc":
                self.weir.environment |= odbc.environment()
                url = f"odbc://weir:{PASSWORD}@{self.servers.address('postgres')}/{self.name}"
                return odbc.of_postgres(self.postgres()).stage(url=url)
            case "hive":
                endpoints = {"metastore": {"url": f"thrift://{self.servers.address('metastore')}"}}
                return {"connector": kind, **self.place(folder), "endpoints": endpoints}
        return {"connector": kind, **self.place(folder)}

    def _table(self, kind: str, folder: str) -> str:
        """That of a store, each of which has a database for each end."""
        return f"{self.name}_{folder}{':' if kind == 'hbase' else '.'}t"

    def _source(self) -> Stage:
        stage = self._stage(self.source.removesuffix("-cdc"), "in")
        match self.source:
            case "mysql" | "mysql-cdc":
                return {**stage, "tables": [f"{self.name}.t"], "mode": "cdc" if self.is_endless else None}
            case "postgres" | "postgres-cdc":
                return {**stage, "tables": ["public.t"], "mode": "cdc" if self.is_endless else None}
            case "kafka" | "pulsar":
                return {**stage, "topics": [f"{self.name}-in"], "columns": COLUMNS}
            case "hbase":
                columns = {"columns": COLUMNS, "family": "cf", "row_key": "id"}
                return {**stage, "table": self._table("hbase", "in"), **columns}
            case kind if kind in STORES:
                return {**stage, "tables": [self._table(kind, "in")]}
        return stage

    def _store_sink(self, kind: str, folder: str) -> Stage:
        return {
            "table": self._table(kind, folder),
            **{"hbase": {"row_key": "id"}, "hive": {"format": "parquet"}}.get(kind, {}),
        }

    def _sink(self) -> Stage:
        delivery = "at-least-once" if self.may_repeat else "exactly-once"
        more: dict[str, Stage] = {
            "mysql": {"table": f"{self.name}.copy"},
            "postgres": {"table": "public.copy"},
            "kafka": {"topic": f"{self.name}-out", "format": "json", "delivery": delivery},
            "pulsar": {"topic": f"{self.name}-out", "format": "json"},
            "hudi": {"table_type": "merge-on-read" if self.on_s3 else "copy-on-write"},
            **{kind: self._store_sink(kind, "out") for kind in STORES},
        }
        return {**self._stage(self.sink, "out"), **more.get(self.sink, {}), **self.sink_options}

    def job(self, rate: int | None = None, parallelism: int = 2) -> Path:
        return self.weir.job(
            source=self._source(),
            route={"from": "*", "to": "shop.copy"},
            sink=self._sink(),
            checkpoint={**self.place("state"), "interval": "100ms"},
            throttle=rate and {"rows_per_second": rate},
            parallelism=parallelism,
        )

    def rows(self) -> list[Row]:
        return [(number, f"v{number}") for number in range(1, self.size + 1)]

    def postgres(self) -> Database:
        return Database(self.servers.postgres, self.name)

    def prepare(self, writes_files: bool = True) -> None:
        """Fills the source, alike each time."""
        servers = self.servers
        for name in self.services:
            match name:
                case "minio":
                    servers.minio.s3.create_bucket(Bucket=self.name)
                case "mysql":
                    servers.mysql.sql(f"CREATE DATABASE {self.name}")
                case "postgres":
                    servers.postgres.create_database(self.name)
                case "kafka" | "pulsar":
                    for end in ("in", "out"):
                        (servers.kafka if name == "kafka" else servers.pulsar).create_topic(f"{self.name}-{end}", 2)
        table = "CREATE TABLE t (id BIGINT PRIMARY KEY, v VARCHAR(20))"
        messages = [json.dumps({"id": key, "v": value}).encode() for key, value in self.rows()]
        match self.source:
            case "mysql" | "mysql-cdc":
                fill = f"INSERT INTO t SELECT i, CONCAT('v', i) FROM {numbers(self.size)}"
                servers.mysql.sql(f"USE {self.name}; SET cte_max_recursion_depth = {self.size}; {table}; {fill}")
            case "postgres" | "postgres-cdc":
                self.postgres().sql(f"{table}; INSERT INTO t SELECT i, 'v' || i FROM generate_series(1, {self.size}) i")
            case "kafka":
                # A stored checkpoint needs each row where it was, and the client would choose at random.
                records = [Record(one, partition=2 * index // self.size) for index, one in enumerate(messages)]
                servers.kafka.produce(f"{self.name}-in", records)
            case "pulsar":
                for part in (0, 1):
                    servers.pulsar.produce(f"{self.name}-in", [Message(one) for one in messages[part::2]], part, 20)
            case _ if writes_files:
                self._write_files(messages)

    def _write_files(self, lines: list[bytes]) -> None:
        (self.weir.folder / "seed").mkdir()
        for part in range(4):
            (self.weir.folder / f"seed/{part}.jsonl").write_bytes(b"\n".join(lines[part::4]))
        source = {"connector": "files", "url": "seed", "table": "shop.t"}
        sink = {**self._stage(self.source, "in"), **({"format": "csv", "folder": ""} if self.source == "files" else {})}
        sink |= self._store_sink(self.source, "in") if self.source in STORES else {}
        self.weir.run(self.weir.job("seed.toml", source=source, sink=sink))

    def change(self, rng: random.Random) -> None:
        """Writes to a source that is followed. A sink that only adds rows would hold each version, so it gets none."""
        if self.is_live and self.sink in KEYED_SINKS:
            for _ in range(10):
                key, value = rng.randrange(self.size + 50), rng.randrange(10**6)
                writes = [
                    f"DELETE FROM t WHERE id = {key}; INSERT INTO t VALUES ({key}, 'r{value}')",
                    f"UPDATE t SET v = 'u{value}' WHERE id BETWEEN {key} AND {key + 3}",
                    f"DELETE FROM t WHERE id = {value}; UPDATE t SET id = {value} WHERE id = {key}",
                    f"DELETE FROM t WHERE id = {key}",
                ]
                self.source_sql(rng.choice(writes))

    def _files(self, prefix: str = "out/shop/") -> list[dict[str, Any]]:
        if not self.on_s3:
            found = data_files(self.weir.folder / "out")
            return [row for path in found for row in parse(path.name, path.read_bytes())]
        minio = self.servers.minio
        return [row for key in minio.keys(self.name, prefix) for row in parse(key, minio.read(self.name, key))]

    def landed(self) -> list[Row]:
        servers, topic = self.servers, f"{self.name}-out"
        match self.sink:
            case "mysql":
                return servers.mysql.sql(f"SELECT id, v FROM {self.name}.copy")
            case "postgres":
                return self.postgres().sql("SELECT id, v FROM copy")
            case "kafka":
                servers.kafka.await_markers(topic)
                rows = [json.loads(record.value or b"") for record in servers.kafka.read(topic)]
            case "pulsar":
                rows = [json.loads(message.value or b"") for message in servers.pulsar.read(topic)]
            case "files":
                rows = self._files()
            case "hive":
                rows = self._files(f"out/{self.name}_out")
            case "clickhouse":
                table = self._table(self.sink, "out")
                final = "FINAL" if b"Replacing" in servers.clickhouse.run(f"SHOW CREATE TABLE {table}") else ""
                return servers.clickhouse.rows(f"SELECT id, v FROM {table} {final}")
            case "hbase":
                stored = servers.hbase.rows(self._table(self.sink, "out"))
                return [(int(key), cells["cf:v"].decode()) for key, cells in stored.items()]
            case "odbc":
                return self.postgres().sql(f"SELECT id, v FROM {self._table(self.sink, 'out')}")
            case _:
                location, minio = f"{self.place('out')['url']}/shop/copy", servers.minio if self.on_s3 else None
                rows = (read_hudi if self.sink == "hudi" else read_iceberg)(location, minio).to_pylist()
        return [(row["id"], row["v"]) for row in rows]

    def finish(self) -> Result:
        return self.weir.run(self.job(), *(["--until-caught-up"] if self.is_endless else []))

    def check(self, earlier: list[Row] | None = None) -> None:
        expected = Counter(self.source_sql("SELECT id, v FROM t") if self.is_live else self.rows())
        landed = self.landed() + (earlier or [])
        found = Counter(set(landed) if self.may_repeat else landed)
        lost, extra = expected - found, found - expected
        assert not lost and not extra, (
            f"{lost.total()} lost: {list(lost)[:3]}, {extra.total()} extra: {list(extra)[:3]}"
        )
