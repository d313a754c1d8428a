"""pyiceberg as a writer of tables that have no catalog."""

import os
import uuid
from pathlib import Path

from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from tests.support.lakes import iceberg_metadata


class Folder(NoopCatalog):
    """Commits as Iceberg's Java library does: by creating the next version's file, which only one writer can."""

    def __init__(self, folder):
        super().__init__("folder")
        self.folder, self.io = folder, load_file_io({}, str(folder))

    def create(self, schema, spec=UNPARTITIONED_PARTITION_SPEC, properties=None):
        (self.folder / "metadata").mkdir(parents=True)
        schema = self._convert_schema_if_needed(schema)
        self._store(1, new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, str(self.folder), properties or {}))
        return self.load_table()

    def load_table(self, identifier=("shop", "t")):
        file = iceberg_metadata(self.folder)
        return Table(identifier, FromInputFile.table_metadata(self.io.new_input(file)), file, self.io, self)

    def commit_table(self, table, requirements, updates):
        current = self.load_table()
        for requirement in requirements:
            requirement.validate(current.metadata)
        metadata = update_table_metadata(current.metadata, updates, metadata_location=current.metadata_location)
        version = int(Path(current.metadata_location).name.split(".")[0][1:]) + 1
        return CommitTableResponse(metadata=metadata, metadata_location=str(self._store(version, metadata)))

    def _store(self, version, metadata):
        file, unfinished = self.folder / f"metadata/v{version}.metadata.json", self.folder / f".{uuid.uuid4()}"
        unfinished.write_text(metadata.model_dump_json())
        try:
            os.link(unfinished, file)
        except FileExistsError as error:
            raise CommitFailedException(f"{file} exists") from error
        finally:
            unfinished.unlink()
        unfinished.write_text(str(version))
        unfinished.rename(self.folder / "metadata/version-hint.text")
        return file
