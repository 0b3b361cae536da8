from collections import Counter

import numpy as np
import pytest

from samples import fields
from textray import TextrayError
from textray.text.thesaurus import Thesaurus

MYTHES = """ISO8859-1
café|1
(noun)|bistro|restaurant (generic term)
good|2
(adj)|fine|Good|nice (similar term)|bad (antonym)
(noun)|fine|virtue|morality (related term)
in|1
(noun)|inch
"""


def test_only_synonyms_are_kept_nearest_first(file):
    expected = {"café": ("bistro",), "good": ("fine", "nice", "virtue")}
    for end in ("\n", "\r\n"):
        path = file(MYTHES.replace("\n", end).encode("latin-1"), "th.dat")
        assert Thesaurus.read(path).synonyms == expected


@pytest.mark.parametrize("content", ["", "text,label\n", "UTF-8\ngood|2\n(adj)|fine\n"])
def test_another_file_is_refused(file, content):
    with pytest.raises(TextrayError, match="no MyThes thesaurus"):
        Thesaurus.read(file(content, "th.dat"))


def test_the_number_of_swaps_and_the_synonym_are_both_geometric():
    thesaurus = Thesaurus({"good": tuple("abcdefghij")})
    varied = thesaurus.vary(fields(["Good " * 20] * 8000), [np.random.default_rng(0)] * 8000)
    swapped = [[w for w in text.split() if w != "Good"] for [text] in varied.to_pylist()]
    swaps, synonyms = Counter(map(len, swapped)), Counter(w for words in swapped for w in words)
    halving = pytest.approx([1 / 2, 1 / 4, 1 / 8], abs=0.02)
    assert [swaps[r] / swaps.total() for r in range(3)] == halving
    assert [synonyms[s] / synonyms.total() for s in "abc"] == halving


def test_all_else_stays_as_it_was():
    texts = fields(["goodness,  good's"] * 50, ["so\ngood!"] * 50)
    varied = Thesaurus({"good": ("fine",)}).vary(texts, [np.random.default_rng(0)] * len(texts))
    assert set(map(tuple, varied.to_pylist())) == {
        ("goodness,  good's", "so\ngood!"),
        ("goodness,  good's", "so\nfine!"),
    }
