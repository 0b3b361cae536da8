"""On several nodes, whatever a job reads or keeps must be where all of them see it.

Workers share the shards and checkpoints. The rest is held to the same rule, since a node's own disk
goes with the node, and the run that resumes may start on another.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from textray.cluster import nodes, waiting
from textray.cluster.resources import Workers
from textray.corpus import hub
from textray.corpus.sources import Source
from textray.errors import TextrayError
from textray.jobs import Hardware
from textray.storage import paths
from textray.storage.paths import AnyPath, draft_name, write_file

SHARE = "a bucket, or a folder that every node mounts at the same path"


@dataclass(frozen=True)
class Need:
    path: AnyPath  # a file, or a folder that the job may write to
    what: str
    fix: str


def of_inputs(sources: Iterable[Source]) -> list[Need]:
    """One file of each local folder. Any node that drives a job can fetch a public corpus."""
    tables = (source.table for source in sources if not isinstance(source.table, hub.Copy))
    files = {file.path.parent: file for table in tables for file in [next(table.files())]}
    local = (file for file in files.values() if isinstance(file.path, Path))
    return [Need(file.path, file.name, f"Move it to {SHARE}.") for file in local]


def of_out(folder: AnyPath) -> list[Need]:
    return [Need(folder, f"--out {folder}", f"Name {SHARE}.")] * isinstance(folder, Path)


def check(needs: Sequence[Need]) -> None:
    """With the nodes that are up. A folder is known by a mark, as each may have one so named."""
    if not needs or len(nodes.live()) == 1:
        return
    with ExitStack() as marks:
        witnesses = []
        for need in needs:
            if not (witness := need.path).is_file():
                write_file(witness := witness / draft_name(), b"")
                marks.callback(paths.remove, witness)
            witnesses.append((witness, witness.stat().st_size))
        answers = nodes.ask_others(lambda: [_obstacle(*witness) for witness in witnesses])

    for node, obstacles in answers.items():
        if unseen := [
            f"The node at {nodes.address(node)} cannot see {need.what} ({obstacle}). {need.fix}"
            for need, obstacle in zip(needs, obstacles, strict=True)
            if obstacle
        ]:
            raise TextrayError("\n".join(unseen[:3]))


def check_with_a_worker(needs: Sequence[Need], budget: Workers, hardware: Hardware) -> None:
    """Only a second node can tell whether a folder is shared, so one is awaited if none is up."""
    if len(nodes.live()) == 1 and any(isinstance(need.path, Path) for need in needs):
        waiting.for_one(budget, hardware)
    check(needs)


def _obstacle(path: AnyPath, size: int) -> str | None:
    try:
        return None if path.stat().st_size == size else "it has another file there"
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:  # a bucket's client without credentials, say
        return str(error)
