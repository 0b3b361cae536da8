"""Opening a run: settle its encoder and schedule and record them, or take up those that were."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from textray import models
from textray.console import say
from textray.corpus.prepared import REJECTS, Prepared
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import TrainJob
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import RunRecord, Slot
from textray.text.encoder import Encoder
from textray.tracking.runs import Run
from textray.training.checkpoint import Progress
from textray.training.schedule import Schedule, class_weights

SAMPLE_ROWS = 50_000


def begin(inputs: Inputs, corpus: Prepared, slot: Slot[RunRecord], run: Run) -> RunRecord:
    job = inputs.job
    if record := slot.record:
        step, files = Progress.read(slot.checkpoint(record)).step, len(record.files)
        say(
            f"Resuming run {record.run_id} at step {step:,} of {record.schedule.steps:,}"
            + f", on the {files:,} file{'s' * (files > 1)} that it began with" * bool(files)
            + ". --fresh starts anew."
        )
    else:
        config = configure(job, corpus, fit_encoder(job, corpus, inputs.base))
        schedule = Schedule.of(job.training, corpus.manifest.splits["train"], job.shape.width)
        class_weights(job.training, config.labels, np.ones(len(config.labels)))  # or refuse them
        rows = corpus.manifest.fingerprint
        record = RunRecord(run.id, run.id, inputs.files, rows, inputs.base_uri, config, schedule)
    if not slot.record or slot.record.run_id != run.id:
        run.describe(settings(job, record.config, record.schedule, record.base, corpus))
        attach_corpus(run, corpus)
        slot.begin(record := replace(record, run_id=run.id))

    shape = ", ".join(f"{key} {value}" for key, value in record.config.shape.items())
    start = f", from the weights of {record.base}" * bool(record.base)
    say(f"Model: {job.model}, {shape}, length {record.config.encoder.length}{start}.")
    return record


def settings(
    job: TrainJob, config: ModelConfig, schedule: Schedule, base: str | None, corpus: Prepared
) -> dict[str, Any]:
    """A run's parameters in MLflow."""
    return {
        "model": job.model,
        **config.shape,
        "from": base,
        "encoder": config.encoder.name,
        "length": config.encoder.length,
        **asdict(job.training),
        **asdict(schedule),
        **of_corpus(corpus),
    }


def of_corpus(corpus: Prepared) -> dict[str, Any]:
    manifest = corpus.manifest
    sizes = {f"{split}_rows": rows for split, rows in manifest.splits.items()}
    return {"task": manifest.origin.task, **sizes, "data_fingerprint": manifest.fingerprint}


def attach_corpus(run: Run, corpus: Prepared) -> None:
    run.attach("corpus.json", asdict(corpus.manifest))
    if (rejects := corpus.folder / REJECTS).exists():
        run.attach_file(rejects)
        say(f"The MLflow run's {REJECTS} has each rejected record's file and row.")


def configure(job: TrainJob, corpus: Prepared, fitted: Encoder) -> ModelConfig:
    labels, origin = list(corpus.manifest.labels), corpus.manifest.origin
    return ModelConfig(job.model, asdict(job.shape), at_length(fitted, job), labels, origin)


def fit_encoder(job: TrainJob, corpus: Prepared, base: StoredModel | None) -> Encoder:
    if base:
        return base.config.encoder
    family, kind = models.family(job.model), job.quantizing.encoder
    sample = corpus.sample(SAMPLE_ROWS)
    encoder = family.encoder.with_alphabet(kind, sample)
    if kind == "auto" and encoder.alphabet != family.encoder.alphabet:
        say(
            "The paper's alphabet does not cover this text, so the model gets an alphabet of "
            f"{len(encoder.alphabet.symbols):,} characters learned from it."
        )
    return encoder.with_fitted_length(sample, family.lengths)


def at_length(fitted: Encoder, job: TrainJob) -> Encoder:
    """The length that the user chose, or the paper's under its recipe, or else the fitted one."""
    if job.from_ or not (job.quantizing.length or job.training.recipe == "paper"):
        return fitted
    return replace(fitted, length=job.quantizing.length or models.family(job.model).encoder.length)
