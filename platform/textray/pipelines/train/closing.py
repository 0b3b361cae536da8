"""Closing a run: register its best model, test it once, and set it against the champion."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from textray.console import say
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.inference.config import StoredModel
from textray.locks import Confirm
from textray.pipelines import evaluate
from textray.pipelines.actors import Pool
from textray.pipelines.train import calibrating
from textray.tracking import registry, store
from textray.tracking.runs import Run
from textray.training.checkpoint import Validated
from textray.training.metrics import Metrics


@dataclass(frozen=True)
class Rival:
    """The champion, on the new model's validation rows."""

    model: str
    validation: Metrics


@dataclass(frozen=True)
class Training:
    model: str
    name: str
    version: int
    champion: bool
    family: str
    run_id: str
    validation: Metrics
    test: Metrics | None
    rival: Rival | None
    int8_accuracy: float | None  # on the validation rows
    seconds: float


def publish(
    model: StoredModel,
    best: Validated,
    name: str,
    run: Run,
    corpus: Prepared,
    test: Sequence[Source],
    scorers: Pool,
    confirm: Confirm,
) -> Training:
    model = calibrating.calibrated(model, corpus, best.metrics)
    family, source = model.config.family, run.log_model(model)
    confirm()
    version = store.patiently(
        lambda: registry.register(name, source, run.id, family, best.metrics.accuracy),
        run.wait_minutes,
    )
    _record(run, "best_validation", best.metrics, best.step)
    if (int8 := model.int8.accuracy if model.int8 else None) is not None:
        run.log({"int8_validation_accuracy": int8}, best.step)

    tested = None
    if test:
        tested = evaluate.measure(model, test, scorers)
        tested = replace(tested, rejected=corpus.manifest.test_rejected)
        _record(run, "test", tested, best.step)
    champion = registry.CHAMPION in version.aliases
    if rival := None if champion else _rival(name, corpus, scorers):
        _record(run, "champion_validation", rival.validation, best.step)

    measures = best.metrics, tested, rival, int8
    return Training(version.uri, name, version.version, champion, family, run.id, *measures, 0)


def _rival(name: str, corpus: Prepared, scorers: Pool) -> Rival | None:
    """The new model is registered by now, so nothing here may fail the run."""
    try:
        uri, model = registry.fetch(name)
        return Rival(uri, evaluate.measure(model, corpus.sources("validation"), scorers))
    except TextrayError as error:
        say(f"The champion cannot be measured on these rows. {error}")
        return None


def _record(run: Run, split: str, metrics: Metrics, step: int) -> None:
    run.log(metrics.scalars(split), step)
    run.attach(f"{split}.json", asdict(metrics))  # labels cannot be part of a metric's key
