"""One entry's part of a race: its model, and its answers on the held-out rows. A trial runs it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import safetensors.numpy

from textray.cluster import legs
from textray.cluster.resources import Workers
from textray.corpus.ids import IdShard
from textray.corpus.prepared import Prepared, read_shard
from textray.errors import require
from textray.inference import devices
from textray.inference.classifier import Classifier
from textray.inference.config import ModelConfig, StoredModel
from textray.pipelines.train import encoding, fitting, opening, pretraining
from textray.pipelines.train.fitting import Shards
from textray.pipelines.train.inputs import Inputs
from textray.search.verdict import Answers
from textray.storage import paths
from textray.storage.paths import AnyPath, write_file
from textray.training import checkpoint
from textray.training.batches import first_rows
from textray.training.checkpoint import Progress
from textray.training.loop import Checked, Event, Trained, TrainSpec
from textray.training.schedule import Schedule

ANSWERS = "answers.safetensors"
LEARNING = 0.9  # the share of a fit's time that is not spent on answering
TIMED_CHARACTERS = 2**18


@dataclass(frozen=True)
class Heat:
    inputs: Inputs
    corpora: list[Prepared]  # the race's, and then its folds
    budget: Workers
    scratch: AnyPath
    out: AnyPath
    deadline: float = 0  # as `time.time` counts

    def __call__(self, report: Callable[[Event], None]) -> None:
        """The folds share the model's encoder and vectors, which are made without labels."""
        devices.dedicate_process(self.budget.threads)
        job, (corpus, *_) = self.inputs.job, self.corpora
        config = opening.configure(job, corpus, encoding.fit(job, corpus, None))
        vectors = pretraining.make(job, corpus, config.encoder, self.scratch)

        logits = []
        for number, each in enumerate(self.corpora):
            task = replace(
                self._task(config, each), pretrained=vectors, seconds=self._share(number)
            )
            model = self._fit(task, (lambda _: None) if number else report)
            classifier, texts = Classifier(model, self.budget.device), held_out([each])["fields"]
            logits.append(classifier.logits(texts))
            if not number:
                model.write(self.out)
        require(np.isfinite(answers := np.concatenate(logits)).all(), "Its training diverged.")
        arrays = {"logits": answers, "rows_per_second": np.array(_speed(classifier, corpus))}
        write_file(self.out / ANSWERS, safetensors.numpy.save(arrays))

    def _fit(self, task: TrainSpec, report: Callable[[Event], None]) -> StoredModel:
        def relay(event: Event) -> None:
            if isinstance(event, Trained | Checked):
                report(event)

        legs.train(task, self.budget, self.scratch, 0, relay)
        require(Progress.read(task.checkpoint).best, "Its training diverged.")
        model = checkpoint.best_model(task.checkpoint, task.config)
        paths.remove_folder(task.checkpoint)
        return model

    def _task(self, config: ModelConfig, corpus: Prepared) -> TrainSpec:
        """It validates once, on a few rows: to pick an epoch on the held-out ones would flatter."""
        job, folder = self.inputs.job, self.scratch / "fit"
        paths.remove_folder(folder)  # a process that died may have left a checkpoint
        shards = fitting.quantize(corpus, config.encoder, folder)
        few = IdShard.write(folder / "few", next(first_rows(shards.train, 8)), len(config.labels))
        usual = Schedule.of(
            job.training, corpus.manifest.splits["train"], job.model_settings.training_defaults
        )
        schedule = replace(usual, epochs=1, epoch_steps=usual.steps, validate_every=usual.steps)
        return fitting.task(self.inputs, config, schedule, Shards(shards.train, [few]), folder)

    def _share(self, number: int) -> float:
        """The seconds that a fit gets, of those that are left."""
        rows = [corpus.manifest.splits["train"] for corpus in self.corpora[number:]]
        return max((self.deadline - time.time()) * LEARNING * rows[0] / sum(rows), 1)


def held_out(corpora: list[Prepared]) -> pa.RecordBatch:
    return pa.concat_batches([read_shard(s) for each in corpora for s in each.shards("validation")])


def read_answers(folder: AnyPath) -> Answers:
    arrays = safetensors.numpy.load((folder / ANSWERS).read_bytes())
    return Answers(arrays["logits"], arrays["rows_per_second"].item())


def _speed(classifier: Classifier, corpus: Prepared) -> float:
    """From text to logits, at the better of two tries."""
    texts, seconds = corpus.first_characters(TIMED_CHARACTERS)[0], []
    for _ in range(2):
        began = time.perf_counter()
        classifier.logits(texts)
        seconds.append(time.perf_counter() - began)
    return len(texts) / min(seconds)
