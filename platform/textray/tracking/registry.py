"""Registered models: names, versions, and the alias that a bare name stands for."""

import re
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from textray.corpus.hashes import TrainingHashes
from textray.errors import TextrayError, require, suggest
from textray.inference import checksums
from textray.inference.config import SEEN, StoredModel, is_model, load_seen
from textray.tracking import store
from textray.tracking.pyfunc import DATA_PATH

CHAMPION = "champion"
NAME = re.compile(r"\w[\w.-]{0,199}")  # safe in a URI and in MLflow's search filters
FAMILY_TAG = "textray.family"
ACCURACY_TAG = "textray.validation_accuracy"


@dataclass(frozen=True)
class Version:
    """One version of a registered model, as `textray models` lists it."""

    name: str
    version: int
    aliases: list[str]
    family: str
    validation_accuracy: float
    created: str
    run_id: str | None

    @property
    def uri(self) -> str:
        """The MLflow URI that always means this version."""
        return f"models:/{self.name}/{self.version}"


def check_name(name: str) -> None:
    """Refuse a name that a model cannot have."""
    require(
        NAME.fullmatch(name),
        f"{name!r} cannot name a model. Use letters, digits, '_', '-' and '.'.",
    )


def register(name: str, source: str, run_id: str, family: str, accuracy: float) -> Version:
    """Add a version of a model, and return it. Only a name's first version becomes champion.

    A run has one version, however often this is tried.
    """
    with store.client() as client:
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        tags = {FAMILY_TAG: family, ACCURACY_TAG: str(accuracy)}
        version = _version_of_run(client, name, run_id)
        if version is None:
            version = client.create_model_version(name, source, run_id=run_id, tags=tags)
        if int(version.version) == 1 and CHAMPION not in client.get_registered_model(name).aliases:
            client.set_registered_model_alias(name, CHAMPION, version.version)
        return _describe(version, client.get_registered_model(name))


def source_of(name: str, run_id: str) -> str | None:
    """Return where the model is that a run has registered under this name, if it has."""
    with store.client() as client:
        version = _version_of_run(client, name, run_id)
    return version.source if version else None


def promote(reference: str, alias: str = CHAMPION) -> Version:
    """Point an alias at the version that `NAME@VERSION` names, and return that version."""
    require("@" in reference, f"Say which version to promote, such as {reference}@2.")
    require(
        re.fullmatch(r"(?!latest$|v?\d+$)[\w-]+", alias, re.ASCII | re.IGNORECASE),
        f"{alias!r} cannot be an alias. Use a word, such as champion or staging.",
    )
    with store.client() as client:
        version = _find(client, reference)
        client.set_registered_model_alias(version.name, alias, version.version)
        return _describe(version, client.get_registered_model(version.name))


def versions() -> list[Version]:
    """List every version of textray's models, by name and then by number."""
    with store.client() as client:
        found = [version for model in _models(client) for version in _versions(client, model)]
    return sorted(found, key=lambda version: (version.name, version.version))


def fetch(reference: str) -> tuple[str, StoredModel]:
    """Download a model. Return a URI that will always mean this very version, and the model."""
    with store.client() as client, tempfile.TemporaryDirectory() as scratch:
        if match := re.fullmatch(r"runs:/+(\w+)/(.+?)/*", reference):
            run_id, path = match.groups()
            uri = reference
            try:
                source = f"{client.get_run(run_id).info.artifact_uri}/{path}"
            except MlflowException as error:
                _raise_if_missing(error, f"MLflow has no run {run_id}.")
                raise
        else:
            version = _find(client, reference)
            run_id = version.run_id
            uri = f"models:/{version.name}/{version.version}"
            source = client.get_model_version_download_uri(version.name, version.version)

        artifacts = get_artifact_repository(source, client.tracking_uri)
        not_ours = f"{uri} holds no textray model at {store.without_credentials(source)}."
        require(artifacts.list_artifacts(DATA_PATH), not_ours)
        folder = Path(artifacts.download_artifacts(DATA_PATH, scratch))
        require(is_model(folder), not_ours)
        model = StoredModel.read(folder, uri)
        if model.seen is None and run_id:
            model = replace(model, seen=_fetch_seen(client, run_id, scratch))
        return uri, model


