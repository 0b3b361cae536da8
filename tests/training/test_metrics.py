import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as reference

from textray.training.metrics import MetricSums, fit_temperatures

LABELS = ["a", "b", "c"]


@given(st.integers(1, 60), st.integers(0, 60), st.integers(0, 1000))
def test_metrics_equal_scikit_learns_however_the_rows_are_split(rows, cut, seed):
    rng = np.random.default_rng(seed)
    probabilities, truth = rng.dirichlet([1, 1, 1], rows), rng.choice(LABELS, rows).tolist()
    predicted = [LABELS[i] for i in probabilities.argmax(axis=1)]
    parts = [
        MetricSums.of(probabilities[s], truth[s], LABELS) for s in (slice(cut), slice(cut, None))
    ]
    found = sum(parts, MetricSums()).metrics(LABELS)

    assert found.rows == rows
    assert found.accuracy == pytest.approx(reference.accuracy_score(truth, predicted))
    assert found.macro_f1 == pytest.approx(reference.f1_score(truth, predicted, average="macro"))
    assert found.log_loss == pytest.approx(reference.log_loss(truth, probabilities, labels=LABELS))
    assert found.confusion == reference.confusion_matrix(truth, predicted, labels=LABELS).tolist()


def test_calibration_error_weighs_each_bin_by_its_rows():
    probabilities = np.array([[0.9, 0.1]] * 2 + [[0.35, 0.65]])
    found = MetricSums.of(probabilities, ["a", "b", "b"], ["a", "b"]).metrics(["a", "b"])
    assert found.ece == pytest.approx(2 / 3 * (0.9 - 0.5) + 1 / 3 * (1 - 0.65))
    assert (found.classes["a"].precision, found.classes["b"].recall) == (0.5, 0.5)


def test_a_label_that_the_model_lacks_is_an_error_and_is_named():
    found = MetricSums.of(np.array([[0.2, 0.8]] * 2), ["b", "z"], ["a", "b"]).metrics(["a", "b"])
    assert (found.accuracy, found.unknown_labels) == (0.5, ["z"])
    assert found.confusion == [[0, 0, 0], [0, 1, 0], [0, 1, 0]]


def drawn(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("true", [0.3, 1, 6])
@pytest.mark.parametrize("classes", [2, 30])
def test_fitting_finds_the_temperature_that_drew_the_labels(true, classes):
    rng = np.random.default_rng(0)
    honest = rng.normal(scale=2, size=(20_000, classes))
    assert fit_temperatures([honest * true], drawn(honest, rng)) == [pytest.approx(true, rel=0.05)]


def test_a_blend_heeds_each_member_as_far_as_it_knows():
    rng = np.random.default_rng(0)
    one, other, noise = rng.normal(size=(3, 20_000, 3))
    *found, useless = fit_temperatures([one, other, noise], drawn(2 * one + other / 2, rng))
    assert found == pytest.approx([0.5, 2], rel=0.1)
    assert useless > 20


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.tile([1.0, 0.0], (18, 1))
    [fitted] = fit_temperatures([logits], np.zeros(18, int))
    assert softmax(logits[0] / fitted)[0] == pytest.approx(19 / 20, abs=0.002)
