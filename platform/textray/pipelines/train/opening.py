"""Opening a run: settle its encoder and schedule and record them, or take up those that were."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from textray.console import say
from textray.corpus.prepared import REJECTS, Prepared
from textray.inference import network
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob
from textray.pipelines.train import encoding
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import R, RunRecord, Slot
from textray.text.encoder import Encoder
from textray.text.vocabulary import Vocabulary
from textray.tracking.runs import Run
from textray.training.checkpoint import Progress
from textray.training.schedule import Schedule, class_weights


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
        config = configure(job, corpus, encoding.fit(job, corpus, inputs.base))
        schedule = Schedule.of(
            job.training, corpus.manifest.splits["train"], job.model_settings.training_defaults
        )
        class_weights(job.training, config.labels, np.ones(len(config.labels)))  # or refuse them
        network.count_parameters(config)  # or a table that is too large
        rows = corpus.manifest.fingerprint
        record = RunRecord(run.id, run.id, inputs.files, rows, inputs.base_uri, config, schedule)
    params = settings(job, record.config, record.schedule, record.base, corpus)
    record = entered(record, params, corpus, slot, run)

    shape = ", ".join(
        f"{key} {value}" for key, value in record.config.shape.items() if value is not None
    )
    start = f", from the weights of {record.base}" * bool(record.base)
    say(f"Model: {job.model}, {shape}, length {record.config.encoder.length}{start}.")
    return record


def entered(record: R, params: dict[str, Any], corpus: Prepared, slot: Slot[R], run: Run) -> R:
    """Describe a new MLflow run, and tie the record to it. A resume whose run is gone gets one."""
    if slot.run_id == run.id:
        return record
    run.describe(params)
    run.attach("corpus.json", asdict(corpus.manifest))
    if (rejects := corpus.folder / REJECTS).exists():
        run.attach_file(rejects)
        say(f"The MLflow run's {REJECTS} has each rejected record's file and row.")
    slot.begin(record := replace(record, run_id=run.id))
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


def configure(job: TrainJob, corpus: Prepared, fitted: Encoder) -> ModelConfig:
    labels, origin = list(corpus.manifest.labels), corpus.manifest.origin
    shape = asdict(job.model_settings.suited_to(corpus.manifest.splits["train"], len(labels)))
    if isinstance(fitted, Vocabulary) and "dimensions" in shape:
        shape["dimensions"] = fitted.dimensions  # a file of vectors has the last word
    return ModelConfig(job.model, shape, encoding.at_length(fitted, job), labels, origin)
