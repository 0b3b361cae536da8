"""The files that a search leaves: the winner's job, every trial's record, and the pictures."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import yaml

from textray.jobs import FILE_SETTINGS, TrainJob, TuneJob
from textray.search import pictures, space
from textray.search.trials import Trial
from textray.storage import paths
from textray.storage.paths import AnyPath, document, write_file
from textray.tracking.runs import Run

FORMAT_VERSION = 1
JOB, TRIALS = "best.yaml", "trials.json"


def write(
    folder: AnyPath, run: Run, job: TuneJob, trials: Sequence[Trial], name: str, base: str | None
) -> list[AnyPath]:
    """Save and log them. The trials come ranked."""
    records = {"trials": list(map(asdict, trials))}
    winner = space.job_at(job, trials[0].params)
    files = {
        JOB: _job_file(winner, trials[0].params, name, base).encode(),
        TRIALS: document(FORMAT_VERSION, records, indent=1).encode(),
        **dict(pictures.draw(job.space, trials)),
    }
    for file, content in files.items():
        write_file(folder / file, content)
        run.attach_file(folder / file)
    return [folder / file for file in files]


def _job_file(job: TrainJob, params: dict[str, Any], name: str, base: str | None) -> str:
    """What decides the model, and nothing of the search's limits or hardware."""
    settings = job.changes() | {k: v for k, v in params.items() if k != "model" and v is not None}
    settings |= {key: paths.absolute(settings[key]) for key in FILE_SETTINGS if key in settings}
    content = {
        "command": "train",
        "data": list(map(paths.absolute, job.data)),
        "test": list(map(paths.absolute, job.test)),
        "model": job.model,
        "name": name,
        "from": base,
        "set": settings,
    }
    content = {key: value for key, value in content.items() if value}
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
