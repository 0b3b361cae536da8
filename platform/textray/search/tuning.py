"""The policy of `tune`: try the points of a space, and stop the trials that fall behind."""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Self

from textray.cluster.backend import Work
from textray.corpus.prepared import Prepared
from textray.inference import network
from textray.inference.config import ModelConfig, read_encoder
from textray.jobs import FILE_SETTINGS, Range, TrainJob, TuneJob
from textray.run import features, fit
from textray.run.lifecycle import OpenRun, corpus_params
from textray.run.state import RunState, command_key, digest
from textray.search import space, trials
from textray.search.report import LiveTable
from textray.search.runner import Proposal
from textray.search.trials import Status, Trial
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.text.encoder import Encoder
from textray.tracking.runs import Tracker
from textray.training import loop
from textray.training.batches import rows_in
from textray.training.checkpoint import Progress, Validated
from textray.training.loop import Event, Timed, Trained, TrainSpec
from textray.training.metrics import Metrics, interval
from textray.training.schedule import Schedule, class_weights

LAST_CHANCES = 3  # trials that may start after the time is up, while there is no model


@dataclass(frozen=True, kw_only=True)
class TuneState(RunState):
    """The saved state of a search: its encoders, and every trial so far."""

    FILE = "search.json"
    FORMAT_VERSION = 3
    NOUN = "search"

    encoders: dict[str, Encoder]  # by `_features_key`, each at its fitted length
    trials: list[Trial] = field(default_factory=list)
    schedules: dict[str, Schedule] = field(default_factory=dict)  # of running trials, by number

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        content["encoders"] = {k: read_encoder(v) for k, v in content["encoders"].items()}
        content["trials"] = [Trial(**trial) for trial in content["trials"]]
        content["schedules"] = {k: Schedule(**v) for k, v in content["schedules"].items()}
        return super().from_json(content)

    def resume_message(self, checkpoints: AnyPath) -> str:
        ended = sum(trial.status != "running" for trial in self.trials)
        return f"Resuming search {self.run_id}. Trials that ended: {ended}."

    def best_model(self, checkpoints: AnyPath) -> AnyPath:
        best = trials.leader(self.trials)
        return checkpoints / str(best.number) if best else checkpoints


def search_key(job: TuneJob) -> str:
    """Return the hash by which a search is resumed. It may resume with more trials or less time."""
    axes: dict[str, Any] = {}
    for setting, values in job.space.items():
        if isinstance(values, Range):
            axes[setting] = asdict(values)
        elif setting in FILE_SETTINGS:
            axes[setting] = [value and paths.absolute(value) for value in values]
        else:
            axes[setting] = values
    bases = [command_key(base) for base in job.bases.values()]
    return digest(
        {"bases": bases, "space": axes, "sample": job.limits.sample, "grace": job.limits.grace}
    )


def fit_encoders(job: TuneJob, run: OpenRun[TuneState]) -> dict[str, Encoder]:
    """Fit each encoder that a trial may need. It sees the whole corpus, as `train`'s would."""
    return {
        key: features.fit_encoder(variants[0], run.corpus, run.backend, run.inputs.base)
        for key, variants in _variants_by_features(job).items()
    }


