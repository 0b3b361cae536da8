"""Bytes that a file's encoding cannot decode.

A few are accidents, and each costs only its own record. Many mean that the file is in another
encoding, and it is refused. No encoding is ever guessed.

Decoding leaves a mark in place of bad bytes. The mark is half of a surrogate pair, which no decoded
text can hold, and it carries the number of its line to whichever format finds it in a record.
"""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass

REASON = "bytes that are not valid text"
MARK = "\udcff"
NUMBERED_MARK = re.compile(f"{MARK}(?:([0-9]+)\udcfe)?")
HANDLER = "textray.mark"  # for the `errors` argument of a decoder
codecs.register_error(HANDLER, lambda error: (MARK, error.end))

ENOUGH_GOOD_LINES = 1000  # past which the encoding is beyond doubt
UTF_16 = re.compile(f"{MARK}{{2}}.*\0|(?:[^\0]\0){{4}}|(?:\0[^\0]){{4}}", re.DOTALL)
EXAMPLES = {
    "cp1252": "Western European Windows",
    "latin-1": "older Western European files",
    "cp1251": "Cyrillic",
    "gbk": "Chinese",
    "shift_jis": "Japanese",
}


@dataclass
class Tally:
    """Counts a file's lines as it is read, to tell a few bad bytes from a wrong encoding."""

    is_named: bool  # whether the user named the encoding
    lines: int = 0
    good: int = 0  # lines that are not ASCII, and decode
    bad: int = 0
    first_bad: int = 0  # its number, from 1

    def add(self, piece: str) -> str:
        """Count the next piece of the text, and return it with a line's number in each mark."""
        if piece.isascii() or (self.good >= ENOUGH_GOOD_LINES and MARK not in piece):
            self.lines += piece.count("\n")
            return piece
        lines = piece.split("\n")
        for index, line in enumerate(lines):
            if MARK in line:
                number = self.lines + index + 1
                lines[index] = line.replace(MARK, f"{MARK}{number}\udcfe", 1)
                self.bad += 1
                self.first_bad = self.first_bad or number
            elif not line.isascii():
                self.good += 1
        self.lines += len(lines) - 1
        return "\n".join(lines)

    @property
    def is_wrong_encoding(self) -> bool:
        """Whether next to no line beyond ASCII decodes, and too many fail to be accidents.

        Too many is 1 of 10 lines, 10 of 1,000 or 100 of 100,000. An encoding that the user named
        may be a guess, and is doubted sooner.
        """
        doubt = 100 if self.is_named else 10
        return 10 * self.good < self.bad and doubt * self.bad**2 >= self.lines


def line_of(text: str) -> int:
    """Return the number of the first line in a marked text that has bad bytes, or else 0."""
    numbers = (found[1] for found in NUMBERED_MARK.finditer(text))
    return int(next(filter(None, numbers), 0))


def shown(text: str) -> str:
    """Make a marked text fit to print and store, with the number of its bad line in front."""
    line = line_of(text)
    readable = NUMBERED_MARK.sub("\N{REPLACEMENT CHARACTER}", text)
    return f"line {line}: {readable}" if line else readable


def advice(start: bytes, bad_lines: bytes) -> str:
    """Say which flag to pass. It offers only encodings that can decode the lines that failed."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "Pass --encoding utf-16."
    if start[:2].count(0) == 1:
        return f"Pass --encoding utf-16-{'be' if start[0] == 0 else 'le'}."
    able = [name for name in EXAMPLES if _decodes(bad_lines, name)]
    if "cp1252" in able:
        able.remove("latin-1")
    examples = ", ".join(f"--encoding {name} for {EXAMPLES[name]}" for name in able)
    return f"Name the encoding that it was saved in, such as {examples}."


def is_mostly_utf_8(lines: Iterable[bytes]) -> bool:
    """Whether most of the lines that are not ASCII are valid UTF-8, which is never by chance."""
    valid = [_decodes(line, "utf-8") for line in lines if not line.isascii()]
    return sum(valid) > len(valid) / 2


def _decodes(content: bytes, encoding: str) -> bool:
    try:
        codecs.getincrementaldecoder(encoding)().decode(content)  # it may end in mid-character
    except UnicodeError:
        return False
    return True
