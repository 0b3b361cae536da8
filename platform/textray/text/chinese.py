"""Chinese has no spaces. jieba finds its words."""

import re
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

HANZI = re.compile("[\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]+")


def words(hanzi: str) -> Iterator[str]:
    return _segmenter().cut(hanzi)


@cache
def _segmenter() -> Any:
    """Left to itself, jieba would log, and load a cache that anyone may have put in /tmp."""
    with warnings.catch_warnings(action="ignore"):
        import jieba

    segmenter = jieba.Tokenizer()
    segmenter.FREQ, segmenter.total = segmenter.gen_pfdict(segmenter.get_dict_file())
    segmenter.initialized = True
    return segmenter
