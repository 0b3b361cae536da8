"""The candidates of a race: which families enter, what each costs, and how one is trained.

`CandidateFit` runs in a trial's worker, so this file imports neither MLflow nor Ray.
"""

import math
import time
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import safetensors.numpy
import torch

from textray import models
from textray.clock import Clock
from textray.cluster.backend import Report
from textray.cluster.local import Local
from textray.corpus.ids import IdShard
from textray.corpus.prepared import FOLDS, Prepared, read_shard
from textray.errors import require
from textray.inference import checksums
from textray.inference.classifier import Classifier
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import TrainJob
from textray.models.families import RaceEntry
from textray.run import features
from textray.run.features import IdShards
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.text import normalise, words
from textray.text.thesaurus import Thesaurus
from textray.training import checkpoint, loop
from textray.training.batches import in_order
from textray.training.checkpoint import Progress
from textray.training.loop import Event, Trained, TrainSpec, WayChosen
from textray.training.schedule import Schedule

# A race takes so many characters for each second of its time limit, and at least so many in all.
CHARACTERS_A_SECOND = 200_000
LEAST_SAMPLE = 50_000_000

# With fewer validation rows than the first, folds of the training rows make up the second.
FEW_VALIDATION_ROWS = 2000
HELD_OUT_ROWS = 4000
MOST_ROWS_TO_FOLD = 100_000

SCORING_COST = 0.4  # the time to score a row, as a share of that to learn from it
GPU_SPEED_UP = 20  # a guess, which decides only what is started
LEARNING_SHARE = 0.9  # of a fit's time; the rest goes on answering the held-out rows

SURVEYED_CHARACTERS = 2**20
TIMED_CHARACTERS = 2**18
ANSWERS = "answers.safetensors"


@dataclass(frozen=True)
class CorpusStats:
    """What a race needs to know of a corpus."""

    rows: int  # for training
    validation_rows: int
    length: float  # the mean, in characters
    has_words: bool  # whether the tokenizer finds them in its script

    @classmethod
    def of(cls, corpus: Prepared) -> Self:
        """Measure a corpus by its first texts."""
        texts = pa.concat_arrays(corpus.first_characters(SURVEYED_CHARACTERS))
        return cls(
            rows=corpus.manifest.splits["train"],
            validation_rows=corpus.manifest.splits["validation"],
            length=float(normalise.lengths(texts).mean()),
            has_words=words.are_found(normalise.join(texts)),
        )

    @property
    def folds(self) -> int:
        """How many of the training rows' five folds are held out in turn, to have rows enough."""
        can_fold = 2 * FOLDS <= self.rows < MOST_ROWS_TO_FOLD
        if self.validation_rows >= FEW_VALIDATION_ROWS or not can_fold:
            return 0
        missing = HELD_OUT_ROWS - self.validation_rows
        return min(math.ceil(missing * FOLDS / self.rows), FOLDS)

    def rows_within(self, seconds: float) -> int:
        """Return the most training rows that a race of so many seconds takes."""
        return int(max(seconds * CHARACTERS_A_SECOND, LEAST_SAMPLE) / self.length) + 1


@dataclass(frozen=True)
class Candidate:
    """A family that enters a race, with the job that it trains."""

    job: TrainJob
    entry: RaceEntry
    stats: CorpusStats
    on_gpu: bool

    @property
    def family(self) -> str:
        """The family's name, by which the race knows it."""
        return self.job.model

    @property
    def is_network(self) -> bool:
        """Whether it is a network, and not a linear model, which there is always time for."""
        return models.family(self.family).prefers_gpu

    @property
    def schedule(self) -> Schedule:
        """The schedule of its model, if it has all the time that it wants."""
        defaults = self.job.model_settings.training_defaults
        return Schedule.of(self.job.training, self.stats.rows, defaults)

    @property
    def row_seconds(self) -> float:
        """A fixed estimate of the time that it takes to learn from one row."""
        microseconds = self.entry.row_cost + self.entry.character_cost * self.stats.length
        return microseconds / 1e6 / (GPU_SPEED_UP if self.on_gpu and self.is_network else 1)

    def seconds_to_train(self) -> float:
        """Estimate the time that one core takes for its model and its folds."""
        rows = self.schedule.steps * self.schedule.batch_size
        return self.row_seconds * rows * (1 + self.stats.folds * (1 - 1 / FOLDS))

    def seconds_to_score(self, rows: int) -> float:
        """Estimate the time that one core takes to score so many rows with it."""
        return SCORING_COST * self.row_seconds * rows


def choose_candidates(
    asked: TrainJob,
    stats: CorpusStats,
    all_rows: int,
    on_gpu: bool,
    began_on_gpu: bool | None = None,
) -> tuple[list[Candidate], dict[str, str]]:
    """Return the candidates, the cheapest first, and the reason for leaving out each other family.

    `all_rows` is the number of training rows, of which `stats` may describe only a sample. A race
    that resumes on other hardware keeps the settings that it began with, to fit its checkpoints.
    """
    gpu_settings = on_gpu if began_on_gpu is None else began_on_gpu
    candidates = []
    unsuited = {}
    outdone = {}
    for name, family in models.FAMILIES.items():
        entry = family.race_on_gpu if gpu_settings and family.race_on_gpu else family.race
        if entry is None:
            outdone[name] = "a relative is usually as accurate for the time"
        elif reason := family.reason_not_to_race(all_rows, stats.has_words):
            unsuited[name] = reason
        else:
            # A network's rate would freeze a linear model, so `lr` is for the networks alone.
            recipe = asked.training if family.prefers_gpu else replace(asked.training, lr=None)
            settings = family.settings_type(**entry.settings)
            job = replace(asked, model=name, model_settings=settings, training=recipe)
            candidates.append(Candidate(job, entry, stats, on_gpu))
    return sorted(candidates, key=Candidate.seconds_to_train), unsuited | outdone


