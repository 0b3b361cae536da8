"""`train --model FAMILY`: files to a registered model of one family."""

from dataclasses import replace

from textray.cluster.backend import Backend
from textray.cluster.resources import Workers
from textray.jobs import TrainJob
from textray.run.fit import fit_and_publish
from textray.run.lifecycle import open_run
from textray.run.publish import Training
from textray.run.state import TrainState, command_key


def train(job: TrainJob) -> Training:
    """Prepare the corpus, train the job's family on it, and register the best model."""
    with open_run(
        job, TrainState, key=command_key(job), time_limit=job.budget, choose_workers=_workers
    ) as run:
        training = fit_and_publish(run)
    return replace(training, seconds=run.command_seconds())


def _workers(backend: Backend, job: TrainJob) -> Workers:
    return backend.choose_workers(job.hardware, [job.model])
