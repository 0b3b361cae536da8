"""What a folder of scores is of: one model, one set of options, and numbered inputs.

It is `_STARTED` while there is work left, and `_SUCCESS` once there is none.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from textray import places
from textray.corpus.inventory import Stamp
from textray.corpus.results import SUCCESS
from textray.places import Place
from textray.stored import STARTED, read_document, write_document

FORMAT_VERSION = 2


@dataclass
class Input:
    """A file, a sheet, or those texts of a folder that came since the run before."""

    number: int
    name: str
    sheet: str
    bytes: int
    files: list[Stamp]  # none in version 1, which knows only the size
    state: Literal["open", "failed", "done"] = "open"
    parts: int = 0  # this and the rest count once it is done
    rows: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    star_titles: int = 0


@dataclass
class Ledger:
    model: str  # a name that no promotion changes
    model_named: str  # as the command had it
    model_digest: str
    options: dict[str, Any]
    inputs: list[Input] = field(default_factory=list)
    finished: bool = False

    @classmethod
    def read(cls, folder: Place) -> Self | None:
        """An empty `_STARTED` vouches for nothing: see `Output.clear`."""
        path = folder / STARTED if (folder / STARTED).exists() else folder / SUCCESS
        if not (path.exists() and path.stat().st_size):
            return None
        content = read_document(path, FORMAT_VERSION)
        inputs = [_input(i, *each) for i, each in enumerate(content["inputs"].items())]
        named, digest = content.get("model_named", ""), content.get("model_digest", "")
        return cls(
            content["model"], named, digest, content["options"], inputs, path.name == SUCCESS
        )

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.inputs)

    @property
    def errors(self) -> Counter[str]:
        return sum((Counter(each.errors) for each in self.inputs), Counter[str]())

    def difference(self, wanted: Self) -> str | None:
        """Why the two cannot share a folder, as a clause. A model folder may have moved."""
        versions = {self.model, wanted.model}
        if len(versions) > 1 and (
            not self.model_digest or all(name.startswith("models:/") for name in versions)
        ):
            return f"its scores are from {self.model}, and {wanted.model_named} is {wanted.model}"
        if self.model_digest not in ("", wanted.model_digest):
            return f"its scores are from {self.model} as it was then, and this model is another"
        for name, value in self.options.items():
            if value != wanted.options[name]:
                return (
                    f"it has {_flag(name, value)}, and this has {_flag(name, wanted.options[name])}"
                )
        return None

    def begin(self, folder: Place) -> None:
        self._write(folder / STARTED)
        places.remove(folder / SUCCESS)

    def publish(self, folder: Place) -> None:
        self._write(folder / SUCCESS)
        places.remove(folder / STARTED)

    def _write(self, path: Place) -> None:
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
            "inputs": inputs,
        }
        write_document(path, FORMAT_VERSION, content)


def _input(position: int, key: str, content: dict[str, Any]) -> Input:
    in_version_1: dict[str, Any] = {"number": position, "name": key, "sheet": "", "state": "done"}
    content["files"] = [Stamp(**stamp) for stamp in content.get("files", [])]
    return Input(**in_version_1 | content)


def _flag(name: str, value: Any) -> str:
    values = [value] if isinstance(value, str) else value or []
    return " ".join(f"--{name} {each}" for each in values) or f"no --{name}"
