"""What an earlier release stored must still open. The files in stored/ are never regenerated."""

import json
from pathlib import Path

import pytest

import textray
from textray.corpus import chunks
from textray.corpus.prepared import Prepared, read_shard

V1 = Path(__file__).parent / "stored" / "v1"


@pytest.mark.parametrize("family", ["charcnn", "vdcnn"])
def test_a_stored_model_gives_the_probabilities_that_it_gave(family):
    recorded = json.loads((V1 / family / "probabilities.json").read_text())
    predictions = textray.load(V1 / family, "cpu").predict(list(recorded))
    for prediction, expected in zip(predictions, recorded.values(), strict=True):
        assert prediction.probabilities == pytest.approx(expected, abs=1e-4)


def test_a_stored_corpus_opens_whole():
    corpus = Prepared.open(V1 / "prepared")
    for split, rows in corpus.manifest.splits.items():
        assert sum(len(read_shard(shard)) for shard in corpus.shards(split)) == rows > 0
    [chunk] = chunks.read(*corpus.held_out())
    assert len(chunk.usable) == corpus.manifest.splits["test"]
    assert set(chunk.counts("label")) == set(corpus.manifest.labels)
