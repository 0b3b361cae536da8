"""CUDA graphs: record a function's kernels once, and launch them all with one call from then on.

A small network's step is hundreds of kernels, each of which takes the host longer to launch than
the card to run. A graph reads and writes fixed addresses, and every Python number is frozen into
it. So all that changes from one call to the next must be in its input tensors.
"""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from textray.models.packed.strip import Size

T = TypeVar("T")

COMPILE_SECONDS = 60  # a guess at what compiling costs, which decides only whether it is tried
MOST_COMPILED = 256  # a process that runs many trials compiles one function for many networks


class Recorder:
    """Its graphs share their working memory, so each one's result lasts until the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def record(self, work: Callable[[], T]) -> Callable[[], T]:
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
    return min((size for size in graphs if size.holds(needed)), default=None)
