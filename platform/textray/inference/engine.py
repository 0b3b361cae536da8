"""The one scoring path, for validation, `evaluate`, `score` and `predict`."""

import time
from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from textray import models
from textray.errors import TextrayError, require
from textray.inference import devices
from textray.inference.config import Ranges
from textray.inference.gpu import Speedup
from textray.inference.onednn import Int8, Prepacked, RangeRecorder, has_int8, has_prepacked
from textray.jobs import Precision
from textray.models.base import Network
from textray.models.packed.frames import HAS_ONEDNN, Kernels
from textray.models.packed.network import PackedNetwork
from textray.text.ragged import Ragged

# Ids in a batch: on a CPU, few enough for the activations to stay in cache.
BATCH_IDS = {"cpu": 2**15, "cuda": 2**19}
ROW_OVERHEAD = 64  # what a row costs beyond its text, in ids


class Engine:
    """Scores ids with one network, as its weights are now. `ranges` are what int8 needs."""

    def __init__(
        self,
        family: str,
        network: Network,
        device: torch.device,
        precision: Precision = "fp32",
        ranges: Ranges | None = None,
    ) -> None:
        self.device = device
        self.half = devices.half(device) if precision == "bf16" else None
        kernels = _kernels(network, device, precision, ranges or {})
        self.fast = models.family(family).fast(network, kernels).to(device)
        self.batch = max(BATCH_IDS[device.type], network.least_batch)
        self.speedup = self._new_speedup()
        devices.expect_large_blocks()

    def probabilities(self, ids: Ragged) -> np.ndarray:
        """Return [rows, classes] probabilities, with no temperature applied."""
        return softmax(self.logits(ids))

    def logits(self, ids: Ragged) -> np.ndarray:
        """Return [rows, classes] logits, for one row or more.

        The batch is halved if a GPU runs out of memory.
        """
        self.fast.eval()
        while True:
            try:
                with torch.inference_mode(), devices.full_float32():
                    return self._in_strips(ids, self.speedup) if self.speedup else self._sorted(ids)
            except torch.OutOfMemoryError as error:
                if self.batch == 1:
                    raise TextrayError(devices.NO_MEMORY) from error
            self.batch //= 2
            self.speedup = self._new_speedup()

    def _new_speedup(self) -> Speedup | None:
        if isinstance(self.fast, PackedNetwork) and self.fast.fixed:
            return Speedup(self.fast, self.half, self.batch)
        return None

    def _sorted(self, ids: Ragged) -> np.ndarray:
        """Score rows of like length together."""
        order = np.argsort(ids.lengths, kind="stable")
        batch_of = np.cumsum(ids.lengths[order] + ROW_OVERHEAD) // self.batch
        batches = np.split(order, np.flatnonzero(np.diff(batch_of)) + 1)
        with devices.autocast(self.device, self.half):
            return _joined(self.fast, map(ids.take, batches))[np.argsort(order)]

    def _in_strips(self, ids: Ragged, speedup: Speedup) -> np.ndarray:
        """Score rows as they come. The host packs each strip while the card works on the last."""
        speedup.improve(ids)
        began = time.perf_counter()
        batches = [ids.slice(start, end) for start, end in pairwise(speedup.bounds(ids))]
        logits = _joined(speedup.forward, batches)
        if len(batches) > 1:
            speedup.seconds += time.perf_counter() - began
        return logits


def softmax(logits: np.ndarray) -> np.ndarray:
    """Turn [rows, classes] logits into probabilities."""
    return torch.from_numpy(logits).softmax(-1).numpy()


def record_ranges(family: str, network: Network, ids: Ragged) -> Ranges:
    """Score some rows, and return the ranges of activations that int8 needs."""
    engine = Engine(family, network, torch.device("cpu"))
    assert isinstance(engine.fast, PackedNetwork)
    recorder = RangeRecorder(network)
    engine.fast.kernels = recorder
    engine.logits(ids)
    return recorder.ranges


def _joined(forward: Callable[[Ragged], Tensor], batches: Iterable[Ragged]) -> np.ndarray:
    logits = torch.cat([forward(batch) for batch in batches])
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).cpu().numpy()


def _kernels(
    network: Network, device: torch.device, precision: Precision, ranges: Ranges
) -> Kernels:
    """Choose the fastest kernels that work here and give this precision."""
    onednn = HAS_ONEDNN and device.type == "cpu"
    if precision == "int8":
        require(onednn, "int8 runs only on x86 CPUs. Pass --device cpu, or --precision bf16.")
        require(
            has_int8(),
            f"int8 needs oneDNN operators that do not work in PyTorch {torch.__version__}. "
            "Leave --precision out, or install the PyTorch in textray's constraints.txt.",
        )
        return Int8(network, ranges)
    if not onednn or any(weight.dtype == torch.float64 for weight in network.parameters()):
        return Kernels()
    if precision == "bf16":
        dtype = torch.bfloat16
        suits = devices.has_bf16(device)
    else:
        dtype = torch.float32
        suits = not network.rounding_sensitive  # fusing batch norm in changes the rounding
    return Prepacked(dtype) if suits and has_prepacked(dtype) else Kernels()
