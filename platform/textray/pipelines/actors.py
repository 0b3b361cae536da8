"""The pool of actors that runs a model over chunks, for `score` and `evaluate`."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from textray.cluster import datasets, resources
from textray.cluster.resources import Budget
from textray.console import bar
from textray.corpus.chunks import Chunk
from textray.corpus.sources import Source
from textray.errors import OnFailure, fail
from textray.inference.config import StoredModel
from textray.settings import Hardware, Precision

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

R = TypeVar("R")

CPUS_PER_ACTOR = 2


def run(
    title: str,
    work: Callable[["Classifier", Chunk], R],
    model: StoredModel,
    sources: Sequence[Source],
    hardware: Hardware,
    precision: Precision = "fp32",
    on_failure: OnFailure = fail,
) -> Iterator[R]:
    budget = resources.budget(hardware, CPUS_PER_ACTOR)
    start = partial(_start, work, model, budget, precision)
    rows, began = 0, time.monotonic()
    with bar(title) as progress:
        for records, result in datasets.map_chunks_in_actors(start, sources, budget, on_failure):
            rows += records
            progress(rows, f"{rows:,} rows, {rows / (time.monotonic() - began):,.0f} rows/s")
            yield result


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
