"""Run trials with Ray Tune. What to try, and when to stop, is for a director on the driver to say.

A trial is a few legs, and waits between two to hear whether it goes on. Within a leg it never waits
for the driver. Tune's own state is a pickle, so it is thrown away: the director keeps what a search
needs to resume.
"""

import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import ray
from ray import tune
from ray.exceptions import RayTaskError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from textray.cluster import orphans, session
from textray.cluster.resources import Workers
from textray.cluster.waiting import Shortage
from textray.errors import TextrayError, WriteFailure

Leg = Callable[[Callable[[Any], None]], None]  # called with a function that reports an event

POLL_SECONDS = 1.0
CENSUS_ITERATIONS = 50  # of Tune's loop, which takes a tenth of a second when idle


class Director(Protocol):
    def next(self) -> tuple[int, Sequence[Leg]] | None:
        """A trial's number and its legs, if there is one to start now."""

    def on_event(self, number: int, event: Any) -> None: ...

    def after_leg(self, number: int) -> bool:
        """Whether the trial goes on."""

    def on_failure(self, number: int, reason: str) -> None: ...

    def on_death(self, number: int) -> None:
        """The trial's process is gone. `next` may offer it again."""

    def meanwhile(self) -> None:
        """Called several times a second."""


def run(director: Director, budget: Workers, concurrent: int, wait_minutes: float) -> None:
    """It returns once no trial runs and the director has no other."""
    searcher = _Searcher(director, concurrent)
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",  # which prints to standard output, whatever `verbose` says
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(concurrent),
    }
    with tempfile.TemporaryDirectory() as scratch, session.environment(settings), _tidied():
        tune.run(
            _Trainable,
            resources_per_trial=tune.PlacementGroupFactory([_reservation(budget)]),
            num_samples=sys.maxsize,
            search_alg=searcher,
            scheduler=_Scheduler(director, searcher.numbers),
            callbacks=[_Meanwhile(director, Shortage(budget, wait_minutes))],
            reuse_actors=True,  # a new process takes seconds to import torch
            raise_on_failed_trial=False,
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    if not searcher.ended:  # Tune answers Ctrl-C by returning
        raise KeyboardInterrupt


def _reservation(budget: Workers) -> dict[str, float]:
    """A trial with several workers only watches them, and must leave them every CPU."""
    if budget.workers > 1:
        return {f"node:{ray.util.get_node_ip_address()}": 0.001}
    return budget.each


@contextmanager
def _tidied() -> Iterator[None]:
    """Tune turns the director's errors into text, and frees only what it reserved itself."""
    try:
        with session.handlers_kept(signal.SIGINT, signal.SIGUSR1):
            yield
    except tune.TuneError as error:
        raise error.__context__ or error from None
    finally:
        orphans.release(wait_seconds=10)


class _Trainable(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        self.thread = ThreadPoolExecutor(1)
        self.events: SimpleQueue[Any] = SimpleQueue()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.legs: Iterator[Leg] = iter(ray.get(new_config["legs"]))
        self.leg: Future[None] | None = None
        return True

    def step(self) -> dict[str, Any]:
        self.leg = self.leg or self.thread.submit(next(self.legs), self.events.put)
        if over := bool(wait([self.leg], POLL_SECONDS).done):
            self.leg = self.leg.result()
        return {"events": [self.events.get() for _ in range(self.events.qsize())], "over": over}


class _Searcher(Searcher):
    def __init__(self, director: Director, concurrent: int) -> None:
        super().__init__()
        self.director, self.concurrent, self.ended = director, concurrent, False
        self.numbers: dict[str, int] = {}  # of the trials that Tune has in hand

    def suggest(self, trial_id: str) -> Any:
        if len(self.numbers) < self.concurrent and (trial := self.director.next()):
            self.numbers[trial_id], legs = trial
            return {"legs": ray.put(legs)}
        self.ended = not self.numbers
        return Searcher.FINISHED if self.ended else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        del self.numbers[trial_id]


class _Scheduler(FIFOScheduler):
    def __init__(self, director: Director, numbers: dict[str, int]) -> None:
        super().__init__()
        self.director, self.numbers = director, numbers

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        number = self.numbers[trial.trial_id]
        for event in result["events"]:
            self.director.on_event(number, event)
        goes_on = not result["over"] or self.director.after_leg(number)
        return self.CONTINUE if goes_on else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        number, file = self.numbers[trial.trial_id], trial.pickled_error_file
        error = pickle.loads(Path(file).read_bytes()) if file else None
        if not isinstance(error, RayTaskError):
            self.director.on_death(number)
        elif isinstance(cause := error.cause, WriteFailure):
            raise cause  # a full disk must not pick the winner
        else:
            kind = f"{type(cause).__name__}: " * (not isinstance(cause, TextrayError))
            self.director.on_failure(number, kind + " ".join(str(cause).split())[:400])


class _Meanwhile(tune.Callback):
    """Tune would wait without end for a node that never comes, or for CPUs that are never freed."""

    def __init__(self, director: Director, shortage: Shortage) -> None:
        self.director, self.shortage = director, shortage

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self.director.meanwhile()
        if iteration % CENSUS_ITERATIONS == 0:
            self.shortage.check()
            orphans.release()
