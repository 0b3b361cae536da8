"""The pool of actors that runs a model over chunks, for `score` and `evaluate`."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from textray.cluster import datasets, resources, waiting
from textray.cluster.datasets import Failure
from textray.cluster.resources import Budget
from textray.console import bar
from textray.corpus.chunks import Chunk, Remainder
from textray.inference.config import StoredModel
from textray.settings import Hardware, Precision

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

R = TypeVar("R")

CPUS_PER_ACTOR = 2


@dataclass(frozen=True)
class Pool:
    """It works with as many of its actors as there are nodes for, and replaces those that die."""

    budget: Budget
    hardware: Hardware

    @classmethod
    def fit(cls, hardware: Hardware) -> Self:
        return cls(resources.budget(hardware, CPUS_PER_ACTOR), hardware)

    def run(
        self,
        title: str,
        work: Callable[["Classifier", Chunk], R],
        model: StoredModel,
        files: Sequence[Remainder],
        precision: Precision = "fp32",
    ) -> Iterator[R | Failure]:
        waiting.for_one(self.budget, self.hardware)
        start = partial(_start, work, model, self.budget, precision)
        shortage = waiting.Shortage(replace(self.budget, workers=1), self.hardware.wait_minutes)
        rows, began = 0, time.monotonic()
        with bar(title) as progress:
            for result in datasets.map_chunks_in_actors(start, files, self.budget, shortage.check):
                if isinstance(result, Failure):
                    yield result
                    continue
                rows += result[0]
                progress(rows, f"{rows:,} rows, {rows / (time.monotonic() - began):,.0f} rows/s")
                yield result[1]


def _start(
    work: Callable[["Classifier", Chunk], R],
    model: StoredModel,
    budget: Budget,
    precision: Precision,
) -> Callable[[Chunk], tuple[int, R]]:
    """Runs in the actor, which alone needs torch."""
    from textray.inference import devices
    from textray.inference.classifier import Classifier

    devices.dedicate_process(budget.threads)
    classifier = Classifier(model, budget.device, precision)
    return lambda chunk: (len(chunk), work(classifier, chunk))
