"""Chinese in Latin letters, as Zhang, Zhao and LeCun wrote the Sogou corpus: `be3i ji1ng`.

jieba cuts the text into words, by which pypinyin tells the readings of a character apart.
"""

from functools import lru_cache

import pyarrow as pa

from textray.errors import require_extra
from textray.text import chinese

LIBRARIES = ("jieba", "pypinyin")
# What NFKC leaves of Chinese punctuation, which the papers' alphabets lack.
PUNCTUATION = str.maketrans("。、“”‘’「」『』《》〈〉【】—·", '.,""\'\'""""<><>[]-.')  # noqa: RUF001


def check_installed() -> None:
    require_extra("pinyin", "encoder=pinyin", *LIBRARIES)


def romanise(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """A space stands between syllables, and the tone after the vowel that bears it."""
    spelt = (
        chinese.segmented(text, _syllables).translate(PUNCTUATION) for text in texts.to_pylist()
    )
    return pa.array((" ".join(text.split()) for text in spelt), pa.large_string())


@lru_cache(maxsize=2**17)
def _syllables(word: str) -> str:
    from pypinyin import Style, lazy_pinyin

    return " ".join(lazy_pinyin(word, Style.TONE2))
