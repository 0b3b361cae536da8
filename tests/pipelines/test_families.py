"""Every family on the one path, with real MLflow and files."""

import json
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import textray
from samples import CUES, WORDS, fields, reviews, slim, write_csv
from textray import TextrayError
from textray import cluster as backends
from textray.cluster.local import Local
from textray.config import parse
from textray.corpus.prepared import Prepared
from textray.inference import network
from textray.jobs import TrainJob
from textray.models import FAMILIES, base
from textray.models.families import Family, RaceEntry
from textray.run import features
from textray.text.token_bytes import TokenBytes
from textray.vectors import files

SETTINGS = {
    "vdcnn": {"width": 0.125, "epochs": 4},
    "charcnn": {"width": 0.125, "epochs": 8},
    "crnn": {"width": 0.25, "epochs": 6},
    "tfidf": {"head": "svm"},
    "centroids": {"dimensions": 16},
    "kimcnn": {"channels": "multichannel", "dimensions": 16, "epochs": 3},
    "dcnn": {"dimensions": 16, "epochs": 3},
    "lstm": {"width": 0.06, "dimensions": 16, "epochs": 5},
    "han": {"width": 0.3, "dimensions": 16, "epochs": 5},
    "doccnn": {"dimensions": 16, "epochs": 6},
}
ODD = ["superb", "qqq zzz", "\N{SNOWMAN}", "it is awful. " * 50]


@pytest.fixture(scope="module")
def prepared(corpus, tmp_path_factory):
    textray.prepare(corpus / "train.csv", folder := tmp_path_factory.mktemp("all") / "prepared")
    return folder


ROWS = reviews(40, seed=5)
TEXTS = [*(text for text, _ in ROWS), *ODD]
PREDICT = """
import json, sys, textray
texts, models = json.load(sys.stdin)
print(json.dumps([[p.probabilities for p in textray.predict(m, texts)] for m in models]))
"""


@pytest.fixture(scope="module")
def each_family(prepared, bert):
    """Each family's training, and its probabilities in a process that has trained nothing."""
    jobs = {family: {"model": family, **SETTINGS.get(family, {})} for family in FAMILIES}
    jobs["pretrained"] = {"model": "doccnn", "sentences": bert, "epochs": 10}
    runs = {key: textray.train(prepared, name=f"family-{key}", **job) for key, job in jobs.items()}
    question = json.dumps([TEXTS, [run.model for run in runs.values()]])
    answer = subprocess.check_output([sys.executable, "-c", PREDICT], input=question, text=True)
    return {key: (runs[key], fresh) for key, fresh in zip(runs, json.loads(answer), strict=True)}


@pytest.mark.parametrize("family", [*FAMILIES, "pretrained"])
def test_a_family_trains_loads_in_a_fresh_process_and_scores(family, each_family, tmp_path):
    run, fresh = each_family[family]
    assert run.validation.accuracy > 0.9
    right = [max(p, key=p.get) == label for p, (_, label) in zip(fresh, ROWS, strict=False)]
    assert np.mean(right) > 0.85

    texts = TEXTS
    textray.score(
        run.model,
        write_csv(tmp_path / "a.csv", [[t] for t in texts[::-1]], ["text"]),
        tmp_path / "out",
    )
    scored = pq.read_table(tmp_path / "out")["probabilities"].to_pylist()[::-1]
    classifier = textray.load(run.model)
    for text, there, in_a_part in zip(texts, fresh, scored, strict=False):
        alone = pytest.approx(classifier.predict(text)[0].probabilities, abs=1e-4)
        assert there == alone
        assert in_a_part == alone
    assert classifier.probabilities(fields([""])).sum() == pytest.approx(1)


@pytest.mark.parametrize("family", [*FAMILIES, "pretrained"])
def test_a_word_that_decides_a_label_is_its_strongest_explanation(family, each_family):
    """A model may give one class to every text without a cue. That class's cues decide nothing."""
    classifier = textray.load(each_family[family][0].model)
    cues = {word for words in CUES.values() for word in words}
    found = []
    for text, _ in ROWS:
        [whole] = classifier.explain(text)
        [without_cue] = classifier.predict(" ".join(w for w in text.split() if w not in cues))
        if without_cue.prediction != whole.prediction:
            strongest = max(whole.spans, key=lambda span: span.weight)
            found.append(bool(cues & set(strongest.text.split())))
    assert len(found) >= 15
    assert np.mean(found) > 0.9


def test_a_file_of_vectors_brings_phrases_and_words_that_training_lacks(prepared, tmp_path):
    terms = [*WORDS, "Splendid", "Red_Box", "not a token"]
    matrix = np.random.default_rng(0).normal(size=(len(terms), 10))
    matrix[terms.index("Splendid")] = matrix[terms.index("superb")]
    files.write(path := tmp_path / "v.txt", files.Vectors(terms, matrix))
    run = textray.train(
        prepared, name="static", model="kimcnn", channels="static", vectors=path, epochs=5
    )

    path.unlink()
    classifier = textray.load(run.model)
    assert len(classifier.config.encoder(fields(["a red box"])).values) == 2
    new, known = classifier.predict(["it is splendid", "it is superb"])
    assert (new.prediction, new.probabilities) == ("good", pytest.approx(known.probabilities))

    again = textray.train(prepared, name="warm", from_=run.model, epochs=1, epoch_steps=1, lr=1e-6)
    assert again.validation.confusion == run.validation.confusion


