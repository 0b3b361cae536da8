"""Tests of how good word vectors are: nearest neighbours, analogies, and judged similarities."""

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
from textray.vectors.files import Vectors, normalise_word

CANDIDATES = 300_000  # the commonest words, among which answers are sought
NEIGHBOURS = 8
ANALOGIES_PER_BATCH = 128
LONGEST_LINE = 300
SAMPLE_RANKS = (50, 100, 200, 400, 800)  # the words whose neighbours are shown unasked

FOUR_WORDS = r"\s+".join([r"(\S+)"] * 4)
JUDGED_PAIR = r'"?([^\t,;]+?)"?[\s,;]+' * 2 + r'"?(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"?(?:\t.*)?'
HEADER = r'"?word ?1\b'


@dataclass(frozen=True)
class Score:
    """The result of one test, and how many of its questions the vectors could answer."""

    value: float | None  # accuracy, or Spearman's correlation
    answered: int  # the others have a word with no vector
    asked: int


@dataclass(frozen=True)
class Findings:
    """What the tests found. A test that was not asked for is None."""

    neighbours: dict[str, dict[str, float] | None]  # cosines; None if the word has no vector
    analogies: Score | None
    wordsim: Score | None


@dataclass(frozen=True)
class Questions:
    """The questions to ask of some vectors.

    They are read before any training, so that a mistake in them costs none.
    """

    near: list[str]
    analogies: list[list[str]]
    wordsim: list[list[str]]

    @classmethod
    def read(cls, probing: Probing) -> Self:
        """Read the files of questions that the settings name."""
        return cls(
            near=[GLUE.join(normalise_word(word).split()) for word in probing.near],
            analogies=_read_rows(probing.analogies, FOUR_WORDS, form="four words"),
            wordsim=_read_rows(probing.wordsim, JUDGED_PAIR, form="two words and a number"),
        )

    @property
    def words(self) -> set[str]:
        """The words whose vectors are needed even if they are not among the commonest."""
        return {*self.near, *(word for row in self.wordsim for word in row[:2])}

    def evaluate(self, vectors: Vectors) -> Findings:
        """Answer the questions with these vectors, and score the answers."""
        index = {word: i for i, word in enumerate(vectors.words)}
        unit = vectors.matrix / np.linalg.norm(vectors.matrix, axis=1, keepdims=True).clip(1e-12)

        def neighbours(i: int) -> dict[str, float]:
            cosines = unit[:CANDIDATES] @ unit[i]
            nearest = [j for j in np.argsort(-cosines)[: NEIGHBOURS + 1] if j != i][:NEIGHBOURS]
            return {vectors.words[j]: round(float(cosines[j]), 3) for j in nearest}

        near = self.near or [vectors.words[rank] for rank in SAMPLE_RANKS if rank < len(index)]
        return Findings(
            neighbours={word: neighbours(index[word]) if word in index else None for word in near},
            analogies=_score_analogies(self.analogies, index, unit) if self.analogies else None,
            wordsim=_score_wordsim(self.wordsim, index, unit) if self.wordsim else None,
        )


def _score_analogies(rows: Sequence[list[str]], index: dict[str, int], unit: np.ndarray) -> Score:
    """Score analogies: a is to b as c is to the word nearest b - a + c, other than those three."""
    known = np.array([[index[w] for w in row] for row in rows if index.keys() >= set(row)], int)
    right = 0
    for start in range(0, len(known), ANALOGIES_PER_BATCH):
        a, b, c, d = known[start : start + ANALOGIES_PER_BATCH].T
        cosines = (unit[b] - unit[a] + unit[c]) @ unit[:CANDIDATES].T
        for given in a, b, c:
            cosines[np.flatnonzero(given < CANDIDATES), given[given < CANDIDATES]] = -np.inf
        right += int((cosines.argmax(axis=1) == d).sum())
    accuracy = right / len(known) if len(known) else None
    return Score(accuracy, answered=len(known), asked=len(rows))


def _score_wordsim(rows: Sequence[list[str]], index: dict[str, int], unit: np.ndarray) -> Score:
    """Score how well the pairs' cosines rank them as people did."""
    pairs = [
        (unit[index[a]] @ unit[index[b]], float(judged.replace(",", ".")))
        for a, b, judged in rows
        if a in index and b in index
    ]
    rho = pd.DataFrame(pairs, columns=[0, 1], dtype=float).corr("spearman").to_numpy()[0, 1]
    return Score(float(rho) if np.isfinite(rho) else None, answered=len(pairs), asked=len(rows))


def _read_rows(name: str | None, pattern: str, form: str) -> list[list[str]]:
    """Return the pattern's groups in each line of a file. A header starts with `Word 1`."""
    if name is None:
        return []
    path = paths.locate(name)
    require(path.is_file(), f"No such file: {name}")
    rows = []
    for number, line in _lines(File(name, path)):
        match = re.fullmatch(pattern, line) if len(line) <= LONGEST_LINE else None
        if match:
            rows.append([GLUE.join(part.split()) for part in match.groups()])
        else:
            require(re.match(HEADER, line), f"{name}, line {number}: it should have {form}.")
    require(rows, f"{name} has no line with {form}.")
    return rows


def _lines(file: File) -> Iterator[tuple[int, str]]:
    """Yield the lines with their numbers, but for blanks, `#` comments and `:` section titles."""
    for number, written in enumerate(file.lines(), start=1):
        line = normalise_word(written).strip()
        if line and not line.startswith(("#", ":")):
            yield number, line
