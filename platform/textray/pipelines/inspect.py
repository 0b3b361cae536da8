"""What a corpus holds, counted chunk by chunk before any time is spent on it.

Show what would be read. It runs in this process, on the first records of a large corpus.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.console import bar
from textray.corpus import chunks, labels, partition, sources
from textray.corpus.chunks import Chunk
from textray.corpus.formats.table import EXCERPT
from textray.corpus.prepared import Prepared
from textray.jobs import EncoderSettings, InspectJob
from textray.text import characters, normalise
from textray.text.characters import Characters

CUTS = (128, 256, 512, 1014)
EXAMPLES = 3  # of each reason
TEXT_SAMPLE = 50_000  # rows, on which the alphabet is tried
SAMPLE_CHARACTERS = 2**24


@dataclass(frozen=True)
class SurveyedFile:
    name: str
    format: str
    text: tuple[str, ...]
    label: str | None
    held_out: bool  # as the test set, and so not counted


@dataclass(frozen=True)
class Reject:
    source: str
    row: int
    error: str
    text: str


@dataclass(frozen=True)
class Survey:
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
    """Keeps about 30 bytes for each row, and an even sample of the texts."""

    def __init__(self, encoder_settings: EncoderSettings) -> None:
        self.encoder_settings = encoder_settings
        self.records = self.star_titles = 0
        self.labels, self.rejected = Counter[str](), Counter[str]()
        self.examples: list[Reject] = []
        self._keys: list[pa.RecordBatch] = []
        self._lengths = [np.empty(0, np.int64)]
        self._sample: pa.RecordBatch | None = None

    def add(self, chunk: Chunk) -> None:
        self.records += len(chunk)
        self.star_titles += chunk.star_titles
        self.labels += chunk.counts("label")
        self._add_rejects(chunk)

        usable = partition.hashed(chunk.usable.select(["fields", "label"]))
        self._keys.append(usable.select(partition.KEYS))
        self._lengths.append(normalise.lengths(usable["fields"]))
        sample = usable.select(["fields", "place"])
        sample = pa.concat_batches([self._sample or sample[:0], sample])
        lowest = np.argsort(sample["place"])[:TEXT_SAMPLE]
        before = np.cumsum(np.append(0, normalise.lengths(sample["fields"])[lowest]))[:-1]
        self._sample = sample.take(lowest[before < SAMPLE_CHARACTERS])

    def survey(self, files: Sequence[SurveyedFile], complete: bool) -> Survey:
        classes, lengths = labels.merge(self.labels), np.concatenate(self._lengths)
        distinct, conflicts = self._distinct(list(classes)) if len(lengths) else (0, 0)
        cuts = sorted({*CUTS, self.encoder_settings.length or CUTS[0]})
        bins = np.bincount(np.ceil(np.log2(lengths.clip(min=16))).astype(int))
        encoder = Characters(
            alphabet=characters.CONNEAU,
            length=cuts[-1] + 1,
            pinyin=self.encoder_settings.encoder == "pinyin",
        )
        coverage, uncovered, needed = 1.0, "", lengths
        if self._sample:
            texts = encoder.texts(encoder.affordable(self._sample["fields"]))
            needed = pc.utf8_length(texts).to_numpy() if encoder.pinyin else lengths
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
            lengths={2**i: int(rows) for i, rows in enumerate(bins) if bins[: i + 1].any()},
            median_length=int(np.median(lengths)) if len(lengths) else 0,
            cut={length: int((needed > length).sum()) / max(len(needed), 1) for length in cuts},
            coverage=coverage,
            uncovered=uncovered,
            encoder=encoder.name,
        )

    def _add_rejects(self, chunk: Chunk) -> None:
        rejected = chunk.rejected
        for reason, count in chunk.counts("error").items():
            wanted = max(EXAMPLES - self.rejected[reason], 0)
            for r in rejected.filter(pc.equal(rejected["error"], reason))[:wanted].to_pylist():
                text = " ".join(r["fields"])[:EXCERPT]
                self.examples.append(Reject(r["source"], r["row"], reason, text))
            self.rejected[reason] += count

    def _distinct(self, classes: Sequence[str]) -> tuple[int, int]:
        """The rows that de-duplication would leave, and the texts that it would leave twice."""
        keys = pa.concat_batches(self._keys)
        label = labels.relabel(keys["label"], labels.spelt_as(classes)).fill_null("")
        firsts = partition.first_copies(pa.table(keys.set_column(2, "label", label)))
        _, copies = np.unique(keys["place"].to_numpy()[firsts], return_counts=True)
        return len(firsts), int((copies > 1).sum())


def inspect(job: InspectJob) -> Survey:
    if prepared := Prepared.named_by(job.data):
        test = prepared.sources("test")
        found = [*prepared.sources("train"), *prepared.sources("validation"), *test]
    else:
        found = sources.plan(job.data, job.reading, labelled=None)
        test = sources.hold_out(found)
    pool = sources.without(found, test)
    files = [
        SurveyedFile(source.name, source.table.format, source.text, source.label, held_out)
        for held_out, some in ((False, pool), (True, test))
        for source in some
    ]

    surveyor = Surveyor(job.encoder_settings)
    with bar("Reading") as progress:
        for chunk in (chunk for source in pool for chunk in chunks.read(source)):
            wanted = chunk.first(job.sample - surveyor.records)
            if len(wanted):
                surveyor.add(wanted)
            if len(wanted) < len(chunk):
                return surveyor.survey(files, complete=False)
            progress(0, f"{surveyor.records:,} records")
    return surveyor.survey(files, complete=True)
