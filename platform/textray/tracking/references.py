"""What a MODEL argument names: a folder, or a model in MLflow. Only the second imports MLflow."""

from textray.inference.config import StoredModel, is_model
from textray.storage import paths
from textray.storage.paths import AnyPath

MLFLOW_SCHEMES = ("models:", "runs:")


def load_model(reference: str) -> tuple[str, StoredModel]:
    """Return a name for the model that no later promotion changes, and the model."""
    if folder := _model_folder(reference):
        return str(folder.absolute()), StoredModel.read(folder)

    from textray.tracking import registry

    return registry.fetch(reference)


def is_registered(reference: str) -> bool:
    """Return whether it names a model in MLflow, rather than a folder."""
    if reference.startswith(MLFLOW_SCHEMES):
        return True
    return "/" not in reference and not _model_folder(reference)


def _model_folder(reference: str) -> AnyPath | None:
    if reference.startswith(MLFLOW_SCHEMES):
        return None
    folder = paths.locate(reference)
    for candidate in folder, folder / "data" / "textray":  # the second is as MLflow stores it
        if is_model(candidate):
            return candidate
    return None
