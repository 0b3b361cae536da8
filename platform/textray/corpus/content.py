"""What a column holds, as far as a sample of its values shows: numbers, dates, ids or words."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from statistics import fmean

ENOUGH_VALUES = 10  # below which repeats, or the lack of them, say nothing
NEARLY_ALL = 0.9
PROSE_WORDS = 3
MOST_STEPS = 11  # of a rating, as from 0 to 10

NUMBER = re.compile(r"[-+]?[$€£]?\d[\d.,]*+(?:[eE][-+]?\d+)?%?")
CALENDAR_WORD = (
    r"(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
    r"|[ap]m|st|nd|rd|th)|[A-Z]{1,2}[SDM]T|UTC|[TZ年月日]"
)
DATE = re.compile(rf"(?=.*\d[-/:.年 ,]|.*\d{{4}})(?:[-+/:., \d]|{CALENDAR_WORD}){{5,60}}+")
LINK = re.compile(r"(?:\w+://|www\.)\S+|\S+@\S+\.\w+")
CODE = re.compile(r"(?=\S*\d)[!-~]+|[A-Z]{8,}|[0-9a-f]{8,}")
STRUCTURE = re.compile(r"""\[\s*(?:[-\d'"\[{].*)?\]|\{\s*(?:['"].*)?\}""", re.DOTALL)
UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?"}


class Kind(Enum):
    """The sorts of value that a column may hold."""

    NUMBER = auto()
    DATE = auto()
    STRUCTURE = auto()  # a list or an object
    LINK = auto()
    CODE = auto()  # an id, such as B00X4WHP5E
    WORDS = auto()


PATTERNS = {
    Kind.NUMBER: NUMBER,
    Kind.DATE: DATE,
    Kind.STRUCTURE: STRUCTURE,
    Kind.LINK: LINK,
    Kind.CODE: CODE,
}


def is_missing(value: str) -> bool:
    """Whether a value is blank, or is one of the usual marks for none."""
    return value.strip().casefold() in NO_VALUE


def count_words(value: str) -> float:
    """Count a value's words. In a script with no spaces, two characters count as one."""
    return max(len(value.split()), len(UNSPACED.findall(value)) / 2)


@dataclass(frozen=True)
class Content:
    """A sample of one column's values, with the blanks left out."""

    values: Sequence[str]

    @classmethod
    def of(cls, cells: Sequence[str]) -> "Content":
        """Take the sample from a column's cells."""
        return cls([cell.strip() for cell in cells if cell.strip()])

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each value stands in the sample."""
        return Counter(self.values)

    @cached_property
    def kind(self) -> Kind:
        """The kind that nearly all its values are of."""
        some = [value for value in self._spread() if not is_missing(value)]
        for kind, pattern in PATTERNS.items():
            matching = sum(1 for value in some if pattern.fullmatch(value))
            if some and matching >= NEARLY_ALL * len(some):
                return kind
        return Kind.WORDS

    @cached_property
    def is_prose(self) -> bool:
        """Whether its values are phrases or sentences, and not single names."""
        if self.kind != Kind.WORDS or not self.values:
            return False
        return fmean(count_words(value[:200]) for value in self._spread()) >= PROSE_WORDS

    @property
    def is_small(self) -> bool:
        """Whether there are too few values to overrule a column's name."""
        return len(self.values) < ENOUGH_VALUES

    @property
    def is_constant(self) -> bool:
        """Whether it has one value, many times."""
        return len(self.counts) == 1 and len(self.values) > 2

    @property
    def repeats(self) -> bool:
        """Whether its values come up twice each on average, as labels do."""
        return 0 < len(self.counts) <= max(len(self.values) / 2, min(len(self.values) - 1, 2))

    @property
    def share_seen_once(self) -> float:
        """The share of values that stand only once. It estimates the chance of a new one."""
        return sum(count == 1 for count in self.counts.values()) / max(len(self.values), 1)

    @cached_property
    def is_quantity(self) -> bool:
        """Whether it holds counts, measures or numeric ids, and not ratings or class numbers.

        Class numbers fill their range, or else each is common. A quantity has a long tail.
        """
        if self.kind != Kind.NUMBER or len(self.counts) <= MOST_STEPS:
            return False
        whole = [re.fullmatch(r"(-?\d{1,18})(?:\.0+)?", value) for value in self.counts]
        numbers = [int(found[1]) for found in whole if found]
        if len(numbers) < NEARLY_ALL * len(whole):
            return True
        is_sparse = max(numbers) - min(numbers) > 3 * len(numbers)
        seen_once = self.share_seen_once * len(self.values)
        return self.share_seen_once > NEARLY_ALL or (is_sparse and seen_once > len(numbers) / 4)

    def examples(self) -> str:
        """Show a few of its values, for a message."""
        shown = [" ".join(value.split()) for value in list(self.counts)[:3]]
        cut = [value if len(value) <= 40 else f"{value[:39]}…" for value in shown]
        return ", ".join(map(repr, cut)) or "nothing"

    def _spread(self) -> Sequence[str]:
        """Return about a hundred values from all over the sample."""
        return self.values[:: max(len(self.values) // 101, 1)]
