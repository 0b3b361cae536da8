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
from textray.errors import require
from textray.jobs import ScoreJob
from textray.pipelines import actors, models
from textray.pipelines.folders import Output
from textray.stored import atomically, write_document

if TYPE_CHECKING:
    from textray.inference.classifier import Classifier

FORMAT_VERSION = 1
SUCCESS = "_SUCCESS"
PARTS = r"part-\d{5,}-\d{6,}\.parquet"


@dataclass(frozen=True)
class Scores:
    out: str
    model: str
    rows: int
    new_rows: int
    errors: int
    rejected: dict[str, int]  # the errors, by reason
    seconds: float


@dataclass
class _Input:
    bytes: int
    rows: int = 0
    errors: Counter[str] = field(default_factory=Counter)


def score(job: ScoreJob) -> Scores:
    began = time.monotonic()
    output = Output(Path(job.out).expanduser().resolve(), SUCCESS, PARTS, job.overwrite)
    uri, model = models.load(job.model)
    sources = models.inputs(model, job.data, job.reading, labelled=False, outside=output.folder)
    sources = keeping(sources, job.keep)
    output.check(sources)
    say(f"Scoring with {uri}. Text: {' + '.join(sources[0].text)}.")

    write_part = partial(_write_part, folder=output.folder)
    with session.connected(job.hardware.address), output.claimed():
        inputs = {source.name: _Input(source.table.file.path.stat().st_size) for source in sources}
        parts = actors.run("Scoring", write_part, model, sources, job.hardware, job.precision)
        for part, source, rows, errors in parts:
            require(part.exists(), "--out must be on a disk that every node of the cluster mounts.")
            inputs[source].rows += rows
            inputs[source].errors += errors

        _check(inputs, job.max_errors)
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

    seconds = round(time.monotonic() - began, 2)
    return Scores(job.out, uri, rows, rows, errors.total(), dict(errors), seconds)


def _write_part(
    classifier: "Classifier", chunk: Chunk, folder: Path
) -> tuple[Path, str, int, Counter[str]]:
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
    return part, chunk.source, len(records), chunk.counts("error")


def _check(inputs: dict[str, _Input], max_errors: float) -> None:
    require(any(file.rows for file in inputs.values()), "The input has a header but no rows.")
    for name, file in inputs.items():
        require(
            file.errors.total() <= max_errors * file.rows,
            f"Of the {file.rows:,} records in {name}, too many have no score: "
            f"{counted(file.errors)}. Check --text, or raise --max-errors from {max_errors}; "
            "then run again with --overwrite.",
        )
