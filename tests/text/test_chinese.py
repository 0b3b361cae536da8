import sys
from dataclasses import replace

import pytest

from samples import fields
from textray import TextrayError
from textray.text import characters
from textray.text.characters import Characters

ENCODER = Characters(alphabet=characters.CONNEAU, length=64, pinyin=True)


@pytest.mark.parametrize(
    ("hanzi", "spelt"),
    [
        ("北京", "be3i ji1ng"),
        ("去银行", "qu4 yi2n ha2ng"),
        ("自行车", "zi4 xi2ng che1"),
        ("2008年iPhone发布。", "2008 nia2n iphone fa1 bu4 ."),
        ("《北京》\uff0c女", "< be3i ji1ng >, nv3"),
        ("be3i ji1ng", "be3i ji1ng"),
    ],
)
def test_a_tone_follows_its_vowel_and_the_word_decides_the_reading(hanzi, spelt):
    assert ENCODER.texts(fields([hanzi])).to_pylist() == [spelt]


@pytest.mark.parametrize("backward", [False, True])
def test_hanzi_get_the_ids_of_their_pinyin(backward):
    encoder = replace(ENCODER, backward=backward)
    found = encoder(fields(["北京", "上海" * 99], ["天气", ""]))
    spelt = fields(["be3i ji1ng", "sha4ng ha3i " * 99], ["tia1n qi4", ""])
    assert found.to_arrow() == replace(encoder, pinyin=False)(spelt).to_arrow()


def test_a_length_is_fitted_on_no_more_text_than_is_quick_to_spell():
    sample = fields(["北" * 100] * 10_000)
    assert len(ENCODER.affordable(sample)) == 2**19 // ENCODER.length
    assert len(replace(ENCODER, pinyin=False).affordable(sample)) == 10_000


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    with pytest.raises(TextrayError, match=r"pip install.*\[pinyin\]"):
        replace(ENCODER)
