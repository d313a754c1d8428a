import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import fastavro
import hudi
import pytest
from pymysql.cursors import DictCursor

from tests.cdc.conftest import Followed
from tests.support.failures import script
from tests.support.files import PRINT, tree
from tests.support.lakes import hudi_table, iceberg_table, read_hudi, read_iceberg, without_hudi_columns
from tests.support.services import MinIO, wait_until
from tests.support.weir import Weir

HUDI = ["copy-on-write", "merge-on-read"]
KINDS = [*HUDI, "iceberg"]
COLUMNS = {"id": "int64", "v": "text"}
REGIONS = {"id": "int64", "region": "text", "v": "text"}


def only(*kinds):
    return pytest.mark.parametrize("kind", kinds)


def bag(rows):
    """Rows in no order. A NULL is left out, since a Hudi file lacks the columns that were added after it."""
    return Counter(frozenset((name, value) for name, value in row.items() if value is not None) for row in rows)


def assert_same(found, expected):
    found, expected = bag(found), bag(expected)
    missing, extra = ([dict(row) for row in rows.elements()] for rows in (expected - found, found - expected))
    assert not missing and not extra, f"{len(missing)} missing: {missing[:4]}\n{len(extra)} extra: {extra[:4]}"


def refusal(result):
    """The message of a job that must stop, and do so in good order."""
    assert result.code in (1, 2), f"exit status {result.code}:\n{result.stderr}"
    assert not any(sign in result.stderr for sign in ("panicked", "wasm backtrace", "crashed")), result.stderr
    return result.stderr


def put(*row):
    return ("insert", *row)


def delete(*row):
    return ("delete", *row)


def checkpoints(*groups, columns=COLUMNS, **options):
    """A source of changes to shop.t, with a checkpoint for each group. A definition forces that, even the same one."""

    def step(group):
        return {"columns": columns, "rows": [dict(zip(["_op", *columns], row, strict=True)) for row in group]}

    return script([step(group) for group in groups], columns=columns, **options)


@dataclass
class Lake:
    """Tables of one kind, as the independent readers see them."""

    kind: str
    weir: Weir
    url: str
    minio: MinIO | None = None

    @property
    def is_hudi(self):
        return self.kind in HUDI

    def source(self, **options):
        client = self.minio and self.minio.client
        return {"connector": "hudi" if self.is_hudi else "iceberg", "url": self.url, "client": client, **options}

    def sink(self, **options):
        return self.source(table_type=self.kind if self.is_hudi else None, **options)

    def job(self, source, file="job.toml", errors=None, **options):
        sink = self.sink(**{"existing": "append", **options})
        return self.weir.job(file, source=source, sink=sink, errors=errors, parallelism=2)

    def load(self, source, code=0, **options):
        """A job with no past, so all that it knows of the table comes from the table."""
        return self.weir.run(self.job(source, **options), "--fresh", code=code)

    def printed(self, code=0, **options):
        job = self.weir.job("read.toml", source=self.source(**options), sink=PRINT)
        return self.weir.run(job, "--fresh", code=code)

    def location(self, table="shop.t"):
        return f"{self.url}/{table.replace('.', '/')}"

    def folder(self, table="shop.t"):
        return Path(self.location(table))

    def files(self, table="shop.t"):
        return tree(self.folder(table))

    def open(self, table="shop.t"):
        return (hudi_table if self.is_hudi else iceberg_table)(self.location(table), self.minio)

    def read(self, table="shop.t", **options):
        return (read_hudi if self.is_hudi else read_iceberg)(self.location(table), self.minio, **options)

    def rows(self, table="shop.t"):
        return self.read(table).to_pylist()

    def schema(self, table="shop.t"):
        return self.open(table).get_schema() if self.is_hudi else self.open(table).schema().as_arrow()

    def values(self, table="shop.t"):
        names = self.schema(table).names
        rows = (tuple(row.get(name) for name in names) for row in self.rows(table))
        return sorted(rows, key=lambda row: [(value is not None, value) for value in row])

    def assert_holds(self, rows, table="shop.t"):
        """Asks every reader of this kind."""
        assert_same(self.rows(table), rows)
        if not self.is_hudi:
            assert_same(self.read(table, reader="duckdb").to_pylist(), rows)

    def commits(self, table="shop.t"):
        """Their ids, from the oldest that is kept."""
        if not self.is_hudi:
            snapshots = sorted(self.open(table).snapshots(), key=lambda snapshot: snapshot.sequence_number)
            return [snapshot.snapshot_id for snapshot in snapshots]
        return [file.stem for file in self.instants(table)]

    def instants(self, table="shop.t"):
        return sorted(self.folder(table).glob(".hoodie/[0-9]*commit"))

    def rows_at(self, commit, table="shop.t"):
        if not self.is_hudi:
            return self.open(table).scan(snapshot_id=commit).to_arrow().to_pylist()
        batches = self.open(table).read(hudi.HudiReadOptions().with_as_of_timestamp(commit))
        return [row for batch in batches for row in without_hudi_columns(batch).to_pylist()]

    def live_files(self, table="shop.t"):
        """What a query of the whole table opens, with logs and delete files."""
        if self.is_hudi:
            slices = self.open(table).get_file_slices()
            names = (
                name for one in slices for name in (one.base_file_relative_path(), *one.log_files_relative_paths())
            )
            return sorted(self.folder(table) / name for name in names)
        tasks = self.open(table).scan().plan_files()
        files = {file.file_path for task in tasks for file in (task.file, *task.delete_files)}
        return sorted(Path(file.removeprefix("file://")) for file in files)


