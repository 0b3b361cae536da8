"""All that trials share, made once before the first: id shards, vectors and thesauri.

Lengths share their shards too, which are stored at the longest and cut as they are read.
"""

from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np

from textray.corpus.prepared import Prepared
from textray.inference.config import ModelConfig
from textray.jobs import TrainJob, TuneJob
from textray.pipelines.train import encoding, fitting, opening, pretraining, unfinished
from textray.pipelines.train.fitting import Shards
from textray.pipelines.train.inputs import Inputs
from textray.search import space
from textray.storage.paths import AnyPath
from textray.text.encoder import Encoder
from textray.training.loop import TrainSpec
from textray.training.schedule import Schedule, class_weights

ENCODING = ("encoder", "length", "recipe", *space.LEXICAL)  # what an encoder depends on


@dataclass(frozen=True)
class Bench:
    inputs: Inputs
    corpus: Prepared
    encoders: dict[str, Encoder]
    shards: dict[str, Shards]
    pretrained: dict[str, AnyPath | None]
    folder: AnyPath
    class_weights: np.ndarray  # by which trials are compared

    @classmethod
    def set_up(
        cls,
        job: TuneJob,
        inputs: Inputs,
        corpus: Prepared,
        encoders: dict[str, Encoder],
        to: AnyPath,
    ) -> Self:
        longest: dict[str, int] = {}
        for each in space.variants(job, *ENCODING):
            length = encoding.at_length(encoders[_kind(each)], each).length
            longest[_kind(each)] = max(length, longest.get(_kind(each), 0))
        shards = {
            kind: fitting.quantize(corpus, replace(encoders[kind], length=length), to / kind)
            for kind, length in longest.items()
        }
        pretrained = {
            kind: pretraining.make(each, corpus, encoders[kind], to / kind)
            for kind, each in _kinds(job).items()
        }
        class_rows = next(iter(shards.values())).class_rows
        weights = class_weights(job.common.training, [*corpus.manifest.labels], class_rows)
        return cls(inputs, corpus, encoders, shards, pretrained, to, weights)

    def config(self, job: TrainJob) -> ModelConfig:
        return opening.configure(job, self.corpus, self.encoders[_kind(job)])

    def schedule(self, job: TrainJob) -> Schedule:
        return Schedule.of(
            job.training, self.corpus.manifest.splits["train"], job.model_settings.training_defaults
        )

    def task(self, job: TrainJob, schedule: Schedule, checkpoint: AnyPath) -> TrainSpec:
        config = self.config(job)
        shards = self.shards[_kind(job)].cut(config.encoder.length)
        task = fitting.task(replace(self.inputs, job=job), config, schedule, shards, checkpoint)
        return replace(task, pretrained=self.pretrained[_kind(job)])


def fit_encoders(job: TuneJob, inputs: Inputs, corpus: Prepared) -> dict[str, Encoder]:
    return {kind: encoding.fit(each, corpus, inputs.base) for kind, each in _kinds(job).items()}


def _kinds(job: TuneJob) -> dict[str, TrainJob]:
    return {_kind(each): each for each in space.variants(job, *ENCODING)}


def _kind(job: TrainJob) -> str:
    vocabulary_spec = job.model_settings.vocabulary_spec
    return f"{job.model}-{unfinished.digest(asdict(vocabulary_spec)) if vocabulary_spec else job.encoder_settings.encoder}"
