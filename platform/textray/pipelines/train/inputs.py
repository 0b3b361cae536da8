"""What a run reads: its files, its thesaurus, and the model that it starts from."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from textray import places
from textray.corpus.files import File
from textray.corpus.inventory import Stamp
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.errors import require
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import TrainJob
from textray.models import family
from textray.pipelines import models, prepare
from textray.pipelines.train.unfinished import Record
from textray.settings import Reading, Splitting
from textray.text import pinyin
from textray.text.thesaurus import Thesaurus
from textray.tracking import runs


@dataclass(frozen=True)
class Inputs:
    job: TrainJob
    prepared: Prepared | None
    pool: list[Source]
    test: list[Source]
    thesaurus: Thesaurus | None
    base: StoredModel | None
    base_uri: str | None
    files: list[Stamp]
    tracking: list[Path]  # MLflow's folders on this disk


def gather(job: TrainJob, earlier: Record | None) -> Inputs:
    """All that can be refused before Ray starts. A run that resumes reads only what it read."""
    prepared = Prepared.named_by(job.data)
    require(
        not prepared or (job.test, job.reading, job.splitting) == ((), Reading(), Splitting()),
        "A prepared corpus is already read and split. Give --test, --text, --label, --task and "
        "the settings that choose rows to prepare.",
    )
    reference = earlier.base if earlier else job.from_
    base_uri, base = models.load(reference) if reference else (None, None)
    job = _inherit(job, base.config) if base else job
    if job.quantizing.encoder == "pinyin" or (base and base.config.encoder.pinyin):
        pinyin.check_installed()
    words = places.locate(job.training.thesaurus) if job.training.thesaurus else None
    thesaurus = Thesaurus.read(words) if words else None

    among = {stamp.location for stamp in earlier.files} if earlier else None
    pool, test = ([], []) if prepared else prepare.plan(job, among=among)
    files = [file for source in pool + test for file in source.table.files()]
    files += [File(str(words), words)] if words else []
    stamps = earlier.files if earlier else list(map(Stamp.of, files))
    return Inputs(
        job, prepared, pool, test, thesaurus, base, base_uri, stamps, runs.local_folders()
    )


def _inherit(job: TrainJob, base: ModelConfig) -> TrainJob:
    """The network is the base's. The command may repeat its settings, but not contradict them."""
    shape = family(base.family).shape(**base.shape)
    theirs = {"model": base.family, **asdict(shape), "length": base.encoder.length}
    theirs["encoder"] = base.encoder.name
    ours = {"model": job.model, **asdict(job.shape), **asdict(job.quantizing)}
    for key in sorted(job.given & ours.keys()):
        require(
            ours[key] in (theirs.get(key), "auto"),
            f"{job.from_} is a {base.family} with {key} {theirs.get(key, 'unset')}, "
            f"not {ours[key]}. With --from, leave {key} out.",
        )
    return replace(job, model=base.family, shape=shape)
