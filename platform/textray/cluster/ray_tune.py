"""Running trials with Ray Tune. What to try, and when to stop, is decided on the driver.

Tune places the trials, reuses their processes and reports their deaths. A trial asks for its next
segment of work by reporting that it is idle, and the driver leaves the answer in a mailbox. Within
a segment it never waits for the driver. Tune's own state is a pickle, so it is thrown away: the
caller keeps what a search needs to resume.
"""

import os
import signal
import sys
import tempfile
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor, wait
from enum import Enum
from functools import partial
from queue import SimpleQueue
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from textray.clock import Clock
from textray.cluster import local, ray_nodes, ray_private, ray_session
from textray.cluster.backend import Report, TrialSource, Work
from textray.cluster.failures import NodeLost, WorkerDied, sendable
from textray.cluster.ray_nodes import NodeWait
from textray.cluster.resources import Workers
from textray.storage.paths import AnyPath

REPORT_SECONDS = 1.0  # between a busy trial's reports
CENSUS_SECONDS = 2.0  # between the driver's looks at the nodes


def run_trials[T](
    trials: TrialSource[T],
    workers: Workers,
    concurrent: int,
    scratch: AnyPath,
    wait_minutes: float,
    clock: Clock,
) -> None:
    """Run trials until none is left. The clock is stopped while none of them has its workers."""
    driver = _Driver(trials, workers, concurrent, scratch, wait_minutes, clock)
    variables = {
        **ray_private.TUNE_VARIABLES,
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_MAX_PENDING_TRIALS_PG": str(concurrent),
    }
    try:
        with (
            tempfile.TemporaryDirectory() as tunes_folder,
            ray_session.environment(variables),
            ray_session.signal_handlers_kept(signal.SIGINT, signal.SIGUSR1),
        ):
            _tuner(driver, tunes_folder).fit()
    except tune.TuneError as error:  # Tune turns an error on the driver into text
        raise error.__context__ or error from None
    finally:
        clock.start()
        ray.kill(driver.mailbox)
        ray_private.release_dead_reservations(wait_seconds=10)
    if not driver.has_ended:  # Tune answers Ctrl-C by returning
        raise KeyboardInterrupt


