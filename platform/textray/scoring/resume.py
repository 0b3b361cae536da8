"""Going on with an input that has some parts, which is right only if it is read as it was then."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from textray.corpus.chunks import Chunk, PendingChunks
from textray.errors import TextrayError
from textray.scoring import parts
from textray.scoring.parts import Part
from textray.storage.paths import AnyPath

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

END_ROWS = 64  # that are scored again, to be compared
# How far a probability may move between two machines.
TOLERANCES = {"fp32": 1e-4, "bf16": 1e-2, "int8": 1e-2}


class CutOtherwise(TextrayError):
    """An input's chunks are not those that its parts were made of."""


@dataclass(frozen=True)
class Unscored(PendingChunks):
    """The chunks of an input that have no part. The others are cut, but go no further."""

    scored: Mapping[int, Part]

    def __iter__(self) -> Iterator[Chunk]:
        return (chunk for chunk in self._checked() if chunk.number not in self.scored)

    def _checked(self) -> Iterator[Chunk]:
        unmatched = dict(self.scored)
        for chunk in super().__iter__():
            if chunk.number in unmatched and not unmatched.pop(chunk.number).is_of(chunk):
                raise CutOtherwise
            yield chunk
        if unmatched:
            raise CutOtherwise


class ScoredEnd(Unscored):
    """The end of an input's last scored chunk.

    A reader that drops or adds one record shifts all that follow, so it shows there.
    """

    def __iter__(self) -> Iterator[Chunk]:
        last = max(self.scored)
        for chunk in self._checked():
            if chunk.number == last:
                start = max(len(chunk) - END_ROWS, 0)
                yield replace(chunk, first_row=chunk.first_row + start, block=chunk.block[start:])
                return


def score_end(classifier: "Classifier", chunk: Chunk) -> tuple[int, pa.Table]:
    """Score a `ScoredEnd`, and return its input's number with the scores."""
    return chunk.file, parts.scores_of(classifier, chunk)[0]


def ends_with(part_file: AnyPath, scores: pa.Table, precision: str) -> bool:
    """Whether a part's last rows are these scores."""
    stored = parts.decode(part_file.read_bytes())[0][-len(scores) :]
    if not all(stored[name].equals(scores[name]) for name in ("source", "row")):
        return False
    old, new = (np.array(table["probabilities"].flatten()) for table in (stored, scores))
    return np.allclose(old, new, rtol=0, atol=TOLERANCES[precision], equal_nan=True)
