"""Files to a registered model: prepare, quantize, fit, register, test."""

import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from textray import places
from textray.cluster import resources, session, visibility
from textray.cluster.visibility import SHARE, Need
from textray.console import say
from textray.corpus.files import File
from textray.corpus.ids import Augmenter
from textray.corpus.inventory import Stamp
from textray.corpus.prepared import REJECTS, Prepared
from textray.corpus.sources import Source
from textray.errors import TextrayError, require
from textray.folders import scratch
from textray.inference.config import StoredModel
from textray.jobs import TrainJob
from textray.pipelines import evaluate, fitting, models, prepare, unfinished, warm_start, watcher
from textray.pipelines.actors import Pool
from textray.pipelines.unfinished import Record, Slot
from textray.places import Place
from textray.settings import Reading, Splitting
from textray.text import pinyin
from textray.text.thesaurus import Thesaurus
from textray.tracking import registry, runs, store
from textray.tracking.runs import Run
from textray.training import checkpoint
from textray.training.checkpoint import Progress
from textray.training.loop import Task
from textray.training.metrics import Metrics
from textray.training.schedule import Schedule, class_weights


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


@dataclass(frozen=True)
class _Inputs:
    job: TrainJob
    prepared: Prepared | None
    pool: list[Source]
    test: list[Source]
    thesaurus: Thesaurus | None
    base: StoredModel | None
    base_uri: str | None
    files: list[Stamp]


def train(job: TrainJob) -> Training:
    began = time.monotonic()
    name = _default_name(job.data[0]) if job.name is None else job.name
    registry.check_name(name)
    with unfinished.claimed(job, name) as slot:
        inputs = _inputs(job, slot.record)
        runs.check()
        with session.connected(job.hardware.address), scratch(slot.storage, slot.folder) as folder:
            training = _train(inputs, name, slot, folder)
        slot.end()
    return replace(training, seconds=round(time.monotonic() - began, 2))


def _train(inputs: _Inputs, name: str, slot: Slot, folder: Place) -> Training:
    job, hardware, shared = inputs.job, inputs.job.hardware, _shared(slot, folder)
    budget, scorers = resources.budget(hardware), Pool.fit(hardware)
    read = inputs.prepared.held_out()[:1] if inputs.prepared else inputs.pool + inputs.test
    visibility.check_with_a_worker(visibility.of_inputs(read) + shared, budget, hardware)

    corpus = inputs.prepared or prepare.build(inputs.pool, inputs.test, job.splitting, folder)
    say(corpus.manifest.summary())
    if slot.record and slot.record.fingerprint != corpus.manifest.fingerprint:
        slot.give_up("its rows were others")
        return _train(_inputs(job, None), name, slot, folder)

    earlier = slot.record.run_id if slot.record else None
    with runs.started(name, earlier, hardware.wait_minutes) as run:
        task = _task(inputs, corpus, _begin(inputs, corpus, slot, run), slot, folder)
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


def _inputs(job: TrainJob, earlier: Record | None) -> _Inputs:
    """All that can be refused before Ray starts. A run that resumes reads only what it read."""
    prepared = Prepared.named_by(job.data)
    require(
        not prepared or (job.test, job.reading, job.splitting) == ((), Reading(), Splitting()),
        "A prepared corpus is already read and split. Give --test, --text, --label, --task and "
        "the settings that choose rows to prepare.",
    )
    reference = earlier.base if earlier else job.from_
    base_uri, base = models.load(reference) if reference else (None, None)
    job = warm_start.inherit(job, base.config) if base else job
    if job.quantizing.encoder == "pinyin" or (base and base.config.encoder.pinyin):
        pinyin.check_installed()
    words = places.locate(job.training.thesaurus) if job.training.thesaurus else None
    thesaurus = Thesaurus.read(words) if words else None

    among = {stamp.location for stamp in earlier.files} if earlier else None
    pool, test = ([], []) if prepared else prepare.plan(job, among=among)
    files = [file for source in pool + test for file in source.table.files()]
    files += [File(str(words), words)] if words else []
    stamps = earlier.files if earlier else list(map(Stamp.of, files))
    return _Inputs(job, prepared, pool, test, thesaurus, base, base_uri, stamps)


def _shared(slot: Slot, folder: Place) -> list[Need]:
    fix = f"Give every node its credentials, or set --storage or TEXTRAY_STORAGE to {SHARE}."
    if isinstance(folder, Path):
        fix = f"Set --storage or TEXTRAY_STORAGE to {SHARE}."
    needs = [Need(folder, f"the shards and checkpoints in {slot.storage}", fix)]
    if database := store.database():
        fix = "Start `mlflow server`, and set MLFLOW_TRACKING_URI on the head to its URL."
        needs.append(Need(database.parent, f"the MLflow store {database}", fix))
    return needs


def _begin(inputs: _Inputs, corpus: Prepared, slot: Slot, run: Run) -> Record:
    job = inputs.job
    if record := slot.record:
        step, files = Progress.read(slot.checkpoint(record)).step, len(record.files)
        say(
            f"Resuming run {record.run_id} at step {step:,} of {record.schedule.steps:,}"
            + f", on the {files:,} file{'s' * (files > 1)} that it began with" * bool(files)
            + ". --fresh starts anew."
        )
    else:
        config = fitting.configure(job, corpus, inputs.base)
        schedule = Schedule.of(job.training, corpus.manifest.splits["train"], job.shape.width)
        class_weights(job.training, config.labels, np.ones(len(config.labels)))  # or refuse them
        rows = corpus.manifest.fingerprint
        record = Record(run.id, run.id, inputs.files, rows, inputs.base_uri, config, schedule)
    if not slot.record or slot.record.run_id != run.id:
        _describe(run, job, record, corpus)
        slot.begin(record := replace(record, run_id=run.id))

    shape = ", ".join(f"{key} {value}" for key, value in record.config.shape.items())
    start = f", from the weights of {record.base}" * bool(record.base)
    say(f"Model: {job.model}, {shape}, length {record.config.encoder.length}{start}.")
    return record


def _describe(run: Run, job: TrainJob, record: Record, corpus: Prepared) -> None:
    encoder = record.config.encoder
    run.describe(
        {
            "model": job.model,
            **record.config.shape,
            "from": record.base,
            "encoder": encoder.name,
            "task": corpus.manifest.origin.task,
            "length": encoder.length,
            **asdict(job.training),
            **asdict(record.schedule),
            **{f"{split}_rows": rows for split, rows in corpus.manifest.splits.items()},
            "data_fingerprint": corpus.manifest.fingerprint,
        }
    )
    run.attach("corpus.json", asdict(corpus.manifest))
    if (rejects := corpus.folder / REJECTS).exists():
        run.attach_file(rejects)
        say(f"The MLflow run's {REJECTS} has each rejected record's file and row.")


def _task(inputs: _Inputs, corpus: Prepared, record: Record, slot: Slot, folder: Place) -> Task:
    job, config = inputs.job, record.config
    train, validation = fitting.quantize(corpus, config, folder)
    class_rows = np.sum([shard.class_rows for shard in train], axis=0)
    return Task(
        config=config,
        schedule=record.schedule,
        class_weights=class_weights(job.training, config.labels, class_rows),
        train=train,
        validation=validation,
        checkpoint=slot.checkpoint(record),
        augmenter=Augmenter(inputs.thesaurus, config.encoder) if inputs.thesaurus else None,
        base=inputs.base,
        checkpoint_seconds=job.recovery.checkpoint_seconds,
    )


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
