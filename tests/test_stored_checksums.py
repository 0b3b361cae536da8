"""The first formats with checksums and hashed terms must still open. See test_stored.py."""

import json
import shutil
from pathlib import Path

import pytest

import textray
from samples import fields
from textray import console
from textray.config import parse
from textray.inference.config import StoredModel
from textray.jobs import TrainJob, TuneJob
from textray.models.doccnn import SkipThought
from textray.run.state import command_key
from textray.search.tuning import search_key
from textray.text.vocabulary import UNKNOWN
from textray.vectors import sentences

STORED = Path(__file__).parent / "stored"
SHORT = {"epochs": 2, "epoch_steps": 4}


def test_a_stored_model_with_hashed_terms_gives_the_probabilities_that_it_gave():
    folder = STORED / "v6/blend"
    recorded = json.loads((folder / "probabilities.json").read_text())
    predictions = textray.load(folder, "cpu").predict(list(recorded))
    for prediction, expected in zip(predictions, recorded.values(), strict=True):
        assert prediction.probabilities == pytest.approx(expected, abs=1e-4)
    model = StoredModel.read(folder)
    assert len(model.seen.places) == 200 - model.baseline.profile.rows


def test_only_a_model_from_format_6_on_folds_long_numbers():
    texts = fields(["12345678", "87654321"])
    for folder, distinct in ("v3/ngram", 2), ("v6/blend", 1):
        encoder = StoredModel.read(STORED / folder).members[-1].config.encoder
        assert len({tuple(row) for row in encoder(texts).to_arrow().to_pylist()}) == distinct
    assert not StoredModel.read(STORED / "v3/tfidf").config.encoder.folds_digits


def test_a_stored_skip_thought_encoder_with_hashed_terms_opens_whole():
    path = STORED / "v2/skipthought.safetensors"
    vocabulary = sentences.read_skipthought_vocabulary(path)
    SkipThought(vocabulary).load_state_dict(sentences.read_skipthought_weights(path))
    assert (vocabulary.ids_of(["superb", "kettle"]) == UNKNOWN).tolist() == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "settings", "message"),
    [
        ("v4/storage", {"model": "tfidf", **SHORT}, "at step 4 of 8"),
        ("v3/search", {"model": "bow", "space": {"lr": [1, 2]}, **SHORT}, "Resuming search"),
        ("v4/race", {}, "Resuming race"),
    ],
)
def test_a_stored_run_with_checksums_resumes(folder, settings, message, tmp_path):
    settings = settings | {"data": STORED / "v2/prepared", "name": "resumed"}
    if "space" in settings:
        verb, key = textray.tune, search_key(parse(TuneJob, settings))
    else:
        verb, key = textray.train, command_key(parse(TrainJob, settings))
    storage = shutil.copytree(STORED / folder, tmp_path / "s")
    (storage / "unfinished/key").rename(storage / "unfinished" / key)
    with console.stderr.capture() as said:
        verb(**settings, storage=storage)
    assert message in said.get()
    assert "damaged" not in said.get()
