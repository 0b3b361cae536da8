"""`inspect` shows what a corpus holds, before any time is spent on training.

It counts chunk by chunk in this process, and reads only the first records of a large corpus.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.console import bar
from textray.corpus import chunks, labels, partition
from textray.corpus.chunks import Chunk
from textray.corpus.formats.table import EXCERPT
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.corpus.splits import SplitFinder, Splits
from textray.jobs import EncoderSettings, InspectJob
from textray.text import characters, normalise
from textray.text.characters import Characters

CUTS = (128, 256, 512, 1014)  # the values of `length` whose effect is shown
EXAMPLES = 3  # of rejected rows, for each reason

# The limits of the sample on which the alphabet is tried.
SAMPLE_ROWS = 50_000
SAMPLE_CHARACTERS = 2**24


@dataclass(frozen=True)
class SurveyedFile:
    """One input file, with the format and the columns that it would be read by."""

    name: str
    format: str
    text: tuple[str, ...]
    label: str | None
    held_out: bool  # and so not counted
    split: str = "train"


@dataclass(frozen=True)
class Reject:
    """One record that cannot be used, and why."""

    source: str
    row: int
    error: str
    text: str


@dataclass(frozen=True)
class Survey:
    """What `inspect` found in a corpus."""

    files: list[SurveyedFile]
    complete: bool  # false if the counts are of the first records only
    rows: int  # usable, before de-duplication
    labels: dict[str, int]
    rejected: dict[str, int]
    examples: list[Reject]
    duplicates: int
    conflicts: int  # texts that have more than one label
    star_titles: int
    lengths: dict[int, int]  # rows of up to so many characters, and more than the key before
    median_length: int
    cut: dict[int, float]  # the share of rows that each `length` would cut
    coverage: float  # the share of characters that VDCNN's alphabet has
    uncovered: str  # the commonest that it lacks
    encoder: str  # that training would take


class Surveyor:
    """Adds chunks up into a `Survey`. It keeps about 30 bytes a row, and a sample of the texts."""

    def __init__(self, encoder_settings: EncoderSettings) -> None:
        self.encoder_settings = encoder_settings
        self.records = 0
        self.star_titles = 0
        self.labels = Counter[str]()
        self.rejected = Counter[str]()
        self.examples: list[Reject] = []
        self._keys: list[pa.RecordBatch] = []
        self._lengths = [np.empty(0, np.int64)]
        self._sample: pa.RecordBatch | None = None

    def add(self, chunk: Chunk) -> None:
        """Count one chunk's records."""
        self.records += len(chunk)
        self.star_titles += chunk.star_titles
        self.labels += chunk.counts("label")
        self._add_rejects(chunk)

        usable = partition.hashed(chunk.usable.select(["fields", "label"]))
        self._keys.append(usable.select(partition.KEYS))
        self._lengths.append(normalise.lengths(usable["fields"]))
        self._add_to_sample(usable.select(["fields", partition.ORDER_HASH]))

    def survey(self, files: Sequence[SurveyedFile], complete: bool) -> Survey:
        """Return the survey of the chunks so far."""
        classes = labels.merge(self.labels)
        lengths = np.concatenate(self._lengths)
        distinct, conflicts = self._count_distinct(list(classes)) if len(lengths) else (0, 0)
        cuts = sorted({*CUTS, self.encoder_settings.length or CUTS[0]})
        encoder = Characters(
            alphabet=characters.CONNEAU,
            length=cuts[-1] + 1,
            pinyin=self.encoder_settings.encoder == "pinyin",
        )
        coverage = 1.0
        uncovered = ""
        encoded_lengths = lengths
        if self._sample:
            texts = encoder.texts(encoder.affordable(self._sample["fields"]))
            if encoder.pinyin:
                encoded_lengths = pc.utf8_length(texts).to_numpy()
            coverage, uncovered = characters.coverage(encoder.alphabet, texts)
            encoder = encoder.with_alphabet(self.encoder_settings.encoder, self._sample["fields"])
        return Survey(
            files=list(files),
            complete=complete,
            rows=len(lengths),
            labels=classes,
            rejected=dict(self.rejected),
            examples=self.examples,
            duplicates=len(lengths) - distinct,
            conflicts=conflicts,
            star_titles=self.star_titles,
            lengths=_length_histogram(lengths),
            median_length=int(np.median(lengths)) if len(lengths) else 0,
            cut={length: _share_longer(encoded_lengths, length) for length in cuts},
            coverage=coverage,
            uncovered=uncovered,
            encoder=encoder.name,
        )

    def _add_rejects(self, chunk: Chunk) -> None:
        rejected = chunk.rejected
        for reason, count in chunk.counts("error").items():
            wanted = max(EXAMPLES - self.rejected[reason], 0)
            examples = rejected.filter(pc.equal(rejected["error"], reason))[:wanted]
            for record in examples.to_pylist():
                text = " ".join(record["fields"])[:EXCERPT]
                self.examples.append(Reject(record["source"], record["row"], reason, text))
            self.rejected[reason] += count

    def _add_to_sample(self, rows: pa.RecordBatch) -> None:
        """Keep the rows with the lowest hashes so far, which are an even sample."""
        if self._sample:
            rows = pa.concat_batches([self._sample, rows])
        lowest = np.argsort(rows[partition.ORDER_HASH])[:SAMPLE_ROWS]
        lengths = normalise.lengths(rows["fields"])[lowest]
        characters_before = np.cumsum(lengths) - lengths
        self._sample = rows.take(lowest[characters_before < SAMPLE_CHARACTERS])

    def _count_distinct(self, classes: Sequence[str]) -> tuple[int, int]:
        """Count the rows that de-duplication would leave, and the texts it would leave twice."""
        keys = pa.concat_batches(self._keys)
        label = labels.relabel(keys["label"], labels.spelt_as(classes)).fill_null("")
        firsts = partition.first_copies(pa.table(keys.set_column(2, "label", label)))
        _, copies = np.unique(keys[partition.ORDER_HASH].to_numpy()[firsts], return_counts=True)
        return len(firsts), int((copies > 1).sum())


