"""The global batch, as a pure function of seed, epoch and step.

So all workers agree on every batch and on the number of steps, whatever their count. A pass takes
the shards in a random order, and each shard's rows in a random order. Since a shard is an even
sample of the corpus, that mixes the rows well while only one shard is open.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from textray.corpus.examples import Examples
from textray.corpus.ids import Augmenter, IdShard
from textray.text.ragged import offsets_of


def rows_in(steps: int, rows: int, batch_size: int) -> int:
    """The rows that the first steps take, from a corpus of `rows`.

    The remainder is spread over the pass, so that no batch is much smaller than the rest.
    """
    return steps * rows // -(-rows // batch_size)


def first_rows(shards: Sequence[IdShard], most: int, at_once: int = 512) -> Iterator[Examples]:
    """An even sample of the corpus, in batches."""
    for shard in shards:
        if most > 0:
            examples, rows = shard.load(), np.arange(min(shard.rows, most))
            yield from (examples.take(rows[i : i + at_once]) for i in rows[::at_once])
        most -= shard.rows


class Batches:
    def __init__(
        self,
        shards: Sequence[IdShard],
        batch_size: int,
        seed: int,
        balanced: bool = False,
        augmenter: Augmenter | None = None,
    ) -> None:
        self.shards, self.seed, self.balanced = shards, seed, balanced
        self.batch_size, self.augmenter = batch_size, augmenter
        self.sizes = np.array([shard.rows for shard in shards])
        self.steps_per_pass = -(-int(self.sizes.sum()) // batch_size)
        self._open = lru_cache(maxsize=2)(self._shuffle)

    def __getitem__(self, step: int) -> Examples:
        epoch, place = divmod(step, self.steps_per_pass)
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.shards))
        starts = offsets_of(self.sizes[order])
        first, end = (rows_in(i, int(starts[-1]), self.batch_size) for i in (place, place + 1))

        parts = []
        for i in range(starts.searchsorted(first, "right") - 1, starts.searchsorted(end)):
            examples, rows = self._open(epoch, order[i])
            parts.append(examples.take(rows[max(first - starts[i], 0) : end - starts[i]]))
        return Examples.concatenate(parts)

    def _shuffle(self, epoch: int, shard: int) -> tuple[Examples, np.ndarray]:
        if self.augmenter:
            swaps = np.random.default_rng([self.seed, 3, epoch, shard])
            examples = self.augmenter.load(self.shards[shard], swaps)
        else:
            examples = self.shards[shard].load()
        rng = np.random.default_rng([self.seed, 1, epoch, shard])
        if not self.balanced:
            return examples, rng.permutation(len(examples))
        # The papers' draw: a class at random, then one of its rows, with replacement.
        rarity = 1 / np.bincount(examples.labels)[examples.labels]
        return examples, rng.choice(len(examples), len(examples), p=rarity / rarity.sum())


def with_noise(batch: Examples, share: float, unknown: int, seed: int, step: int) -> Examples:
    """Hide some ids, afresh at each step, so that a small corpus cannot be memorised."""
    if not share:
        return batch
    hidden = np.random.default_rng([seed, 2, step]).random(len(batch.ids.values)) < share
    return replace(
        batch, ids=replace(batch.ids, values=np.where(hidden, unknown, batch.ids.values))
    )
