from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import textray
from samples import CUES, TINY, TINY_VDCNN, reviews, write_csv
from textray import TextrayError, console
from textray.tracking import registry, store


def test_two_workers_learn_from_a_file_sorted_by_label(trained):
    assert trained.validation.accuracy > 0.9
    assert trained.test.accuracy > 0.9
    assert trained.test.rows == 101
    assert (trained.model, trained.champion) == ("models:/reviews/1", True)


def test_the_run_has_settings_curves_fingerprint_and_results(trained, home):
    with store.client() as client:
        run = client.get_run(trained.run_id)
        curve = client.get_metric_history(trained.run_id, "validation_accuracy")
    assert run.info.status == "FINISHED"
    assert {"model": "vdcnn", "depth": "9", "epochs": "4"}.items() <= run.data.params.items()
    assert int(run.data.params["validation_rows"]) == trained.validation.rows
    assert len(run.data.params["data_fingerprint"]) == 64
    assert run.data.tags["workers"] == "2"
    assert len(curve) == 4
    assert max(point.value for point in curve) == trained.validation.accuracy
    assert run.data.metrics["test_accuracy"] == trained.test.accuracy
    assert run.data.metrics["train_loss"] > 0
    assert not list((home / "checkpoints").glob(trained.run_id))


def test_evaluate_repeats_the_test_result_on_any_worker_count(trained, corpus):
    found, expected = textray.evaluate("reviews", corpus / "test.csv", workers=2), trained.test
    assert (found.classes, found.confusion) == (expected.classes, expected.confusion)
    assert (found.thresholds, found.overlap) == (expected.thresholds, expected.overlap)
    assert (found.log_loss, found.ece) == pytest.approx((expected.log_loss, expected.ece), abs=1e-4)


def test_the_stored_temperature_is_what_validation_reported(trained, corpus, tmp_path):
    textray.prepare(corpus / "train.csv", tmp_path / "prepared")
    _, model = registry.fetch(trained.model)
    replace(model, temperature=1).write(tmp_path / "raw")
    tempered, raw = (
        textray.evaluate(m, tmp_path / "prepared") for m in ("reviews", tmp_path / "raw")
    )
    assert tempered.log_loss == pytest.approx(trained.validation.log_loss, abs=1e-4)
    assert tempered.log_loss != pytest.approx(raw.log_loss, rel=0.01)
    assert tempered.confusion == raw.confusion


def test_evaluate_finds_the_rows_that_were_trained_on(trained, corpus):
    assert trained.test.overlap.rows == trained.validation.overlap.rows == 0
    overlap = textray.evaluate("reviews", corpus / "train.csv").overlap
    assert (overlap.rows, overlap.checked) == (1200 - trained.validation.rows, 1200)
    assert overlap.accuracy_without == pytest.approx(trained.validation.accuracy)


@pytest.mark.parametrize("quoting", [False, True])
def test_the_logged_report_names_mistakes_and_quotes_them_only_if_asked(
    without_ray, corpus, tmp_path, quoting
):
    test = write_csv(tmp_path / "held.csv", [*reviews(7, seed=3), ("superb zzsecret", "bad")])
    run = textray.train(
        corpus / "train.csv",
        test=test,
        model="bayes",
        name=f"quoting-{quoting}",
        quote_texts=quoting,
    )
    (logged := tmp_path / "logged").mkdir()
    with store.client() as client:
        client.download_artifacts(run.run_id, "", str(logged))
    assert "held.csv</td><td>7</td>" in (logged / "report.html").read_text()
    leaks = [f.name for f in logged.rglob("*") if f.is_file() and b"zzsecret" in f.read_bytes()]
    assert leaks == ["report.html"] * quoting


