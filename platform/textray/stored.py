"""What all stored formats share: a version, and files that appear whole or not at all."""

import io
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from textray.errors import TextrayError, WriteFailure, require
from textray.places import Place

T = TypeVar("T")

STARTED = "_STARTED"  # marks a folder whose job is running, or did not finish
DRAFT = r"\.[0-9a-f]{32}\.draft"
MAX_HEADER = 100_000_000  # bytes; safetensors' own limit


def draft_name() -> str:
    """Parquet readers pass over it."""
    return f".{uuid.uuid4().hex}.draft"


@contextmanager
def atomically(path: Place, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream that becomes `path` on success. If `durable`, that holds through a power cut."""
    try:
        if isinstance(path, Path):
            with _renamed_to(path, durable) as stream:
                yield stream
        else:
            yield (buffer := io.BytesIO())
            path.fs.pipe_file(path.path, buffer.getvalue())
    except OSError as error:
        raise WriteFailure(
            f"Cannot write {path}: {error.strerror or error}. Mend that, and run the same command."
        ) from error


@contextmanager
def _renamed_to(path: Path, durable: bool) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(draft_name())
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Place, content: bytes) -> None:
    with atomically(path) as stream:
        stream.write(content)


def write_document(path: Place, version: int, content: dict[str, Any]) -> None:
    write_file(path, f"{document(version, content, indent=1)}\n".encode())


def document(version: int, content: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps({"format_version": version, **content}, ensure_ascii=False, indent=indent)


def read_document(path: Place, newest: int) -> dict[str, Any]:
    return parse_document(path.read_bytes(), path, newest)


def parse_document(text: str | bytes, path: Place, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(text)
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError) as error:
        raise TextrayError(f"{path} is damaged, or was not written by textray.") from error
    require(
        version <= newest,
        f"{path} has format_version {version}, and this textray reads up to {newest}. "
        "Upgrade textray.",
    )
    return content


def read_metadata(path: Place) -> dict[str, str]:
    """A safetensors file's, without its tensors. The library can do that only on a disk."""
    with path.open("rb") as stream:
        size = min(int.from_bytes(stream.read(8), "little"), MAX_HEADER)
        return json.loads(stream.read(size))["__metadata__"]


def under(prefix: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {key.removeprefix(prefix): v for key, v in tensors.items() if key.startswith(prefix)}


def is_document(path: Place) -> bool:
    """Spark writes a `_SUCCESS` too, and many programs a `manifest.json`."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return b'"format_version"' in stream.read(64)
