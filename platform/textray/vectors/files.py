"""Files of word vectors: word2vec's text and binary formats, and GloVe's, which has no header.

A file is streamed, and only the wanted vectors are parsed and kept.
"""

import io
import re
import unicodedata
from collections.abc import Generator, Set
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.files import MAX_RECORD, File
from textray.errors import TextrayError, require
from textray.storage.paths import AnyPath, atomically
from textray.text.vocabulary import FIRST_TERM, Vocabulary

BINARY = ".bin"
MAX_DIMENSIONS = 4096
LONGEST_WORD = 1024  # bytes
MORE_OF_THE_WORD = re.compile(r" *(?!nan |inf )[^-+\d. ]|\. ")  # a few of GloVe's have spaces

# A word, and its numbers as they are written
Entries = Generator[tuple[str, str | bytes], None, None]


@dataclass(frozen=True)
class Vectors:
    words: list[str]
    matrix: np.ndarray  # [words, dimensions]

    def by_id(self, vocabulary: Vocabulary) -> np.ndarray:
        """A row for each id, of zeros where there is no vector."""
        ids = pc.index_in(pa.array(self.words, pa.large_string()), vocabulary.known)
        rows = np.zeros((vocabulary.size, self.matrix.shape[1]), np.float32)
        rows[ids.drop_null().to_numpy() + FIRST_TERM] = self.matrix[np.asarray(ids.is_valid())]
        return rows


def fold(word: str) -> str:
    """As the tokenizer would give it."""
    return unicodedata.normalize("NFKC", word).lower()


def read(path: AnyPath, first: int = 0, among: Set[str] = frozenset()) -> Vectors:
    """The first words, and the wanted ones. Of `Apple` and `apple`, the earlier is the commoner."""
    require(path.is_file(), f"No such file of vectors: {path}")
    file, missing = File(str(path), path), set(among)
    found: dict[str, np.ndarray] = {}
    try:
        with closing(_binary(file) if file.suffix == BINARY else _text(file)) as entries:
            for written, numbers in entries:
                word = fold(written)
                if word in missing or (len(found) < first and word not in found):
                    found[word] = _parse(numbers)
                    missing.discard(word)
                if len(found) >= first and not missing:
                    break
        matrix = np.stack(list(found.values()))
        if not (np.isfinite(matrix).all() and 2 <= matrix.shape[1] <= MAX_DIMENSIONS):
            raise ValueError
    except ValueError:
        raise TextrayError(
            f"{path} is damaged, or holds no word vectors. Each line must be a word and its 2 to "
            f"{MAX_DIMENSIONS:,} numbers, in UTF-8. A binary word2vec file must be named {BINARY}."
        ) from None
    return Vectors(list(found), matrix)


def write(path: AnyPath, vectors: Vectors) -> None:
    """The name says whether it is binary, and how it is compressed."""
    file = File(str(path), path)
    with atomically(path) as stream:
        for start in range(0, len(vectors.words), 10_000):
            rows = slice(start, start + 10_000)
            block = b"%d %d\n" % vectors.matrix.shape * (not start) + b"".join(
                b"%s %s\n" % (word.encode(), _spell(vector, file.suffix == BINARY))
                for word, vector in zip(vectors.words[rows], vectors.matrix[rows], strict=True)
            )
            stream.write(pa.compress(block, file.compression) if file.compression else block)


def _spell(vector: np.ndarray, binary: bool) -> bytes:
    return (
        vector.astype("<f4").tobytes()
        if binary
        else b" ".join(b"%.6g" % x for x in vector.tolist())
    )


def _parse(numbers: str | bytes) -> np.ndarray:
    return (
        np.array(numbers.split(), "f4")
        if isinstance(numbers, str)
        else np.frombuffer(numbers, "<f4")
    )


def _text(file: File) -> Entries:
    with file.text(errors="replace") as text:  # word2vec cuts long words within a character
        lines = filter(str.strip, iter(lambda: text.readline(MAX_RECORD), ""))
        promised = count = 0
        for line in lines:
            word, _, numbers = line.strip(" \t\n").replace("\t", " ").partition(" ")
            if not (count or promised) and word.isdigit() and numbers.strip().isdigit():
                promised = int(word)
                continue
            count += 1
            if count == 1 or not MORE_OF_THE_WORD.match(numbers):
                yield word, numbers
    if count < promised:
        raise ValueError


def _binary(file: File) -> Entries:
    with file.open() as packed:
        stream = io.BufferedReader(packed, 2**20)
        words, dimensions = map(int, stream.readline(64).split())
        size, block, at = 4 * min(dimensions, MAX_DIMENSIONS + 1), b"", 0
        for _ in range(words):
            if len(block) - at < LONGEST_WORD + size:
                block, at = block[at:] + stream.read(2**20), 0
            space = block.index(b" ", at)
            if space + size >= len(block):
                raise ValueError
            yield (
                block[at:space].lstrip(b"\n").decode(errors="replace"),
                block[space + 1 : (at := space + 1 + size)],
            )
