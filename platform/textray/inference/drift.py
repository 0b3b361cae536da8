"""What texts look like to a model. Beside training's, that shows a wrong column or language."""

import math
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from textray.text import characters, normalise
from textray.text.characters import Characters
from textray.text.encoder import Encoder

SAMPLE_CHARACTERS = 2**17  # of a chunk, in which cut and unknown ones are counted
ENOUGH_ROWS = 100  # to judge shares of labels, or mean confidence


@dataclass(frozen=True)
class Profile:
    rows: int
    labels: dict[str, float]  # the share of the predictions that each has
    confidence: float  # the mean
    cut: float  # the share of characters that lie past the model's length
    unknown: float | None  # the share that the model does not know, if it has a baseline

    def departures(self, usual: Self) -> list[str]:
        moved = sum(abs(share - usual.labels[label]) for label, share in self.labels.items()) / 2
        by_chance = math.sqrt(len(self.labels) / min(self.rows, usual.rows))
        signs = {
            "more unknown characters": (self.unknown or 0) > (usual.unknown or 0) + 0.05,
            "longer texts": self.cut > usual.cut + 0.2,
            "lower confidence": self.rows >= ENOUGH_ROWS
            and self.confidence < usual.confidence - 0.1,
            "another mix of labels": self.rows >= ENOUGH_ROWS and moved > max(0.25, by_chance),
        }
        return [sign for sign, shows in signs.items() if shows]


@dataclass(frozen=True)
class Baseline:
    known: str  # characters
    profile: Profile  # of the validation rows

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls(content["known"], Profile(**content["profile"]))


def known_characters(encoder: Encoder, training: pa.LargeListArray) -> str:
    """Those of its alphabet or, if it reads no characters by name, those of the training texts."""
    if isinstance(encoder, Characters) and encoder.name in ("paper", "learned"):
        return encoder.alphabet.symbols
    return characters.learn(normalise.join(training)).symbols


@dataclass(frozen=True)
class DriftSums:
    """A profile in the making. Those of any chunks add up."""

    predictions: Counter[str] = field(default_factory=Counter)
    confidence: float = 0
    characters: np.ndarray = field(default_factory=lambda: np.zeros(3))  # all, cut, unknown

    def __add__(self, other: Self) -> Self:
        return type(self)(*(ours + vars(other)[name] for name, ours in vars(self).items()))


class Profiler:
    def __init__(self, encoder: Encoder, labels: Sequence[str], known: str | None) -> None:
        self.length, self.uncut = encoder.length, replace(encoder, length=2**31 - 1)
        self.labels, self.known = labels, known

    def sums(self, fields: pa.LargeListArray, probabilities: np.ndarray) -> DriftSums:
        if not len(fields):
            return DriftSums()
        counts = np.bincount(probabilities.argmax(axis=1), minlength=len(self.labels))
        predictions = Counter(dict(zip(self.labels, counts.tolist(), strict=True)))
        confidence = probabilities.max(axis=1).sum(dtype=float)
        return DriftSums(predictions, float(confidence), self._characters(fields))

    def profile(self, sums: DriftSums) -> Profile:
        rows, (_, cut, unknown) = sums.predictions.total(), sums.characters / sums.characters[0]
        shares = {label: sums.predictions[label] / rows for label in self.labels}
        unknown = None if self.known is None else float(unknown)
        return Profile(rows, shares, sums.confidence / rows, float(cut), unknown)

    def _characters(self, fields: pa.LargeListArray) -> np.ndarray:
        total = normalise.lengths(fields).sum()
        sample = fields.take(np.arange(0, len(fields), math.ceil(total / SAMPLE_CHARACTERS)))
        codes = characters.codes(normalise.join(sample), "character")
        kept = np.minimum(self.length / self.uncut(sample).lengths.clip(min=1), 1)
        known = np.isin(codes.values, [*map(ord, (self.known or "") + string.whitespace)])
        return total * np.array([1, np.average(1 - kept, weights=codes.lengths), 1 - known.mean()])
