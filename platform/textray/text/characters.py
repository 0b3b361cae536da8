"""The encoder of the character networks, with no Python loop over rows but pinyin's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.settings import EncoderKind
from textray.text import alphabets, normalise, pinyin
from textray.text.alphabets import Alphabet
from textray.text.encoder import Encoder
from textray.text.normalise import join
from textray.text.ragged import Ragged, offsets_of, ranges

PINYIN_SAMPLE = 2**19  # characters


@dataclass(frozen=True, kw_only=True)
class Characters(Encoder):
    kind: str = "characters"
    alphabet: Alphabet
    backward: bool = False  # join the fields last first, and read from the text's end
    pinyin: bool = False

    def __post_init__(self) -> None:
        if self.pinyin:
            pinyin.check_installed()

    @property
    def size(self) -> int:
        return self.alphabet.size

    @property
    def unknown(self) -> int:
        return self.alphabet.other

    @property
    def libraries(self) -> tuple[str, ...]:
        return pinyin.LIBRARIES * self.pinyin

    @property
    def name(self) -> str:
        return "pinyin" if self.pinyin else self.alphabet.name

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        codes = alphabets.codes(self.texts(fields), self.alphabet.unit)
        lengths = np.minimum(codes.lengths, self.length)
        if self.backward:
            kept = ranges(codes.offsets[1:] - 1, lengths, step=-1)
        else:
            kept = ranges(codes.offsets[:-1], lengths)
        return Ragged(self.alphabet.ids(codes.values[kept]), offsets_of(lengths))

    def texts(self, fields: pa.LargeListArray) -> pa.LargeStringArray:
        texts = join(fields, last_first=self.backward)
        if not self.pinyin:
            return texts
        # Romanising is slow, and makes a text longer. So what would be cut anyway is cut first.
        kept = (-self.length, None) if self.backward else (0, self.length)
        return pinyin.romanise(pc.utf8_slice_codeunits(texts, *kept))

    def lengths(self, fields: pa.LargeListArray) -> np.ndarray:
        """The positions that each text needs, which may be more than it gets."""
        measure = pc.binary_length if self.alphabet.unit == "byte" else pc.utf8_length
        return measure(self.texts(fields)).to_numpy()

    def affordable(self, sample: pa.LargeListArray) -> pa.LargeListArray:
        """As much of a sample as one process can encode in a few seconds."""
        if not self.pinyin:
            return sample
        characters = normalise.lengths(sample).clip(max=self.length).cumsum()
        return sample[: characters.searchsorted(PINYIN_SAMPLE) + 1]

    def with_alphabet(self, kind: EncoderKind, sample: pa.LargeListArray) -> Self:
        """Swap the paper's alphabet for another, if asked or if it cannot spell the sample."""
        if kind == "pinyin":
            return replace(self, pinyin=True)
        texts = join(sample)
        if kind == "paper" or (kind == "auto" and alphabets.covers(self.alphabet, texts)):
            return self
        alphabet = alphabets.BYTES if kind == "bytes" else alphabets.learn(texts)
        return replace(self, alphabet=alphabet)

    def with_fitted_length(self, sample: pa.LargeListArray, usable: range) -> Self:
        """Take the shortest usable length that holds 99% of the sample, or else the longest."""
        needed = np.quantile(self.lengths(self.affordable(sample)), 0.99)
        return replace(self, length=next((n for n in usable if n >= needed), usable[-1]))