def edit_json(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def rewrite_manifest(table, members):
    """Sets these members, which may be new, in each entry of the table's one manifest of deletes."""
    [manifest] = [one for one in table.current_snapshot().manifests(table.io) if one.content == 1]
    file = Path(manifest.manifest_path.removeprefix("file://"))
    with file.open("rb") as stream:
        reader = fastavro.reader(stream)
        entries, schema = list(reader), json.loads(reader.metadata["avro.schema"])
    fields = schema["fields"][-1]["type"]["fields"]
    new = members.keys() - {field["name"] for field in fields}
    fields += [{"name": name, "type": "string" if isinstance(members[name], str) else "long"} for name in new]
    for entry in entries:
        entry["data_file"] |= members
    with file.open("wb") as stream:
        fastavro.writer(stream, schema, entries)


def start_frozen(weir, job, point, *flags):
    """None if the job ends without coming to the point."""
    process = weir.start("run", job, *flags, env={"WEIR_FAILPOINT": f"{point}:stop"})
    states = os.WSTOPPED | os.WNOHANG | os.WNOWAIT | os.WEXITED
    wait_until(lambda: os.waitid(os.P_PID, process.popen.pid, states), f"the job is at {point}")
    if process.popen.poll() is None:
        return process
    process.finish()
    return None


def set_property(lake, name, value):
    file = lake.folder() / ".hoodie/hoodie.properties"
    lines = [line for line in file.read_text().splitlines() if not line.startswith(f"{name}=")]
    file.write_text("\n".join([*lines, f"{name}={value}", ""]))


class Source(Followed):
    def rows(self, table):
        with self.mysql.connect(database=self.src, cursorclass=DictCursor) as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {table}")
            return list(cursor.fetchall())

    def assert_in(self, lake, *tables):
        for table in tables:
            assert_same(lake.rows(f"{self.src}.{table}"), self.rows(table))
            names = [row[0] for row in self.columns(self.src, table)]
            assert sorted(lake.schema(f"{self.src}.{table}").names) == sorted(names)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def lake(kind, weir):
    return Lake(kind, weir, str(weir.folder / "lake"))


@pytest.fixture
def s3_lake(kind, weir, minio, bucket):
    return Lake(kind, weir, f"s3://{bucket}/lake", minio)


@pytest.fixture
def db(weir, mysql, src, dst):
    return Source(weir, mysql, src, dst)
