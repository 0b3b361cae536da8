"""Temperature scaling (Guo et al., 2017), for one model or for the members of a blend at once."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

COLDEST, HOTTEST = 0.01, 100
MOST_LOGITS = 2**21  # of each model; plenty for one number


def fit(logits: Sequence[np.ndarray], labels: np.ndarray) -> list[float]:
    """The temperatures at which the sum of some models' logits best explains held-out labels.

    The labels are doubted by about one row's worth, as by Platt (1999). Otherwise a few rows that
    are all right would make any model certain.
    """
    classes = logits[0].shape[1]
    rows = min(len(labels), MOST_LOGITS // classes)
    logits, labels = [each[:rows] for each in logits], labels[:rows]
    doubt = 2 / (rows + 2)

    def loss(scales: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(blend(logits, 1 / scales), axis=1)
        errors = np.exp(logs) - doubt / classes
        errors[np.arange(rows), labels] -= 1 - doubt
        value = -(1 - doubt) * logs[np.arange(rows), labels].mean() - doubt * logs.mean()
        return value, np.array([np.vdot(errors, each) for each in logits]) / rows

    start, bounds = np.full(len(logits), 1 / len(logits)), (1 / HOTTEST, 1 / COLDEST)
    return (1 / minimize(loss, start, jac=True, bounds=[bounds] * len(logits)).x).tolist()


def blend(logits: Sequence[np.ndarray], temperatures: Sequence[float] | np.ndarray) -> np.ndarray:
    terms = (each / np.float64(t) for each, t in zip(logits, temperatures, strict=True))
    return sum(terms, np.zeros(logits[0].shape))
