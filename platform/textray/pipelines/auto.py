"""`train` with no `--model`: race the families that suit the corpus, and publish the winner."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from textray import models
from textray.cluster.backend import Backend
from textray.cluster.resources import Workers
from textray.console import bar, duration, say
from textray.inference.config import StoredModel
from textray.jobs import AUTO, TrainJob
from textray.run import features
from textray.run.fit import fit_and_publish
from textray.run.lifecycle import OpenRun, open_child_run, open_run
from textray.run.publish import Training, publish, time_for_training
from textray.run.state import command_key
from textray.search import selection
from textray.search.candidates import Candidate, CorpusStats, choose_candidates, read_answers
from textray.search.racing import RacePolicy, RaceState
from textray.search.runner import TrialRunner
from textray.search.selection import HeldOutLogits, LeaderboardRow
from textray.training.schedule import class_weights

DEFAULT_BUDGET = 300.0  # seconds


@dataclass(frozen=True)
class Race:
    """Who raced, and how each did."""

    budget: float
    leaderboard: list[LeaderboardRow]  # the winner first
    skipped: dict[str, str]  # by family, with the reason
    held_out_rows: int
    folds: int  # whose rows are among those
    sample: int | None  # the training rows, if they were not all


@dataclass(frozen=True, kw_only=True)
class AutoTraining(Training):
    """The result of `auto`: the winner's training, and the race."""

    race: Race


def auto(job: TrainJob) -> AutoTraining:
    """Race the candidates, and register the winner. On a huge corpus, they race on a sample."""
    budget = job.budget or DEFAULT_BUDGET
    with open_run(
        job, RaceState, key=command_key(job), time_limit=budget, choose_workers=_check_hardware
    ) as run:
        _begin(run, budget)
        race, candidates = _run_race(run, budget)
        winner = race.leaderboard[0]
        run.tracker.set_tags({"winner": winner.model, "budget": budget})
        run.tracker.attach_json("race.json", asdict(race))

        if race.sample:
            say(f"{winner.model} wins on the sample, and now trains on all the rows.")
            with open_child_run(run, candidates[winner.model].job) as child:
                training = fit_and_publish(child)
        else:
            training = publish(run, _blend(winner, run), has_temperature=True)
    return AutoTraining(**vars(replace(training, seconds=run.command_seconds())), race=race)


def _check_hardware(backend: Backend, job: TrainJob) -> Workers:
    """Refuse more `--workers` than there is room for, and return what one candidate may get."""
    return replace(backend.choose_workers(job.hardware, models.FAMILIES), count=1)


def _begin(run: OpenRun[RaceState], budget: float) -> None:
    features.check_class_weights(run.job, run.corpus)
    state = run.resumed or run.new_state(
        rows=CorpusStats.of(run.corpus).rows_within(budget),
        began_on_gpu=run.workers.device == "gpu",
        folds_digits=True,
    )
    if state.rows < run.corpus.manifest.splits["train"]:
        # Preparing a huge corpus may take longer than any budget, so it does not count.
        run.clock.set(state.seconds)
    run.begin(state, {"model": AUTO, **run.job.changes()})


def _run_race(run: OpenRun[RaceState], budget: float) -> tuple[Race, dict[str, Candidate]]:
    corpus = run.corpus.subset(run.state.rows, run.scratch / "sample")
    stats = CorpusStats.of(corpus)
    sample = None if corpus is run.corpus else stats.rows
    folds = [corpus.fold(number, run.scratch / f"fold-{number}") for number in range(stats.folds)]
    all_rows = run.corpus.manifest.splits["train"]
    candidates, left_out = choose_candidates(
        run.job, stats, all_rows, run.workers.device == "gpu", run.state.began_on_gpu
    )

    # Each candidate has one worker, and `--workers` is the number of candidates at a time.
    families = [candidate.family for candidate in candidates]
    workers, concurrent = run.backend.choose_trial_workers(
        replace(run.job.hardware, workers=None), families, len(families), run.job.hardware.workers
    )
    on_sample = f" on a sample of {sample:,} rows" if sample else ""
    say(
        f"Racing {', '.join(families)}{on_sample}, with a --budget of {duration(budget)}: "
        f"{concurrent} at a time, each on {workers}."
    )

    test_rows = corpus.manifest.splits.get("test", 0)  # a sample has none
    test_seconds = sum(candidate.seconds_to_score(test_rows) for candidate in candidates)
    deadline = time_for_training(budget, test_seconds / concurrent)
    with bar("Racing", len(candidates)) as move_bar:
        policy = RacePolicy(run, candidates, [corpus, *folds], workers, deadline, move_bar)
        runner = TrialRunner(run, policy, workers)
        runner.run_all(concurrent)
    if not policy.finished:
        family, reason = next(iter(policy.dropped.items()))
        raise runner.discard_run(f"The race gave no model. As for {family}, {reason}.")

    race = Race(
        budget=budget,
        leaderboard=_leaderboard(run, policy, may_blend=not sample),
        skipped=policy.dropped | left_out,
        held_out_rows=len(policy.truth),
        folds=stats.folds,
        sample=sample,
    )
    return race, policy.candidates


def _leaderboard(
    run: OpenRun[RaceState], policy: RacePolicy, may_blend: bool
) -> list[LeaderboardRow]:
    answers = {}
    for family in sorted(policy.finished):  # so that the order in which they ended decides nothing
        logits, speed = read_answers(run.checkpoints / family)
        answers[family] = HeldOutLogits(logits, speed, policy.candidates[family].row_seconds)
    labels = run.corpus.manifest.labels
    weights = class_weights(run.job.training, list(labels), np.array(list(labels.values())))
    return selection.leaderboard(answers, policy.truth, weights, may_blend)


def _blend(winner: LeaderboardRow, run: OpenRun[RaceState]) -> StoredModel:
    """Return the winner as one model: its first member, with any others as partners."""
    first, *partners = (
        replace(StoredModel.read(run.checkpoints / family), temperature=temperature)
        for family, temperature in winner.temperatures.items()
    )
    return replace(first, partners=tuple(partners))
