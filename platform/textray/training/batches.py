"""The global batch, as a pure function of seed, epoch and step, and each worker's share of it.

So all workers agree on every batch and on the number of steps, whatever their count. A pass takes
the shards in a random order, and each shard's rows in a random order. Since a shard is an even
sample of the corpus, that mixes the rows well while only one shard is in use. A worker's rows lie
all over that shard, so it reads the whole file, but it copies and encodes only its own rows.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from textray.corpus.ids import Augmenter, IdShard
from textray.text.ragged import Examples, Ragged, dealt, offsets_of, ranges


def rows_in(steps: int, rows: int, batch_size: int) -> int:
    """Count the rows that the first steps take, from a corpus of `rows`.

    The remainder is spread over the pass, so that no batch is much smaller than the rest.
    """
    return steps * rows // -(-rows // batch_size)


def in_order(
    shards: Sequence[IdShard], rank: int = 0, workers: int = 1, at_once: int = 512
) -> Iterator[Examples]:
    """Yield a worker's share of all the rows, in batches, with one shard in memory at a time."""
    for shard in shards:
        examples = shard.load()
        rows = np.arange(rank, shard.rows, workers)
        for start in range(0, len(rows), at_once):
            yield examples.take(rows[start : start + at_once])


class Share(NamedTuple):
    """One worker's rows of a batch."""

    rows: Examples
    batch_labels: np.ndarray  # of all workers' rows, over which the loss is a weighted mean

    @classmethod
    def of(cls, batch: Examples, rank: int = 0, workers: int = 1) -> Self:
        """Return one worker's share of a whole batch."""
        return cls(batch.share(rank, workers), batch.labels)


@dataclass(frozen=True)
class Noise:
    """Which ids to hide, afresh at each step, so that a small corpus cannot be memorised."""

    share: float
    unknown: int  # the id that replaces them


class _Loaded(NamedTuple):
    examples: Examples
    lengths: np.ndarray
    texts: pa.LargeListArray | None  # if there is a thesaurus


class Batches:
    """The batches of a run, which can be drawn in any order.

    With `balanced`, every class is drawn equally often, as in the papers.
    """

    def __init__(
        self,
        shards: Sequence[IdShard],
        batch_size: int,
        seed: int,
        balanced: bool = False,
        augmenter: Augmenter | None = None,
        noise: Noise | None = None,
    ) -> None:
        self.shards = shards
        self.batch_size = batch_size
        self.seed = seed
        self.balanced = balanced
        self.augmenter = augmenter
        self.noise = noise
        self.sizes = np.array([shard.rows for shard in shards])
        self.steps_per_pass = -(-int(self.sizes.sum()) // batch_size)
        self._loader = ThreadPoolExecutor(1)
        self._loading = lru_cache(maxsize=2)(self._start_loading)  # the one in use, and the next
        self._order = lru_cache(maxsize=2)(self._order_shards)
        self._open = lru_cache(maxsize=1)(self._shuffle)

    def share(self, step: int, rank: int = 0, workers: int = 1) -> Share:
        """Return a worker's rows of a step. A row is the same whichever worker it falls to."""
        parts = self._parts(step)
        labels = np.concatenate([shard.examples.labels[rows] for shard, rows in parts])
        lengths = np.concatenate([shard.lengths[rows] for shard, rows in parts])
        mine = np.sort(dealt(lengths, rank, workers))  # positions in the batch

        bounds = offsets_of(np.array([len(rows) for _, rows in parts]))
        taken = []
        for (shard, rows), (start, end) in zip(parts, pairwise(bounds), strict=True):
            positions = mine[(start <= mine) & (mine < end)]
            if len(positions):
                taken.append(self._ids(shard, rows[positions - start], step, positions))
        ids = self._with_noise(Ragged.concatenate(taken), step, offsets_of(lengths), mine)
        return Share(Examples(ids, labels[mine]), labels)

    def _parts(self, step: int) -> list[tuple[_Loaded, np.ndarray]]:
        """Return the shards that a batch draws on, each with its rows."""
        epoch, step_in_pass = divmod(step, self.steps_per_pass)
        _, starts = self._order(epoch)
        first = rows_in(step_in_pass, int(starts[-1]), self.batch_size)
        end = rows_in(step_in_pass + 1, int(starts[-1]), self.batch_size)
        parts = []
        for turn in range(starts.searchsorted(first, "right") - 1, starts.searchsorted(end)):
            shard, rows = self._open(epoch, turn)
            parts.append((shard, rows[max(first - starts[turn], 0) : end - starts[turn]]))
        return parts

    def _ids(self, shard: _Loaded, rows: np.ndarray, step: int, positions: np.ndarray) -> Ragged:
        if self.augmenter is None or shard.texts is None:
            return shard.examples.ids.take(rows)
        draws = (np.random.default_rng([self.seed, 3, step, position]) for position in positions)
        return self.augmenter.encode(shard.texts.take(rows), draws)

    def _with_noise(self, ids: Ragged, step: int, offsets: np.ndarray, mine: np.ndarray) -> Ragged:
        """Hide some ids.

        The draws are laid out by the whole batch's stored rows, which start at `offsets`.
        """
        if not (self.noise and self.noise.share and offsets[-1]):
            return ids
        draws = np.random.default_rng([self.seed, 2, step + 1]).random(offsets[-1])
        # A row that the thesaurus has lengthened runs on into the next one's draws.
        hidden = draws.take(ranges(offsets[mine], ids.lengths), mode="wrap") < self.noise.share
        return replace(ids, values=np.where(hidden, self.noise.unknown, ids.values))

    def _order_shards(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the shards in the order of a pass, and the row at which each starts in it."""
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.shards))
        return order, offsets_of(self.sizes[order])

    def _shuffle(self, epoch: int, turn: int) -> tuple[_Loaded, np.ndarray]:
        """Return the shard whose turn it is and the order of its rows. The next starts to load."""
        number = int(self._order(epoch)[0][turn])
        loading = self._loading(number)
        passes, next_turn = divmod(turn + 1, len(self.shards))
        self._loading(int(self._order(epoch + passes)[0][next_turn]))

        shard = loading.result()
        rng = np.random.default_rng([self.seed, 1, epoch, number])
        labels = shard.examples.labels
        if not self.balanced:
            return shard, rng.permutation(len(labels))
        # The papers' draw: a class at random, then one of its rows, with replacement.
        rarity = 1 / np.bincount(labels)[labels]
        return shard, rng.choice(len(labels), len(labels), p=rarity / rarity.sum())

    def _start_loading(self, number: int) -> Future[_Loaded]:
        return self._loader.submit(_load, self.shards[number], self.augmenter is not None)


def ahead[T, R](work: Callable[[T], R], items: Iterable[T], depth: int) -> Generator[R, None, None]:
    """Map `work` over `items` on another thread, up to `depth` results ahead of the consumer.

    Closing the generator ends the thread.
    """
    if not depth:
        yield from map(work, items)
        return
    thread = ThreadPoolExecutor(1)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(thread.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        thread.shutdown(cancel_futures=True)


def _load(shard: IdShard, with_texts: bool) -> _Loaded:
    examples = shard.load()
    return _Loaded(examples, examples.ids.lengths, shard.load_texts() if with_texts else None)
