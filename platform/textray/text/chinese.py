"""Chinese has no spaces. jieba finds its words."""

import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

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
