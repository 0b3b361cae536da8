"""Which models `auto` races on a corpus, and why it leaves the others out."""

from dataclasses import dataclass, field, replace
from typing import Any

from textray import models
from textray.corpus.prepared import FOLDS
from textray.jobs import TrainJob
from textray.training.schedule import Schedule

CHARACTERS_A_SECOND, LEAST_SAMPLE = 200_000, 50_000_000  # that a race takes, for its budget
FEW_VALIDATION_ROWS, HELD_OUT_ROWS = 2000, 4000  # below the first, folds make up the second
MANY_ROWS = 100_000  # from which a character network may win
SCORING = 0.4  # the time to score a row, as a share of that to learn from it
GPU_SPEED_UP = 20  # a guess, which decides only what is started


@dataclass(frozen=True)
class Facts:
    rows: int  # for training
    validation_rows: int
    length: float  # the mean, in characters
    has_words: bool  # whether the tokenizer finds them in its script
    gpu: bool

    @property
    def folds(self) -> int:
        if self.validation_rows >= FEW_VALIDATION_ROWS or not FOLDS * 2 <= self.rows < MANY_ROWS:
            return 0
        return min(-((self.validation_rows - HELD_OUT_ROWS) * FOLDS // self.rows), FOLDS)

    def rows_within(self, budget: float) -> int:
        return int(max(budget * CHARACTERS_A_SECOND, LEAST_SAMPLE) / self.length) + 1


@dataclass(frozen=True)
class Entry:
    family: str
    microseconds: tuple[float, float]  # that one core takes to learn from a row, and a character
    settings: dict[str, Any] = field(default_factory=dict)
    is_network: bool = True

    def job(self, asked: TrainJob) -> TrainJob:
        """A network's rate would freeze a linear model, so `lr` is for the networks alone."""
        shape = models.family(self.family).settings_type(**self.settings)
        recipe = asked.training if self.is_network else replace(asked.training, lr=None)
        return replace(asked, model=self.family, model_settings=shape, training=recipe)

    def schedule(self, asked: TrainJob, facts: Facts) -> Schedule:
        job = self.job(asked)
        return Schedule.of(job.training, facts.rows, job.model_settings.training_defaults)

    def seconds(self, asked: TrainJob, facts: Facts) -> float:
        """Roughly, for its model and its folds."""
        schedule = self.schedule(asked, facts)
        rows = schedule.steps * schedule.batch_size * (1 + facts.folds * (1 - 1 / FOLDS))
        return self._seconds_for(rows, facts)

    def seconds_to_score(self, rows: int, facts: Facts) -> float:
        return SCORING * self._seconds_for(rows, facts)

    def _seconds_for(self, rows: float, facts: Facts) -> float:
        row, character = self.microseconds
        speed_up = GPU_SPEED_UP if facts.gpu and self.is_network else 1
        return rows * (row + character * facts.length) / 1e6 / speed_up


SMALL_VECTORS = {"dimensions": 96}
LINEAR = [
    Entry("ngram", (100, 0.22), is_network=False),
    Entry("bayes", (30, 0.05), is_network=False),
]
KIMCNN = Entry(
    "kimcnn",
    (120, 2.7),
    {**SMALL_VECTORS, "channels": "nonstatic", "min_kernel": 1, "max_kernel": 3},
)
HAN = Entry("han", (500, 4), SMALL_VECTORS)
CRNN = Entry("crnn", (500, 12))
VDCNN, SLIM_VDCNN = Entry("vdcnn", (1500, 28)), Entry("vdcnn", (400, 4), {"width": 0.25})

OUTDONE = ("bow", "tfidf", "centroids", "dcnn", "lstm", "doccnn", "charcnn")


def for_corpus(asked: TrainJob, facts: Facts, all_rows: int) -> tuple[list[Entry], dict[str, str]]:
    """The entries, the cheapest first, and for each other family the reason."""
    entries, reasons = list(LINEAR), {}
    for entry in KIMCNN, HAN:
        if facts.has_words:
            entries.append(entry)
        else:
            reasons[entry.family] = "the tokenizer finds no words in this script"
    for entry in CRNN, VDCNN if facts.gpu else SLIM_VDCNN:
        if all_rows >= MANY_ROWS or not facts.has_words:
            entries.append(entry)
        else:
            reasons[entry.family] = f"character networks seldom win below {MANY_ROWS:,} rows"
    reasons |= dict.fromkeys(OUTDONE, "a relative is usually as accurate for the time")
    return sorted(entries, key=lambda entry: entry.seconds(asked, facts)), reasons
