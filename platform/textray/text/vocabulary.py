"""The encoder of the word models, and counting terms in bounded memory to choose its vocabulary."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from textray.text import words
from textray.text.encoder import Encoder
from textray.text.normalise import join
from textray.text.ragged import Ragged

UNKNOWN, SENTENCE_END, FIRST_TERM = 1, 2, 3  # ids; 0 is padding

COUNTED_TERMS = 2**21  # the most distinct terms that are counted exactly
COUNTS = pa.schema({"term": pa.large_string(), "count": pa.int64()})


@dataclass(frozen=True, kw_only=True)
class Vocabulary(Encoder):
    """Encodes a text as one id for each term: a token, a phrase or an n-gram."""

    kind: str = "words"
    terms: str = ""  # one on each line, in the order of their ids
    ngrams: int = 1  # the most tokens in a term
    sentences: bool = False  # whether their ends are marked
    dimensions: int = 0  # of a term's vector

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        if not self.sentences:
            return self._ids(self.terms_of(fields)).cut(self.length)
        sentences = words.sentences(fields)
        ids = self._ids(self._terms(pc.utf8_lower(sentences.values)))
        return ids.joined(sentences.offsets.to_numpy(), SENTENCE_END).cut(self.length)

    def terms_of(self, fields: pa.LargeListArray) -> pa.LargeListArray:
        """Return each text's terms, known or not."""
        return self._terms(join(fields))

    def knowing(self, terms: Iterable[str]) -> Self:
        """Return this encoder with these terms as its vocabulary."""
        return replace(self, terms="\n".join(terms))

    @cached_property
    def known(self) -> pa.LargeStringArray:
        """The vocabulary's terms, in the order of their ids."""
        return pa.array(self.terms.split("\n") if self.terms else [], pa.large_string())

    @property
    def size(self) -> int:
        return FIRST_TERM + len(self.known)

    @property
    def unknown(self) -> int:
        return UNKNOWN

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("jieba",)

    def _terms(self, texts: pa.LargeStringArray) -> pa.LargeListArray:
        return words.ngrams(words.with_phrases(words.tokens(texts), self._phrases), self.ngrams)

    def _ids(self, terms: pa.LargeListArray) -> Ragged:
        found = pc.index_in(terms.values, self.known).fill_null(UNKNOWN - FIRST_TERM).to_numpy()
        return Ragged(found + FIRST_TERM, terms.offsets.to_numpy())

    @cached_property
    def _phrases(self) -> pa.LargeStringArray:
        return self.known.filter(pc.match_substring_regex(self.known, f"^{words.PHRASE}$"))


def count_terms(terms: pa.LargeStringArray) -> pa.Table:
    """Count each distinct term, as a table of COUNTS."""
    return pa.table(terms.value_counts().flatten(), schema=COUNTS)


def total_counts(parts: Iterable[pa.Table], capacity: int = COUNTED_TERMS) -> pa.Table:
    """Add up tables of counts. Past `capacity` terms, the rarest are dropped along the way."""
    pending = [COUNTS.empty_table()]
    for part in parts:
        pending.append(part)
        if sum(map(len, pending)) > 2 * capacity:
            pending = [_merged(pending, capacity)]
    return _merged(pending, capacity)


def commonest_terms(counts: pa.Table, most: int, min_count: int = 1) -> pa.Table:
    """Return the counts of the `most` commonest terms that occur at least `min_count` times."""
    frequent = counts.filter(pc.field("count") >= min_count)
    return frequent.sort_by([("count", "descending"), ("term", "ascending")])[:most]


def _merged(parts: list[pa.Table], capacity: int) -> pa.Table:
    sums = pa.concat_tables(parts).group_by("term", use_threads=False).aggregate([("count", "sum")])
    counts = sums.rename_columns(COUNTS.names)
    if len(counts) <= capacity:
        return counts
    return counts.take(pc.sort_indices(counts, [("count", "descending")])[:capacity])
