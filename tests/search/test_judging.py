"""Which trials are stopped, which one wins, and how sure that is."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from textray.search.trials import Trial, falls_behind, leader, rung_score, rung_steps, within_noise
from textray.training.metrics import MetricSums, interval


def at(number, *merits, **fields):
    return Trial(number, {}, "", rungs=list(merits), **fields)


@given(st.floats(0.01, 1), st.integers(1, 10**6))
def test_no_trial_is_judged_in_its_grace_period_or_at_its_end(grace, steps):
    assert all(grace * steps <= rung < steps for rung in rung_steps(grace, steps))


def test_rungs_double():
    assert [rung_steps(grace, 100) for grace in (0.1, 0.25, 1)] == [[10, 20, 40, 80], [25, 50], []]


def test_a_trial_goes_on_in_the_best_third_of_those_before_it():
    earlier = [at(i, merit) for i, merit in enumerate([0.4, 0.5, 0.6, 0.7, 0.8])]
    assert [falls_behind(at(9, merit), earlier) for merit in (0.69, 0.7)] == [True, False]
    first_so_far = at(9, 0.7, 0.1)
    assert not falls_behind(first_so_far, [*earlier, first_so_far])


def test_a_slow_starter_is_not_beaten_by_a_luckier_guess():
    def marked(right):
        pairs = Counter({("a", "a"): right, ("a", "b"): 60 - right, ("b", "a"): 40})
        return rung_score(MetricSums(pairs).metrics("ab"), np.ones(2))

    perfect = MetricSums(Counter({("a", "a"): 60, ("b", "b"): 40})).metrics("ab")
    assert marked(10) == marked(60) < rung_score(perfect, np.ones(2)) == 1


def test_a_trial_is_not_held_to_a_shorter_or_a_broken_one():
    assert falls_behind(at(1, 0.1), [at(2, 0.9)])
    for other in {"rows_planned": 10}, {"status": "diverged"}, {"status": "failed"}:
        assert not falls_behind(at(1, 0.1), [at(2, 0.9, **other)])


def test_only_a_trial_that_ended_soundly_wins_and_log_loss_breaks_ties():
    unfit = [at(i, status=s, merit=1) for i, s in enumerate(["running", "failed", "diverged"])]
    sound = at(5, status="finished", merit=0.5, validation_log_loss=0.7)
    surer = replace(sound, number=6, validation_log_loss=0.6)
    assert (leader(unfit), leader([*unfit, sound, surer])) == (None, surer)


@given(st.integers(1, 20_000), st.floats(0, 1))
def test_the_interval_is_scipys(rows, share):
    right = round(share * rows)
    expected = binomtest(right, rows).proportion_ci(method="wilson")
    assert interval(right / rows, rows) == pytest.approx(list(expected), abs=1e-4)


def test_three_points_are_noise_on_500_rows_and_not_on_20_000():
    def pair(rows):
        return [
            at(0, validation_accuracy=a, validation_interval=interval(a, rows)) for a in (0.8, 0.77)
        ]

    assert (within_noise(*pair(500)), within_noise(*pair(20_000))) == (True, False)
