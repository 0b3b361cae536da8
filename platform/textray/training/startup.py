"""The check at the start of a job on a GPU, which gives the trainer the fastest right way to step.

Each way learns from real rows, and the state is put back afterwards. Its loss, statistics and
gradients are held to the plain network's in float32. No fixed bound would do: in bf16, rounding
changes what max pooling and k-max pick, and so moves the plain VDCNN-9's own gradient by almost
half its length. So a way may stray twice as far as the plain network does in the same 16 bits.
Such noise hardly changes a gradient's norm, which is therefore checked too, layer by layer.

The fastest ways are CUDA graphs: forward and backward for each size of strip, and the update. The
update is a graph of its own, so that pieces can add up and workers can sum their gradients first.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from textray.inference import devices, gpu
from textray.inference.gpu import CAPTURED, COMPILED, PACKED, Graph, Selection, least_seconds
from textray.models.packed.strip import Layout, Size, rounded_up
from textray.text.ragged import Examples
from textray.training import step
from textray.training.step import Backward, TrainStep, Way

SAMPLE_STEPS = 16  # whose rows the check draws on
ROUGHNESS = 2  # a way may stray this many times as far as the plain network does,
SLACK = 0.2  # and this share of the norm further, since one other pick can count for much
NORM_FACTOR = 2  # within which each gradient's norm must be the plain one's
LEAST_WEIGHTS = 128  # in a tensor, for the noise in its norm to average out
NEGLIGIBLE = 1e-3  # of the whole gradient. A bias before batch norm has none but its rounding.
UPDATE_SLACK = 0.01  # of the distance that the weights move
LOSS_SCALE = 256.0  # in fp16. A run's first steps overflow on purpose, to find its scale.
COMPILE_SAVES = 0.5  # a guess at the share of a captured step that compiling saves

# A strip's room, in standard deviations above a piece's mean cells. The first holds 98% of pieces,
# and is the only one worth compiling. The rare piece that overflows the last runs uncaptured.
DEVIATIONS = 2, 6


class Outcome(NamedTuple):
    """What a backward pass gave, on the host."""

    vectors: list[Tensor]  # the loss, the statistics' change, the last layer's gradient, and all
    norms: Tensor  # of each layer's gradient

    def distances(self, other: Self) -> Tensor:
        """Return the distance of each of its vectors from the other's."""
        return torch.stack(list(map(torch.dist, self.vectors, other.vectors)))

    def agrees(self, exact: Self, plain: Self) -> bool:
        """Whether it is near the `exact` outcome, given how far the `plain` one strays."""
        lengths = torch.stack([vector.norm() for vector in exact.vectors])
        is_near = self.distances(exact) <= ROUGHNESS * plain.distances(exact) + SLACK * lengths

        least = torch.minimum(exact.norms, plain.norms) / NORM_FACTOR
        most = torch.maximum(exact.norms, plain.norms) * NORM_FACTOR
        matters = exact.norms > NEGLIGIBLE * exact.norms.norm()
        is_as_long = (least <= self.norms) & (self.norms <= most)
        return bool(is_near.all() and is_as_long[matters].all())


def choose_way(
    trainer: TrainStep, shares: Sequence[Examples], steps: int, most_seconds: float
) -> Selection[Way]:
    """Give the trainer the fastest way that is right, and return the selection.

    `shares` are this worker's next rows. The job has so many `steps`, or less time, to go.
    """
    pieces = [piece for share in shares for piece in trainer.pieces(share)]
    sizes = sizes_for(trainer, pieces)

    with trainer.unchanged(), trainer.packed.without_dropout():
        check = Check(trainer, pieces, sizes)

        def captured(compiling: bool) -> Way:
            way = captured_way(trainer, sizes, check.smallest, compiling)
            # Its graphs keep their memory, and the largest piece must still fit beside them.
            check.backward(way, step.longest_rows(Examples.concatenate(pieces), trainer.at_once))
            return way

        selection = Selection(
            "step", check.plain, agrees=check.agrees, seconds=check.seconds, gather=devices.gather
        )
        selection.consider(PACKED, trainer.packed_way)
        selection.consider(CAPTURED, partial(captured, compiling=False))
        each_step = max(devices.gather(len(pieces) / len(shares))) * selection.seconds
        if min(steps * each_step, most_seconds) * COMPILE_SAVES > gpu.COMPILE_SECONDS:
            selection.consider(COMPILED, partial(captured, compiling=True))
    trainer.way = selection.way
    return selection


