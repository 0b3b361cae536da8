"""How `train` or `tune` finds the run that the same command left unfinished."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

from textray.console import say
from textray.corpus.files import FileFingerprint
from textray.corpus.prepared import Prepared
from textray.inference.config import ModelConfig, is_model
from textray.jobs import Recovery, TrainJob, home
from textray.storage import folders, paths
from textray.storage.folders import Confirm
from textray.storage.paths import AnyPath, read_document, write_document
from textray.tracking import runs
from textray.training.checkpoint import STATE
from textray.training.schedule import Schedule

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Record(ABC):
    """What a run settled as it began. It keeps to this even if a newer textray would not."""

    FILE: ClassVar[str]
    NOUN: ClassVar[str]

    run_id: str
    checkpoint: str  # the name of its folder
    files: list[FileFingerprint]
    fingerprint: str
    base: str | None  # the version that `--from` meant

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        content = read_document(path, FORMAT_VERSION)
        return cls.from_json(
            content | {"files": [FileFingerprint(**stamp) for stamp in content["files"]]}
        )

    @classmethod
    @abstractmethod
    def from_json(cls, content: dict[str, Any]) -> Self: ...

    @abstractmethod
    def best_model(self, folder: AnyPath) -> AnyPath:
        """Where in its folder the best model so far would lie."""

    @abstractmethod
    def prune(self, folder: AnyPath) -> None:
        """Remove what only a resume would need."""


@dataclass(frozen=True)
class RunRecord(Record):
    FILE, NOUN = "run.json", "run"

    config: ModelConfig
    schedule: Schedule

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        content["config"] = ModelConfig.from_json(content["config"])
        content["schedule"] = Schedule(**content["schedule"])
        return cls(**content)

    def best_model(self, folder: AnyPath) -> AnyPath:
        return folder

    def prune(self, folder: AnyPath) -> None:
        paths.remove(folder / STATE)


R = TypeVar("R", bound=Record)


class Slot(Generic[R]):
    """The folder of one command. Hardware is no part of a command, so it may change."""

    def __init__(self, kind: type[R], storage: AnyPath, folder: AnyPath, confirm: Confirm) -> None:
        self.storage, self.folder, self.confirm = storage, folder, confirm
        self.file = folder / kind.FILE
        self.record = kind.read(self.file) if self.file.exists() else None
        self.given_up: R | None = None

    @property
    def run_id(self) -> str | None:
        return self.record.run_id if self.record else None

    def checkpoint(self, record: R) -> AnyPath:
        return self.storage / "checkpoints" / record.checkpoint

    def give_up(self, reason: str) -> None:
        """Nothing is removed until another run begins, as this command may yet fail."""
        if record := self.record:
            say(f"Not resuming the unfinished {record.NOUN} {record.run_id}: {reason}.")
            self.record, self.given_up = None, record

    def gives_up_for(self, corpus: Prepared) -> bool:
        if other := bool(self.record and self.record.fingerprint != corpus.manifest.fingerprint):
            self.give_up("its rows were others")
        return other

    def begin(self, record: R) -> None:
        self.save(record)
        if self.given_up:
            self.given_up.prune(self.checkpoint(self.given_up))
            runs.abandon(self.given_up.run_id)

    def save(self, record: R) -> None:
        self.confirm()
        write_document(self.file, FORMAT_VERSION, asdict(record))
        self.record = record

    def end(self) -> None:
        record, self.record = self.record, None
        paths.remove(self.file)
        if record:
            paths.remove_folder(self.checkpoint(record))

    def advise(self) -> None:
        if record := self.record:
            say(f"The same command resumes this {record.NOUN}.")
            if is_model(folder := record.best_model(self.checkpoint(record))):
                say(f"The best model so far is in {folder}, which commands accept as MODEL.")


@contextmanager
def claimed(kind: type[R], key: str, recovery: Recovery) -> Iterator[Slot[R]]:
    chosen = recovery.storage or os.environ.get("TEXTRAY_STORAGE")
    storage = paths.locate(chosen).absolute() if chosen else home()
    folder = storage / "unfinished" / key
    with folders.locked(folder, "This very training is running already. Let it end.") as confirm:
        slot = Slot(kind, storage, folder, confirm)
        if recovery.fresh:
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
    settings = job.changes()
    for role, names in ("data", job.data), ("test", job.test), ("from", [job.from_ or ""]):
        settings[role] = [name and paths.absolute(name) for name in names]
    return digest(settings | {"model": job.model, "name": name})


def digest(settings: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
