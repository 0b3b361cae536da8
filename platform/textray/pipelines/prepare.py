"""`prepare`: files to a folder that holds a prepared corpus, for many training runs."""

from textray import cluster
from textray.cluster.backend import SharedPath
from textray.corpus.discovery import MANIFEST, SHARDS
from textray.corpus.prepared import REJECTS, Manifest, Prepared
from textray.corpus.sources import paths_of
from textray.errors import require
from textray.jobs import Hardware, PrepareJob
from textray.run.corpus import build, find_sources
from textray.storage import paths
from textray.storage.folders import Output
from textray.storage.paths import STARTED


def prepare(job: PrepareJob) -> Manifest:
    """De-duplicate, split and shuffle the files into `--out`, and write its manifest last.

    An earlier corpus stays whole until the new one is. One whose job did not end needs no
    `--overwrite` to be done again.
    """
    require(not Prepared.named_by(job.data), f"{job.data[0]} is already a prepared corpus.")
    out = paths.locate(job.out).resolve()
    output = Output(out, MANIFEST, f"{SHARDS}|{REJECTS}")
    with output.locked() as confirm_lock:
        require(
            job.overwrite or not output.is_sealed() or (out / STARTED).exists(),
            f"--out {out} holds an earlier result. Name another, or pass --overwrite.",
        )
        found = find_sources(job, outside=out)
        require(
            not any(paths.is_within(source.table.file.path, out) for source in found.all),
            f"--out {out} holds the input. Name another folder.",
        )
        hardware = Hardware(address=job.address)
        files = paths_of(found.all)
        with cluster.open_backend(hardware, files, cluster.SMALL_TO_TRAIN) as backend:
            backend.check_shared(SharedPath.of_inputs(found.all) + SharedPath.of_output(out))
            with output.rewritten(confirm_lock) as folder:
                corpus = build(found, job.splitting, folder, backend)
                confirm_lock()
                corpus.save()
    return corpus.manifest
