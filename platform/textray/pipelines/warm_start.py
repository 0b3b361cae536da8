"""`--from MODEL`: the network and its encoder are that model's."""

from dataclasses import asdict, replace

from textray import models
from textray.errors import require
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob


def inherit(job: TrainJob, base: ModelConfig) -> TrainJob:
    """The command may repeat the model's settings, but not contradict them."""
    shape = models.family(base.family).shape(**base.shape)
    theirs = {"model": base.family, **asdict(shape), "length": base.encoder.length}
    theirs["encoder"] = base.encoder.name
    ours = {"model": job.model, **asdict(job.shape), **asdict(job.quantizing)}
    for key in sorted(job.given & ours.keys()):
        require(
            ours[key] in (theirs.get(key), "auto"),
            f"{job.from_} is a {base.family} with {key} {theirs.get(key, 'unset')}, "
            f"not {ours[key]}. With --from, leave {key} out.",
        )
    return replace(job, model=base.family, shape=shape)
