"""A huge text is cut before it is tokenized, and gets the ids that it would get whole."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields
from textray import models
from textray.text import characters, normalise
from textray.text.token_bytes import TokenBytes
from textray.text.vocabulary import Vocabulary
from textray.vectors import sentences

STORED = Path(__file__).parents[1] / "stored"
PIECES = ["it is ", "a", " " * 40, "1234 ", "5", ". ", "<br />", "isn't ", "É", "\n", "x" * 90]
TEXT = st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 400)), max_size=8).map(
    lambda runs: "".join(piece * times for piece, times in runs)
)
ROWS = st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3)
TERMS = ["it", "is", "it_is", "it is", ".", "00000", "1234", "n't", "哈哈", "哈哈哈"]

PEAK = """
import re, sys, textray
def peak():
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
model = textray.load(sys.argv[1], "cpu")
model.predict("warm")
text = "the item came on monday, and it is superb. " * 24_000
before = peak()
assert len(model.predict([text] * 100)) == 100
print(peak() - before)
"""


def assert_same_as_whole(encoder, texts):
    ids = encoder(texts)
    with mock.patch.object(characters, "MAX_LENGTH", 2**30):
        whole = replace(encoder, length=2**30)(texts).cut(encoder.length)
    assert (ids.lengths.tolist(), ids.values.tolist()) == (
        whole.lengths.tolist(),
        whole.values.tolist(),
    )


@given(ROWS, st.integers(1, 300))
def test_a_cut_text_has_the_ids_of_the_whole_one(rows, length):
    texts = fields(*zip(*rows, strict=True))
    for encoder in (
        TokenBytes(),
        Vocabulary(ngrams=3).knowing(TERMS),
        Vocabulary(sentences=True).knowing(TERMS),
        models.family("charcnn").encoder,
        models.family("vdcnn").encoder,
    ):
        with mock.patch.object(characters, "MAX_LENGTH", 1):
            assert_same_as_whole(replace(encoder, length=length), texts)


@pytest.mark.slow
def test_so_has_a_chinese_text_and_one_for_a_transformer(bert):
    texts = fields(["哈" * count + " it" for count in range(3000, 3004)] + ["It is red. " * 900])
    assert_same_as_whole(Vocabulary(length=9).knowing(TERMS), texts)
    assert_same_as_whole(replace(sentences.read_transformer_tokenizer(bert), length=9), texts)


def test_a_batch_is_bounded_by_rows_and_by_bytes():
    most = normalise.SLICE_BYTES
    sizes = np.array([most // 2, most // 2, 1, 2 * most, *[1] * (normalise.SLICE_ROWS + 1)])
    rows = [batch.stop - batch.start for batch in normalise.batch_bounds(sizes)]
    assert rows == [2, 1, 1, normalise.SLICE_ROWS, 1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("model", ["v3/tfidf", "v5/blend"])
def test_a_hundred_texts_of_a_megabyte_take_little_more_memory_than_their_size(model):
    megabytes = float(subprocess.check_output([sys.executable, "-c", PEAK, STORED / model]))
    assert megabytes < 600
