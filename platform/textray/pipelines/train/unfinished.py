"""How a `train` command finds the run that the same command left unfinished."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from textray import locks, places
from textray.console import say
from textray.corpus.inventory import Stamp
from textray.inference.config import ModelConfig, is_model
from textray.jobs import TrainJob
from textray.locks import Confirm
from textray.places import Place
from textray.settings import home
from textray.stored import read_document, write_document
from textray.tracking import runs
from textray.training.checkpoint import STATE
from textray.training.schedule import Schedule

FORMAT_VERSION = 1
RECORD = "run.json"


@dataclass(frozen=True)
class Record:
    """What a run settled as it began. It keeps to this even if a newer textray would not."""

    run_id: str
    checkpoint: str  # the name of its folder
    files: list[Stamp]
    fingerprint: str
    base: str | None  # the version that `--from` meant
    config: ModelConfig
    schedule: Schedule

    @classmethod
    def read(cls, path: Place) -> Self:
        content = read_document(path, FORMAT_VERSION)
        content["files"] = [Stamp(**stamp) for stamp in content["files"]]
        content["config"] = ModelConfig.from_json(content["config"])
        content["schedule"] = Schedule(**content["schedule"])
        return cls(**content)


class Slot:
    """The folder of one command. Hardware is no part of a command, so it may change."""

    def __init__(self, storage: Place, folder: Place, confirm: Confirm) -> None:
        self.storage, self.folder, self.confirm = storage, folder, confirm
        self.record = Record.read(folder / RECORD) if (folder / RECORD).exists() else None
        self.given_up: Record | None = None

    def checkpoint(self, record: Record) -> Place:
        return self.storage / "checkpoints" / record.checkpoint

    def give_up(self, reason: str) -> None:
        """Nothing is removed until another run begins, as this command may yet fail."""
        if self.record:
            say(f"Not resuming the unfinished run {self.record.run_id}: {reason}.")
            self.record, self.given_up = None, self.record

    def begin(self, record: Record) -> None:
        self.confirm()
        write_document(self.folder / RECORD, FORMAT_VERSION, asdict(record))
        self.record = record
        if self.given_up:
            places.remove(self.checkpoint(self.given_up) / STATE)
            runs.abandon(self.given_up.run_id)

    def end(self) -> None:
        record, self.record = self.record, None
        places.remove(self.folder / RECORD)
        if record:
            places.remove_folder(self.checkpoint(record))

    def advise(self) -> None:
        if self.record:
            say("The same command resumes this run.")
            if is_model(folder := self.checkpoint(self.record)):
                say(f"The best model so far is in {folder}, which commands accept as MODEL.")


@contextmanager
def claimed(job: TrainJob, name: str) -> Iterator[Slot]:
    chosen = job.recovery.storage or os.environ.get("TEXTRAY_STORAGE")
    storage = places.locate(chosen).absolute() if chosen else home()
    folder = storage / "unfinished" / key(job, name)
    with locks.held(folder, "This very training is running already. Let it end.") as confirm:
        slot = Slot(storage, folder, confirm)
        if job.recovery.fresh:
            slot.give_up("--fresh")
        for stamp in slot.record.files if slot.record else ():
            if difference := stamp.difference():
                slot.give_up(difference)
                break
        try:
            yield slot
        except BaseException:
            with suppress(Exception):  # the storage may be what failed
                slot.advise()
            raise


def key(job: TrainJob, name: str) -> str:
    """A hash of what decides the model. Defaults are left out, so that a release may add some."""
    sections = job.shape, job.reading, job.splitting, job.quantizing, job.training
    settings: dict[str, Any] = {
        field.name: getattr(section, field.name)
        for section in sections
        for field in fields(section)
        if getattr(section, field.name) != field.default
    }
    for role, names in ("data", job.data), ("test", job.test), ("from", [job.from_ or ""]):
        settings[role] = [name and places.absolute(name) for name in names]
    settings |= {"model": job.model, "name": name}
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
