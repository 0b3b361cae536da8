"""A prepared corpus: shuffled text shards for each split, and a manifest that is written last."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textray.corpus import hashes
from textray.corpus.columns import SourceColumns
from textray.corpus.discovery import MANIFEST, SHARDS
from textray.corpus.files import File
from textray.corpus.formats.parquet import Parquet
from textray.corpus.hashes import TrainingHashes
from textray.corpus.partition import shard_name
from textray.corpus.sources import Source
from textray.errors import require
from textray.storage import paths
from textray.storage.paths import AnyPath, atomically, read_document, write_document
from textray.text import normalise
from textray.text.normalise import slices

FORMAT_VERSION = 2
REJECTS = "rejects.parquet"
FOLDS = 5
PROVENANCE = ("source", pa.field("source", pa.string())), ("row", pa.field("row", pa.int64()))


@dataclass(frozen=True)
class Manifest:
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

    def summary(self) -> str:
        splits = ", ".join(f"{rows:,} {split}" for split, rows in self.splits.items())
        dropped = {"duplicates": self.duplicates, "also in the test set": self.in_test}
        dropped |= {"outside the sample": self.unsampled}
        dropped |= {f"with {reason}": rows for reason, rows in self.rejected.items()}
        text = ", ".join(f"{rows:,} {why}" for why, rows in dropped.items() if rows)
        summary = f"{len(self.labels)} classes. Rows: {splits}. Dropped: {text or 'none'}."
        if self.star_titles:
            summary += f' Blanked {self.star_titles:,} automatic titles such as "Five Stars".'
        if rare := [repr(label) for label, rows in self.labels.items() if rows < 3]:
            summary += f" Labels with one or two rows, perhaps mistyped: {', '.join(rare[:10])}."
        return summary


@dataclass(frozen=True)
class Prepared:
    folder: AnyPath
    manifest: Manifest

    @classmethod
    def open(cls, folder: AnyPath) -> Self:
        content = read_document(folder / MANIFEST, FORMAT_VERSION)
        origin = SourceColumns.from_json(content.pop("origin"))
        missing = {name for names in content["shards"].values() for name in names}
        missing -= paths.names_in(folder)
        require(
            not missing, f"{folder} lacks {min(missing, default='')}. Prepare or copy it again."
        )
        return cls(folder.absolute(), Manifest(**content, origin=origin))

    @classmethod
    def named_by(cls, data: Sequence[str]) -> Self | None:
        """The prepared corpus that the DATA arguments name, if they name one."""
        folders = list(filter(_is_prepared, map(paths.locate, data)))
        if not folders:
            return None
        require(len(data) == 1, f"{folders[0]} is a prepared corpus, and must be the only DATA.")
        return cls.open(folders[0])

    def save(self) -> None:
        write_document(self.folder / MANIFEST, FORMAT_VERSION, asdict(self.manifest))

    def shards(self, split: str) -> list[AnyPath]:
        return [self.folder / name for name in self.manifest.shards.get(split, [])]

    def sources(self, split: str) -> list[Source]:
        shards = (Parquet.probe(File(str(path), path)) for path in self.shards(split))
        return [Source(shard, ("fields",), "label", keep=PROVENANCE) for shard in shards]

    def held_out(self) -> list[Source]:
        """The test split, or without one the validation split, as input for a model."""
        return self.sources("test") or self.sources("validation")

    def sample(self, rows: int) -> pa.LargeListArray:
        """The first training texts, which are an even sample of them all."""
        texts: list[pa.Array] = []
        for path in self.shards("train"):
            if sum(map(len, texts)) < rows:
                texts.append(read_shard(path)["fields"])
        return pa.concat_arrays(texts)[:rows]

    def first_characters(self, most: int) -> list[pa.LargeListArray]:
        """The first training texts that come to so many, in batches."""
        batches = []
        for path in self.shards("train"):
            if most > 0:
                ends = normalise.lengths(fields := read_shard(path)["fields"]).cumsum()
                batches += slices(fields[: ends.searchsorted(most) + 1])
                most -= ends[-1]
        return batches

    def seen(self) -> TrainingHashes:
        places = np.empty(0, np.uint64)
        for path in self.shards("train"):  # which are in order of place
            places = np.union1d(places, hashes.of(read_shard(path)["fields"])[:, 0])
            if len(places) > hashes.MOST_HASHES:
                break
        return TrainingHashes.of(places)

    def part(self, rows: int, folder: AnyPath) -> Self:
        """So many training rows, and no more for validation, as a corpus with no test split."""
        if rows >= self.manifest.splits["train"]:
            return self
        return self._made_of(self._first("train", rows), self._first("validation", rows), folder)

    def fold(self, number: int, folder: AnyPath) -> Self:
        """A corpus of the training rows alone, which validates on one of their fifths."""
        rows = pa.concat_tables(self._first("train", self.manifest.splits["train"]))
        start, end = (len(rows) * edge // FOLDS for edge in (number, number + 1))
        rest = pa.concat_tables([rows[:start], rows[end:]])
        return self._made_of([rest], [rows[start:end]], folder)

    def _first(self, split: str, rows: int) -> Iterator[pa.Table]:
        for path in self.shards(split):
            if rows > 0:
                yield (kept := pq.read_table(pa.BufferReader(path.read_bytes()))[:rows])
                rows -= len(kept)

    def _made_of(
        self, train: Iterable[pa.Table], validation: Iterable[pa.Table], folder: AnyPath
    ) -> Self:
        splits, shards = defaultdict[str, int](int), defaultdict[str, list[str]](list)
        for split, tables in ("train", train), ("validation", validation):
            for number, table in enumerate(tables):
                with atomically(folder / shard_name(split, number), durable=False) as stream:
                    pq.write_table(table, stream, compression="zstd")
                splits[split] += len(table)
                shards[split].append(shard_name(split, number))
        return type(self)(folder, replace(self.manifest, splits=dict(splits), shards=dict(shards)))


def _is_prepared(folder: AnyPath) -> bool:
    return (folder / MANIFEST).is_file() and any(
        re.fullmatch(SHARDS, name) for name in paths.names_in(folder)
    )


def read_shard(path: AnyPath) -> pa.RecordBatch:
    with pq.ParquetFile(pa.BufferReader(path.read_bytes())) as shard:
        return pa.concat_batches(shard.read(["fields", "label"]).to_batches())
