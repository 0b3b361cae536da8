"""What a MODEL argument names, and the files to run it on."""

from collections.abc import Sequence

from textray.corpus import sources
from textray.corpus.discovery import Skip
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.errors import OnFailure, fail
from textray.inference.config import StoredModel, is_model
from textray.jobs import Reading
from textray.storage import paths
from textray.storage.paths import AnyPath


def load(reference: str) -> tuple[str, StoredModel]:
    """The model, and a name for it that no later promotion changes."""
    if folder := _folder(reference):
        return str(folder.absolute()), StoredModel.read(folder)

    from textray.tracking import registry  # a folder is spared MLflow's seconds of import

    return registry.fetch(reference)


def is_registered(reference: str) -> bool:
    """Whether it names a model in MLflow, rather than a folder."""
    return _is_mlflows(reference) or ("/" not in reference and not _folder(reference))


def _is_mlflows(reference: str) -> bool:
    return reference.startswith(("models:", "runs:"))


def _folder(reference: str) -> AnyPath | None:
    if _is_mlflows(reference):
        return None
    folder = paths.locate(reference)
    return next(filter(is_model, (folder, folder / "data" / "textray")), None)  # as MLflow has it


def inputs(
    model: StoredModel,
    data: Sequence[str],
    reading: Reading,
    labelled: bool,
    outside: AnyPath | None = None,
    on_failure: OnFailure = fail,
    skip: Skip | None = None,
) -> list[Source]:
    if prepared := Prepared.named_by(data):
        return prepared.held_out()
    return sources.plan(data, reading, model.config.origin, labelled, outside, on_failure, skip)
