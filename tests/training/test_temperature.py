import numpy as np
import pytest
from scipy.special import softmax

from textray.training import metrics


def drawn(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("true", [0.3, 1, 6])
@pytest.mark.parametrize("classes", [2, 30])
def test_it_finds_the_temperature_that_drew_the_labels(true, classes):
    rng = np.random.default_rng(0)
    honest = rng.normal(scale=2, size=(20_000, classes))
    assert metrics.fit_temperatures([honest * true], drawn(honest, rng)) == [
        pytest.approx(true, rel=0.05)
    ]


def test_a_blend_heeds_each_member_as_far_as_it_knows():
    rng = np.random.default_rng(0)
    one, other, noise = rng.normal(size=(3, 20_000, 3))
    *found, useless = metrics.fit_temperatures([one, other, noise], drawn(2 * one + other / 2, rng))
    assert found == pytest.approx([0.5, 2], rel=0.1)
    assert useless > 20


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.tile([1.0, 0.0], (18, 1))
    [fitted] = metrics.fit_temperatures([logits], np.zeros(18, int))
    assert softmax(logits[0] / fitted)[0] == pytest.approx(19 / 20, abs=0.002)