def _tuner(driver: "_Driver[Any]", folder: str) -> tune.Tuner:
    if driver.workers.count > 1:
        # The trial only watches its workers, and must leave them every CPU.
        reserved = {f"node:{ray.util.get_node_ip_address()}": 0.001}
    else:
        reserved = driver.workers.each
    return tune.Tuner(
        tune.with_resources(_Trainable, tune.PlacementGroupFactory([reserved])),
        tune_config=tune.TuneConfig(
            num_samples=sys.maxsize,
            search_alg=_Searcher(driver),
            reuse_actors=True,  # a new process takes seconds to import torch
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(storage_path=folder, callbacks=[_Callback(driver)], verbose=0),
    )


class _Room(Enum):
    """The events with which a trial of several workers says that it waits for them."""

    AWAITED = "awaited"
    FOUND = "found"


class _Driver[T]:
    """Translates between Tune's trials and the caller's."""

    def __init__(
        self,
        trials: TrialSource[T],
        workers: Workers,
        concurrent: int,
        scratch: AnyPath,
        wait_minutes: float,
        clock: Clock,
    ) -> None:
        self.trials = trials
        self.workers = workers
        self.concurrent = concurrent
        self.scratch = scratch
        self.clock = clock
        self.node_wait = NodeWait(workers, wait_minutes)
        self.nodes_are_missing = False
        self.shares_the_cluster = not ray_nodes.is_embedded()
        self.has_ended = False
        self.running: dict[str, T] = {}  # by Tune's id
        self.waiting: set[str] = set()  # those of them that have no workers yet
        self.dead_nodes_at_start: dict[str, set[str]] = {}
        self.last_census = 0.0
        self.mailbox_name = f"textray-mailbox-{uuid.uuid4().hex}"
        options = {"name": self.mailbox_name, **ray_nodes.pinned_to(ray_nodes.own())}
        self.mailbox: Any = ray.remote(num_cpus=0)(_Mailbox).options(**options).remote()

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its searcher and callbacks, for a resume that is never asked of it."""
        return object, ()

    def suggest(self, tune_id: str) -> Any:
        if len(self.running) < self.concurrent and (trial := self.trials.next_trial()) is not None:
            self.running[tune_id] = trial
            self.waiting.add(tune_id)
            self.dead_nodes_at_start[tune_id] = ray_nodes.dead()
            return {"mailbox": self.mailbox_name, "id": tune_id}
        self.has_ended = not self.running
        return Searcher.FINISHED if self.has_ended else None

    def on_report(self, tune_id: str, report: dict[str, Any]) -> None:
        if tune_id not in self.running:
            return
        trial = self.running[tune_id]
        for event in report["events"]:
            if event is _Room.AWAITED:
                self.waiting.add(tune_id)
            elif event is _Room.FOUND:
                self.waiting.discard(tune_id)
            else:
                self.trials.on_event(trial, event)
        if report["errors"]:
            self.on_error(tune_id, report["errors"][0])
        elif report["is_idle"]:
            self.waiting.discard(tune_id)
            if work := self.trials.next_segment(trial):
                ray.get(self.mailbox.put.remote(tune_id, [ray.put(self._segment(work))]))
            else:
                del self.running[tune_id]

    def on_error(self, tune_id: str, error: Exception) -> None:
        if tune_id in self.running:
            self.trials.on_error(self.running.pop(tune_id), error)

    def on_death(self, tune_id: str) -> None:
        if tune_id in self.running:
            node_was_lost = ray_nodes.any_lost_since(self.dead_nodes_at_start[tune_id])
            self.on_error(tune_id, NodeLost() if node_was_lost else WorkerDied())

    def look_around(self) -> None:
        """Tune would wait without end for a node that never comes, or for CPUs never freed."""
        self.trials.show_progress()
        if time.monotonic() - self.last_census > CENSUS_SECONDS:
            self.last_census = time.monotonic()
            self.nodes_are_missing = self.node_wait.check()
            ray_private.release_dead_reservations()
        others_hold_the_nodes = self.shares_the_cluster and self.waiting >= self.running.keys()
        if self.nodes_are_missing or others_hold_the_nodes:
            self.clock.stop()
        else:
            self.clock.start()

    def _segment(self, work: Work) -> Any:
        if self.workers.count == 1:  # Ray Train would take seconds to start a group of one
            return partial(local.run_in_this_process, work, self.workers)
        return partial(_run_in_a_group, work, self.workers, self.scratch, self.node_wait.minutes)


def _run_in_a_group(
    work: Work, workers: Workers, scratch: AnyPath, wait_minutes: float, report: Report
) -> None:
    from textray.cluster import ray_train

    while True:
        report(_Room.AWAITED)
        ray_nodes.wait_for_room(workers, wait_minutes)
        report(_Room.FOUND)
        if ray_train.try_group(work, workers, scratch, report):
            return


class _Mailbox:
    """An actor that holds each trial's next segment. In a list, Ray passes on only a reference."""

    def __init__(self) -> None:
        self.segments: dict[str, list[Any]] = {}

    def put(self, tune_id: str, segment: list[Any]) -> None:
        self.segments[tune_id] = segment

    def take(self, tune_id: str) -> list[Any]:
        return self.segments.pop(tune_id, [])


class _Trainable(tune.Trainable):
    """A trial's process. Its segment runs on a thread, and each step reports what has happened."""

    def setup(self, config: dict[str, Any]) -> None:
        self.thread = ThreadPoolExecutor(1)
        self.events: SimpleQueue[Any] = SimpleQueue()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.mailbox = ray.get_actor(new_config["mailbox"])
        self.tune_id = new_config["id"]
        self.has_asked = False
        self.has_failed = False
        self.segment: Future[None] | None = None
        return True

    def step(self) -> dict[str, Any]:
        if not self.has_asked:
            self.has_asked = True
            return {"events": [], "errors": [], "is_idle": True}
        if self.has_failed:
            # A failure may have broken the process for good, as a CUDA error does.
            raise RuntimeError("This trial's work failed, so Tune must not use its process again.")
        if self.segment is None:
            # Tune runs the callback between two steps, so no mail means that the trial has ended.
            mail: list[Any] = ray.get(self.mailbox.take.remote(self.tune_id))
            if not mail:
                return {"events": [], "errors": [], "is_idle": False, "done": True}
            self.segment = self.thread.submit(lambda: ray.get(mail[0])(self.events.put))

        errors = []
        is_idle = bool(wait([self.segment], REPORT_SECONDS).done)
        if is_idle:
            try:
                self.segment.result()
            except Exception as error:
                errors.append(sendable(error))
                self.has_failed = True
            self.segment = None
        events = [self.events.get() for _ in range(self.events.qsize())]
        return {"events": events, "errors": errors, "is_idle": is_idle}

    def cleanup(self) -> None:
        # After Ctrl-C the segment is still training, and Python would wait for its thread.
        if self.segment and not self.segment.done():
            os._exit(1)


class _Searcher(Searcher):
    def __init__(self, driver: _Driver[Any]) -> None:
        super().__init__()
        self.driver = driver

    def suggest(self, trial_id: str) -> Any:
        return self.driver.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune requires it. The driver hears of a trial's end through the callback."""


class _Callback(tune.Callback):
    def __init__(self, driver: _Driver[Any]) -> None:
        self.driver = driver

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        self.driver.on_report(trial.trial_id, result)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self.driver.on_death(trial.trial_id)  # the work's own errors come in a report

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        self.driver.look_around()
