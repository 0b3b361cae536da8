"""`export` writes a model to a folder that needs no MLflow: as it is stored, or as ONNX."""

import re
from dataclasses import dataclass, replace

from textray.errors import require
from textray.inference import checksums, onnx
from textray.inference.checksums import CONFIG
from textray.inference.config import SEEN, WEIGHTS
from textray.jobs import ExportJob
from textray.storage import paths
from textray.storage.folders import Output
from textray.storage.paths import STARTED, write_file
from textray.tracking import references

# What an export may hold beside its config, and so what a later one may replace.
FILES = (WEIGHTS, SEEN, onnx.GRAPH, onnx.SCRIPT)
FILE_PATTERN = "|".join([*map(re.escape, FILES), checksums.INCOMING])


@dataclass(frozen=True)
class Exported:
    """Which model `export` wrote, and to which files."""

    model: str
    out: str
    format: str
    files: list[str]


def export(job: ExportJob) -> Exported:
    """Write a model's files to a folder.

    Another model there goes only with `overwrite`, and stays whole until the new one is.
    """
    uri, model = references.load_model(job.model)
    if job.with_hashes:
        require(job.format == "folder", "--with-hashes is for --format folder.")
        require(model.seen, f"{job.model} has no hashes of its texts. Leave --with-hashes out.")
    else:
        model = replace(model, seen=None)
    out = paths.locate(job.out).resolve()
    output = Output(out, CONFIG, FILE_PATTERN)
    require(
        references.is_registered(uri) or not paths.is_within(out, paths.locate(uri)),
        f"--out {job.out} is the model's own folder. Name another.",
    )
    with output.locked() as confirm:
        files, config = onnx.files(model) if job.format == "onnx" else model.files()
        if output.is_sealed():
            require(
                job.overwrite or (out / CONFIG).read_bytes() == config,
                f"--out {job.out} holds a model. Name another, or pass --overwrite.",
            )
        else:
            write_file(out / STARTED, b"")  # so that what a kill leaves is known to be ours
        confirm()
        written = [*files, CONFIG]
        if job.format == "onnx":
            write_file(out / onnx.SCRIPT, onnx.script())
            written.insert(1, onnx.SCRIPT)
        checksums.write_folder(out, files, config)
        for name in (*FILES, STARTED):
            if name not in written:
                paths.remove(out / name)
    return Exported(model=uri, out=job.out, format=job.format, files=written)
