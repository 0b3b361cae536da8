"""`--model auto`, with real Ray and MLflow."""

import random
from dataclasses import replace

import pytest

import textray
from samples import FILLER, reviews, write_csv
from textray import TextrayError, console
from textray.cli import output as shown
from textray.pipelines.race import course, director
from textray.pipelines.train import fitting
from textray.search import lineup
from textray.tracking import registry, store


class Interrupted(Exception):
    pass


def interrupt(*_, **__):
    raise Interrupted


def children(run_id):
    with store.client() as client:
        experiment = client.get_run(run_id).info.experiment_id
        found = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{run_id}'")
    return sorted((run.info.run_name, run.info.status) for run in found)


@pytest.fixture
def linear(cluster, monkeypatch):
    """No budget has time for a network."""
    monkeypatch.setattr(director, "SET_UP_SECONDS", 10**4)


def test_by_default_the_families_race_on_folds_and_a_tie_goes_to_the_fastest(
    cluster, corpus, capfd
):
    with console.stderr.capture() as said:
        run = textray.train(corpus / "train.csv", test=corpus / "test.csv", name="raced", epochs=2)
    race, families = run.race, ["bayes", "han", "kimcnn", "ngram"]
    assert "with a --budget of 0:05:00" in said.get()
    assert (race.folds, race.held_out_rows, race.sample) == (5, 1200, None)
    assert sorted(each.model for each in race.leaderboard if "+" not in each.model) == families
    tied = [each for each in race.leaderboard if each.ties]
    assert run.family == max(tied, key=lambda each: each.rows_per_second).model
    assert run.test.accuracy > 0.95
    assert children(run.run_id) == [(family, "FINISHED") for family in families]

    shown.training(run)
    assert "Skipped crnn, vdcnn: character networks seldom win" in capfd.readouterr().out


def test_a_blend_is_stored_whole_and_goes_on_as_its_first_member(linear, corpus, monkeypatch):
    temperatures, judge = {"ngram": 0.5, "bayes": 4.0}, course.verdict.standings
    monkeypatch.setattr(
        course.verdict,
        "standings",
        lambda *a, **k: [replace(judge(*a, **k)[0], temperatures=temperatures)],
    )
    run = textray.train(corpus / "train.csv", name="blended", epochs=1)
    members = registry.fetch("blended")[1].members
    assert {member.config.family: member.temperature for member in members} == temperatures
    assert (run.family, run.validation.accuracy > 0.95) == ("ngram+bayes", True)
    assert "it needs about" in run.race.skipped["kimcnn"]
    assert textray.train(corpus / "train.csv", name="blended", from_="blended").family == "ngram"


def test_on_a_huge_corpus_the_winner_of_a_sample_trains_on_all_and_resumes(
    linear, corpus, monkeypatch
):
    monkeypatch.setattr(lineup, "LEAST_SAMPLE", 6000)
    monkeypatch.setattr(lineup, "CHARACTERS_A_SECOND", 1)
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(fitting, "fit", interrupt)
        textray.train(corpus / "train.csv", name="huge")
    with console.stderr.capture() as said:
        run = textray.train(corpus / "train.csv", name="huge")
    assert "Resuming race" in said.get()
    assert "Resuming run" in said.get()
    assert "held-out rows, after" not in said.get()
    assert run.race.sample < 300
    assert len(registry.fetch("huge")[1].seen.places) == 1200 - run.validation.rows


def test_an_interrupted_race_repeats_no_entry_that_finished(linear, corpus, monkeypatch, tmp_path):
    options = {"name": "again", "workers": 1, "epochs": 1, "storage": tmp_path}
    start = director.Director._start
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(
            director.Director, "_start", lambda d, n, e: interrupt() if n else start(d, n, e)
        )
        textray.train(corpus / "train.csv", **options)
    run = textray.train(corpus / "train.csv", **options)
    assert children(run.run_id) == [("bayes", "FINISHED"), ("ngram", "FINISHED")]
    assert not list(tmp_path.rglob("*.*"))


def test_an_entry_that_fails_is_named_and_the_others_go_on(cluster, tmp_path):
    rng = random.Random(0)
    rows = [(f"{rng.choice(FILLER)}{i}", rng.choice("ab")) for i in range(40)]
    run = textray.train(write_csv(tmp_path / "wordless.csv", rows), epochs=1)
    assert run.race.skipped["kimcnn"].startswith("it failed: No word is 2 times")
    assert run.family in ("bayes", "ngram", "bayes+ngram", "ngram+bayes")


def test_a_budget_that_is_spent_at_once_still_gives_a_model(cluster, tmp_path):
    run = textray.train(write_csv(tmp_path / "hasty.csv", reviews(300)), budget="1s")
    assert run.validation.accuracy > 0.9
    assert "0:00:00 was left" in run.race.skipped["han"]


def test_an_entry_that_is_cut_short_says_so(linear, corpus, monkeypatch):
    monkeypatch.setattr(director, "LEAST_SECONDS", 1)
    with console.stderr.capture() as said:
        textray.train(corpus / "test.csv", name="short", budget="1s", epochs=10**6)
    assert said.get().count("The budget had room for 0% of its steps") == 2


def test_tune_does_not_take_auto(corpus):
    with pytest.raises(TextrayError, match="auto is a search itself"):
        textray.tune(corpus, model="auto")