class SharedFeatures:
    """The id shards and starting weights of all trials, made once before the first.

    Trials that differ only in length share their shards too, which are cut as they are read.
    """

    def __init__(self, job: TuneJob, run: OpenRun[TuneState], corpus: Prepared) -> None:
        self.inputs = run.inputs
        self.corpus = corpus  # the run's, or a sample of it
        self.encoders = run.state.encoders
        self.shards = {}
        self.pretrained = {}
        for key, variants in _variants_by_features(job).items():
            encoder = self.encoders[key]
            folder = run.scratch / key
            longest = max(features.encoder_length(variant, encoder) for variant in variants)
            at_longest = replace(encoder, length=longest)
            self.shards[key] = features.encode(corpus, at_longest, folder, run.backend)
            self.pretrained[key] = features.write_starting_weights(
                variants[0], corpus, encoder, folder, run.backend
            )
        # Trials may train with other weights, but are all compared by the search's own.
        class_rows = next(iter(self.shards.values())).class_rows
        self.class_weights = class_weights(
            job.common.training, list(corpus.manifest.labels), class_rows
        )

    def model_config(self, job: TrainJob) -> ModelConfig:
        """Return the config of one trial's model."""
        return features.model_config(job, self.corpus, self.encoders[_features_key(job)])

    def train_spec(self, job: TrainJob, schedule: Schedule, checkpoint: AnyPath) -> TrainSpec:
        """Return what one trial's workers need."""
        config = self.model_config(job)
        return features.train_spec(
            job,
            config,
            schedule,
            self.shards[_features_key(job)].cut(config.encoder.length),
            checkpoint=checkpoint,
            pretrained=self.pretrained[_features_key(job)],
            thesaurus=self.inputs.thesaurus_of(job),
            base=self.inputs.base,
        )


