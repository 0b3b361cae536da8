"""Scoring a packed network on a GPU, by faster ways as a job proves long enough to pay for them.

A scorer is not told how many rows are to come. So it tries a way once it has worked for about as
long as that way takes to set up: a short job pays nothing, and a long one soon earns it back.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from textray.inference import devices, graphs
from textray.inference.graphs import Graph
from textray.inference.selection import CAPTURED, COMPILED, PACKED, Selection, least_seconds
from textray.models.packed.network import PackedNetwork, pinned
from textray.models.packed.strip import Size, Strip, rounded_up
from textray.text.ragged import Ragged, offsets_of

Forward = Callable[[Ragged], Tensor]

# The seconds of work after which each way is tried. Scoring has no backward pass to compile.
DUE = {PACKED: 2.0, CAPTURED: 2.0, COMPILED: graphs.COMPILE_SECONDS / 2}
SPARE_ROWS = 1.1  # a strip has room for so many times the rows that usually fill it
TOLERANCE, AGREEING = 1e-4, 0.99  # in probability, for this share of the rows
ROUGHNESS = 2  # in 16 bits, a way may stray this many times as far as the plain network does


class Speedup:
    def __init__(self, packed: PackedNetwork[Any], half: torch.dtype | None, room: int) -> None:
        """`room` is the positions in a strip."""
        self.packed, self.half, self.device = packed, half, packed.plain.table.device
        self.size = Size(rows=room, cells=-(-room // packed.layout.cell))
        self.seconds, self.due = 0.0, dict(DUE)
        self.forward: Forward = partial(self._in_precision, packed)
        self.selection: Selection[Forward] | None = None

    @property
    def note(self) -> str | None:
        return self.selection.note if self.selection else None

    def bounds(self, ids: Ragged) -> list[int]:
        """Where each batch starts and the last ends. A batch is as many rows as a strip holds."""
        layout, bounds = self.packed.layout, [0]
        cells = offsets_of(layout.spans(ids.lengths))
        while (start := bounds[-1]) < len(ids):
            room = cells[start] + self.size.cells - layout.spare_cells
            fitting = int(cells.searchsorted(room, "right")) - 1
            bounds.append(max(min(fitting, start + self.size.rows), start + 1))
        return bounds

    def improve(self, ids: Ragged) -> None:
        """Try the ways that are due, if these rows fill a strip to try them on."""
        due = [name for name, seconds in self.due.items() if seconds <= self.seconds]
        if not due or len(self.bounds(ids)) <= 2:
            return
        self.selection = self.selection or self._new_selection(ids)
        builders: dict[str, Callable[[], Forward]] = {
            PACKED: lambda: partial(self._in_precision, self.packed),
            CAPTURED: partial(self.captured, ids, compiling=False),
            COMPILED: partial(self.captured, ids, compiling=True),
        }
        for name in due:
            del self.due[name]
            self.selection.consider(name, builders[name])
        self.forward = self.selection.way

    def fit_rows_to(self, ids: Ragged) -> None:
        """A graph's rows are fixed too, so settle how many a strip has room for."""
        usual = self.size.cells / self.packed.layout.spans(ids.lengths).mean()
        self.size = self.size._replace(rows=rounded_up(int(SPARE_ROWS * usual) + 1, sizes=16))

    def captured(self, ids: Ragged, compiling: bool) -> Forward:
        """A graph for a full strip, and an uncompiled one for the short last batch of a call."""
        layout, recorder = self.packed.layout, graphs.Recorder(self.device)

        def logits(*strip: Tensor) -> Tensor:
            with devices.autocast(self.device, self.half):
                return self.packed.logits(Strip(*strip))

        functions = {self._small_size: logits}
        functions[self.size] = graphs.compiled(logits) if compiling else logits
        recorded = {
            size: Graph(function, layout.pack(ids.slice(0, 0), size), self.device, recorder)
            for size, function in functions.items()
        }

        def forward(ids: Ragged) -> Tensor:
            if (size := graphs.smallest_that_holds(recorded, layout.needed(ids))) is None:
                return self._in_precision(self.packed, ids)
            return recorded[size](pinned(layout.pack(ids, size), self.device))[: len(ids)]

        return forward

    @property
    def _small_size(self) -> Size:
        cells = max(self.size.cells // 8, self.packed.layout.spare_cells)
        return Size(-(-self.size.rows // 8), cells)

    def _plain(self, ids: Ragged) -> Tensor:
        """By the padded network, in batches of no more positions than a strip has."""
        layout = self.packed.layout
        rows = max(self.size.cells * layout.cell // layout.length, 1)
        batches = (ids.slice(start, start + rows) for start in range(0, len(ids), rows))
        return torch.cat([self.packed.plain_logits(batch) for batch in batches])

    def _in_precision(self, forward: Forward, ids: Ragged) -> Tensor:
        with devices.autocast(self.device, self.half):
            return forward(ids)

    def _new_selection(self, ids: Ragged) -> Selection[Forward]:
        self.fit_rows_to(ids)
        full = ids.slice(0, self.bounds(ids)[1])
        batches = full, full.slice(0, -(-len(full) // 16))  # one for each graph

        def probabilities(forward: Forward) -> Tensor:
            return torch.cat([forward(batch) for batch in batches]).double().softmax(-1)

        exact = probabilities(self._plain)

        def error(forward: Forward) -> float:
            return (probabilities(forward) - exact).abs().amax(dim=1).quantile(AGREEING).item()

        plain = partial(self._in_precision, self._plain)
        allowed = max(TOLERANCE, ROUGHNESS * error(plain))
        return Selection(
            "network",
            plain,
            agrees=lambda forward: error(forward) <= allowed,
            seconds=lambda forward: least_seconds(partial(forward, full), self.device),
        )
