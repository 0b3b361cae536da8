"""Measuring a model on labelled rows.

An evaluation keeps only sums of its rows. Those of any chunks add up, in any order, so the result
does not depend on the number of workers.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from textray.cluster.failures import raise_failures
from textray.cluster.scorers import Scorers
from textray.console import counted
from textray.corpus import chunks
from textray.corpus.chunks import Chunk
from textray.corpus.hashes import TrainingHashes
from textray.corpus.labels import MAX_CLASSES, check_count, spelt_as
from textray.corpus.sources import Source, check_labels
from textray.errors import require
from textray.inference.config import StoredModel
from textray.text import normalise
from textray.training.metrics import CONFIDENCE_EDGES, Metrics, MetricSums, interval

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

MISTAKES = 25  # that are kept, the most confident
EXCERPT = 600  # characters of each
THRESHOLDS = np.array([0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1])
LENGTH_EDGES = np.array([0, *2 ** np.arange(4, 31)])
UNCHECKED, NEW, SEEN = range(3)  # whether the model was trained on a row's text


@dataclass(frozen=True)
class Band:
    """The rows whose confidence, or length, is from `low` to below `high`."""

    low: float
    high: float
    rows: int
    accuracy: float
    confidence: float


@dataclass(frozen=True)
class Threshold:
    """What accepting only the answers of at least this confidence gives."""

    confidence: float
    coverage: float
    precision: float


@dataclass(frozen=True)
class Overlap:
    """How many of the rows the model was trained on."""

    rows: int  # whose text the model was trained on
    checked: int  # all, unless it had over a million training rows
    accuracy_without: float | None  # on the other checked rows

    def __str__(self) -> str:
        text = (
            f"The model was trained on the text of {self.rows:,} of {self.checked:,} rows checked."
        )
        if self.rows and self.accuracy_without is not None:
            text += f" On the others, accuracy is {self.accuracy_without:.2%}."
        return text


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """The result of `evaluate`: the metrics, and how they vary with confidence and length."""

    interval: list[float]  # of the accuracy, at 95%
    thresholds: list[Threshold]
    reliability: list[Band]
    lengths: list[Band]
    overlap: Overlap | None


@dataclass(frozen=True)
class Mistake:
    """A row that the model got wrong."""

    source: str
    row: int
    label: str
    prediction: str
    confidence: float
    text: str


@dataclass(frozen=True)
class EvaluationSums:
    """The sums of some rows, from which an `Evaluation` follows.

    Each array has, for each of some bands, its rows, right answers and summed confidence.
    """

    counts: MetricSums = field(default_factory=MetricSums)
    rejected: Counter[str] = field(default_factory=Counter)
    by_confidence: np.ndarray = field(default_factory=lambda: np.zeros((1, 3)))
    by_threshold: np.ndarray = field(default_factory=lambda: np.zeros((1, 3)))
    by_length: np.ndarray = field(default_factory=lambda: np.zeros((1, 3)))
    by_novelty: np.ndarray = field(default_factory=lambda: np.zeros((1, 3)))
    mistakes: list[Mistake] = field(default_factory=list)  # the most confident first

    @classmethod
    def of(
        cls,
        records: pa.RecordBatch,
        probabilities: np.ndarray,
        labels: Sequence[str],
        seen: TrainingHashes | None,
    ) -> Self:
        """Sum up the records and the model's answers to them."""
        fields = records["fields"]
        truth = list(map(spelt_as(labels), records["label"].to_pylist()))
        predicted = np.array(labels, object)[probabilities.argmax(axis=1)]
        right = predicted == np.array(truth, object)
        confidence = probabilities.max(axis=1)

        def banded(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
            bands = np.digitize(values, edges[1:-1])
            sums = [np.bincount(bands, each, len(edges) - 1) for each in (None, right, confidence)]
            return np.stack(sums, axis=1)

        novelty = np.sum(seen.look_up(fields), axis=0) if seen else np.full(len(truth), UNCHECKED)
        wrong = np.flatnonzero(~right)
        worst = wrong[np.argsort(-confidence[wrong], kind="stable")[:MISTAKES]]
        mistakes = [
            Mistake(r["source"], r["row"], truth[i], predicted[i], float(confidence[i]), _text(r))
            for i, r in zip(worst, records.take(worst).to_pylist(), strict=True)
        ]
        return cls(
            counts=MetricSums.of(probabilities, truth, labels),
            by_confidence=banded(confidence, CONFIDENCE_EDGES),
            by_threshold=banded(confidence, THRESHOLDS),
            by_length=banded(normalise.lengths(fields), LENGTH_EDGES),
            by_novelty=banded(novelty, np.arange(4)),
            mistakes=mistakes,
        )

    def __add__(self, other: Self) -> Self:
        sums = {name: ours + vars(other)[name] for name, ours in vars(self).items()}
        sums["mistakes"].sort(key=lambda m: (-m.confidence, m.source, m.row))
        del sums["mistakes"][MISTAKES:]
        return type(self)(**sums)

    def evaluation(self, labels: Sequence[str]) -> Evaluation:
        """Work out the figures, for a model that has these labels."""
        metrics = self.counts.metrics(labels)
        above = self.by_threshold[::-1].cumsum(axis=0)[::-1]
        (new, right, _), (seen, _, _) = self.by_novelty[[NEW, SEEN]].tolist()
        overlap = Overlap(int(seen), int(new + seen), right / new if new else None)
        return Evaluation(
            **vars(replace(metrics, rejected=dict(self.rejected))),
            interval=interval(metrics.accuracy, metrics.rows),
            thresholds=[
                Threshold(band.low, band.rows / metrics.rows, band.accuracy)
                for band in _bands(above, THRESHOLDS)
            ],
            reliability=_bands(self.by_confidence, CONFIDENCE_EDGES),
            lengths=_bands(self.by_length, LENGTH_EDGES),
            overlap=overlap if overlap.checked else None,
        )


def measure(model: StoredModel, sources: Sequence[Source], scorers: Scorers) -> EvaluationSums:
    """Run a model over labelled files, and refuse labels that cannot be the model's."""
    total = EvaluationSums()
    results = scorers.run("Evaluating", _sum_chunk, model, chunks.whole(sources))
    for sums in raise_failures(results):
        total += sums
        if len(total.counts.labels) > MAX_CLASSES:
            check_count(list(total.counts.labels), sources[0].label)
    require(
        total.counts.labels,
        f"No usable rows ({counted(total.rejected)}). Check --text and --label.",
    )
    check_labels(sources[0], total.counts.labels, model.config.labels)
    return total


def _sum_chunk(classifier: "Classifier", chunk: Chunk) -> EvaluationSums:
    probabilities = classifier.probabilities(chunk.usable["fields"])
    sums = EvaluationSums.of(chunk.traced, probabilities, classifier.labels, classifier.seen)
    return replace(sums, rejected=chunk.counts("error"))


def _bands(sums: np.ndarray, edges: np.ndarray) -> list[Band]:
    return [
        Band(edges[i].item(), edges[i + 1].item(), int(rows), right / rows, confidence / rows)
        for i, (rows, right, confidence) in enumerate(sums.tolist())
        if rows
    ]


def _text(record: dict[str, list[str]]) -> str:
    text = " ".join(record["fields"])
    return text if len(text) <= EXCERPT else f"{text[:EXCERPT]}…"
