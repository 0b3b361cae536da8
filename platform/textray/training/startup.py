"""The check at the start of a job on a GPU, which gives the learner the fastest right way to step.

Each way learns from real rows, and the state is put back afterwards. Its loss, statistics and
gradients are held to the plain network's in float32. No fixed bound would do: in bf16, rounding
changes what max pooling and k-max pick, and so moves the plain VDCNN-9's own gradient by almost
half its length. So a way may stray twice as far as the plain network does in the same 16 bits.
Such noise hardly changes a gradient's norm, which is therefore checked too, layer by layer.

A packed network's step as CUDA graphs: forward and backward for each size, and the update.

The update is a graph of its own, so that pieces can add up and workers can sum their gradients
before it.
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


class Outcome(NamedTuple):
    """What a backward pass gave, on the host."""

    vectors: list[Tensor]  # the loss, the statistics' change, the last layer's gradient, and all
    norms: Tensor  # of each layer's gradient

    def distances(self, other: Self) -> Tensor:
        return torch.stack(list(map(torch.dist, self.vectors, other.vectors)))

    def agrees(self, exact: Self, plain: Self) -> bool:
        lengths = torch.stack([vector.norm() for vector in exact.vectors])
        is_near = self.distances(exact) <= ROUGHNESS * plain.distances(exact) + SLACK * lengths

        least = torch.minimum(exact.norms, plain.norms) / NORM_FACTOR
        most = torch.maximum(exact.norms, plain.norms) * NORM_FACTOR
        matters = exact.norms > NEGLIGIBLE * exact.norms.norm()
        is_as_long = (least <= self.norms) & (self.norms <= most)
        return bool(is_near.all() and is_as_long[matters].all())


def choose_way(
    learner: TrainStep, shares: Sequence[Examples], steps: int, most_seconds: float
) -> Selection[Way]:
    """`shares` are this worker's next rows. The job has so many `steps`, or less time, to go."""
    pieces = [piece for share in shares for piece in learner.pieces(share)]
    sizes = sizes_for(learner, pieces)

    with learner.unchanged(), learner.packed.without_dropout():
        check = Check(learner, pieces, sizes)

        def captured(compiling: bool) -> Way:
            way = captured_way(learner, sizes, check.smallest, compiling)
            # Its graphs keep their memory, and the largest piece must still fit beside them.
            check.backward(way, step.longest_rows(Examples.concatenate(pieces), learner.at_once))
            return way

        selection = Selection("step", check.plain, check.agrees, check.seconds, devices.gather)
        selection.consider(PACKED, learner.packed_way)
        selection.consider(CAPTURED, partial(captured, compiling=False))
        each_step = max(devices.gather(len(pieces) / len(shares))) * selection.seconds
        if min(steps * each_step, most_seconds) * COMPILE_SAVES > gpu.COMPILE_SECONDS:
            selection.consider(COMPILED, partial(captured, compiling=True))
    learner.way = selection.way
    return selection


class Check:
    """Holds ways to the plain network, on one piece for each size of strip."""

    def __init__(
        self, learner: TrainStep, pieces: Sequence[Examples], sizes: Sequence[Size]
    ) -> None:
        self.learner, layout = learner, learner.packed.layout
        self.smallest = min(pieces, key=lambda piece: layout.needed(piece.ids).cells)
        pool = Examples.concatenate(pieces)
        self.pieces = [_grown_to_fill(size, self.smallest, pool, layout) for size in sizes]
        self.start = learner.snapshot()
        if learner.scaler.is_enabled():
            self.start["scaler/scale"] = torch.tensor(LOSS_SCALE)

        self.plain = learner.direct_way(learner.packed.plain_logits, learner.half)
        in_float32 = learner.direct_way(learner.packed.plain_logits, half=None)
        with devices.full_float32():
            self.exact = [self._outcome(in_float32, piece) for piece in self.pieces]
        self.rough = [self._outcome(self.plain, piece) for piece in self.pieces]

    def agrees(self, way: Way) -> bool:
        for piece, exact, rough in zip(self.pieces, self.exact, self.rough, strict=True):
            if not self._outcome(way, piece).agrees(exact, rough):
                return False
        return self._updates_rightly(way)

    def seconds(self, way: Way) -> float:
        """The time of the device's part of a step."""
        backward = way.prepare(self.pieces[0], _even(self.pieces[0]))
        self.learner.set_rate(0)

        def step() -> None:
            backward()
            way.update()

        return least_seconds(step, self.learner.device)

    def backward(self, way: Way, piece: Examples) -> Tensor:
        self.learner.roll_back(self.start)
        return way.prepare(piece, _even(piece))()

    def _outcome(self, way: Way, piece: Examples) -> Outcome:
        loss, network = self.backward(way, piece), self.learner.network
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
        learner, weights = self.learner, list(self.learner.network.parameters())
        self.backward(way, self.pieces[0])
        assert learner.gradients.buffer is not None
        gradients, moves = learner.gradients.buffer.to("cpu", copy=True), []
        for update in way.update, learner.update:
            learner.roll_back(self.start)
            learner.gradients.buffer.copy_(gradients)
            learner.set_rate(learner.schedule.lr)
            before = _joined(weights)
            update()
            moves.append(_joined(weights) - before)
        return bool((moves[0] - moves[1]).norm() <= UPDATE_SLACK * moves[1].norm())


