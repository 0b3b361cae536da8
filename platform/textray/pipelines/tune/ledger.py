"""What a search has settled and found so far, from which the same command resumes it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from textray.inference.config import read_encoder
from textray.jobs import FILE_SETTINGS, Range, TuneJob
from textray.pipelines.train import unfinished
from textray.pipelines.train.unfinished import Record
from textray.search.trials import Trial, leader
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.text.encoder import Encoder
from textray.training.schedule import Schedule


@dataclass(frozen=True)
class Ledger(Record):
    FILE, NOUN = "search.json", "search"

    encoders: dict[str, Encoder]  # by family and kind, each at its fitted length
    trials: list[Trial] = field(default_factory=list)
    schedules: dict[str, Schedule] = field(default_factory=dict)  # of running trials, by number
    seconds: float = 0  # of the budget

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        content["encoders"] = {k: read_encoder(v) for k, v in content["encoders"].items()}
        content["trials"] = [Trial(**trial) for trial in content["trials"]]
        content["schedules"] = {k: Schedule(**v) for k, v in content["schedules"].items()}
        return cls(**content)

    def best_model(self, folder: AnyPath) -> AnyPath:
        best = leader(self.trials)
        return folder / str(best.number) if best else folder

    def prune(self, folder: AnyPath, keep_running: bool = False) -> None:
        kept = {str(t.number) for t in self.trials if keep_running and t.status == "running"}
        for name in paths.names_in(folder) - kept - {self.best_model(folder).name}:
            paths.remove_folder(folder / name)


def key(job: TuneJob, name: str) -> str:
    """The limits are no part of it, so a search may resume with more trials or less time."""

    def axis(setting: str, values: list[Any] | Range) -> Any:
        if isinstance(values, Range):
            return asdict(values)
        return [v and paths.absolute(v) for v in values] if setting in FILE_SETTINGS else values

    return unfinished.digest(
        {
            "bases": [unfinished.key(base, name) for base in job.bases.values()],
            "space": {setting: axis(setting, values) for setting, values in job.space.items()},
            "sample": job.limits.sample,
            "grace": job.limits.grace,
        }
    )
