"""Columns by name: the usual names of a text and a label, and how a user's flag finds one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from textray.errors import TextrayError, require
from textray.jobs import TaskKind

TITLES = ("title", "headline", "summary")
BODIES = (
    *("text", "review", "reviewtext", "reviewbody", "content", "body", "description"),
    *("sentence", "comment", "commenttext", "message", "tweet", "document", "question"),
)
# These words name a label even at the end of a longer name, as in `airline_sentiment`.
LABEL_WORDS = ("label", "labels", "class", "sentiment", "polarity", "target", "intent")
RATINGS = ("rating", "starrating", "stars", "overall", "score")
EXPORTED_LABELS = ("cats", "annotations", "accept")  # of spaCy, Label Studio and Prodigy
LABELS = (*LABEL_WORDS, "classindex", "category", "topic", *RATINGS, *EXPORTED_LABELS)
MAX_NAME = 60  # characters that a message shows


def name_key(name: str) -> str:
    """Return a column's name without its case, spaces and punctuation, for comparing."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def name_words(name: str) -> list[str]:
    """Cut a name into its words in lower case, however it joins them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold()) or [name]


def unnamed(number: int) -> str:
    """Return what a column with no name is called. Columns count from 1."""
    return f"column {number}"


@dataclass(frozen=True)
class Hints:
    """What the user and the model say about a file, before it is opened."""

    names: Collection[str] = ()  # the keys of the columns that they name
    numbered: bool = False  # whether they give columns by number, as for a file with no header
    labelled: bool = True  # whether labels are wanted
    classes: Collection[str] = ()  # in lower case, of a model that learnt from files with no header

    def names_a_text(self, name: str) -> bool:
        """Whether a name is one that was asked for, or a usual one for a text."""
        return name_key(name) in (*self.names, *BODIES, *TITLES)


@dataclass(frozen=True)
class ColumnNames:
    """One file's column names."""

    file: str
    names: Sequence[str]

    def find(self, name: str) -> str | None:
        """Return the file's own spelling of a column's name, or None if it has no such column."""
        matches = [n for n in self.names if n == name] or self.matching([name_key(name)])
        require(len(matches) < 2, f"{self.file} has two columns named {name!r}. Rename one.")
        return matches[0] if matches else None

    def named(self, name: str, flag: str) -> str:
        """Return the column that a flag gives by its name or its number. It must exist."""
        found = self.find(name)
        if found is None and name.isdecimal() and 1 <= int(name) <= len(self.names):
            return self.names[int(name) - 1]
        if found is None:
            raise self.error(f"has no column {name!r}", flag)
        return found

    def check_unique(self, name: str) -> None:
        """Refuse a name that two columns have."""
        require(
            self.names.count(name) < 2, f"{self.file} has two columns named {name!r}. Rename one."
        )

    def matching(self, keys: Collection[str]) -> list[str]:
        """List the names that have one of these keys."""
        return [name for name in self.names if name_key(name) in keys]

    def as_typed(self, name: str) -> str:
        """Return what to type after a flag for a column: its name, or its number if it has none."""
        number = self.names.index(name) + 1
        return str(number) if name == unnamed(number) and str(number) not in self.names else name

    def error(self, problem: str, flag: str) -> TextrayError:
        """Make an error that states a problem, and lists the columns that the flag may take."""
        names = ", ".join(repr(self.as_typed(name)[:MAX_NAME]) for name in self.names[:30])
        return TextrayError(f"{self.file} {problem}. Choose with {flag} COLUMN from: {names}.")


@dataclass(frozen=True)
class SourceColumns:
    """How a corpus was read. A model keeps it, so that later files are read the same way."""

    text_columns: tuple[str, ...] = ()  # none if the format has no header
    label_column: str | None = None
    class_names: tuple[str, ...] = ()  # from classes.txt, for the labels 1, 2 and so on
    task: TaskKind = "full"
    documents: bool = False  # whether each text was a file
    amazon: bool = False  # whether the rules in amazon.py were applied
    numbered_classes: tuple[str, ...] = ()  # from the file itself, for 0, 1 and so on
    width: int = 0  # of a table whose columns have no names
    column_numbers: tuple[int, ...] = ()  # in such a table: the label's, and then the texts'

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild it from its stored form, in which the tuples are lists."""
        tuples: dict[str, Any] = {
            key: tuple(value) for key, value in content.items() if isinstance(value, list)
        }
        return cls(**content | tuples)
