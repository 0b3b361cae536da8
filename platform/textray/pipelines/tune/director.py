"""The driver's side of a search: it starts trials, judges them, and keeps the ledger."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from textray.cluster import legs
from textray.cluster.resources import Workers
from textray.cluster.trials import Leg
from textray.errors import TextrayError
from textray.jobs import TuneJob
from textray.pipelines.train import fitting
from textray.pipelines.train.unfinished import Slot
from textray.pipelines.tune.bench import Bench
from textray.pipelines.tune.board import Board
from textray.pipelines.tune.entrant import Entrant
from textray.pipelines.tune.ledger import Ledger
from textray.search import space, trials
from textray.search.clock import Clock
from textray.search.trials import Status, Trial, leader
from textray.training.checkpoint import Validated
from textray.training.loop import Event

LAST_CHANCES = 3  # trials that may start after the budget's end, while there is no model


class Director:
    def __init__(
        self,
        job: TuneJob,
        bench: Bench,
        slot: Slot[Ledger],
        budget: Workers,
        clock: Clock,
        board: Board,
    ) -> None:
        assert slot.record
        self.job, self.bench, self.budget, self.clock, self.board = job, bench, budget, clock, board
        self.slot, self.ledger, self.folder = slot, slot.record, slot.checkpoint(slot.record)
        self.entrants: dict[int, Entrant] = {}
        self.waiting = [trial for trial in self.ledger.trials if trial.status == "running"]
        self.most, self.last_chances = space.most_trials(job), LAST_CHANCES

    @property
    def trials(self) -> list[Trial]:
        saved = {trial.number: trial for trial in self.ledger.trials}
        return list((saved | {n: entrant.trial for n, entrant in self.entrants.items()}).values())

    def next(self) -> tuple[int, Sequence[Leg]] | None:
        while trial := self.waiting.pop(0) if self.waiting else self._new_trial():
            entrant = self.entrants.get(trial.number) or self._enter(trial)
            try:
                return trial.number, self._legs(entrant)
            except TextrayError as mistake:
                self._end(trial.number, "failed", str(mistake))
        return None

    def on_event(self, number: int, event: Event) -> None:
        self.entrants[number].on_event(event)
        if isinstance(event, Validated):
            self._save()

    def after_leg(self, number: int) -> bool:
        entrant = self.entrants[number]
        progress = entrant.catch_up()
        if not (progress.best and progress.last) or progress.last.metrics.diverged:
            self._end(number, "diverged", "The loss is not a number. A lower lr may help.")
        elif progress.finished:
            self._end(number, "finished")
        elif self.clock.is_up() or progress.step not in entrant.rungs:  # or a worker's clock is
            self._end(number, "out of time")
        else:
            mark = trials.mark(progress.best.metrics, self.bench.class_weights)
            entrant.note(rungs=[*entrant.trial.rungs, mark])
            if not trials.falls_behind(entrant.trial, self.trials):
                self._save()
                return True
            self._end(number, "stopped")
        return False

    def on_failure(self, number: int, reason: str) -> None:
        self._end(number, "failed", reason)

    def on_death(self, number: int) -> None:
        entrant = self.entrants[number]
        entrant.deaths += 1
        if entrant.deaths > entrant.job.recovery.retries:
            self._end(number, "failed", "Its process died, and may have been short of memory.")
        else:
            self.board.died(entrant.trial)
            self.waiting.append(entrant.trial)

    def meanwhile(self) -> None:
        self.board.show(self.trials)

    def _new_trial(self) -> Trial | None:
        trials = self.trials
        if len(trials) >= self.most:
            return None
        if self.clock.is_up():
            if self.entrants or leader(trials) or not self.last_chances:
                return None
            self.last_chances -= 1
        if (params := space.propose(self.job, trials)) is None:
            self.most = len(trials)
            return None
        return Trial(len(trials) + 1, params, run_id="")

    def _enter(self, trial: Trial) -> Entrant:
        entrant = Entrant(trial, self.job, self.bench, self.ledger, self.folder / str(trial.number))
        entrant.run.tag({"trial": trial.number, **asdict(self.budget)})
        self.entrants[trial.number] = entrant
        self._save(schedules=self.ledger.schedules | {str(trial.number): entrant.schedule})
        return entrant

    def _legs(self, entrant: Entrant) -> list[Leg]:
        task = self.bench.task(entrant.job, entrant.schedule, entrant.checkpoint)
        fitting.check_batch(task, self.budget)
        pauses = *entrant.rungs[len(entrant.trial.rungs) :], task.schedule.steps
        tasks = (replace(task, pause_step=step, pause_time=self.clock.deadline) for step in pauses)
        scratch, retries = self.bench.folder, entrant.job.recovery.retries
        budget = legs.budget_for(entrant.job, self.budget)
        return [partial(legs.train, each, budget, scratch, retries) for each in tasks]

    def _end(self, number: int, status: Status, reason: str | None = None) -> None:
        """The ledger comes after MLflow and before the pruning, so a kill between loses nothing."""
        trial = self.entrants[number].end(status, reason)
        self._save(schedules={n: s for n, s in self.ledger.schedules.items() if n != str(number)})
        del self.entrants[number]
        self.ledger.prune(self.folder, keep_running=True)
        self.board.ended(trial)

    def _save(self, **changes: Any) -> None:
        self.ledger = replace(
            self.ledger, trials=self.trials, seconds=self.clock.spent(), **changes
        )
        self.slot.save(self.ledger)
