"""The manifest of a folder of scores.

The manifest is stored as `_STARTED` while there is work left, and as `_SUCCESS` once there is none.
"""

import base64
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import pyarrow as pa

from textray.corpus.discovery import SUCCESS
from textray.corpus.fingerprints import FileFingerprint
from textray.errors import TextrayError
from textray.scoring.checksums import Checksum
from textray.scoring.parts import KeptColumn
from textray.storage import paths
from textray.storage.paths import STARTED, AnyPath, read_document, write_document, write_file

FORMAT_VERSION = 3
READERS = 2  # rises whenever a release may cut a file into other chunks, or number it otherwise


@dataclass
class ScoredFile:
    """One numbered input: a file, a sheet, or a folder's texts that came since the run before."""

    number: int
    name: str
    sheet: str
    bytes: int
    files: list[FileFingerprint]  # none in version 1, which knows only the size
    state: Literal["open", "failed", "done"] = "open"
    parts: int = 0  # this and the rest count once it is done
    rows: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    star_titles: int = 0
    readers: int = READERS  # the version of those that cut its parts


@dataclass
class ScoreManifest:
    """What a folder of scores is of: one model, one set of options, and numbered inputs."""

    model: str  # a name that no promotion changes
    model_named: str  # as the command had it
    model_digest: str
    options: dict[str, Any]
    inputs: list[ScoredFile] = field(default_factory=list)
    kept: list[KeptColumn] | None = None  # versions 1 and 2 do not say
    keeps_partitions: bool = True  # not if it was begun in version 1 or 2
    checksums: dict[str, Checksum] = field(default_factory=dict)  # by the part's name
    finished: bool = False

    @classmethod
    def read(cls, folder: AnyPath) -> Self | None:
        """Read a folder's manifest, if any. An empty `_STARTED` is none: see `Output.clear`."""
        path = folder / STARTED if (folder / STARTED).exists() else folder / SUCCESS
        if not (path.exists() and path.stat().st_size):
            return None
        content = read_document(path, FORMAT_VERSION)
        inputs = [
            _parse_entry(position, key, entry)
            for position, (key, entry) in enumerate(content["inputs"].items())
        ]
        return cls(
            model=content["model"],
            model_named=content.get("model_named", ""),
            model_digest=content.get("model_digest", ""),
            options=content["options"],
            inputs=inputs,
            kept=list(map(_parse_column, content["kept"])) if "kept" in content else None,
            keeps_partitions=content.get("keeps_partitions", False),
            checksums={name: Checksum(**c) for name, c in content.get("checksums", {}).items()},
            finished=path.name == SUCCESS,
        )

    @property
    def rows(self) -> int:
        """The number of records in the finished inputs."""
        return sum(each.rows for each in self.inputs)

    @property
    def errors(self) -> Counter[str]:
        """The records in the finished inputs that have no score, by reason."""
        return sum((Counter(each.errors) for each in self.inputs), Counter[str]())

    def difference(self, wanted: Self) -> str | None:
        """Describe why two manifests cannot share a folder, for use inside an error message.

        A model's folder may have moved, so its digest counts and not its path.
        """
        versions = {self.model, wanted.model}
        both_registered = all(name.startswith("models:/") for name in versions)
        if len(versions) > 1 and (both_registered or not self.model_digest):
            return f"its scores are from {self.model}, and {wanted.model_named} is {wanted.model}"
        if self.model_digest not in ("", wanted.model_digest):
            return f"its scores are from {self.model} as it was then, and this model is another"
        for name, value in self.options.items():
            other = wanted.options[name]
            if value != other:
                return f"it has {_flag(name, value)}, and this has {_flag(name, other)}"
        return None

    @staticmethod
    def reopen(folder: AnyPath) -> None:
        """Mark a finished folder as unfinished, with the manifest that it has."""
        if (folder / SUCCESS).exists():
            if not (folder / STARTED).exists():
                write_file(folder / STARTED, (folder / SUCCESS).read_bytes())
            paths.remove(folder / SUCCESS)

    def begin(self, folder: AnyPath) -> None:
        """Store the manifest as `_STARTED`, which marks the folder as unfinished."""
        self._write(folder / STARTED)
        paths.remove(folder / SUCCESS)

    def publish(self, folder: AnyPath) -> None:
        """Store the manifest as `_SUCCESS`, which marks the folder as finished."""
        self._write(folder / SUCCESS)
        paths.remove(folder / STARTED)

    def _write(self, path: AnyPath) -> None:
        inputs: dict[str, Any] = {}
        for each in self.inputs:
            key = f"{each.name} ({each.number})" if each.name in inputs else each.name
            inputs[key] = vars(each) | {"files": list(map(vars, each.files))}
        content = {
            "model": self.model,
            "model_named": self.model_named,
            "model_digest": self.model_digest,
            "rows": self.rows,
            "errors": self.errors.total(),
            "options": self.options,
            "kept": list(map(_write_column, self.kept or [])),
            "keeps_partitions": self.keeps_partitions,
            "inputs": inputs,
            "checksums": {name: vars(self.checksums[name]) for name in sorted(self.checksums)},
        }
        write_document(path, FORMAT_VERSION, content)


class Conflict(TextrayError):
    """The folder cannot go on with this command. The message is the reason alone."""


def _parse_entry(position: int, key: str, content: dict[str, Any]) -> ScoredFile:
    in_version_1: dict[str, Any] = {"number": position, "name": key, "sheet": "", "state": "done"}
    content["files"] = [FileFingerprint(**each) for each in content.get("files", [])]
    content.setdefault("readers", 1)
    return ScoredFile(**in_version_1 | content)


def _flag(name: str, value: Any) -> str:
    values = [value] if isinstance(value, str) else value or []
    return " ".join(f"--{name} {each}" for each in values) or f"no --{name}"


def _write_column(column: KeptColumn) -> dict[str, str]:
    """Describe a kept column in JSON. Arrow can parse a type only in its own binary form."""
    arrow = pa.schema({column.name: column.type}).serialize()
    return vars(column) | {"type": str(column.type), "arrow": base64.b64encode(arrow).decode()}


def _parse_column(content: dict[str, str]) -> KeptColumn:
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(content["arrow"])))
    return KeptColumn(content["column"], content["name"], schema.types[0])
