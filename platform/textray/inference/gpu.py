"""Running a network on a GPU: CUDA graphs, and choosing the fastest way that is right.

A small network's step is hundreds of kernels, each of which takes the host longer to launch than
the card to run. A graph records them once, and launches them all with one call. It reads and writes
fixed addresses, and every Python number is frozen into it. So all that changes from one call to the
next must be in its input tensors.

Users have cards, drivers and compilers that textray has never met. So a faster way is taken only
once it has been built there, has agreed with the plain network, and has been timed.
"""

import gc
import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from textray.inference import devices
from textray.models.packed.network import PackedNetwork, pinned
from textray.models.packed.strip import Size, Strip, rounded_up
from textray.text.ragged import Ragged, offsets_of

COMPILE_SECONDS = 60  # a guess at what compiling costs, which decides only whether it is tried
MOST_COMPILED = 256  # a process that runs many trials compiles one function for many networks

# The ways, each of which adds to the one before.
PLAIN, PACKED, CAPTURED, COMPILED = "plain", "packed", "captured", "compiled"
TIMINGS = 3
TIE = 1.1  # a way that takes up to so many times as long is passed over without a word

Forward = Callable[[Ragged], Tensor]

# The seconds of work after which each way is tried. Scoring has no backward pass to compile.
DUE = {PACKED: 2.0, CAPTURED: 2.0, COMPILED: COMPILE_SECONDS / 2}
SPARE_ROWS = 1.1  # a strip has room for so many times the rows that usually fill it
TOLERANCE, AGREEING = 1e-4, 0.99  # in probability, for this share of the rows
ROUGHNESS = 2  # in 16 bits, a way may stray this many times as far as the plain network does


class Recorder:
    """Records CUDA graphs.

    They share their working memory, so each one's result lasts until the next replay.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.memory = torch.cuda.graph_pool_handle()

    def record[T](self, work: Callable[[], T]) -> Callable[[], T]:
        """Return a function that replays `work`. It first runs twice, with all its effects."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self.stream):
                work()  # compiling, and choosing cuDNN's kernels, cannot be recorded
                with _waiting_forbidden():
                    work()
                # NCCL's watchdog calls CUDA from a thread of its own.
                recording = torch.cuda.graph(graph, self.memory, self.stream, "thread_local")
                with _no_garbage_collected(), recording:
                    result = work()
        finally:
            torch.cuda.synchronize()

        def replay() -> T:
            graph.replay()
            return result

        return replay


class Graph:
    """A function of tensors that is recorded for the shapes of one example."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        example: Sequence[Tensor],
        device: torch.device,
        recorder: Recorder,
    ) -> None:
        self.inputs = [tensor.to(device, copy=True) for tensor in example]
        with torch._dynamo.config.patch(recompile_limit=MOST_COMPILED):
            self.replay = recorder.record(partial(function, *self.inputs))

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        return self.replay().clone()


def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Fuse a function's pointwise work. If any of it cannot be compiled, the first call raises."""
    return torch.compile(function, dynamic=False, fullgraph=True)


def smallest_that_holds(graphs: Mapping[Size, Graph], needed: Size) -> Size | None:
    """Return the smallest size that has a graph and holds a batch, or None if none does."""
    return min((size for size in graphs if size.holds(needed)), default=None)


class Selection[W]:
    """The fastest way so far that is right. Workers that `gather` their verdicts choose alike."""

    def __init__(
        self,
        noun: str,
        plain: W,
        agrees: Callable[[W], bool],
        seconds: Callable[[W], float],
        gather: Callable[[Any], list[Any]] = lambda mine: [mine],
    ) -> None:
        self.noun = noun  # what `note` calls a way: "step" or "network"
        self._agrees = agrees
        self._seconds = seconds
        self._gather = gather
        self.name = PLAIN
        self.way = plain
        self.seconds = max(gather(seconds(plain)))
        self._setbacks: list[str] = []  # of the ways that should have beaten this one

    def consider(self, name: str, build: Callable[[], W]) -> None:
        """Build a way, check it and time it, and take it if it is the fastest so far."""
        way, seconds, problem = self._examine(name, build)
        verdicts = self._gather((seconds, problem))
        seconds = max(seconds for seconds, _ in verdicts)
        problems = [problem for _, problem in verdicts if problem]
        if problems:
            self._setbacks.append(f"the {name} {self.noun} {problems[0]}")
        elif seconds > TIE * self.seconds:
            self._setbacks.append(f"the {name} {self.noun} is slower")
        elif seconds < self.seconds:
            assert way is not None
            self.name = name
            self.way = way
            self.seconds = seconds
            self._setbacks = []

    @property
    def note(self) -> str | None:
        """One line for the user, if a way that should have been better was not taken."""
        if not self._setbacks:
            return None
        return f"On this GPU {', and '.join(self._setbacks)}. Taking the {self.name} {self.noun}."

    def _examine(self, name: str, build: Callable[[], W]) -> tuple[W | None, float, str | None]:
        """Return a new way, its seconds, and what is wrong with it.

        None of this may wait for another worker, since that one may have failed here.
        """
        try:
            way = build()
            if not self._agrees(way):
                return None, math.inf, "disagrees with the plain network"
            return way, self._seconds(way), None
        except Exception as error:
            logging.getLogger(__name__).exception("The %s %s failed.", name, self.noun)
            return None, math.inf, f"failed ({type(error).__name__}; the log has the details)"


