"""Folders that textray wrote, met while looking for input."""

import re
from collections.abc import Callable, Iterable

from textray.console import say
from textray.corpus.files import File
from textray.errors import require
from textray.places import Place
from textray.stored import STARTED, is_document

SUCCESS, PARTS = "_SUCCESS", r"part-(\d{5,})-(\d{6,})\.parquet"
MANIFEST, SHARDS = "manifest.json", r"(train|validation|test)-\d{5}\.parquet"


def passed_over(files: list[File], is_data: Callable[[File], bool]) -> list[File]:
    """Results that lie among the data are no part of it. Named alone, they must be whole."""
    ours = {folder for folder in _suspects(files) if _is_whole(folder) or _is_begun(folder)}
    others = [file for file in files if file.path.parent not in ours]
    if not any(map(is_data, others)):
        for folder in ours:
            require(
                _is_whole(folder),
                f"{folder} is half written: its job is running, or did not finish. "
                "Run that job's command again.",
            )
        return files
    for folder in sorted(ours, key=str):
        say(f"Passing over textray's own results in {folder}.")
    return others


def _suspects(files: Iterable[File]) -> set[Place]:
    return {file.path.parent for file in files if re.fullmatch(f"{PARTS}|{SHARDS}", file.path.name)}


def _is_whole(folder: Place) -> bool:
    return is_document(folder / SUCCESS) or is_document(folder / MANIFEST)


def _is_begun(folder: Place) -> bool:
    return (folder / STARTED).exists()
