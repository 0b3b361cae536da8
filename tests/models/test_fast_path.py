"""The fast path is held to each model's plain `forward`."""

import copy
import weakref
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samples import config, fields, random_ids, reviews, seasoned
from textray import models
from textray.inference.engine import Engine
from textray.models.packed.frames import Kernels
from textray.text.ragged import Ragged

CPU = torch.device("cpu")
CHARCNNS = [("charcnn", {"size": size}) for size in ("small", "large")]
VDCNNS = [
    ("vdcnn", {"depth": depth, "pooling": pooling, "shortcuts": shortcuts})
    for depth, pooling, shortcuts in product(
        (9, 17, 29, 49), ("max", "kmax", "conv"), (False, True)
    )
]


EVERY = CHARCNNS + VDCNNS
# Every depth, and every pooling with and without shortcuts.
COVERING = {
    "charcnn-small",
    "vdcnn-9-max-False",
    "vdcnn-9-kmax-False",
    "vdcnn-9-kmax-True",
    "vdcnn-17-conv-False",
    "vdcnn-29-conv-True",
    "vdcnn-49-max-True",
}


def each(variants, quick=None):
    """Run a test on each variant. If `quick` names some, the others are marked slow."""
    cases = []
    for family, variant in variants:
        name = "-".join(map(str, [family, *variant.values()]))
        marks = [] if quick is None or name in quick else [pytest.mark.slow]
        cases.append(pytest.param(family, variant, id=name, marks=marks))
    return pytest.mark.parametrize(("family", "variant"), cases)


def draw_case(data, family, variant):
    """A slim network of any length, and a batch that may lack long rows altogether."""
    lengths = models.family(family).lengths
    length = data.draw(st.sampled_from([lengths[-1], lengths[0]]) | st.integers(lengths[0], 700))
    rows = st.sampled_from([0, 1, length - 1, length]) | st.integers(0, length)
    seed = data.draw(st.integers(0, 1000))
    ids = random_ids(data.draw(st.lists(rows, min_size=1, max_size=4)), 69, seed)
    # With a handful of channels, whole frames die and tie. The plain kernels' rounding then
    # decides which of them survive a k-max halving.
    width = 0.25 if variant.get("pooling") == "kmax" else 0.0625
    return seasoned(config(family, length, width=width, **variant), seed).double(), ids


def plain(net, ids):
    return net(torch.from_numpy(ids.padded(net.length)))


def awkward_texts(encoder):
    filler = " ".join(text for text, _ in reviews(100))
    texts = ["", "a", filler[:40], filler[: encoder.length], filler]
    return encoder(fields(texts))


@each(EVERY, quick=COVERING)
@settings(max_examples=8)
@given(data=st.data())
def test_scoring_agrees_in_float64_whatever_the_batch(family, variant, data):
    net, ids = draw_case(data, family, variant)
    engine = Engine(family, net, CPU)
    expected = plain(net, ids).softmax(-1).detach().numpy()
    np.testing.assert_allclose(engine.probabilities(ids), expected, rtol=0, atol=1e-9)
    alone = [engine.probabilities(ids.take(np.array([i])))[0] for i in range(len(ids))]
    np.testing.assert_allclose(alone, expected, rtol=0, atol=1e-9)


@each(EVERY)
def test_scoring_agrees_on_empty_tiny_full_and_overlong_texts(family, variant):
    model = config(family, models.family(family).encoder.length, width=0.0625, **variant)
    net, ids = seasoned(model).double(), awkward_texts(model.encoder)
    assert ids.lengths.tolist() == [0, 1, 40, net.length, net.length]
    expected = plain(net, ids).softmax(-1).detach().numpy()
    np.testing.assert_allclose(Engine(family, net, CPU).probabilities(ids), expected, 0, 1e-9)


@each(EVERY, quick=COVERING)
def test_scoring_agrees_in_float32_whatever_the_batch(family, variant):
    length = 2 * models.family(family).lengths[0]
    net = seasoned(config(family, length, width=0.125, **variant))
    lengths = [0, 1, length, *np.random.default_rng(0).integers(0, length, 197)]
    ids, engine = random_ids(lengths, 69), Engine(family, net, CPU)
    with torch.no_grad():
        expected = plain(net, ids).softmax(-1).numpy()
    assert expected.std(axis=0).max() > 0.01
    other_batches = [engine.probabilities(ids.take(rows)) for rows in np.split(np.arange(200), 8)]
    for found in (engine.probabilities(ids), np.concatenate(other_batches)):
        agreeing = np.abs(found - expected).max(axis=1) <= 1e-4
        assert agreeing.mean() >= (0.99 if family == "vdcnn" else 1)


@pytest.mark.slow
@each([*CHARCNNS, VDCNNS[0]])
def test_scoring_agrees_at_the_papers_full_size(family, variant):
    model = config(family, models.family(family).encoder.length, **variant)
    net, ids = seasoned(model), awkward_texts(model.encoder)
    with torch.no_grad():
        expected = plain(net, ids).softmax(-1).numpy()
    np.testing.assert_allclose(Engine(family, net, CPU).probabilities(ids), expected, 0, 1e-4)


def test_an_engine_frees_its_copy_of_the_weights_at_once():
    """Training makes one for each validation."""
    engine = Engine("vdcnn", seasoned(config(width=0.0625)), CPU)
    engine.probabilities(random_ids([9], 69))
    kernels = weakref.ref(engine.fast.kernels)
    del engine
    assert kernels() is None


@each(EVERY, quick=COVERING)
@settings(max_examples=5)
@given(data=st.data())
def test_training_gives_the_same_logits_gradients_and_statistics(family, variant, data):
    net, ids = draw_case(data, family, variant)
    # Batch norm over nothing but padding divides rounding errors by a variance of almost 0.
    ids = Ragged.concatenate([ids, random_ids([40], 69)])
    twin = copy.deepcopy(net.train())
    logits = []
    for forward in (
        lambda: plain(net, ids),
        lambda: models.family(family).fast(twin, Kernels())(ids),
    ):
        torch.manual_seed(0)  # the same dropout
        logits.append(forward())
        logits[-1].logsumexp(-1).mean().backward()

    torch.testing.assert_close(*logits, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(twin.state_dict(), net.state_dict(), rtol=1e-9, atol=1e-9)
    fast, slow = (torch.cat([p.grad.flatten() for p in n.parameters()]) for n in (twin, net))
    assert (fast - slow).abs().max() <= 1e-9 * max(1, slow.abs().max())
