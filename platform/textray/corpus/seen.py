"""Which texts a model was trained on, by their hashes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from textray.corpus import hashes

MOST = 2**20


@dataclass(frozen=True)
class Seen:
    """All that have a place up to `ceiling`. Of a large corpus that is an even sample."""

    places: np.ndarray  # sorted
    ceiling: int = hashes.HASHES - 1

    @classmethod
    def of(cls, places: np.ndarray, ceiling: int = ceiling) -> Self:
        places = np.unique(places[places <= ceiling])
        return cls(places[:MOST], int(places[MOST - 1]) if len(places) > MOST else ceiling)

    def __or__(self, other: Self) -> Self:
        return self.of(np.append(self.places, other.places), min(self.ceiling, other.ceiling))

    def look_up(self, fields: pa.LargeListArray) -> tuple[np.ndarray, np.ndarray]:
        """Of each text: whether that can be told, and whether it was trained on."""
        places = hashes.of(fields)[:, 0]
        nearest = self.places.take(self.places.searchsorted(places), mode="clip")
        return places <= self.ceiling, nearest == places
