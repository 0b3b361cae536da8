"""How many rows a GPU can learn from at once.

It is found out before training starts: workers cannot go on from a step that failed half-way.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from textray.corpus.examples import Examples
from textray.errors import TextrayError
from textray.inference.devices import NO_MEMORY

COPIES = 3  # of the weights, that the optimisers and the all-reduce have yet to make


def rows_that_fit(
    backward: Callable[[Examples], object], network: nn.Module, sample: Examples, rows: int
) -> int:
    """Halve `rows` until so many copies of the longest one fit. The network is left as it was."""
    statistics = [buffer.clone() for buffer in network.buffers()]
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    while True:
        try:
            _reserved = [torch.empty_like(weight) for weight in trained * COPIES]
            backward(longest_rows(sample, rows))
            return rows
        except torch.OutOfMemoryError as error:
            if rows == 1:
                raise TextrayError(NO_MEMORY) from error
            rows = -(-rows // 2)
        finally:
            _reserved = []
            for buffer, before in zip(network.buffers(), statistics, strict=True):
                buffer.copy_(before)
            torch.cuda.empty_cache()  # NCCL and the graphs cannot use what torch keeps in hand


def longest_rows(sample: Examples, rows: int) -> Examples:
    """So many copies of the longest row."""
    return sample.take(np.full(rows, sample.ids.lengths.argmax()))
