"""What all stored formats share: a version, and files that appear whole or not at all."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from textray.errors import TextrayError, require


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes `path` on success. Parquet readers pass over it."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_document(path: Path, version: int, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": version, **content}, ensure_ascii=False, indent=1)
    with atomically(path) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def read_document(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version = int(content.pop("format_version"))
    except (ValueError, KeyError, TypeError) as error:
        raise TextrayError(f"{path} is damaged, or was not written by textray.") from error
    require(
        version <= newest,
        f"{path} has format_version {version}, and this textray reads up to {newest}. "
        "Upgrade textray.",
    )
    return content
