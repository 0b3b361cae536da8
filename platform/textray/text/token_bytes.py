"""The encoder of `ngram`, and the hashing of what it gives.

Hashed n-grams would take 20 times the text's room on disk. So the ids are the tokens' own bytes,
and each batch is hashed as it is used: every n-gram is a span of those bytes, and after one pass
the hash of any span costs a subtraction and a product. Stored models depend on these very hashes.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.text import characters, words
from textray.text.encoder import Encoder, first_ids
from textray.text.normalise import join
from textray.text.ragged import Ragged, offsets_of, ranges

SPACE = ord(" ")
OPENING, CLOSING = " <s> ", " </s>"  # no token is spelt so; they tell how a text starts and ends

# Both are odd, so that they have inverses modulo 2^64.
BASE = 0x9E3779B97F4A7C15
MIXER = 0xD6E8FEB86659FD93


@dataclass(frozen=True, kw_only=True)
class TokenBytes(Encoder):
    """Encodes a text as its tokens' UTF-8 bytes, with a space before each token."""

    kind: str = "spelling"
    folds_digits: bool = True  # see `words.fold_digits`

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        return first_ids(self._encode, fields, self.length, characters_per_id=2)

    def _encode(self, fields: pa.LargeListArray) -> Ragged:
        opening, space, closing, nothing = pa.array([OPENING, " ", CLOSING, ""], pa.large_string())
        joined = words.fold_digits(join(fields)) if self.folds_digits else join(fields)
        spaced = pc.binary_join(words.tokens(joined, segment=False), space)
        texts = pc.binary_join_element_wise(opening, spaced, closing, nothing)
        return characters.codes(texts, "byte")

    @property
    def size(self) -> int:
        return 256

    @property
    def unknown(self) -> int:
        return 0


class Hashed:
    """A batch of texts from `TokenBytes`, ready to have its n-grams hashed."""

    def __init__(self, ids: Ragged) -> None:
        self.bytes = ids.values
        self.spans = _Spans(ids.values)
        starts = np.append(ids.values == SPACE, True)
        starts[ids.offsets] = True  # even if noise has hidden the space
        self.edges = np.flatnonzero(starts)  # of the tokens
        self.rows = self.edges.searchsorted(ids.offsets)  # in tokens

    def word_ngrams(self, sizes: range, buckets: int) -> Ragged:
        """Return the bucket of every run of tokens of these sizes, for each row."""
        return self.spans.ngrams(self.edges, self.rows, sizes, buckets)

    def character_ngrams(self, sizes: range, buckets: int) -> tuple[Ragged, Ragged]:
        """Number the distinct tokens. Return each row's numbers, and each number's n-gram buckets.

        A token is spelt out once for the batch, with a space at both its ends.
        """
        distinct = pc.dictionary_encode(self.spans.hashes(self.edges[:-1], self.edges[1:]))
        numbers = distinct.indices.to_numpy()
        samples = np.empty(len(distinct.dictionary), int)  # one occurrence of each distinct token
        samples[numbers] = np.arange(len(numbers))

        lengths = np.diff(self.edges)[samples] + 1
        offsets = offsets_of(lengths)
        spelt = self.bytes.take(ranges(self.edges[samples], lengths), mode="clip")
        spelt[offsets[:-1]] = spelt[offsets[1:] - 1] = SPACE
        starts = np.flatnonzero(np.append(spelt & 0xC0 != 0x80, True))  # of UTF-8 characters
        inverted = _Spans(~spelt)  # or " a" would be both a word and the start of one
        ngrams = inverted.ngrams(starts, starts.searchsorted(offsets), sizes, buckets)
        return Ragged(numbers, self.rows), ngrams


class _Spans:
    """The polynomial hash, modulo 2^64, of any span of some bytes."""

    def __init__(self, text: np.ndarray) -> None:
        self.inverses = _powers(pow(BASE, -1, 2**64), len(text) + 1)
        self.sums = np.zeros(len(text) + 1, np.uint64)
        np.cumsum(_powers(BASE, len(text)) * (text.astype(np.uint16) + 1), out=self.sums[1:])

    def hashes(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the hash of each span."""
        return (self.sums[ends] - self.sums[starts]) * self.inverses[starts]

    def ngrams(self, edges: np.ndarray, rows: np.ndarray, sizes: range, buckets: int) -> Ragged:
        """Return the bucket of each run of the items that lie between `edges`."""
        sums = self.sums[edges]
        inverses = self.inverses[edges]
        hashes = np.empty((len(edges) - 1, len(sizes)), np.uint64)  # [first item, size]
        for column, size in zip(hashes.T, sizes, strict=True):
            spans = (sums[size:] - sums[:-size]) * inverses[:-size]
            # Mix the bits, keep the top 32, and scale those to the number of buckets.
            column[: len(spans)] = ((((spans ^ (spans >> 32)) * MIXER) >> 32) * buckets) >> 32
        room = words.items_left(rows)
        fitting = offsets_of((room - sizes.start + 1).clip(0, len(sizes)))
        return Ragged(hashes[room[:, None] >= np.array(sizes)].view(np.int64), fitting[rows])


def _powers(base: int, count: int) -> np.ndarray:
    """Return `base` to the powers 1 to `count`. A running product would wait for each in turn."""
    low = np.full(1024, base, np.uint64).cumprod()
    high = np.append(np.uint64(1), np.full(count // len(low), low[-1]).cumprod())
    return np.outer(high, low).ravel()[:count]
