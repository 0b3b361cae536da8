import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields
from textray.corpus import hashes
from textray.corpus.hashes import TrainingHashes
from textray.report.evaluation import MISTAKES, EvaluationSums

LABELS = ["a", "b", "c"]


def records(texts, truth):
    positions = {"source": ["f.csv"] * len(texts), "row": range(len(texts))}
    return pa.record_batch({**positions, "fields": fields(texts), "label": truth})


@given(st.integers(1, 90), st.integers(0, 90), st.integers(0, 1000))
def test_an_evaluation_equals_a_direct_count_however_the_rows_are_split(rows, cut, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.4] * 3, rows)
    truth = rng.choice([*LABELS, "new"], rows)
    texts = [f"{i:x>{length}}" for i, length in enumerate(rng.integers(2, 200, rows))]
    trained = TrainingHashes.of(hashes.of(fields(["other", *texts[::3]]))[:, 0])
    whole = records(texts, truth)
    parts = (
        EvaluationSums.of(whole[s], probabilities[s], LABELS, trained)
        for s in (slice(cut, None), slice(cut))
    )
    sums = sum(parts, EvaluationSums())
    found = sums.evaluation(LABELS)
    confidence = probabilities.max(axis=1)
    right = np.array(LABELS)[probabilities.argmax(axis=1)] == truth
    lengths = np.char.str_len(texts)

    for each in found.thresholds:
        kept = confidence >= each.confidence
        assert (each.coverage, each.precision) == pytest.approx((kept.mean(), right[kept].mean()))
    for bands, values in (found.lengths, lengths), (found.reliability, confidence):
        assert sum(band.rows for band in bands) == rows
        for band in bands:
            within = (band.low <= values) & (values < band.high)
            assert (band.rows, band.accuracy) == (within.sum(), pytest.approx(right[within].mean()))
    gaps = (band.rows * abs(band.accuracy - band.confidence) for band in found.reliability)
    assert sum(gaps) / rows == pytest.approx(found.ece)
    worst = sorted(np.flatnonzero(~right), key=lambda row: -confidence[row])[:MISTAKES]
    assert [mistake.row for mistake in sums.mistakes] == worst
    assert (found.overlap.rows, found.overlap.checked) == (len(texts[::3]), rows)


def test_of_a_large_corpus_a_sample_is_checked_and_never_wrongly(monkeypatch):
    monkeypatch.setattr(hashes, "MOST_HASHES", 50)
    texts = fields([f"Text  {i}" for i in range(1000)])
    first, second = (
        TrainingHashes.of(hashes.of(part)[:, 0]) for part in (texts[:200], texts[200:500])
    )
    checked, found = (first | second).look_up(fields([f"text {i}" for i in range(1000)]))
    assert found.sum() == 50 < checked.sum() < 200
    assert (found == (checked & (np.arange(1000) < 500))).all()
