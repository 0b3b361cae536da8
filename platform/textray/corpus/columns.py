"""Which columns hold the text and the label: by the user's word, by name, or else by content.

How a corpus was read. A model keeps it, so that later files are read the same way.
"""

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


def fold(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


@dataclass(frozen=True)
class Columns:
    """One file's columns, with the first values of each at hand for when names do not tell."""

    file: str
    names: Sequence[str]
    sample: Callable[[], Mapping[str, Sequence[str]]]

    def find(self, name: str) -> str | None:
        matches = [n for n in self.names if n == name] or self._among([fold(name)])
        require(len(matches) < 2, f"{self.file} has two columns named {name!r}. Rename one.")
        return matches[0] if matches else None

    def named(self, name: str, flag: str) -> str:
        found = self.find(name)
        if found is None:
            raise self._error(f"has no column {name!r}", flag)
        return found

    def text(self, label: str | None) -> tuple[str, ...]:
        """The body, after its title if there is one."""
        titles = [name for name in self._among(TITLES) if name != label][:1]
        bodies = [name for name in self._among(["text"]) or self._among(BODIES) if name != label]
        if not bodies:
            taken = {label, *self._among(["label", "id"])}
            lengths = {
                n: fmean(map(len, v)) for n, v in self.sample().items() if v and n not in taken
            }
            longest = max(lengths.values(), default=0)
            bodies = [name for name, length in lengths.items() if length > longest / 2]
        if len(bodies) != 1:
            raise self._error(_doubt(bodies, "text"), "--text")
        self._check_is_name(bodies[0])
        return tuple(dict.fromkeys([*titles, *bodies]))

    def label(self, text: Sequence[str], optional: bool = False) -> str | None:
        labels = [
            name for name in self._among(["label"]) or self._among(LABELS) if name not in text
        ]
        if not labels:
            others = {n: v for n, v in self.sample().items() if n not in text and fold(n) != "id"}
            labels = [n for n, v in others.items() if v and len(set(v)) <= max(2, len(v) / 2)]
            for name in labels:
                self._check_is_name(name, others[name])
        if len(labels) > 1 or not (labels or optional):
            raise self._error(_doubt(labels, "label"), "--label")
        return labels[0] if labels else None

    def _among(self, folded: Sequence[str]) -> list[str]:
        return [name for name in self.names if fold(name) in folded]

    def _check_is_name(self, name: str, values: Sequence[str] = ()) -> None:
        """A first record taken for the header would vanish."""
        require(
            len(name) <= MAX_NAME and len(name.split()) <= 3 and name not in values,
            f"{self.file} seems to have no header. Add a first line that names its columns, "
            "such as text,label. If it has one, pass --text and --label.",
        )

    def _error(self, problem: str, flag: str) -> TextrayError:
        names = ", ".join(repr(name[:MAX_NAME]) for name in self.names[:30])
        return TextrayError(f"{self.file} {problem}. Choose with {flag} COLUMN from: {names}.")


def _doubt(candidates: Sequence[str], role: str) -> str:
    if candidates:
        return f"has {' and '.join(map(repr, candidates))}, which could each be the {role}"
    return f"has no column that looks like the {role}"


@dataclass(frozen=True)
class SourceColumns:
    text_columns: tuple[str, ...] = ()  # none if the format has no header
    label_column: str | None = None
    class_names: tuple[str, ...] = ()  # from classes.txt
    task: TaskKind = "full"
    documents: bool = False  # whether each text was a file
    amazon: bool = False  # whether automatic titles were blanked

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        lists: dict[str, Any] = {
            key: tuple(content[key]) for key in ("text_columns", "class_names")
        }
        return cls(**content | lists)
