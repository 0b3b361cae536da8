"""Train model families on corpora, and print their accuracy, training time and scoring speed.

    python benchmarks/families.py trec/
    python benchmarks/families.py imdb/ yelp/ --model ngram --model "kimcnn channels=rand"
    python benchmarks/families.py mr/ --folds 3 --model kimcnn

A corpus is a folder with a train and a test file. With --folds, its rows are cut in ten.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import textray
from textray import models
from textray.cluster import ray_session
from textray.corpus import chunks, planning
from textray.corpus.sources import Source
from textray.corpus.splits import SplitFinder
from textray.jobs import Reading

FOLDS = 10
TIMED_CHARACTERS = 2**19


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--model", action="append", help='"FAMILY KEY=VALUE..."; by default all')
    parser.add_argument("--folds", type=int, help="how many of the ten to test on")
    parser.add_argument("--test-rows", type=int, help="test on a random sample")
    arguments = parser.parse_args()

    print("| Corpus | Model | Test accuracy | Training | Rows/s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEXTRAY_HOME"] = scratch
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        with ray_session.connected():
            for corpus in arguments.corpora:
                found = planning.plan([corpus], Reading())
                parts = list(
                    splits(corpus, found, arguments.folds, arguments.test_rows, Path(scratch))
                )
                timed = sample(found)
                for model in arguments.model or models.FAMILIES:
                    accuracy, seconds, speed = np.mean(
                        [measure(model, part, timed) for part in parts], axis=0
                    )
                    print(
                        f"| {Path(corpus).name} | `{model}` | {accuracy:.1%} | {seconds:.0f} s "
                        f"| {float(f'{speed:.2g}'):,.0f} |",
                        flush=True,
                    )


def splits(
    corpus: str, found: list[Source], folds: int | None, test_rows: int | None, scratch: Path
) -> Iterator[dict]:
    """The data and the test set of each run. Rows of the test set are never trained on."""
    if folds:
        rows = shuffled(found)
        for fold in range(folds):
            pq.write_table(
                rows.take(np.arange(fold, len(rows), FOLDS)), test := scratch / f"{fold}.parquet"
            )
            yield {"data": corpus, "test": test}
    elif test_rows:
        divided = SplitFinder(Reading()).for_training([corpus])
        pq.write_table(shuffled(divided.test)[:test_rows], test := scratch / "sample.parquet")
        yield {"data": [source.name for source in divided.train + divided.validation], "test": test}
    else:
        yield {"data": corpus}


def shuffled(found: list[Source]) -> pa.Table:
    rows = pa.Table.from_batches(chunk.usable for source in found for chunk in chunks.read(source))
    texts = pc.binary_join(rows["fields"], pa.scalar(" ", pa.large_string()))
    table = pa.table({"text": texts, "label": rows["label"]})
    return table.take(np.random.default_rng(0).permutation(len(table)))


def sample(found: list[Source]) -> pa.Array:
    texts = shuffled(found)["text"].combine_chunks()
    return texts[: pc.utf8_length(texts).to_numpy().cumsum().searchsorted(TIMED_CHARACTERS) + 1]


def measure(model: str, split: dict, timed: pa.Array) -> tuple[float, float, float]:
    family, *settings = model.split()
    name = f"{family}-{time.time_ns()}"  # a name with a champion would have that measured too
    run = textray.train(**split, model=family, name=name, set=dict(s.split("=") for s in settings))
    classifier = textray.load(run.model)
    classifier.label_columns([timed[:8]])
    began = time.perf_counter()
    classifier.label_columns([timed])
    return run.test.accuracy, run.seconds, len(timed) / (time.perf_counter() - began)


if __name__ == "__main__":
    main()