def least_seconds(work: Callable[[], object], device: torch.device) -> float:
    """Time `work` a few times, each until the device is done, and return the best."""
    timings = []
    for _ in range(1 + TIMINGS):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        timings.append(time.perf_counter() - began)
    return min(timings[1:])  # the first also waited for earlier work


class Speedup:
    """Scores a packed network on a GPU, by faster ways as a job proves long enough for them.

    A scorer is not told how many rows are to come. So it tries a way once it has worked for about
    as long as that way takes to set up: a short job pays nothing, and a long one soon earns it
    back. `room` is the positions in a strip.
    """

    def __init__(self, packed: PackedNetwork[Any], half: torch.dtype | None, room: int) -> None:
        self.packed = packed
        self.half = half
        self.device = packed.plain.table.device
        self.size = Size(rows=room, cells=-(-room // packed.layout.cell))
        self.seconds = 0.0  # spent scoring so far
        self.due = dict(DUE)
        self.forward: Forward = partial(self._in_precision, packed)
        self.selection: Selection[Forward] | None = None

    @property
    def note(self) -> str | None:
        """One line for the user, if a way that should have been better was not taken."""
        return self.selection.note if self.selection else None

    def bounds(self, ids: Ragged) -> list[int]:
        """Return where each batch starts and the last ends.

        A batch is the rows that fit a strip.
        """
        layout = self.packed.layout
        cells = offsets_of(layout.spans(ids.lengths))
        bounds = [0]
        while bounds[-1] < len(ids):
            start = bounds[-1]
            room = cells[start] + self.size.cells - layout.spare_cells
            fitting = int(cells.searchsorted(room, "right")) - 1
            bounds.append(max(min(fitting, start + self.size.rows), start + 1))
        return bounds

    def improve(self, ids: Ragged) -> None:
        """Try the ways that are due, if these rows fill a strip to try them on."""
        due = [name for name, seconds in self.due.items() if seconds <= self.seconds]
        if not due or len(self.bounds(ids)) <= 2:
            return
        self.selection = self.selection or self._new_selection(ids)
        builders: dict[str, Callable[[], Forward]] = {
            PACKED: lambda: partial(self._in_precision, self.packed),
            CAPTURED: partial(self.captured, ids, compiling=False),
            COMPILED: partial(self.captured, ids, compiling=True),
        }
        for name in due:
            del self.due[name]
            self.selection.consider(name, builders[name])
        self.forward = self.selection.way

    def fit_rows_to(self, ids: Ragged) -> None:
        """Settle how many rows like these a strip has room for, since a graph fixes that too."""
        usual = self.size.cells / self.packed.layout.spans(ids.lengths).mean()
        self.size = self.size._replace(rows=rounded_up(int(SPARE_ROWS * usual) + 1, sizes=16))

    def captured(self, ids: Ragged, compiling: bool) -> Forward:
        """Record the network as graphs, and return the function that replays them.

        One is for a full strip, and an uncompiled one is for the short last batch of a call.
        """
        layout = self.packed.layout
        recorder = Recorder(self.device)

        def logits(*strip: Tensor) -> Tensor:
            with devices.autocast(self.device, self.half):
                return self.packed.logits(Strip(*strip))

        functions = {self._small_size: logits}
        functions[self.size] = compiled(logits) if compiling else logits
        recorded = {
            size: Graph(function, layout.pack(ids.slice(0, 0), size), self.device, recorder)
            for size, function in functions.items()
        }

        def forward(ids: Ragged) -> Tensor:
            size = smallest_that_holds(recorded, layout.needed(ids))
            if size is None:
                return self._in_precision(self.packed, ids)
            return recorded[size](pinned(layout.pack(ids, size), self.device))[: len(ids)]

        return forward

    @property
    def _small_size(self) -> Size:
        cells = max(self.size.cells // 8, self.packed.layout.spare_cells)
        return Size(-(-self.size.rows // 8), cells)

    def _plain(self, ids: Ragged) -> Tensor:
        """Score by the padded network, in batches of no more positions than a strip has."""
        layout = self.packed.layout
        rows = max(self.size.cells * layout.cell // layout.length, 1)
        batches = (ids.slice(start, start + rows) for start in range(0, len(ids), rows))
        return torch.cat([self.packed.plain_logits(batch) for batch in batches])

    def _in_precision(self, forward: Forward, ids: Ragged) -> Tensor:
        with devices.autocast(self.device, self.half):
            return forward(ids)

    def _new_selection(self, ids: Ragged) -> Selection[Forward]:
        self.fit_rows_to(ids)
        full = ids.slice(0, self.bounds(ids)[1])
        batches = full, full.slice(0, -(-len(full) // 16))  # one for each graph

        def probabilities(forward: Forward) -> Tensor:
            return torch.cat([forward(batch) for batch in batches]).double().softmax(-1)

        exact = probabilities(self._plain)

        def error(forward: Forward) -> float:
            return (probabilities(forward) - exact).abs().amax(dim=1).quantile(AGREEING).item()

        plain = partial(self._in_precision, self._plain)
        allowed = max(TOLERANCE, ROUGHNESS * error(plain))
        return Selection(
            "network",
            plain,
            agrees=lambda forward: error(forward) <= allowed,
            seconds=lambda forward: least_seconds(partial(forward, full), self.device),
        )


@contextmanager
def _no_garbage_collected() -> Iterator[None]:
    """Collect now and not meanwhile, because freeing an earlier graph breaks a recording."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _waiting_forbidden() -> Iterator[None]:
    """Raise if the host waits for the card.

    A wait during a recording fails too, but may leave torch's allocator and generator unusable.
    """
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
