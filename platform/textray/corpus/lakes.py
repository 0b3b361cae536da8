"""Tables whose folders keep dead files: Delta is read through its log, and the others are refused.

A file is in such a table if any folder above it is one, so a glob or one partition is safe too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from textray.corpus.files import File
from textray.corpus.formats.delta import EXPORT, LOG, DeltaFile, DeltaLog, folders_above
from textray.corpus.listing import Listing
from textray.errors import require
from textray.storage import paths
from textray.storage.paths import AnyPath

SUFFIXES = (".parquet", ".orc", ".avro")  # of the files that such tables hold
DEAD = "the files that are not live in a Delta table"


@dataclass
class Lakes:
    """Finds the tables that files belong to. Each folder is looked at once."""

    listing: Listing
    _logs: dict[AnyPath, DeltaLog | None] = field(default_factory=dict)

    def separate(self, files: Sequence[File]) -> tuple[list[DeltaFile], list[File]]:
        """Return the live files of Delta tables, and the files that are in no such table."""
        if not any(file.suffix in SUFFIXES for file in files):
            return [], list(files)
        others = []
        tables: dict[AnyPath, tuple[DeltaLog, dict[str, File]]] = {}
        resolved = {folder: folder.resolve() for folder in {file.path.parent for file in files}}
        for file in files:
            folder = resolved[file.path.parent]
            if log := self._log_above(folder, file):
                within = "/".join([*folder.parts[len(log.folder.parts) :], file.path.name])
                tables.setdefault(log.folder, (log, {}))[1][within] = file
            else:
                others.append(file)
        return [live for log, found in tables.values() for live in self._live(log, found)], others

    def _live(self, log: DeltaLog, found: dict[str, File]) -> list[DeltaFile]:
        dead = (file for within, file in found.items() if within not in log.live)
        self.listing.left_out.pass_over(dead, DEAD)
        live = {within: file for within, file in found.items() if within in log.live}

        # Of a whole folder the log has the last word: a file may be newer than the listing.
        top = _location(log.folder, next(iter(found.values()))).rstrip("/")
        for above in sorted({above for within in found for above in folders_above(within)}):
            if folder := self.listing.walked.get(f"{top}/{above}".rstrip("/")):
                for within in log.below[above]:
                    if within not in live:
                        live[within] = _existing(folder.child(within.removeprefix(above)))
        return [log.table(live[within], within) for within in sorted(live)]

    def _log_above(self, folder: AnyPath, file: File) -> DeltaLog | None:
        if folder not in self._logs:
            name = _location(folder, file)
            if self.listing.has(folder, LOG):
                self._logs[folder] = DeltaLog.read(folder, name)
            else:
                self._refuse_others(folder, name)
                is_top = folder.parent == folder
                self._logs[folder] = None if is_top else self._log_above(folder.parent, file)
        return self._logs[folder]

    def _refuse_others(self, folder: AnyPath, name: str) -> None:
        kind = None
        if self.listing.has(folder, ".hoodie"):
            kind = "a Hudi"
        elif self.listing.has(folder, "metadata") and _has_iceberg_metadata(folder):
            kind = "an Iceberg"
        require(
            not kind,
            f"{name} is {kind} table, which textray does not read: its files also hold deleted "
            f"and replaced rows. {EXPORT}",
        )


def _existing(file: File) -> File:
    if not isinstance(file.path, Path):
        file.path.fs.invalidate_cache(file.path.parent.path)
    require(
        file.path.exists(),
        f"{file.name} is missing, though its Delta table's log lists it. "
        "Restore it, or repair the table.",
    )
    return file


def _has_iceberg_metadata(folder: AnyPath) -> bool:
    try:
        names = paths.names_in(folder / "metadata")
    except PermissionError:
        return False
    return any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in names)


def _location(folder: AnyPath, file: File) -> str:
    """Return the location of a folder above a file, through the file's archive if it has one."""
    return File("", folder, unpacked_from=file.unpacked_from).location