def _fetch_seen(client: MlflowClient, run_id: str, scratch: str) -> TrainingHashes | None:
    """Download the hashes of the training texts, which a run keeps beside its model."""
    try:
        root = client.get_run(run_id).info.artifact_uri
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
            return None  # a model may outlive its run, or be shared without it
        raise
    artifacts = get_artifact_repository(root, client.tracking_uri)
    if SEEN not in (file.path for file in artifacts.list_artifacts()):
        return None
    content = Path(artifacts.download_artifacts(SEEN, scratch)).read_bytes()
    if not checksums.is_whole(content):
        raise checksums.Damaged(
            f"{store.without_credentials(root)}/{SEEN} is damaged. Restore it, or remove it: "
            "the model then works as before, but `evaluate` reports no overlap."
        )
    return load_seen(content)


def _version_of_run(client: MlflowClient, name: str, run_id: str) -> ModelVersion | None:
    found = client.search_model_versions(f"name = {name!r} and run_id = {run_id!r}")
    return found[0] if found else None


def _find(client: MlflowClient, reference: str) -> ModelVersion:
    """Return the version that a reference means: NAME, NAME@3, NAME@ALIAS or a models:/ URI."""
    if reference.startswith("models:/"):
        reference = reference.removeprefix("models:").strip("/").replace("/", "@")
    name, _, which = reference.partition("@")
    require("/" not in name, f"{reference} is not a model folder or the name of a model.")
    check_name(name)
    try:
        model = client.get_registered_model(name)
    except MlflowException as error:
        names = [model.name for model in _models(client)]
        hint = suggest(name, names) or f"Train one with: textray train DATA --name {name}"
        _raise_if_missing(error, f"There is no model {name!r}. {hint}")
        raise

    known = {str(version.version): version for version in _search_versions(client, name)}
    aliases = {alias: str(number) for alias, number in model.aliases.items()}
    aliases["latest"] = max(known, key=int, default="")
    which = which or CHAMPION
    number = aliases.get(which, which)
    choices = ", ".join(f"{name}@{choice}" for choice in [*sorted(known, key=int)[-5:], *aliases])
    require(number in known, f"{name} has no version or alias {which!r}. Use one of {choices}.")
    return known[number]


def _raise_if_missing(error: MlflowException, message: str) -> None:
    if error.error_code == "RESOURCE_DOES_NOT_EXIST":
        raise TextrayError(message) from None


def _models(client: MlflowClient) -> list[RegisteredModel]:
    page = client.search_registered_models()
    models = list(page)
    while page.token:
        page = client.search_registered_models(page_token=page.token)
        models += page
    return [model for model in models if NAME.fullmatch(model.name)]


def _search_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    return client.search_model_versions(f"name = {name!r}")


def _versions(client: MlflowClient, model: RegisteredModel) -> list[Version]:
    """List a model's versions that have textray's tags. A shared server has other people's too."""
    return [
        _describe(v, model) for v in _search_versions(client, model.name) if FAMILY_TAG in v.tags
    ]


def _describe(version: ModelVersion, model: RegisteredModel) -> Version:
    number = int(version.version)
    require(FAMILY_TAG in version.tags, f"{version.name}@{number} is not a textray model.")
    return Version(
        name=version.name,
        version=number,
        aliases=sorted(alias for alias, target in model.aliases.items() if int(target) == number),
        family=version.tags[FAMILY_TAG],
        validation_accuracy=float(version.tags[ACCURACY_TAG]),
        created=f"{datetime.fromtimestamp(version.creation_timestamp / 1000):%Y-%m-%d %H:%M}",
        run_id=version.run_id,
    )
