"""`submit` sends a job to a cluster. It checks the paths there, and uploads only the package."""

import json
import math
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from textray.cluster.backend import SHARED_STORAGE
from textray.cluster.submission import Jobs
from textray.corpus import hub
from textray.errors import require
from textray.jobs import FILE_SETTINGS, HUB_SETTINGS
from textray.storage import paths
from textray.tracking import references

PACKAGE = Path(__file__).parents[1]

# The settings whose values may be paths.
INPUT_SETTINGS = ("data", "validation", "test", "analogies", "wordsim", *FILE_SETTINGS)
OUTPUT_SETTINGS = ("out", "report", "storage")
MODEL_SETTINGS = ("model", "from_")
PATH_SETTINGS = INPUT_SETTINGS + OUTPUT_SETTINGS + MODEL_SETTINGS

# Runs on the head. Its last line lists the arguments that name nothing there.
FIND_MISSING = (
    "import glob, json, os, sys; paths = {p: os.path.expanduser(p) for p in sys.argv[1:]}; "
    "print(json.dumps([p for p, q in paths.items() "
    "if not (os.path.exists(q) or glob.glob(q, recursive=True))]))"
)


def submit(jobs: Jobs, title: str, command: str, options: Mapping[str, Any], as_json: bool) -> str:
    """Submit a command, and return its job's id. No environment variable goes along."""
    require("address" not in options, "A submitted job runs where it is sent. Remove its address.")
    needed: dict[str, str] = {}  # a path that the cluster must have, and the setting behind it
    sent = {key: _for_cluster(command, key, value, needed) for key, value in options.items()}
    if needed:
        _check_cluster_has(jobs, needed)

    job = yaml.safe_dump({"command": command, **sent}, default_flow_style=True, width=math.inf)
    run = f"printf %s {shlex.quote(job.strip())} | python -P -m textray run /dev/stdin"
    if as_json:
        run += " --json"
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, PACKAGE.name)
        _copy_package(to=package)
        return jobs.submit(command, title, run, package)


def _check_cluster_has(jobs: Jobs, needed: Mapping[str, str]) -> None:
    output = jobs.output_of(shlex.join(["python", "-c", FIND_MISSING, *needed]))
    missing = json.loads(output[-1])
    require(
        not missing,
        f"The cluster has no {', '.join(needed[path] for path in missing[:5])}.\n"
        f"submit uploads no data. Name {SHARED_STORAGE}.",
    )


def _copy_package(to: Path) -> None:
    """Copy textray's source alone. The copy has no .gitignore above it, which Ray would heed."""
    for source in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.jinja")]:
        copy = to / source.relative_to(PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)


def _for_cluster(command: str, key: str, value: Any, needed: dict[str, str]) -> Any:
    """Return a setting's value with its paths made absolute, as the job runs in another folder.

    Each path that the cluster must have is added to `needed`.
    """
    if isinstance(value, list):
        return [_for_cluster(command, key, each, needed) for each in value]
    if key == "space":
        return {name: _for_cluster(command, name, each, needed) for name, each in value.items()}
    is_family = key == "model" and command in ("train", "tune")
    if key not in PATH_SETTINGS or is_family or value is None:
        return value
    if key in MODEL_SETTINGS and references.is_registered(value):
        return value
    if paths.is_uri(value):
        paths.check_uri(value)
        return value
    on_the_hub = value in hub.CORPORA or (key in HUB_SETTINGS and value[0] not in "/~.")
    if key in INPUT_SETTINGS and on_the_hub and not Path(value).exists():
        return value

    # `~` is the cluster's, unless it names something here.
    absolute = paths.absolute(value) if value.startswith("~") else str(Path(value).absolute())
    if key not in OUTPUT_SETTINGS:
        needed[absolute] = f"{absolute} ({key.rstrip('_')})"
    elif not absolute.startswith("~"):  # it may be new, in a folder that only this machine has
        existing = next(path for path in (Path(absolute), *Path(absolute).parents) if path.exists())
        needed[str(existing)] = f"{existing} (for {key})"
    return absolute
