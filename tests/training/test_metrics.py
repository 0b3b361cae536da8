import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from textray.training.metrics import MetricSums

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
