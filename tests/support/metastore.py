"""A Hive 3 metastore on loopback: unframed binary Thrift without a login, over Derby."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hive_metastore import ThriftHiveMetastore
from hive_metastore.ttypes import GetTableRequest
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport

from tests.support.kafka import PATIENCE, listens
from tests.support.lakes import hadoop_storage, java_server
from tests.support.services import MinIO, Service


class Metastore(Service):
    """It visits the locations of new tables and partitions, so those on S3 need `minio`."""

    def __init__(self, folder: Path, minio: MinIO | None = None, settings: Mapping[str, object] | None = None) -> None:
        super().__init__(folder)
        self.uri = f"thrift://127.0.0.1:{self.port}"
        self._settings = {
            "javax.jdo.option.ConnectionURL": f"jdbc:derby:{folder / 'data'};create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "metastore.schema.verification": "false",
            "metastore.warehouse.dir": (folder / "warehouse").as_uri(),
            # The defaults of these two name classes of Hive's query engine.
            "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
            "metastore.expression.proxy": "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy",
            **hadoop_storage(minio),
            **(settings or {}),
        }

    def command(self) -> list[str]:
        derby = [f"-Dderby.system.home={self.folder}"]
        return java_server("metastore/Server.java", self.folder, [self.port], self._settings, derby)

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "LC_ALL": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}

    def answers(self) -> bool:
        return listens(self.port)

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Hive's whole Thrift interface. Its structures are in `hive_metastore.ttypes`, which pyiceberg brings."""
        socket = TSocket("127.0.0.1", self.port)
        socket.setTimeout(PATIENCE * 1000)
        with closing(TBufferedTransport(socket)) as transport:
            transport.open()
            yield ThriftHiveMetastore.Client(TBinaryProtocol(transport))

    def databases(self) -> list[str]:
        with self.client() as client:
            return sorted(client.get_all_databases())

    def tables(self, database: str) -> list[str]:
        with self.client() as client:
            return sorted(client.get_all_tables(database))

    def table(self, database: str, table: str) -> Any:
        """Thrift's structure, with `tableType`, `parameters`, `sd.location`, `sd.inputFormat` and `sd.serdeInfo`."""
        with self.client() as client:
            return client.get_table_req(GetTableRequest(dbName=database, tblName=table)).table

    def columns(self, database: str, table: str) -> list[tuple[str, str]]:
        """Names and types, without the partition columns."""
        return [(column.name, column.type) for column in self.table(database, table).sd.cols]

    def partition_columns(self, database: str, table: str) -> list[tuple[str, str]]:
        return [(column.name, column.type) for column in self.table(database, table).partitionKeys]

    def partitions(self, database: str, table: str) -> dict[tuple[str, ...], str]:
        """Each partition's location, by its values."""
        with self.client() as client:
            return {tuple(part.values): part.sd.location for part in client.get_partitions(database, table, -1)}
