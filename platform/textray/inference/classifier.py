"""Which spans of a text drove its label: those without which the model is least sure of it.

A trained model, ready to label texts.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textray import models
from textray.errors import require
from textray.inference import devices, network
from textray.inference.config import StoredModel
from textray.inference.engine import Engine, softmax
from textray.jobs import Device, Precision
from textray.text.normalise import missing_text, normalise, slices

MAX_CHARACTERS = 100_000
MOST_PIECES = 256  # each costs a pass over the text, so in a long one a piece is several words
MOST_MARKED, LEAST_EFFECT = 0.25, 0.25  # shares: of the pieces, and of the strongest one's effect

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, where a character stands for a word
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]{{1,24}}")


@dataclass(frozen=True)
class Span:
    start: int  # in characters of the text as it was given
    end: int
    text: str
    weight: float  # how far the label's log-odds fall without each of its pieces, summed


def find_spans(text: str, logits: Callable[[list[str]], np.ndarray]) -> list[Span]:
    require(
        len(text) <= MAX_CHARACTERS,
        f"A text has {len(text):,} characters, and --explain takes up to {MAX_CHARACTERS:,}.",
    )
    pieces = _pieces(text)
    odds = _log_odds(logits([text, *(without(text, [piece]) for piece in pieces)]))
    effects = odds[0] - odds[1:]
    strongest = np.argsort(-effects, kind="stable")[: math.ceil(MOST_MARKED * len(pieces))]
    marked = np.sort(strongest[effects[strongest] > LEAST_EFFECT * effects.max(initial=1e-4)])
    runs = np.split(marked, np.flatnonzero(np.diff(marked) > 1) + 1) if len(marked) else []
    edges = [(pieces[run[0]][0], pieces[run[-1]][1], float(effects[run].sum())) for run in runs]
    return [Span(start, end, text[start:end], weight) for start, end, weight in edges]


def without(text: str, cuts: Iterable[tuple[int, int]]) -> str:
    """Each cut takes one following space along, so that no gap tells of it."""
    for start, end in sorted(cuts, reverse=True):
        text = text[:start] + text[end:].removeprefix(" ")
    return text


def _pieces(text: str) -> list[tuple[int, int]]:
    words = [word.span() for word in _WORD.finditer(text)]
    size = math.ceil(len(words) / MOST_PIECES) or 1
    return [(words[i][0], words[i : i + size][-1][1]) for i in range(0, len(words), size)]


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of the first row's label. Unlike a probability, they still move when the model is sure."""
    label = logits[0].argmax()
    return logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)


@dataclass(frozen=True)
class Prediction:
    prediction: str | None
    confidence: float | None
    probabilities: dict[str, float] | None
    error: str | None


@dataclass(frozen=True)
class Explained(Prediction):
    spans: list[Span]


class Classifier:
    def __init__(
        self, model: StoredModel, device: Device = "auto", precision: Precision = "fp32"
    ) -> None:
        model.check_precision(precision)
        self.config, self.labels, self.seen = model.config, model.config.labels, model.seen
        self.profiler, self.members = model.profiler(), []
        may_take_gpu = models.device_for(model.families, device) != "cpu"
        self._obstacle = devices.usable_gpus()[1] if may_take_gpu else None
        for member in model.members:
            plain, ranges = network.restore(member), member.int8.ranges if member.int8 else None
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
        """One prediction for each text. A missing or blank text gets an `error` instead."""
        return [Prediction(**row) for row in self.label_columns([_column(texts)]).to_pylist()]

    def explain(self, texts: str | Iterable[str | None]) -> list[Explained]:
        """`predict`, with the spans of each text that drove its label."""

        def spans(text: str) -> list[Span]:
            return find_spans(text, lambda cut: self.logits(normalise([_column(cut)])))

        given = _column(texts).to_pylist()
        answers = zip(given, self.predict(given), strict=True)
        return [Explained(**vars(p), spans=[] if p.error else spans(text)) for text, p in answers]

    def label_columns(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        fields = normalise(columns)
        error = missing_text(fields)
        return self.columns(self.probabilities(fields.filter(error.is_null())), error)

    def columns(self, scored: np.ndarray, error: pa.Array) -> pa.RecordBatch:
        """The output of scoring, from the probabilities of the rows that have no error."""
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
        return softmax(self.logits(fields))

    def logits(self, fields: pa.LargeListArray) -> np.ndarray:
        parts = [
            sum(engine.logits(encode(texts)) / t for encode, engine, t in self.members)
            for texts in slices(fields)
        ]
        return np.concatenate([np.empty((0, len(self.labels)), np.float32), *parts])


def _column(texts: str | Iterable[str | None]) -> pa.Array:
    return pa.array([texts] if isinstance(texts, str) else texts, pa.string(), from_pandas=True)
