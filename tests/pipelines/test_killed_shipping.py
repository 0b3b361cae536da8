"""A kill while a model is exported or registered leaves one that is whole."""

import itertools
import runpy
from pathlib import Path

import pytest
from mlflow import MlflowClient

import textray
from samples import TINY, config, reviews, saved_model, write_csv
from textray.run.state import StateStore
from textray.storage import paths

STORED = Path(__file__).parents[1] / "stored"
TEXT = "it is superb"


class Killed(BaseException):
    pass


def killed_at(number, job):
    """Run a job, and stop it before this change to its folder. Return whether it got that far."""
    changes = itertools.count()

    def guarded(change, place):
        def guard(*arguments, **options):
            if "_LOCK" not in str(arguments[place]) and next(changes) >= number:
                raise Killed
            return change(*arguments, **options)

        return guard

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "atomically", guarded(paths.atomically, 0))
        patch.setattr(paths, "remove", guarded(paths.remove, 0))
        patch.setattr(Path, "replace", guarded(Path.replace, 1))
        try:
            job()
        except Killed:
            return True
    return False


@pytest.mark.parametrize(
    "root", ["disk", pytest.param("bucket", marks=pytest.mark.slow)], indirect=True
)
def test_an_export_is_the_old_model_or_the_new_at_every_moment(root):
    old, new = STORED / "v5/blend", STORED / "v3/tfidf"
    answers = [textray.predict(model, TEXT) for model in (old, new)]
    met = set()
    for number in itertools.count():
        out = str(root / str(number))
        textray.export(old, out)
        if not killed_at(number, lambda out=out: textray.export(new, out, overwrite=True)):
            break
        met.add(answers.index(textray.predict(out, TEXT)))
        textray.export(new, out, overwrite=True)
        assert paths.names_in(root / str(number)) == {"config.json", "model.safetensors"}
        assert textray.predict(out, TEXT) == answers[1]
    assert met == {0, 1}


def test_a_first_export_ends_well_when_it_is_run_again(tmp_path):
    model = STORED / "v3/tfidf"
    for number in itertools.count():
        out = tmp_path / str(number)
        was_killed = killed_at(number, lambda out=out: textray.export(model, out))
        textray.export(model, out)
        assert paths.names_in(out) == {"config.json", "model.safetensors"}
        if not was_killed:
            break
    assert number > 2


@pytest.mark.slow
def test_an_onnx_export_is_whole_at_every_moment_and_names_damage(tmp_path, monkeypatch):
    from textray.inference import onnx

    def answer():
        model = runpy.run_path(str(out / "predict.py"))["Model"](out)
        return len(model.labels), model.probabilities([TEXT]).shape[1]

    graphs = {}
    build = onnx._graph

    def built_once(model, plain):
        if model.digest not in graphs:
            graphs[model.digest] = build(model, plain)
        return graphs[model.digest]

    monkeypatch.setattr(onnx, "_graph", built_once)
    old = saved_model(tmp_path / "old", config(labels="ab", **TINY))
    new = saved_model(tmp_path / "new", config(labels="abc", **TINY))
    out = tmp_path / "out"
    met = set()
    for number in itertools.count():
        textray.export(old, out, format="onnx", overwrite=True)
        if not killed_at(number, lambda: textray.export(new, out, format="onnx", overwrite=True)):
            break
        met.add(answer())
    assert met == {(2, 2), (3, 3)}
    (out / "model.onnx").write_bytes((out / "model.onnx").read_bytes()[:-1])
    with pytest.raises(ValueError, match="is damaged"):
        answer()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (MlflowClient, "create_registered_model"),
        (MlflowClient, "create_model_version"),
        (MlflowClient, "set_registered_model_alias"),
        (StateStore, "remove"),
    ],
)
def test_a_training_that_is_killed_as_it_registers_ends_with_one_champion(
    owner, method, tmp_path, monkeypatch
):
    def kill(*_, **__):
        raise Killed

    def train():
        return textray.train(data, model="bow", name=method, storage=tmp_path / "storage")

    data = write_csv(tmp_path / "a.csv", reviews(100))
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, kill)
        with pytest.raises(Killed):
            train()
    if method in ("set_registered_model_alias", "remove"):  # it is registered, and may be in use
        monkeypatch.setattr(MlflowClient, "log_artifacts", kill)
    run = train()
    assert (run.version, run.champion) == (1, True)
    assert textray.predict(method, TEXT)[0].prediction == "good"