def test_no_word_of_the_validation_or_test_rows_enters_a_vocabulary(tmp_path):
    rows = [(f"{text} only{i} only{i}", label) for i, (text, label) in enumerate(reviews(200))]
    test = write_csv(tmp_path / "test.csv", [("tested tested", "good")])
    textray.prepare(write_csv(tmp_path / "a.csv", rows), tmp_path / "p", test=test)
    corpus = Prepared.open(tmp_path / "p")
    encoder = features.fit_encoder(parse(TrainJob, {"data": "p", "model": "bow"}), corpus, Local())
    own = {
        word
        for [text] in corpus.sample_texts(200).to_pylist()
        for word in text.split()
        if "only" in word
    }
    terms = ["tested", *(f"only{i}" for i in range(200))]
    assert {term for term in terms if encoder.ids_of([term]) != encoder.unknown} == own
    assert len(own) == corpus.manifest.splits["train"] < 200


def test_one_search_spans_families_and_their_vectors(prepared, tmp_path):
    stories = tmp_path / "stories.txt"
    stories.write_text("\n".join(f"{a}. {b}." for (a, _), (b, _) in pairwise(reviews(300))))
    textray.embed(stories, tmp_path / "thoughts", method="skipthought", dimensions=8)
    space = {"model": ["tfidf", "doccnn"], "ngrams": [1, 2]}
    search = textray.tune(
        prepared, name="across", space=space, sentences=tmp_path / "thoughts", epochs=2, grace=1
    )
    sizes = {
        tuple(trial.params.values()): trial.parameters for trial in search.trials if trial.has_model
    }
    assert sizes.keys() == {("tfidf", 1), ("tfidf", 2), ("doccnn",)}
    assert sizes["tfidf", 1] < sizes["tfidf", 2]
    assert search.validation.accuracy > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "han", "vectors": "absent.txt"}, "No such file of vectors"),
        ({"model": "lstm", "vectors": __file__}, "holds no word vectors"),
        ({"model": "doccnn", "sentences": __file__}, "is no skip-thought encoder"),
        ({"model": "doccnn", "sentences": "thoughts.st"}, "is no file or folder"),
        ({"model": "doccnn", "sentences": Path(__file__).parent}, "nor a transformer"),
        ({"model": "kimcnn", "recipe": "paper"}, "For kimcnn, leave it out"),
    ],
)
def test_a_mistake_is_refused_before_any_work(settings, message, corpus, monkeypatch):
    monkeypatch.delattr(backends, "open_backend")  # which all work needs
    with pytest.raises(TextrayError, match=message):
        textray.train(corpus, **settings)


@dataclass(frozen=True)
class CountsSettings(base.ModelSettings):
    scale: float = base.within(0.1, 10, 1.0)

    @property
    def training_defaults(self):
        return base.TrainingDefaults(lr=0.3, most_epochs=4, noise=0)


class ByteCounts(base.Network):
    """A family that textray has never heard of: a linear layer on the counts of a text's bytes."""

    def __init__(self, settings, encoder, classes):
        super().__init__()
        self.scale = settings.scale
        self.layer = torch.nn.Linear(256, classes)

    def forward(self, ids):
        counts = np.zeros((len(ids), 256), np.float32)
        np.add.at(counts, (ids.rows, ids.values), self.scale)
        return self.layer(torch.from_numpy(counts))


def test_a_new_family_needs_one_row_to_train_race_tune_and_score(corpus, monkeypatch, tmp_path):
    space, race = {"scale": [0.5, 1.0]}, RaceEntry(1, 0.01)
    row = Family(CountsSettings, ByteCounts, space, TokenBytes(), prefers_gpu=False, race=race)
    monkeypatch.setitem(FAMILIES, "counts", row)
    data = corpus / "train.csv"

    run = textray.train(data, model="counts", name="new", scale=0.5)
    assert run.validation.accuracy > 0.9
    assert textray.score(run.model, corpus / "test.csv", tmp_path).rows == 101
    search = textray.tune(data, model="counts", name="new", epochs=1)
    assert sorted(trial.params["scale"] for trial in search.trials) == [0.5, 1]
    race = textray.train(corpus / "test.csv", name="new", epochs=1).race
    assert "counts" in [each.model for each in race.leaderboard]


def test_a_table_past_the_limit_is_refused():
    labels = list(map(str, range(9)))
    with pytest.raises(TextrayError, match="Lower vocabulary, buckets"):
        network.count_parameters(slim("ngram", labels, buckets=2**26))
