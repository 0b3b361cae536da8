from collections import Counter

import pyarrow.parquet as pq
import pytest

import textray
from samples import reviews, saved_model, write_csv
from textray.cli import output


@pytest.fixture
def drift(trained, tmp_path):
    def drift(texts, model="reviews"):
        data = write_csv(tmp_path / "a.csv", [[text, "x"] for text in texts])
        return textray.score(model, data, tmp_path / "out").drift

    return drift


def test_rows_like_the_training_rows_show_no_drift_and_match_the_scores(drift, tmp_path):
    texts = ["", *(text for text, _ in reviews(2500, seed=1))]
    found = drift(texts)
    scores = pq.read_table(tmp_path / "out").to_pandas().dropna(subset="prediction")
    assert found.departures == []
    assert found.scored.labels == {k: n / 2500 for k, n in Counter(scores["prediction"]).items()}
    assert found.scored.confidence == pytest.approx(scores["confidence"].mean(), abs=1e-6)
    assert (found.scored.cut, found.scored.unknown, found.training.unknown) == (0, 0, 0)


def test_another_language_and_longer_texts_are_noticed(drift, capfd):
    length = textray.load("reviews").config.encoder.length
    found = drift(["a" * length + "好" * 3 * length] * 150)
    assert (found.scored.cut, found.scored.unknown) == (0.75, 0.75)
    expected = {"more unknown characters", "longer texts", "another mix of labels"}
    assert expected <= set(found.departures)
    output.print_drift(found)
    assert "Check --text" in capfd.readouterr().out


def test_a_model_without_a_baseline_shows_what_was_scored(drift, tmp_path, capfd):
    found = drift(["it is fine"], saved_model(tmp_path / "model"))
    assert (found.training, found.scored.unknown, found.departures) == (None, None, [])
    output.print_drift(found)
    assert "mean confidence" in capfd.readouterr().out
