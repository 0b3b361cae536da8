"""Measure a model on labelled files. Every usable row counts, duplicates too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from textray.cluster import datasets, resources, visibility
from textray.console import counted
from textray.corpus import chunks, labels
from textray.corpus.chunks import Chunk
from textray.corpus.sources import Source, check_labels, paths_of
from textray.errors import require
from textray.inference.config import StoredModel
from textray.jobs import EvaluateJob
from textray.pipelines import models
from textray.pipelines.actors import Pool, session_for
from textray.report import page
from textray.report.evaluation import Evaluation, EvaluationSums
from textray.storage import paths
from textray.storage.paths import AnyPath, write_file

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier


def evaluate(job: EvaluateJob) -> Evaluation:
    uri, model = models.load(job.model)
    model.check_precision(job.precision)
    sources = models.inputs(model, job.data, job.reading, labelled=True)
    report = _destination(job.report, sources) if job.report else None
    with session_for(job.hardware, model, sources):
        pool = Pool.fit(resources.suited(job.hardware, model.families), job.precision)
        visibility.check_with_a_worker(visibility.of_inputs(sources), pool.budget, job.hardware)
        review = measure(model, sources, pool)

    measured = review.evaluation(model.config.labels)
    if report:
        more = f" and {len(job.data) - 1:,} more" * (len(job.data) > 1)
        names = f"{uri} ({model.family})", job.data[0] + more
        write_file(report, page.render(measured, review.mistakes, *names, quoting=True).encode())
    return measured


def measure(model: StoredModel, sources: Sequence[Source], pool: Pool) -> EvaluationSums:
    total, results = EvaluationSums(), pool.run("Evaluating", _review, model, chunks.whole(sources))
    for review in datasets.without_failures(results):
        total += review
        if len(found := total.tally.labels) > labels.MAX_CLASSES:
            labels.check_count(list(found), sources[0].label)
    require(
        total.tally.labels, f"No usable rows ({counted(total.rejected)}). Check --text and --label."
    )
    check_labels(sources[0], total.tally.labels, model.config.labels)
    return total


def _review(classifier: "Classifier", chunk: Chunk) -> EvaluationSums:
    probabilities = classifier.probabilities(chunk.usable["fields"])
    review = EvaluationSums.of(chunk.traced, probabilities, classifier.labels, classifier.seen)
    return replace(review, rejected=chunk.counts("error"))


def _destination(name: str, sources: Sequence[Source]) -> AnyPath:
    """A slip such as `--report test.csv` must cost no data."""
    path = paths.locate(name)
    require(
        path.suffix.lower() in (".html", ".htm") and not path.is_dir(),
        f"--report takes a file such as report.html, not {name}.",
    )
    is_input = path.exists() and path.resolve() in (each.resolve() for each in paths_of(sources))
    require(not is_input, f"--report {name} is one of the inputs. Name another file.")
    return path
