"""A trial that is under way. It keeps its record and its MLflow run up with its training."""

from dataclasses import replace
from typing import Any

from textray.inference import network
from textray.jobs import TuneJob
from textray.pipelines.train import opening, watcher
from textray.pipelines.tune.bench import Bench
from textray.pipelines.tune.ledger import Ledger
from textray.search import space, trials
from textray.search.trials import Status, Trial
from textray.storage.paths import AnyPath
from textray.tracking import runs
from textray.training.batches import rows_in
from textray.training.checkpoint import Progress, Validated
from textray.training.loop import Event, Timed, Trained
from textray.training.metrics import Metrics, interval


class Entrant:
    def __init__(
        self, trial: Trial, search: TuneJob, bench: Bench, ledger: Ledger, checkpoint: AnyPath
    ) -> None:
        self.trial, self.bench, self.checkpoint = trial, bench, checkpoint
        self.job = job = space.job_at(search, trial.params)
        self.schedule = ledger.schedules.get(str(trial.number)) or bench.schedule(job)
        self.rungs = trials.rungs(search.limits.grace, self.schedule.steps)
        self.deaths = 0  # of its process, since its last validation

        name, config = space.describe(trial.params), bench.config(job)
        self.run = runs.start(name, trial.run_id, job.hardware.wait_minutes, parent=ledger.run_id)
        if self.run.id != trial.run_id:
            self.run.describe(
                opening.settings(job, config, self.schedule, ledger.base, bench.corpus)
            )
        self.note(
            run_id=self.run.id,
            parameters=network.count_parameters(config),
            rows_planned=self._rows(self.schedule.steps),
        )

    def note(self, **changes: Any) -> None:
        self.trial = replace(self.trial, **changes)

    def on_event(self, event: Event) -> None:
        watcher.log(self.run, event)
        match event:
            case Trained(step):
                self.note(steps=step, rows_seen=self._rows(step))
            case Timed(rows_per_second=speed):
                self.note(rows_per_second=max(speed, self.trial.rows_per_second))
            case Validated(_, metrics, best):
                self.deaths = 0
                if best:
                    self._note_best(metrics)

    def catch_up(self) -> Progress:
        """With the checkpoint, which also has the validations that a kill kept from us."""
        progress = Progress.read(self.checkpoint)
        curve = [(self._rows(at), p["validation_accuracy"]) for at, p in progress.curve.items()]
        self.note(steps=progress.step, rows_seen=self._rows(progress.step), curve=curve)
        if progress.best:
            self._note_best(progress.best.metrics)
        return progress

    def end(self, status: Status, reason: str | None) -> Trial:
        progress = self.catch_up()
        self.note(status=status, reason=reason)
        self.run.tag({"status": status} | ({"reason": reason} if reason else {}))
        if best := progress.best:
            self.run.complete(progress.curve)
            sizes = {"parameters": self.trial.parameters, "rows_seen": self.trial.rows_seen}
            self.run.log(best.metrics.scalars("best_validation") | sizes, best.step)
        self.run.end("FINISHED" if self.trial.has_model else "FAILED")
        return self.trial

    def _note_best(self, metrics: Metrics) -> None:
        self.note(
            validation_accuracy=metrics.accuracy,
            validation_interval=interval(metrics.accuracy, metrics.rows),
            validation_log_loss=metrics.log_loss,
            merit=metrics.weighted_accuracy(self.bench.class_weights),
        )

    def _rows(self, steps: int) -> int:
        return rows_in(steps, self.bench.corpus.manifest.splits["train"], self.schedule.batch_size)
