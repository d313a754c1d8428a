"""Apache Spark 3.5 with the Hudi and Iceberg bundles, as one local session."""

import json
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from tests.support.catalog import RestCatalog
from tests.support.kafka import JAVA_SOURCES, QUICK_JVM, write_properties
from tests.support.lakes import hadoop_storage, without_hudi_columns
from tests.support.metastore import Metastore
from tests.support.services import MinIO
from tests.support.tools import java, tool

# Spark's own launcher opens these.
OPENED = (
    *("java.io", "java.lang", "java.lang.invoke", "java.lang.reflect", "java.net", "java.nio", "java.util"),
    *("java.util.concurrent", "java.util.concurrent.atomic", "sun.nio.ch", "sun.nio.cs", "sun.security.action"),
    "sun.util.calendar",
)
# A benchmark should leave the optimising compiler on.
SMALL_JVM = (*QUICK_JVM, "-Xmx2g")
EXTENSIONS = (
    "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
)


class SparkError(Exception):
    """Its text is the chain of causes. A note has the stack trace."""


class Spark:
    """Hudi tables go in the default catalog, which is the `metastore` if there is one, and otherwise in memory.

    Iceberg tables go in `disk`, where disk.a.b is the filesystem table in `warehouse`/a/b, or in `rest`, which is the
    `catalog`. `hudi` names the bundle, as `scripts/install` does. Either version writes Hudi's table version 6.
    With `minio`, locations may be s3:// or s3a:// URLs.
    """

    def __init__(
        self,
        folder: Path,
        hudi: str = "hudi-0.15",
        metastore: Metastore | None = None,
        catalog: RestCatalog | None = None,
        minio: MinIO | None = None,
        settings: Mapping[str, object] | None = None,
        jvm: Sequence[str] = SMALL_JVM,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.warehouse = folder, folder / "iceberg"
        self.process: subprocess.Popen[bytes] | None = None
        # The timeline server would listen on every address.
        self._hudi_options = {"hoodie.embed.timeline.server": "false"}
        if hudi != "hudi-0.15":
            self._hudi_options |= {"hoodie.write.table.version": "6", "hoodie.write.auto.upgrade": "false"}
        write_properties(folder / "hudi-defaults.conf", self._hudi_options)
        logging = {"appender.out.type": "Console", "appender.out.name": "out", "appender.out.target": "SYSTEM_ERR"}
        logging |= {"rootLogger.level": "warn", "rootLogger.appenderRef.out.ref": "out"}
        write_properties(folder / "log4j2.properties", logging)

        properties: dict[str, object] = {
            "java.io.tmpdir": folder,
            "java.net.preferIPv4Stack": "true",
            "file.encoding": "UTF-8",
            "user.timezone": "UTC",
            "log4j2.configurationFile": folder / "log4j2.properties",
            "spark.master": "local[2]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.default.parallelism": 1,
            "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
            "spark.kryo.registrator": "org.apache.spark.HoodieSparkKryoRegistrar",
            "spark.sql.extensions": ",".join(EXTENSIONS),
            "spark.sql.shuffle.partitions": 1,
            "spark.sql.jsonGenerator.ignoreNullFields": "false",
            "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
            "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
            # Hudi's lists can't have null elements otherwise.
            "spark.hadoop.parquet.avro.write-old-list-structure": "false",
            "spark.sql.warehouse.dir": folder / "warehouse",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.hudi.catalog.HoodieCatalog",
            **{f"spark.hadoop.{name}": value for name, value in hadoop_storage(minio).items()},
            **_iceberg_catalog("disk", {"type": "hadoop", "warehouse": str(self.warehouse)}),
        }
        if metastore is not None:
            properties |= {"spark.sql.catalogImplementation": "hive", "spark.hadoop.hive.metastore.uris": metastore.uri}
            properties["spark.hadoop.hive.exec.scratchdir"] = folder / "hive"
        if catalog is not None:
            properties |= _iceberg_catalog("rest", {"type": "rest", "uri": catalog.uri, **catalog.storage})
        self._command = [
            java("java-17"),
            *jvm,
            *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED),
            *(f"-D{name}={value}" for name, value in {**properties, **(settings or {})}.items()),
            *("-cp", f"{tool('spark')}/lib/*:{tool(hudi)}/lib/*"),
            str(JAVA_SOURCES / "spark/Session.java"),
        ]

    def start(self) -> None:
        environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "HUDI_CONF_DIR": str(self.folder),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with (self.folder / "log").open("ab") as log:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self._command, stdin=pipe, stdout=pipe, stderr=log, env=environment, cwd=self.folder
            )
        self.sql("SELECT 1")

    def stop(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            self.process.communicate()
            self.process = None

    def _ask(self, **request: object) -> list[str]:
        assert self.process and self.process.stdin and self.process.stdout, "Spark is not started"
        with suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request).encode() + b"\n")
            self.process.stdin.flush()
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"Spark ended:\n{(self.folder / 'log').read_text()[-3000:]}")
        answer = json.loads(line)
        if trace := answer.get("error"):
            error = SparkError("\n".join(line for line in trace.splitlines() if not line.startswith("\t")))
            error.add_note(trace)
            raise error
        return list(answer["rows"])

    def sql(self, *statements: str) -> list[dict[str, Any]]:
        """The rows of the last statement, as JSON has them: timestamps lose their microseconds."""
        answers = [self._ask(sql=statement) for statement in statements]
        return [json.loads(row, parse_float=Decimal) for row in answers[-1]]

    def save(
        self, query: str, format: str, location: Path | str, options: Mapping[str, object], mode: str = "append"
    ) -> None:
        """Writes the query's rows as a DataFrame, which needs no catalog."""
        self._ask(sql=query, format=format, location=str(location), options=dict(options), mode=mode)

    def table(self, query: str) -> pyarrow.Table:
        """The query's rows with their exact values."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            self.save(query, "parquet", folder, {})
            return pyarrow.parquet.read_table(folder)

    def _load(self, format: str, location: Path | str, options: Mapping[str, object]) -> pyarrow.Table:
        listed = ", ".join(f"{name!r} {str(value)!r}" for name, value in {"path": location, **options}.items())
        self.sql(f"CREATE OR REPLACE TEMPORARY VIEW loaded USING {format} OPTIONS ({listed})")
        return self.table("SELECT * FROM loaded")

    def read_hudi(
        self, location: Path | str, options: Mapping[str, object] | None = None, meta: bool = False
    ) -> pyarrow.Table:
        """The current snapshot, unless Hudi's read `options` say otherwise. `meta` keeps Hudi's own columns."""
        table = self._load("hudi", location, options or {})
        return table if meta else without_hudi_columns(table)

    def write_hudi(
        self, query: str, location: Path | str, operation: str = "upsert", options: Mapping[str, object] | None = None
    ) -> None:
        """An existing table supplies its own name, type, keys and partitions."""
        chosen = {**self._hudi_options, "hoodie.datasource.write.operation": operation, **(options or {})}
        self.save(query, "hudi", location, chosen)

    def read_iceberg(self, location: Path | str) -> pyarrow.Table:
        """The current snapshot of a filesystem table."""
        return self._load("iceberg", location, {})


def _iceberg_catalog(name: str, settings: Mapping[str, str]) -> dict[str, str]:
    prefix = f"spark.sql.catalog.{name}"
    # A cached table would hide another writer's commits.
    settings = {"cache-enabled": "false", **settings}
    return {prefix: "org.apache.iceberg.spark.SparkCatalog"} | {f"{prefix}.{k}": v for k, v in settings.items()}
