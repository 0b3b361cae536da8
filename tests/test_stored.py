"""What an earlier release stored must still open. The files in stored/ are never regenerated."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import safetensors.torch

import textray
from samples import fields, register_folder, reviews
from textray import console
from textray.config import parse
from textray.corpus import chunks
from textray.corpus.prepared import Prepared, read_shard
from textray.inference.config import StoredModel
from textray.jobs import TrainJob, TuneJob
from textray.models.doccnn import SkipThought
from textray.models.packed.frames import HAS_ONEDNN
from textray.run.state import command_key
from textray.search.tuning import search_key
from textray.tracking import store
from textray.training.step import TrainStep
from textray.vectors import sentences

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "model",
    [
        "v1/charcnn",
        "v1/vdcnn",
        "v2/pinyin",
        *sorted(f"v3/{each.parent.name}" for each in STORED.glob("v3/*/config.json")),
        "v4/charcnn",
        "v4/vdcnn",
        "v5/blend",
    ],
)
def test_a_stored_model_gives_the_probabilities_that_it_gave(model):
    recorded = json.loads((STORED / model / "probabilities.json").read_text())
    predictions = textray.load(STORED / model, "cpu").predict(list(recorded))
    for prediction, expected in zip(predictions, recorded.values(), strict=True):
        assert prediction.probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.skipif(not HAS_ONEDNN, reason="int8 needs an x86 CPU")
@pytest.mark.parametrize("model", ["v4/charcnn", "v4/vdcnn"])
def test_a_stored_calibration_gives_the_probabilities_that_it_gave(model):
    recorded = json.loads((STORED / model / "int8.json").read_text())
    predictions = textray.load(STORED / model, "cpu", "int8").predict(list(recorded))
    for prediction, expected in zip(predictions, recorded.values(), strict=True):
        assert prediction.probabilities == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("version", "task"), [("v1", "full"), ("v2", "polarity")])
def test_a_stored_corpus_opens_whole(version, task):
    corpus = Prepared.open(STORED / version / "prepared")
    assert corpus.manifest.origin.task == task
    for split, rows in corpus.manifest.splits.items():
        assert sum(len(read_shard(shard)) for shard in corpus.shards(split)) == rows > 0
    [chunk] = chunks.read(*corpus.held_out())
    assert len(chunk.usable) == corpus.manifest.splits["test"]
    assert set(chunk.counts("label")) == set(corpus.manifest.labels)


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_stored_scores_stay_as_they_are_and_take_new_files(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / version / "scored", tmp_path / "scored"))
    model = STORED / "v1/vdcnn"
    if version == "v1":  # it knows its model by name alone
        model = register_folder(model, "stored").uri
    before = pq.read_table("out")
    assert textray.score(model, "in", "out").new_rows == 0

    Path("in/0.csv").write_text("id,text\n5,one more\n")
    result = textray.score(model, "in", "out")
    assert (result.rows, result.new_rows, result.rejected) == (5, 1, {"no text": 1})
    assert pq.read_table("out")[:4].equals(before)
    Path("in/b.csv").write_text("id,text\n4,MIDDLING ITEM\n")
    with pytest.raises(textray.TextrayError, match=r"in/b\.csv has changed"):
        textray.score(model, "in", "out")


def test_a_stored_checkpoint_resumes(tmp_path):

    def key(data):
        return command_key(parse(TrainJob, {"data": data, **settings}))

    settings = {
        "model": "vdcnn",
        "name": "resumed",
        "width": 0.03125,
        "epochs": 2,
        "epoch_steps": 4,
    }
    assert key("s3://bucket/prepared") == "f11952806aef50ec"
    storage, data = shutil.copytree(STORED / "v1/storage", tmp_path / "s"), STORED / "v2/prepared"
    (storage / "unfinished/key").rename(storage / "unfinished" / key(data))
    run = textray.train(data, storage=storage, **settings)
    with store.client() as client:
        curves = (
            client.get_metric_history(run.run_id, k) for k in ("train_loss", "validation_ece")
        )
        trained, validated = ([point.step for point in curve] for curve in curves)
    assert (min(trained) > 4, sorted(validated)) == (True, [4, 8])


def test_a_stored_search_resumes(tmp_path):

    def key(data):
        return search_key(parse(TuneJob, {"data": data, **settings}))

    settings = {"name": "resumed", "width": 0.015625, "epochs": 2, "epoch_steps": 4, "grace": 0.5}
    settings["space"] = {"lr": "1e-3..1e-2", "pooling": ["max", "conv"]}
    assert key("s3://bucket/prepared") == "0377fd64ab53d8be"
    storage, data = shutil.copytree(STORED / "v1/search", tmp_path / "s"), STORED / "v2/prepared"
    (storage / "unfinished/key").rename(storage / "unfinished" / key(data))
    search = textray.tune(data, storage=storage, trials=3, **settings)
    ended, running, new = sorted(search.trials, key=lambda trial: trial.number)
    assert (ended.params["lr"], ended.validation_log_loss) == (0.00351, 0.6968236381989176)
    assert (running.params["lr"], running.status, running.steps) == (0.00604, "finished", 8)
    assert new.has_model


def test_a_stored_ngram_run_and_bow_search_resume(tmp_path):

    def stored(name, key):
        storage = shutil.copytree(STORED / "v2" / name, tmp_path / name)
        (storage / "unfinished/key").rename(storage / "unfinished" / key)
        return storage

    common = {"data": STORED / "v2/prepared", "name": "resumed", "epochs": 2, "epoch_steps": 4}
    run = common | {"model": "ngram", "buckets": 256}
    search = common | {"model": "bow", "space": {"lr": [1, 2]}}
    with console.stderr.capture() as said:
        textray.train(**run, storage=stored("storage", command_key(parse(TrainJob, run))))
        tuned = textray.tune(**search, storage=stored("search", search_key(parse(TuneJob, search))))
    assert "at step 4 of 8" in said.get()
    assert "Trials that ended: 1" in said.get()
    assert [trial.has_model for trial in tuned.trials] == [True, True]


def test_a_stored_skip_thought_encoder_opens_whole():
    path = STORED / "v1/skipthought.safetensors"
    vocabulary = sentences.read_skipthought_vocabulary(path)
    encoder = SkipThought(vocabulary)
    encoder.load_state_dict(safetensors.torch.load_file(path))
    split, _ = encoder.split(vocabulary(fields(["It is red. It is superb."])))
    assert encoder(split).unique(dim=0).shape == (2, 4)


def test_a_stored_blend_has_its_baseline_and_knows_its_training_rows():
    model = StoredModel.read(STORED / "v5/blend")
    assert (model.family, model.baseline.profile.unknown) == ("ngram+kimcnn", 0)
    _, found = model.seen.look_up(fields([text for text, _ in reviews(200)]))
    assert found.sum() == 200 - model.baseline.profile.rows


def test_a_stored_race_resumes(tmp_path):

    settings = {"data": STORED / "v2/prepared", "name": "resumed", "budget": 1}
    storage = shutil.copytree(STORED / "v2/race", tmp_path / "s")
    key = command_key(parse(TrainJob, settings))
    (storage / "unfinished/key").rename(storage / "unfinished" / key)
    with console.stderr.capture() as said:
        run = textray.train(**settings, storage=storage)
    assert "Finished: bayes" in said.get()
    assert {"bayes", "ngram"} <= {each.model for each in run.race.leaderboard}


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """Run a job on a stored folder. It gives the result, and each step's number and rate."""

    def run(folder, **settings):
        def noting(trainer, pieces, step, lr):
            steps.append((type(trainer.network).__name__, step, lr))
            return learn(trainer, pieces, step, lr)

        settings |= {"data": STORED / "v2/prepared", "name": "resumed"}
        storage = shutil.copytree(STORED / folder, tmp_path / "s")
        key = command_key(parse(TrainJob, settings))
        (storage / "unfinished/key").rename(storage / "unfinished" / key)
        steps, learn = [], TrainStep.learn
        monkeypatch.setattr(TrainStep, "learn", noting)
        return textray.train(**settings, storage=storage), steps

    return run


def test_a_stored_run_keeps_its_time_and_its_rate(resume, fake_time):
    """It had spent 35 of its 100 seconds, and 38% of its training's, on 30 of its 5,000 steps."""
    fake_time.tick = 1
    settings = {"model": "ngram", "buckets": 256, "epochs": 500, "epoch_steps": 10, "patience": 500}
    _, steps = resume("v3/storage", budget=100, **settings)
    assert steps[0] == ("NGram", 30, pytest.approx(1.45, abs=0.01))  # by its step it would be 0.12
    assert 35 < len(steps) < 45


def test_a_stored_race_goes_on_with_the_candidate_that_was_running(resume):
    run, steps = resume("v3/race")
    assert ({network for network, *_ in steps}, steps[0][1]) == ({"NGram"}, 2)
    assert {"bayes", "ngram"} <= {each.model for each in run.race.leaderboard}
