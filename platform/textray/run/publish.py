"""Publishing a trained model: calibrate it, register it, test it once, and compare the champion."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray import models
from textray.cluster import resources
from textray.cluster.failures import raise_failures
from textray.cluster.scorers import Scorers
from textray.console import bar, say
from textray.corpus import chunks
from textray.corpus.chunks import Chunk
from textray.corpus.prepared import Prepared
from textray.errors import TextrayError
from textray.inference import devices, network, onednn
from textray.inference.classifier import Classifier
from textray.inference.config import SEEN, Calibration, StoredModel, save_seen
from textray.inference.drift import Baseline, Profiler, known_characters
from textray.inference.engine import record_ranges, softmax
from textray.jobs import Hardware
from textray.report import page
from textray.report.evaluation import Evaluation, EvaluationSums, measure
from textray.run.lifecycle import OpenRun
from textray.storage.paths import write_file
from textray.tracking import registry, store
from textray.tracking.runs import Tracker
from textray.training.metrics import Metrics, fit_temperatures

REPORT = "report.html"

# What publishing keeps for itself of a time limit: so many seconds, and so large a share.
RESERVED_SECONDS = 15
RESERVED_SHARE = 0.06

INT8_ROWS = 512  # of the training split, from which int8's ranges are taken
ALPHABET_ROWS = 20_000  # of the training split, whose characters count as known


@dataclass(frozen=True)
class ChampionResult:
    """How the champion does on the new model's validation rows."""

    model: str
    validation: Evaluation


@dataclass(frozen=True)
class Training:
    """The result of `train`: the model that was registered, and how good it is."""

    model: str
    name: str
    version: int
    champion: bool
    family: str
    run_id: str
    validation: Evaluation
    test: Evaluation | None
    rival: ChampionResult | None
    int8_accuracy: float | None  # on the validation rows
    seconds: float = 0


def time_for_training(limit: float, test_seconds: float = 0) -> float:
    """Return the part of a time limit that publishing leaves, given how long the test may take."""
    reserved = min(max(test_seconds, RESERVED_SHARE * limit), limit / 3)
    return limit - RESERVED_SECONDS - reserved


def publish(
    run: OpenRun[Any],
    model: StoredModel,
    *,
    step: int = 0,
    sample: Prepared | None = None,
    tracker: Tracker | None = None,
    hardware: Hardware | None = None,
    has_temperature: bool = False,
) -> Training:
    """Register the model, and log its results at `step`.

    A search passes the `sample` of the corpus that the model trained on, the `tracker` of the
    trial, and the `hardware` to score on. A race has fitted the temperature already, on more rows
    than the validation split.
    """
    corpus = sample or run.corpus
    tracker = tracker or run.tracker
    scorers = Scorers.choose(run.backend, hardware or run.job.hardware, model.families)

    if run.inputs.base:  # it has learned from those rows too
        model = replace(model, seen=run.inputs.base.seen)
    model, sums = _calibrate(model, corpus, scorers, has_temperature)
    validation = _log_evaluation(tracker, "best_validation", sums, model, step)
    _warn_if_at_chance(validation)

    source = _upload_once(run, model, tracker)
    run.store.confirm_lock()
    version = store.retry_on_outage(
        lambda: registry.register(run.name, source, tracker.id, model.family, validation.accuracy),
        tracker.wait_minutes,
    )
    int8_accuracy = model.int8.accuracy if model.int8 else None
    if int8_accuracy is not None:
        tracker.log_metrics({"int8_validation_accuracy": int8_accuracy}, step)

    test = None
    if run.corpus.shards("test"):
        sums = _measure_split(model, run.corpus, "test", scorers)
        sums = replace(sums, rejected=Counter(run.corpus.manifest.test_rejected))
        test = _log_evaluation(tracker, "test", sums, model, step)
    title = f"{version.uri} ({model.family})"
    rows = "the test set" if test else "the validation split"
    report = page.render(test or validation, sums.mistakes, title, rows, run.job.quote_texts)
    tracker.attach_text(REPORT, report)

    is_champion = registry.CHAMPION in version.aliases
    return Training(
        model=version.uri,
        name=run.name,
        version=version.version,
        champion=is_champion,
        family=model.family,
        run_id=tracker.id,
        validation=validation,
        test=test,
        rival=None if is_champion else _measure_champion(run.name, corpus, scorers, tracker, step),
        int8_accuracy=int8_accuracy,
    )


def _upload_once(run: OpenRun[Any], model: StoredModel, tracker: Tracker) -> str:
    """Store the model with its MLflow run, and return its artifact URI.

    One that an earlier command registered is left alone. It may be in use, and a kill during a
    second upload would leave it cut short.
    """
    if source := store.retry_on_outage(
        lambda: registry.source_of(run.name, tracker.id), tracker.wait_minutes
    ):
        return source
    assert model.seen
    write_file(run.scratch / SEEN, save_seen(model.seen))
    tracker.attach_file(run.scratch / SEEN)  # beside the model, so that it is not served with it
    return tracker.log_model(model)


