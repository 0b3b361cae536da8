import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from samples import random_ids


def as_lists(ids):
    return ids.to_arrow().to_pylist()


@given(st.lists(st.integers(0, 9) | st.integers(0, 900), min_size=1, max_size=6), st.data())
def test_taking_and_slicing_rows_of_any_length_is_as_on_a_list(lengths, data):
    ids, row = random_ids(lengths, 69), st.integers(0, len(lengths) - 1)
    rows = data.draw(st.lists(row, max_size=5))
    assert as_lists(ids.take(np.array(rows, int))) == [as_lists(ids)[i] for i in rows]
    start, end = sorted([data.draw(row), data.draw(row) + 1])
    assert as_lists(ids.slice(start, end)) == as_lists(ids)[start:end]
