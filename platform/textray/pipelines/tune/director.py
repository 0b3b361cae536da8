"""The driver's side of a search: it starts trials, judges them, and writes down what happens."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from textray.cluster import legs
from textray.cluster.resources import Budget
from textray.cluster.trials import Leg
from textray.errors import TextrayError
from textray.inference import network
from textray.jobs import TuneJob
from textray.pipelines.train import fitting, opening, watcher
from textray.pipelines.train.unfinished import Slot
from textray.pipelines.tune.bench import Bench
from textray.pipelines.tune.board import Board
from textray.pipelines.tune.ledger import Ledger
from textray.places import Place
from textray.search import halving, proposals, space
from textray.search.clock import Clock
from textray.search.trials import Status, Trial, interval, leader
from textray.tracking import runs
from textray.tracking.runs import Run
from textray.training.checkpoint import Progress, Validated
from textray.training.loop import Event, Timed, Trained
from textray.training.metrics import Metrics
from textray.training.schedule import Schedule, class_weights

LAST_CHANCES = 3  # trials that may start after the budget's end, while there is no model


@dataclass
class _Running:
    run: Run
    schedule: Schedule
    deaths: int = 0  # since its last validation


class Director:
    def __init__(
        self,
        job: TuneJob,
        bench: Bench,
        slot: Slot[Ledger],
        budget: Budget,
        scratch: Place,
        clock: Clock,
        board: Board,
    ) -> None:
        assert slot.record
        self.job, self.bench, self.slot, self.ledger = job, bench, slot, slot.record
        self.budget, self.scratch, self.clock, self.board = budget, scratch, clock, board
        self.folder = slot.checkpoint(self.ledger)
        self.trials = {trial.number: trial for trial in self.ledger.trials}
        self.waiting = [n for n, trial in self.trials.items() if trial.status == "running"]
        self.running: dict[int, _Running] = {}
        self.most, self.last_chances = space.most_trials(job), LAST_CHANCES
        class_rows = next(iter(bench.shards.values())).class_rows
        labels = list(bench.corpus.manifest.labels)
        self.class_weights = class_weights(job.common.training, labels, class_rows)

    def next(self) -> tuple[int, Sequence[Leg]] | None:
        while number := self.waiting.pop(0) if self.waiting else self._add():
            if number not in self.running:
                self._open(self.trials[number])
            try:
                return number, self._legs(number)
            except TextrayError as mistake:
                self._end(number, "failed", str(mistake))
        return None

    def on_event(self, number: int, event: Event) -> None:
        running = self.running[number]
        watcher.log(running.run, running.schedule, event)
        match event:
            case Trained(step=step):
                self._update(number, steps=step, rows_seen=self._rows(running.schedule, step))
            case Timed(rows_per_second=speed):
                self._update(
                    number, rows_per_second=max(speed, self.trials[number].rows_per_second)
                )
            case Validated(best=best, metrics=metrics):
                self._update(number, **self._scores(metrics) if best else {})
                running.deaths = 0
                self._save()

    def after_leg(self, number: int) -> bool:
        progress, trial = self._catch_up(number), self.trials[number]
        if not (progress.best and progress.last) or progress.last.metrics.diverged:
            self._end(number, "diverged", "The loss is not a number. A lower lr may help.")
        elif progress.finished:
            self._end(number, "finished")
        elif self.clock.is_up() or progress.step not in self._rungs(number):  # by a worker's clock
            self._end(number, "out of time")
        else:
            mark = halving.mark(progress.best.metrics, self.class_weights)
            self._update(number, rungs=[*trial.rungs, mark])
            if not halving.falls_behind(self.trials[number], self.trials.values()):
                self._save()
                return True
            self._end(number, "stopped")
        return False

    def on_failure(self, number: int, reason: str) -> None:
        self._end(number, "failed", reason)

    def on_death(self, number: int) -> None:
        running = self.running[number]
        running.deaths += 1
        if running.deaths > self.job.common.recovery.retries:
            self._end(number, "failed", "Its process died, and may have been short of memory.")
        else:
            self.board.died(self.trials[number])
            self.waiting.append(number)

    def meanwhile(self) -> None:
        self.board.show(list(self.trials.values()))

    def _add(self) -> int | None:
        trials = list(self.trials.values())
        if len(trials) >= self.most:
            return None
        if self.clock.is_up():
            if self.running or leader(trials) or not self.last_chances:
                return None
            self.last_chances -= 1
        if (params := proposals.propose(self.job, trials)) is None:
            self.most = len(trials)
            return None
        number = len(trials) + 1
        self.trials[number] = Trial(number, params, run_id="")
        return number

    def _legs(self, number: int) -> list[Leg]:
        trial = self.trials[number]
        job = space.job_at(self.job, trial.params)
        schedule = self.running[number].schedule
        task = self.bench.task(job, schedule, self.folder / str(number))
        fitting.check_batch(task, self.budget)
        tasks = (
            replace(task, pause_step=step, pause_time=self.clock.deadline)
            for step in (*self._rungs(number)[len(trial.rungs) :], schedule.steps)
        )
        retries = job.recovery.retries
        return [partial(legs.train, each, self.budget, self.scratch, retries) for each in tasks]

    def _open(self, trial: Trial) -> None:
        job = space.job_at(self.job, trial.params)
        config = self.bench.config(job)
        schedule = self.ledger.schedules.get(str(trial.number)) or self.bench.schedule(job)
        name, minutes = space.describe(trial.params), job.hardware.wait_minutes
        run = runs.start(name, trial.run_id, minutes, parent=self.ledger.run_id)
        if run.id != trial.run_id:
            run.describe(
                opening.settings(job, config, schedule, self.ledger.base, self.bench.corpus)
            )
        run.tag({"trial": trial.number, **asdict(self.budget)})
        self.running[trial.number] = _Running(run, schedule)
        self._update(
            trial.number,
            run_id=run.id,
            parameters=network.count_parameters(config),
            rows_planned=self._rows(schedule, schedule.steps),
        )
        self._save()

    def _catch_up(self, number: int) -> Progress:
        """With the checkpoint, which also has the validations that a kill kept from us."""
        progress, running = Progress.read(self.folder / str(number)), self.running[number]
        curve = [
            (self._rows(running.schedule, step), point["validation_accuracy"])
            for step, point in progress.curve.items()
        ]
        if curve:
            self._update(number, steps=progress.step, rows_seen=curve[-1][0], curve=curve)
        if progress.best:
            self._update(number, **self._scores(progress.best.metrics))
        return progress

    def _end(self, number: int, status: Status, reason: str | None = None) -> None:
        """The ledger comes after MLflow and before the pruning, so a kill between loses nothing."""
        progress = self._catch_up(number)
        self._update(number, status=status, reason=reason)
        trial, run = self.trials[number], self.running.pop(number).run
        run.tag({"status": status} | ({"reason": reason} if reason else {}))
        if progress.best:
            run.complete(progress.curve)
            figures = {"parameters": trial.parameters, "rows_seen": trial.rows_seen}
            run.log(progress.best.metrics.scalars("best_validation") | figures, progress.best.step)
        run.end("FINISHED" if trial.has_model else "FAILED")
        self._save()
        self.ledger.prune(self.folder, keep_running=True)
        self.board.ended(trial)

    def _scores(self, metrics: Metrics) -> dict[str, Any]:
        return {
            "validation_accuracy": metrics.accuracy,
            "validation_interval": interval(metrics.accuracy, metrics.rows),
            "validation_log_loss": metrics.log_loss,
            "merit": metrics.weighted_accuracy(self.class_weights),
        }

    def _rungs(self, number: int) -> list[int]:
        return halving.rungs(self.job.effort.grace, self.running[number].schedule.steps)

    def _rows(self, schedule: Schedule, steps: int) -> int:
        """A pass is shared evenly among its steps, so a batch may be a little short."""
        rows = self.bench.corpus.manifest.splits["train"]
        return steps * rows // -(-rows // schedule.batch_size)

    def _update(self, number: int, **changes: Any) -> None:
        self.trials[number] = replace(self.trials[number], **changes)

    def _save(self) -> None:
        schedules = self.ledger.schedules | {str(n): r.schedule for n, r in self.running.items()}
        self.ledger = replace(
            self.ledger,
            trials=list(self.trials.values()),
            schedules={
                n: s for n, s in schedules.items() if self.trials[int(n)].status == "running"
            },
            seconds=self.clock.spent(),
        )
        self.slot.save(self.ledger)
