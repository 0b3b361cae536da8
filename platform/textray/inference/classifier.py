"""A trained model, ready to label texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textray.inference import devices, network
from textray.inference.config import StoredModel
from textray.inference.engine import Engine
from textray.settings import Device, Precision
from textray.text.normalise import missing_text, normalise, slices


@dataclass(frozen=True)
class Prediction:
    prediction: str | None
    confidence: float | None
    probabilities: dict[str, float] | None
    error: str | None


class Classifier:
    def __init__(
        self, model: StoredModel, device: Device = "auto", precision: Precision = "fp32"
    ) -> None:
        self.config = model.config
        self.labels = model.config.labels
        model.check_precision(precision)
        plain, ranges = network.restore(model), model.int8.ranges if model.int8 else None
        self.engine = Engine(model.config.family, plain, devices.choose(device), precision, ranges)

    def predict(self, texts: str | Iterable[str | None]) -> list[Prediction]:
        """One prediction for each text. A missing or blank text gets an `error` instead."""
        column = pa.array(
            [texts] if isinstance(texts, str) else texts, pa.string(), from_pandas=True
        )
        return [Prediction(**row) for row in self.label_columns([column]).to_pylist()]

    def label_columns(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        fields = normalise(columns)
        return self.label(fields, missing_text(fields))

    def label(self, fields: pa.LargeListArray, error: pa.Array) -> pa.RecordBatch:
        """The output columns of scoring: null wherever there is an error."""
        failed = error.is_valid().to_numpy(zero_copy_only=False)
        probabilities = np.zeros((len(fields), len(self.labels)), np.float32)
        probabilities[~failed] = self.probabilities(fields.filter(~failed))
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
        parts = [self.engine.probabilities(self.config.encoder(texts)) for texts in slices(fields)]
        return np.concatenate([np.empty((0, len(self.labels)), np.float32), *parts])
