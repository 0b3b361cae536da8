"""The edge: loose options from flags, job files and Python calls become a typed job."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from textray import places
from textray.errors import require, suggest
from textray.jobs import (
    EmbedJob,
    EvaluateJob,
    ExportJob,
    InspectJob,
    PredictJob,
    PrepareJob,
    ProbeJob,
    ScoreJob,
    TrainJob,
    TuneJob,
)
from textray.schema import records
from textray.schema.options import assignments, flatten, read_yaml

__all__ = ["JOBS", "assignments", "flatten", "parse", "read_job_file"]

J = TypeVar("J")

JOBS: dict[str, type] = {
    "inspect": InspectJob,
    "prepare": PrepareJob,
    "train": TrainJob,
    "tune": TuneJob,
    "evaluate": EvaluateJob,
    "score": ScoreJob,
    "predict": PredictJob,
    "export": ExportJob,
    "embed": EmbedJob,
    "probe": ProbeJob,
}


def parse(kind: type[J], options: Mapping[str, Any]) -> J:
    if kind is TuneJob:
        from textray.schema import search  # it needs torch

        return cast(J, search.parse(flatten(options)))
    return records.parse(kind, flatten(options))


def read_job_file(name: str) -> tuple[str, dict[str, Any]]:
    """The command that a job file names, and its options."""
    path = places.locate(name)
    require(path.exists() and not path.is_dir(), f"No such job file: {path}")
    content = read_yaml(path.read_bytes(), str(path))
    require(
        isinstance(content, dict) and "command" in content,
        f"{path} names no command. Write it like this: {{command: train, data: [reviews.csv]}}",
    )
    command = str(content.pop("command"))
    require(command in JOBS, f"{path}: there is no command {command!r}. {suggest(command, JOBS)}")
    return command, flatten(content)
