"""Damage to a model or a checkpoint is named, and the way out works."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import textray
from samples import cli, interrupt_at, reviews, write_csv
from textray import TextrayError, console
from textray.config import parse
from textray.jobs import TuneJob
from textray.search.tuning import search_key
from textray.tracking import pyfunc

STORED = Path(__file__).parents[1] / "stored"


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def cut_header(path):
    path.write_bytes(path.read_bytes()[:30])


def empty(path):
    path.write_bytes(b"")


def fill_with_nan(path):
    path.write_bytes(path.read_bytes()[:-40] + b"\xff" * 40)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)


def swap_for_another_models(path):
    shutil.copy(STORED / "v3/bow/model.safetensors", path)


def overflow(path):
    tensors = safetensors.numpy.load(path.read_bytes())
    path.write_bytes(safetensors.numpy.save({k: np.full_like(v, 3e38) for k, v in tensors.items()}))


VISIBLE = [truncate, cut_header, empty, fill_with_nan, swap_for_another_models, overflow]


@pytest.mark.parametrize("damage", [*VISIBLE, flip_a_bit])
def test_any_damage_to_a_new_models_weights_is_named(damage, tmp_path):
    textray.export(STORED / "v3/tfidf", tmp_path)
    damage(tmp_path / "model.safetensors")
    for load in textray.load, pyfunc._load_pyfunc:
        with pytest.raises(TextrayError, match=r"is damaged: model\.safetensors.*Restore"):
            load(tmp_path)
    textray.export(STORED / "v3/tfidf", tmp_path)
    assert textray.predict(tmp_path, "superb") == textray.predict(STORED / "v3/tfidf", "superb")


@pytest.mark.parametrize("damage", VISIBLE)
def test_damage_to_an_old_model_gives_no_label(damage, tmp_path):
    model = shutil.copytree(STORED / "v3/tfidf", tmp_path / "model")
    damage(model / "model.safetensors")
    with pytest.raises(TextrayError, match=r"is damaged.*Restore"):
        textray.predict(model, "it is superb")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "seen.safetensors"])
def test_each_truncated_file_of_an_old_blend_is_named(name, tmp_path):
    model = shutil.copytree(STORED / "v5/blend", tmp_path / "model")
    truncate(model / name)
    with pytest.raises(TextrayError, match=f"is damaged: {name}"):
        textray.load(model)


def test_a_model_whose_answers_are_not_numbers_writes_no_scores(tmp_path):
    model = shutil.copytree(STORED / "v3/tfidf", tmp_path / "model")
    overflow(model / "model.safetensors")
    with pytest.raises(TextrayError):
        textray.score(model, write_csv(tmp_path / "a.csv", reviews(5)), tmp_path / "out")
    assert not [*tmp_path.glob("out/*.parquet"), *tmp_path.glob("out/_SUCCESS")]


@pytest.mark.slow
def test_the_command_names_a_damaged_registered_model(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTRAY_HOME", str(tmp_path / "home"))
    textray.train(write_csv(tmp_path / "a.csv", reviews(100)), model="bow", name="m")
    [weights] = tmp_path.rglob("model.safetensors")
    fill_with_nan(weights)
    result = cli("predict", "m", "superb")
    assert result.returncode != 0
    assert "The model models:/m/1 is damaged" in " ".join(result.stderr.split())
    assert "Traceback" not in result.stderr


def interrupted(verb, tmp_path, step, family=None, **settings):
    """Interrupt a job. Return a function that runs it again, and gives its result and words."""
    data = write_csv(tmp_path / "a.csv", reviews(200))
    settings |= {"storage": tmp_path / "storage", "name": "damaged"}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, step, family=family)
        verb(data, **settings)

    def again():
        with console.stderr.capture() as said:
            result = verb(data, **settings)
        return result, " ".join(said.get().split())

    return again


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("state.safetensors", truncate),
        pytest.param("state.safetensors", cut_header, marks=pytest.mark.slow),
        pytest.param("state.safetensors", flip_a_bit, marks=pytest.mark.slow),
        pytest.param("run.json", truncate, marks=pytest.mark.slow),
    ],
)
def test_the_same_command_trains_anew_after_damage_to_its_checkpoint(name, damage, tmp_path):
    again = interrupted(textray.train, tmp_path, 6, model="bow", epochs=2, epoch_steps=4)
    [path] = tmp_path.rglob(name)
    damage(path)
    run, said = again()
    assert "is damaged" in said
    assert "retry" not in said
    assert run.validation.accuracy > 0.9


@pytest.mark.slow
def test_a_search_keeps_its_other_trials_when_one_checkpoint_is_damaged(tmp_path):
    storage = shutil.copytree(STORED / "v1/search", tmp_path / "s")
    settings = {"name": "resumed", "width": 0.015625, "epochs": 2, "epoch_steps": 4, "grace": 0.5}
    settings |= {"data": STORED / "v2/prepared"}
    settings["space"] = {"lr": "1e-3..1e-2", "pooling": ["max", "conv"]}
    key = search_key(parse(TuneJob, settings))
    (storage / "unfinished/key").rename(storage / "unfinished" / key)
    [running] = storage.glob("checkpoints/*/2/state.safetensors")
    truncate(running)

    search = textray.tune(storage=storage, trials=2, **settings)
    ended, redone = sorted(search.trials, key=lambda trial: trial.number)
    assert ended.validation_log_loss == 0.6968236381989176
    assert (redone.params["lr"], redone.status, redone.steps) == (0.00604, "finished", 8)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.safetensors", "answers.safetensors"])
def test_a_race_ends_well_after_damage_to_a_finished_candidate(name, tmp_path):
    again = interrupted(textray.train, tmp_path, 1, family="ngram")
    [path] = tmp_path.glob(f"storage/checkpoints/*/bayes/{name}")
    flip_a_bit(path)
    run, said = again()
    assert "is damaged" in said
    assert {"bayes", "ngram"} <= {row.model for row in run.race.leaderboard}
