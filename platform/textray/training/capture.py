"""A packed network's step as CUDA graphs: forward and backward for each size, and the update.

The update is a graph of its own, so that pieces can add up and workers can sum their gradients
before it.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from textray.corpus.examples import Examples
from textray.inference import graphs
from textray.inference.graphs import Graph
from textray.models.packed.strip import Size, rounded_up
from textray.training.learner import Backward, Learner, Way

# A strip's room, in standard deviations above a piece's mean cells. The first holds 98% of pieces,
# and is the only one worth compiling. The rare piece that overflows the last runs uncaptured.
DEVIATIONS = 2, 6


def sizes_for(learner: Learner, pieces: Sequence[Examples]) -> list[Size]:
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
    learner: Learner, sizes: Sequence[Size], example: Examples, compiling: bool
) -> Way:
    """Recording takes real steps on the `example`, which the caller must undo."""
    recorder, uncaptured = graphs.Recorder(learner.device), learner.packed_way()
    recorded, loss_weights = {}, np.full(len(example), 1 / len(example))
    for size in reversed(sizes):  # the largest first, so that the others can reuse its memory
        loss = learner.packed_loss
        if compiling and size == sizes[0]:
            loss = graphs.compiled(loss)
        inputs = learner.pack(example, loss_weights, size)
        recorded[size] = Graph(partial(learner.backward, loss), inputs, learner.device, recorder)

    def prepare(rows: Examples, loss_weights: np.ndarray) -> Backward:
        size = graphs.smallest_that_holds(recorded, learner.packed.layout.needed(rows.ids))
        if size is None:
            return uncaptured.prepare(rows, loss_weights)
        return partial(recorded[size], learner.pack(rows, loss_weights, size))

    return Way(prepare, captured_update(learner, recorder))


def captured_update(learner: Learner, recorder: graphs.Recorder) -> Callable[[], None]:
    for optimiser in learner.optimisers:
        for group in optimiser.param_groups:
            group["capturable"] = learner.device.type == "cuda"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*capturable=True")  # of the runs before the recording
        return recorder.record(learner.update)
