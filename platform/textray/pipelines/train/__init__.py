"""Files to a registered model: prepare, quantize, fit, register, test."""

import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from textray.cluster import resources, session, visibility
from textray.cluster.visibility import SHARE, Need
from textray.console import say
from textray.corpus.prepared import Prepared
from textray.errors import TextrayError
from textray.folders import scratch
from textray.jobs import TrainJob
from textray.pipelines import evaluate, prepare
from textray.pipelines.actors import Pool
from textray.pipelines.train import fitting, inputs, opening, unfinished, watcher
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import Slot
from textray.places import Place
from textray.text import pinyin
from textray.tracking import registry, runs, store
from textray.tracking.runs import Run
from textray.training import checkpoint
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
    seconds: float


def train(job: TrainJob) -> Training:
    began = time.monotonic()
    name = _default_name(job.data[0]) if job.name is None else job.name
    registry.check_name(name)
    with unfinished.claimed(job, name) as slot:
        found = inputs.gather(job, slot.record)
        with session.connected(job.hardware.address), scratch(slot.storage, slot.folder) as folder:
            training = _train(found, name, slot, folder)
        slot.end()
    return replace(training, seconds=round(time.monotonic() - began, 2))


def _train(found: Inputs, name: str, slot: Slot, folder: Place) -> Training:
    job, hardware, shared = found.job, found.job.hardware, _shared(slot, folder, found.tracking)
    budget, scorers = resources.budget(hardware), Pool.fit(hardware)
    read = found.prepared.held_out()[:1] if found.prepared else found.pool + found.test
    visibility.check_with_a_worker(visibility.of_inputs(read) + shared, budget, hardware)

    corpus = found.prepared or prepare.build(found.pool, found.test, job.splitting, folder)
    say(corpus.manifest.summary())
    if slot.record and slot.record.fingerprint != corpus.manifest.fingerprint:
        slot.give_up("its rows were others")
        return _train(inputs.gather(job, None), name, slot, folder)

    earlier = slot.record.run_id if slot.record else None
    with runs.started(name, earlier, hardware.wait_minutes) as run:
        task = fitting.task(found, corpus, opening.begin(found, corpus, slot, run), slot, folder)
        end = fitting.fit(job, task, budget, run, folder, shared)
        if end.best is None:
            slot.end()  # it diverged, and would again
        best = watcher.conclude(task.schedule, end)

        run.complete(end.curve)
        model = checkpoint.best_model(task.checkpoint, task.config)
        source = run.log_model(model)
        slot.confirm()
        version = store.patiently(
            lambda: registry.register(name, source, run.id, job.model, best.metrics.accuracy),
            hardware.wait_minutes,
        )
        _record(run, "best_validation", best.metrics, best.step)

        tested = None
        if corpus.shards("test"):
            tested = evaluate.measure(model, corpus.held_out(), scorers)
            tested = replace(tested, rejected=corpus.manifest.test_rejected)
            _record(run, "test", tested, best.step)
        champion = registry.CHAMPION in version.aliases
        if rival := None if champion else _rival(name, corpus, scorers):
            _record(run, "champion_validation", rival.validation, best.step)

    uri, number = version.uri, version.version
    return Training(uri, name, number, champion, job.model, run.id, best.metrics, tested, rival, 0)


def _default_name(data: str) -> str:
    """reviews.csv gives `reviews`, and ag_news/train.csv gives `ag_news`."""
    for part in reversed(Path(data).absolute().parts):
        stem = re.sub(r"[^\w-]+", "_", part.partition(".")[0]).strip("_-")
        if stem.lower() not in ("", "train", "all", "data"):
            return stem
    return "model"


def _shared(slot: Slot, folder: Place, tracking: list[Path]) -> list[Need]:
    fix = f"Give every node its credentials, or set --storage or TEXTRAY_STORAGE to {SHARE}."
    if isinstance(folder, Path):
        fix = f"Set --storage or TEXTRAY_STORAGE to {SHARE}."
    needs = [Need(folder, f"the shards and checkpoints in {slot.storage}", fix)]
    fix = (
        "Start `mlflow server` with an --artifacts-destination, and set MLFLOW_TRACKING_URI on "
        "the head to its URL."
    )
    return needs + [Need(each, f"the MLflow store in {each}", fix) for each in tracking]


def _rival(name: str, corpus: Prepared, scorers: Pool) -> Rival | None:
    """The new model is registered by now, so nothing here may fail the run."""
    try:
        uri, model = registry.fetch(name)
        if model.config.encoder.pinyin:
            pinyin.check_installed()
        return Rival(uri, evaluate.measure(model, corpus.sources("validation"), scorers))
    except TextrayError as error:
        say(f"The champion cannot be measured on these rows. {error}")
        return None


def _record(run: Run, split: str, metrics: Metrics, step: int) -> None:
    run.log(metrics.scalars(split), step)
    run.attach(f"{split}.json", asdict(metrics))  # labels cannot be part of a metric's key
