"""The corpora of Zhang, Zhao and LeCun (2015) by name, from copies on the Hugging Face hub."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from textray.console import say
from textray.corpus.files import File
from textray.corpus.formats.parquet import Parquet
from textray.errors import TextrayError, require, require_extra


@dataclass(frozen=True)
class Corpus:
    """Where the hub has a corpus, and what its columns and classes are."""

    repository: str
    columns: tuple[str, ...]  # the label, then the texts
    classes: str  # their names in order, with | between them
    revision: str = "main"


POLARITY = "negative|positive"
CORPORA = {
    "ag_news": Corpus("fancyzhx/ag_news", ("label", "text"), "World|Sports|Business|Sci/Tech"),
    "sogou_news": Corpus(
        "community-datasets/sogou_news",
        ("label", "title", "content"),
        "sports|finance|entertainment|automobile|technology",
        revision="refs/convert/parquet",  # its main branch has a script in place of the data
    ),
    "dbpedia": Corpus(
        "fancyzhx/dbpedia_14",
        ("label", "title", "content"),
        "Company|EducationalInstitution|Artist|Athlete|OfficeHolder|MeanOfTransportation|Building|"
        "NaturalPlace|Village|Animal|Plant|Album|Film|WrittenWork",
    ),
    "yelp_full": Corpus("Yelp/yelp_review_full", ("label", "text"), "1|2|3|4|5"),
    "yelp_polarity": Corpus("fancyzhx/yelp_polarity", ("label", "text"), POLARITY),
    "yahoo_answers": Corpus(
        "community-datasets/yahoo_answers_topics",
        ("topic", "question_title", "question_content", "best_answer"),
        "Society & Culture|Science & Mathematics|Health|Education & Reference|Computers & Internet|"
        "Sports|Business & Finance|Entertainment & Music|Family & Relationships|"
        "Politics & Government",
    ),
    "amazon_polarity": Corpus("fancyzhx/amazon_polarity", ("label", "title", "content"), POLARITY),
}


@dataclass(frozen=True)
class Copy(Parquet):
    """A Parquet file from the hub, which reads as Zhang's CSV does.

    The copies count classes from 0, and keep the `\\n` escape.
    """

    classes: tuple[str, ...] = ()

    headerless = True

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes

    def parse(self, block: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        values = []
        for name, column in zip(columns, block.columns, strict=False):
            if name == self.names[0]:
                values.append(pc.add(column, 1))
            else:
                values.append(pc.replace_substring(column, "\\n", "\n"))
        return pa.record_batch([*values, block.columns[-1]], block.column_names)


def fetch(name: str, splits: Sequence[str]) -> list[Copy]:
    """Download some splits of a corpus, unless the hub client's cache has them."""
    corpus = CORPORA[name]
    folder = _download(name, [f"*{split}*.parquet" for split in splits])
    copies = []
    for split in splits:
        paths = [p for p in folder.rglob("*.parquet") if split in str(p.relative_to(folder))]
        require(paths, f"{corpus.repository} on the hub has no Parquet files of a {split} split.")
        for number, path in enumerate(sorted(paths)):
            found = Parquet.probe(File(f"{name}/{split}-{number}.parquet", path))
            require(
                set(corpus.columns) <= set(found.names),
                f"{corpus.repository} on the hub no longer has {', '.join(corpus.columns)}.",
            )
            types = tuple(map(found.type, corpus.columns))
            classes = tuple(corpus.classes.split("|"))
            copies.append(Copy(found.file, names=corpus.columns, types=types, classes=classes))
    return copies


def _download(name: str, patterns: list[str]) -> Path:
    require_extra("hub", f"The corpus name {name}", "huggingface_hub")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    import huggingface_hub

    corpus = CORPORA[name]
    say(f"Fetching {name} from {corpus.repository} on the Hugging Face hub, unless it is cached.")
    try:
        folder = huggingface_hub.snapshot_download(
            corpus.repository,
            repo_type="dataset",
            revision=corpus.revision,
            allow_patterns=patterns,
        )
    except Exception as error:  # its HTTP library's errors have no base in common with its own
        cause, _, _ = str(error).partition("\n")
        raise TextrayError(
            f"{name} cannot be fetched: {cause}\n"
            "Check the network, or download the corpus and name its folder."
        ) from error
    return Path(folder)
