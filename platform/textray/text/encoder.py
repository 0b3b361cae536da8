"""What all encoders share: texts in, and at most `length` ids for each out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from textray.text.ragged import Ragged

MAX_LENGTH = 16_384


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
