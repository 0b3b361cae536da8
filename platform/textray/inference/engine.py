"""The one scoring path, for validation, `evaluate`, `score` and `predict`."""

import numpy as np
import torch

from textray import models
from textray.errors import TextrayError, require
from textray.inference import devices
from textray.inference.config import Ranges
from textray.inference.int8 import Int8, Recorder
from textray.inference.prepacked import Prepacked
from textray.models.base import Network
from textray.models.fast import Fast
from textray.models.kernels import HAS_ONEDNN, Kernels
from textray.settings import Precision
from textray.text.ragged import Ragged

# Ids in a batch: on a CPU, few enough for the activations to stay in cache.
BATCH_IDS = {"cpu": 2**15, "cuda": 2**18}
ROW_OVERHEAD = 64  # what a row costs beyond its text, in ids
TYPICAL_ROW = 256


class Engine:
    """For the weights as they are now. `ranges` are what int8 needs."""

    def __init__(
        self,
        family: str,
        network: Network,
        device: torch.device,
        precision: Precision = "fp32",
        ranges: Ranges | None = None,
    ) -> None:
        self.device, self.half = device, devices.half(device) if precision == "bf16" else None
        kernels = _kernels(network, device, precision, ranges or {})
        self.fast = models.family(family).fast(network, kernels).to(device)
        self.batch = max(BATCH_IDS[device.type], network.least_batch)
        devices.expect_large_blocks()

    def probabilities(self, ids: Ragged) -> np.ndarray:
        return softmax(self.logits(ids))

    def logits(self, ids: Ragged) -> np.ndarray:
        """[rows, classes], for one row or more. The batch is halved if a GPU runs out of memory."""
        while True:
            batches = self._batches(ids.lengths)
            try:
                return self._run(ids, batches)
            except torch.OutOfMemoryError as error:
                if len(batches) == len(ids):
                    raise TextrayError(devices.NO_MEMORY) from error
                self.batch = max(self.batch // 2, 1)

    def _batches(self, lengths: np.ndarray) -> list[np.ndarray]:
        """Rows of like length; or for compiled graphs an even mix, so that the sizes repeat."""
        if isinstance(self.fast, Fast) and self.fast.bucketed:
            order = np.arange(len(lengths))
            batch_of = order * TYPICAL_ROW // self.batch
        else:
            order = np.argsort(lengths, kind="stable")
            batch_of = np.cumsum(lengths[order] + ROW_OVERHEAD) // self.batch
        return np.split(order, np.flatnonzero(np.diff(batch_of)) + 1)

    def _run(self, ids: Ragged, batches: list[np.ndarray]) -> np.ndarray:
        self.fast.eval()
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, self.half, enabled=self.half is not None),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            logits = torch.cat([self.fast(ids.take(rows)) for rows in batches])
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return logits.cpu().numpy()[np.argsort(np.concatenate(batches))]


def softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(-1).numpy()


def record_ranges(family: str, network: Network, ids: Ragged) -> Ranges:
    engine = Engine(family, network, torch.device("cpu"))
    engine.fast = models.family(family).fast(network, recorder := Recorder(network))
    engine.logits(ids)
    return recorder.ranges


def _kernels(
    network: Network, device: torch.device, precision: Precision, ranges: Ranges
) -> Kernels:
    onednn = HAS_ONEDNN and device.type == "cpu"
    if precision == "int8":
        require(onednn, "int8 runs only on x86 CPUs. Pass --device cpu, or --precision bf16.")
        return Int8(network, ranges)
    if not onednn or any(weight.dtype == torch.float64 for weight in network.parameters()):
        return Kernels()
    if precision == "bf16":
        return Prepacked(torch.bfloat16) if devices.has_bf16(device) else Kernels()
    return Kernels() if network.brittle else Prepacked(torch.float32)  # which folds batch norm in