def inspect(job: InspectJob) -> Survey:
    """Survey up to `job.sample` records of a corpus. Held-out files are listed, not counted."""
    if prepared := Prepared.named_by(job.data):
        rows = prepared.sources("train") + prepared.sources("validation")
        found = Splits(rows, test=prepared.sources("test"))
    else:
        found = SplitFinder(job.reading, labelled=None).for_training(job.data)
    inputs = found.train
    files = [_describe(source, split) for split, each in vars(found).items() for source in each]

    surveyor = Surveyor(job.encoder_settings)
    with bar("Reading") as progress:
        for chunk in (chunk for source in inputs for chunk in chunks.read(source)):
            wanted = chunk.first(job.sample - surveyor.records)
            if len(wanted):
                surveyor.add(wanted)
            if len(wanted) < len(chunk):
                return surveyor.survey(files, complete=False)
            progress(0, f"{surveyor.records:,} records")
    return surveyor.survey(files, complete=True)


def _describe(source: Source, split: str) -> SurveyedFile:
    return SurveyedFile(
        name=source.name,
        format=source.table.format,
        text=source.text,
        label=source.label,
        held_out=split != "train",
        split=split,
    )


def _length_histogram(lengths: np.ndarray) -> dict[int, int]:
    """Count the rows up to each power of two, from the first bin that has any."""
    bins = np.bincount(np.ceil(np.log2(lengths.clip(min=16))).astype(int))
    return {2**i: int(rows) for i, rows in enumerate(bins) if bins[: i + 1].any()}


def _share_longer(lengths: np.ndarray, limit: int) -> float:
    return int((lengths > limit).sum()) / max(len(lengths), 1)