class Check:
    """Compares ways with the plain network, on one piece for each size of strip."""

    def __init__(
        self, trainer: TrainStep, pieces: Sequence[Examples], sizes: Sequence[Size]
    ) -> None:
        self.trainer = trainer
        layout = trainer.packed.layout
        self.smallest = min(pieces, key=lambda piece: layout.needed(piece.ids).cells)
        sample = Examples.concatenate(pieces)
        self.pieces = [_grown_to_fill(size, self.smallest, sample, layout) for size in sizes]
        self.start = trainer.snapshot()
        if trainer.scaler.is_enabled():
            self.start["scaler/scale"] = torch.tensor(LOSS_SCALE)

        self.plain = trainer.direct_way(trainer.packed.plain_logits, trainer.half)
        in_float32 = trainer.direct_way(trainer.packed.plain_logits, half=None)
        with devices.full_float32():
            self.exact = [self._outcome(in_float32, piece) for piece in self.pieces]
        self.rough = [self._outcome(self.plain, piece) for piece in self.pieces]

    def agrees(self, way: Way) -> bool:
        """Whether a way gives the plain network's results, and the right update."""
        for piece, exact, rough in zip(self.pieces, self.exact, self.rough, strict=True):
            if not self._outcome(way, piece).agrees(exact, rough):
                return False
        return self._updates_rightly(way)

    def seconds(self, way: Way) -> float:
        """Time the device's part of a step."""
        backward = way.prepare(self.pieces[0], _equal_weights(self.pieces[0]))
        self.trainer.set_rate(0)

        def step() -> None:
            backward()
            way.update()

        return least_seconds(step, self.trainer.device)

    def backward(self, way: Way, piece: Examples) -> Tensor:
        """Run one backward pass from the starting state, and return its loss."""
        self.trainer.roll_back(self.start)
        return way.prepare(piece, _equal_weights(piece))()

    def _outcome(self, way: Way, piece: Examples) -> Outcome:
        loss = self.backward(way, piece)
        network = self.trainer.network
        gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
        changes = [
            statistic.cpu() - self.start[f"network/{name}"]
            for name, statistic in network.named_buffers()
            if statistic.is_floating_point()
        ]
        norms = [gradient.norm() for gradient in gradients if gradient.numel() >= LEAST_WEIGHTS]
        parts = [loss], changes, gradients[-2:], gradients
        return Outcome(list(map(_joined, parts)), _joined(norms))

    def _updates_rightly(self, way: Way) -> bool:
        """Whether its update is the uncaptured one, from the same gradients and at a new rate."""
        trainer = self.trainer
        weights = list(trainer.network.parameters())
        self.backward(way, self.pieces[0])
        assert trainer.gradients.buffer is not None
        gradients = trainer.gradients.buffer.to("cpu", copy=True)
        moves = []
        for update in way.update, trainer.update:
            trainer.roll_back(self.start)
            trainer.gradients.buffer.copy_(gradients)
            trainer.set_rate(trainer.schedule.lr)
            before = _joined(weights)
            update()
            moves.append(_joined(weights) - before)
        return bool((moves[0] - moves[1]).norm() <= UPDATE_SLACK * moves[1].norm())


def sizes_for(trainer: TrainStep, pieces: Sequence[Examples]) -> list[Size]:
    """Return the sizes to record graphs for, the usual one first, from a sample of pieces."""
    layout = trainer.packed.layout
    batch_size = trainer.schedule.batch_size
    spans = np.concatenate([layout.spans(piece.ids.lengths) for piece in pieces])
    longest = int(layout.spans(np.array(layout.length)))
    rows = min(max(map(len, pieces)) + 1, trainer.at_once)  # batches differ by a row

    # Rows are dealt by length. So a piece varies only as its whole batch does, but for one row.
    usual = rows * spans.mean() + (longest if rows < batch_size else 0)
    deviation = rows * spans.std() / math.sqrt(batch_size)
    room = [min(math.ceil(usual + times * deviation), rows * longest) for times in DEVIATIONS]
    cells = {rounded_up(layout.spare_cells + each, sizes=64) for each in room}
    return [Size(math.ceil(rows / 8) * 8, each) for each in sorted(cells)]  # for tensor cores


def captured_way(
    trainer: TrainStep, sizes: Sequence[Size], example: Examples, compiling: bool
) -> Way:
    """Record a step as graphs, and return the way that replays them.

    Recording takes real steps on the `example`, which the caller must undo.
    """
    recorder = gpu.Recorder(trainer.device)
    uncaptured = trainer.packed_way()
    loss_weights = _equal_weights(example)
    recorded = {}
    for size in reversed(sizes):  # the largest first, so that the others can reuse its memory
        loss = trainer.packed_loss
        if compiling and size == sizes[0]:
            loss = gpu.compiled(loss)
        inputs = trainer.pack(example, loss_weights, size)
        recorded[size] = Graph(partial(trainer.backward, loss), inputs, trainer.device, recorder)

    def prepare(rows: Examples, loss_weights: np.ndarray) -> Backward:
        size = gpu.smallest_that_holds(recorded, trainer.packed.layout.needed(rows.ids))
        if size is None:
            return uncaptured.prepare(rows, loss_weights)
        return partial(recorded[size], trainer.pack(rows, loss_weights, size))

    return Way(prepare, captured_update(trainer, recorder))


def captured_update(trainer: TrainStep, recorder: gpu.Recorder) -> Callable[[], None]:
    """Record the trainer's update as a graph, and return a function that replays it."""
    for optimiser in trainer.optimisers:
        for group in optimiser.param_groups:
            group["capturable"] = trainer.device.type == "cuda"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*capturable=True")  # of the runs before the recording
        return recorder.record(trainer.update)


def _grown_to_fill(size: Size, piece: Examples, sample: Examples, layout: Layout) -> Examples:
    """Swap a piece's shortest rows for the sample's longest, for as long as it fits the size."""
    piece_spans = layout.spans(piece.ids.lengths)
    sample_spans = layout.spans(sample.ids.lengths)
    shortest = np.argsort(piece_spans)
    longest = np.argsort(-sample_spans)[: len(piece)]
    growth = np.cumsum(sample_spans[longest] - piece_spans[shortest])
    swaps = int(np.cumprod(growth <= size.cells - layout.needed(piece.ids).cells).sum())
    return Examples.concatenate([piece.take(shortest[swaps:]), sample.take(longest[:swaps])])


def _equal_weights(piece: Examples) -> np.ndarray:
    return np.full(len(piece), 1 / len(piece))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors as one vector on the host, where it takes none of the card's memory."""
    return torch.cat([torch.empty(0), *(each.detach().cpu().float().flatten() for each in tensors)])
