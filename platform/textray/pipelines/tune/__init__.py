"""Files to the best of many models: prepare once, search, register and test the winner, report."""

import time
from dataclasses import asdict, dataclass, replace

from textray.cluster import resources, session, trials, visibility, waiting
from textray.cluster.resources import Budget
from textray.console import duration, say
from textray.corpus.prepared import Prepared
from textray.errors import TextrayError
from textray.folders import scratch
from textray.jobs import Range, TuneJob
from textray.pipelines.actors import Pool
from textray.pipelines.train import closing, inputs, opening, unfinished, watcher
from textray.pipelines.train.closing import Training
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import Slot
from textray.pipelines.tune import board, ledger, report
from textray.pipelines.tune.bench import Bench, fit_encoders
from textray.pipelines.tune.director import Director
from textray.pipelines.tune.ledger import Ledger
from textray.places import Place
from textray.search import space
from textray.search.clock import Clock
from textray.search.trials import Trial, ranked
from textray.tracking import runs
from textray.tracking.runs import Run
from textray.training import checkpoint
from textray.training.checkpoint import Progress


@dataclass(frozen=True)
class Tuning(Training):
    """The winner's training, but `run_id` is the search's."""

    best: Trial
    trials: list[Trial]  # the best first
    untried: int  # points of a grid
    sample: int | None  # the training rows, if they were not all
    job: str
    pictures: list[str]


def tune(job: TuneJob) -> Tuning:
    began, name, common = time.time(), inputs.model_name(job.common), job.common
    with unfinished.claimed(Ledger, ledger.key(job, name), common.recovery) as slot:
        found = _gather(job, slot.record)
        with session.connected(common.hardware.address), scratch(slot.storage, slot.folder) as to:
            tuning = _tune(job, found, name, slot, to, began)
        slot.end()
    return replace(tuning, seconds=round(time.time() - began, 2))


def _tune(
    job: TuneJob, found: Inputs, name: str, slot: Slot[Ledger], folder: Place, began: float
) -> Tuning:
    hardware, shared = job.common.hardware, found.shared(slot.storage, folder)
    budget, concurrent = resources.for_trials(
        hardware, space.most_trials(job), job.effort.concurrent
    )
    whole = found.corpus(folder, budget, shared)
    if slot.gives_up_for(whole):
        return _tune(job, _gather(job, None), name, slot, folder, began)
    if found.base:  # whose family it is
        job = replace(job, bases={found.job.model: found.job})
    corpus = whole.part(job.effort.sample, folder / "sample") if job.effort.sample else whole

    if earlier := slot.record.run_id if slot.record else None:
        runs.abandon(earlier)  # its trials that go on are taken up again
    with runs.started(name, earlier, hardware.wait_minutes) as run:
        record = _begin(job, found, corpus, slot, run)
        bench = Bench.set_up(job, found, corpus, record.encoders, folder)
        waiting.for_one(budget, hardware)
        visibility.check(shared)  # again, as these may be other nodes

        clock = Clock(began - record.seconds, job.effort.budget)
        with board.shown(clock, _announce(job, budget, concurrent)) as screen:
            director = Director(job, bench, slot, budget, folder, clock, screen)
            trials.run(director, budget, concurrent, hardware.wait_minutes)

        found_trials = ranked(director.trials.values())
        winner = _publish(job, bench, whole, slot, found_trials[0], name)
        _conclude(run, winner, found_trials)
        home = slot.storage / "searches" / f"{name}-{run.id[:8]}"
        files = report.write(home, run, job, found_trials, name, record.base)

    return Tuning(
        **vars(replace(winner, run_id=run.id)),
        best=found_trials[0],
        trials=found_trials,
        untried=0 if space.has_ranges(job.space) else len(space.grid(job)) - len(found_trials),
        sample=None if corpus is whole else corpus.manifest.splits["train"],
        job=str(home / report.JOB),
        pictures=[str(file) for file in files if file.suffix == ".png"],
    )


def _gather(job: TuneJob, earlier: Ledger | None) -> Inputs:
    """What any of the trials would refuse before Ray starts."""
    return inputs.gather(job.common, earlier, space.variants(job, "encoder", "thesaurus"))


def _begin(job: TuneJob, found: Inputs, corpus: Prepared, slot: Slot[Ledger], run: Run) -> Ledger:
    if record := slot.record:
        ended = sum(trial.status != "running" for trial in record.trials)
        say(f"Resuming search {record.run_id}. Trials that ended: {ended}. --fresh starts anew.")
    else:
        rows, encoders = corpus.manifest.fingerprint, fit_encoders(job, found, corpus)
        record = Ledger(run.id, run.id, found.files, rows, found.base_uri, encoders)
    if not slot.record or slot.record.run_id != run.id:
        searched = {f"space.{key}": _spelt(values) for key, values in job.space.items()}
        run.describe(searched | {"grace": job.effort.grace} | opening.of_corpus(corpus))
        opening.attach_corpus(run, corpus)
        slot.begin(record := replace(record, run_id=run.id))
    run.tag({key: value for key, value in asdict(job.effort).items() if value})
    return record


def _spelt(values: list[object] | Range) -> str:
    return str(values) if isinstance(values, Range) else ",".join(map(space.spelt, values))


def _announce(job: TuneJob, budget: Budget, concurrent: int) -> int | None:
    """The number of trials, unless only the budget will tell."""
    open_ended = space.has_ranges(job.space) and job.effort.budget and not job.effort.trials
    planned = None if open_ended else space.most_trials(job)
    searched = " ".join(f"{key}={_spelt(values)}" for key, values in job.space.items())
    limits = [f"{planned} trial{'s' * (planned != 1)}"] if planned else []
    limits += [f"a budget of {duration(job.effort.budget)}"] if job.effort.budget else []
    say(f"Searching {searched}: {', '.join(limits)}, {concurrent} at a time, each on {budget}.")
    return planned


def _publish(
    job: TuneJob, bench: Bench, whole: Prepared, slot: Slot[Ledger], best: Trial, name: str
) -> Training:
    """In the winner's own run, which has its settings and curves."""
    record = slot.record
    assert record
    if not best.has_model:
        slot.end()
        raise TextrayError(f"No trial gave a model. Trial {best.number}: {best.reason}")
    folder, hardware = record.best_model(slot.checkpoint(record)), job.common.hardware
    model = checkpoint.best_model(folder, bench.config(space.job_at(job, best.params)))
    validated = Progress.read(folder).best
    assert validated
    watcher.warn_of_chance(validated.metrics)

    title, scorers = space.describe(best.params), Pool.fit(replace(hardware, workers=None))
    with runs.started(title, best.run_id, hardware.wait_minutes, record.run_id) as run:
        test = whole.sources("test")
        return closing.publish(
            model, validated, name, run, bench.corpus, test, scorers, slot.confirm
        )


def _conclude(run: Run, winner: Training, found: list[Trial]) -> None:
    chosen = {f"best.{key}": space.spelt(value) for key, value in found[0].params.items()}
    run.tag({"best_run_id": winner.run_id, "model": winner.model, **chosen})
    figures = winner.validation.scalars("best_validation")
    figures |= winner.test.scalars("test") if winner.test else {}
    run.log(figures | {"trials": len(found), "steps": sum(trial.steps for trial in found)}, 0)
