"""Readers of Hudi and Iceberg tables that are independent of Weir and need no JVM, and what the lake's servers share.

A location is a folder, or an s3:// URL on the given MinIO.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import hudi
import pyarrow
import pyarrow.ipc
import pyiceberg.io
import pyiceberg.table

from tests.support.kafka import JAVA_SOURCES, QUICK_JVM
from tests.support.services import MinIO
from tests.support.tools import java, tool

IcebergReader = Literal["pyiceberg", "duckdb"]

REGION = "us-east-1"
# The Iceberg extension is packaged only for an older DuckDB than the tests' own, so that one runs in a process apart.
DUCKDB_PROGRAM = """
import sys, duckdb, pyarrow.ipc
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
rows = connection.execute(sys.stdin.read()).to_arrow_table()
with pyarrow.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
    stream.write_table(rows)
"""


def java_server(
    source: str, folder: Path, arguments: Sequence[object], settings: Mapping[str, object], jvm: Sequence[str] = ()
) -> list[str]:
    """The command that runs TOOL/PROGRAM.java with that tool's jars. The settings follow as NAME=VALUE."""
    jars = tool(Path(source).parent.name) / "lib/*"
    options = [f"-Djava.io.tmpdir={folder}", "-Djava.net.preferIPv4Stack=true", *jvm]
    options += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", str(jars)]
    pairs = (f"{name}={value}" for name, value in settings.items())
    return [java(), *QUICK_JVM, *options, str(JAVA_SOURCES / source), *map(str, arguments), *pairs]


def _url(location: Path | str, minio: MinIO | None) -> str:
    url = str(location).rstrip("/")
    if "://" in url and not url.startswith("file://") and minio is None:
        raise ValueError(f"{url} is not on disk, so it needs a MinIO")
    return url


def without_hudi_columns(table: pyarrow.Table) -> pyarrow.Table:
    return table.drop_columns([name for name in table.column_names if name.startswith("_hoodie_")])


def hudi_table(location: Path | str, minio: MinIO | None = None) -> hudi.HudiTable:
    """hudi-rs's view of the table as it is now, with its timeline and its file slices."""
    options = {}
    if minio is not None:
        options = {f"aws_{name}": value for name, value in minio.client.items()}
        options |= {"aws_region": REGION, "aws_allow_http": "true"}
    return hudi.HudiTable(_url(location, minio), options)


def read_hudi(
    location: Path | str, minio: MinIO | None = None, *, meta: bool = False, read_optimized: bool = False
) -> pyarrow.Table:
    """The current snapshot, by hudi-rs. `meta` keeps Hudi's own columns, and `read_optimized` leaves logs out."""
    table = hudi_table(location, minio)
    options = hudi.HudiReadOptions().with_hudi_option(
        "hoodie.read.use.read_optimized.mode", str(read_optimized).lower()
    )
    parts = [pyarrow.Table.from_batches([batch]) for batch in table.read(options)]
    # Each file slice comes with the columns that it was written with.
    parts = parts or [table.get_schema_with_meta_fields().empty_table()]
    rows = pyarrow.concat_tables(parts, promote_options="permissive")
    return rows if meta else without_hudi_columns(rows)


def hadoop_storage(minio: MinIO | None) -> dict[str, str]:
    """Hadoop's settings for s3:// and s3a://. Without a MinIO, such a URL fails before any request is made."""
    if minio is None:
        return {"fs.s3a.impl": "NoMinioWasGiven"}
    return {
        "fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "fs.s3a.access.key": minio.ACCESS_KEY,
        "fs.s3a.secret.key": minio.SECRET_KEY,
        "fs.s3a.endpoint": minio.endpoint,
        "fs.s3a.endpoint.region": REGION,
        "fs.s3a.path.style.access": "true",
        "fs.s3a.fast.upload.buffer": "array",
    }


def iceberg_storage(minio: MinIO | None) -> dict[str, str]:
    """The properties that pyiceberg and Iceberg's Java library both take."""
    if minio is None:
        return {}
    return {
        "s3.endpoint": minio.endpoint,
        "s3.access-key-id": minio.ACCESS_KEY,
        "s3.secret-access-key": minio.SECRET_KEY,
        "s3.path-style-access": "true",
        "s3.region": REGION,
        "client.region": REGION,
    }


def iceberg_metadata(location: Path | str, minio: MinIO | None = None) -> str:
    """A filesystem table's current metadata file. A location that is a metadata file stands for itself.

    The version hint may lag behind a commit, so this looks beyond it, as Iceberg's Java library does.
    """
    url = _url(location, minio)
    if url.endswith(".metadata.json"):
        return url
    files = pyiceberg.io.load_file_io(iceberg_storage(minio), url)
    version, hint = 1, files.new_input(f"{url}/metadata/version-hint.text")
    if hint.exists():
        with hint.open() as stream:
            version = int(stream.read())
    while files.new_input(f"{url}/metadata/v{version + 1}.metadata.json").exists():
        version += 1
    return f"{url}/metadata/v{version}.metadata.json"


def iceberg_table(location: Path | str, minio: MinIO | None = None) -> pyiceberg.table.Table:
    """pyiceberg's view of the table as it is now, with its snapshots, manifests and statistics."""
    return pyiceberg.table.StaticTable.from_metadata(iceberg_metadata(location, minio), iceberg_storage(minio))


def read_iceberg(
    location: Path | str, minio: MinIO | None = None, *, reader: IcebergReader = "pyiceberg"
) -> pyarrow.Table:
    """The current snapshot of a filesystem table, or of a metadata file."""
    if reader == "pyiceberg":
        return iceberg_table(location, minio).scan().to_arrow()
    return duckdb_iceberg(f"FROM iceberg_scan({_quoted(iceberg_metadata(location, minio))})", minio)


def duckdb_iceberg(query: str, minio: MinIO | None = None) -> pyarrow.Table:
    """Runs a query in a DuckDB that has `iceberg_scan`. DuckDB checks the extensions' signatures as it loads them."""
    home = tool("duckdb-iceberg")
    files = [next(home.glob(f"duckdb_extension_{name}/*/*/{name}.*")) for name in ("httpfs", "avro", "iceberg")]
    statements = [*(f"LOAD {_quoted(file)}" for file in files), "SET TimeZone = 'UTC'"]
    if minio is not None:
        statements.append(
            f"CREATE SECRET (TYPE s3, ENDPOINT '127.0.0.1:{minio.port}', KEY_ID '{minio.ACCESS_KEY}', "
            f"SECRET '{minio.SECRET_KEY}', REGION '{REGION}', URL_STYLE 'path', USE_SSL false)"
        )
    done = subprocess.run(
        [sys.executable, "-c", DUCKDB_PROGRAM],
        input=";".join([*statements, query]).encode(),
        capture_output=True,
        env={"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(home)},
        timeout=600,
    )
    if done.returncode != 0:
        raise RuntimeError(f"DuckDB failed:\n{done.stderr.decode()[-3000:]}")
    return pyarrow.ipc.open_stream(done.stdout).read_all()


def _quoted(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"
