"""Which run a `train` command goes on with."""

import pytest

import textray
from samples import TINY_VDCNN, reviews, write_csv
from textray import TextrayError, console
from textray.config import parse
from textray.jobs import TrainJob
from textray.run import fit
from textray.run.state import command_key
from textray.tracking import store


class Interrupted(Exception):
    pass


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    """Run the command up to its first step, and give the id of its MLflow run and what it said."""

    def stop(run, spec):
        raise Interrupted(run.tracker.id)

    def train(data, **options):
        with monkeypatch.context() as patch, console.stderr.capture() as said:
            patch.setattr(fit, "fit_with_retries", stop)
            with pytest.raises(Interrupted) as raised:
                textray.train(data, storage=tmp_path / "storage", **TINY_VDCNN | options)
        return str(raised.value), said.get()

    return train


def test_changed_files_and_fresh_never_resume(interrupted, tmp_path):
    data = write_csv(tmp_path / "a.csv", reviews(200))
    first, _ = interrupted(data)
    assert interrupted(data, device="cpu")[0] == first
    second, said = interrupted(data, fresh=True)
    assert f"Not resuming the unfinished run {first}: --fresh" in said

    data.write_text(data.read_text().replace("the", "The"))
    third, said = interrupted(data)
    assert f"Not resuming the unfinished run {second}: {data} has changed" in said
    assert len({first, second, third}) == 3


def test_a_corpus_that_was_prepared_again_does_not_resume(interrupted, tmp_path):
    runs = []
    for seed in range(2):
        data = write_csv(tmp_path / "a.csv", reviews(200, seed))
        textray.prepare(data, tmp_path / "corpus", overwrite=True)
        runs.append(interrupted(tmp_path / "corpus")[0])
    assert runs[0] != runs[1]


def test_a_run_that_the_store_has_lost_goes_on_in_a_new_one(interrupted, corpus):
    first, _ = interrupted(corpus / "test.csv")
    with store.client() as client:
        client.delete_run(first)
        second, said = interrupted(corpus / "test.csv")
        assert client.get_run(second).data.params["width"] == "0.125"
    assert f"Resuming run {first}" in said
    assert second != first


def test_only_what_decides_the_model_makes_a_command_another(corpus, monkeypatch):
    def key(**options):
        return command_key(
            parse(
                TrainJob, {"data": corpus / "train.csv", "model": "vdcnn", "name": "n", **options}
            )
        )

    monkeypatch.chdir(corpus)
    alike = [{"workers": 3}, {"device": "cpu"}, {"retries": 0}, {"data": "train.csv"}, {"depth": 9}]
    alike += [{"budget": "1h"}, {"quote_texts": True}]
    assert {key(**options) for options in alike} == {key()}
    others = [{"seed": 1}, {"lr": 0.1}, {"depth": 17}, {"model": "charcnn"}, {"label": "x"}]
    others += [{"from": "old"}, {"test": "test.csv"}, {"length": 64}, {"min_length": 3}, {}]
    assert len({key(**options) for options in others}) == len(others)


def test_a_warm_start_begins_where_its_model_ended_and_meets_the_champion(trained, corpus):
    """One tiny step, so all that it knows is inherited."""
    settings = {"from_": "reviews", "name": "reviews", "epochs": 1, "epoch_steps": 1, "lr": 1e-9}
    with pytest.raises(TextrayError, match=r"reviews is a vdcnn with width 0\.125, not 0\.5"):
        textray.train(corpus / "train.csv", model="vdcnn", width=0.5, **settings)
    again = textray.train(corpus / "train.csv", **settings)
    assert again.validation.accuracy > 0.9
    assert (again.champion, again.rival.model) == (False, trained.model)
    assert again.rival.validation.confusion == trained.validation.confusion
