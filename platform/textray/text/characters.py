"""The encoder of the character networks, and its alphabets. Only pinyin loops over rows."""

import string
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.jobs import EncoderKind
from textray.text import chinese, normalise
from textray.text.encoder import MAX_LENGTH, Encoder
from textray.text.normalise import join
from textray.text.ragged import PADDING, Ragged, offsets_of

Unit = Literal["byte", "character"]

MAX_LEARNED_SYMBOLS = 8000
PINYIN_SAMPLE = 2**19  # characters that one process romanises in a few seconds


@dataclass(frozen=True)
class Alphabet:
    """The symbols that have ids. Symbol `i` has id `i + 1`, and id 0 is padding."""

    name: str
    symbols: str
    unit: Unit = "character"
    unknown: bool = True  # whether other symbols share an id of their own, or are padding

    @property
    def size(self) -> int:
        """The number of ids, with those for padding and for unknown symbols."""
        return 1 + len(self.symbols) + int(self.unknown)

    @property
    def other(self) -> int:
        """The id of a symbol outside the alphabet."""
        return self.size - 1 if self.unknown else PADDING

    def ids(self, codes: np.ndarray) -> np.ndarray:
        """Return the id of each byte or code point."""
        return self._table.take(codes, mode="clip")

    @cached_property
    def _table(self) -> np.ndarray:
        """The id of each code. The last entry stands for all higher codes."""
        table = np.full(ord(max(self.symbols)) + 2, self.other, np.min_scalar_type(self.size - 1))
        for slot, symbol in enumerate(self.symbols):
            table[ord(symbol)] = slot + 1  # of two equal symbols the later wins, as in Crepe
        return table


_ALPHANUMERIC = string.ascii_lowercase + string.digits

# The hyphen is there twice, as it was for the published results.
CREPE = Alphabet(
    "paper", _ALPHANUMERIC + "-,;.!?:'\"/\\|_@#$%^&*~`+-=<>()[]{}", unit="byte", unknown=False
)
CONNEAU = Alphabet("paper", _ALPHANUMERIC + "-,;.!?:'\"/|_#$%^&*~`+=<>()[]{} ")
BYTES = Alphabet("bytes", "".join(map(chr, range(256))), unit="byte", unknown=False)


def codes(texts: pa.LargeStringArray, unit: Unit) -> Ragged:
    """Return the texts' UTF-8 bytes or code points, straight from Arrow's buffer."""
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset :][: len(texts) + 1]
    utf8 = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    if unit == "byte" or utf8.max(initial=0) < 128:
        return Ragged(utf8, offsets - offsets[0])
    points = np.frombuffer(utf8.tobytes().decode().encode("utf-32-le"), "<u4")
    return Ragged(points, offsets_of(pc.utf8_length(texts).to_numpy()))


def learn(texts: pa.LargeStringArray) -> Alphabet:
    """Make an alphabet of the texts' commonest characters.

    Those seen once stay unknown, so that the id for unknown symbols gets trained.
    """
    counts = np.bincount(codes(texts, "character").values, minlength=128)
    counts[ord(" ")] += 2
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEARNED_SYMBOLS]
    return Alphabet("learned", "".join(map(chr, commonest[counts[commonest] > 1])))


def covers(alphabet: Alphabet, texts: pa.LargeStringArray) -> bool:
    """Whether an alphabet spells 99% of the characters, and at least half of 99.5% of the texts."""
    points = codes(texts, "character")
    missing = ~np.isin(points.values, [ord(c) for c in alphabet.symbols + string.whitespace])
    per_text = np.diff(offsets_of(missing)[points.offsets])
    return bool(missing.mean() <= 0.01 and np.mean(per_text > points.lengths / 2) <= 0.005)


