"""The augmentation of Zhang, Zhao and LeCun: swap a few words of a text for their synonyms."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from textray.errors import TextrayError, require
from textray.storage.paths import AnyPath

P = Q = 0.5  # the chance of r swaps goes as P^r, and that of the s-th synonym as Q^s
WORD = re.compile(r"([^\W\d_]+(?:['\u2019][^\W\d_]+)*)")
SHORTEST = 3  # letters; below that the thesaurus knows "in" as an inch and "a" as a vitamin


@dataclass(frozen=True)
class Thesaurus:
    """The synonyms of each word."""

    synonyms: dict[str, tuple[str, ...]]  # the nearest first

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        """Read a MyThes file: its encoding, then `word|N` and N lines of `(noun)|term|term...`."""
        require(path.is_file(), f"No such thesaurus: {path}")
        problem = f"{path} is no MyThes thesaurus. Name its .dat file, such as th_en_US_v2.dat."
        content = path.read_bytes()
        synonyms = {}
        try:
            encoding = content.splitlines()[0].decode("utf-8-sig").strip()
            lines = filter(str.strip, re.split("[\r\n]", content.decode(encoding))[1:])
            for line in lines:
                word, count = line.strip().lower().split("|")
                senses = [next(lines).split("|")[1:] for _ in range(int(count))]
                terms = (_synonym(term) for sense in senses for term in sense)
                found = tuple(dict.fromkeys(term for term in terms if term and term != word))
                if found and len(word) >= SHORTEST and WORD.fullmatch(word):
                    synonyms[word] = found
        except (ValueError, LookupError, StopIteration) as error:
            raise TextrayError(problem) from error
        require(synonyms, problem)
        return cls(synonyms)

    def vary(
        self, fields: pa.LargeListArray, draws: Iterable[np.random.Generator]
    ) -> pa.LargeListArray:
        """Swap some words of each row for synonyms.

        Each row has a generator, so its swaps do not depend on which other rows are varied.
        """
        rows = []
        for row, rng in zip(fields.to_pylist(), draws, strict=True):
            swaps = rng.geometric(1 - P) - 1
            rows.append(self._swap(row, swaps, rng) if swaps else row)
        return pa.array(rows, fields.type)

    def _swap(self, fields: list[str], swaps: int, rng: np.random.Generator) -> list[str]:
        """Swap words in one row. A geometric draw modulo n is that distribution cut off at n."""
        split = [WORD.split(field) for field in fields]  # the words are at the odd indices
        known = []
        for pieces in split:
            for i in range(1, len(pieces), 2):
                if synonyms := self.synonyms.get(pieces[i].lower()):
                    known.append((pieces, i, synonyms))
        for choice in rng.permutation(len(known))[: swaps % (len(known) + 1)]:
            pieces, i, synonyms = known[choice]
            pieces[i] = synonyms[(rng.geometric(1 - Q) - 1) % len(synonyms)]
        return ["".join(pieces) for pieces in split]


def _synonym(term: str) -> str | None:
    """Return a term as a synonym, or None for an antonym, a generic term or a related one."""
    term = term.strip().lower().removesuffix(" (similar term)")
    return None if term.endswith(")") else term
