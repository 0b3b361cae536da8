"""A stored model: its weights, and everything else that turns a text into a label."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, get_args

import numpy as np
import safetensors.numpy

from textray.corpus.columns import SourceColumns
from textray.corpus.hashes import TrainingHashes
from textray.errors import require
from textray.inference import checksums
from textray.inference.checksums import CONFIG, Damaged
from textray.inference.drift import Baseline, Profiler
from textray.jobs import Precision
from textray.storage.paths import AnyPath, document, parse_document, under
from textray.text.characters import Alphabet, Characters
from textray.text.encoder import Encoder
from textray.text.token_bytes import TokenBytes
from textray.text.transformer_tokenizer import TransformerTokenizer
from textray.text.vocabulary import Vocabulary

FORMAT_VERSION = 6
WEIGHTS = "model.safetensors"
SEEN = "seen.safetensors"
WAY_OUT = "Restore the model from a copy, use another version, or export or train it again."

Ranges = dict[str, list[float]]  # by layer: its lowest input, its highest, and its highest output


@dataclass(frozen=True)
class ModelConfig:
    """All that is needed to build a network and encode its input. Its fields are stored keys."""

    family: str
    shape: dict[str, Any]  # the fields of the family's `Settings`
    encoder: Encoder
    labels: list[str]
    origin: SourceColumns  # the columns that it was trained on

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Rebuild a config from what `asdict` made of it."""
        encoder = read_encoder(content["encoder"])
        origin = SourceColumns.from_json(content["origin"])
        return cls(**{**content, "encoder": encoder, "origin": origin})


@dataclass(frozen=True)
class Calibration:
    """What int8 needs, and what it costs on the validation rows."""

    ranges: Ranges
    fp32_accuracy: float
    accuracy: float | None  # unless the machine that made it could not run int8

    def summary(self) -> str:
        """Tell the user in one line what int8 costs this model."""
        if self.accuracy is None:
            return "What int8 costs this model was not measured. Try: evaluate --precision int8"
        return (
            f"Validation accuracy in int8: {self.accuracy:.2%}, against {self.fp32_accuracy:.2%}."
        )


@dataclass(frozen=True)
class StoredModel:
    """A trained model as plain data, which a driver can pass to workers without loading torch.

    A blend has `partners`. Its logits are the sum of its members', each over its own temperature.
    """

    config: ModelConfig
    weights: bytes  # safetensors
    digest: str = ""  # of the files that it was read from
    int8: Calibration | None = None
    temperature: float = 1.0
    partners: tuple["StoredModel", ...] = ()
    baseline: Baseline | None = None
    seen: TrainingHashes | None = None

    @property
    def members(self) -> list["StoredModel"]:
        """Each model of a blend by itself, this one first."""
        return [replace(self, partners=()), *self.partners]

    @property
    def families(self) -> list[str]:
        """The family of each member."""
        return [member.config.family for member in self.members]

    @property
    def family(self) -> str:
        """The family's name, or for a blend the names joined by "+"."""
        return "+".join(self.families)

    @classmethod
    def read(cls, folder: AnyPath, name: str | None = None) -> "StoredModel":
        """Read a model from its folder, or refuse it as damaged, by `name` if it has one."""
        text = (folder / CONFIG).read_bytes()
        try:
            return _read(folder, text)
        except Damaged as error:
            if (folder / CONFIG).read_bytes() != text:  # it was replaced while it was read
                return cls.read(folder, name)
            raise Damaged(f"The model {name or folder} is damaged: {error}. {WAY_OUT}") from None

    def write(self, folder: AnyPath) -> None:
        """Write the model's files into a folder."""
        checksums.write_folder(folder, *self.files())

    def files(self) -> tuple[dict[str, bytes], bytes]:
        """Return its files of tensors by name, and its config."""
        files = {WEIGHTS: _join_weights([member.weights for member in self.members])}
        if self.seen:
            files[SEEN] = save_seen(self.seen)
        first, *partners = (asdict(m.config) | {"temperature": m.temperature} for m in self.members)
        extras = {
            "sha256": checksums.of(files),
            "partners": partners,
            "int8": self.int8 and asdict(self.int8),
            "baseline": self.baseline and asdict(self.baseline),
        }
        content = first | {key: value for key, value in extras.items() if value}
        return files, f"{document(FORMAT_VERSION, content, indent=1)}\n".encode()

    def profiler(self) -> Profiler:
        """Return a profiler, which measures how texts look to this model."""
        known = self.baseline.known if self.baseline else None
        return Profiler(self.config.encoder, self.config.labels, known)

    def check_precision(self, precision: Precision) -> None:
        """Refuse an unknown precision, and int8 for a model that was not calibrated for it."""
        require(
            precision in get_args(Precision),
            f"precision must be fp32, bf16 or int8, not {precision!r}.",
        )
        require(
            precision != "int8" or self.int8,
            f"This {self.family} model has no int8 calibration. `train` and `tune` store "
            "one with each new charcnn and vdcnn. Leave --precision out.",
        )


