"""What a run reads: its files, its thesaurus and vectors, and the model that it starts from."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

from textray import models
from textray.cluster.backend import SHARED_STORAGE, SharedPath
from textray.console import say
from textray.corpus.files import File
from textray.corpus.fingerprints import FileFingerprint
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source, paths_of
from textray.corpus.split_names import SplitName
from textray.corpus.splits import Splits
from textray.errors import require
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import Reading, Splitting, TrainJob
from textray.run import corpus, features
from textray.run.state import RunState
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.text import chinese
from textray.text.thesaurus import Thesaurus
from textray.tracking import references, runs


@dataclass(frozen=True)
class Inputs:
    """A job's inputs, found and checked. They are a prepared corpus, or else files to prepare."""

    job: TrainJob  # with the family and settings of its `--from` model filled in
    prepared: Prepared | None
    splits: Splits
    held_out: dict[str, SplitName] | None  # as the run's state has it
    thesauri: dict[str, Thesaurus]  # by the setting's value
    base: StoredModel | None  # the `--from` model
    base_uri: str | None
    files: list[FileFingerprint]  # by which a resume tells whether they have changed
    mlflow_folders: list[Path]  # those that are on this machine's disk

    def paths(self) -> Iterable[AnyPath]:
        """Return the files of the corpus."""
        if self.prepared:
            return chain.from_iterable(map(self.prepared.shards, self.prepared.manifest.shards))
        return paths_of(self.splits.all)

    def thesaurus_of(self, job: TrainJob) -> Thesaurus | None:
        """Return the thesaurus of this job or of one of its variants."""
        return self.thesauri.get(job.training.thesaurus or "")

    def shared_paths(self, storage: AnyPath, scratch: AnyPath) -> list[SharedPath]:
        """Return what every node must see, beside the files of the corpus."""
        storage_fix = f"Set --storage or TEXTRAY_STORAGE to {SHARED_STORAGE}."
        if not isinstance(scratch, Path):
            storage_fix = (
                "Give every node its credentials, or set --storage or TEXTRAY_STORAGE to "
                f"{SHARED_STORAGE}."
            )
        mlflow_fix = (
            "Start `mlflow server` with an --artifacts-destination, and set MLFLOW_TRACKING_URI on "
            "the head to its URL."
        )
        shared = [SharedPath(scratch, f"the shards and checkpoints in {storage}", storage_fix)]
        for folder in self.mlflow_folders:
            shared.append(SharedPath(folder, f"the MLflow store in {folder}", mlflow_fix))
        return shared


def gather_inputs(
    job: TrainJob, resumed: RunState | None, variants: Sequence[TrainJob] = ()
) -> Inputs:
    """Find a job's inputs, and refuse all that can be refused before any work.

    A run that resumes reads only the files and the model that it began with. The `variants` are a
    search's jobs, which read the same rows but may name other thesauri and vectors.
    """
    prepared = Prepared.named_by(job.data)
    has_defaults = (job.reading, job.splitting) == (Reading(), Splitting())
    require(
        not prepared or (has_defaults and not job.validation and not job.test),
        "A prepared corpus is already read and split. Give --validation, --test, --text, --label, "
        "--task and the settings that choose rows to prepare.",
    )
    base_uri, base = None, None
    if reference := resumed.base if resumed else job.from_:
        base_uri, base = references.load_model(reference)
        if base.partners:
            say(f"{reference} is a blend, {base.family}. Only its {base.config.family} goes on.")
        job = _with_network_of(base.config, job)

    jobs = variants or [job]
    for each in jobs:
        _check_settings(each, family=job.model if base else each.model)
    thesaurus_files = {
        name: paths.locate(name) for each in jobs if (name := each.training.thesaurus)
    }
    other_files = list(thesaurus_files.values())
    if not base:
        for spec in dict.fromkeys(each.model_settings.vocabulary_spec for each in jobs):
            other_files += features.check_pretrained_files(spec)
    thesauri = {name: Thesaurus.read(path) for name, path in thesaurus_files.items()}

    splits = Splits()
    if not prepared:
        splits = corpus.find_sources(job, resumed=resumed)
    return Inputs(
        job=job,
        prepared=prepared,
        splits=splits,
        held_out=resumed.held_out if resumed else splits.held_out(),
        thesauri=thesauri,
        base=base,
        base_uri=base_uri,
        files=resumed.files if resumed else _fingerprints(splits.all, other_files),
        mlflow_folders=runs.local_folders(),
    )


def _check_settings(job: TrainJob, family: str) -> None:
    if job.encoder_settings.encoder == "pinyin":
        chinese.check_pinyin_installed()
    require(
        job.training.recipe != "paper" or models.family(family).has_paper_recipe,
        f"recipe=paper is that of char-CNN and VDCNN. For {family}, leave it out.",
    )


def _fingerprints(sources: list[Source], other_files: list[AnyPath]) -> list[FileFingerprint]:
    files = [file for source in sources for file in source.table.files()]
    files += [File(str(path), path) for path in dict.fromkeys(other_files)]
    return [FileFingerprint.of(file) for file in files]


def _with_network_of(base: ModelConfig, job: TrainJob) -> TrainJob:
    """Give a job its `--from` model's network. It may repeat those settings, but not change any."""
    settings = models.family(base.family).settings_type(**base.shape)
    theirs = {
        "model": base.family,
        **asdict(settings),
        "length": base.encoder.length,
        "encoder": base.encoder.name,
    }
    ours = {"model": job.model, **asdict(job.model_settings), **asdict(job.encoder_settings)}
    for key in sorted(job.given & ours.keys()):
        require(
            ours[key] in (theirs.get(key), "auto"),
            f"{job.from_} is a {base.family} with {key} {theirs.get(key, 'unset')}, "
            f"not {ours[key]}. With --from, leave {key} out.",
        )
    return replace(job, model=base.family, model_settings=settings)
