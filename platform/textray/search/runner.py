"""The trial runner of `tune` and `auto`.

It owns what all trials have in common: an MLflow child run for each, another try after a death, and
saving the run's state. A `TrialPolicy` says which trials there are and what each does next, and the
backend runs them.
"""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from textray import models
from textray.cluster import failures
from textray.cluster.backend import Report, Work
from textray.cluster.failures import NoNodes, Retries, WorkerDied
from textray.cluster.resources import Workers
from textray.console import say
from textray.errors import TextrayError, WriteFailure
from textray.run.fit import log_event
from textray.run.lifecycle import OpenRun
from textray.run.state import RunState
from textray.tracking import runs
from textray.tracking.runs import Tracker
from textray.training.checkpoint import Validated
from textray.training.loop import Event

SAVE_SECONDS = 60  # between saves at most, so that a kill loses little of the time spent


@dataclass(frozen=True)
class Proposal[K]:
    """A trial that a policy wants started."""

    key: K
    family: str
    title: str  # in messages
    run_name: str  # in MLflow
    params: Mapping[str, Any]  # of its MLflow run
    earlier_run_id: str | None  # if it was running when an earlier command ended


class TrialPolicy[K](Protocol):
    """The decisions of one kind of search. They are listed in the order of a trial's life.

    `K` is the type of the key by which the policy knows a trial.
    """

    def propose(self) -> Proposal[K] | None:
        """Return a trial to start now, if there is one. Those that resume come first."""

    def on_start(self, key: K, tracker: Tracker) -> None:
        """Take note of the trial's MLflow run."""

    def next_segment(self, key: K) -> Work | None:
        """Return the trial's next work, or None to end it. It is called again after a death."""

    def on_event(self, key: K, event: Event) -> None:
        """Take note of what the trial's worker reported."""

    def on_end(self, key: K, tracker: Tracker, failure: str | None) -> bool:
        """Record the trial's result, and return whether it gave a model."""

    def state(self) -> RunState:
        """Return all that a resume needs. It is saved whenever a trial gets further."""

    def after_end(self, key: K) -> None:
        """Remove what the trial no longer needs, now that its end has been saved."""

    def show_progress(self) -> None:
        """Update the screen."""


@dataclass
class _RunningTrial[K]:
    proposal: Proposal[K]
    tracker: Tracker
    retries: Retries


class TrialRunner[K]:
    """Runs a policy's trials. It is the `TrialSource` that the backend calls."""

    def __init__(self, run: OpenRun[Any], policy: TrialPolicy[K], workers: Workers) -> None:
        self.run = run
        self.policy = policy
        self.workers = workers  # of each trial
        self.first_bug: Exception | None = None
        self._to_restart: list[_RunningTrial[K]] = []

    def run_all(self, concurrent: int) -> None:
        """Run the trials, so many at a time, until the policy has no more."""
        run = self.run
        run.wait_for_workers(self.workers)
        run.backend.run_trials(self, self.workers, concurrent, run.scratch)

    def discard_run(self, message: str) -> Exception:
        """End a run in which no trial gave a model. Return what to raise: a bug, if one showed."""
        self.run.store.remove()
        return self.first_bug or TextrayError(message)

    def next_trial(self) -> _RunningTrial[K] | None:
        if self._to_restart:
            return self._to_restart.pop(0)
        proposal = self.policy.propose()
        if proposal is None:
            return None

        job = self.run.job
        tracker = runs.start(
            proposal.run_name,
            proposal.earlier_run_id,
            job.hardware.wait_minutes,
            parent=self.run.tracker.id,
        )
        if tracker.id != proposal.earlier_run_id:
            tracker.log_params(proposal.params)
        tracker.set_tags(self._workers_of(proposal).tags())
        self.policy.on_start(proposal.key, tracker)
        self._save()
        return _RunningTrial(proposal, tracker, Retries(job.recovery.retries))

    def next_segment(self, trial: _RunningTrial[K]) -> Work | None:
        try:
            work = self.policy.next_segment(trial.proposal.key)
        except TextrayError as mistake:
            self.on_error(trial, mistake)
            return None
        if work is None:
            self._end(trial, failure=None)
            return None
        self._save()
        return work if self._workers_of(trial.proposal) == self.workers else _OnTheCpu(work)

    def on_event(self, trial: _RunningTrial[K], event: Event) -> None:
        log_event(trial.tracker, event)
        self.policy.on_event(trial.proposal.key, event)
        if isinstance(event, Validated):
            trial.retries.reset()
            self._save()

    def on_error(self, trial: _RunningTrial[K], error: Exception) -> None:
        if isinstance(error, WriteFailure | NoNodes):
            raise error  # a full disk or a missing node must not pick the winner
        if trial.retries.try_again(error):
            what = "lost its process"
            if not isinstance(error, WorkerDied):
                what = f"failed ({failures.describe(error)})"
            say(f"{trial.proposal.title} {what}, and goes on from its checkpoint.", "yellow")
            self._to_restart.append(trial)
            return
        if failures.is_bug(error):
            self.first_bug = self.first_bug or error
            say("".join(traceback.format_exception(error)).rstrip(), "red")
        self._end(trial, failure=failures.describe(error))

    def show_progress(self) -> None:
        self.policy.show_progress()
        if self.run.clock.spent() - self.run.state.seconds > SAVE_SECONDS:
            self._save()

    def _workers_of(self, proposal: Proposal[K]) -> Workers:
        """Return a trial's workers. Among networks on GPUs, a linear model still takes CPUs."""
        device = models.device_for([proposal.family], self.run.job.hardware.device)
        if self.workers.count == 1 and device == "cpu":
            return replace(self.workers, device="cpu")
        return self.workers

    def _end(self, trial: _RunningTrial[K], failure: str | None) -> None:
        """MLflow comes first, then the state, then the tidying, so a kill between loses nothing."""
        key = trial.proposal.key
        if failure:
            trial.tracker.set_tags({"reason": failure})
        has_model = self.policy.on_end(key, trial.tracker, failure)
        trial.tracker.end("FINISHED" if has_model else "FAILED")
        self._save()
        self.policy.after_end(key)

    def _save(self) -> None:
        self.run.save(self.policy.state())


@dataclass(frozen=True)
class _OnTheCpu:
    work: Work

    def __call__(self, device: torch.device, report: Report) -> None:
        self.work(torch.device("cpu"), report)
