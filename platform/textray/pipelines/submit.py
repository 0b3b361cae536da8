"""A job to a cluster: check its paths, and ship it with the package and nothing else."""

import json
import math
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from textray.cluster.submission import Jobs
from textray.cluster.visibility import SHARE
from textray.corpus import hub
from textray.errors import require
from textray.jobs import FILE_SETTINGS
from textray.pipelines import models
from textray.storage import paths

PACKAGE = Path(__file__).parents[1]
READ = ("data", "test", "analogies", "wordsim", *FILE_SETTINGS)
WRITTEN, MODELS = ("out", "report", "storage"), ("model", "from_")

# Runs on the head. Its last line lists the arguments that name nothing there.
FIND_MISSING = (
    "import glob, json, os, sys; paths = {p: os.path.expanduser(p) for p in sys.argv[1:]}; "
    "print(json.dumps([p for p, q in paths.items() "
    "if not (os.path.exists(q) or glob.glob(q, recursive=True))]))"
)


def submit(jobs: Jobs, title: str, command: str, options: Mapping[str, Any], as_json: bool) -> str:
    """The job's id. No variable of this machine's environment goes along."""
    require("address" not in options, "A submitted job runs where it is sent. Remove its address.")
    needed: dict[str, str] = {}  # a path that the cluster must have, and the setting behind it
    sent = {key: _for_cluster(command, key, value, needed) for key, value in options.items()}
    if needed:
        output = jobs.output_of(shlex.join(["python", "-c", FIND_MISSING, *needed]))
        missing = json.loads(output[-1])
        require(
            not missing,
            f"The cluster has no {', '.join(needed[path] for path in missing[:5])}.\n"
            f"submit uploads no data. Name {SHARE}.",
        )

    job = yaml.safe_dump({"command": command, **sent}, default_flow_style=True, width=math.inf)
    run = f"printf %s {shlex.quote(job.strip())} | python -P -m textray run /dev/stdin"
    with tempfile.TemporaryDirectory() as scratch:
        # A copy has only the source, and no .gitignore above it, which Ray would heed.
        for source in *PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.jinja"):
            copy = Path(scratch, PACKAGE.name, source.relative_to(PACKAGE))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        return jobs.submit(command, title, run + " --json" * as_json, Path(scratch, PACKAGE.name))


def _for_cluster(command: str, key: str, value: Any, needed: dict[str, str]) -> Any:
    """The job runs in another folder, so a relative path is spelt out as it is meant here."""
    if isinstance(value, list):
        return [_for_cluster(command, key, each, needed) for each in value]
    if key == "space":
        return {name: _for_cluster(command, name, each, needed) for name, each in value.items()}
    is_family = key == "model" and command in ("train", "tune")
    if key not in READ + WRITTEN + MODELS or is_family or value is None:
        return value
    if key in MODELS and models.is_registered(value):
        return value
    if paths.is_uri(value):
        paths.check_uri(value)
        return value
    on_the_hub = value in hub.CORPORA or (key == "sentences" and value[0] not in "/~.")
    if key in READ and on_the_hub and not Path(value).exists():
        return value

    # `~` is the cluster's, unless it names something here.
    meant = paths.absolute(value) if value.startswith("~") else str(Path(value).absolute())
    if key not in WRITTEN:
        needed[meant] = f"{meant} ({key.rstrip('_')})"
    elif not meant.startswith("~"):  # it may be new, in a folder that only this machine has
        there = next(each for each in (Path(meant), *Path(meant).parents) if each.exists())
        needed[str(there)] = f"{there} (for {key})"
    return meant