def _calibrate(
    model: StoredModel, corpus: Prepared, scorers: Scorers, has_temperature: bool
) -> tuple[StoredModel, EvaluationSums]:
    """Add a temperature, a drift baseline and int8's ranges. Return its validation result too."""
    config = model.config
    rows, logits = _validation_logits(model, corpus, scorers)
    truth = pc.index_in(rows["label"], pa.array(config.labels)).to_numpy()
    if not has_temperature:
        [temperature] = fit_temperatures([logits], truth)
        model = replace(model, temperature=temperature)
        logits = logits / temperature
    probabilities = softmax(logits)

    known = known_characters(config.encoder, corpus.sample_texts(ALPHABET_ROWS))
    profiler = Profiler(config.encoder, config.labels, known)
    profile = profiler.profile(profiler.sums(rows["fields"], probabilities))
    seen = corpus.seen() | model.seen if model.seen else corpus.seen()
    model = replace(model, baseline=Baseline(known, profile), seen=seen)

    if models.family(config.family).has_int8 and not model.partners:
        accuracy = float(np.mean(probabilities.argmax(axis=1) == truth))
        int8 = _calibrate_int8(model, corpus, rows["fields"], truth, accuracy)
        model = replace(model, int8=int8)
    return model, EvaluationSums.of(rows, probabilities, config.labels, model.seen)


def _validation_logits(
    model: StoredModel, corpus: Prepared, scorers: Scorers
) -> tuple[pa.RecordBatch, np.ndarray]:
    """Return the validation rows and the model's logits, in one order whatever the backend."""
    scorers = scorers.for_rows(corpus.manifest.splits["validation"])
    files = chunks.whole(corpus.sources("validation"))
    results = raise_failures(scorers.run("Calibrating", _chunk_logits, model, files))
    _, rows, logits = zip(*sorted(results), strict=True)
    return pa.concat_batches(rows), np.concatenate(logits)


def _chunk_logits(classifier: Classifier, chunk: Chunk) -> tuple[str, pa.RecordBatch, np.ndarray]:
    return chunk.name, chunk.traced, classifier.logits(chunk.usable["fields"])


def _calibrate_int8(
    model: StoredModel, corpus: Prepared, texts: pa.Array, truth: np.ndarray, fp32_accuracy: float
) -> Calibration:
    """Take the ranges from training rows, and measure what they cost on the validation texts."""
    with bar("Calibrating int8"), devices.threads(resources.own_cores()):
        ids = model.config.encoder(corpus.sample_texts(INT8_ROWS))
        ranges = record_ranges(model.config.family, network.restore(model), ids)
        unmeasured = Calibration(ranges, fp32_accuracy, accuracy=None)
        if not onednn.has_int8():
            return unmeasured
        logits = Classifier(replace(model, int8=unmeasured), "cpu", "int8").logits(texts)
    return replace(unmeasured, accuracy=float(np.mean(logits.argmax(axis=1) == truth)))


def _measure_champion(
    name: str, corpus: Prepared, scorers: Scorers, tracker: Tracker, step: int
) -> ChampionResult | None:
    """The new model is registered by now, so a champion that cannot be measured fails nothing."""
    try:
        uri, champion = registry.fetch(name)
        sums = _measure_split(champion, corpus, "validation", scorers)
    except TextrayError as error:
        say(f"The champion cannot be measured on these rows. {error}")
        return None
    evaluation = _log_evaluation(tracker, "champion_validation", sums, champion, step)
    return ChampionResult(uri, evaluation)


def _measure_split(
    model: StoredModel, corpus: Prepared, split: str, scorers: Scorers
) -> EvaluationSums:
    return measure(model, corpus.sources(split), scorers.for_rows(corpus.manifest.splits[split]))


def _log_evaluation(
    tracker: Tracker, prefix: str, sums: EvaluationSums, model: StoredModel, step: int
) -> Evaluation:
    evaluation = sums.evaluation(model.config.labels)
    tracker.log_metrics(evaluation.scalars(prefix), step)
    tracker.attach_json(f"{prefix}.json", asdict(evaluation))  # labels cannot be in a metric's key
    return evaluation


def _warn_if_at_chance(metrics: Metrics) -> None:
    majority = max(scores.rows for scores in metrics.classes.values()) / metrics.rows
    standard_error = math.sqrt(majority * (1 - majority) / metrics.rows)
    if metrics.accuracy <= majority + standard_error:
        say(
            f"The model is no better than always naming the commonest class ({majority:.1%}). "
            "Check the columns, or give it more rows or --epochs.",
            "yellow",
        )