def _grown_to_fill(size: Size, piece: Examples, pool: Examples, layout: Layout) -> Examples:
    """Swap a piece's shortest rows for the pool's longest, for as long as it fits the size."""
    ours, theirs = layout.spans(piece.ids.lengths), layout.spans(pool.ids.lengths)
    shortest, longest = np.argsort(ours), np.argsort(-theirs)[: len(piece)]
    growth = np.cumsum(theirs[longest] - ours[shortest])
    swaps = int(np.cumprod(growth <= size.cells - layout.needed(piece.ids).cells).sum())
    return Examples.concatenate([piece.take(shortest[swaps:]), pool.take(longest[:swaps])])


def _even(piece: Examples) -> np.ndarray:
    return np.full(len(piece), 1 / len(piece))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """As one vector on the host, where it takes none of the card's memory."""
    return torch.cat([torch.empty(0), *(each.detach().cpu().float().flatten() for each in tensors)])


# A strip's room, in standard deviations above a piece's mean cells. The first holds 98% of pieces,
# and is the only one worth compiling. The rare piece that overflows the last runs uncaptured.
DEVIATIONS = 2, 6


def sizes_for(learner: TrainStep, pieces: Sequence[Examples]) -> list[Size]:
    """The strips to record graphs for, the usual one first, from a sample of a worker's pieces."""
    layout, batch_size = learner.packed.layout, learner.schedule.batch_size
    spans = np.concatenate([layout.spans(piece.ids.lengths) for piece in pieces])
    longest = int(layout.spans(np.array(layout.length)))
    rows = min(max(map(len, pieces)) + 1, learner.at_once)  # batches differ by a row

    # Rows are dealt by length. So a piece varies only as its whole batch does, but for one row.
    usual = rows * spans.mean() + (longest if rows < batch_size else 0)
    deviation = rows * spans.std() / math.sqrt(batch_size)
    room = [min(math.ceil(usual + times * deviation), rows * longest) for times in DEVIATIONS]
    cells = {rounded_up(layout.spare_cells + each, sizes=64) for each in room}
    return [Size(math.ceil(rows / 8) * 8, each) for each in sorted(cells)]  # for tensor cores


def captured_way(
    learner: TrainStep, sizes: Sequence[Size], example: Examples, compiling: bool
) -> Way:
    """Recording takes real steps on the `example`, which the caller must undo."""
    recorder, uncaptured = gpu.Recorder(learner.device), learner.packed_way()
    recorded, loss_weights = {}, np.full(len(example), 1 / len(example))
    for size in reversed(sizes):  # the largest first, so that the others can reuse its memory
        loss = learner.packed_loss
        if compiling and size == sizes[0]:
            loss = gpu.compiled(loss)
        inputs = learner.pack(example, loss_weights, size)
        recorded[size] = Graph(partial(learner.backward, loss), inputs, learner.device, recorder)

    def prepare(rows: Examples, loss_weights: np.ndarray) -> Backward:
        size = gpu.smallest_that_holds(recorded, learner.packed.layout.needed(rows.ids))
        if size is None:
            return uncaptured.prepare(rows, loss_weights)
        return partial(recorded[size], learner.pack(rows, loss_weights, size))

    return Way(prepare, captured_update(learner, recorder))


def captured_update(learner: TrainStep, recorder: gpu.Recorder) -> Callable[[], None]:
    for optimiser in learner.optimisers:
        for group in optimiser.param_groups:
            group["capturable"] = learner.device.type == "cuda"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*capturable=True")  # of the runs before the recording
        return recorder.record(learner.update)
