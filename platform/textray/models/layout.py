"""Where the frames of a batch lie, once its padding is left out.

Past a text and its receptive field, a layer's output is what it would be for an empty text: one
constant frame, then a few that feel the right edge. So a batch needs only one copy of that *tail*,
and each row's *live* frames. They lie end to end:

    padded    a a a a . . . . . . e        packed    . e a a a a b b
              b b . . . . . . . . e

Row 0 is the empty text, which has only the tail. Places are worked out on the device. Given
`room`, no size depends on the data, so the host never waits for one, and a graph can be reused.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    length: int  # positions in a padded row
    tail: int  # its frames
    live: Tensor  # [1 + rows]
    starts: Tensor  # [1 + rows]
    room: int | None  # at least the sum of `live`; without it, they are counted

    @classmethod
    def of(cls, length: int, tail: int, live: Tensor, room: int | None, gap: int = 0) -> Self:
        """After each row come `gap` frames that nothing reads."""
        ends = (F.pad(live, (1, 0), value=tail) + gap).cumsum(0, dtype=live.dtype)
        return cls(length, tail, F.pad(live, (1, 0)), F.pad(ends[:-1], (1, 0)), room)

    @property
    def rows(self) -> int:
        return len(self.live) - 1

    @property
    def longest(self) -> int:
        """No row is live from this position on."""
        return int(self.live.max()) if self.room is None else self.length

    def frames(self, gap: int) -> int:
        live = int(self.live.sum()) if self.room is None else self.room
        return self.tail + live + gap * self.rows

    def after(self, kernel: int, stride: int, padding: int, gap: int) -> Self:
        """The layout of a sliding window's output."""
        length = (self.length + 2 * padding - kernel) // stride + 1
        last_constant = (self.length - self.tail + padding - kernel + 1) // stride
        tail = min(max(length - last_constant, 1), length)
        growth, room = padding + stride - 1, self.room
        live = ((self.live[1:] + growth) // stride).clamp(max=length)
        if room is not None:
            room = min((room + self.rows * growth) // stride, self.rows * length)
        return self.of(length, tail, live, room, gap)

    def places(self, frames: int, stride: int = 1) -> tuple[Tensor, Tensor]:
        """The row and the position of each frame, with `stride` of them for each one here."""
        starts = self.starts * stride
        spans = F.pad(starts[1:], (0, 1), value=frames) - starts
        rows = torch.repeat_interleave(spans, output_size=frames)
        origins = F.pad(starts[1:], (1, 0), value=(self.tail - self.length) * stride)
        return rows, self.count(frames) - origins.index_select(0, rows)

    def locate(self, rows: Tensor, positions: Tensor) -> Tensor:
        """The frame that holds each position of each row, or else the nearest position."""
        positions = positions.clamp(0, self.length - 1)
        live, starts = (
            each.index_select(0, rows.flatten()).view_as(rows) for each in (self.live, self.starts)
        )
        in_tail = (positions - (self.length - self.tail)).clamp(min=0)
        return torch.where(positions < live, starts + positions, in_tail)

    def uses(self, frames: int) -> Tensor:
        """How many positions of the padded batch each frame stands for."""
        rows, positions = self.places(frames)
        live, first = self.live[1:], self.length - self.tail
        in_tail = (live <= positions[: self.tail, None]).sum(dim=1)
        in_tail[0] += (first - live).clamp(min=0).sum()
        return torch.cat([in_tail, (positions < self.live.index_select(0, rows))[self.tail :]])

    def count(self, end: int, start: int = 0) -> Tensor:
        return torch.arange(start, end, dtype=self.live.dtype, device=self.live.device)
