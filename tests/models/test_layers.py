import torch
from hypothesis import given
from hypothesis import strategies as st

from textray.models.layers import kmax


def test_kmax_keeps_order():
    x = torch.tensor([[[3.0, 9, 1, 8, 2, 0, 7, 10]]])
    assert kmax(x, 4).tolist() == [[[9, 8, 7, 10]]]


@given(st.integers(1, 20), st.integers(0, 30), st.integers(0, 1000))
def test_the_earliest_of_equals_wins(k, spare, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randint(3, (2, 19, k + spare), generator=generator).float().requires_grad_()
    kmax(x, k).sum().backward()
    for values, chosen in zip(x.flatten(0, 1).tolist(), x.grad.flatten(0, 1), strict=True):
        expected = sorted(sorted(range(len(values)), key=lambda i: -values[i])[:k])
        assert chosen.nonzero().flatten().tolist() == expected
