"""The table of model families. A new family is one file beside this one, and one row here."""

from collections.abc import Iterable

from textray.errors import require, suggest
from textray.jobs import Device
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
from textray.models.families import (
    CharacterFamily,
    Family,
    PackedFamily,
    RaceEntry,
    SentenceFamily,
    WordFamily,
)
from textray.models.packed.charcnn import PackedCharCNN
from textray.models.packed.vdcnn import PackedVDCNN
from textray.text.token_bytes import TokenBytes
from textray.text.vocabulary import Vocabulary

TERMS = Vocabulary()
WORDS = Vocabulary(length=1024)
DOCUMENTS = Vocabulary(length=4096)

FAMILIES: dict[str, Family] = {
    "vdcnn": PackedFamily(
        vdcnn.Settings,
        vdcnn.VDCNN,
        vdcnn.SPACE,
        vdcnn.ENCODER,
        lengths=vdcnn.LENGTHS,
        fast=PackedVDCNN,
        race=RaceEntry(400, 4, {"width": 0.25}),
        race_on_gpu=RaceEntry(1500, 28),
    ),
    "charcnn": PackedFamily(
        charcnn.Settings,
        charcnn.CharCNN,
        charcnn.SPACE,
        charcnn.ENCODER,
        lengths=charcnn.LENGTHS,
        fast=PackedCharCNN,
    ),
    "crnn": CharacterFamily(
        crnn.Settings, crnn.CRNN, crnn.SPACE, crnn.ENCODER, race=RaceEntry(500, 12)
    ),
    "ngram": Family(
        ngram.Settings,
        ngram.NGram,
        ngram.SPACE,
        TokenBytes(),
        prefers_gpu=False,
        race=RaceEntry(100, 0.22),
    ),
    "bayes": Family(
        bayes.Settings,
        bayes.Bayes,
        bayes.SPACE,
        TokenBytes(),
        prefers_gpu=False,
        race=RaceEntry(30, 0.05),
    ),
    "bow": WordFamily(bow.Settings, bow.BagOfWords, bow.SPACE, TERMS, prefers_gpu=False),
    "tfidf": WordFamily(tfidf.Settings, tfidf.TfIdf, tfidf.SPACE, TERMS, prefers_gpu=False),
    "centroids": WordFamily(
        centroids.Settings, centroids.Centroids, centroids.SPACE, TERMS, prefers_gpu=False
    ),
    "kimcnn": WordFamily(
        kimcnn.Settings,
        kimcnn.KimCNN,
        kimcnn.SPACE,
        WORDS,
        race=RaceEntry(
            120, 2.7, {"dimensions": 96, "channels": "nonstatic", "min_kernel": 1, "max_kernel": 3}
        ),
    ),
    "dcnn": WordFamily(dcnn.Settings, dcnn.DCNN, dcnn.SPACE, WORDS),
    "lstm": WordFamily(lstm.Settings, lstm.LSTM, lstm.SPACE, WORDS),
    "han": WordFamily(
        han.Settings, han.HAN, han.SPACE, DOCUMENTS, race=RaceEntry(500, 4, {"dimensions": 96})
    ),
    "doccnn": SentenceFamily(doccnn.Settings, doccnn.DocCNN, doccnn.SPACE, DOCUMENTS),
}


def family(name: str) -> Family:
    """Look a family up by name, or tell the user which names there are."""
    require(name in FAMILIES, f"There is no model family {name!r}. {suggest(name, FAMILIES)}")
    return FAMILIES[name]


def device_for(names: Iterable[str], asked: Device) -> Device:
    """Return the device for these families: the user's choice, or CPUs if none prefers a GPU."""
    if asked == "auto" and not any(family(name).prefers_gpu for name in names):
        return "cpu"
    return asked
