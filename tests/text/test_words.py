from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields
from textray.text import vocabulary, words
from textray.text.token_bytes import Hashed, TokenBytes
from textray.text.vocabulary import SENTENCE_END, UNKNOWN, Vocabulary

ROWS = st.lists(
    st.lists(st.sampled_from(["a", "b", "ab", "é", "किताब"]), max_size=7), min_size=1, max_size=5
)


def listed(rows):
    return pa.array(rows, pa.large_list(pa.large_string()))


def unragged(ids):
    return [row.tolist() for row in np.split(ids.values, ids.offsets[1:-1])][: len(ids)]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("फिल्म बहुत अच्छी है।", "फिल्म बहुत अच्छी है ।"),
        ("क्\u200dष", "क्\u200dष"),
        ("我们在北京看电影iPhone", "我们 在 北京 看 电影 iphone"),
        ("It's great, isn\u2019t it?!", "it 's great , is n't it ? !"),
        ("it 's not , is n't", "it 's not , is n't"),
        ("snake_case\u00a0l'été\n3.5", "snake _ case l ' été 3 . 5"),
        ("", ""),
    ],
)
def test_words_clitics_and_symbols_are_tokens_in_any_script(text, tokens):
    assert Vocabulary().terms_of(fields([text])).to_pylist() == [tokens.split()]


def test_a_stop_a_field_or_a_line_break_ends_a_sentence():
    texts = fields(["A title", ""], ['It cost 3.5! "Why?" No.<BR /><br>ठीक है।好。很好', "..."])
    assert words.sentences(texts).to_pylist() == [
        ["A title", "It cost 3.5!", '"Why?"', "No.", "ठीक है।", "好。", "很好"],
        ["..."],
    ]


@given(ROWS, st.integers(1, 5))
def test_ngrams_are_every_run_within_a_row(rows, longest):
    sizes = range(1, longest + 1)
    runs = [
        [" ".join(r[i : i + n]) for i in range(len(r)) for n in sizes if i + n <= len(r)]
        for r in rows
    ]
    assert words.ngrams(listed(rows), longest).to_pylist() == runs


@given(ROWS)
def test_phrases_are_joined_from_the_left_and_within_a_row(rows):
    phrases = ["a_a", "a_b", "b_a"]

    def joined(row):
        taken = 1 + ("_".join(row[:2]) in phrases)
        return ["_".join(row[:taken]), *joined(row[taken:])] if row else []

    found = words.with_phrases(listed(rows), lambda pairs: np.isin(pairs.to_pylist(), phrases))
    assert found.to_pylist() == list(map(joined, rows))


def test_a_vocabulary_gives_phrases_unknowns_and_sentence_ends():
    encoder = Vocabulary(sentences=True).knowing(["new", "new_york", "."])
    ids = encoder(fields(["New York. New zzz", "", "new"]))
    assert unragged(ids) == [[4, 5, SENTENCE_END, 3, UNKNOWN, SENTENCE_END], [], [3, SENTENCE_END]]
    sentences, documents = ids.split(SENTENCE_END, longest=64)
    assert (unragged(sentences), documents.tolist()) == ([[4, 5], [3, UNKNOWN], [3]], [0, 2, 2, 3])
    assert unragged(ids.cut(4).split(SENTENCE_END, longest=1)[0]) == [[4], [5], [3], [3]]


@given(ROWS, st.integers(1, 12))
def test_a_shorter_length_gives_the_start_of_a_longer_ones_ids(rows, length):
    texts = fields([" ".join(row) for row in rows])
    for encoder in TokenBytes(), Vocabulary(ngrams=3).knowing(["a", "a b"]):
        expected = [row[:length] for row in unragged(encoder(texts))]
        assert unragged(replace(encoder, length=length)(texts)) == expected


@given(ROWS)
def test_equal_ngrams_and_no_others_share_a_hash(rows):
    hashed = Hashed(TokenBytes()(fields([" ".join(row) for row in rows])))
    rows = [["<s>", *(row or [""]), "</s>"] for row in rows]
    numbers, spellings = hashed.character_ngrams(range(2, 5), 2**32)
    found = [*hashed.word_ngrams(range(1, 3), 2**32).values, *spellings.take(numbers.values).values]
    meant = [
        tuple(r[i : i + n]) for r in rows for i in range(len(r)) for n in (1, 2) if i + n <= len(r)
    ]
    padded = [f" {word} " for row in rows for word in row]
    meant += [
        w[i : i + n] for w in padded for i in range(len(w)) for n in (2, 3, 4) if i + n <= len(w)
    ]
    assert len(set(zip(meant, found, strict=True))) == len(set(meant)) == len(set(found))


def test_counts_are_exact_within_their_capacity_and_keep_the_commonest_past_it():
    terms = np.random.default_rng(0).zipf(1.3, 50_000).astype(str).reshape(50, -1)
    parts = [vocabulary.count_terms(pa.array(row, pa.large_string())) for row in terms]
    truth = Counter(terms.flatten().tolist())

    def as_dict(table):
        return dict(zip(*table.to_pydict().values(), strict=True))

    assert as_dict(vocabulary.total_counts(parts, len(truth))) == truth
    assert len(bounded := vocabulary.total_counts(parts, 300)) == 300 < len(truth)
    assert as_dict(vocabulary.commonest_terms(bounded, 10)) == dict(truth.most_common(10))
