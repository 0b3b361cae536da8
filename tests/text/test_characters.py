import string
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields
from textray.models import charcnn, vdcnn
from textray.text.characters import BYTES, CONNEAU, CREPE, Characters
from textray.text.normalise import join

ENGLISH = ["The café was fine, I thought: “well worth” the ten dollars that it cost us."] + [
    "A plain sentence with nothing odd in it at all, and quite long as well."
] * 9


def slots(*text_fields):
    """The slot that each column lights in Crepe's one-hot matrix."""
    ids = charcnn.ENCODER(fields(*[[field] for field in text_fields]))
    return [int(i) - 1 if i else None for i in ids.values]


def test_charcnn_reads_backward_with_the_title_first_and_blanks_in_place():
    assert slots("Ab", "c d!") == [1, 0, None, 40, 3, None, 2]


def test_charcnn_keeps_the_end_of_a_long_text():
    assert slots("x" + "a" * 1014) == [0] * 1014


def test_charcnn_hyphen_lights_the_later_of_its_two_slots():
    assert slots("-") == [59]


def test_charcnn_counts_bytes():
    assert slots("aé") == [None, None, 0]


def test_the_papers_alphabets_have_their_published_symbols():
    symbols = set(string.ascii_lowercase + string.digits + string.punctuation)
    assert len(CREPE.symbols) == 69
    assert set(CREPE.symbols) == symbols
    assert CONNEAU.size == 69
    assert set(CONNEAU.symbols) == symbols - {"\\", "@"} | {" "}


def test_vdcnn_keeps_the_start_and_has_ids_for_space_and_unknown():
    ids = replace(vdcnn.ENCODER, length=5)(fields(["A"], ["é@bcd"]))
    assert ids.values.tolist() == [1, 67, 68, 68, 2]


def test_the_same_text_typed_in_other_ways_gives_the_same_fields():
    assert fields([" cafe\u0301\r\nau\xa0\uff4cait\n"], [None]).to_pylist() == [["café\nau lait"]]


@given(
    rows=st.lists(st.tuples(st.text(max_size=12), st.text(max_size=12)), min_size=2, max_size=6),
    alphabet=st.sampled_from([CREPE, CONNEAU, BYTES, replace(CONNEAU, symbols="é中😀a")]),
    length=st.integers(1, 20),
    backward=st.booleans(),
)
def test_encoding_equals_a_loop_over_rows(rows, alphabet, length, backward):
    texts = fields(*zip(*rows, strict=True)).slice(1)  # an offset, as in a sliced Arrow batch
    ids = Characters(alphabet=alphabet, length=length, backward=backward)(texts)
    table = {ord(symbol): i + 1 for i, symbol in enumerate(alphabet.symbols)}
    for i, parts in enumerate(texts.to_pylist()):
        assert all(unicodedata.is_normalized("NFKC", part) for part in parts)
        text = join(fields([" ".join(parts[::-1] if backward else parts)]))[0].as_py()
        codes = list(text.encode() if alphabet.unit == "byte" else map(ord, text))
        other = alphabet.size - 1 if alphabet.unknown else 0
        expected = [table.get(code, other) for code in (codes[::-1] if backward else codes)]
        assert ids.take(np.array([i])).values.tolist() == expected[:length]


@pytest.mark.parametrize("paper", [charcnn.ENCODER, vdcnn.ENCODER])
class TestDefaultAlphabet:
    def test_is_the_papers_for_english(self, paper):
        assert paper.with_alphabet("auto", fields(ENGLISH)) == paper

    @pytest.mark.parametrize("text", ["फिल्म अच्छी है", "这部电影很好", "очень хороший фильм"])
    def test_spells_other_scripts(self, paper, text):
        encoder = paper.with_alphabet("auto", fields([text, text]))
        assert len(set(encoder(fields([text])).values)) == len(set(text))

    def test_spells_a_minority_script(self, paper):
        encoder = paper.with_alphabet("auto", fields(ENGLISH * 20 + ["很好"] * 4))
        assert {"很", "好"} <= set(encoder.alphabet.symbols)


def test_a_large_alphabet_gets_wider_ids():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 500)))
    encoder = vdcnn.ENCODER.with_alphabet("auto", fields([text, text]))
    assert len(set(encoder(fields([text])).values)) == 500


@pytest.mark.parametrize(("usual", "length"), [(10, 64), (201, 208), (5000, 1024)])
def test_the_fitted_length_ignores_outliers_and_stays_within_the_papers(usual, length):
    sample = fields(["a" * usual] * 199 + ["a" * 9000])
    assert vdcnn.ENCODER.with_fitted_length(sample, vdcnn.LENGTHS).length == length


@given(st.lists(st.text(min_size=1, max_size=30), min_size=1), st.integers(1, 40))
def test_cut_ids_are_those_of_a_shorter_encoder(texts, length):
    for encoder in charcnn.ENCODER, vdcnn.ENCODER:
        cut, short = encoder(fields(texts)).cut(length), replace(encoder, length=length)
        assert cut.to_arrow().equals(short(fields(texts)).to_arrow())