class TunePolicy:
    """A `TrialPolicy` that knows trials by number. Each segment trains a trial to its next rung."""

    def __init__(
        self, job: TuneJob, run: OpenRun[TuneState], shared: SharedFeatures, screen: LiveTable
    ) -> None:
        self.job = job
        self.run = run
        self.shared = shared
        self.screen = screen
        self.trials = {trial.number: trial for trial in run.state.trials}
        self.schedules = dict(run.state.schedules)
        self.to_resume = [trial for trial in run.state.trials if trial.status == "running"]
        self.most_trials = space.most_trials(job)
        self.last_chances = LAST_CHANCES

    def propose(self) -> Proposal[int] | None:
        trial = self.to_resume.pop(0) if self.to_resume else self._new_trial()
        if trial is None:
            return None
        self.trials[trial.number] = trial
        job = space.job_at(self.job, trial.params)
        usual = features.schedule_for(job, self.shared.corpus)
        schedule = self.schedules.setdefault(str(trial.number), usual)
        params = fit.model_params(job, self.shared.model_config(job), schedule, self.run.state.base)
        return Proposal(
            key=trial.number,
            family=job.model,
            title=f"Trial {trial.number}",
            run_name=space.describe(trial.params),
            params=params | corpus_params(self.shared.corpus),
            earlier_run_id=trial.run_id or None,
        )

    def on_start(self, key: int, tracker: Tracker) -> None:
        tracker.set_tags({"trial": key})
        rows_planned = self._rows_in(key, self._schedule(key).steps)
        self._update(key, run_id=tracker.id, rows_planned=rows_planned)

    def next_segment(self, key: int) -> Work | None:
        job = space.job_at(self.job, self.trials[key].params)
        spec = self.shared.train_spec(job, self._schedule(key), self._checkpoint(key))
        fit.check_batch_size(spec, self.run.workers.count)
        self._update(key, parameters=network.count_parameters(spec.config))

        rungs = trials.rung_steps(self.job.limits.grace, spec.schedule.steps)
        status = self._score_rung_and_judge(key, rungs)
        if status != "running":
            self._update(key, status=status)
            return None
        rungs_ahead = rungs[len(self.trials[key].rungs) :]
        pause_step = rungs_ahead[0] if rungs_ahead else None
        spec = replace(spec, pause_step=pause_step, pause_after_seconds=self.run.clock.left())
        return partial(loop.fit, spec)

    def on_event(self, key: int, event: Event) -> None:
        match event:
            case Trained(step):
                self._update(key, steps=step, rows_seen=self._rows_in(key, step))
            case Timed(rows_per_second=speed):
                self._update(key, rows_per_second=max(speed, self.trials[key].rows_per_second))
            case Validated(metrics=metrics, best=True):
                self._record_best(key, metrics)

    def on_end(self, key: int, tracker: Tracker, failure: str | None) -> bool:
        progress = self._catch_up(key)
        if failure:
            self._update(key, status="failed", reason=failure)
        elif self.trials[key].status == "diverged":
            self._update(key, reason="The loss is not a number. A lower lr may help.")
            tracker.set_tags({"reason": self.trials[key].reason})
        del self.schedules[str(key)]

        trial = self.trials[key]
        tracker.set_tags({"status": trial.status})
        if progress.best:
            tracker.backfill_curve(progress.curve)
            sizes = {"parameters": trial.parameters, "rows_seen": trial.rows_seen}
            figures = progress.best.metrics.scalars("best_validation")
            tracker.log_metrics(figures | sizes, progress.best.step)
        return trial.has_model

    def state(self) -> TuneState:
        all_trials = list(self.trials.values())
        return replace(self.run.state, trials=all_trials, schedules=dict(self.schedules))

    def after_end(self, key: int) -> None:
        folder = self.run.checkpoints
        kept = {*self.schedules, self.run.state.best_model(folder).name}
        for name in paths.names_in(folder) - kept:
            paths.remove_folder(folder / name)
        self.screen.say_ended(self.trials[key])

    def show_progress(self) -> None:
        self.screen.show(list(self.trials.values()))

    def _new_trial(self) -> Trial | None:
        so_far = list(self.trials.values())
        if len(so_far) >= self.most_trials:
            return None
        if not self.run.clock.left():
            may_get_a_model = any(t.has_model or t.status == "running" for t in so_far)
            if may_get_a_model or not self.last_chances:
                return None
            self.last_chances -= 1
        params = space.propose(self.job, so_far)
        if params is None:
            self.most_trials = len(so_far)
            return None
        return Trial(len(so_far) + 1, params, run_id="")

    def _score_rung_and_judge(self, key: int, rungs: list[int]) -> Status:
        """Decide from its checkpoint whether a trial goes on, so that a resume decides alike."""
        progress = self._catch_up(key)
        if progress.last and progress.last.metrics.diverged:
            return "diverged"
        if progress.finished:
            return "finished"
        if not progress.best:
            return "running"
        if not self.run.clock.left():
            return "out of time"
        scores = self.trials[key].rungs
        if progress.step in rungs[len(scores) :]:
            score = trials.rung_score(progress.best.metrics, self.shared.class_weights)
            self._update(key, rungs=[*scores, score])
            if trials.falls_behind(self.trials[key], self.trials.values()):
                return "stopped"
        return "running"

    def _catch_up(self, key: int) -> Progress:
        """Update a trial from its checkpoint, which also has the validations that a kill hid."""
        progress = Progress.read(self._checkpoint(key))
        curve = [
            (self._rows_in(key, step), point["validation_accuracy"])
            for step, point in progress.curve.items()
        ]
        rows_seen = self._rows_in(key, progress.step)
        self._update(key, steps=progress.step, rows_seen=rows_seen, curve=curve)
        if progress.best:
            self._record_best(key, progress.best.metrics)
        return progress

    def _record_best(self, key: int, metrics: Metrics) -> None:
        self._update(
            key,
            validation_accuracy=metrics.accuracy,
            validation_interval=interval(metrics.accuracy, metrics.rows),
            validation_log_loss=metrics.log_loss,
            merit=metrics.weighted_accuracy(self.shared.class_weights),
        )

    def _update(self, key: int, **changes: Any) -> None:
        self.trials[key] = replace(self.trials[key], **changes)

    def _schedule(self, key: int) -> Schedule:
        return self.schedules[str(key)]

    def _checkpoint(self, key: int) -> AnyPath:
        return self.run.checkpoints / str(key)

    def _rows_in(self, key: int, steps: int) -> int:
        rows = self.shared.corpus.manifest.splits["train"]
        return rows_in(steps, rows, self._schedule(key).batch_size)


def _variants_by_features(job: TuneJob) -> dict[str, list[TrainJob]]:
    """Group the search's jobs by the encoder and starting weights that they share."""
    groups: dict[str, list[TrainJob]] = {}
    for variant in space.feature_variants(job):
        groups.setdefault(_features_key(variant), []).append(variant)
    return groups


def _features_key(job: TrainJob) -> str:
    spec = job.model_settings.vocabulary_spec
    return f"{job.model}-{digest(asdict(spec)) if spec else job.encoder_settings.encoder}"
