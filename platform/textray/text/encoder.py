"""What all encoders share: texts in, and at most `length` ids for each out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textray.text import normalise
from textray.text.ragged import Ragged

MAX_LENGTH = 16_384
UNSETTLED_IDS = 256  # the most that a cut in a text can change, counting back from the cut


@dataclass(frozen=True, kw_only=True)
class Encoder(ABC):
    """Turns texts into ids, and is stored with its model.

    A shorter `length` gives the start of a longer one's ids.
    """

    kind: str
    length: int = MAX_LENGTH

    @abstractmethod
    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        """Encode each row of normalised fields."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of ids."""

    @property
    @abstractmethod
    def unknown(self) -> int:
        """The id that training's noise puts in place of another."""

    @property
    def name(self) -> str:
        """The name that the user sees for this encoder."""
        return self.kind

    @property
    def libraries(self) -> tuple[str, ...]:
        """The packages that a served model needs for this encoder."""
        return ()


def first_ids(
    encode: Callable[[pa.LargeListArray], Ragged],
    fields: pa.LargeListArray,
    length: int,
    characters_per_id: int = 8,
) -> Ragged:
    """Return the first `length` ids that `encode` gives each row, from its text's start alone.

    A row whose start gives too few ids is encoded again from a longer start, so the result is that
    of the whole text, whatever `characters_per_id` guesses.
    """
    needed = length + UNSETTLED_IDS
    starts, was_cut = normalise.starts(fields, needed * characters_per_id)
    ids = encode(starts)
    too_short = np.flatnonzero(was_cut & (ids.lengths < needed))
    if not len(too_short):
        return ids.cut(length)
    again = first_ids(encode, fields.take(too_short), length, 4 * characters_per_id)
    rows = np.arange(len(ids))
    rows[too_short] = len(ids) + np.arange(len(again))
    return Ragged.concatenate([ids.cut(length), again]).take(rows)
