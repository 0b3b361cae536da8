"""The saved state of an unfinished run, and how the same command finds it again.

To resume means the same for `train`, `tune` and `auto`: the run keeps its input files, its MLflow
run and the time that it has spent. What had finished is not repeated, and what was training goes on
from its checkpoint.
"""

import hashlib
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from textray.console import say
from textray.corpus.fingerprints import FileFingerprint
from textray.corpus.prepared import Prepared
from textray.corpus.split_names import SplitName
from textray.inference.config import ModelConfig, is_model
from textray.jobs import Recovery, TrainJob, home
from textray.storage import folders, paths
from textray.storage.folders import Confirm
from textray.storage.paths import AnyPath
from textray.tracking import registry, runs
from textray.training.checkpoint import CHECKPOINT_FILE, Progress, clear_damage
from textray.training.schedule import Schedule

UNTELLING_NAMES = ("", "train", "all", "data")  # of files and folders, which name no model


@dataclass(frozen=True, kw_only=True)
class RunState(ABC):
    """What a run settled as it began. It keeps to this even if a newer textray would not."""

    FILE: ClassVar[str]
    FORMAT_VERSION: ClassVar[int]
    NOUN: ClassVar[str]  # what the user knows such a run as

    run_id: str  # in MLflow
    checkpoint: str  # names its folder of checkpoints: its first MLflow id, even if that is lost
    files: list[FileFingerprint]
    fingerprint: str  # of the prepared corpus
    base: str | None  # the version that `--from` meant
    seconds: float = 0  # that its clock has counted
    # The split of each held-out file. It is None if the run began before textray saved that.
    held_out: dict[str, SplitName] | None = None

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild it from its file's content. A subclass converts its own fields first."""
        content["files"] = [FileFingerprint(**file) for file in content["files"]]
        return cls(**content)

    @abstractmethod
    def resume_message(self, checkpoints: AnyPath) -> str:
        """Tell the user that it resumes, and how far it had come."""

    @abstractmethod
    def best_model(self, checkpoints: AnyPath) -> AnyPath:
        """Return the folder that holds the best model so far, if there is one yet."""

    def keep_only_best_model(self, checkpoints: AnyPath) -> None:
        """Remove the checkpoints that only a resume would need."""
        for name in paths.names_in(checkpoints) - {self.best_model(checkpoints).name}:
            paths.remove_folder(checkpoints / name)


@dataclass(frozen=True, kw_only=True)
class TrainState(RunState):
    """The state of one family's training. How far it is, its checkpoint says."""

    FILE = "run.json"
    FORMAT_VERSION = 4
    NOUN = "run"

    config: ModelConfig
    schedule: Schedule

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        content["config"] = ModelConfig.from_json(content["config"])
        content["schedule"] = Schedule(**content["schedule"])
        return super().from_json(content)

    def resume_message(self, checkpoints: AnyPath) -> str:
        step = Progress.read(checkpoints).step
        message = f"Resuming run {self.run_id} at step {step:,} of {self.schedule.steps:,}"
        if not self.files:
            return f"{message}."
        files = "1 file" if len(self.files) == 1 else f"{len(self.files):,} files"
        return f"{message}, on the {files} that it began with."

    def best_model(self, checkpoints: AnyPath) -> AnyPath:
        return checkpoints

    def keep_only_best_model(self, checkpoints: AnyPath) -> None:
        paths.remove(checkpoints / CHECKPOINT_FILE)


