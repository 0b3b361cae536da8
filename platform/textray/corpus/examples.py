"""Labelled rows of ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from textray.text.ragged import Ragged


@dataclass(frozen=True)
class Examples:
    ids: Ragged
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.ids.take(rows), self.labels[rows])

    def share(self, rank: int, workers: int) -> Self:
        """Each row goes to one worker, dealt by length so that none waits for another."""
        return self.take(np.argsort(self.ids.lengths, kind="stable")[rank::workers])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        ids = Ragged.concatenate([part.ids for part in parts])
        return cls(ids, np.concatenate([part.labels for part in parts]))
