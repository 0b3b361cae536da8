"""Hive's `key=value` folders, as columns."""

import os
import re
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from textray.corpus.files import File

NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"(\w[^=]*)=([^=]*)")  # Hive escapes any other `=`


def partition_of(file: File) -> dict[str, str | None]:
    """Return the columns that the folders above a file give it, outermost first.

    Every folder of its absolute path counts. So a file has the same columns whether DATA names
    the table, one partition, a glob or the file itself.
    """
    return dict(_columns(_as_reached(file).rpartition("/")[0]))


def value_of(folder_name: str) -> str | None:
    """Return the value of a `key=value` folder, or the whole name of any other."""
    return next((value for _, value in _columns(folder_name)), folder_name)


def _as_reached(file: File) -> str:
    """Return a file's absolute path with its links unresolved, since a partition may be a link."""
    if file.unpacked_from:
        archive, folder = file.unpacked_from
        return _as_reached(archive) + str(file.path).removeprefix(str(folder))
    return os.path.normpath(file.path) if isinstance(file.path, Path) else str(file.path)


@lru_cache(maxsize=4096)
def _columns(folder: str) -> tuple[tuple[str, str | None], ...]:
    found = filter(None, map(_FOLDER.fullmatch, folder.split("/")))
    return tuple((unquote(m[1]), None if m[2] == NULL else unquote(m[2])) for m in found)
