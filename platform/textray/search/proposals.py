"""The settings to try next. They follow from the seed and the trials so far, and nothing else."""

from collections import Counter
from collections.abc import Sequence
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

from textray.jobs import Range, TuneJob
from textray.search import space
from textray.search.space import Params
from textray.search.trials import Trial

RANDOM_TRIALS = 5  # before Optuna's model takes over
DRAWS = 200  # without a new point, after which a space counts as spent


def propose(job: TuneJob, trials: Sequence[Trial]) -> Params | None:
    """No point is tried twice, since it would give the same model."""
    seed, tried = job.common.training.seed, [trial.params for trial in trials]
    if not space.has_ranges(job.space):
        return next_in_grid(space.grid(job), tried, seed)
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
    return {key: draw(key) for key in space.of_family(job.space, family)}


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=values.logarithmic)
    return FloatDistribution(values.low, values.high, log=values.logarithmic)


def _encode(values: list[Any] | Range, value: Any) -> Any:
    return value if isinstance(values, Range) else values.index(value)
