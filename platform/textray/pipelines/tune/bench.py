"""All that trials share, made once before the first: id shards, and thesauri.

Lengths share their shards too, which are stored at the longest and cut as they are read.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from textray.corpus.prepared import Prepared
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob, TuneJob
from textray.pipelines.train import fitting, opening
from textray.pipelines.train.fitting import Shards
from textray.pipelines.train.inputs import Inputs
from textray.places import Place
from textray.search import space
from textray.text.encoder import Encoder
from textray.training.loop import Task
from textray.training.schedule import Schedule, class_weights

ENCODING = ("encoder", "length", "recipe")  # the settings that an encoder depends on


@dataclass(frozen=True)
class Bench:
    inputs: Inputs
    corpus: Prepared
    encoders: dict[str, Encoder]
    shards: dict[str, Shards]
    folder: Place
    class_weights: np.ndarray  # by which trials are compared

    @classmethod
    def set_up(
        cls, job: TuneJob, inputs: Inputs, corpus: Prepared, encoders: dict[str, Encoder], to: Place
    ) -> Self:
        longest: dict[str, int] = {}
        for each in space.variants(job, *ENCODING):
            length = opening.at_length(encoders[_kind(each)], each).length
            longest[_kind(each)] = max(length, longest.get(_kind(each), 0))
        shards = {
            kind: fitting.quantize(corpus, replace(encoders[kind], length=length), to / kind)
            for kind, length in longest.items()
        }
        class_rows = next(iter(shards.values())).class_rows
        weights = class_weights(job.common.training, [*corpus.manifest.labels], class_rows)
        return cls(inputs, corpus, encoders, shards, to, weights)

    def config(self, job: TrainJob) -> ModelConfig:
        return opening.configure(job, self.corpus, self.encoders[_kind(job)])

    def schedule(self, job: TrainJob) -> Schedule:
        return Schedule.of(job.training, self.corpus.manifest.splits["train"], job.shape.width)

    def task(self, job: TrainJob, schedule: Schedule, checkpoint: Place) -> Task:
        config = self.config(job)
        shards = self.shards[_kind(job)].cut(config.encoder.length)
        return fitting.task(replace(self.inputs, job=job), config, schedule, shards, checkpoint)


def fit_encoders(job: TuneJob, inputs: Inputs, corpus: Prepared) -> dict[str, Encoder]:
    kinds = {_kind(each): each for each in space.variants(job, *ENCODING)}
    return {kind: opening.fit_encoder(each, corpus, inputs.base) for kind, each in kinds.items()}


def _kind(job: TrainJob) -> str:
    return f"{job.model}-{job.quantizing.encoder}"
