"""The workers that run a trained model over files, for `score`, `evaluate` and calibration."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Self

from textray.cluster.backend import Backend
from textray.cluster.failures import FileFailure
from textray.cluster.local import Local
from textray.cluster.resources import Workers
from textray.console import bar, say
from textray.corpus.chunks import FIRST_ROWS, Chunk, PendingChunks
from textray.errors import require
from textray.inference.config import StoredModel
from textray.jobs import Device, Hardware, Precision

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

type ChunkWork[R] = Callable[["Classifier", Chunk], R]

CPUS_PER_SCORER = 1
FEW_ROWS = 20_000  # which one process has scored before a Ray actor has started


@dataclass(frozen=True)
class Scorers:
    """Workers that each hold the model. On Ray, as many run as there are nodes for."""

    backend: Backend
    workers: Workers
    device: Device  # on a GPU worker, `auto` still leaves a blend's linear members to its CPUs
    precision: Precision

    @classmethod
    def choose(
        cls,
        backend: Backend,
        hardware: Hardware,
        families: Iterable[str],
        precision: Precision = "fp32",
    ) -> Self:
        """Return the scorers for a model of these families, or refuse the hardware."""
        if precision == "int8":
            require(hardware.device != "gpu", "int8 runs on CPUs. On a GPU, use --precision bf16.")
            require(
                platform.machine() == "x86_64" or not backend.is_own_machine(),
                "int8 runs only on x86 CPUs. Leave --precision out.",
            )
            hardware = replace(hardware, device="cpu")
        workers = backend.choose_workers(hardware, families, CPUS_PER_SCORER)
        device = hardware.device if workers.device == "gpu" else "cpu"
        return cls(backend, workers, device, precision)

    def for_rows(self, rows: int) -> Self:
        """Return no more scorers than so many rows keep busy, which may be this process alone."""
        if self.backend.is_own_machine() and rows <= FEW_ROWS:
            return replace(self, backend=Local())
        if rows <= FIRST_ROWS:
            return replace(self, backend=Local(), device="cpu")  # this node may have no GPU
        count = min(self.workers.count, rows // FIRST_ROWS)
        return replace(self, workers=replace(self.workers, count=count))

    def run[R](
        self, title: str, work: ChunkWork[R], model: StoredModel, files: Sequence[PendingChunks]
    ) -> Iterator[R | FileFailure]:
        """Yield the result of `work` for each chunk, in any order, under a progress bar."""
        load = partial(_load, work, model, self.device, self.precision)
        began = time.monotonic()
        rows = 0
        said: set[str] = set()
        with bar(title) as progress:
            for result in self.backend.map_with_model(load, files, self.workers):
                if isinstance(result, FileFailure):
                    yield result
                    continue
                chunk_rows, notes, outcome = result
                for note in notes - said:
                    say(note, "yellow")
                said |= notes
                rows += chunk_rows
                progress(rows, f"{rows:,} rows, {rows / (time.monotonic() - began):,.0f} rows/s")
                yield outcome


def _load[R](
    work: ChunkWork[R], model: StoredModel, device: Device, precision: Precision
) -> Callable[[Chunk], tuple[int, set[str], R]]:
    """Load the model in a worker. With each result go its rows, and any notes for the user."""
    from textray.inference.classifier import Classifier  # only the workers need torch

    classifier = Classifier(model, device, precision)

    def run(chunk: Chunk) -> tuple[int, set[str], R]:
        outcome = work(classifier, chunk)
        return len(chunk), set(classifier.notes), outcome

    return run
