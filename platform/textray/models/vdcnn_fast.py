"""VDCNN without its padding: the same function, gradients and statistics as `VDCNN.forward`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from textray.models.fast import Fast
from textray.models.kmax import kmax
from textray.models.packed import Packed
from textray.models.vdcnn import VDCNN, Block, ConvNorm, K


class FastVDCNN(Fast[VDCNN]):
    def logits(self, ids: Packed) -> Tensor:
        net = self.plain
        x = self.kernels.conv(ids.map(net.embedding), net.stem, relu=False)
        for layer in net.body:
            if isinstance(layer, Block):
                x = self._block(x, layer)
            elif isinstance(layer, nn.MaxPool1d):
                x = x.max_pool(3, stride=2, padding=1)
            else:  # k-max moves frames about, so from here on every position is live
                x = x.with_rows(layer(x.padded(x.layout.count(x.layout.length))))

        first, _, second, _, last = net.head
        assert isinstance(first, nn.Linear) and isinstance(second, nn.Linear)
        y = self.kernels.dense(first, _kmax(x).flatten(1))
        return last(self.kernels.dense(second, y))

    def _block(self, x: Packed, block: Block) -> Packed:
        def run(x: Packed, layer: ConvNorm, relu: bool) -> Packed:
            return self.kernels.conv(x, layer.conv, layer.norm, relu)

        y = run(run(x, block.first, relu=True), block.second, relu=block.shortcut is None)
        if block.shortcut is None:
            return y
        if isinstance(block.shortcut, ConvNorm):
            x = run(x, block.shortcut, relu=False)
        return y.add(x).map(F.relu_)


def _kmax(x: Packed) -> Tensor:
    """The earliest of equals wins, so of the constant frames only the first K can be chosen."""
    layout = x.layout
    edge = layout.length - layout.tail
    early = layout.count(min(layout.longest + K, edge))
    positions = torch.cat([early, layout.count(layout.length, start=edge)])
    return kmax(x.padded(positions), K)
