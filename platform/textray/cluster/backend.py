"""What a backend does. `Local` and `Ray` both do it, and give the same results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from textray.cluster import resources
from textray.cluster.failures import FileFailure
from textray.cluster.resources import Machine, Workers
from textray.corpus import hub
from textray.corpus.chunks import Chunk, PendingChunks
from textray.corpus.sources import Source
from textray.jobs import Hardware
from textray.storage.paths import AnyPath

if TYPE_CHECKING:
    import torch


type Report = Callable[[Any], None]  # sends an event from a worker to the driver
type Work = Callable[["torch.device", Report], None]  # what a training worker runs

SHARED_STORAGE = "a bucket, or a folder that every node mounts at the same path"


class TrialSource[T](Protocol):
    """The driver's side of `Backend.run_trials`. `search/runner.py` implements it.

    A trial is a series of segments of work. Each is asked for only when the trial has a place
    to run, so that it can depend on the other trials' results and on the time that is left.
    """

    def next_trial(self) -> T | None:
        """Return a trial to start now, if there is one."""

    def next_segment(self, trial: T) -> Work | None:
        """Return the trial's next work, or None if it has ended."""

    def on_event(self, trial: T, event: Any) -> None:
        """Take an event that the trial's work reported."""

    def on_error(self, trial: T, error: Exception) -> None:
        """Take what stopped the trial's work. `next_trial` may offer the trial again."""

    def show_progress(self) -> None:
        """Update the screen. It is called several times a second."""


@dataclass(frozen=True)
class SharedPath:
    """A file that every node must be able to read, or a folder that it must be able to write."""

    path: AnyPath
    what: str  # its name in an error message
    fix: str

    @classmethod
    def of_inputs(cls, sources: Iterable[Source]) -> list[SharedPath]:
        """Return one file of each local input folder. Any node can fetch a public corpus."""
        by_folder = {}
        for source in sources:
            file = next(source.table.files())
            while file.unpacked_from:
                file, _ = file.unpacked_from
            if isinstance(file.path, Path) and not isinstance(source.table, hub.Copy):
                fix = f"Move it to {SHARED_STORAGE}."
                by_folder[file.path.parent] = cls(file.path, file.name, fix)
        return list(by_folder.values())

    @classmethod
    def of_output(cls, folder: AnyPath) -> list[SharedPath]:
        """Return the `--out` folder, unless it is in a bucket."""
        if not isinstance(folder, Path):
            return []
        return [cls(folder, f"--out {folder}", f"Name {SHARED_STORAGE}.")]


class Backend(ABC):
    """Runs a job's work: maps over items and chunks, a group of training workers, and trials.

    An exception in a worker is raised on the driver, with its own type, and with the worker's
    traceback as a note.
    """

    @abstractmethod
    def map[T, R](self, work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """Yield the result of `work` for each item, in the items' order."""

    @abstractmethod
    def map_chunks[R](
        self, work: Callable[[Chunk], R], files: Sequence[PendingChunks]
    ) -> Iterator[R | FileFailure]:
        """Yield the result of `work` for each chunk of the files, in any order."""

    @abstractmethod
    def map_with_model[R](
        self,
        load: Callable[[], Callable[[Chunk], R]],
        files: Sequence[PendingChunks],
        workers: Workers,
    ) -> Iterator[R | FileFailure]:
        """As `map_chunks`, for work that holds a model. Each worker calls `load` once to get it."""

    @abstractmethod
    def run_group(self, work: Work, workers: Workers, scratch: AnyPath, on_event: Report) -> None:
        """Run `work` on all the workers at once, as one group of `torch.distributed`."""

    @abstractmethod
    def run_trials[T](
        self, trials: TrialSource[T], workers: Workers, concurrent: int, scratch: AnyPath
    ) -> None:
        """Run `concurrent` trials at a time, each on such `workers`, until none is left."""

    @abstractmethod
    def machines(self, hardware: Hardware) -> list[Machine]:
        """Return the machines that it can provide, whether or not they are up yet."""

    @abstractmethod
    def may_have_gpus(self) -> bool:
        """Return False only if it is sure that there are none, without importing torch."""

    @abstractmethod
    def is_own_machine(self) -> bool:
        """Return whether it is this machine alone, with no other job on it."""

    @abstractmethod
    def wait_for(self, workers: Workers, up_to: int | None = None) -> Workers:
        """Wait until the workers can start together, with the job's clock stopped.

        With `up_to`, their number is not fixed: it returns as many as came, up to that.
        """

    @abstractmethod
    def check_shared(self, needed: Sequence[SharedPath], workers: Workers | None = None) -> None:
        """Refuse the job unless every node sees these paths.

        Only a second node can tell whether a folder is shared. So if none is up, it first waits
        for one of the `workers`, if they are given.
        """

    def choose_workers(
        self, hardware: Hardware, families: Iterable[str], cpus_per_worker: int | None = None
    ) -> Workers:
        """Return the workers for a job of these families, or refuse what the machines lack."""
        hardware = self._suited_to(families, hardware)
        return resources.fit_workers(hardware, self.machines(hardware), cpus_per_worker)

    def choose_trial_workers(
        self, hardware: Hardware, families: Iterable[str], trials: int, concurrent: int | None
    ) -> tuple[Workers, int]:
        """Return one trial's workers, and how many trials run at a time."""
        hardware = self._suited_to(families, hardware)
        for_all_trials = replace(hardware, workers=(hardware.workers or 1) * (concurrent or 1))
        return resources.fit_trials(hardware, self.machines(for_all_trials), trials, concurrent)

    def _suited_to(self, families: Iterable[str], hardware: Hardware) -> Hardware:
        if not self.may_have_gpus():
            return hardware
        from textray import models  # it imports torch, which takes seconds

        return replace(hardware, device=models.device_for(families, hardware.device))