class StateStore[S: RunState]:
    """The locked folder in which one command's state is saved."""

    def __init__(self, kind: type[S], storage: AnyPath, folder: AnyPath, confirm: Confirm) -> None:
        self.kind = kind
        self.storage = storage
        self.folder = folder
        self.confirm_lock = confirm
        self.state: S | None = None
        self._file = folder / kind.FILE
        self._set_aside_state: S | None = None
        if self._file.exists() and not _is_json(self._file):
            say(f"Not resuming the unfinished {kind.NOUN}: {self._file} is damaged.")
        elif self._file.exists():
            self.state = kind.from_json(paths.read_document(self._file, kind.FORMAT_VERSION))

    @classmethod
    @contextmanager
    def locked(cls, kind: type[S], key: str, recovery: Recovery) -> Iterator["StateStore[S]"]:
        """Lock a command's folder, and load its state unless that must not be resumed."""
        chosen = recovery.storage or os.environ.get("TEXTRAY_STORAGE")
        storage = paths.locate(chosen).absolute() if chosen else home()
        folder = storage / "unfinished" / key
        refusal = "This very training is running already. Let it end."
        with folders.locked(folder, refusal) as confirm:
            store = cls(kind, storage, folder, confirm)
            if store.state and (reason := _reason_not_to_resume(store.state, recovery)):
                store._set_aside(reason)
            if store.state:
                checkpoints = store.checkpoints_of(store.state)
                if reason := clear_damage(checkpoints, store.state.best_model(checkpoints)):
                    store._set_aside(reason)
            try:
                yield store
            except BaseException:
                with suppress(Exception):  # the storage may be what failed
                    store._say_how_to_go_on()
                raise

    def checkpoints_of(self, state: S) -> AnyPath:
        """Return the folder of a run's checkpoints."""
        return self.storage / "checkpoints" / state.checkpoint

    def set_aside_unless_made_from(self, corpus: Prepared) -> bool:
        """Set aside a saved run that trained on other rows, and return whether there was one."""
        if not self.state or self.state.fingerprint == corpus.manifest.fingerprint:
            return False
        self._set_aside("its rows were others")
        return True

    def save(self, state: S) -> None:
        """Replace the saved state."""
        self.confirm_lock()
        paths.write_document(self._file, state.FORMAT_VERSION, asdict(state))
        self.state = state

    def clear_set_aside(self) -> None:
        """Clear the run that was set aside. Call it once the new one is saved, which may fail."""
        if self._set_aside_state:
            self._set_aside_state.keep_only_best_model(self.checkpoints_of(self._set_aside_state))
            runs.abandon(self._set_aside_state.run_id)

    def remove(self) -> None:
        """Remove the state and the checkpoints, so that the same command starts a new run."""
        state = self.state
        self.state = None
        paths.remove(self._file)
        if state:
            paths.remove_folder(self.checkpoints_of(state))

    def _set_aside(self, reason: str) -> None:
        assert self.state
        say(f"Not resuming the unfinished {self.state.NOUN} {self.state.run_id}: {reason}.")
        self._set_aside_state = self.state
        self.state = None

    def _say_how_to_go_on(self) -> None:
        if not self.state:
            return
        say(f"The same command resumes this {self.state.NOUN}.")
        folder = self.state.best_model(self.checkpoints_of(self.state))
        if is_model(folder):
            say(f"The best model so far is in {folder}, which commands accept as MODEL.")


def model_name(job: TrainJob) -> str:
    """Return `--name`, or by default `reviews` for reviews.csv and `news` for news/train.csv."""
    name = _name_from_path(job.data[0]) if job.name is None else job.name
    registry.check_name(name)
    return name


def command_key(job: TrainJob) -> str:
    """Return a hash of what decides the model, by which a command finds its unfinished run.

    Hardware is left out, so that it may change. So are defaults, so that a release may add some.
    """
    settings = job.changes()
    settings["data"] = [paths.absolute(name) for name in job.data]
    settings["test"] = [paths.absolute(name) for name in job.test]
    if job.validation:
        settings["validation"] = [paths.absolute(name) for name in job.validation]
    settings["from"] = [paths.absolute(job.from_) if job.from_ else ""]
    return digest(settings | {"model": job.model, "name": model_name(job)})


def digest(settings: dict[str, Any]) -> str:
    """Return a short hash of some settings, whatever their order."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _reason_not_to_resume(state: RunState, recovery: Recovery) -> str | None:
    if recovery.fresh:
        return "--fresh"
    for file in state.files:
        if difference := file.difference():
            return difference
    return None


def _is_json(file: AnyPath) -> bool:
    try:
        json.loads(file.read_bytes())
    except ValueError:
        return False
    return True


def _name_from_path(data: str) -> str:
    for part in reversed(Path(data).absolute().parts):
        stem = re.sub(r"[^\w-]+", "_", part.partition(".")[0]).strip("_-")
        if stem.lower() not in UNTELLING_NAMES:
            return stem
    return "model"
