"""The demo: a model that tells which library's documentation a paragraph is from."""

import csv
import importlib.util
import random
import re
import shlex
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from textray import api
from textray.cli import output
from textray.cli.logs import diverted
from textray.console import say
from textray.jobs import home

LIBRARIES = ("matplotlib", "pandas", "ray", "sklearn", "sqlalchemy")  # all come with textray
TRAIN_ROWS = 2000  # at most, of each library
TEST_ROWS = 200
SETTINGS = {"model": "vdcnn", "width": 0.25, "length": 200, "epochs": 8}
NAME = "demo"
EXAMPLE = "Return the index of the DataFrame."


def run(verbose: bool) -> None:
    """Write the corpus, train and score on it, and print what to try next."""
    folder = home() / "demo"
    train = folder / "train.csv"
    test = folder / "test.csv"
    out = folder / "scores"
    say(f"A slim VDCNN will learn to tell apart the documentation of {', '.join(LIBRARIES)}.")
    _write_corpus(train, test)
    with diverted(verbose):
        trained = api.train(train, name=NAME, test=test, **SETTINGS)
        scored = api.score(trained.model, test, out, keep=["text", "label"], overwrite=True)

    output.print_training(trained)
    output.print_scores(scored)
    rows = [
        (textwrap.shorten(r["text"], 72), r["label"], r["prediction"], f"{r['confidence']:.2f}")
        for r in pq.read_table(out).slice(0, 6).to_pylist()
    ]
    output.print_table(["paragraph", "from", "predicted", ">confidence"], rows)

    textray = "textray" if sys.argv[0].endswith("__main__.py") else shlex.quote(sys.argv[0])
    output.print_line("Try next:")
    output.print_line(f'  {textray} predict {NAME}@{trained.version} "{EXAMPLE}"')
    output.print_line(f"  {textray} train your.csv    # a text column and a label column")
    output.print_line(f"  {textray} ui                # the curves, in MLflow")


def _write_corpus(train: Path, test: Path) -> None:
    rng = random.Random(0)
    splits: dict[Path, list[tuple[str, str]]] = {train: [], test: []}
    for library in LIBRARIES:
        rows = [(text, library) for text in sorted(set(_paragraphs(library)))]
        rng.shuffle(rows)
        splits[test] += rows[:TEST_ROWS]
        splits[train] += rows[TEST_ROWS:][:TRAIN_ROWS]

    train.parent.mkdir(parents=True, exist_ok=True)
    for path, rows in splits.items():
        rng.shuffle(rows)
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])


def _paragraphs(library: str) -> Iterator[str]:
    """Yield the paragraphs of prose in an installed library's docstrings, without importing it."""
    spec = importlib.util.find_spec(library)
    assert spec is not None and spec.origin is not None
    package = Path(spec.origin).parent
    for path in package.rglob("*.py"):
        if {"tests", "thirdparty_files"} & set(path.relative_to(package).parts):
            continue
        for docstring in re.findall(r'"""(.*?)"""', path.read_text("utf-8", "replace"), re.DOTALL):
            for paragraph in re.split(r"\n\s*\n", docstring):
                text = " ".join(paragraph.split())
                if 90 <= len(text) <= 400 and text[0].isupper() and not re.search(">>>|---", text):
                    yield text
