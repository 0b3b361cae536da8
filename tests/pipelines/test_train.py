import re
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import textray
from samples import CUES, TINY, TINY_VDCNN, interrupt_at, logged, reviews, write_csv
from textray import TextrayError, console
from textray.cluster.failures import WorkerDied
from textray.inference import onednn
from textray.tracking import registry, store
from textray.training.step import TrainStep


def test_a_model_learns_from_a_file_sorted_by_label(trained):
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
    assert run.data.tags["workers"] == "1"
    assert len(curve) == 4
    assert max(point.value for point in curve) == trained.validation.accuracy
    assert run.data.metrics["test_accuracy"] == trained.test.accuracy
    assert run.data.metrics["train_loss"] > 0
    assert not list((home / "checkpoints").glob(trained.run_id))


def test_evaluate_repeats_the_test_result(trained, corpus):
    found, expected = textray.evaluate(trained.model, corpus / "test.csv"), trained.test
    assert (found.classes, found.confusion) == (expected.classes, expected.confusion)
    assert (found.thresholds, found.overlap) == (expected.thresholds, expected.overlap)
    assert (found.log_loss, found.ece) == pytest.approx((expected.log_loss, expected.ece), abs=1e-4)


def test_the_stored_temperature_is_what_validation_reported(trained, corpus, tmp_path):
    textray.prepare(corpus / "train.csv", tmp_path / "prepared")
    _, model = registry.fetch(trained.model)
    replace(model, temperature=1).write(tmp_path / "raw")
    tempered, raw = (
        textray.evaluate(m, tmp_path / "prepared") for m in (trained.model, tmp_path / "raw")
    )
    assert tempered.log_loss == pytest.approx(trained.validation.log_loss, abs=1e-4)
    assert tempered.log_loss != pytest.approx(raw.log_loss, rel=0.01)
    assert tempered.confusion == raw.confusion


def test_evaluate_finds_the_rows_that_were_trained_on(trained, corpus):
    assert trained.test.overlap.rows == trained.validation.overlap.rows == 0
    overlap = textray.evaluate(trained.model, corpus / "train.csv").overlap
    assert (overlap.rows, overlap.checked) == (1200 - trained.validation.rows, 1200)
    assert overlap.accuracy_without == pytest.approx(trained.validation.accuracy)


@pytest.mark.parametrize("quoting", [False, True])
def test_the_logged_report_names_mistakes_and_quotes_them_only_if_asked(corpus, tmp_path, quoting):
    test = write_csv(tmp_path / "held.csv", [*reviews(7, seed=3), ("superb zzsecret", "bad")])
    run = textray.train(
        corpus / "train.csv",
        test=test,
        model="bayes",
        name=f"quoting-{quoting}",
        quote_texts=quoting,
    )
    (artifacts := tmp_path / "logged").mkdir()
    with store.client() as client:
        client.download_artifacts(run.run_id, "", str(artifacts))
    assert "held.csv</td><td>7</td>" in (artifacts / "report.html").read_text()
    leaks = [f.name for f in artifacts.rglob("*") if f.is_file() and b"zzsecret" in f.read_bytes()]
    assert leaks == ["report.html"] * quoting


@pytest.mark.parametrize("name", ["test.csv", "report", "pages/good/1.html"])
def test_a_report_never_replaces_data(trained, file, name):
    pages = file("superb", "pages/good/1.html").parents[1]
    with pytest.raises(TextrayError, match="--report"):
        textray.evaluate(trained.model, pages, report=pages.parent / name)


ENDLESS = {"model": "bow", "epochs": 1, "epoch_steps": 10**6, "patience": 10**6, "budget": "100s"}


def test_a_budget_ends_a_familys_training_with_its_rate_lowered(corpus, fake_time):
    fake_time.tick = 0.25
    with console.stderr.capture() as said:
        run = textray.train(corpus / "train.csv", name="limited", validate_every=50, **ENDLESS)
    assert "The budget had room for" in said.get()
    assert run.validation.accuracy > 0.9
    rates = [rate for _, rate in logged(run.run_id, "lr")]
    assert rates[-1] < max(rates) / 100
    assert 70 < fake_time.now < 100


@pytest.mark.parametrize("error", [WorkerDied, KeyboardInterrupt], ids=["retry", "resume"])
def test_under_a_budget_a_restart_neither_raises_the_rate_nor_gets_new_time(
    corpus, fake_time, monkeypatch, error
):
    fake_time.tick = 0.25
    options = {"name": f"restarted-{error.__name__}", "validate_every": 10, **ENDLESS}
    rates, learn = {}, TrainStep.learn

    def noting_the_rate(self, pieces, step, lr):
        rates[step] = lr
        return learn(self, pieces, step, lr)

    monkeypatch.setattr(TrainStep, "learn", noting_the_rate)
    interrupt_at(monkeypatch, 240, error)
    if error is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            textray.train(corpus / "train.csv", **options)
    textray.train(corpus / "train.csv", **options)

    falling = [rates[step] for step in range(200, len(rates))]
    assert falling == sorted(falling, reverse=True)
    assert rates[240] > 0.9 * rates[239]
    assert 250 < len(rates) < 330  # 79 seconds have room for 316 steps


