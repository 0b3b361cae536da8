"""Id shards: encoded rows in Arrow files, which a training worker opens one at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.corpus.prepared import read_shard
from textray.storage.paths import AnyPath, atomically
from textray.text.encoder import Encoder
from textray.text.normalise import slices
from textray.text.ragged import Examples, Ragged
from textray.text.thesaurus import Thesaurus


@dataclass(frozen=True)
class IdShard:
    """One file of encoded rows and their class numbers."""

    path: AnyPath
    class_rows: np.ndarray  # the number of rows of each class
    texts: AnyPath | None = None  # the text shard that has the same rows
    length: int | None = None  # for a model that reads fewer ids than are stored

    @property
    def rows(self) -> int:
        """The number of rows in the shard."""
        return int(self.class_rows.sum())

    @classmethod
    def write(cls, path: AnyPath, examples: Examples, classes: int) -> Self:
        """Write examples as a shard."""
        batch = pa.record_batch({"ids": examples.ids.to_arrow(), "label": examples.labels})
        with (
            atomically(path, durable=False) as stream,
            pa.ipc.new_file(stream, batch.schema) as writer,
        ):
            writer.write(batch)
        return cls(path, np.bincount(examples.labels, minlength=classes))

    def load(self) -> Examples:
        """Read the shard's examples, cut to `length` if there is one."""
        batch = pa.ipc.open_file(self.path.read_bytes()).get_batch(0)
        ids = Ragged.from_arrow(batch["ids"])
        return Examples(ids.cut(self.length) if self.length else ids, batch["label"].to_numpy())

    def load_texts(self) -> pa.LargeListArray:
        """Read the texts that the shard's rows were encoded from."""
        assert self.texts
        return read_shard(self.texts)["fields"]


def encode_shard(
    shard: AnyPath, encoder: Encoder, classes: Sequence[str], folder: AnyPath
) -> IdShard:
    """Encode a text shard, and write it into `folder` as an id shard."""
    records = read_shard(shard)
    ids = Ragged.concatenate([encoder(texts) for texts in slices(records["fields"])])
    labels = pc.index_in(records["label"], pa.array(classes)).to_numpy()
    written = IdShard.write(folder / f"{shard.stem}.arrow", Examples(ids, labels), len(classes))
    return replace(written, texts=shard)


@dataclass(frozen=True)
class Augmenter:
    """Encodes training texts with some of their words swapped for synonyms."""

    thesaurus: Thesaurus
    encoder: Encoder

    def encode(self, texts: pa.LargeListArray, draws: Iterable[np.random.Generator]) -> Ragged:
        """Swap words in each row, with that row's own random generator, and encode the rows."""
        return self.encoder(self.thesaurus.vary(texts, draws))
