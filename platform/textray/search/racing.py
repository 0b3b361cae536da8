"""The policy of `auto`: train each candidate that there is time for, once."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.clock import Clock
from textray.cluster.backend import Work
from textray.cluster.resources import Workers
from textray.console import duration, say
from textray.corpus.prepared import Prepared
from textray.run.lifecycle import OpenRun
from textray.run.state import RunState
from textray.search.candidates import ANSWERS, Candidate, CandidateFit, held_out_rows, read_answers
from textray.search.runner import Proposal
from textray.storage.paths import AnyPath
from textray.tracking.runs import Tracker
from textray.training.loop import Event

LEAST_TRAINING_SHARE = 0.25  # of its training, that a network must have time for
LEAST_SECONDS = 20  # that a candidate gets once it starts
SET_UP_SECONDS = 20  # for a network's vocabulary and vectors, and a process to start


@dataclass(frozen=True, kw_only=True)
class RaceState(RunState):
    """The saved state of a race. Each candidate has a folder of checkpoints, named by family."""

    FILE = "race.json"
    FORMAT_VERSION = 4
    NOUN = "race"

    rows: int  # the most to train on: all, or a sample
    began_on_gpu: bool | None = None  # which decides its candidates' settings, on any hardware
    folds_digits: bool = False  # an earlier release's candidates did not, and go on as they began
    running: dict[str, str] = field(default_factory=dict)  # the MLflow run of each
    finished: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)  # the others that had their turn, and why

    def resume_message(self, checkpoints: AnyPath) -> str:
        return f"Resuming race {self.run_id}. Finished: {', '.join(self.finished) or 'none'}."

    def best_model(self, checkpoints: AnyPath) -> AnyPath:
        """Return `ngram`'s folder. The best is not known yet, but it seldom trails by much."""
        return checkpoints / "ngram"


class RacePolicy:
    """A `TrialPolicy` that knows trials by family. Each has one segment, a `CandidateFit`."""

    def __init__(
        self,
        run: OpenRun[RaceState],
        candidates: list[Candidate],
        corpora: list[Prepared],
        workers: Workers,
        deadline: float,
        move_bar: Callable[[int, str], None],
    ) -> None:
        self.run = run
        self.candidates = {candidate.family: candidate for candidate in candidates}
        self.corpora = corpora
        self.workers = workers
        self.deadline = deadline  # on the run's clock, by which training is to end
        self.move_bar = move_bar
        self.running = dict(run.state.running)
        self.finished = list(run.state.finished)
        self.dropped = dict(run.state.dropped)
        self.waiting = [f for f in self.candidates if f not in (*self.finished, *self.dropped)]
        self.clocks: dict[str, Clock] = {}  # of the candidates that this command has started
        self.steps: dict[str, int] = {}

        labels = pa.array(run.corpus.manifest.labels)
        self.truth = pc.index_in(held_out_rows(corpora)["label"], labels).to_numpy()

    def propose(self) -> Proposal[str] | None:
        while self.waiting:
            candidate = self.candidates[self.waiting.pop(0)]
            if reason := self._reason_not_to_start(candidate):
                self.dropped[candidate.family] = reason
                continue
            return Proposal(
                key=candidate.family,
                family=candidate.family,
                title=candidate.family,
                run_name=candidate.family,
                params={"model": candidate.family, **asdict(candidate.job.model_settings)},
                earlier_run_id=self.running.get(candidate.family),
            )
        return None

    def on_start(self, key: str, tracker: Tracker) -> None:
        self.running[key] = tracker.id
        self.clocks[key] = Clock()

    def next_segment(self, key: str) -> Work | None:
        out = self.run.checkpoints / key
        if (out / ANSWERS).exists():
            return None
        job = self.candidates[key].job
        return CandidateFit(
            job=job,
            corpora=self.corpora,
            thesaurus=self.run.inputs.thesaurus_of(job),
            scratch=self.run.scratch / key,
            out=out,
            seconds=max(self._seconds_left(), LEAST_SECONDS),
            folds_digits=self.run.state.folds_digits,
        )

    def on_event(self, key: str, event: Event) -> None:
        self.steps[key] = event.step

    def on_end(self, key: str, tracker: Tracker, failure: str | None) -> bool:
        del self.running[key]
        if failure:
            say(f"{key} failed. {failure}", "yellow")
            self.dropped[key] = f"it failed: {failure.rstrip('.')}"
            return False

        logits, speed = read_answers(self.run.checkpoints / key)
        accuracy = float(np.mean(logits.argmax(axis=1) == self.truth))
        tracker.log_metrics({"held_out_accuracy": accuracy, "scored_rows_per_second": speed}, 0)
        self.finished.append(key)

        took = duration(self.clocks[key].spent())
        message = f"{key}: {accuracy:.1%} of the held-out rows, after {took}."
        planned = self.candidates[key].schedule.steps
        share_done = self.steps.get(key, planned) / planned
        if share_done < 0.99:
            message += f" The budget had room for {share_done:.0%} of its steps."
        say(message)
        return True

    def state(self) -> RaceState:
        return replace(
            self.run.state,
            running=dict(self.running),
            finished=list(self.finished),
            dropped=dict(self.dropped),
        )

    def after_end(self, key: str) -> None:
        """Keep everything, since any candidate may be part of the winning blend."""

    def show_progress(self) -> None:
        status = f"{', '.join(self.running) or 'starting'}, at {duration(self.run.clock.spent())}"
        self.move_bar(len(self.finished) + len(self.dropped), status)

    def _reason_not_to_start(self, candidate: Candidate) -> str | None:
        """Say why there is no time for a network. Linear models always start, to give a model."""
        if not candidate.is_network or candidate.family in self.running:
            return None
        needed = candidate.seconds_to_train() / self.workers.threads**0.5
        left = self._seconds_left()
        if left >= SET_UP_SECONDS + LEAST_TRAINING_SHARE * needed:
            return None
        return f"it needs about {duration(SET_UP_SECONDS + needed)}, and {duration(left)} was left"

    def _seconds_left(self) -> float:
        return max(self.deadline - self.run.clock.spent(), 0)
