"""How good some word vectors are: nearest neighbours, analogies, and judged similarities."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from textray.corpus.files import File
from textray.errors import require
from textray.jobs import Probing
from textray.storage import paths
from textray.text.words import GLUE
from textray.vectors.files import Vectors, fold

CANDIDATES = 300_000  # the commonest words, among which answers are sought
NEIGHBOURS = 8
LONGEST_LINE = 300
SAMPLE_RANKS = (50, 100, 200, 400, 800)  # the words whose neighbours are shown unasked

FOUR_WORDS = r"\s+".join([r"(\S+)"] * 4)
JUDGED_PAIR = r'"?([^\t,;]+?)"?[\s,;]+' * 2 + r'"?(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"?(?:\t.*)?'
HEADER = r'"?word ?1\b'


@dataclass(frozen=True)
class Score:
    value: float | None  # accuracy, or Spearman's correlation
    answered: int  # the others have a word with no vector
    asked: int


@dataclass(frozen=True)
class Findings:
    neighbours: dict[str, dict[str, float] | None]  # cosines; None if the word has no vector
    analogies: Score | None
    wordsim: Score | None


@dataclass(frozen=True)
class Questions:
    """Read first, so that a mistake in them costs no training."""

    near: list[str]
    analogies: list[list[str]]
    wordsim: list[list[str]]

    @classmethod
    def read(cls, asked: Probing) -> Self:
        near = [GLUE.join(fold(word).split()) for word in asked.near]
        analogies = _rows(asked.analogies, FOUR_WORDS, "four words")
        return cls(near, analogies, _rows(asked.wordsim, JUDGED_PAIR, "two words and a number"))

    @property
    def words(self) -> set[str]:
        return {*self.near, *(word for row in self.wordsim for word in row[:2])}

    def put_to(self, vectors: Vectors) -> Findings:
        index = {word: i for i, word in enumerate(vectors.words)}
        unit = vectors.matrix / np.linalg.norm(vectors.matrix, axis=1, keepdims=True).clip(1e-12)

        def neighbours(i: int) -> dict[str, float]:
            cosines = unit[:CANDIDATES] @ unit[i]
            nearest = [j for j in np.argsort(-cosines)[: NEIGHBOURS + 1] if j != i][:NEIGHBOURS]
            return {vectors.words[j]: round(float(cosines[j]), 3) for j in nearest}

        near = self.near or [vectors.words[rank] for rank in SAMPLE_RANKS if rank < len(index)]
        return Findings(
            {word: neighbours(index[word]) if word in index else None for word in near},
            _analogies(self.analogies, index, unit) if self.analogies else None,
            _wordsim(self.wordsim, index, unit) if self.wordsim else None,
        )


def _analogies(rows: Sequence[list[str]], index: dict[str, int], unit: np.ndarray) -> Score:
    """a is to b as c is to the word nearest b - a + c, other than those three."""
    known = np.array([[index[w] for w in row] for row in rows if index.keys() >= set(row)], int)
    right = 0
    for start in range(0, len(known), 128):
        a, b, c, d = known[start : start + 128].T
        cosines = (unit[b] - unit[a] + unit[c]) @ unit[:CANDIDATES].T
        for given in a, b, c:
            cosines[np.flatnonzero(given < CANDIDATES), given[given < CANDIDATES]] = -np.inf
        right += int((cosines.argmax(axis=1) == d).sum())
    return Score(right / len(known) if len(known) else None, len(known), len(rows))


def _wordsim(rows: Sequence[list[str]], index: dict[str, int], unit: np.ndarray) -> Score:
    pairs = [
        (unit[index[a]] @ unit[index[b]], float(judged.replace(",", ".")))
        for a, b, judged in rows
        if a in index and b in index
    ]
    rho = pd.DataFrame(pairs, columns=[0, 1], dtype=float).corr("spearman").to_numpy()[0, 1]
    return Score(float(rho) if np.isfinite(rho) else None, len(pairs), len(rows))


def _rows(name: str | None, pattern: str, form: str) -> list[list[str]]:
    """`#` starts a comment and `:` a section. A header starts with `Word 1`."""
    if name is None:
        return []
    require((path := paths.locate(name)).is_file(), f"No such file: {name}")
    rows = []
    for number, line in _lines(File(name, path)):
        if found := len(line) <= LONGEST_LINE and re.fullmatch(pattern, line):
            rows.append([GLUE.join(part.split()) for part in found.groups()])
        else:
            require(re.match(HEADER, line), f"{name}, line {number}: it should have {form}.")
    require(rows, f"{name} has no line with {form}.")
    return rows


def _lines(file: File) -> Iterator[tuple[int, str]]:
    numbered = enumerate((fold(line).strip() for line in file.lines()), 1)
    return ((number, line) for number, line in numbered if line[:1] not in ("", "#", ":"))
