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
        return self.take(dealt(self.ids.lengths, rank, workers))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        ids = Ragged.concatenate([part.ids for part in parts])
        return cls(ids, np.concatenate([part.labels for part in parts]))


def dealt(lengths: np.ndarray, rank: int, workers: int) -> np.ndarray:
    """A worker's rows. They are dealt by length, so that no worker waits for another."""
    return np.argsort(lengths, kind="stable")[rank::workers]
