"""What a MODEL argument names, and the files to run it on."""

from collections.abc import Sequence
from pathlib import Path

from textray.corpus import sources
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.errors import OnFailure, fail
from textray.inference.config import StoredModel, is_model
from textray.settings import Reading


def load(reference: str) -> tuple[str, StoredModel]:
    """The model, and a name for it that no later promotion changes."""
    folder = Path(reference).expanduser()
    for candidate in (folder, folder / "data" / "textray"):  # plain, or as MLflow stores it
        if is_model(candidate):
            return str(candidate.absolute()), StoredModel.read(candidate)

    from textray.tracking import registry  # a folder is spared MLflow's seconds of import

    return registry.fetch(reference)


def inputs(
    model: StoredModel,
    data: Sequence[str],
    reading: Reading,
    labelled: bool,
    outside: Path | None = None,
    on_failure: OnFailure = fail,
) -> list[Source]:
    if prepared := Prepared.named_by(data):
        return prepared.held_out()
    return sources.plan(data, reading, model.config.origin, labelled, outside, on_failure)
