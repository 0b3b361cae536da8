"""The hashes by which a text is known: they order, split and de-duplicate a corpus.

Which texts a model was trained on, by their hashes.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from textray.text import characters
from textray.text.normalise import join
from textray.text.ragged import Ragged

HASHES = 2**64
TO_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")


def of(fields: pa.LargeListArray) -> np.ndarray:
    """Two 64-bit hashes of each text, blind to case and spacing: its `place` and its `lot`.

    Stored models rely on the lot to know their validation rows, so this may never change.
    """
    texts = _single_spaced(characters.codes(join(fields), "byte"))
    digests = (hashlib.blake2b(text, digest_size=16).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


def _single_spaced(texts: Ragged) -> Iterator[bytes]:
    """`b" ".join(text.split())` of each trimmed text, in a quarter of the time."""
    values = np.frombuffer(texts.values.tobytes().translate(TO_SPACES), np.uint8)
    is_space = values == ord(" ")
    extra = np.flatnonzero(is_space[:-1] & is_space[1:])
    spaced, offsets = np.delete(values, extra).tobytes(), texts.offsets
    return (spaced[a:b] for a, b in pairwise((offsets - extra.searchsorted(offsets)).tolist()))


MOST_HASHES = 2**20


@dataclass(frozen=True)
class TrainingHashes:
    """All that have a place up to `ceiling`. Of a large corpus that is an even sample."""

    places: np.ndarray  # sorted
    ceiling: int = HASHES - 1

    @classmethod
    def of(cls, places: np.ndarray, ceiling: int = ceiling) -> Self:
        places = np.unique(places[places <= ceiling])
        return cls(
            places[:MOST_HASHES],
            int(places[MOST_HASHES - 1]) if len(places) > MOST_HASHES else ceiling,
        )

    def __or__(self, other: Self) -> Self:
        return self.of(np.append(self.places, other.places), min(self.ceiling, other.ceiling))

    def look_up(self, fields: pa.LargeListArray) -> tuple[np.ndarray, np.ndarray]:
        """Of each text: whether that can be told, and whether it was trained on."""
        places = of(fields)[:, 0]
        nearest = self.places.take(self.places.searchsorted(places), mode="clip")
        return places <= self.ceiling, nearest == places
