"""Quantization: texts in, ragged ids out, with no Python loop over rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from textray.settings import EncoderKind
from textray.text import alphabets
from textray.text.alphabets import Alphabet
from textray.text.normalise import join
from textray.text.ragged import Ragged, offsets_of, ranges


@dataclass(frozen=True)
class Encoder:
    alphabet: Alphabet
    length: int
    backward: bool = False  # join the fields last first, and read from the text's end

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        codes = self._codes(fields)
        lengths = np.minimum(codes.lengths, self.length)
        if self.backward:
            kept = ranges(codes.offsets[1:] - 1, lengths, step=-1)
        else:
            kept = ranges(codes.offsets[:-1], lengths)
        return Ragged(self.alphabet.ids(codes.values[kept]), offsets_of(lengths))

    def with_alphabet(self, kind: EncoderKind, sample: pa.LargeListArray) -> Self:
        """Swap the paper's alphabet for another, if asked or if it cannot spell the sample."""
        texts = join(sample)
        if kind == "paper" or (kind == "auto" and alphabets.covers(self.alphabet, texts)):
            return self
        alphabet = alphabets.BYTES if kind == "bytes" else alphabets.learn(texts)
        return replace(self, alphabet=alphabet)

    def with_fitted_length(self, sample: pa.LargeListArray, usable: range) -> Self:
        """Take the shortest usable length that holds 99% of the sample, or else the longest."""
        needed = np.quantile(self._codes(sample).lengths, 0.99)
        return replace(self, length=next((n for n in usable if n >= needed), usable[-1]))

    def _codes(self, fields: pa.LargeListArray) -> Ragged:
        return alphabets.codes(join(fields, last_first=self.backward), self.alphabet.unit)
