"""Which of a folder's sources are for training, and which are held out."""

import re
from collections.abc import Sequence
from pathlib import Path

from textray.corpus.files import COMPRESSIONS
from textray.corpus.sources import Source


def hold_out(sources: Sequence[Source]) -> list[Source]:
    """Return the sources that are named as test data, if others are named as training data."""
    packed = "|".join(map(re.escape, COMPRESSIONS))

    def named(split: str) -> list[Source]:  # test.csv.gz, test-00001.parquet or cooking.test
        pattern = re.compile(rf"{split}(\.|[-_]\d|$)|.*\.{split}({packed})?$", re.I)
        return [source for source in sources if pattern.match(Path(source.name).name)]

    return named("test") if named("train") else []


def without(sources: Sequence[Source], others: Sequence[Source]) -> list[Source]:
    """Return the sources whose tables are not among `others`."""
    taken = {source.table.identity for source in others}
    return [source for source in sources if source.table.identity not in taken]
