"""The one scoring path, for validation, `evaluate`, `score` and `predict`."""

import numpy as np
import torch

from textray import models
from textray.models.base import Network
from textray.settings import Precision
from textray.text.ragged import Ragged

# Ids in a batch: on a CPU, few enough for the activations to stay in cache.
BATCH_IDS = {"cpu": 2**15, "cuda": 2**18}
ROW_OVERHEAD = 64  # what a row costs beyond its text, in ids


class Engine:
    def __init__(
        self, family: str, network: Network, device: torch.device, precision: Precision = "fp32"
    ) -> None:
        self.fast = models.family(family).fast(network).to(device)
        self.device, self.precision = device, precision
        self.batch = max(BATCH_IDS[device.type], network.least_batch)

    def probabilities(self, ids: Ragged) -> np.ndarray:
        """[rows, classes], for one row or more. Rows of like length are batched together."""
        order = np.argsort(ids.lengths, kind="stable")
        batch_of = np.cumsum(ids.lengths[order] + ROW_OVERHEAD) // self.batch
        batches = np.split(order, np.flatnonzero(np.diff(batch_of)) + 1)
        self.fast.eval()
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            logits = torch.cat([self.fast(ids.take(rows)) for rows in batches])
        probabilities = logits.to(torch.promote_types(logits.dtype, torch.float32)).softmax(-1)
        return probabilities.cpu().numpy()[np.argsort(order)]
