"""What a race has found so far, from which the same command resumes it."""

from dataclasses import dataclass, field
from typing import Any, Self

from textray.pipelines.train.unfinished import Record
from textray.storage import paths
from textray.storage.paths import AnyPath


@dataclass(frozen=True)
class RaceRecord(Record):
    FILE, NOUN = "race.json", "race"

    rows: int  # for training: all, or a sample
    finished: list[str] = field(default_factory=list)  # families, each with a folder of its name
    dropped: dict[str, str] = field(default_factory=dict)  # the others that had their turn, and why
    seconds: float = 0  # of the budget

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls(**content)

    def best_model(self, folder: AnyPath) -> AnyPath:
        """None is known to be the best before the verdict, but `ngram` seldom trails by much."""
        return folder / "ngram"

    def prune(self, folder: AnyPath) -> None:
        for name in paths.names_in(folder) - {self.best_model(folder).name}:
            paths.remove_folder(folder / name)
