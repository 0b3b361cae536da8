import hashlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields
from textray import TextrayError
from textray.corpus import hashes, partition, rejects
from textray.text.normalise import join


def test_the_hash_that_splits_is_fixed_for_good():
    assert hashes.of(fields(["A"], ["b  C"])).tolist() == [
        [17118649555525116095, 17763202914146278698]
    ]


@given(st.lists(st.text("aé \t\n\v\f\r\x1c\x85\xa0", max_size=12), max_size=6))
def test_the_hash_is_that_of_the_words(texts):
    rows = fields(texts, texts[::-1])
    words = (b" ".join(text.encode().split()) for text in join(rows).to_pylist())
    digests = b"".join(hashlib.blake2b(text, digest_size=16).digest() for text in words)
    assert hashes.of(rows).tobytes() == digests


@given(st.lists(st.tuples(*[st.integers(0, 50)] * 2), min_size=1, max_size=9), st.integers(1, 200))
def test_quotas_add_up_and_ask_no_shard_for_more_than_it_has(available, wanted):
    available = np.array(available)
    quotas = partition.apportion(available, wanted)
    assert quotas.sum(axis=0).tolist() == available.sum(axis=0).clip(max=wanted).tolist()
    assert ((quotas >= 0) & (quotas <= available)).all()


@pytest.mark.parametrize(
    ("reason", "most"), [("no label", 999), ("a misplaced quote", 100), ("3 stars", 1000)]
)
def test_each_kind_of_reject_has_its_limit(reason, most):
    def stops(rejected):
        try:
            rejects.check_rejects("a.csv", 1000 - rejected, Counter({reason: rejected}), 0.1)
        except TextrayError:
            return True
        return False

    assert [n for n in range(1001) if not stops(n)] == list(range(most + 1))
