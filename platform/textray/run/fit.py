"""Training one network in a run: start its workers, follow them, and restart them if need be."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from textray import models
from textray.cluster.failures import NodeLost, Retries, WorkerDied, describe
from textray.cluster.resources import Workers
from textray.console import bar, duration, say
from textray.errors import TextrayError, WriteFailure, require
from textray.inference import network
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob
from textray.run import features
from textray.run.lifecycle import OpenRun
from textray.run.publish import Training, publish, time_for_training
from textray.run.state import TrainState
from textray.tracking.runs import Tracker
from textray.training import checkpoint, loop
from textray.training.batches import rows_in
from textray.training.checkpoint import Progress, Validated
from textray.training.loop import Event, Timed, Trained, TrainSpec, WayChosen
from textray.training.schedule import Schedule

USEFUL_ROWS = 128  # of each batch, for a worker that has a GPU. With fewer, it mostly waits.
LEAST_TIME_SHARE = 0.25  # of a time limit, that training gets however long all else took


def fit_and_publish(run: OpenRun[TrainState]) -> Training:
    """Build the features of the run's family, train it, and register its best model."""
    job, corpus, backend = run.job, run.corpus, run.backend
    state = run.resumed or _new_state(run)
    run.begin(state, model_params(job, state.config, state.schedule, state.base))
    say(_describe_model(state))
    settings = models.family(job.model).settings_type(**state.config.shape)
    if note := settings.note_on_rows(corpus.manifest.splits["train"]):
        say(note)

    encoder = state.config.encoder
    shards = features.encode(corpus, encoder, run.scratch, backend)
    pretrained = None
    if Progress.read(run.checkpoints).step == 0:
        pretrained = features.write_starting_weights(job, corpus, encoder, run.scratch, backend)
    spec = features.train_spec(
        job,
        state.config,
        state.schedule,
        shards,
        checkpoint=run.checkpoints,
        pretrained=pretrained,
        thesaurus=run.inputs.thesaurus_of(job),
        base=run.inputs.base,
    )

    end = fit_with_retries(run, spec)
    if end.best is None:
        run.store.remove()  # it would diverge again
        raise TextrayError(f"Training diverged: the loss is not a number. {_lower_rate(spec)}")
    _say_how_it_ended(spec, end)
    run.tracker.backfill_curve(end.curve)
    model = checkpoint.best_model(spec.checkpoint, spec.config)
    return publish(run, model, step=end.best.step)


def fit_with_retries(run: OpenRun[TrainState], spec: TrainSpec) -> Progress:
    """Train to the end. Workers that a machine failed start again from the checkpoint."""
    up_to = most_useful_workers(run.job, run.workers, spec.schedule)
    check_batch_size(spec, min(run.workers.count, up_to or run.workers.count))
    retries = Retries(run.job.recovery.retries)
    progress = Progress.read(spec.checkpoint)
    while not progress.finished:
        workers = run.wait_for_workers(run.workers, up_to)
        try:
            _run_workers(
                run, replace(spec, finish_within_seconds=_seconds_left(run, progress)), workers
            )
        except Exception as error:
            step = Progress.read(spec.checkpoint).step
            if step > progress.step:
                retries.reset()
            if not retries.try_again(error):
                if isinstance(error, WorkerDied):
                    raise WorkerDied(f"A worker failed, with no retry left. {error}") from None
                raise
            if isinstance(error, NodeLost):
                say(f"A node was lost. Going on from step {step:,}.", "yellow")
            else:
                say(f"A worker failed. {describe(error)}", "yellow")
                retry = f"retry {retries.used} of {retries.allowed}"
                say(f"Going on from step {step:,}: {retry}.", "yellow")
        progress = Progress.read(spec.checkpoint)
    return progress