@pytest.mark.parametrize("name", ["test.csv", "report", "pages/good/1.html"])
def test_a_report_never_replaces_data(trained, file, name):
    pages = file("superb", "pages/good/1.html").parents[1]
    with pytest.raises(TextrayError, match="--report"):
        textray.evaluate("reviews", pages, report=pages.parent / name)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_budget_ends_a_familys_training_with_its_rate_lowered(cluster, corpus, workers):
    settings = {
        "name": f"limited-{workers}",
        "epochs": 10**6,
        "validate_every": 10**6,
        "epoch_steps": 10**3,
    }
    with console.stderr.capture() as said:
        run = textray.train(
            corpus / "train.csv",
            model="bow",
            budget="12s",
            workers=workers,
            **settings | {"patience": 10**6},
        )
    assert "The budget had room for" in said.get()
    assert run.validation.accuracy > 0.9
    with store.client() as client:
        rates = sorted((p.step, p.value) for p in client.get_metric_history(run.run_id, "lr"))
    assert rates[-1][1] < max(rate for _, rate in rates) / 100


def test_evaluate_counts_duplicates_and_unknown_labels(trained, tmp_path):
    rows = [("it is superb", "GOOD")] * 3 + [("it is superb", "new"), ("", "good")]
    found = textray.evaluate("reviews", write_csv(tmp_path / "a.csv", rows))
    assert (found.rows, found.accuracy) == (4, 0.75)
    assert (found.unknown_labels, found.rejected) == (["new"], {"no text": 1})


def test_charcnn_trains_on_a_prepared_corpus_in_another_script(cluster, tmp_path):
    cyrillic = {ord("a") + i: 0x430 + i for i in range(26)}
    rows = [(text.translate(cyrillic), label) for text, label in reviews(1000)]
    textray.prepare(write_csv(tmp_path / "a.csv", rows), tmp_path / "russian")

    with console.stderr.capture() as said:
        run = textray.train(tmp_path / "russian", model="charcnn", epochs=8, set=TINY)
    assert "The paper's alphabet does not cover this text" in said.get()
    assert run.validation.accuracy > 0.9
    assert textray.evaluate("russian", tmp_path / "russian").confusion == run.validation.confusion


def test_a_pinyin_model_learns_from_hanzi_and_scores_them(cluster, tmp_path):
    hanzi = {
        "awful": "糟糕",
        "broken": "损坏",
        "useless": "没用",
        "superb": "出色",
        "lovely": "可爱",
    }
    rows = [
        (" ".join(hanzi.get(w, w) for w in text.split()), label) for text, label in reviews(1000)
    ]
    path = write_csv(tmp_path / "chinese.csv", [*rows, ("", "good")])
    run = textray.train(path, encoder="pinyin", epochs=4, set=TINY_VDCNN)

    written, spelt = textray.predict("chinese", ["it is 出色", "it is chu1 se4"])
    assert written.prediction == "good"
    assert written.probabilities == pytest.approx(spelt.probabilities, abs=1e-6)
    with store.client() as client:
        rejects = client.download_artifacts(run.run_id, "rejects.parquet", str(tmp_path))
    assert pq.read_table(rejects).to_pylist() == [
        {"source": str(path), "row": 1000, "error": "no text"}
    ]


def test_a_thesaurus_teaches_words_that_the_corpus_lacks(cluster, corpus, file):
    entries = "".join(f"{word}|1\n(adj)|zzqq\n" for word in CUES["bad"])
    entries += "".join(f"{word}|1\n(adj)|jjxx\n" for word in CUES["good"])
    thesaurus = str(file(f"UTF-8\n{entries}", "th.dat"))
    textray.train(
        corpus / "train.csv", name="varied", thesaurus=thesaurus, epochs=4, set=TINY_VDCNN
    )
    found = textray.predict("varied", ["it is zzqq 1.5", "it is jjxx 1.5"])
    assert [(p.prediction, p.confidence > 0.8) for p in found] == [("bad", True), ("good", True)]


def test_an_impossible_worker_count_fails_before_any_work(cluster, corpus):
    with pytest.raises(TextrayError, match="--workers 9999 needs"):
        textray.train(corpus / "train.csv", name="impossible", workers=9999)
    assert "impossible" not in [version.name for version in registry.versions()]
