"""The points of a search space, and the training job that each one stands for.

The settings to try next. They follow from the seed and the trials so far, and nothing else.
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
from textray.search.trials import Trial

Params = dict[str, Any]

MAX_POINTS = 100_000
RANGE_TRIALS = 20  # with neither --trials nor --budget

# What a word model's vocabulary and vectors depend on. They are made before the first trial.
LEXICAL = ("vocabulary", "min_count", "ngrams", "dimensions", "vectors", "sentences", "channels")

_EVERY_FAMILYS = {"model", "length", *(field.name for field in fields(Recipe))}


def applies(key: str, family: str) -> bool:
    """`depth` means nothing to a char-CNN, so it adds no trials of one."""
    return key in _EVERY_FAMILYS | models.family(family).setting_names


def of_family(space: Space, family: str) -> Space:
    return {
        key: [family] if key == "model" else values
        for key, values in space.items()
        if applies(key, family)
    }


def has_ranges(space: Space) -> bool:
    return any(isinstance(values, Range) for values in space.values())


def grid(job: TuneJob) -> list[Params]:
    """Every combination of the lists, and of the two ends of each range."""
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
    base = job.bases[params.get("model", job.common.model)]

    def changed(section: Any) -> Any:
        names = {field.name for field in fields(section)} & params.keys()
        return replace(section, **{name: params[name] for name in names})

    return replace(
        base,
        model_settings=changed(base.model_settings),
        encoder_settings=changed(base.encoder_settings),
        training=changed(base.training),
    )


def variants(job: TuneJob, *keys: str) -> list[TrainJob]:
    """A job for each family and each combination of these settings."""
    part = replace(job, space={k: v for k, v in job.space.items() if k in (*keys, "model")})
    return [job_at(part, point) for point in grid(part)]


def spelt(value: Any) -> str:
    """As a user would type it."""
    if isinstance(value, list):
        return ",".join(map(spelt, value))
    if isinstance(value, bool | None):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def describe(params: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={spelt(value)}" for key, value in params.items())


RANDOM_TRIALS = 5  # before Optuna's model takes over
DRAWS = 200  # without a new point, after which a space counts as spent


def propose(job: TuneJob, trials: Sequence[Trial]) -> Params | None:
    """No point is tried twice, since it would give the same model."""
    seed, tried = job.common.training.seed, [trial.params for trial in trials]
    if not has_ranges(job.space):
        return next_in_grid(grid(job), tried, seed)
    seed = int(np.random.default_rng([seed, 6, len(trials)]).integers(2**32))
    study = _study(job, trials, TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed))
    at_random = _study(job, [], RandomSampler(seed))
    points = (_draw(job, at_random if draw else study) for draw in range(DRAWS))
    return next((point for point in points if point not in tried), None)


def next_in_grid(grid: Sequence[Params], tried: Sequence[Params], seed: int) -> Params | None:
    """Of the shuffled points, the first whose values have been tried least.

    So a search that is cut short has seen each value, and the first trials, which set the bar at
    the rungs, are a fair sample.
    """

    def values(point: Params) -> tuple[str, ...]:
        return tuple(f"{key}={value!r}" for key, value in sorted(point.items()))

    done = set(map(values, tried))
    uses = Counter(value for point in done for value in point)
    shuffled = (grid[i] for i in np.random.default_rng([seed, 5]).permutation(len(grid)))
    left = (point for point in shuffled if values(point) not in done)
    return min(left, key=lambda point: fmean(uses[v] for v in values(point)), default=None)


def _study(job: TuneJob, trials: Sequence[Trial], sampler: BaseSampler) -> optuna.Study:
    """A trial that was stopped counts with what it had reached, and one that broke as worthless."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in trials:
        axes = {key: job.space[key] for key in trial.params}
        running = trial.status == "running"
        study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.RUNNING if running else TrialState.COMPLETE,
                value=None if running else trial.merit * trial.has_model,
                params={key: _encode(axes[key], value) for key, value in trial.params.items()},
                distributions={key: _distribution(values) for key, values in axes.items()},
            )
        )
    return study


def _draw(job: TuneJob, study: optuna.Study) -> Params:
    """The family comes first, as it decides which other settings there are."""
    trial = study.ask()

    def draw(key: str) -> Any:
        values = job.space[key]
        if not isinstance(values, Range):
            return values[trial.suggest_categorical(key, range(len(values)))]
        if isinstance(values.low, int):
            return trial.suggest_int(key, values.low, int(values.high), log=values.logarithmic)
        drawn = trial.suggest_float(key, values.low, values.high, log=values.logarithmic)
        return min(max(float(f"{drawn:.3g}"), values.low), values.high)  # as a table can show it

    family = draw("model") if "model" in job.space else job.common.model
    return {key: draw(key) for key in of_family(job.space, family)}


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=values.logarithmic)
    return FloatDistribution(values.low, values.high, log=values.logarithmic)


def _encode(values: list[Any] | Range, value: Any) -> Any:
    return value if isinstance(values, Range) else values.index(value)
