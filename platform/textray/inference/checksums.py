"""Checksums of stored weights, so that damage is named and never passes for a model.

A model's config has the SHA-256 of each of its other files. A file of tensors that stands alone,
such as a checkpoint, has a CRC-32 of itself in its own metadata.
"""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from textray.errors import TextrayError
from textray.storage import paths
from textray.storage.paths import AnyPath, write_file

CONFIG = "config.json"
INCOMING = r"incoming-[0-9a-f]{64}"  # the pattern of `_incoming`
BLANK_CRC = "00000000"  # what stands in the place of a file's CRC while that is computed
CRC = re.compile(rb'"crc32": ?"([0-9a-f]{8})"')


class Damaged(TextrayError):
    """A stored file is not as it was written."""


def of(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return each file's checksum, for a config to list."""
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def write_folder(folder: AnyPath, files: Mapping[str, bytes], config: bytes) -> None:
    """Write files and the config that lists them. An earlier set stays whole until this one is.

    A bucket cannot replace two files at once. So a file whose name is taken first waits under its
    checksum, where `read_listed` finds it, and the config alone switches from one set to the other.
    """
    taken = paths.names_in(folder)
    waiting = of({name: content for name, content in files.items() if name in taken})
    for name, content in files.items():
        write_file(folder / (_incoming(waiting[name]) if name in waiting else name), content)
    write_file(folder / CONFIG, config)
    for name, checksum in waiting.items():
        if isinstance(folder, Path):
            (folder / _incoming(checksum)).replace(folder / name)
        else:
            write_file(folder / name, files[name])
    for name in paths.names_in(folder):
        if re.fullmatch(INCOMING, name):
            paths.remove(folder / name)


def read_listed(folder: AnyPath, name: str, checksum: str) -> bytes | None:
    """Read a file that a config lists. Return None if it is missing or has another checksum."""
    for path in folder / _incoming(checksum), folder / name:
        with suppress(FileNotFoundError):
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() == checksum:
                return content
    return None


def save_tensors[T](
    save: Callable[[T, dict[str, str]], bytes], tensors: T, metadata: dict[str, str] | None = None
) -> bytes:
    """Call safetensors' `save` for NumPy or torch, and put the file's CRC in its metadata."""
    content = save(tensors, {**(metadata or {}), "crc32": BLANK_CRC})
    place = CRC.search(content)
    assert place
    view = memoryview(content)
    return b"".join([view[: place.start(1)], b"%08x" % zlib.crc32(view), view[place.end(1) :]])


def read_tensors(path: AnyPath, way_out: str) -> bytes:
    """Read a safetensors file, or name it as damaged and tell the user the `way_out`."""
    content = path.read_bytes()
    if not is_whole(content):
        raise Damaged(f"{path} is damaged. {way_out}")
    return content


def is_whole(content: bytes) -> bool:
    """Whether a safetensors file has the size that its header promises, and its CRC if any."""
    data_start = 8 + int.from_bytes(content[:8], "little")
    try:
        header = json.loads(content[8:data_start])
        ends = [each["data_offsets"][1] for name, each in header.items() if name != "__metadata__"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
    if len(content) != data_start + max(ends, default=0):
        return False
    place = CRC.search(content, 0, data_start)
    if not place:  # an earlier release wrote it
        return True
    crc = zlib.crc32(content[: place.start(1)] + BLANK_CRC.encode())
    return zlib.crc32(memoryview(content)[place.end(1) :], crc) == int(place[1], 16)


def _incoming(checksum: str) -> str:
    return f"incoming-{checksum}"
