"""The encoder of the word models, and counting terms in bounded memory to choose its vocabulary.

A vocabulary keeps a hash of each term and not the term, so no stored file spells a training text.
"""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.text import words
from textray.text.encoder import Encoder, first_ids
from textray.text.normalise import join
from textray.text.ragged import Ragged

UNKNOWN, SENTENCE_END, FIRST_TERM = 1, 2, 3  # ids; 0 is padding

COUNTED_TERMS = 2**21  # the most distinct terms that are counted exactly
COUNTS = pa.schema({"term": pa.large_string(), "count": pa.int64()})


@dataclass(frozen=True, kw_only=True)
class Vocabulary(Encoder):
    """Encodes a text as one id for each term: a token, a phrase or an n-gram."""

    kind: str = "words"
    hashes: str = ""  # of the terms, in the order of their ids, as base64
    phrases: bool = False  # whether any term is one
    ngrams: int = 1  # the most tokens in a term
    sentences: bool = False  # whether their ends are marked
    dimensions: int = 0  # of a term's vector
    folds_digits: bool = True  # see `words.fold_digits`

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild a stored vocabulary. One from before model format 6 lists its terms."""
        if "terms" not in content:
            return cls(**content)
        settings = {key: value for key, value in content.items() if key != "terms"}
        terms = content["terms"].split("\n") if content["terms"] else []
        return cls(**settings, folds_digits=False).knowing(terms)

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        return first_ids(self._encode, fields, self.length)

    def terms_of(self, fields: pa.LargeListArray) -> pa.LargeListArray:
        """Return each text's terms, known or not."""
        return self._terms(join(fields))

    def knowing(self, terms: Iterable[str]) -> Self:
        """Return this encoder with these terms as its vocabulary."""
        listed = pa.array(terms, pa.large_string())
        phrases = pc.match_substring_regex(listed, f"^{words.PHRASE}$").true_count > 0
        return replace(self, hashes=base64.b64encode(_hashes(listed)).decode(), phrases=phrases)

    def ids_of(self, terms: pa.Array | list[str]) -> np.ndarray:
        """Return each term's id, which is UNKNOWN for one that is not in the vocabulary."""
        known, ids = self._sorted
        if not len(known):
            return np.full(len(terms), UNKNOWN, np.int32)
        listed = pa.array(terms, pa.large_string()) if isinstance(terms, list) else terms
        distinct = listed.dictionary_encode()
        hashes = np.frombuffer(_hashes(distinct.dictionary), "<u8")
        nearest = known.searchsorted(hashes).clip(max=len(known) - 1)
        found = np.where(known[nearest] == hashes, ids[nearest], UNKNOWN)
        return found[distinct.indices.to_numpy()]

    @property
    def term_count(self) -> int:
        """The number of terms in the vocabulary."""
        return len(self._sorted[0])

    @property
    def size(self) -> int:
        return FIRST_TERM + self.term_count

    @property
    def unknown(self) -> int:
        return UNKNOWN

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("jieba",)

    def _encode(self, fields: pa.LargeListArray) -> Ragged:
        if not self.sentences:
            return self._ids(self.terms_of(fields))
        sentences = words.sentences(fields)
        ids = self._ids(self._terms(pc.utf8_lower(sentences.values)))
        return ids.joined(sentences.offsets.to_numpy(), SENTENCE_END)

    def _terms(self, texts: pa.LargeStringArray) -> pa.LargeListArray:
        tokens = words.tokens(words.fold_digits(texts) if self.folds_digits else texts)
        if self.phrases:
            tokens = words.with_phrases(tokens, lambda pairs: self.ids_of(pairs) != UNKNOWN)
        return words.ngrams(tokens, self.ngrams)

    def _ids(self, terms: pa.LargeListArray) -> Ragged:
        return Ragged(self.ids_of(terms.values), terms.offsets.to_numpy())

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes in ascending order, and the id of each."""
        hashes = np.frombuffer(base64.b64decode(self.hashes), "<u8")
        order = np.argsort(hashes, kind="stable")
        return hashes[order], (order + FIRST_TERM).astype(np.int32)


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


def _hashes(terms: pa.Array) -> bytes:
    """Return 8 bytes for each term. Stored models depend on these very hashes."""
    blank = hashlib.blake2b(digest_size=8)  # copying one is quicker than making one
    digests = []
    for term in terms.cast(pa.large_binary()).to_pylist():
        hasher = blank.copy()
        hasher.update(term)
        digests.append(hasher.digest())
    return b"".join(digests)


def _merged(parts: list[pa.Table], capacity: int) -> pa.Table:
    sums = pa.concat_tables(parts).group_by("term", use_threads=False).aggregate([("count", "sum")])
    counts = sums.rename_columns(COUNTS.names)
    if len(counts) <= capacity:
        return counts
    return counts.take(pc.sort_indices(counts, [("count", "descending")])[:capacity])