@pytest.mark.parametrize("error", [WorkerDied, MemoryError, ConnectionResetError])
def test_a_machines_fault_is_retried_and_each_checkpoint_gives_the_retries_back(
    corpus, monkeypatch, error
):
    options = {"model": "bow", "epochs": 3, "epoch_steps": 4, "retries": 1, "fresh": True}
    for step in 2, 6:
        interrupt_at(monkeypatch, step, error)
    with console.stderr.capture() as said:
        textray.train(corpus / "test.csv", name="retried", **options)
    assert re.findall(r"from step (\d+): retry 1 of 1", said.get()) == ["0", "4"]

    interrupt_at(monkeypatch, 2, error, times=2)
    with pytest.raises(error):
        textray.train(corpus / "test.csv", name="retried", **options)


@pytest.mark.parametrize("error", [KeyError("a bug"), TextrayError("a mistake")])
def test_a_bug_or_a_mistake_in_a_worker_is_raised_as_it_is_and_not_retried(
    corpus, monkeypatch, error
):
    interrupt_at(monkeypatch, 2, error)  # a second try would get through
    with pytest.raises(type(error)) as raised:
        textray.train(corpus / "test.csv", model="bow", name="faulty", fresh=True)
    assert raised.value.args == error.args
    assert "training/loop.py" in raised.value.__notes__[0]


def test_a_run_that_diverges_says_what_to_try_and_is_not_resumed(corpus, tmp_path):
    options = {"model": "charcnn", "recipe": "paper", "lr": 1e9, "epoch_steps": 20, **TINY}
    with pytest.raises(TextrayError, match=r"diverged.*--set lr=0\.001"):
        textray.train(corpus / "test.csv", storage=tmp_path, batch_size=16, **options)
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.skipif(not onednn.has_int8(), reason="int8 needs an x86 CPU")
def test_a_model_records_what_int8_costs_it(trained, corpus, tmp_path, monkeypatch):
    textray.prepare(corpus / "train.csv", prepared := tmp_path / "prepared")
    model = trained.model
    recorded = registry.fetch(model)[1].int8
    exact, rough = (textray.evaluate(model, prepared, precision=p) for p in ("fp32", "int8"))
    assert (recorded.fp32_accuracy, recorded.accuracy) == (exact.accuracy, rough.accuracy)
    assert trained.int8_accuracy == rough.accuracy > 0.9
    assert rough.log_loss != exact.log_loss

    with console.stderr.capture() as said:
        textray.score(model, corpus / "test.csv", out := tmp_path / "out", precision="int8")
    assert f"Validation accuracy in int8: {rough.accuracy:.2%}" in said.get()
    with pytest.raises(TextrayError, match="int8 runs on CPUs"):
        textray.score(model, prepared, out, precision="int8", device="gpu", overwrite=True)
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    with pytest.raises(TextrayError, match="only on x86"):
        textray.score(model, prepared, out, precision="int8", overwrite=True)
    assert (out / "_SUCCESS").exists()


def test_evaluate_counts_duplicates_and_unknown_labels(trained, tmp_path):
    rows = [("it is superb", "GOOD")] * 3 + [("it is superb", "new"), ("", "good")]
    found = textray.evaluate(trained.model, write_csv(tmp_path / "a.csv", rows))
    assert (found.rows, found.accuracy) == (4, 0.75)
    assert (found.unknown_labels, found.rejected) == (["new"], {"no text": 1})


def test_charcnn_trains_on_a_prepared_corpus_in_another_script(tmp_path):
    cyrillic = {ord("a") + i: 0x430 + i for i in range(26)}
    rows = [(text.translate(cyrillic), label) for text, label in reviews(1000)]
    textray.prepare(write_csv(tmp_path / "a.csv", rows), tmp_path / "russian")

    with console.stderr.capture() as said:
        run = textray.train(tmp_path / "russian", model="charcnn", epochs=8, set=TINY)
    assert "The paper's alphabet does not cover this text" in said.get()
    assert run.validation.accuracy > 0.9
    assert textray.evaluate("russian", tmp_path / "russian").confusion == run.validation.confusion


def test_a_pinyin_model_learns_from_hanzi_and_scores_them(tmp_path):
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


def test_a_thesaurus_teaches_words_that_the_corpus_lacks(corpus, file):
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
