"""The Python API. Options are the command line's flags and `--set` keys, by the same names.

Each function parses its options into a job and hands that to `run`, as the command line does.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
    Job,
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
    from textray.pipelines.tune import Tuning
    from textray.report.evaluation import Evaluation
    from textray.run.publish import Training
    from textray.vectors.probes import Findings

Location = str | PathLike[str]
Data = Location | Sequence[Location]


def inspect(data: Data, **options: Any) -> Survey:
    """Find what would be read: formats, columns, labels, lengths, duplicates and rejects."""
    return run(parse(InspectJob, {"data": data, **options}))


def prepare(data: Data, out: Location, **options: Any) -> Manifest:
    """De-duplicate, split and shuffle labelled files into a folder that `train` accepts."""
    return run(parse(PrepareJob, {"data": data, "out": out, **options}))


def train(data: Data, **options: Any) -> Training:
    """Train a classifier, and register it in MLflow. With no `model`, `auto` picks the family."""
    return run(parse(TrainJob, {"data": data, **options}))


def tune(data: Data, **options: Any) -> Tuning:
    """Search a `space` of settings, and register the model that validates best."""
    return run(parse(TuneJob, {"data": data, **options}))


def evaluate(model: Location, data: Data, **options: Any) -> Evaluation:
    """Measure a model on labelled files. `report` names an HTML file to write."""
    return run(parse(EvaluateJob, {"model": model, "data": data, **options}))


def score(model: Location, data: Data, out: Location, **options: Any) -> Scores:
    """Label every record of the files, and write the results to a folder of Parquet parts."""
    return run(parse(ScoreJob, {"model": model, "data": data, "out": out, **options}))


def predict(model: Location, texts: str | Iterable[str | None], **options: Any) -> list[Prediction]:
    """Label a few texts in this process. To do so more than once, `load` the model.

    The texts may be a list, an array or a pandas Series. A missing one gets an `error`.
    """
    return run(parse(PredictJob, {"model": model, "texts": texts, **options}))


def export(model: Location, out: Location, **options: Any) -> Exported:
    """Write a model to a plain folder, or with `format="onnx"` as ONNX."""
    return run(parse(ExportJob, {"model": model, "out": out, **options}))


def embed(data: Data, out: Location, **options: Any) -> Embedded:
    """Train word vectors or a sentence encoder on texts, labelled or not."""
    return run(parse(EmbedJob, {"data": data, "out": out, **options}))


def probe(vectors: Location, **options: Any) -> Findings:
    """Find the neighbours of words in a file of vectors, and score it on analogies or WordSim."""
    return run(parse(ProbeJob, {"vectors": vectors, **options}))


def load(model: Location, device: Device = "auto", precision: Precision = "fp32") -> Classifier:
    """Load a model by name, URI or folder, to label texts in this process. It needs no Ray."""
    from textray.inference.classifier import Classifier
    from textray.tracking.references import load_model

    _, stored = load_model(fspath(model))
    return Classifier(stored, device, precision)


def run(job: Job) -> Any:
    """Run a parsed job, and return its result.

    A pipeline is imported only when it is needed, so that no job pays for another's libraries.
    """
    match job:
        case InspectJob():
            from textray.pipelines.inspect import inspect

            return inspect(job)
        case PrepareJob():
            from textray.pipelines.prepare import prepare

            return prepare(job)
        case TrainJob() if job.model == AUTO and not job.from_:
            from textray.pipelines.auto import auto

            return auto(job)
        case TrainJob():
            from textray.pipelines.train import train

            return train(job)
        case TuneJob():
            from textray.pipelines.tune import tune

            return tune(job)
        case EvaluateJob():
            from textray.pipelines.evaluate import evaluate

            return evaluate(job)
        case ScoreJob():
            from textray.pipelines.score import score

            return score(job)
        case PredictJob():
            classifier = load(job.model, job.device)
            return classifier.explain(job.texts) if job.explain else classifier.predict(job.texts)
        case ExportJob():
            from textray.pipelines.export import export

            return export(job)
        case EmbedJob():
            from textray.pipelines.embed import embed

            return embed(job)
        case ProbeJob():
            from textray.pipelines.embed import probe

            return probe(job)
