"""A prepared corpus: shuffled text shards for each split, and a manifest that is written last."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textray.console import counted
from textray.corpus import amazon, hashes
from textray.corpus.columns import SourceColumns
from textray.corpus.discovery import MANIFEST, SHARDS
from textray.corpus.files import File
from textray.corpus.hashes import TrainingHashes
from textray.corpus.partition import shard_name
from textray.corpus.shards import ShardTable, check_shards, read_columns
from textray.corpus.sources import Source
from textray.errors import require
from textray.storage import paths
from textray.storage.paths import AnyPath, atomically, read_document, write_document
from textray.text import normalise
from textray.text.normalise import slices

FORMAT_VERSION = 3
REJECTS = "rejects.parquet"
FOLDS = 5
PROVENANCE = ("source", pa.field("source", pa.string())), ("row", pa.field("row", pa.int64()))


@dataclass(frozen=True)
class Manifest:
    """What a prepared corpus holds, and what was dropped from it. It is stored as JSON."""

    rows: int  # usable, before de-duplication
    labels: dict[str, int]
    rejected: dict[str, int]
    duplicates: int
    in_test: int  # training rows dropped because their text is in the test set
    test_rejected: dict[str, int]
    splits: dict[str, int]
    shards: dict[str, list[str]]
    sources: list[str]
    origin: SourceColumns
    fingerprint: str
    unsampled: int = 0  # rows that a balanced sample left over
    star_titles: int = 0
    validation_sources: list[str] = field(default_factory=list)  # none if the rows were drawn
    in_validation: int = 0  # training rows dropped because their text is in those files
    validation_left_out: dict[str, int] = field(default_factory=dict)  # their rows, by reason

    def summary(self) -> str:
        """Describe the classes, the splits and the dropped rows, for the user."""
        splits = ", ".join(f"{rows:,} {split}" for split, rows in self.splits.items())
        dropped = {
            "duplicates": self.duplicates,
            "also in the test set": self.in_test,
            "also in the validation set": self.in_validation,
            "outside the sample": self.unsampled,
        }
        dropped |= {f"with {reason}": rows for reason, rows in self.rejected.items()}
        text = ", ".join(f"{rows:,} {why}" for why, rows in dropped.items() if rows)
        summary = f"{len(self.labels)} classes. Rows: {splits}. Dropped: {text or 'none'}."
        if self.validation_left_out:
            summary += f" Left out of the validation set: {counted(self.validation_left_out)}."
        if self.star_titles:
            summary += f" {amazon.describe_blanked(self.star_titles, sentence=True)}"
        rare = [repr(label) for label, rows in self.labels.items() if rows < 3]
        if rare:
            summary += f" Labels with one or two rows, perhaps mistyped: {', '.join(rare[:10])}."
        return summary


@dataclass(frozen=True)
class Prepared:
    """A prepared corpus: its folder and its manifest."""

    folder: AnyPath
    manifest: Manifest
    validation_folder: AnyPath | None = None  # of a run that validates on only some of the rows

    @classmethod
    def open(cls, folder: AnyPath) -> Self:
        """Read a corpus's manifest, and check that all its shards are there."""
        content = read_document(folder / MANIFEST, FORMAT_VERSION)
        origin = SourceColumns.from_json(content.pop("origin"))
        missing = {name for names in content["shards"].values() for name in names}
        missing -= paths.names_in(folder)
        require(
            not missing, f"{folder} lacks {min(missing, default='')}. Prepare or copy it again."
        )
        shards = [folder / name for names in content["shards"].values() for name in names]
        check_shards(shards)
        return cls(folder.absolute(), Manifest(**content, origin=origin))

    @classmethod
    def named_by(cls, data: Sequence[str]) -> Self | None:
        """Open the prepared corpus that the DATA arguments name, if they name one."""
        folders = list(filter(_is_prepared, map(paths.locate, data)))
        if not folders:
            return None
        require(len(data) == 1, f"{folders[0]} is a prepared corpus, and must be the only DATA.")
        return cls.open(folders[0])

    def save(self) -> None:
        """Write the manifest, which marks the corpus as whole."""
        write_document(self.folder / MANIFEST, FORMAT_VERSION, asdict(self.manifest))

    def shards(self, split: str) -> list[AnyPath]:
        """List the paths of a split's shards."""
        folder = self.folder
        if split == "validation" and self.validation_folder:
            folder = self.validation_folder
        return [folder / name for name in self.manifest.shards.get(split, [])]

    def sources(self, split: str) -> list[Source]:
        """Return a split's shards as input for a model."""
        shards = (ShardTable.probe(File(str(path), path)) for path in self.shards(split))
        return [Source(shard, ("fields",), "label", keep=PROVENANCE) for shard in shards]

    def held_out(self) -> list[Source]:
        """Return the test split, or without one the validation split, as input for a model."""
        return self.sources("test") or self.sources("validation")

    def sample_texts(self, rows: int) -> pa.LargeListArray:
        """Read the first training texts, which are an even sample of them all."""
        texts: list[pa.Array] = []
        for path in self.shards("train"):
            if sum(map(len, texts)) < rows:
                texts.append(read_shard(path)["fields"])
        return pa.concat_arrays(texts)[:rows]

    def first_characters(self, most: int) -> list[pa.LargeListArray]:
        """Read the first training texts, in batches, until they come to `most` characters."""
        batches = []
        for path in self.shards("train"):
            if most > 0:
                fields = read_shard(path)["fields"]
                ends = normalise.lengths(fields).cumsum()
                batches += slices(fields[: ends.searchsorted(most) + 1])
                most -= ends[-1]
        return batches

    def seen(self) -> TrainingHashes:
        """Hash the training texts, so that a model can tell later which it was trained on."""
        order_hashes = np.empty(0, np.uint64)
        for path in self.shards("train"):  # which are sorted by order hash
            order_hashes = np.union1d(order_hashes, hashes.of(read_shard(path)["fields"])[:, 0])
            if len(order_hashes) > hashes.MOST_HASHES:
                break
        return TrainingHashes.of(order_hashes)

    def subset(self, rows: int, folder: AnyPath) -> Self:
        """Write a smaller corpus: `rows` training rows, no more for validation, and no test split.

        If that is all of the training rows, return this corpus itself.
        """
        if rows >= self.manifest.splits["train"]:
            return self
        return self._made_of(self._first("train", rows), self._first("validation", rows), folder)

    def fold(self, number: int, folder: AnyPath) -> Self:
        """Write a cross-validation fold: the training rows alone, with a fifth for validation."""
        rows = pa.concat_tables(self._first("train", self.manifest.splits["train"]))
        start = len(rows) * number // FOLDS
        end = len(rows) * (number + 1) // FOLDS
        rest = pa.concat_tables([rows[:start], rows[end:]])
        return self._made_of([rest], [rows[start:end]], folder)

    def validation_rows(self) -> pa.Table:
        """Read the whole validation split."""
        return pa.concat_tables(self._first("validation", self.manifest.splits["validation"]))

    def with_validation(self, rows: pa.Table, folder: AnyPath) -> Self:
        """Return the corpus with these rows, written to `folder`, as its validation split."""
        written = self._made_of([], [rows], folder).manifest
        manifest = replace(
            self.manifest,
            splits=self.manifest.splits | written.splits,
            shards=self.manifest.shards | written.shards,
        )
        return replace(self, manifest=manifest, validation_folder=folder)

    def _first(self, split: str, rows: int) -> Iterator[pa.Table]:
        for path in self.shards(split):
            if rows > 0:
                kept = read_columns(path)[:rows]
                yield kept
                rows -= len(kept)

    def _made_of(
        self, train: Iterable[pa.Table], validation: Iterable[pa.Table], folder: AnyPath
    ) -> Self:
        splits: defaultdict[str, int] = defaultdict(int)
        shards: defaultdict[str, list[str]] = defaultdict(list)
        for split, tables in ("train", train), ("validation", validation):
            for number, table in enumerate(tables):
                with atomically(folder / shard_name(split, number), durable=False) as stream:
                    pq.write_table(table, stream, compression="zstd")
                splits[split] += len(table)
                shards[split].append(shard_name(split, number))
        return type(self)(folder, replace(self.manifest, splits=dict(splits), shards=dict(shards)))


def read_shard(path: AnyPath) -> pa.RecordBatch:
    """Read a text shard's fields and labels."""
    return pa.concat_batches(read_columns(path, ["fields", "label"]).to_batches())


def _is_prepared(folder: AnyPath) -> bool:
    return (folder / MANIFEST).is_file() and any(
        re.fullmatch(SHARDS, name) for name in paths.names_in(folder)
    )
