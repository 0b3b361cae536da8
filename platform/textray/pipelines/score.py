"""Files to a folder of Parquet parts: plan, read, score, write, publish."""

import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from textray.cluster import session
from textray.console import counted, say
from textray.corpus.chunks import Chunk
from textray.corpus.sources import keeping
from textray.errors import TextrayError, require
from textray.jobs import ScoreJob
from textray.pipelines import actors, models
from textray.pipelines.folders import Output
from textray.stored import atomically, write_document

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

FORMAT_VERSION = 1
SUCCESS = "_SUCCESS"
PARTS = r"part-\d{5,}-\d{6,}\.parquet"
MOST_NAMED = 10


@dataclass(frozen=True)
class Scores:
    out: str
    model: str
    rows: int
    new_rows: int
    errors: int
    rejected: dict[str, int]  # the errors, by reason
    star_titles: int
    seconds: float


@dataclass(frozen=True)
class _Part:
    path: Path
    source: str
    rows: int
    errors: Counter[str]
    star_titles: int


@dataclass
class _Input:
    bytes: int
    rows: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    star_titles: int = 0

    def add(self, part: _Part) -> None:
        self.rows += part.rows
        self.errors += part.errors
        self.star_titles += part.star_titles


def score(job: ScoreJob) -> Scores:
    """One bad file does not stop the others from being scored, but the job then fails."""
    began, failures = time.monotonic(), _Failures()
    output = Output(Path(job.out).expanduser().resolve(), SUCCESS, PARTS, job.overwrite)
    uri, model = models.load(job.model)
    sources = models.inputs(model, job.data, job.reading, False, output.folder, failures.add)
    sources = keeping(sources, job.keep)
    output.check(sources)
    say(f"Scoring with {uri}. Text: {' + '.join(sources[0].text)}.")

    write = partial(_write_part, folder=output.folder)
    with session.connected(job.hardware.address), output.claimed():
        inputs = {source.name: _Input(source.table.size) for source in sources}
        for part in actors.run(
            "Scoring", write, model, sources, job.hardware, job.precision, failures.add
        ):
            require(part.path.exists(), "--out must be on a disk that every node mounts.")
            inputs[part.source].add(part)

        failures.conclude(inputs, job.max_errors)
        rows = sum(file.rows for file in inputs.values())
        errors = sum((file.errors for file in inputs.values()), Counter[str]())
        record = {
            "model": uri,
            "rows": rows,
            "errors": errors.total(),
            "options": {"text": job.reading.text, "keep": job.keep, "precision": job.precision},
            "inputs": {name: vars(file) for name, file in inputs.items()},
        }
        write_document(output.folder / SUCCESS, FORMAT_VERSION, record)

    blanked = sum(file.star_titles for file in inputs.values())
    seconds = round(time.monotonic() - began, 2)
    return Scores(job.out, uri, rows, rows, errors.total(), dict(errors), blanked, seconds)


def _write_part(classifier: "Classifier", chunk: Chunk, folder: Path) -> _Part:
    records = chunk.records
    scores = classifier.label(records["fields"], records["error"])
    columns = {"source": records["source"], "row": records["row"]}
    columns |= zip(scores.column_names, scores.columns, strict=True)
    for name, column in chunk.kept.items():
        while name.casefold() in map(str.casefold, columns):  # SQL engines ignore a name's case
            name = f"input_{name}"
        columns[name] = column
    part = folder / f"part-{chunk.name}.parquet"
    with atomically(part) as draft:
        pq.write_table(pa.table(columns), draft, compression="zstd")
    return _Part(part, chunk.source.name, len(chunk), chunk.counts("error"), chunk.star_titles)


class _Failures:
    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, failure: TextrayError) -> None:
        if str(failure) not in self.messages:
            self.messages.append(str(failure))
            say(f"This job will fail once the rest is scored: {failure}", "yellow")

    def conclude(self, inputs: dict[str, _Input], max_errors: float) -> None:
        messages = self.messages + [
            f"Of the {file.rows:,} records in {name}, too many have no score: "
            f"{counted(file.errors)}. Check --text, or raise --max-errors from {max_errors}."
            for name, file in inputs.items()
            if file.errors.total() > max_errors * file.rows
        ]
        more = [f"And {len(messages) - MOST_NAMED:,} more files."] * (len(messages) > MOST_NAMED)
        kept = "The parts that were written are kept. Run again with --overwrite."
        require(not messages, "\n".join([*messages[:MOST_NAMED], *more, kept]))
        require(any(file.rows for file in inputs.values()), "The input has a header but no rows.")
