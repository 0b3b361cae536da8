"""Files to the best of many models: prepare once, search, register and test the winner, report."""

import time
from dataclasses import dataclass, replace

from textray.cluster import resources, session, trials, visibility, waiting
from textray.corpus.prepared import Prepared
from textray.errors import TextrayError
from textray.jobs import TuneJob
from textray.pipelines.actors import Pool
from textray.pipelines.train import inputs, unfinished
from textray.pipelines.train.closing import Closing, Training
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import Slot
from textray.pipelines.tune import board, ledger, opening, report
from textray.pipelines.tune.bench import Bench
from textray.pipelines.tune.director import Director
from textray.pipelines.tune.ledger import Ledger
from textray.search import space
from textray.search.clock import Clock
from textray.search.trials import Trial, ranked
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath
from textray.tracking import runs
from textray.tracking.runs import Run
from textray.training import checkpoint
from textray.training.checkpoint import Progress


@dataclass(frozen=True, kw_only=True)
class Tuning(Training):
    """The winner's training, but `run_id` is the search's."""

    best: Trial
    trials: list[Trial]  # the best first
    untried: int  # points of a grid
    sample: int | None  # the training rows, if they were not all
    job_file: str
    pictures: list[str]


def tune(job: TuneJob) -> Tuning:
    began, name, common = time.time(), inputs.model_name(job.common), job.common
    with unfinished.claimed(Ledger, ledger.key(job, name), common.recovery) as slot:
        found = opening.gather(job, slot.record)
        with session.connected(common.hardware.address), scratch(slot.storage, slot.folder) as to:
            tuning = _tune(job, found, name, slot, to, began)
        slot.end()
    return replace(tuning, seconds=round(time.time() - began, 2))


def _tune(
    job: TuneJob, found: Inputs, name: str, slot: Slot[Ledger], folder: AnyPath, began: float
) -> Tuning:
    hardware = resources.suited(job.common.hardware, [found.job.model] if found.base else job.bases)
    shared = found.shared(slot.storage, folder)
    budget, concurrent = resources.for_trials(
        hardware, space.most_trials(job), job.limits.concurrent
    )
    whole = found.corpus(folder, budget, shared)
    if slot.gives_up_for(whole):
        return _tune(job, opening.gather(job, None), name, slot, folder, began)
    if found.base:  # whose family it is
        job = replace(job, bases={found.job.model: found.job})
    corpus = whole.part(job.limits.sample, folder / "sample") if job.limits.sample else whole

    if slot.run_id:
        runs.abandon(slot.run_id)  # its trials that go on are taken up again
    with runs.started(name, slot.run_id, hardware.wait_minutes) as run:
        record = opening.begin(job, found, whole, slot, run)
        bench = Bench.set_up(job, found, corpus, record.encoders, folder)
        waiting.for_one(budget, hardware)
        visibility.check(shared)  # again, as these may be other nodes

        clock = Clock(began - record.seconds, job.limits.budget)
        with board.shown(clock, opening.announce(job, budget, concurrent)) as screen:
            director = Director(job, bench, slot, budget, clock, screen)
            trials.run(director, budget, concurrent, hardware.wait_minutes)

        ranking = ranked(director.trials)
        winner = _publish(job, bench, whole, slot, ranking[0], name)
        _conclude(run, winner, ranking)
        home = slot.storage / "searches" / f"{name}-{run.id[:8]}"
        files = report.write(home, run, job, ranking, name, record.base)

    return Tuning(
        **vars(replace(winner, run_id=run.id)),
        best=ranking[0],
        trials=ranking,
        untried=0 if space.has_ranges(job.space) else len(space.grid(job)) - len(ranking),
        sample=None if corpus is whole else corpus.manifest.splits["train"],
        job_file=str(home / report.JOB),
        pictures=[str(file) for file in files if file.suffix == ".png"],
    )


def _publish(
    job: TuneJob, bench: Bench, whole: Prepared, slot: Slot[Ledger], best: Trial, name: str
) -> Training:
    """In the winner's own run, which has its settings and curves."""
    record = slot.record
    assert record
    if not best.has_model:
        slot.end()
        raise TextrayError(f"No trial gave a model. Trial {best.number}: {best.reason}")
    folder = record.best_model(slot.checkpoint(record))
    model = checkpoint.best_model(folder, bench.config(space.job_at(job, best.params)))
    hardware = resources.suited(job.common.hardware, model.families)
    validated = Progress.read(folder).best
    assert validated

    title, scorers = space.describe(best.params), Pool.fit(replace(hardware, workers=None))
    with runs.started(title, best.run_id, hardware.wait_minutes, record.run_id) as run:
        closing = Closing(
            bench.inputs, bench.corpus, whole, scorers, run, slot.confirm, validated.step
        )
        return closing.publish(model, name)


def _conclude(run: Run, winner: Training, ranking: list[Trial]) -> None:
    chosen = {f"best.{key}": space.spelt(value) for key, value in ranking[0].params.items()}
    run.tag({"best_run_id": winner.run_id, "model": winner.model, **chosen})
    figures = winner.validation.scalars("best_validation")
    figures |= winner.test.scalars("test") if winner.test else {}
    run.log(figures | {"trials": len(ranking), "steps": sum(trial.steps for trial in ranking)}, 0)
