"""Opening a run: settle its encoder and schedule and record them, or take up those that were."""

from dataclasses import asdict, replace

import numpy as np

from textray import models
from textray.console import say
from textray.corpus.prepared import REJECTS, Prepared
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import TrainJob
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import Record, Slot
from textray.text.encoder import Encoder
from textray.tracking.runs import Run
from textray.training.checkpoint import Progress
from textray.training.schedule import Schedule, class_weights

SAMPLE_ROWS = 50_000


def begin(inputs: Inputs, corpus: Prepared, slot: Slot, run: Run) -> Record:
    job = inputs.job
    if record := slot.record:
        step, files = Progress.read(slot.checkpoint(record)).step, len(record.files)
        say(
            f"Resuming run {record.run_id} at step {step:,} of {record.schedule.steps:,}"
            + f", on the {files:,} file{'s' * (files > 1)} that it began with" * bool(files)
            + ". --fresh starts anew."
        )
    else:
        config = _configure(job, corpus, inputs.base)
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


def _configure(job: TrainJob, corpus: Prepared, base: StoredModel | None) -> ModelConfig:
    encoder = base.config.encoder if base else _fit_encoder(job, corpus)
    labels, origin = list(corpus.manifest.labels), corpus.manifest.origin
    return ModelConfig(job.model, asdict(job.shape), encoder, labels, origin)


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
