"""What a model learns from its corpus last: a temperature, a baseline, and int8's ranges."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray import models
from textray.cluster import datasets, nodes
from textray.console import bar
from textray.corpus import chunks
from textray.corpus.chunks import Chunk
from textray.corpus.prepared import Prepared
from textray.inference import devices, network
from textray.inference.classifier import Classifier
from textray.inference.config import Calibration, StoredModel
from textray.inference.drift import Baseline, Profiler, known_characters
from textray.inference.engine import record_ranges, softmax
from textray.models.packed.frames import HAS_ONEDNN
from textray.pipelines.actors import Pool
from textray.report.evaluation import EvaluationSums
from textray.training import metrics

INT8_ROWS, ALPHABET_ROWS = 512, 20_000  # of the training split


def calibrated(
    model: StoredModel, corpus: Prepared, pool: Pool, tempered: bool
) -> tuple[StoredModel, EvaluationSums]:
    """With its review on the validation rows. It may be `tempered` already, on more than those."""
    config = model.config
    rows, logits = _validate(model, corpus, pool)
    truth = pc.index_in(rows["label"], pa.array(config.labels)).to_numpy()
    if not tempered:
        [fitted] = metrics.fit_temperatures([logits], truth)
        model, logits = replace(model, temperature=fitted), logits / fitted
    probabilities = softmax(logits)

    known = known_characters(config.encoder, corpus.sample(ALPHABET_ROWS))
    profiler = Profiler(config.encoder, config.labels, known)
    model = replace(
        model,
        baseline=Baseline(known, profiler.profile(profiler.sums(rows["fields"], probabilities))),
        seen=corpus.seen() | model.seen if model.seen else corpus.seen(),
    )
    if models.family(config.family).has_int8 and not model.partners:
        accuracy = float(np.mean(probabilities.argmax(axis=1) == truth))
        model = replace(model, int8=_for_int8(model, corpus, rows["fields"], truth, accuracy))
    return model, EvaluationSums.of(rows, probabilities, config.labels, model.seen)


def _validate(
    model: StoredModel, corpus: Prepared, pool: Pool
) -> tuple[pa.RecordBatch, np.ndarray]:
    results = pool.run("Calibrating", _logits, model, chunks.whole(corpus.sources("validation")))
    _, rows, logits = zip(*sorted(datasets.without_failures(results)), strict=True)
    return pa.concat_batches(rows), np.concatenate(logits)


def _logits(classifier: Classifier, chunk: Chunk) -> tuple[str, pa.RecordBatch, np.ndarray]:
    return chunk.name, chunk.traced, classifier.logits(chunk.usable["fields"])


def _for_int8(
    model: StoredModel, corpus: Prepared, texts: pa.Array, truth: np.ndarray, accuracy: float
) -> Calibration:
    """The ranges come from training rows, and the cost is measured on the validation texts."""
    with bar("Calibrating int8"), devices.threads(nodes.own_cores()):
        ids = model.config.encoder(corpus.sample(INT8_ROWS))
        ranges = record_ranges(model.config.family, network.restore(model), ids)
        unmeasured = Calibration(ranges, accuracy, None)
        if not HAS_ONEDNN:
            return unmeasured
        logits = Classifier(replace(model, int8=unmeasured), "cpu", "int8").logits(texts)
    return replace(unmeasured, accuracy=float(np.mean(logits.argmax(axis=1) == truth)))
