"""The ways in which programs quote a cell, and cutting one record into cells by each.

This is for a table's first rows, and for the odd record that is not standard CSV. All others go
straight to Arrow's parser.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple


class Quoting(Enum):
    """How a cell that holds a delimiter, a quote or a line break is written."""

    STANDARD = auto()  # "a ""b"" c"
    BACKSLASH = auto()  # "a \"b\" c" as Spark writes, and a\, b as MySQL does
    SINGLE = auto()  # 'a ''b'' c'
    UNESCAPED = auto()  # "a "b" c"
    STRAY = auto()  # as the standard, within a line, but a quote that does not close is text
    NONE = auto()  # every quote is text


class Cut(NamedTuple):
    """One record, cut into cells."""

    cells: list[str]
    end: int  # where the next record starts
    quoted: int = 0  # the cells that stood in quotes
    needed: int = 0  # those of them that could not have stood without
    is_open: bool = False  # whether the text ran out inside quotes, so that more could close them


@dataclass(frozen=True)
class _Grammar:
    cell: re.Pattern[str]
    escape: re.Pattern[str]  # within quotes; its groups hold what it stands for


def cut(text: str, start: int, end: int, delimiter: str, quoting: Quoting) -> Cut | None:
    """Cut the record at `start`, looking no further than `end`. None if it breaks the rules."""
    grammar = _grammar(delimiter, quoting)
    cells = []
    quoted = needed = 0
    while found := grammar.cell.match(text, start, end):
        inside, plain, ending = found.group("inside", "plain", "ending")
        if ending is None:
            return Cut([], end, is_open=True)
        if inside is not None:
            cell = grammar.escape.sub(r"\1", inside)
            quoted += 1
            needed += cell != inside or delimiter in cell or "\n" in cell
        else:
            cell = plain if ending == delimiter else plain.rstrip("\r")
            if quoting == Quoting.BACKSLASH:
                cell = cell.replace(f"\\{delimiter}", delimiter)
        cells.append(cell)
        start = found.end()
        if ending != delimiter:
            return Cut(cells, start, quoted, needed)
    return None


def standard_cell(delimiter: str, quoting: Quoting) -> str:
    """Return a pattern for the cells that mean the same in this quoting as in standard CSV."""
    quotes = "\"'" if quoting == Quoting.SINGLE else '"'
    plain = rf"(?! *+[{quotes}])[^{re.escape(delimiter)}\r\n]*+"
    if quoting == Quoting.STANDARD:
        return rf'(?:"[^"]*+(?:""[^"]*+)*+"|{plain})'
    if quoting == Quoting.BACKSLASH:
        return rf'(?:"[^"\\]*+"|{plain})'
    return plain


def write(cells: list[str], delimiter: str) -> str:
    """Write cells as a record of standard CSV."""
    escaped = (cell.replace('"', '""') for cell in cells)
    return delimiter.join(f'"{cell}"' for cell in escaped) + "\n"


@cache
def _grammar(delimiter: str, quoting: Quoting) -> _Grammar:
    between = re.escape(delimiter)
    ending = rf"{between}|\r*+\n"
    quote = "'" if quoting == Quoting.SINGLE else '"'
    inside, escape = {
        Quoting.STANDARD: (r'(?:[^"]++|"")*+', r'"(")'),
        Quoting.BACKSLASH: (r'(?:[^"\\]++|\\.)*+', r'\\(["\\])'),
        Quoting.SINGLE: (r"(?:[^'\\]++|''|\\.)*+", r"['\\](')"),
        Quoting.UNESCAPED: (rf'(?:[^"]++|"(?!{ending}))*+', r'"(")'),
        Quoting.STRAY: (r'(?:[^"\n]++|"")*+', r'"(")'),
        Quoting.NONE: (r"(?!)", r"(?!)()"),
    }[quoting]
    plain = rf"[^{between}\n]*+"
    if quoting == Quoting.BACKSLASH:
        plain = rf"(?:\\{between}|[^{between}\n])*+"
    if quoting not in (Quoting.STRAY, Quoting.NONE):
        plain = rf"(?! *+{quote}){plain}"
    whole = rf"(?: *+{quote}(?P<inside>{inside}){quote} *+|(?P<plain>{plain}))(?P<ending>{ending})"
    unclosed = rf" *+{quote}{inside}\Z"
    return _Grammar(re.compile(f"{whole}|{unclosed}", re.DOTALL), re.compile(escape))
