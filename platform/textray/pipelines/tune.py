"""`tune`: files to the best of many models. It prepares once, searches, and publishes one."""

from dataclasses import asdict, dataclass, replace

from textray.cluster.backend import Backend
from textray.cluster.resources import Workers
from textray.console import duration, say
from textray.jobs import TrainJob, TuneJob
from textray.run.lifecycle import OpenRun, open_run
from textray.run.publish import Training, publish
from textray.search import report, space, tuning
from textray.search.runner import TrialRunner
from textray.search.trials import Trial, ranked
from textray.search.tuning import SharedFeatures, TunePolicy, TuneState
from textray.tracking import runs
from textray.training import checkpoint
from textray.training.checkpoint import Progress


@dataclass(frozen=True, kw_only=True)
class Tuning(Training):
    """The result of `tune`: the winner's training, but with the search's `run_id`."""

    best: Trial
    trials: list[Trial]  # the best first
    untried: int  # points of a grid
    sample: int | None  # the training rows, if they were not all
    job_file: str
    pictures: list[str]


def tune(job: TuneJob) -> Tuning:
    """Search the job's space, register the model that validates best, and report on the rest."""
    with open_run(
        job.common,
        TuneState,
        key=tuning.search_key(job),
        time_limit=job.limits.budget,
        choose_workers=lambda backend, common: _trial_workers(job, backend, common)[0],
        variants=space.feature_variants(job),
    ) as run:
        if run.inputs.base:  # every trial has that model's network
            job = replace(job, bases={run.job.model: run.job})
        _begin(job, run)
        corpus = run.corpus
        if job.limits.sample:
            corpus = corpus.subset(job.limits.sample, run.scratch / "sample")
        features = SharedFeatures(job, run, corpus)

        ranking = _search(job, run, features)
        winner = _publish_winner(job, run, features, ranking[0])
        _log_summary(run, winner, ranking)

        folder = run.store.storage / "searches" / f"{run.name}-{run.tracker.id[:8]}"
        files = report.write_files(folder, job, ranking, run.name, run.state.base)
        for file in files:
            run.tracker.attach_file(file)

    return Tuning(
        **vars(replace(winner, run_id=run.tracker.id, seconds=run.command_seconds())),
        best=ranking[0],
        trials=ranking,
        untried=0 if space.has_ranges(job.space) else len(space.grid(job)) - len(ranking),
        sample=None if corpus is run.corpus else corpus.manifest.splits["train"],
        job_file=str(folder / report.JOB_FILE),
        pictures=[str(file) for file in files if file.suffix == ".png"],
    )


def _trial_workers(job: TuneJob, backend: Backend, common: TrainJob) -> tuple[Workers, int]:
    families = [common.model] if common.from_ else job.bases
    trials = space.most_trials(job)
    return backend.choose_trial_workers(common.hardware, families, trials, job.limits.concurrent)


def _begin(job: TuneJob, run: OpenRun[TuneState]) -> None:
    state = run.resumed or run.new_state(encoders=tuning.fit_encoders(job, run))
    run.begin(state, {f"space.{key}": space.as_typed(axis) for key, axis in job.space.items()})
    run.tracker.set_tags(
        asdict(job.limits)
    )  # a resume may change them, and a parameter cannot change


def _search(job: TuneJob, run: OpenRun[TuneState], features: SharedFeatures) -> list[Trial]:
    """Run the trials, and return them with the winner first."""
    workers, concurrent = _trial_workers(job, run.backend, run.job)
    ends_by_time = space.has_ranges(job.space) and job.limits.budget and not job.limits.trials
    planned = None if ends_by_time else space.most_trials(job)
    limits = []
    if planned:
        limits.append("1 trial" if planned == 1 else f"{planned} trials")
    if job.limits.budget:
        limits.append(f"a budget of {duration(job.limits.budget)}")
    say(f"Searching {space.describe(job.space)}")
    say(f"with {' and '.join(limits)}: {concurrent} at a time, each on {workers}.")

    with report.live_table(run.clock, planned) as screen:
        runner = TrialRunner(run, TunePolicy(job, run, features, screen), workers)
        runner.run_all(concurrent)
    ranking = ranked(run.state.trials)
    best = ranking[0]
    if not best.has_model:
        raise runner.discard_run(f"No trial gave a model. Trial {best.number}: {best.reason}")
    return ranking


def _publish_winner(
    job: TuneJob, run: OpenRun[TuneState], features: SharedFeatures, best: Trial
) -> Training:
    """Publish it in the winner's own MLflow run, which has its settings and curves."""
    folder = run.state.best_model(run.checkpoints)
    model = checkpoint.best_model(folder, features.model_config(space.job_at(job, best.params)))
    validated = Progress.read(folder).best
    assert validated
    hardware = replace(run.job.hardware, workers=None)  # that number is for each trial
    run_name = space.describe(best.params)
    with runs.started(run_name, best.run_id, run.tracker.wait_minutes, run.tracker.id) as tracker:
        return publish(
            run,
            model,
            step=validated.step,
            sample=features.corpus,
            tracker=tracker,
            hardware=hardware,
        )


def _log_summary(run: OpenRun[TuneState], winner: Training, ranking: list[Trial]) -> None:
    chosen = {f"best.{key}": space.as_typed(value) for key, value in ranking[0].params.items()}
    run.tracker.set_tags({"best_run_id": winner.run_id, "model": winner.model, **chosen})
    figures = winner.validation.scalars("best_validation")
    if winner.test:
        figures |= winner.test.scalars("test")
    figures |= {"trials": len(ranking), "steps": sum(trial.steps for trial in ranking)}
    run.tracker.log_metrics(figures, 0)
