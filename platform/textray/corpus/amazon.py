"""What is particular to Amazon's review dumps: their columns, titles and the paper's two tasks.

Amazon gives a review with no title one that is made from its rating, such as "Five Stars". That
gives the label away, so it is blanked, in training and in scoring. The rule and its wording are
here alone.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.columns import SourceColumns, name_key
from textray.errors import require

LAYOUTS = (  # a column that marks the dump, then its rating, title and text
    ("product/productId", "review/score", "review/summary", "review/text"),  # 2013
    ("reviewText", "overall", "summary", "reviewText"),  # 2014 and 2018
    ("asin", "rating", "title", "text"),  # 2023
)
STAR_TITLES = pa.array(["One Star", "Two Stars", "Three Stars", "Four Stars", "Five Stars"])
NEGATIVE, POSITIVE = "negative", "positive"
NEUTRAL = "3"


def dump_columns(names: Collection[str]) -> tuple[str, ...]:
    """Return a dump's rating, title and text columns, or nothing for any other file."""
    for layout in LAYOUTS:
        if set(layout) <= set(names):
            return layout[1:]
    return ()


def is_dump(names: Collection[str]) -> bool:
    """Whether a file with these columns is a dump, or was made from one."""
    return bool(dump_columns(names)) or "asin" in map(name_key, names)


def _is_title(name: str) -> bool:
    """Whether a column has the name that some year's dump gives to the title."""
    return any(name_key(name) == name_key(title) for _, _, title, _ in LAYOUTS)


def _blank_column(name: str, texts: pa.Array) -> tuple[pa.Array, pa.BooleanArray]:
    """Blank the automatic titles in a column, if it is a title. Also return where they were."""
    if not _is_title(name):
        return texts, pa.repeat(False, len(texts))
    automatic = pc.is_in(pc.utf8_trim_whitespace(texts), STAR_TITLES)
    return pc.if_else(automatic, "", texts), automatic


def blank_titles(
    names: Sequence[str], columns: Sequence[pa.Array]
) -> tuple[list[pa.Array], pa.BooleanArray]:
    """Blank the automatic titles in some text columns. Also return which rows had one."""
    cleaned = []
    blanked = pa.repeat(False, len(columns[0]))
    for name, column in zip(names, columns, strict=True):
        texts, automatic = _blank_column(name, column)
        cleaned.append(texts)
        blanked = pc.or_(blanked, automatic)
    return cleaned, blanked


def clean_columns(
    origin: SourceColumns, names: Sequence[str], columns: Sequence[pa.Array]
) -> list[pa.Array]:
    """Clean a model's input columns as its training data was cleaned."""
    if not origin.amazon:
        return list(columns)
    cleaned, _ = blank_titles(names, columns)
    return cleaned


def blanked_values(origin: SourceColumns) -> dict[int, list[str]]:
    """Return the values that `clean_columns` blanks, by the index of their text column.

    An exported model stores these, so that it can apply the rule without textray.
    """
    if not origin.amazon:
        return {}
    return {
        index: STAR_TITLES.to_pylist()
        for index, name in enumerate(origin.text_columns)
        if _is_title(name)
    }


def describe_blanked(count: int, sentence: bool = False) -> str:
    """Say how many titles were blanked, as a line of a report or as a sentence."""
    if sentence:
        return f'Blanked {count:,} automatic titles such as "Five Stars".'
    return f'Automatic titles such as "Five Stars", blanked: {count:,}'


def polarity(stars: str, file: str) -> str:
    """Turn a rating into negative or positive. Three stars stay, for the caller to reject."""
    if stars.casefold() in (NEGATIVE, POSITIVE, NEUTRAL):
        return stars
    require(
        stars in ("1", "2", "4", "5"),
        f"{file} has the label {stars!r}, but the polarity task takes 1 to 5 stars. "
        "Check --label, or pass --task full.",
    )
    return POSITIVE if stars > NEUTRAL else NEGATIVE


def check_polarity(found: Collection[str], file: str) -> None:
    """Refuse a file whose labels all became negative: they were probably class numbers."""
    require(
        set(found) != {NEGATIVE},
        f"Every row of {file} has 1 or 2 stars, which are both negative. If those are class "
        "numbers, write them as negative and positive.",
    )