@dataclass(frozen=True)
class CandidateFit:
    """A candidate's work: train on each corpus in turn, and answer that corpus's held-out rows.

    The first corpus is the race's own, and its model is kept in `out`. The others are folds of it.
    After a death it skips the corpora that it has answered, and goes on from its checkpoint.
    """

    job: TrainJob
    corpora: list[Prepared]
    thesaurus: Thesaurus | None
    scratch: AnyPath
    out: AnyPath
    seconds: float
    folds_digits: bool = True

    def __call__(self, device: torch.device, report: Report) -> None:
        def report_steps(event: Event) -> None:
            if isinstance(event, Trained | WayChosen):  # its validation is on training rows
                report(event)

        clock = Clock(self.seconds)
        for number, corpus in enumerate(self.corpora):
            if self._answers_file(number).exists():
                continue
            spec = self._train_spec(number, clock)
            loop.fit(spec, device, report_steps if number == 0 else lambda _: None)
            require(Progress.read(spec.checkpoint).best, "Its training diverged.")
            self._answer(
                number, corpus, checkpoint.best_model(spec.checkpoint, spec.config), device
            )
            paths.remove_folder(spec.checkpoint)

        parts = [_read_arrays(self._answers_file(number)) for number in range(len(self.corpora))]
        logits = np.concatenate([part["logits"] for part in parts])
        require(np.isfinite(logits).all(), "Its training diverged.")
        _write_arrays(self.out / ANSWERS, parts[0] | {"logits": logits})

    @cached_property
    def _features(self) -> tuple[ModelConfig, AnyPath | None]:
        """The folds share the model's encoder and starting weights, which use no labels."""
        corpus = self.corpora[0]
        encoder = features.fit_encoder(self.job, corpus, Local(), folds_digits=self.folds_digits)
        config = features.model_config(self.job, corpus, encoder)
        weights = features.write_starting_weights(
            self.job, corpus, config.encoder, self.scratch, Local()
        )
        return config, weights

    def _train_spec(self, number: int, clock: Clock) -> TrainSpec:
        """It validates once, on a few training rows, since held-out ones must not pick an epoch."""
        corpus = self.corpora[number]
        config, pretrained = self._features
        shards = features.encode(corpus, config.encoder, self.scratch, Local())
        few_rows = next(in_order(shards.train, at_once=8))
        dummy_validation = IdShard.write(self.scratch / "few", few_rows, len(config.labels))
        usual = features.schedule_for(self.job, corpus)
        one_long_epoch = replace(
            usual, epochs=1, epoch_steps=usual.steps, validate_every=usual.steps
        )
        spec = features.train_spec(
            self.job,
            config,
            one_long_epoch,
            IdShards(shards.train, [dummy_validation]),
            checkpoint=self.out / f"fit-{number}",
            pretrained=pretrained,
            thesaurus=self.thesaurus,
        )
        rows_left = [each.manifest.splits["train"] for each in self.corpora[number:]]
        own_share = rows_left[0] / sum(rows_left)
        return replace(
            spec, finish_within_seconds=max(clock.left() * LEARNING_SHARE * own_share, 1)
        )

    def _answer(
        self, number: int, corpus: Prepared, model: StoredModel, device: torch.device
    ) -> None:
        classifier = Classifier(model, "gpu" if device.type == "cuda" else "cpu")
        arrays = {"logits": classifier.logits(held_out_rows([corpus])["fields"])}
        if number == 0:
            model.write(self.out)
            arrays["rows_per_second"] = np.array(_scoring_speed(classifier, corpus))
        _write_arrays(self._answers_file(number), arrays)

    def _answers_file(self, number: int) -> AnyPath:
        return self.out / f"answers-{number}.safetensors"


def held_out_rows(corpora: list[Prepared]) -> pa.RecordBatch:
    """Return the validation rows of all the corpora, in the order in which they are answered."""
    shards = [shard for corpus in corpora for shard in corpus.shards("validation")]
    return pa.concat_batches([read_shard(shard) for shard in shards])


def read_answers(folder: AnyPath) -> tuple[np.ndarray, float]:
    """Return a finished candidate's logits on the held-out rows, and its rows a second."""
    arrays = _read_arrays(folder / ANSWERS)
    return arrays["logits"], arrays["rows_per_second"].item()


def _read_arrays(path: AnyPath) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(checksums.read_tensors(path, checkpoint.WAY_OUT))


def _write_arrays(path: AnyPath, arrays: dict[str, np.ndarray]) -> None:
    paths.write_file(path, checksums.save_tensors(safetensors.numpy.save, arrays))


def _scoring_speed(classifier: Classifier, corpus: Prepared) -> float:
    """Time it from text to logits, and take the better of two tries."""
    texts = corpus.first_characters(TIMED_CHARACTERS)[0]
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        classifier.logits(texts)
        seconds.append(time.perf_counter() - began)
    return len(texts) / min(seconds)
