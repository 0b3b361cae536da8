"""What is particular to Amazon's review dumps: their columns, titles and the paper's two tasks."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.columns import fold
from textray.errors import require

LAYOUTS = (  # a column that marks the dump, then its rating, title and text
    ("product/productId", "review/score", "review/summary", "review/text"),  # 2013
    ("reviewText", "overall", "summary", "reviewText"),  # 2014 and 2018
    ("asin", "rating", "title", "text"),  # 2023
)
STAR_TITLES = pa.array(["One Star", "Two Stars", "Three Stars", "Four Stars", "Five Stars"])
POLARITIES = ("negative", "positive")
NEUTRAL = "3"


def columns(names: Collection[str]) -> tuple[str, ...]:
    """A dump's rating, title and text, or nothing for any other file."""
    return next((layout[1:] for layout in LAYOUTS if set(layout) <= set(names)), ())


def is_dump(names: Collection[str]) -> bool:
    """Or a file that was made from one."""
    return bool(columns(names)) or "asin" in map(fold, names)


def is_title(name: str) -> bool:
    return any(fold(name) == fold(title) for _, _, title, _ in LAYOUTS)


def blank_star_titles(name: str, texts: pa.Array) -> tuple[pa.Array, pa.BooleanArray]:
    """A column without the titles that Amazon made up from the rating, and where they were."""
    if not is_title(name):
        return texts, pa.repeat(False, len(texts))
    automatic = pc.is_in(pc.utf8_trim_whitespace(texts), STAR_TITLES)
    return pc.if_else(automatic, "", texts), automatic


def polarity(stars: str, file: str) -> str:
    """Three stars stay as they are, for the caller to reject."""
    if stars.casefold() in (*POLARITIES, NEUTRAL):
        return stars
    require(
        stars in ("1", "2", "4", "5"),
        f"{file} has the label {stars!r}, but the polarity task takes 1 to 5 stars. "
        "Check --label, or pass --task full.",
    )
    return POLARITIES[stars > NEUTRAL]


def check_polarity(found: Collection[str], file: str) -> None:
    require(
        set(found) != {POLARITIES[0]},
        f"Every row of {file} has 1 or 2 stars, which are both negative. If those are class "
        "numbers, write them as negative and positive.",
    )
