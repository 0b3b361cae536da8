"""The points of a search space, and the training job that each one stands for."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from textray import models
from textray.errors import require
from textray.jobs import Range, Space, TrainJob, TuneJob
from textray.settings import MAX_TRIALS, Recipe

Params = dict[str, Any]

MAX_POINTS = 100_000
RANGE_TRIALS = 20  # with neither --trials nor --budget

# What a word model's vocabulary and vectors depend on. They are made before the first trial.
LEXICAL = ("vocabulary", "min_count", "ngrams", "dimensions", "vectors", "sentences", "channels")

_EVERY_FAMILYS = {"model", "length", *(field.name for field in fields(Recipe))}


def applies(key: str, family: str) -> bool:
    """`depth` means nothing to a char-CNN, so it adds no trials of one."""
    return key in _EVERY_FAMILYS | models.family(family).settings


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
    effort = job.effort
    if has_ranges(job.space):
        return effort.trials or (MAX_TRIALS if effort.budget else RANGE_TRIALS)
    points = len(grid(job))
    require(
        points <= MAX_TRIALS or effort.trials or effort.budget,
        f"The grid has {points:,} points, and a search runs {MAX_TRIALS:,} at most. Pass --trials.",
    )
    return min(points, effort.trials or MAX_TRIALS)


def job_at(job: TuneJob, params: Mapping[str, Any]) -> TrainJob:
    base = job.bases[params.get("model", job.common.model)]

    def changed(section: Any) -> Any:
        names = {field.name for field in fields(section)} & params.keys()
        return replace(section, **{name: params[name] for name in names})

    return replace(
        base,
        shape=changed(base.shape),
        quantizing=changed(base.quantizing),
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
