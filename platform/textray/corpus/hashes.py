"""The two hashes by which a text is known.

The order hash shuffles a corpus and assigns its shards. The split hash chooses the validation rows
and draws samples. Together they find duplicates.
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

HASHES = 2**64  # the number of values that a hash can take
TO_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")
MOST_HASHES = 2**20  # that a model keeps of its training texts


def of(fields: pa.LargeListArray) -> np.ndarray:
    """Return each text's order hash and split hash, as [rows, 2], blind to case and spacing.

    Stored models rely on the split hash to know their validation rows, so this may never change.
    """
    texts = _single_spaced(characters.codes(join(fields), "byte"))
    digests = (hashlib.blake2b(text, digest_size=16).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)


@dataclass(frozen=True)
class TrainingHashes:
    """Which texts a model was trained on: all those with an order hash up to `ceiling`.

    Of a large corpus that is an even sample.
    """

    places: np.ndarray  # the order hashes, sorted; models store them under this name
    ceiling: int = HASHES - 1

    @classmethod
    def of(cls, order_hashes: np.ndarray, ceiling: int = ceiling) -> Self:
        """Keep the lowest MOST_HASHES of some hashes, and lower the ceiling if any are left out."""
        kept = np.unique(order_hashes[order_hashes <= ceiling])
        if len(kept) > MOST_HASHES:
            kept = kept[:MOST_HASHES]
            ceiling = int(kept[-1])
        return cls(kept, ceiling)

    def __or__(self, other: Self) -> Self:
        return self.of(np.append(self.places, other.places), min(self.ceiling, other.ceiling))

    def look_up(self, fields: pa.LargeListArray) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks: the texts under the ceiling, and those that were trained on."""
        order_hashes = of(fields)[:, 0]
        nearest = self.places.take(self.places.searchsorted(order_hashes), mode="clip")
        return order_hashes <= self.ceiling, nearest == order_hashes


def _single_spaced(texts: Ragged) -> Iterator[bytes]:
    """Yield `b" ".join(text.split())` of each trimmed text, in a quarter of the time."""
    values = np.frombuffer(texts.values.tobytes().translate(TO_SPACES), np.uint8)
    is_space = values == ord(" ")
    extra = np.flatnonzero(is_space[:-1] & is_space[1:])
    spaced = np.delete(values, extra).tobytes()
    offsets = texts.offsets - extra.searchsorted(texts.offsets)
    return (spaced[start:end] for start, end in pairwise(offsets.tolist()))
