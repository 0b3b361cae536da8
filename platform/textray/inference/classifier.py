"""A trained model, ready to label texts and to explain its labels.

It explains by occlusion: the spans that drove a label are those without which the model is least
sure of it.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray import models
from textray.errors import require
from textray.inference import devices, network
from textray.inference.checksums import Damaged
from textray.inference.config import WAY_OUT, StoredModel
from textray.inference.engine import Engine, softmax
from textray.jobs import Device, Precision
from textray.text.normalise import batch_bounds, missing_text, normalise, slices

MAX_CHARACTERS = 100_000
MOST_PIECES = 256  # each costs a pass over the text, so in a long one a piece is several words
MOST_MARKED, LEAST_EFFECT = 0.25, 0.25  # shares: of the pieces, and of the strongest one's effect

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, where a character stands for a word
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]{{1,24}}")


@dataclass(frozen=True)
class Span:
    """A part of a text that drove its label."""

    start: int  # in characters of the text as it was given
    end: int
    text: str
    weight: float  # how far the label's log-odds fall without each of its pieces, summed


def find_spans(text: str, logits: Callable[[list[str]], np.ndarray]) -> list[Span]:
    """Find the spans that drove a text's label, by scoring it without each piece in turn."""
    require(
        len(text) <= MAX_CHARACTERS,
        f"A text has {len(text):,} characters, and --explain takes up to {MAX_CHARACTERS:,}.",
    )
    pieces = _pieces(text)
    odds = _log_odds(logits([text, *(without(text, [piece]) for piece in pieces)]))
    effects = odds[0] - odds[1:]
    strongest = np.argsort(-effects, kind="stable")[: math.ceil(MOST_MARKED * len(pieces))]
    least = LEAST_EFFECT * effects.max(initial=1e-4)
    marked = np.sort(strongest[effects[strongest] > least])
    if not len(marked):
        return []
    spans = []
    for run in np.split(marked, np.flatnonzero(np.diff(marked) > 1) + 1):  # of adjacent pieces
        start, end = pieces[run[0]][0], pieces[run[-1]][1]
        spans.append(Span(start, end, text[start:end], weight=float(effects[run].sum())))
    return spans


def without(text: str, cuts: Iterable[tuple[int, int]]) -> str:
    """Return the text with these ranges cut out.

    Each cut takes one following space along, so that no gap tells of it.
    """
    for start, end in sorted(cuts, reverse=True):
        text = text[:start] + text[end:].removeprefix(" ")
    return text


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one text, or the `error` that says why there is none."""

    prediction: str | None
    confidence: float | None
    probabilities: dict[str, float] | None
    error: str | None


@dataclass(frozen=True)
class Explained(Prediction):
    """A prediction, with the spans that drove it."""

    spans: list[Span]


class Classifier:
    """A model or a blend, loaded on a device."""

    def __init__(
        self, model: StoredModel, device: Device = "auto", precision: Precision = "fp32"
    ) -> None:
        model.check_precision(precision)
        self.precision = precision
        self.config = model.config
        self.labels = model.config.labels
        self.seen = model.seen
        self.profiler = model.profiler()
        self.members = []  # the encoder, engine and temperature of each
        may_take_gpu = models.device_for(model.families, device) != "cpu"
        self._obstacle = devices.usable_gpus()[1] if may_take_gpu else None
        for member in model.members:
            plain = network.restore(member)
            ranges = member.int8.ranges if member.int8 else None
            family = member.config.family
            chosen = devices.choose(models.device_for([family], device))
            engine = Engine(family, plain, chosen, precision, ranges)
            self.members.append((member.config.encoder, engine, member.temperature))

    @property
    def notes(self) -> list[str]:
        """What the user should hear of how the networks run on this GPU."""
        speedups = [engine.speedup for _, engine, _ in self.members]
        notes = [speedup.note for speedup in speedups if speedup and speedup.note]
        return [*notes, self._obstacle] if self._obstacle else notes

    def predict(self, texts: str | Iterable[str | None]) -> list[Prediction]:
        """Return one prediction for each text. A missing or blank text gets an `error` instead."""
        return [Prediction(**row) for row in self.label_columns([_column(texts)]).to_pylist()]

    def explain(self, texts: str | Iterable[str | None]) -> list[Explained]:
        """Return what `predict` does, with the spans of each text that drove its label."""

        def spans(text: str) -> list[Span]:
            return find_spans(text, lambda cut: self.logits(normalise([_column(cut)])))

        given = _column(texts).to_pylist()
        answers = zip(given, self.predict(given), strict=True)
        return [Explained(**vars(p), spans=[] if p.error else spans(text)) for text, p in answers]

    def label_columns(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        """Label rows that are given as their text columns, and return the columns of scoring."""
        sizes = sum(
            pc.binary_length(each.cast(pa.large_string())).fill_null(0).to_numpy()
            for each in columns
        )
        batches = []
        for rows in batch_bounds(np.asarray(sizes)) or [slice(0)]:
            fields = normalise([column[rows] for column in columns])
            error = missing_text(fields)
            batches.append(self.columns(self.probabilities(fields.filter(error.is_null())), error))
        return pa.concat_batches(batches)

    def columns(self, scored: np.ndarray, error: pa.Array) -> pa.RecordBatch:
        """Build the columns of scoring, from the probabilities of the rows that have no error."""
        failed = error.is_valid().to_numpy(zero_copy_only=False)
        probabilities = np.zeros((len(error), len(self.labels)), np.float32)
        probabilities[~failed] = scored
        by_label = pa.StructArray.from_arrays(
            [pa.array(column, mask=failed) for column in probabilities.T],
            self.labels,
            mask=pa.array(failed),
        )
        return pa.record_batch(
            {
                "prediction": pa.array(self.labels).take(
                    pa.array(probabilities.argmax(axis=1), mask=failed)
                ),
                "confidence": pa.array(probabilities.max(axis=1), mask=failed),
                "probabilities": by_label,
                "error": error,
            }
        )

    def probabilities(self, fields: pa.LargeListArray) -> np.ndarray:
        """Return [rows, classes] calibrated probabilities for normalised texts."""
        probabilities = softmax(self.logits(fields))
        if np.isnan(probabilities).any():
            problem = f"The model is damaged: its answers are not numbers. {WAY_OUT}"
            if self.precision != "fp32":
                problem = f"The model's answers in {self.precision} are not numbers. Use fp32."
            raise Damaged(problem)
        return probabilities

    def logits(self, fields: pa.LargeListArray) -> np.ndarray:
        """Return the sum of the members' logits, each divided by its temperature."""
        parts = [
            sum(engine.logits(encode(texts)) / t for encode, engine, t in self.members)
            for texts in slices(fields)
        ]
        return np.concatenate([np.empty((0, len(self.labels)), np.float32), *parts])


def _pieces(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word, or in a long text of each run of words."""
    words = [word.span() for word in _WORD.finditer(text)]
    size = math.ceil(len(words) / MOST_PIECES) or 1
    return [(words[i][0], words[i : i + size][-1][1]) for i in range(0, len(words), size)]


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Return each row's log-odds of the first row's label.

    Unlike a probability, they still move when the model is sure.
    """
    label = logits[0].argmax()
    return logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)


def _column(texts: str | Iterable[str | None]) -> pa.Array:
    return pa.array([texts] if isinstance(texts, str) else texts, pa.string(), from_pandas=True)