def read_encoder(content: dict[str, Any]) -> Encoder:
    """Rebuild an encoder from what `asdict` made of it."""
    match content.get("kind", Characters.kind):
        case Vocabulary.kind:
            return Vocabulary.from_json(content)
        case TokenBytes.kind:
            content = {"folds_digits": False, **content}  # none did before format 6
            return TokenBytes(**content)
        case TransformerTokenizer.kind:
            return TransformerTokenizer(**content)
        case _:
            content = {**content, "alphabet": Alphabet(**content["alphabet"])}
            return Characters(**content)


def save_seen(seen: TrainingHashes) -> bytes:
    """Return the file that holds the hashes of a model's training texts."""
    arrays = {name: np.asarray(value, np.uint64) for name, value in vars(seen).items()}
    return checksums.save_tensors(safetensors.numpy.save, arrays)


def load_seen(content: bytes) -> TrainingHashes:
    """Undo `save_seen`."""
    arrays = safetensors.numpy.load(content)
    return TrainingHashes(arrays["places"], arrays["ceiling"].item())


def is_model(folder: AnyPath) -> bool:
    """Whether a folder has the files of a model."""
    return (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file()


def _read(folder: AnyPath, text: bytes) -> StoredModel:
    """Read the model whose config is `text`. `Damaged` says what is wrong with it, as a clause."""
    try:
        json.loads(text)
    except ValueError:
        raise Damaged(f"{CONFIG} is not JSON") from None
    content = parse_document(text, folder / CONFIG, FORMAT_VERSION)
    names = [WEIGHTS, SEEN] if (folder / SEEN).is_file() else [WEIGHTS]
    if listed := content.pop("sha256", None):
        files = {name: _listed_file(folder, name, listed[name]) for name in names if name in listed}
        # An export leaves SEEN out, and is the same model.
        digest = hashlib.sha256(json.dumps([content, listed.get(WEIGHTS)]).encode())
    else:
        files = {name: _unlisted_file(folder, name) for name in names}
        digest = hashlib.sha256(text + files[WEIGHTS])

    try:
        int8 = content.pop("int8", None)
        baseline = content.pop("baseline", None)
        described = [content, *content.pop("partners", [])]
        first, *partners = map(_member, described, _split_weights(files[WEIGHTS], len(described)))
        return replace(
            first,
            digest=digest.hexdigest(),
            int8=int8 and Calibration(**int8),
            partners=tuple(partners),
            baseline=baseline and Baseline.from_json(baseline),
            seen=load_seen(files[SEEN]) if SEEN in files else None,
        )
    except (KeyError, TypeError) as error:
        raise Damaged(f"{CONFIG} does not describe it ({error!r})") from None


def _listed_file(folder: AnyPath, name: str, checksum: str) -> bytes:
    content = checksums.read_listed(folder, name, checksum)
    if content is None:
        raise Damaged(f"{name} does not match its checksum")
    return content


def _unlisted_file(folder: AnyPath, name: str) -> bytes:
    """Read a file from before format 6, and check what can be checked with no checksum."""
    content = (folder / name).read_bytes()
    try:
        tensors = safetensors.numpy.load(content)
    except safetensors.SafetensorError:
        raise Damaged(f"{name} is cut short or overwritten") from None
    if any(np.isnan(tensor).any() for tensor in tensors.values()):
        raise Damaged(f"{name} has weights that are not numbers")
    return content


def _member(content: dict[str, Any], weights: bytes) -> StoredModel:
    temperature = content.pop("temperature", 1.0)
    return StoredModel(ModelConfig.from_json(content), weights, temperature=temperature)


def _join_weights(members: list[bytes]) -> bytes:
    """Join a blend's weights in one file, where each name starts with its member's number."""
    if len(members) == 1:
        return members[0]
    tensors = {}
    for number, weights in enumerate(members):
        for name, tensor in safetensors.numpy.load(weights).items():
            tensors[f"{number}/{name}"] = tensor
    return safetensors.numpy.save(tensors)


def _split_weights(weights: bytes, members: int) -> list[bytes]:
    if members == 1:
        return [weights]
    tensors = safetensors.numpy.load(weights)
    return [safetensors.numpy.save(under(f"{i}/", tensors)) for i in range(members)]
