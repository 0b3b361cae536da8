"""`export` writes a model to a folder that needs no MLflow: as it is stored, or as ONNX."""

import re
from dataclasses import dataclass

from textray.errors import require
from textray.inference import onnx
from textray.inference.config import CONFIG, SEEN, WEIGHTS
from textray.jobs import ExportJob
from textray.storage import paths
from textray.storage.folders import Output
from textray.storage.paths import STARTED, write_file
from textray.tracking import references

# What an export may hold beside its config, and so what a later one may replace.
FILE_PATTERN = "|".join(map(re.escape, [WEIGHTS, SEEN, onnx.GRAPH, onnx.SCRIPT]))


@dataclass(frozen=True)
class Exported:
    """Which model `export` wrote, and to which files."""

    model: str
    out: str
    format: str
    files: list[str]


def export(job: ExportJob) -> Exported:
    """Write a model's files to a folder. An earlier model there goes only with `overwrite`."""
    uri, model = references.load_model(job.model)
    out = paths.locate(job.out).resolve()
    output = Output(out, CONFIG, FILE_PATTERN)
    require(
        references.is_registered(uri) or not paths.is_within(out, paths.locate(uri)),
        f"--out {job.out} is the model's own folder. Name another.",
    )
    with output.locked():
        require(
            job.overwrite or not output.is_sealed(),
            f"--out {job.out} holds a model. Name another, or pass --overwrite.",
        )
        files = onnx.files(model) if job.format == "onnx" else model.files()
        output.clear()
        for name, content in files.items():
            write_file(out / name, content)
        paths.remove(out / STARTED)
    return Exported(model=uri, out=job.out, format=job.format, files=list(files))