def most_useful_workers(job: TrainJob, workers: Workers, schedule: Schedule) -> int | None:
    """Return the most workers that a batch keeps busy, or None if the user chose their number."""
    if job.hardware.workers:
        return None
    if workers.device == "cpu" and models.family(job.model).prefers_gpu:
        return sys.maxsize  # a network on CPUs is so slow that a few rows each are worth sharing
    useful = max(schedule.batch_size // USEFUL_ROWS, 1)
    if useful < workers.count:
        say(
            f"Using {useful} of {workers.count} {'GPUs' if workers.device == 'gpu' else 'nodes'}: "
            f"a batch of {schedule.batch_size:,} rows keeps no more busy. "
            "To use more, raise batch_size or pass --workers."
        )
    return useful


def check_batch_size(spec: TrainSpec, workers: int) -> None:
    """Refuse a batch that has fewer rows than there are workers."""
    smallest = rows_in(1, sum(shard.rows for shard in spec.train), spec.schedule.batch_size)
    require(
        smallest >= workers,
        f"A batch of {smallest} cannot be shared by {workers} workers. Raise batch_size.",
    )


def model_params(
    job: TrainJob, config: ModelConfig, schedule: Schedule, base: str | None
) -> dict[str, Any]:
    """Return the MLflow parameters that describe a network and its training."""
    return {
        "model": job.model,
        **config.shape,
        "from": base,
        "encoder": config.encoder.name,
        "length": config.encoder.length,
        **asdict(job.training),
        **asdict(schedule),
    }


def log_event(tracker: Tracker, event: Event) -> None:
    """Add what a worker reported to an MLflow run."""
    match event:
        case Trained(step, loss, speed, lr):
            tracker.log_metrics({"train_loss": loss, "rows_per_second": speed, "lr": lr}, step)
        case Timed(step, speed):
            tracker.log_metrics({"scored_rows_per_second": speed}, step)
        case WayChosen(_, way, note):
            tracker.set_tags({"step": way})
            if note:
                say(note, "yellow")
        case Validated(step, metrics):
            tracker.log_metrics(metrics.scalars("validation"), step, at_once=True)


def _new_state(run: OpenRun[TrainState]) -> TrainState:
    encoder = features.fit_encoder(run.job, run.corpus, run.backend, run.inputs.base)
    config = features.model_config(run.job, run.corpus, encoder)
    features.check_class_weights(run.job, run.corpus)
    _check_network_size(config)
    return run.new_state(config=config, schedule=features.schedule_for(run.job, run.corpus))


def _check_network_size(config: ModelConfig) -> None:
    """Counting builds the network without its memory, which refuses a table that is too large."""
    network.count_parameters(config)


def _seconds_left(run: OpenRun[TrainState], progress: Progress) -> float:
    """Return the time in which to finish the training that is still to do."""
    limit = run.clock.limit
    if limit is None:
        return math.inf
    # The floor shrinks with the share that has been trained, so that a retry does not renew it.
    least = LEAST_TIME_SHARE * limit * (1 - progress.time_share)
    return max(time_for_training(limit) - run.clock.spent(), least)


def _run_workers(run: OpenRun[TrainState], spec: TrainSpec, workers: Workers) -> None:
    schedule = spec.schedule
    run.tracker.set_tags(workers.tags())
    say(f"Training on {workers}: {schedule.steps:,} steps of {schedule.batch_size} rows.")
    with bar("Training", schedule.steps) as move_bar:
        screen = _ProgressDisplay(schedule, move_bar)

        def on_event(event: Event) -> None:
            log_event(run.tracker, event)
            screen.show(event)
            if isinstance(event, Validated):
                # The time spent, should this process be killed. It is not worth stopping for.
                with suppress(WriteFailure):
                    run.save(run.state)

        run.backend.run_group(partial(loop.fit, spec), workers, run.scratch, on_event)


class _ProgressDisplay:
    """Moves the progress bar, and prints a line for each validation."""

    def __init__(self, schedule: Schedule, move_bar: Callable[[int, str], None]) -> None:
        self.schedule = schedule
        self.move_bar = move_bar
        self.first: tuple[int, float] | None = None  # the step and time once start-up is over

    def show(self, event: Event) -> None:
        if isinstance(event, Trained):
            self.move_bar(event.step, self._status(event))
        elif isinstance(event, Validated):
            metrics = event.metrics
            line = (
                f"Epoch {_epoch(self.schedule, event.step)}: "
                f"validation accuracy {metrics.accuracy:.1%}, log loss {metrics.log_loss:.3f}"
            )
            say(f"{line} (best)" if event.best else line)

    def _status(self, event: Trained) -> str:
        epoch = math.ceil(event.step / self.schedule.epoch_steps)
        status = (
            f"epoch {epoch}/{self.schedule.epochs}, "
            f"loss {event.loss:.3f}, {event.rows_per_second:,.0f} rows/s"
        )
        if self.first is None:
            self.first = event.step, time.monotonic()
            return status
        first_step, first_time = self.first
        step_seconds = (time.monotonic() - first_time) / (event.step - first_step)
        return f"{status}, {duration(step_seconds * (self.schedule.steps - event.step))} left"


def _describe_model(state: TrainState) -> str:
    config = state.config
    parts = [config.family]
    parts += [f"{key} {value}" for key, value in config.shape.items() if value is not None]
    parts.append(f"length {config.encoder.length}")
    if state.base:
        parts.append(f"from the weights of {state.base}")
    return f"Model: {', '.join(parts)}."


def _say_how_it_ended(spec: TrainSpec, end: Progress) -> None:
    assert end.best and end.last
    schedule = spec.schedule
    if end.last.metrics.diverged:
        epoch = _epoch(schedule, end.step)
        say(f"Training diverged in epoch {epoch}. {_lower_rate(spec)}", "yellow")
    elif end.step < schedule.steps and end.stale >= schedule.patience:
        say(f"Stopped early, with no gain in {schedule.patience} validations.")
    elif end.step < schedule.steps:
        say(f"The budget had room for {end.step:,} of the {schedule.steps:,} steps.")
    say(f"Kept the model of epoch {_epoch(schedule, end.best.step)}.")


def _lower_rate(spec: TrainSpec) -> str:
    return f"Try a lower rate, such as --set lr={min(spec.schedule.lr / 4, 1e-3):.2g}."


def _epoch(schedule: Schedule, step: int) -> str:
    return f"{round(step / schedule.epoch_steps, 2):g}"
