"""Measure a model on labelled files. Every usable row counts, duplicates too."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from textray.cluster import datasets, visibility
from textray.console import counted
from textray.corpus import chunks, labels
from textray.corpus.chunks import Chunk
from textray.corpus.sources import Source, check_labels
from textray.errors import require
from textray.inference.config import StoredModel
from textray.jobs import EvaluateJob
from textray.pipelines import models
from textray.pipelines.actors import Pool, session_for
from textray.training.metrics import Metrics, Tally

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier


def evaluate(job: EvaluateJob) -> Metrics:
    _, model = models.load(job.model)
    model.check_precision(job.precision)
    sources = models.inputs(model, job.data, job.reading, labelled=True)
    with session_for(job.hardware, model, sources):
        pool = Pool.fit(job.hardware, job.precision)
        visibility.check_with_a_worker(visibility.of_inputs(sources), pool.budget, job.hardware)
        return measure(model, sources, pool)


def measure(model: StoredModel, sources: Sequence[Source], pool: Pool) -> Metrics:
    total, rejected, classes = Tally(), Counter[str](), model.config.labels
    results = pool.run("Evaluating", _tally, model, chunks.whole(sources))
    for tally, reasons in datasets.without_failures(results):
        total, rejected = total + tally, rejected + reasons
        if len(total.labels) > labels.MAX_CLASSES:
            labels.check_count(list(total.labels), sources[0].label)
    require(total.labels, f"No usable rows ({counted(rejected)}). Check --text and --label.")
    check_labels(sources[0], total.labels, classes)
    return replace(total.metrics(classes), rejected=dict(rejected))


def _tally(classifier: "Classifier", chunk: Chunk) -> tuple[Tally, Counter[str]]:
    usable = chunk.usable
    truth = list(map(labels.spelt_as(classifier.labels), usable["label"].to_pylist()))
    probabilities = classifier.probabilities(usable["fields"])
    return Tally.of(probabilities, truth, classifier.labels), chunk.counts("error")
