"""Chinese text: finding its words, and writing it in Latin letters.

Chinese has no spaces, so jieba finds its words. By those, pypinyin tells the readings of a
character apart. The spelling is that of Zhang, Zhao and LeCun's Sogou corpus: `be3i ji1ng`.
"""

import re
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from textray.errors import require_extra

HANZI = re.compile("[\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]+")
# What NFKC leaves of Chinese punctuation, which the papers' alphabets lack.
PUNCTUATION = str.maketrans("。、“”‘’「」『』《》〈〉【】—·", '.,""\'\'""""<><>[]-.')  # noqa: RUF001

PINYIN_LIBRARIES = ("jieba", "pypinyin")


def segmented(text: str, spell: Callable[[str], str] = str) -> str:
    """Put spaces round each Chinese word, which `spell` may rewrite."""
    return HANZI.sub(lambda run: f" {' '.join(map(spell, _segmenter().cut(run[0])))} ", text)


def check_pinyin_installed() -> None:
    """Refuse to go on without the pinyin extra."""
    require_extra("pinyin", "encoder=pinyin", *PINYIN_LIBRARIES)


def romanise(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    """Write texts in pinyin, with a space between syllables and each tone after its vowel."""
    spelt = (segmented(text, _syllables).translate(PUNCTUATION) for text in texts.to_pylist())
    return pa.array((" ".join(text.split()) for text in spelt), pa.large_string())


@cache
def _segmenter() -> Any:
    """Set up jieba by hand. It would log, and load a cache that anyone may have put in /tmp."""
    with warnings.catch_warnings(action="ignore"):
        import jieba

    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter


@lru_cache(maxsize=2**17)
def _syllables(word: str) -> str:
    from pypinyin import Style, lazy_pinyin

    return " ".join(lazy_pinyin(word, Style.TONE2))
