"""Holding a race: size up the corpus, cut its folds, run the heats, and give the verdict."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.cluster import resources, trials, visibility, waiting
from textray.console import bar, duration, say
from textray.corpus.prepared import Prepared
from textray.errors import TextrayError
from textray.jobs import TrainJob
from textray.pipelines.race import heat
from textray.pipelines.race.director import Director
from textray.pipelines.race.heat import Heat
from textray.pipelines.race.record import RaceRecord
from textray.pipelines.train.closing import left_to_train
from textray.pipelines.train.inputs import Inputs
from textray.pipelines.train.unfinished import Slot
from textray.search import lineup, verdict
from textray.search.clock import Clock
from textray.search.lineup import Facts
from textray.search.verdict import Standing
from textray.storage.paths import AnyPath
from textray.text import normalise, words
from textray.training.schedule import class_weights

SURVEYED_CHARACTERS = 2**20


@dataclass(frozen=True)
class Race:
    budget: float
    leaderboard: list[Standing]  # the winner first
    skipped: dict[str, str]  # by family, with the reason
    held_out_rows: int
    folds: int  # whose rows are among those
    sample: int | None  # the training rows, if they were not all


def rows_within(whole: Prepared, budget: float) -> int:
    return _facts(whole, gpu=False).rows_within(budget)


def weights_of(job: TrainJob, corpus: Prepared) -> np.ndarray:
    labels = corpus.manifest.labels
    return class_weights(job.training, [*labels], np.array([*labels.values()]))


def hold(
    found: Inputs,
    whole: Prepared,
    slot: Slot[RaceRecord],
    folder: AnyPath,
    began: float,
    budget: float,
) -> tuple[Race, TrainJob]:
    """The result, and the job of the winner or of a winning blend's first member."""
    assert slot.record
    job, labels, out = found.job, whole.manifest.labels, slot.checkpoint(slot.record)
    corpus = whole.part(slot.record.rows, folder / "sample")
    alone = replace(job.hardware, workers=None)  # `workers` is the entries at a time
    facts = _facts(corpus, gpu=resources.budget(alone).device == "gpu")
    entries, unsuited = lineup.for_corpus(job, facts, whole.manifest.splits["train"])
    each, at_once = resources.for_trials(alone, len(entries), job.hardware.workers)
    corpora = [corpus, *(corpus.fold(i, folder / f"fold-{i}") for i in range(facts.folds))]
    truth = pc.index_in(heat.held_out(corpora)["label"], pa.array(labels)).to_numpy()

    sample = None if corpus is whole else facts.rows
    test_rows = corpus.manifest.splits.get("test", 0)  # a sample has none
    testing = sum(entry.seconds_to_score(test_rows, facts) for entry in entries)
    say(
        f"Racing {', '.join(entry.family for entry in entries)}"
        + f" on a sample of {facts.rows:,} rows" * bool(sample)
        + f", with a --budget of {duration(budget)}: {at_once} at a time, each on {each}."
    )
    waiting.for_one(each, job.hardware)
    visibility.check(found.shared(slot.storage, folder))  # again, as these may be other nodes
    with bar("Racing", len(entries)) as progress:
        template = Heat(replace(found, pool=[], test=[], files=[]), corpora, each, folder, out)
        clock = Clock(began, max(left_to_train(budget, testing / at_once), 1))
        director = Director(entries, facts, template, truth, slot, clock, progress)
        trials.run(director, each, at_once, job.hardware.wait_minutes)

    record = director.record
    if not record.finished:
        slot.end()
        family, reason = next(iter(record.dropped.items()))
        raise TextrayError(f"The race gave no model. As for {family}, {reason}.")
    answers = {family: heat.read_answers(out / family) for family in sorted(record.finished)}
    board = verdict.standings(answers, truth, weights_of(job, whole), blending=not sample)
    [winner] = (entry for entry in entries if entry.family == board[0].model.split("+")[0])
    result = Race(budget, board, record.dropped | unsuited, len(truth), facts.folds, sample)
    return result, winner.job(job)


def _facts(corpus: Prepared, gpu: bool) -> Facts:
    texts = pa.concat_arrays(corpus.first_characters(SURVEYED_CHARACTERS))
    rows, length = corpus.manifest.splits, float(normalise.lengths(texts).mean())
    has_words = words.are_found(normalise.join(texts))
    return Facts(rows["train"], rows["validation"], length, has_words, gpu)
