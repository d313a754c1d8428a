"""Iceberg's reference REST catalog on loopback, without a login, over SQLite."""

from pathlib import Path

import pyarrow
import pyiceberg.catalog.rest

from tests.support.kafka import listens
from tests.support.lakes import IcebergReader, iceberg_storage, java_server, read_iceberg
from tests.support.services import MinIO, Service


class RestCatalog(Service):
    """Its warehouse is in its folder, or with `minio` in `bucket`, which must exist. It hands out no credentials."""

    def __init__(self, folder: Path, minio: MinIO | None = None, bucket: str = "warehouse") -> None:
        super().__init__(folder)
        self.uri = f"http://127.0.0.1:{self.port}"
        self.warehouse = (folder / "warehouse").as_uri() if minio is None else f"s3://{bucket}/iceberg"
        self._minio = minio
        files = "hadoop.HadoopFileIO" if minio is None else "aws.s3.S3FileIO"
        # What a Java client needs in order to reach the warehouse.
        self.storage = {"io-impl": f"org.apache.iceberg.{files}", **iceberg_storage(minio)}

    def command(self) -> list[str]:
        # SQLite would refuse a second writer, where a pool of one makes it wait.
        database = {"type": "jdbc", "uri": f"jdbc:sqlite:{self.folder / 'catalog.db'}", "clients": 1}
        settings = {**database, "jdbc.schema-version": "V1", "jdbc.strict-mode": "true", "warehouse": self.warehouse}
        return java_server("catalog/Catalog.java", self.folder, [self.port], {**settings, **self.storage})

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "LC_ALL": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}

    def answers(self) -> bool:
        return listens(self.port)

    def client(self) -> pyiceberg.catalog.rest.RestCatalog:
        return pyiceberg.catalog.rest.RestCatalog("weir", uri=self.uri, **iceberg_storage(self._minio))

    def tables(self, namespace: str) -> list[str]:
        return sorted(name[-1] for name in self.client().list_tables(namespace))

    def metadata(self, table: str) -> str:
        """The current metadata file of NAMESPACE.TABLE."""
        return str(self.client().load_table(table).metadata_location)

    def read(self, table: str, reader: IcebergReader = "pyiceberg") -> pyarrow.Table:
        return read_iceberg(self.metadata(table), self._minio, reader=reader)
