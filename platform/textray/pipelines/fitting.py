"""A prepared corpus to trained weights: choose an encoder, quantize, and keep workers at it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from textray import models
from textray.cluster import datasets, ddp, retries, visibility, waiting
from textray.cluster.resources import Budget
from textray.cluster.visibility import Need
from textray.console import bar, say
from textray.corpus import ids
from textray.corpus.ids import IdShard
from textray.corpus.prepared import Prepared
from textray.errors import require
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import TrainJob
from textray.pipelines.watcher import Watcher
from textray.places import Place
from textray.text.encoder import Encoder
from textray.tracking.runs import Run
from textray.training import loop
from textray.training.checkpoint import Progress
from textray.training.loop import Task

SAMPLE_ROWS = 50_000


def configure(job: TrainJob, corpus: Prepared, base: StoredModel | None) -> ModelConfig:
    encoder = base.config.encoder if base else _fit_encoder(job, corpus)
    labels, origin = list(corpus.manifest.labels), corpus.manifest.origin
    return ModelConfig(job.model, asdict(job.shape), encoder, labels, origin)


def quantize(
    corpus: Prepared, config: ModelConfig, folder: Place
) -> tuple[list[IdShard], list[IdShard]]:
    """The training and the validation shards."""
    train, validation = corpus.shards("train"), corpus.shards("validation")
    work = partial(ids.quantize, encoder=config.encoder, classes=config.labels, folder=folder)
    with bar("Quantizing"):
        shards = {shard.path.stem: shard for shard in datasets.map_items(work, train + validation)}
    return [shards[p.stem] for p in train], [shards[p.stem] for p in validation]


def fit(
    job: TrainJob, task: Task, budget: Budget, run: Run, folder: Place, shared: Sequence[Need]
) -> Progress:
    schedule, rows = task.schedule, sum(shard.rows for shard in task.train)
    smallest = rows // -(-rows // schedule.batch_size)
    require(
        smallest >= budget.workers,
        f"A batch of {smallest} cannot be shared by {budget.workers} workers. Raise batch_size.",
    )

    def attempt() -> None:
        crew = waiting.for_all(budget, job.hardware)
        visibility.check(shared)  # again, as these may be other nodes
        run.tag(asdict(crew))
        say(f"Training on {crew}: {schedule.steps:,} steps of {schedule.batch_size} rows.")
        with bar("Training", schedule.steps) as progress:
            watcher = Watcher(schedule, run, progress)
            ddp.run(partial(loop.fit, task), crew, folder, watcher.on_event)

    if not Progress.read(task.checkpoint).finished:
        retries.persevere(
            attempt, lambda: Progress.read(task.checkpoint).step, job.recovery.retries
        )
    return Progress.read(task.checkpoint)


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
