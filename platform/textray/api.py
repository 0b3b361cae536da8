"""The Python API. Options are the command line's flags and `--set` keys, by the same names.

Each function imports its pipeline when called, so that none pays for another's libraries.
"""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from textray.config import parse
from textray.jobs import (
    AUTO,
    Device,
    EmbedJob,
    EvaluateJob,
    ExportJob,
    InspectJob,
    Precision,
    PredictJob,
    PrepareJob,
    ProbeJob,
    ScoreJob,
    TrainJob,
    TuneJob,
)

if TYPE_CHECKING:
    from textray.corpus.prepared import Manifest
    from textray.inference.classifier import Classifier, Prediction
    from textray.pipelines.embed import Embedded
    from textray.pipelines.export import Exported
    from textray.pipelines.inspect import Survey
    from textray.pipelines.score import Scores
    from textray.pipelines.train import Training
    from textray.pipelines.tune import Tuning
    from textray.report.evaluation import Evaluation
    from textray.vectors.probes import Findings

Location = str | PathLike[str]
Data = Location | Sequence[Location]


def inspect(data: Data, **options: Any) -> Survey:
    """Find what would be read: formats, columns, labels, lengths, duplicates and rejects."""
    job = parse(InspectJob, {"data": data, **options})
    from textray.pipelines.inspect import inspect

    return inspect(job)


def prepare(data: Data, out: Location, **options: Any) -> Manifest:
    """De-duplicate, split and shuffle labelled files into a folder that `train` accepts."""
    job = parse(PrepareJob, {"data": data, "out": out, **options})
    from textray.pipelines.prepare import prepare

    return prepare(job)


def train(data: Data, **options: Any) -> Training:
    """Train a classifier, and register it in MLflow. With no `model`, the best in a race."""
    job = parse(TrainJob, {"data": data, **options})
    from textray.pipelines.race import race
    from textray.pipelines.train import train

    return race(job) if job.model == AUTO and not job.from_ else train(job)


def tune(data: Data, **options: Any) -> Tuning:
    """Search a `space` of settings, and register the model that validates best."""
    job = parse(TuneJob, {"data": data, **options})
    from textray.pipelines.tune import tune

    return tune(job)


def evaluate(model: Location, data: Data, **options: Any) -> Evaluation:
    """Measure a model on labelled files. `report` names an HTML file to write."""
    job = parse(EvaluateJob, {"model": model, "data": data, **options})
    from textray.pipelines.evaluate import evaluate

    return evaluate(job)


def score(model: Location, data: Data, out: Location, **options: Any) -> Scores:
    """Label every record of the files, and write the results to a folder of Parquet parts."""
    job = parse(ScoreJob, {"model": model, "data": data, "out": out, **options})
    from textray.pipelines.score import score

    return score(job)


def predict(model: Location, texts: str | Sequence[str], **options: Any) -> list[Prediction]:
    """Label a few texts in this process. To do so more than once, `load` the model."""
    job = parse(PredictJob, {"model": model, "texts": texts, **options})
    classifier = load(job.model, job.device)
    return [*classifier.explain(job.texts)] if job.explain else classifier.predict(job.texts)


def export(model: Location, out: Location, **options: Any) -> Exported:
    """Write a model to a plain folder, or with `format="onnx"` as ONNX."""
    job = parse(ExportJob, {"model": model, "out": out, **options})
    from textray.pipelines.export import export

    return export(job)


def embed(data: Data, out: Location, **options: Any) -> Embedded:
    """Train word vectors or a sentence encoder on texts, labelled or not."""
    job = parse(EmbedJob, {"data": data, "out": out, **options})
    from textray.pipelines.embed import embed

    return embed(job)


def probe(vectors: Location, **options: Any) -> Findings:
    """Find the neighbours of words in a file of vectors, and score it on analogies or WordSim."""
    job = parse(ProbeJob, {"vectors": vectors, **options})
    from textray.pipelines.embed import probe

    return probe(job)


def load(model: Location, device: Device = "auto", precision: Precision = "fp32") -> Classifier:
    """A model by name, URI or folder. It needs no Ray."""
    from textray.inference.classifier import Classifier
    from textray.pipelines import models

    return Classifier(models.load(fspath(model))[1], device, precision)