def coverage(alphabet: Alphabet, texts: pa.LargeStringArray) -> tuple[float, str]:
    """Return the share of characters that an alphabet spells, and the ten commonest it lacks."""
    counts = np.bincount(codes(texts, "character").values, minlength=256)
    missing = counts.copy()
    missing[[ord(c) for c in alphabet.symbols + string.whitespace]] = 0
    commonest = np.argsort(-missing, kind="stable")[: min(10, np.count_nonzero(missing))]
    return float(1 - missing.sum() / counts.sum()), "".join(map(chr, commonest))


@dataclass(frozen=True, kw_only=True)
class Characters(Encoder):
    """Encodes a text as one id for each character or byte."""

    kind: str = "characters"
    alphabet: Alphabet
    backward: bool = False  # join the fields last first, and read from the text's end
    pinyin: bool = False

    def __post_init__(self) -> None:
        if self.pinyin:
            chinese.check_pinyin_installed()

    @property
    def size(self) -> int:
        return self.alphabet.size

    @property
    def unknown(self) -> int:
        return self.alphabet.other

    @property
    def libraries(self) -> tuple[str, ...]:
        return chinese.PINYIN_LIBRARIES if self.pinyin else ()

    @property
    def name(self) -> str:
        return "pinyin" if self.pinyin else self.alphabet.name

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        texts = self.texts(self._within_reach(fields))
        if self.backward:  # flipping turns the rows' order round too, so that is done twice
            points = codes(texts[::-1], self.alphabet.unit).flipped()
        else:
            points = codes(texts, self.alphabet.unit)
        kept = points.cut(self.length)
        return Ragged(self.alphabet.ids(kept.values), kept.offsets)

    def texts(self, fields: pa.LargeListArray) -> pa.LargeStringArray:
        """Return each row as the one string that is encoded: joined, lower case, perhaps pinyin."""
        texts = join(fields, last_first=self.backward)
        if not self.pinyin:
            return texts
        # Romanising is slow, and makes a text longer. So what would be cut anyway is cut first.
        kept = (-self.length, None) if self.backward else (0, self.length)
        return chinese.romanise(pc.utf8_slice_codeunits(texts, *kept))

    def lengths(self, fields: pa.LargeListArray) -> np.ndarray:
        """Return the positions that each text needs, which may be more than it gets."""
        measure = pc.binary_length if self.alphabet.unit == "byte" else pc.utf8_length
        return measure(self.texts(fields)).to_numpy()

    def affordable(self, sample: pa.LargeListArray) -> pa.LargeListArray:
        """Cut a sample to what one process can encode in a few seconds."""
        if not self.pinyin:
            return sample
        characters = normalise.lengths(sample).clip(max=self.length).cumsum()
        return sample[: characters.searchsorted(PINYIN_SAMPLE) + 1]

    def with_alphabet(self, kind: EncoderKind, sample: pa.LargeListArray) -> Self:
        """Swap the paper's alphabet for another, if asked or if it cannot spell the sample."""
        if kind == "pinyin":
            return replace(self, pinyin=True)
        texts = join(self._within_reach(sample))
        if kind == "paper" or (kind == "auto" and covers(self.alphabet, texts)):
            return self
        alphabet = BYTES if kind == "bytes" else learn(texts)
        return replace(self, alphabet=alphabet)

    def with_fitted_length(self, sample: pa.LargeListArray, usable: range) -> Self:
        """Take the shortest usable length that holds 99% of the sample, or else the longest."""
        needed = np.quantile(self.lengths(self.affordable(sample)), 0.99)
        return replace(self, length=next((n for n in usable if n >= needed), usable[-1]))

    def _within_reach(self, fields: pa.LargeListArray) -> pa.LargeListArray:
        """Cut off the part of a huge field that no model reads."""
        reach = max(self.length, MAX_LENGTH)
        values = fields.flatten()
        if pc.binary_length(values).to_numpy().max(initial=0) <= reach:
            return fields
        kept = (-reach, None) if self.backward else (0, reach)
        offsets = offsets_of(fields.value_lengths().to_numpy())
        return pa.LargeListArray.from_arrays(offsets, pc.utf8_slice_codeunits(values, *kept))
