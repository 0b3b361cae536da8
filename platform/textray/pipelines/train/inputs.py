"""What a run reads: its files, its thesaurus and vectors, and the model that it starts from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

from textray.cluster import visibility
from textray.cluster.resources import Workers
from textray.cluster.visibility import SHARE, Need
from textray.console import say
from textray.corpus.files import File, FileFingerprint
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source, paths_of
from textray.errors import require
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import Reading, Splitting, TrainJob
from textray.models import family
from textray.pipelines import models, prepare
from textray.pipelines.train import pretraining
from textray.pipelines.train.unfinished import Record
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.text import chinese
from textray.text.thesaurus import Thesaurus
from textray.tracking import registry, runs


@dataclass(frozen=True)
class Inputs:
    job: TrainJob
    prepared: Prepared | None
    pool: list[Source]
    test: list[Source]
    thesauri: dict[str, Thesaurus]  # by the setting's value
    base: StoredModel | None
    base_uri: str | None
    files: list[FileFingerprint]
    tracking: list[Path]  # MLflow's folders on this disk

    def paths(self) -> Iterable[AnyPath]:
        if prepared := self.prepared:
            return chain.from_iterable(map(prepared.shards, prepared.manifest.shards))
        return paths_of(self.pool + self.test)

    def shared(self, storage: AnyPath, scratch: AnyPath) -> list[Need]:
        """What every node must see, beside the files."""
        fix = f"Give every node its credentials, or set --storage or TEXTRAY_STORAGE to {SHARE}."
        if isinstance(scratch, Path):
            fix = f"Set --storage or TEXTRAY_STORAGE to {SHARE}."
        needs = [Need(scratch, f"the shards and checkpoints in {storage}", fix)]
        fix = (
            "Start `mlflow server` with an --artifacts-destination, and set MLFLOW_TRACKING_URI on "
            "the head to its URL."
        )
        return needs + [Need(each, f"the MLflow store in {each}", fix) for each in self.tracking]

    def corpus(self, scratch: AnyPath, budget: Workers, shared: list[Need]) -> Prepared:
        """It is prepared only once a worker is known to see what it must."""
        job, prepared = self.job, self.prepared
        read = prepared.held_out()[:1] if prepared else self.pool + self.test
        visibility.check_with_a_worker(visibility.of_inputs(read) + shared, budget, job.hardware)
        corpus = prepared or prepare.build(self.pool, self.test, job.splitting, scratch)
        say(corpus.manifest.summary())
        return corpus


def model_name(job: TrainJob) -> str:
    """Unasked, reviews.csv gives `reviews`, and ag_news/train.csv gives `ag_news`."""
    parts = reversed(Path(job.data[0]).absolute().parts)
    stems = (re.sub(r"[^\w-]+", "_", part.partition(".")[0]).strip("_-") for part in parts)
    unasked = next((s for s in stems if s.lower() not in ("", "train", "all", "data")), "model")
    registry.check_name(name := unasked if job.name is None else job.name)
    return name


def gather(job: TrainJob, earlier: Record | None, variants: Sequence[TrainJob] = ()) -> Inputs:
    """All that can be refused before Ray starts. A run that resumes reads only what it read.

    The `variants` are a search's, and read the same rows.
    """
    prepared = Prepared.named_by(job.data)
    require(
        not prepared or (job.test, job.reading, job.splitting) == ((), Reading(), Splitting()),
        "A prepared corpus is already read and split. Give --test, --text, --label, --task and "
        "the settings that choose rows to prepare.",
    )
    reference = earlier.base if earlier else job.from_
    base_uri, base = models.load(reference) if reference else (None, None)
    if base and base.partners:
        say(f"{reference} is a blend, {base.family}. Only its {base.config.family} goes on.")
    job = _inherit(job, base.config) if base else job
    encoders = {each.encoder_settings.encoder for each in (job, *variants)}
    if "pinyin" in encoders:
        chinese.check_pinyin_installed()
    for each in job, *variants:
        model = job.model if base else each.model
        require(
            each.training.recipe != "paper" or family(model).has_paper_recipe,
            f"recipe=paper is that of char-CNN and VDCNN. For {model}, leave it out.",
        )
    lexicons = (
        ()
        if base
        else dict.fromkeys(each.model_settings.vocabulary_spec for each in variants or [job])
    )
    vectors = [
        path for vocabulary_spec in lexicons for path in pretraining.checked_files(vocabulary_spec)
    ]
    named = filter(None, (each.training.thesaurus for each in (job, *variants)))
    words = {name: paths.locate(name) for name in named}
    thesauri = {name: Thesaurus.read(path) for name, path in words.items()}

    among = {stamp.location for stamp in earlier.files} if earlier else None
    pool, test = ([], []) if prepared else prepare.plan(job, among=among)
    files = [file for source in pool + test for file in source.table.files()]
    files += [File(str(path), path) for path in dict.fromkeys([*words.values(), *vectors])]
    stamps = earlier.files if earlier else list(map(FileFingerprint.of, files))
    return Inputs(job, prepared, pool, test, thesauri, base, base_uri, stamps, runs.local_folders())


def _inherit(job: TrainJob, base: ModelConfig) -> TrainJob:
    """The network is the base's. The command may repeat its settings, but not contradict them."""
    shape = family(base.family).settings_type(**base.model_settings)
    theirs = {"model": base.family, **asdict(shape), "length": base.encoder.length}
    theirs["encoder"] = base.encoder.name
    ours = {"model": job.model, **asdict(job.model_settings), **asdict(job.encoder_settings)}
    for key in sorted(job.given & ours.keys()):
        require(
            ours[key] in (theirs.get(key), "auto"),
            f"{job.from_} is a {base.family} with {key} {theirs.get(key, 'unset')}, "
            f"not {ours[key]}. With --from, leave {key} out.",
        )
    return replace(job, model=base.family, model_settings=shape)
