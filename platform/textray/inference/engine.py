"""The one scoring path, for validation, `evaluate`, `score` and `predict`."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from textray import models
from textray.models.vdcnn import ConvNorm
from textray.settings import Precision
from textray.text.ragged import Ragged

# Characters in a batch: on a CPU, few enough for the activations to stay in cache.
BATCH_CHARACTERS = {"cpu": 2**14, "cuda": 2**18}
ROW_OVERHEAD = 64  # what a row costs beyond its text, in characters


class Engine:
    def __init__(
        self, family: str, network: nn.Module, device: torch.device, precision: Precision = "fp32"
    ) -> None:
        self.fast = models.family(family).fast(_folded(network)).to(device).eval()
        self.device, self.precision = device, precision

    def probabilities(self, ids: Ragged) -> np.ndarray:
        """[rows, classes], for one row or more. Rows of like length are batched together."""
        order = np.argsort(ids.lengths, kind="stable")
        batch_of = (
            np.cumsum(ids.lengths[order] + ROW_OVERHEAD) // BATCH_CHARACTERS[self.device.type]
        )
        batches = np.split(order, np.flatnonzero(np.diff(batch_of)) + 1)
        with (
            torch.inference_mode(),
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            logits = torch.cat([self.fast(ids.take(rows)) for rows in batches])
        probabilities = logits.to(torch.promote_types(logits.dtype, torch.float32)).softmax(-1)
        return probabilities.cpu().numpy()[np.argsort(order)]


def _folded(network: nn.Module) -> nn.Module:
    """A copy with each batch norm multiplied into the convolution before it."""
    network = copy.deepcopy(network).eval()
    for layer in list(network.modules()):
        if isinstance(layer, ConvNorm) and isinstance(layer.norm, nn.BatchNorm1d):
            layer.conv, layer.norm = fuse_conv_bn_eval(layer.conv, layer.norm), nn.Identity()
    return network.requires_grad_(False)
