"""How texts look to a model. Compared with training's, that shows a wrong column or language."""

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
from textray.text.encoder import MAX_LENGTH, Encoder

SAMPLE_CHARACTERS = 2**17  # of a chunk, in which cut and unknown ones are counted
ENOUGH_ROWS = 100  # to judge shares of labels, or mean confidence


@dataclass(frozen=True)
class Profile:
    """A summary of some texts and of a model's answers to them."""

    rows: int
    labels: dict[str, float]  # the share of the predictions that each has
    confidence: float  # the mean
    cut: float  # the share of characters that lie past the model's length
    unknown: float | None  # the share that the model does not know, if it has a baseline

    def departures(self, usual: Self) -> list[str]:
        """List the ways in which it differs markedly from the usual profile."""
        moved = sum(abs(share - usual.labels[label]) for label, share in self.labels.items()) / 2
        by_chance = math.sqrt(len(self.labels) / min(self.rows, usual.rows))
        signs = []
        if (self.unknown or 0) > (usual.unknown or 0) + 0.05:
            signs.append("more unknown characters")
        if self.cut > usual.cut + 0.2:
            signs.append("longer texts")
        if self.rows >= ENOUGH_ROWS and self.confidence < usual.confidence - 0.1:
            signs.append("lower confidence")
        if self.rows >= ENOUGH_ROWS and moved > max(0.25, by_chance):
            signs.append("another mix of labels")
        return signs


@dataclass(frozen=True)
class Baseline:
    """What a model stores of its training data, for later texts to be compared with."""

    known: str  # characters
    profile: Profile  # of the validation rows

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild a baseline from what `asdict` made of it."""
        return cls(content["known"], Profile(**content["profile"]))


def known_characters(encoder: Encoder, training: pa.LargeListArray) -> str:
    """Return the characters that a model knows.

    They are its alphabet's or, if its ids do not stand for the text's own characters, those of the
    training texts.
    """
    if encoder.name in ("paper", "learned"):
        assert isinstance(encoder, Characters)
        return encoder.alphabet.symbols
    starts, _ = normalise.starts(training, MAX_LENGTH)
    return characters.learn(normalise.join(starts)).symbols


@dataclass(frozen=True)
class DriftSums:
    """The sums that a profile is computed from. Those of any chunks add up."""

    predictions: Counter[str] = field(default_factory=Counter)
    confidence: float = 0
    characters: np.ndarray = field(default_factory=lambda: np.zeros(3))  # all, cut, unknown

    def __add__(self, other: Self) -> Self:
        return type(self)(
            predictions=self.predictions + other.predictions,
            confidence=self.confidence + other.confidence,
            characters=self.characters + other.characters,
        )


class Profiler:
    """Makes profiles for one model. `known` has the characters of its baseline, if it has one."""

    def __init__(self, encoder: Encoder, labels: Sequence[str], known: str | None) -> None:
        self.length = encoder.length
        self.uncut = replace(encoder, length=2**31 - 1)
        self.labels = labels
        self.known = known

    def sums(self, fields: pa.LargeListArray, probabilities: np.ndarray) -> DriftSums:
        """Sum up a chunk of texts, and the model's probabilities for them."""
        if not len(fields):
            return DriftSums()
        counts = np.bincount(probabilities.argmax(axis=1), minlength=len(self.labels))
        predictions = Counter(dict(zip(self.labels, counts.tolist(), strict=True)))
        confidence = probabilities.max(axis=1).sum(dtype=float)
        return DriftSums(predictions, float(confidence), self._characters(fields))

    def profile(self, sums: DriftSums) -> Profile:
        """Compute the profile of the rows that were summed."""
        rows = sums.predictions.total()
        _, cut, unknown = sums.characters / sums.characters[0]
        return Profile(
            rows=rows,
            labels={label: sums.predictions[label] / rows for label in self.labels},
            confidence=sums.confidence / rows,
            cut=float(cut),
            unknown=None if self.known is None else float(unknown),
        )

    def _characters(self, fields: pa.LargeListArray) -> np.ndarray:
        """Count all characters, and estimate from a sample how many are cut and unknown."""
        total = normalise.lengths(fields).sum()
        sample = fields.take(np.arange(0, len(fields), math.ceil(total / SAMPLE_CHARACTERS)))
        lengths = normalise.lengths(sample)
        starts, _ = normalise.starts(sample, SAMPLE_CHARACTERS)  # each stands for its whole text
        codes = characters.codes(normalise.join(starts), "character")
        ids = self.uncut(starts).lengths * lengths / codes.lengths.clip(min=1)
        kept = np.minimum(self.length / ids.clip(min=1), 1)
        known = np.isin(codes.values, [*map(ord, (self.known or "") + string.whitespace)])
        return total * np.array([1, np.average(1 - kept, weights=lengths), 1 - known.mean()])
