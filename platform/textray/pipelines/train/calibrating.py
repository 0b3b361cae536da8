"""Making a trained character network ready for int8, and measuring what that costs."""

from dataclasses import replace

import pyarrow as pa

from textray import models
from textray.cluster import nodes
from textray.console import bar
from textray.corpus.prepared import Prepared, read_shard
from textray.inference import devices, network
from textray.inference.classifier import Classifier
from textray.inference.config import Calibration, StoredModel
from textray.inference.engine import record_ranges
from textray.models.kernels import HAS_ONEDNN
from textray.training.metrics import Metrics, Tally

TRAINING_ROWS = 512


def calibrated(model: StoredModel, corpus: Prepared, validation: Metrics) -> StoredModel:
    """The ranges come from training rows, and `validation` is the model's result in float32."""
    config = model.config
    if not models.family(config.family).is_packed:
        return model
    with bar("Calibrating int8"), devices.threads(nodes.own_cores()):
        ids = config.encoder(corpus.sample(TRAINING_ROWS))
        ranges = record_ranges(config.family, network.restore(model), ids)
        calibration = Calibration(ranges, validation.accuracy, None)
        if HAS_ONEDNN:
            accuracy = _accuracy(replace(model, int8=calibration), corpus)
            calibration = replace(calibration, accuracy=accuracy)
    return replace(model, int8=calibration)


def _accuracy(model: StoredModel, corpus: Prepared) -> float:
    rows = pa.concat_batches([*map(read_shard, corpus.shards("validation"))])
    probabilities = Classifier(model, "cpu", "int8").probabilities(rows["fields"])
    labels = model.config.labels
    return Tally.of(probabilities, rows["label"].to_pylist(), labels).metrics(labels).accuracy
