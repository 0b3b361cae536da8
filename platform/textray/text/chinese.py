"""Chinese has no spaces. jieba finds its words.

Chinese in Latin letters, as Zhang, Zhao and LeCun wrote the Sogou corpus: `be3i ji1ng`.

jieba cuts the text into words, by which pypinyin tells the readings of a character apart.
"""

import re
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from textray.errors import require_extra

HANZI = re.compile("[\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]+")


def segmented(text: str, spell: Callable[[str], str] = str) -> str:
    """With spaces round each Chinese word, which `spell` may rewrite."""
    return HANZI.sub(lambda run: f" {' '.join(map(spell, _segmenter().cut(run[0])))} ", text)


@cache
def _segmenter() -> Any:
    """Left to itself, jieba would log, and load a cache that anyone may have put in /tmp."""
    with warnings.catch_warnings(action="ignore"):
        import jieba

    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


LIBRARIES = ("jieba", "pypinyin")
# What NFKC leaves of Chinese punctuation, which the papers' alphabets lack.
PUNCTUATION = str.maketrans("。、“”‘’「」『』《》〈〉【】—·", '.,""\'\'""""<><>[]-.')  # noqa: RUF001


def check_pinyin_installed() -> None:
    require_extra("pinyin", "encoder=pinyin", *LIBRARIES)


def romanise(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """A space stands between syllables, and the tone after the vowel that bears it."""
    spelt = (segmented(text, _syllables).translate(PUNCTUATION) for text in texts.to_pylist())
    return pa.array((" ".join(text.split()) for text in spelt), pa.large_string())


@lru_cache(maxsize=2**17)
def _syllables(word: str) -> str:
    from pypinyin import Style, lazy_pinyin

    return " ".join(lazy_pinyin(word, Style.TONE2))
