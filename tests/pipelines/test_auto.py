"""`train` with no `--model`, on the local backend."""

import random
from dataclasses import replace

import pytest

import textray
from samples import FILLER, child_runs, interrupt_at, reviews, write_csv
from textray import TextrayError, console
from textray.cli import output
from textray.cluster.failures import WorkerDied
from textray.models import families
from textray.run import fit
from textray.search import candidates, selection
from textray.tracking import registry
from textray.training.step import TrainStep


def children(run_id):
    return sorted((run.info.run_name, run.info.status) for run in child_runs(run_id).values())


@pytest.fixture(autouse=True)
def only_linear_models(monkeypatch):
    monkeypatch.setattr(families, "WORD_RACE_ROWS", 2000)


@pytest.fixture
def with_networks(only_linear_models, monkeypatch):
    monkeypatch.setattr(families, "WORD_RACE_ROWS", 0)


def test_by_default_the_families_race_on_folds_and_a_tie_goes_to_the_cheapest(
    with_networks, corpus, capfd
):
    with console.stderr.capture() as said:
        run = textray.train(corpus / "train.csv", test=corpus / "test.csv", name="raced", epochs=1)
    race, entered = run.race, ["bayes", "han", "kimcnn", "ngram"]
    assert "with a --budget of 0:05:00" in said.get()
    assert (race.folds, race.held_out_rows, race.sample) == (5, 1200, None)
    assert sorted(each.model for each in race.leaderboard if "+" not in each.model) == entered
    assert {"bayes", "ngram"} <= {each.model for each in race.leaderboard if each.ties}
    assert (run.family, run.test.accuracy > 0.95) == ("bayes", True)
    assert children(run.run_id) == [(family, "FINISHED") for family in entered]

    output.print_training(run)
    assert "Skipped vdcnn, crnn: character networks seldom win" in capfd.readouterr().out


def test_a_seed_fixes_the_winner_whatever_speeds_are_measured(corpus, monkeypatch):
    results = []
    for speeds in [1.0, 1e9], [1e9, 1.0]:
        monkeypatch.setattr(candidates, "_scoring_speed", lambda *_, left=speeds: left.pop())
        run = textray.train(corpus / "train.csv", name="seeded", epochs=1)
        assert sum(each.ties for each in run.race.leaderboard) > 1
        results.append((run.family, registry.fetch(run.model)[1].weights))
    assert results[0] == results[1]


def test_a_blend_is_stored_whole_and_goes_on_as_its_first_member(corpus, monkeypatch):
    temperatures, judge = {"ngram": 0.5, "bayes": 4.0}, selection.leaderboard
    monkeypatch.setattr(
        selection, "leaderboard", lambda *a: [replace(judge(*a)[0], temperatures=temperatures)]
    )
    run = textray.train(corpus / "train.csv", name="blended", epochs=1)
    members = registry.fetch("blended")[1].members
    assert {member.config.family: member.temperature for member in members} == temperatures
    assert (run.family, run.validation.accuracy > 0.95) == ("ngram+bayes", True)
    assert "word networks add little" in run.race.skipped["kimcnn"]
    again = textray.train(corpus / "train.csv", name="blended", from_="blended", epochs=1)
    assert again.family == "ngram"


def test_on_a_huge_corpus_the_winner_of_a_sample_trains_on_all_and_resumes(corpus, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(candidates, "LEAST_SAMPLE", 6000)
    monkeypatch.setattr(candidates, "CHARACTERS_A_SECOND", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "fit_with_retries", interrupt)
        textray.train(corpus / "train.csv", name="huge")
    with console.stderr.capture() as said:
        run = textray.train(corpus / "train.csv", name="huge")
    assert "Resuming race" in said.get()
    assert "Resuming run" in said.get()
    assert "held-out rows, after" not in said.get()
    assert run.race.sample < 300
    assert len(registry.fetch("huge")[1].seen.places) == 1200 - run.validation.rows


@pytest.mark.parametrize("error", [KeyboardInterrupt, WorkerDied], ids=["resume", "retry"])
def test_an_interrupted_race_repeats_no_work_and_ends_as_the_unbroken_one(
    corpus, monkeypatch, tmp_path, error
):
    options = {"name": "again", "epochs": 2, "storage": tmp_path, "checkpoint_seconds": 1e-9}
    steps, learn = [], TrainStep.learn
    monkeypatch.setattr(TrainStep, "learn", lambda *a: (steps.append(a[2]), learn(*a))[1])
    unbroken = textray.train(corpus / "test.csv", **options)
    needed = len(steps)

    interrupt_at(monkeypatch, 3, error, family="ngram")
    if error is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            textray.train(corpus / "test.csv", **options)
    run = textray.train(corpus / "test.csv", **options)
    assert len(steps) == 2 * needed
    assert children(run.run_id) == [("bayes", "FINISHED"), ("ngram", "FINISHED")]
    for ours, theirs in zip(run.race.leaderboard, unbroken.race.leaderboard, strict=True):
        assert replace(ours, rows_per_second=0) == replace(theirs, rows_per_second=0)
    assert not list(tmp_path.rglob("*.*"))


def test_a_candidate_that_fails_is_named_and_the_others_go_on(with_networks, tmp_path):
    rng = random.Random(0)
    rows = [(f"{rng.choice(FILLER)}{i}", rng.choice("ab")) for i in range(40)]
    run = textray.train(write_csv(tmp_path / "wordless.csv", rows), epochs=1)
    assert run.race.skipped["kimcnn"].startswith("it failed: No word is 2 times")
    assert run.family in ("bayes", "ngram", "bayes+ngram", "ngram+bayes")


def test_a_race_with_no_model_says_why(corpus, monkeypatch):
    interrupt_at(monkeypatch, 0, TextrayError("No luck."), times=2)
    with pytest.raises(TextrayError, match=r"no model\. As for bayes, it failed: No luck\.$"):
        textray.train(corpus / "test.csv", name="luckless")


def test_a_budget_that_is_spent_at_once_still_gives_a_model(with_networks, tmp_path):
    run = textray.train(write_csv(tmp_path / "hasty.csv", reviews(300)), budget="1s")
    assert run.validation.accuracy > 0.9
    assert "0:00:00 was left" in run.race.skipped["han"]


def test_a_candidate_that_is_cut_short_says_so(corpus, fake_time):
    fake_time.tick = 0.2
    with console.stderr.capture() as said:
        textray.train(corpus / "test.csv", name="short", budget="1s", epochs=10**6)
    assert said.get().count("The budget had room for 0% of its steps") == 2


def test_tune_does_not_take_auto(corpus):
    with pytest.raises(TextrayError, match="auto is a search itself"):
        textray.tune(corpus, model="auto")
