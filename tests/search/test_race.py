"""Who runs in a race, and who wins it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from textray.config import parse
from textray.jobs import TrainJob
from textray.models import FAMILIES
from textray.search.candidates import CorpusStats, choose_candidates
from textray.search.selection import HeldOutLogits, leaderboard
from textray.text import words

SMALL = CorpusStats(rows=4500, validation_rows=500, length=200, has_words=True)
LABELS = np.random.default_rng(0).integers(0, 3, 4000)


def entered(stats, all_rows=None, on_gpu=False, began_on_gpu=None, **options):
    job = parse(TrainJob, {"data": "a.csv", **options})
    candidates, reasons = choose_candidates(
        job, stats, all_rows or stats.rows, on_gpu, began_on_gpu
    )
    assert sorted([*(each.family for each in candidates), *reasons]) == sorted(FAMILIES)
    return {each.family: each.job for each in candidates}


def answers(skill, speed, seed):
    noise = np.random.default_rng(seed).normal(size=(len(LABELS), 3))
    return HeldOutLogits(skill * np.eye(3)[LABELS] + noise, speed, cost=1 / speed)


def judged(weights=(1, 1, 1), blending=True, **field):
    return leaderboard(field, LABELS, np.array(weights, float), blending)


def test_the_corpus_and_the_hardware_choose_the_candidates_and_the_cheapest_is_first():
    assert list(entered(SMALL)) == ["bayes", "ngram", "kimcnn", "han"]
    assert list(entered(replace(SMALL, rows=600))) == ["bayes", "ngram"]
    assert list(entered(replace(SMALL, has_words=False))) == ["bayes", "ngram", "vdcnn", "crnn"]
    assert entered(SMALL, 10**6)["vdcnn"].model_settings.width == 0.25
    assert entered(SMALL, 10**6, on_gpu=True)["vdcnn"].model_settings.width == 1


def test_a_race_that_resumes_on_other_hardware_keeps_its_candidates_settings():
    for on_gpu in True, False:
        assert entered(SMALL, 10**6, not on_gpu, began_on_gpu=on_gpu) == entered(
            SMALL, 10**6, on_gpu
        )


def test_no_candidate_needs_a_download_and_a_rate_reaches_only_networks():
    jobs = entered(SMALL, 10**6, on_gpu=True, lr=1e-4, epochs=3)
    specs = [job.model_settings.vocabulary_spec for job in jobs.values()]
    assert not any(spec and spec.source for spec in specs)
    assert (jobs["ngram"].training.lr, jobs["han"].training.lr) == (None, 1e-4)
    assert {job.training.epochs for job in jobs.values()} == {3}


@pytest.mark.parametrize(("rows", "folds"), [(5, 0), (600, 5), (9000, 2), (17_000, 1), (18_000, 0)])
def test_a_small_corpus_gets_folds(rows, folds):
    assert replace(SMALL, rows=rows, validation_rows=rows // 9).folds == folds


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("it is superb", True),
        ("这部电影非常好看我很喜欢它的故事和演员的表演", True),
        ("ภาพยนตร์เรื่องนี้สนุกมากและนักแสดงเก่ง", False),
    ],
)
def test_which_scripts_have_words(text, found):
    assert words.are_found(pa.array([text], pa.large_string())) == found


def test_of_two_that_tie_the_faster_wins():
    slow = answers(2, speed=10, seed=1)
    noise = np.random.default_rng(2).normal(0, 0.08, slow.logits.shape)
    fast = HeldOutLogits(slow.logits + noise, 1000, cost=0.001)
    for field in (
        {"a": slow, "b": fast},
        {"a": replace(slow, logits=fast.logits), "b": replace(fast, logits=slow.logits)},
    ):
        winner, other = judged(**field)
        assert (winner.model, other.ties) == ("b", True)
        assert winner.accuracy != other.accuracy


def test_a_clear_lead_beats_speed():
    winner, other = judged(blending=False, slow=answers(2, 10, 1), fast=answers(1.7, 1000, 2))
    assert (winner.model, other.ties) == ("slow", False)


def test_models_that_err_apart_are_blended_and_a_useless_one_is_not():
    winner, *others = judged(a=answers(2, 100, 1), b=answers(1.6, 100, 2), c=answers(0, 100, 3))
    assert (winner.model, winner.rows_per_second) == ("a+b", 50)
    assert [each.model for each in others] == ["a", "b", "c"]


def test_class_weights_choose_the_model_that_heeds_them():
    plain = answers(1.5, 100, 1)
    field = {"plain": plain, "leaning": replace(plain, logits=plain.logits + np.array([0, 0, 1.5]))}
    assert judged(blending=False, **field)[0].model == "plain"
    assert judged((1, 1, 10), blending=False, **field)[0].model == "leaning"
