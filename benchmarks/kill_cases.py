"""The commands that `kills.py` kills, their tiny inputs, and how a user reads each one's result.

A result is a mapping from a name to what a user finds there, which is None if there is nothing.
"""

import csv
import hashlib
import os
import random
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

import textray
from textray.corpus.prepared import Prepared
from textray.tracking import registry

OUT = "out"
CUES = {"bad": ["awful", "broken"], "good": ["superb", "lovely"]}
FILLER = ["the", "box", "came", "on", "monday", "and", "it", "is", "red"]
TEXTS = ["the box is superb", "it came broken"]
TINY = "--name reviews --model vdcnn --set width=0.0625 --set length=64 --epochs 2 --device cpu"
VECTORS = "--epochs 2 --set dimensions=8 --set threads=1"

# These leave a used home, two exported models, and an old result for each verb that has an --out.
SETUP = [
    f"train old {TINY}",
    f"train old {TINY} --seed 1",
    "export reviews@1 --out old-export",
    "export reviews@2 --out model",
    "prepare old --out old-prepare",
    "score old-export old --out old-score",
    f"embed old --out old-embed {VECTORS}",
]
COMMANDS = {
    "prepare": f"prepare new --out {OUT}",
    "train": f"train new {TINY}",
    "tune": f"tune new {TINY} --space lr=0.01,0.003 --concurrent 1",
    "score": f"score MODEL new --out {OUT}",
    "export": f"export MODEL --out {OUT}",
    "embed": f"embed new --out {OUT} {VECTORS}",
    "promote": "models promote reviews@2",
}
VERBS = list(COMMANDS)


@dataclass(frozen=True)
class Case:
    """One verb, and the state that it starts in."""

    verb: str
    used_home: bool
    overwrite: bool  # with it, `--out` holds an old result

    def __str__(self):
        home = "used home" if self.used_home else "new home"
        return f"{self.verb}, {home}, overwrite" if self.overwrite else f"{self.verb}, {home}"

    @property
    def command(self):
        """The arguments of `textray`. A new home has no model, so there MODEL is a folder."""
        command = COMMANDS[self.verb].replace("MODEL", "reviews@2" if self.used_home else "model")
        return f"{command} --overwrite" if self.overwrite else command

    @property
    def exit_code(self):
        """How it ends. In a new home, `promote` makes the store and finds nothing to promote."""
        return 2 if self.verb == "promote" and not self.used_home else 0

    def read_result(self):
        """Return the result that the working directory holds now."""
        if self.verb not in READERS:
            return read_registry()
        try:
            return {OUT: READERS[self.verb](OUT) if Path(OUT).exists() else None}
        except textray.TextrayError:  # it is refused, as an unfinished folder should be
            return {OUT: None}


def cases_of(verb):
    """List a verb's cases: on each kind of home, and with and without --overwrite if it has one."""
    overwrites = (True, False) if verb in READERS else (False,)
    return [Case(verb, used, overwrite) for overwrite in overwrites for used in (False, True)]


def write_data(folder):
    """Write two corpora of a few files each. The old one has more, so leftovers would show."""
    rng = random.Random(0)
    for name, files in ("old", 4), ("new", 3):
        (folder / name).mkdir()
        for number in range(files):
            rows = [("text", "label")]
            for label in rng.choices(list(CUES), k=60):
                words = [rng.choice(CUES[label]), *rng.choices(FILLER, k=6)]
                rows.append((" ".join(words), label))
            with (folder / name / f"{number}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(rows)


def read_corpus(folder):
    corpus = Prepared.named_by([folder])
    if corpus is None:
        return None
    return {
        split: [str(pq.read_table(shard).to_pylist()) for shard in corpus.shards(split)]
        for split in corpus.manifest.splits
    }


def read_scores(folder):
    if not Path(folder, "_SUCCESS").exists():
        return None
    return sorted(map(str, pq.read_table(folder).to_pylist()))


def read_model(reference):
    return [str(answer) for answer in textray.predict(reference, TEXTS, device="cpu")]


def read_vectors(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def read_registry():
    """Return what each version and the champion predict.

    It reads a copy of the store, so that the next command meets the file as the kill left it.
    """
    if not Path("home/mlflow.db").exists():
        return {"versions": [], "champion": None}
    with tempfile.TemporaryDirectory() as scratch:
        for file in Path("home").glob("mlflow.db*"):
            shutil.copy(file, scratch)
        os.environ["TEXTRAY_HOME"] = scratch
        versions = registry.versions()
        has_champion = any(registry.CHAMPION in version.aliases for version in versions)
        return {
            "versions": [read_model(version.uri) for version in versions],
            "champion": read_model("reviews") if has_champion else None,
        }


READERS = {
    "prepare": read_corpus,
    "score": read_scores,
    "export": read_model,
    "embed": read_vectors,
}
