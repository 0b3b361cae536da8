"""The table of model families."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

from torch import nn

from textray.errors import require, suggest
from textray.models import (
    bayes,
    bow,
    centroids,
    charcnn,
    crnn,
    dcnn,
    doccnn,
    han,
    kimcnn,
    lstm,
    ngram,
    tfidf,
    vdcnn,
)
from textray.models.base import Network
from textray.models.packed.charcnn import PackedCharCNN
from textray.models.packed.kernels import Kernels
from textray.models.packed.vdcnn import PackedVDCNN
from textray.settings import Device
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.spelling import Spelling
from textray.text.vocabulary import Vocabulary

TERMS, WORDS, DOCUMENTS = Vocabulary(), Vocabulary(length=1024), Vocabulary(length=4096)


@dataclass(frozen=True)
class Family:
    shape: type  # the record of its own settings
    plain: Callable[[Any, Any, int], Network]  # from a shape, an encoder and the classes
    space: dict[str, list[Any]]  # what `tune` searches unasked
    encoder: Encoder  # before it is fitted to a corpus; of a character network, the paper's
    lengths: range | None = None  # from which to fit one, for a network of fixed length
    fast: Callable[[Any, Kernels], nn.Module] = lambda network, _: network  # to take ragged ids
    is_linear: bool = False  # then its work is hashing and counting, which a GPU does not speed up

    @property
    def is_packed(self) -> bool:
        """Only the two networks of fixed length are. They alone have int8 and a paper's recipe."""
        return self.lengths is not None

    @property
    def settings(self) -> set[str]:
        """Those that not every family has."""
        own = {field.name for field in fields(self.shape)}
        return own | {"encoder"} if isinstance(self.encoder, Characters) else own


FAMILIES = {
    "vdcnn": Family(
        vdcnn.Shape, vdcnn.VDCNN, vdcnn.SPACE, vdcnn.ENCODER, vdcnn.LENGTHS, PackedVDCNN
    ),
    "charcnn": Family(
        charcnn.Shape,
        charcnn.CharCNN,
        charcnn.SPACE,
        charcnn.ENCODER,
        charcnn.LENGTHS,
        PackedCharCNN,
    ),
    "crnn": Family(crnn.Shape, crnn.CRNN, crnn.SPACE, crnn.ENCODER),
    "ngram": Family(ngram.Shape, ngram.NGram, ngram.SPACE, Spelling(), is_linear=True),
    "bayes": Family(bayes.Shape, bayes.Bayes, bayes.SPACE, Spelling(), is_linear=True),
    "bow": Family(bow.Shape, bow.BagOfWords, bow.SPACE, TERMS, is_linear=True),
    "tfidf": Family(tfidf.Shape, tfidf.TfIdf, tfidf.SPACE, TERMS, is_linear=True),
    "centroids": Family(
        centroids.Shape, centroids.Centroids, centroids.SPACE, TERMS, is_linear=True
    ),
    "kimcnn": Family(kimcnn.Shape, kimcnn.KimCNN, kimcnn.SPACE, WORDS),
    "dcnn": Family(dcnn.Shape, dcnn.DCNN, dcnn.SPACE, WORDS),
    "lstm": Family(lstm.Shape, lstm.LSTM, lstm.SPACE, WORDS),
    "han": Family(han.Shape, han.HAN, han.SPACE, DOCUMENTS),
    "doccnn": Family(doccnn.Shape, doccnn.DocCNN, doccnn.SPACE, DOCUMENTS),
}


def family(name: str) -> Family:
    require(name in FAMILIES, f"There is no model family {name!r}. {suggest(name, FAMILIES)}")
    return FAMILIES[name]


def device_for(names: Iterable[str], asked: Device) -> Device:
    """The device for a job of these families. Unless the user chose, linear ones take CPUs."""
    if asked == "auto" and all(family(name).is_linear for name in names):
        return "cpu"
    return asked
