"""Which columns hold the text and the label: as the user says, by name, or else by content."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

from textray.errors import TextrayError, require
from textray.jobs import TaskKind

TITLES = ("title", "headline", "summary")
BODIES = (
    *("text", "review", "reviewtext", "reviewbody", "content", "body", "description"),
    *("sentence", "comment", "commenttext", "message", "tweet", "document", "question"),
)
LABELS = (
    *("label", "labels", "class", "classindex", "category", "sentiment", "polarity", "target"),
    *("topic", "intent", "rating", "starrating", "stars", "overall", "score"),
)
MAX_NAME = 60


def name_key(name: str) -> str:
    """Return a column's name without its case, spaces and punctuation, for comparing."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


@dataclass(frozen=True)
class ColumnNames:
    """One file's column names."""

    file: str
    names: Sequence[str]

    def find(self, name: str) -> str | None:
        """Return the file's own spelling of a column's name, or None if it has no such column."""
        matches = [n for n in self.names if n == name] or self._matching([name_key(name)])
        require(len(matches) < 2, f"{self.file} has two columns named {name!r}. Rename one.")
        return matches[0] if matches else None

    def named(self, name: str, flag: str) -> str:
        """Return the file's own spelling of a column that must exist. The error names `flag`."""
        found = self.find(name)
        if found is None:
            raise self._error(f"has no column {name!r}", flag)
        return found

    def _matching(self, keys: Sequence[str]) -> list[str]:
        return [name for name in self.names if name_key(name) in keys]

    def _error(self, problem: str, flag: str) -> TextrayError:
        names = ", ".join(repr(name[:MAX_NAME]) for name in self.names[:30])
        return TextrayError(f"{self.file} {problem}. Choose with {flag} COLUMN from: {names}.")


@dataclass(frozen=True)
class Columns(ColumnNames):
    """Column names, and a sample of their values for when the names do not tell."""

    sample: Callable[[], Mapping[str, Sequence[str]]]

    def text(self, label: str | None) -> tuple[str, ...]:
        """Guess the text columns: the body, after its title if there is one."""
        titles = [name for name in self._matching(TITLES) if name != label][:1]
        bodies = [
            name for name in self._matching(["text"]) or self._matching(BODIES) if name != label
        ]
        if not bodies:
            taken = {label, *self._matching(["label", "id"])}
            lengths = {
                name: fmean(map(len, values))
                for name, values in self.sample().items()
                if values and name not in taken
            }
            longest = max(lengths.values(), default=0)
            bodies = [name for name, length in lengths.items() if length > longest / 2]
        if len(bodies) != 1:
            raise self._error(_describe_candidates(bodies, "text"), "--text")
        self._check_is_name(bodies[0])
        return tuple(dict.fromkeys([*titles, *bodies]))

    def label(self, text: Sequence[str], optional: bool = False) -> str | None:
        """Guess the label column: one with a usual name, or else the one whose values repeat."""
        labels = [
            name for name in self._matching(["label"]) or self._matching(LABELS) if name not in text
        ]
        if not labels:
            for name, values in self.sample().items():
                repeats = values and len(set(values)) <= max(2, len(values) / 2)
                if repeats and name not in text and name_key(name) != "id":
                    self._check_is_name(name, values)
                    labels.append(name)
        if len(labels) > 1 or not (labels or optional):
            raise self._error(_describe_candidates(labels, "label"), "--label")
        return labels[0] if labels else None

    def _check_is_name(self, name: str, values: Sequence[str] = ()) -> None:
        """Refuse a name that looks like data. A first record taken for the header would vanish."""
        require(
            len(name) <= MAX_NAME and len(name.split()) <= 3 and name not in values,
            f"{self.file} seems to have no header. Add a first line that names its columns, "
            "such as text,label. If it has one, pass --text and --label.",
        )


@dataclass(frozen=True)
class SourceColumns:
    """How a corpus was read. A model keeps it, so that later files are read the same way."""

    text_columns: tuple[str, ...] = ()  # none if the format has no header
    label_column: str | None = None
    class_names: tuple[str, ...] = ()  # from classes.txt
    task: TaskKind = "full"
    documents: bool = False  # whether each text was a file
    amazon: bool = False  # whether the rules in amazon.py were applied

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild it from its stored form, in which the tuples are lists."""
        tuples: dict[str, Any] = {
            key: tuple(content[key]) for key in ("text_columns", "class_names")
        }
        return cls(**content | tuples)


def _describe_candidates(candidates: Sequence[str], role: str) -> str:
    if candidates:
        return f"has {' and '.join(map(repr, candidates))}, which could each be the {role}"
    return f"has no column that looks like the {role}"
