"""Telling healthy parts from damaged ones, while reading as few as can be.

A part whose stamp is the recorded one is not read. One that was touched is hashed. One with no
checksum yet, from a killed run or from format 2 or earlier, is decoded. Each is then recorded.
"""

import hashlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pyarrow as pa

from textray.scoring import parts
from textray.storage import paths, stamps
from textray.storage.folders import Output
from textray.storage.stamps import Stamp


@dataclass(frozen=True)
class Checksum:
    """What a part's file was when it was written."""

    rows: int
    bytes: int
    sha256: str
    modified: str = ""  # of its stamp, once that has been taken


@dataclass
class Health:
    """The parts that a folder holds, by name."""

    healthy: dict[str, Checksum] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    schemas: dict[str, pa.Schema] = field(default_factory=dict)  # of those that were decoded


def of(content: bytes, rows: int) -> Checksum:
    """Take the checksum of a part's file."""
    return Checksum(rows, len(content), hashlib.sha256(content).hexdigest())


def check(output: Output, recorded: Mapping[str, Checksum]) -> Health:
    """Sort a folder's parts into the healthy and the damaged."""
    health = Health()
    listed = _stamps(output)

    def verify(name: str) -> Checksum | None:
        content = output.path(name).read_bytes()
        if name in recorded:
            found = of(content, recorded[name].rows)
            return found if found.sha256 == recorded[name].sha256 else None
        try:
            table, footer = parts.decode(content)
            table.validate(full=True)
            if footer and parts.parse_footer(footer).name != name:
                return None
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            return None
        health.schemas[name] = table.schema
        return of(content, len(table))

    unsure = []
    for name, stamp in listed.items():
        if name in recorded and stamp == (recorded[name].bytes, recorded[name].modified):
            health.healthy[name] = recorded[name]
        else:
            unsure.append(name)
    with ThreadPoolExecutor(paths.REQUESTS) as executor:
        for name, checksum in zip(unsure, executor.map(verify, unsure), strict=True):
            if checksum:
                health.healthy[name] = replace(checksum, modified=listed[name].modified)
            else:
                health.damaged.append(name)
    return health


def stamped(output: Output, checksums: Mapping[str, Checksum]) -> dict[str, Checksum]:
    """Return the checksums of parts that were just written, with the stamps that they have now."""
    listed = _stamps(output)
    return {
        name: replace(checksum, modified=listed[name].modified)
        for name, checksum in checksums.items()
        if name in listed
    }


def _stamps(output: Output) -> dict[str, Stamp]:
    listed = stamps.in_folder(output.folder)
    return {name: listed[output.path(name).name] for name in output.result_names(listed)}
