"""What an earlier release stored must still open. The files in stored/ are never regenerated."""

import json
from pathlib import Path

import pytest

import textray
from textray.corpus import chunks
from textray.corpus.prepared import Prepared, read_shard

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("model", ["v1/charcnn", "v1/vdcnn", "v2/pinyin"])
def test_a_stored_model_gives_the_probabilities_that_it_gave(model):
    recorded = json.loads((STORED / model / "probabilities.json").read_text())
    predictions = textray.load(STORED / model, "cpu").predict(list(recorded))
    for prediction, expected in zip(predictions, recorded.values(), strict=True):
        assert prediction.probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("version", "task"), [("v1", "full"), ("v2", "polarity")])
def test_a_stored_corpus_opens_whole(version, task):
    corpus = Prepared.open(STORED / version / "prepared")
    assert corpus.manifest.origin.task == task
    for split, rows in corpus.manifest.splits.items():
        assert sum(len(read_shard(shard)) for shard in corpus.shards(split)) == rows > 0
    [chunk] = chunks.read(*corpus.held_out())
    assert len(chunk.usable) == corpus.manifest.splits["test"]
    assert set(chunk.counts("label")) == set(corpus.manifest.labels)
