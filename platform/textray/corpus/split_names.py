"""The split that the name of a file or folder stands for."""

import re
from typing import Literal

SplitName = Literal["train", "validation", "test"]

# Each of these is a whole word of a name, alone or as in `testset` and `traindata`.
SPLIT_WORDS: dict[SplitName, str] = {
    "train": "train|training",
    "validation": "validation|validate|valid|val|dev|devel|development",
    "test": "test|testing",
}
_CHANGE_OF_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_LETTERS = re.compile(r"[^\W\d_]+")


def split_of(name: str) -> SplitName | None:
    """Return the split that one of a name's words stands for, or None if it has none or several.

    Words end at punctuation, at digits and where the case changes. So `drugsComTest_raw.csv` is
    test data and `latest.csv` is not. Of a `key=value` folder only the value is read.
    """
    value = name.rpartition("=")[2]
    words = _LETTERS.findall(_CHANGE_OF_CASE.sub(" ", value).lower())
    named = [
        split
        for split, pattern in SPLIT_WORDS.items()
        if any(re.fullmatch(f"({pattern})(set|data|dataset)?", word) for word in words)
    ]
    return named[0] if len(named) == 1 else None
