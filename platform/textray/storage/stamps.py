"""Telling that a file is unchanged without reading it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from textray.storage import paths
from textray.storage.paths import AnyPath

WORTH_LISTING = 20  # files of one folder; for fewer, a request for each is as quick


class Stamp(NamedTuple):
    """A file's size, and a value that any write to it changes."""

    bytes: int
    modified: str  # its times on a disk, and the service's checksum in a bucket


def of(path: AnyPath) -> Stamp:
    """Return a file's stamp."""
    if isinstance(path, Path):
        status = path.stat()  # `cp -p` keeps the first of these times, but not the second
        return Stamp(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")
    return _from_listing(path.fs.info(path.path), path.protocol)


def in_folder(folder: AnyPath) -> dict[str, Stamp]:
    """Return the stamps of a folder's files, by name. In a bucket that takes one listing."""
    if isinstance(folder, Path):
        files = (folder / name for name in paths.names_in(folder))
        return {file.name: of(file) for file in files if file.is_file()}
    try:
        entries = folder.fs.ls(folder.path, detail=True)
    except FileNotFoundError:
        return {}
    return {
        entry["name"].rpartition("/")[2]: _from_listing(entry, folder.protocol)
        for entry in entries
        if entry["type"] == "file"
    }


def look_again(files: Iterable[AnyPath]) -> None:
    """Drop what the buckets' clients remember of these files, so that `of` tells the present."""
    folders = Counter(file.parent for file in files if not isinstance(file, Path))
    for folder in folders:
        folder.fs.invalidate_cache()
    for folder, count in folders.items():
        if count >= WORTH_LISTING:
            with suppress(FileNotFoundError, PermissionError):  # `of` then asks for each file
                folder.fs.ls(folder.path, detail=True)


def _from_listing(entry: Mapping[str, Any], protocol: str) -> Stamp:
    return Stamp(entry["size"], str(entry[paths.SERVICES[protocol].checksum]))
