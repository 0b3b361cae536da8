"""Files to a registered model: prepare, quantize, fit, register, test."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from textray import models
from textray.cluster import datasets, ddp, resources, session
from textray.cluster.resources import Budget
from textray.console import bar, say
from textray.corpus import ids
from textray.corpus.ids import Augmenter
from textray.corpus.prepared import REJECTS, Prepared
from textray.errors import require
from textray.inference.config import ModelConfig, StoredModel, is_model
from textray.jobs import TrainJob
from textray.pipelines import evaluate, prepare
from textray.pipelines.folders import scratch
from textray.pipelines.watcher import Watcher
from textray.settings import Reading, Splitting, home
from textray.text import pinyin
from textray.text.encoder import Encoder
from textray.text.thesaurus import Thesaurus
from textray.tracking import registry, runs
from textray.tracking.runs import Run
from textray.training import loop
from textray.training.loop import Task, Validated
from textray.training.metrics import Metrics
from textray.training.schedule import Schedule, class_weights

SAMPLE_ROWS = 50_000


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
    seconds: float


def train(job: TrainJob) -> Training:
    began = time.monotonic()
    name = _default_name(job.data[0]) if job.name is None else job.name
    registry.check_name(name)
    corpus = Prepared.named_by(job.data)
    require(
        not corpus or (job.test, job.reading, job.splitting) == ((), Reading(), Splitting()),
        "A prepared corpus is already read and split. Give --test, --text, --label, --task and "
        "the settings that choose rows to prepare.",
    )
    if job.quantizing.encoder == "pinyin":
        pinyin.check_installed()
    words = job.training.thesaurus
    thesaurus = Thesaurus.read(Path(words).expanduser()) if words else None
    pool, test = ([], []) if corpus else prepare.plan(job)

    with runs.started(name) as run, scratch() as folder, session.connected(job.hardware.address):
        budget = resources.budget(job.hardware)
        corpus = corpus or prepare.build(pool, test, job.splitting, folder)
        say(corpus.manifest.summary())
        if (rejects := corpus.folder / REJECTS).exists():
            run.attach_file(rejects)
            say(f"The MLflow run's {REJECTS} has each rejected record's file and row.")

        with _checkpoint(run) as checkpoint:
            task = _task(job, corpus, thesaurus, folder, checkpoint)
            _describe(run, job, task, corpus, budget)
            best = _fit(task, budget, run, folder)
            model, source = StoredModel.read(checkpoint), run.log_model(checkpoint)
            version = registry.register(name, source, run.id, job.model, best.metrics.accuracy)
        _record(run, "best_validation", best.metrics, best.step)

        tested = None
        if corpus.shards("test"):
            tested = evaluate.measure(model, corpus.held_out(), job.hardware)
            tested = replace(tested, rejected=corpus.manifest.test_rejected)
            _record(run, "test", tested, best.step)

    return Training(
        model=version.uri,
        name=name,
        version=version.version,
        champion=registry.CHAMPION in version.aliases,
        family=job.model,
        run_id=run.id,
        validation=best.metrics,
        test=tested,
        seconds=round(time.monotonic() - began, 2),
    )


def _default_name(data: str) -> str:
    """reviews.csv gives `reviews`, and ag_news/train.csv gives `ag_news`."""
    for part in reversed(Path(data).absolute().parts):
        stem = re.sub(r"[^\w-]+", "_", part.partition(".")[0]).strip("_-")
        if stem.lower() not in ("", "train", "all", "data"):
            return stem
    return "model"


@contextmanager
def _checkpoint(run: Run) -> Iterator[Path]:
    """Where the best model so far lies. It outlives a run that ends before it is registered."""
    folder = home() / "checkpoints" / run.id
    try:
        yield folder
    except BaseException:
        if is_model(folder):
            say(f"The best model so far is in {folder}, which commands accept as MODEL.")
        raise
    shutil.rmtree(folder)


def _task(
    job: TrainJob, corpus: Prepared, thesaurus: Thesaurus | None, folder: Path, checkpoint: Path
) -> Task:
    labels = list(corpus.manifest.labels)
    encoder = _fit_encoder(job, corpus)
    texts = corpus.shards("train") + corpus.shards("validation")
    quantize = partial(ids.quantize, encoder=encoder, classes=labels, folder=folder)
    with bar("Quantizing"):
        shards = {shard.path.stem: shard for shard in datasets.map_items(quantize, texts)}
    train, validation = (
        [shards[p.stem] for p in corpus.shards(s)] for s in ("train", "validation")
    )

    class_rows = np.sum([shard.class_rows for shard in train], axis=0)
    return Task(
        config=ModelConfig(job.model, asdict(job.shape), encoder, labels, corpus.manifest.origin),
        schedule=Schedule.of(job.training, int(class_rows.sum()), job.shape.width),
        class_weights=class_weights(job.training, labels, class_rows),
        train=train,
        validation=validation,
        checkpoint=checkpoint,
        augmenter=Augmenter(thesaurus, encoder) if thesaurus else None,
    )


def _fit_encoder(job: TrainJob, corpus: Prepared) -> Encoder:
    family, wanted = models.family(job.model), job.quantizing
    sample = corpus.sample(SAMPLE_ROWS)
    encoder = family.encoder.with_alphabet(wanted.encoder, sample)
    if wanted.encoder == "auto" and encoder.alphabet != family.encoder.alphabet:
        say(
            "The paper's alphabet does not cover this text, so the model gets an alphabet of "
            f"{len(encoder.alphabet.symbols):,} characters learned from it."
        )
    if wanted.length or job.training.recipe == "paper":
        return replace(encoder, length=wanted.length or encoder.length)
    return encoder.with_fitted_length(sample, family.lengths)


def _describe(run: Run, job: TrainJob, task: Task, corpus: Prepared, budget: Budget) -> None:
    encoder, schedule = task.config.encoder, task.schedule
    params = {
        "model": job.model,
        **task.config.shape,
        "encoder": encoder.name,
        "task": corpus.manifest.origin.task,
        "length": encoder.length,
        **asdict(job.training),
        **asdict(schedule),
        **{f"{split}_rows": rows for split, rows in corpus.manifest.splits.items()},
        "data_fingerprint": corpus.manifest.fingerprint,
    }
    run.describe(params, tags=asdict(budget))
    run.attach("corpus.json", asdict(corpus.manifest))
    shape = ", ".join(f"{key} {value}" for key, value in task.config.shape.items())
    say(f"Model: {job.model}, {shape}, length {encoder.length}.")
    say(f"Training on {budget}: {schedule.steps:,} steps of {schedule.batch_size} rows.")


def _fit(task: Task, budget: Budget, run: Run, folder: Path) -> Validated:
    rows = sum(shard.rows for shard in task.train)
    smallest = rows // -(-rows // task.schedule.batch_size)
    require(
        smallest >= budget.workers,
        f"A batch of {smallest} cannot be shared by {budget.workers} workers. Raise batch_size.",
    )
    with bar("Training", task.schedule.steps) as progress:
        watcher = Watcher(task.schedule, run, progress)
        ddp.run(partial(loop.fit, task), budget, folder, watcher.on_event)
    return watcher.conclude()


def _record(run: Run, split: str, metrics: Metrics, step: int) -> None:
    run.log(metrics.scalars(split), step)
    run.attach(f"{split}.json", asdict(metrics))  # labels cannot be part of a metric's key
