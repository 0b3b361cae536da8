"""A search space: its points, the training job that each stands for, and which to try next.

The next point follows from the seed and the trials so far, and from nothing else. A space of lists
is a grid. With a range in it, Optuna proposes the points.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from textray import models
from textray.errors import require
from textray.jobs import MAX_TRIALS, Range, Recipe, Space, TrainJob, TuneJob
from textray.search.trials import Params, Trial

MAX_POINTS = 100_000
RANGE_TRIALS = 20  # with neither --trials nor --budget
RANDOM_TRIALS = 5  # before Optuna's model takes over
MOST_DRAWS = 200  # without a new point, after which a space counts as used up

COMMON_SETTINGS = {"model", "length", *(field.name for field in fields(Recipe))}
# The settings of any family that change what a trial reads. A family may name more of its own.
INPUT_SETTINGS = {"model", "encoder", "length", "recipe", "thesaurus"}


def applies(key: str, family: str) -> bool:
    """Return whether a family has a setting. `depth`, say, adds no trials of a char-CNN."""
    return key in COMMON_SETTINGS or key in models.family(family).setting_names


def of_family(space: Space, family: str) -> Space:
    """Return the part of a space that one family has."""
    return {
        key: [family] if key == "model" else values
        for key, values in space.items()
        if applies(key, family)
    }


def has_ranges(space: Space) -> bool:
    """Return whether a space is more than a grid."""
    return any(isinstance(values, Range) for values in space.values())


def grid(job: TuneJob) -> list[Params]:
    """Return every combination of the lists, and of the two ends of each range."""
    points: list[Params] = []
    for family in job.bases:
        space = of_family(job.space, family)
        axes = [[v.low, v.high] if isinstance(v, Range) else v for v in space.values()]
        require(
            math.prod(map(len, axes)) <= MAX_POINTS,
            f"The space has over {MAX_POINTS:,} combinations. Give ranges in place of long lists.",
        )
        points += [dict(zip(space, point, strict=True)) for point in itertools.product(*axes)]
    return points


def most_trials(job: TuneJob) -> int:
    """Return the most trials that a search may run, or refuse a grid that is too large."""
    limits = job.limits
    if has_ranges(job.space):
        return limits.trials or (MAX_TRIALS if limits.budget else RANGE_TRIALS)
    points = len(grid(job))
    require(
        points <= MAX_TRIALS or limits.trials or limits.budget,
        f"The grid has {points:,} points, and a search runs {MAX_TRIALS:,} at most. Pass --trials.",
    )
    return min(points, limits.trials or MAX_TRIALS)


def job_at(job: TuneJob, params: Mapping[str, Any]) -> TrainJob:
    """Return the training job that a point stands for."""
    base = job.bases[params.get("model", job.common.model)]

    def with_params(section: Any) -> Any:
        names = {field.name for field in fields(section)} & params.keys()
        return replace(section, **{name: params[name] for name in names})

    return replace(
        base,
        model_settings=with_params(base.model_settings),
        encoder_settings=with_params(base.encoder_settings),
        training=with_params(base.training),
    )


def feature_variants(job: TuneJob) -> list[TrainJob]:
    """Return a job for each combination of the settings that change what a trial reads."""
    keys = INPUT_SETTINGS.union(*(models.family(name).feature_settings for name in job.bases))
    part = replace(job, space={key: values for key, values in job.space.items() if key in keys})
    return [job_at(part, point) for point in grid(part)]


def as_typed(value: Any) -> str:
    """Format a setting's value, or a list of them, as a user would type it."""
    if isinstance(value, list):
        return ",".join(map(as_typed, value))
    if isinstance(value, bool | None):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def describe(params: Mapping[str, Any]) -> str:
    """Format a point or a space, as in `depth=9 pooling=max`."""
    return " ".join(f"{key}={as_typed(value)}" for key, value in params.items())


def propose(job: TuneJob, trials: Sequence[Trial]) -> Params | None:
    """Return the next point to try. None is tried twice, since it would give the same model."""
    seed = job.common.training.seed
    tried = [trial.params for trial in trials]
    if not has_ranges(job.space):
        return next_in_grid(grid(job), tried, seed)

    seed = int(np.random.default_rng([seed, 6, len(trials)]).integers(2**32))
    informed = _study(job, trials, TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed))
    at_random = _study(job, [], RandomSampler(seed))
    for draw in range(MOST_DRAWS):
        point = _draw(job, informed if draw == 0 else at_random)
        if point not in tried:
            return point
    return None


def next_in_grid(points: Sequence[Params], tried: Sequence[Params], seed: int) -> Params | None:
    """Of the shuffled points, return the first whose values have been tried least.

    So a search that is cut short has seen each value, and the first trials, which set the bar at
    the rungs, are a fair sample.
    """

    def values(point: Params) -> tuple[str, ...]:
        return tuple(f"{key}={value!r}" for key, value in sorted(point.items()))

    done = set(map(values, tried))
    uses = Counter(value for point in done for value in point)
    order = np.random.default_rng([seed, 5]).permutation(len(points))
    shuffled = (points[int(i)] for i in order)
    left = (point for point in shuffled if values(point) not in done)
    return min(left, key=lambda point: fmean(uses[v] for v in values(point)), default=None)


def _study(job: TuneJob, trials: Sequence[Trial], sampler: BaseSampler) -> optuna.Study:
    """Tell Optuna the trials. A stopped one counts with what it reached, and a broken one as 0."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in trials:
        if trial.status == "running":
            state, value = TrialState.RUNNING, None
        else:
            state, value = TrialState.COMPLETE, trial.merit if trial.has_model else 0.0
        axes = {key: job.space[key] for key in trial.params}
        study.add_trial(
            optuna.trial.create_trial(
                state=state,
                value=value,
                params={key: _for_optuna(axes[key], trial.params[key]) for key in axes},
                distributions={key: _distribution(values) for key, values in axes.items()},
            )
        )
    return study


def _draw(job: TuneJob, study: optuna.Study) -> Params:
    """Draw a point. The family comes first, as it decides which other settings there are."""
    trial = study.ask()

    def draw(key: str) -> Any:
        values = job.space[key]
        if not isinstance(values, Range):
            return values[trial.suggest_categorical(key, range(len(values)))]
        if isinstance(values.low, int):
            return trial.suggest_int(key, values.low, int(values.high), log=values.logarithmic)
        drawn = trial.suggest_float(key, values.low, values.high, log=values.logarithmic)
        rounded = float(f"{drawn:.3g}")  # as a table can show it
        return min(max(rounded, values.low), values.high)

    family = draw("model") if "model" in job.space else job.common.model
    return {key: draw(key) for key in of_family(job.space, family)}


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=values.logarithmic)
    return FloatDistribution(values.low, values.high, log=values.logarithmic)


def _for_optuna(values: list[Any] | Range, value: Any) -> Any:
    """Optuna knows a list's value by its index, since the value may be a mapping."""
    return value if isinstance(values, Range) else values.index(value)
