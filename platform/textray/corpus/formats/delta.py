"""Delta tables. Their log says which Parquet files are live, and what the columns are."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.files import File
from textray.corpus.formats.parquet import Parquet
from textray.errors import TextrayError, require, require_extra
from textray.storage import paths
from textray.storage.paths import AnyPath

LOG = "_delta_log"

# The features that leave the live files as plain Parquet. The last two do so until they are used.
HONOURED = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"),
    *("variantType", "variantType-preview", "deletionVectors", "columnMapping"),
}
EXPORT = "Export the table to Parquet, and name that folder."


class DeltaFile(Parquet):
    """A live file. It has its table's columns, including those that were added after it."""

    format = "Delta"

    def _column(self, batch: pa.RecordBatch, column: str) -> pa.Array:
        kind = self.type(column)
        outer, *fields = self._route(column)
        if outer not in batch.schema.names:
            return pa.nulls(len(batch), kind)
        values = batch[outer]
        for name in fields:
            if values.type.get_field_index(name) < 0:
                return pa.nulls(len(batch), kind)
            values = pc.struct_field(values, [name])
        return values if pa.types.is_dictionary(values.type) else values.cast(kind)


@dataclass(frozen=True)
class DeltaLog:
    """The newest version of a Delta table."""

    folder: AnyPath
    schema: pa.Schema  # without the partition columns
    live: dict[str, dict[str, str | None]]  # each file's partition, by its path within the folder

    @classmethod
    def read(cls, folder: AnyPath, name: str) -> Self:
        """Read a table's log, and refuse a table whose live files are not simply its rows."""
        require_extra("delta", f"The Delta table {name}", "deltalake")
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        try:
            with _on_disk(folder) as local:
                table = DeltaTable(local.as_uri())
                protocol = table.protocol()
                metadata = table.metadata()
                unknown = sorted(set(protocol.reader_features or ()) - HONOURED)
                _refuse_if(unknown, name, f"the Delta feature {', '.join(unknown)}")
                mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
                _refuse_if(mapping != "none", name, "column mapping")
                schema = pa.schema(table.schema().to_arrow())
                files = pa.table(table.get_add_actions())
        except (DeltaError, OSError, ValueError) as error:
            cause, _, _ = str(error).partition("\n")
            raise TextrayError(f"The Delta table {name} cannot be read: {cause}") from error

        if "deletion_vector" in files.column_names:
            _refuse_if(files["deletion_vector"].null_count < len(files), name, "deletion vectors")
        names = files["path"].to_pylist()
        is_clone = any(paths.is_uri(path) or path.startswith(("/", "file:")) for path in names)
        _refuse_if(is_clone, name, "files of another table, as a shallow clone does")

        keys = metadata.partition_columns if names else []
        values = {
            key: pc.struct_field(files["partition"], [key]).cast(pa.string()).to_pylist()
            for key in keys
        }
        live = {
            unquote(path): {key: values[key][i] for key in keys} for i, path in enumerate(names)
        }
        return cls(folder, pa.schema([each for each in schema if each.name not in keys]), live)

    @cached_property
    def below(self) -> dict[str, list[str]]:
        """The live files at any depth in each folder, by its path with a slash at the end."""
        below = defaultdict(list)
        for path in self.live:
            for folder in folders_above(path):
                below[folder].append(path)
        return below

    def table(self, file: File, within: str) -> DeltaFile:
        """Return the table of the live file that has this path within the folder."""
        return replace(self._columns, file=file, partition=self.live[within])

    @cached_property
    def _columns(self) -> DeltaFile:
        return DeltaFile.with_schema(File(str(self.folder), self.folder), self.schema)


def folders_above(path: str) -> list[str]:
    """Return `["", "a/", "a/b/"]` for `a/b/c`."""
    return [path[: slash.end()] for slash in re.finditer("^|/", path)]


def _refuse_if(condition: object, table: str, feature: str) -> None:
    require(
        not condition,
        f"The Delta table {table} uses {feature}, which textray does not read. {EXPORT}",
    )


@contextmanager
def _on_disk(folder: AnyPath) -> Iterator[Path]:
    """Give a folder that holds the table's log. From a bucket, that is copied.

    `deltalake` has a bucket client of its own, which would need its own credentials and settings.
    """
    if isinstance(folder, Path):
        yield folder
        return
    log = folder / LOG
    checkpoint = log / "_last_checkpoint"
    first = json.loads(checkpoint.read_bytes())["version"] if checkpoint.exists() else 0
    with tempfile.TemporaryDirectory() as scratch:
        for key in log.fs.find(log.path):
            name = key.removeprefix(f"{log.path}/")
            needed = re.fullmatch(r"(\d{20})\.[\w.-]+|_last_checkpoint|_sidecars/\w[\w.-]*", name)
            if needed and int(needed[1] or first) >= first:
                copy = Path(scratch, LOG, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(log.fs.cat_file(key))
        yield Path(scratch)
