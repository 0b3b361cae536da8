"""What runs a model over chunks: a pool of actors or, for a small job, this process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, TypeVar

from textray.cluster import datasets, resources, session, visibility, waiting
from textray.cluster.datasets import Failure
from textray.cluster.resources import Budget
from textray.console import bar
from textray.corpus.chunks import Chunk, Remainder
from textray.corpus.sources import Source
from textray.errors import TextrayError, require
from textray.inference.config import StoredModel
from textray.places import Place
from textray.settings import Hardware, Precision

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

R = TypeVar("R")
Work = Callable[["Classifier", Chunk], R]

CPUS_PER_ACTOR = 1
SMALL_BYTES = 4 * 2**20  # of input; so little is done about as soon as Ray would have started


@dataclass(frozen=True)
class Scorers(ABC):
    hardware: Hardware

    def run(
        self,
        title: str,
        work: Work[R],
        model: StoredModel,
        files: Sequence[Remainder],
        precision: Precision = "fp32",
    ) -> Iterator[R | Failure]:
        rows, began = 0, time.monotonic()
        with bar(title) as progress:
            for result in self._results(partial(_counted, work), model, files, precision):
                if isinstance(result, Failure):
                    yield result
                    continue
                rows += result[0]
                progress(rows, f"{rows:,} rows, {rows / (time.monotonic() - began):,.0f} rows/s")
                yield result[1]

    @abstractmethod
    def _results(
        self, work: Work[R], model: StoredModel, files: Sequence[Remainder], precision: Precision
    ) -> Iterator[R | Failure]: ...


@dataclass(frozen=True)
class Here(Scorers):
    def _results(
        self, work: Work[R], model: StoredModel, files: Sequence[Remainder], precision: Precision
    ) -> Iterator[R | Failure]:
        from textray.inference import devices
        from textray.inference.classifier import Classifier

        classifier = Classifier(model, self.hardware.device, precision)
        with devices.own_cores():
            for remainder in files:
                try:
                    yield from (work(classifier, chunk) for chunk in remainder)
                except TextrayError as mistake:
                    yield Failure(mistake, remainder.file)


@dataclass(frozen=True)
class Pool(Scorers):
    """It works with as many of its actors as there are nodes for, and replaces those that die."""

    budget: Budget

    def _results(
        self, work: Work[R], model: StoredModel, files: Sequence[Remainder], precision: Precision
    ) -> Iterator[R | Failure]:
        waiting.for_one(self.budget, self.hardware)
        start = partial(_start, work, model, self.budget, precision)
        shortage = waiting.Shortage(replace(self.budget, workers=1), self.hardware.wait_minutes)
        return datasets.map_chunks_in_actors(start, files, self.budget, shortage.check)


@contextmanager
def ready(
    hardware: Hardware, precision: Precision, sources: Sequence[Source], out: Place | None = None
) -> Iterator[Scorers]:
    if precision == "int8":
        require(hardware.device != "gpu", "int8 runs on CPUs. For a GPU, pass --precision bf16.")
        hardware = replace(hardware, device="cpu")
    if not hardware.workers and session.is_local(hardware.address) and _are_small(sources):
        from textray.inference import devices

        devices.choose(hardware.device)  # a refusal must come before anything is overwritten
        yield Here(hardware)
        return
    with session.connected(hardware.address):
        budget = resources.budget(hardware, CPUS_PER_ACTOR)
        needs = visibility.of_inputs(sources) + (visibility.of_out(out) if out else [])
        visibility.check_with_a_worker(needs, budget, hardware)
        yield Pool(hardware, budget)


def _are_small(sources: Sequence[Source]) -> bool:
    sizes = (file.path.stat().st_size for source in sources for file in source.table.files())
    return all(total <= SMALL_BYTES for total in accumulate(sizes))


def _counted(work: Work[R], classifier: "Classifier", chunk: Chunk) -> tuple[int, R]:
    return len(chunk), work(classifier, chunk)


def _start(
    work: Work[R], model: StoredModel, budget: Budget, precision: Precision
) -> Callable[[Chunk], R]:
    """Runs in the actor, which alone needs torch."""
    from textray.inference import devices
    from textray.inference.classifier import Classifier

    devices.dedicate_process(budget.threads)
    return partial(work, Classifier(model, budget.device, precision))
