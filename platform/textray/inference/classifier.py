"""A trained model, ready to label texts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textray import models
from textray.inference import devices, network, occlusion
from textray.inference.config import StoredModel
from textray.inference.engine import Engine, softmax
from textray.inference.occlusion import Span
from textray.settings import Device, Precision
from textray.text.normalise import missing_text, normalise, slices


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
            return occlusion.spans(text, lambda cut: self.logits(normalise([_column(cut)])))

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
