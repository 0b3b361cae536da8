"""The pool of actors that runs a model over chunks, for `score` and `evaluate`.

Without Ray, this process does their work.
"""

import math
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from textray.cluster import datasets, nodes, resources, session, waiting
from textray.cluster.datasets import Failure
from textray.cluster.resources import Workers
from textray.console import bar, say
from textray.corpus.chunks import FIRST_ROWS, Chunk, PendingChunks
from textray.corpus.sources import Source, paths_of
from textray.errors import require
from textray.inference.config import StoredModel
from textray.jobs import Device, Hardware, Precision
from textray.text.characters import Characters

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

R = TypeVar("R")
Work = Callable[["Classifier", Chunk], R]

CPUS_PER_ACTOR = 1
SMALL_BYTES, FEW_ROWS, FEW_CORES = 4 * 2**20, 20_000, 2


def session_for(
    hardware: Hardware, model: StoredModel, sources: Iterable[Source]
) -> AbstractContextManager[None]:
    """A character network's own threads fill a few cores, of which Ray would take a tenth."""
    suffices = isinstance(model.config.encoder, Characters) and nodes.own_cores() <= FEW_CORES
    return session.as_needed(hardware, paths_of(sources), math.inf if suffices else SMALL_BYTES)


@dataclass(frozen=True)
class Pool:
    """It works with as many of its actors as there are nodes for, and replaces those that die."""

    budget: Workers
    hardware: Hardware
    precision: Precision
    here: bool = False  # in this process, even if there is a Ray

    @classmethod
    def fit(cls, hardware: Hardware, precision: Precision = "fp32") -> Self:
        if precision == "int8":
            require(hardware.device != "gpu", "int8 runs on CPUs. On a GPU, use --precision bf16.")
            require(
                platform.machine() == "x86_64" or not nodes.is_embedded(),
                "int8 runs only on x86 CPUs. Leave --precision out.",
            )
            hardware = replace(hardware, device="cpu")
        return cls(resources.budget(hardware, CPUS_PER_ACTOR), hardware, precision)

    def for_rows(self, rows: int) -> Self:
        """A few rows are through here before an actor has started. More get no idle actors."""
        if nodes.is_embedded() and rows <= FEW_ROWS:
            return replace(self, here=True)
        if rows <= FIRST_ROWS:  # the driver's node may have no GPU
            return replace(self, here=True, budget=replace(self.budget, device="cpu"))
        workers = min(self.budget.workers, rows // FIRST_ROWS)
        return replace(self, budget=replace(self.budget, workers=workers))

    @property
    def _device(self) -> Device:
        """On a GPU worker, `auto` still leaves a blend's linear members to its CPUs."""
        return self.hardware.device if self.budget.device == "gpu" else "cpu"

    def run(
        self, title: str, work: Work[R], model: StoredModel, files: Sequence[PendingChunks]
    ) -> Iterator[R | Failure]:
        results = self._in_actors if nodes.has_ray() and not self.here else self._here
        rows, said, began = 0, set[str](), time.monotonic()
        with bar(title) as progress:
            for result in results(partial(_counted, work), model, files):
                if isinstance(result, Failure):
                    yield result
                    continue
                count, notes, outcome = result
                for note in notes - said:
                    say(note, "yellow")
                rows, said = rows + count, said | notes
                progress(rows, f"{rows:,} rows, {rows / (time.monotonic() - began):,.0f} rows/s")
                yield outcome

    def _in_actors(
        self, work: Work[R], model: StoredModel, files: Sequence[PendingChunks]
    ) -> Iterator[R | Failure]:
        def start() -> Callable[[Chunk], R]:
            from textray.inference import devices  # only the actors need torch
            from textray.inference.classifier import Classifier

            devices.dedicate_process(self.budget.threads)
            return partial(work, Classifier(model, self._device, self.precision))

        waiting.for_one(self.budget, self.hardware)
        shortage = waiting.Shortage(replace(self.budget, workers=1), self.hardware.wait_minutes)
        return datasets.map_chunks_in_actors(start, files, self.budget, shortage.check)

    def _here(
        self, work: Work[R], model: StoredModel, files: Sequence[PendingChunks]
    ) -> Iterator[R | Failure]:
        from textray.inference import devices
        from textray.inference.classifier import Classifier

        classifier = Classifier(model, self._device, self.precision)
        with devices.threads(nodes.own_cores()):
            yield from datasets.map_chunks_in_turn(partial(work, classifier), files)


def _counted(work: Work[R], classifier: "Classifier", chunk: Chunk) -> tuple[int, set[str], R]:
    """A chunk's rows, what the worker has to tell the user, and the work's result."""
    outcome = work(classifier, chunk)
    return len(chunk), set(classifier.notes), outcome
