"""Files of word vectors: word2vec's text and binary formats, and GloVe's, which has no header.

A file is streamed, and only the wanted vectors are parsed and kept.
"""

import io
import re
import unicodedata
from collections.abc import Callable, Generator, Set
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from textray.corpus.files import MAX_RECORD, File
from textray.errors import TextrayError, require
from textray.storage.paths import AnyPath, atomically
from textray.text.vocabulary import UNKNOWN, Vocabulary

BINARY = ".bin"
MAX_DIMENSIONS = 4096
LONGEST_WORD = 1024  # bytes
WORDS_PER_WRITE = 10_000
WORDS_PER_LOOK_UP = 1000
MORE_OF_THE_WORD = re.compile(r" *(?!nan |inf )[^-+\d. ]|\. ")  # a few of GloVe's have spaces

# A word, and its numbers as they are written
Entries = Generator[tuple[str, str | bytes], None, None]


@dataclass(frozen=True)
class Vectors:
    """Words, the commonest first, and a vector for each."""

    words: list[str]
    matrix: np.ndarray  # [words, dimensions]

    def by_id(self, vocabulary: Vocabulary) -> np.ndarray:
        """Return a row for each of a vocabulary's ids, of zeros where there is no vector."""
        ids = vocabulary.ids_of(self.words)
        rows = np.zeros((vocabulary.size, self.matrix.shape[1]), np.float32)
        rows[ids[ids != UNKNOWN]] = self.matrix[ids != UNKNOWN]
        return rows


def normalise_word(word: str) -> str:
    """Return a word as the tokenizer would give it: in NFKC and lower case."""
    return unicodedata.normalize("NFKC", word).lower()


def read(path: AnyPath, first: int = 0, among: Set[str] = frozenset()) -> Vectors:
    """Read the vectors of a file's `first` words, and of any that are `among` the wanted ones.

    Of `Apple` and `apple` the earlier is kept, as it is the commoner.
    """

    def pick(entries: Entries) -> dict[str, np.ndarray]:
        missing = set(among)
        found: dict[str, np.ndarray] = {}
        for written, numbers in entries:
            word = normalise_word(written)
            if word in missing or (len(found) < first and word not in found):
                found[word] = _parse_vector(numbers)
                missing.discard(word)
            if len(found) >= first and not missing:
                break
        return found

    return _read(path, pick)


def read_known(path: AnyPath, vocabulary: Vocabulary) -> Vectors:
    """Read the vectors of the words that a vocabulary has. The file must have one of them."""

    def pick(entries: Entries) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        while batch := list(islice(entries, WORDS_PER_LOOK_UP)):
            words = [normalise_word(written) for written, _ in batch]
            for i in np.flatnonzero(vocabulary.ids_of(words) != UNKNOWN):
                if words[i] not in found:
                    found[words[i]] = _parse_vector(batch[i][1])
            if len(found) == vocabulary.term_count:
                break
        require(found, f"{path} has a vector for no word of the training rows.")
        return found

    return _read(path, pick)


def _read(path: AnyPath, pick: Callable[[Entries], dict[str, np.ndarray]]) -> Vectors:
    """Return the vectors that `pick` takes from a file's entries, or refuse the file."""
    require(path.is_file(), f"No such file of vectors: {path}")
    file = File(str(path), path)
    read_entries = _binary_entries if file.suffix == BINARY else _text_entries
    try:
        with closing(read_entries(file)) as entries:
            found = pick(entries)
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
    """Write word2vec's format. The name says whether it is binary, and how it is compressed."""
    file = File(str(path), path)
    binary = file.suffix == BINARY
    with atomically(path) as stream:
        for start in range(0, len(vectors.words), WORDS_PER_WRITE):
            rows = slice(start, start + WORDS_PER_WRITE)
            header = b"%d %d\n" % vectors.matrix.shape if start == 0 else b""
            block = header + b"".join(
                b"%s %s\n" % (word.encode(), _format_vector(vector, binary))
                for word, vector in zip(vectors.words[rows], vectors.matrix[rows], strict=True)
            )
            stream.write(pa.compress(block, file.compression) if file.compression else block)


def _format_vector(vector: np.ndarray, binary: bool) -> bytes:
    if binary:
        return vector.astype("<f4").tobytes()
    return b" ".join(b"%.6g" % x for x in vector.tolist())


def _parse_vector(numbers: str | bytes) -> np.ndarray:
    if isinstance(numbers, str):
        return np.array(numbers.split(), "f4")
    return np.frombuffer(numbers, "<f4")


def _text_entries(file: File) -> Entries:
    """Yield each line's word and numbers. Raise ValueError if the header promised more."""
    with file.text(errors="replace") as text:  # word2vec cuts long words within a character
        lines = filter(str.strip, iter(lambda: text.readline(MAX_RECORD), ""))
        promised = 0  # the number of words, by the header
        count = 0
        for line in lines:
            word, _, numbers = line.strip(" \t\r\n").replace("\t", " ").partition(" ")
            if not (count or promised) and word.isdigit() and numbers.strip().isdigit():
                promised = int(word)
                continue
            count += 1
            if count == 1 or not MORE_OF_THE_WORD.match(numbers):
                yield word, numbers
    if count < promised:
        raise ValueError


def _binary_entries(file: File) -> Entries:
    """Yield each word and its vector's bytes. Raise ValueError if the file is cut short."""
    with file.open() as packed:
        stream = io.BufferedReader(packed, 2**20)
        words, dimensions = map(int, stream.readline(64).split())
        size = 4 * min(dimensions, MAX_DIMENSIONS + 1)  # of a vector, in bytes
        block = b""
        position = 0
        for _ in range(words):
            if len(block) - position < LONGEST_WORD + size:
                block = block[position:] + stream.read(2**20)
                position = 0
            space = block.index(b" ", position)
            if space + size >= len(block):
                raise ValueError
            word = block[position:space].lstrip(b"\n").decode(errors="replace")
            position = space + 1 + size
            yield word, block[space + 1 : position]
