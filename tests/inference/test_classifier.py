import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import textray
from samples import CUES, GPU, TINY, config, fields, reviews, saved_model, scrambled, seasoned, slim
from textray.inference import network
from textray.inference.classifier import Classifier
from textray.inference.config import StoredModel

TEXTS = [text for text, _ in reviews(20)]


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("family", ["charcnn", "vdcnn"])
def test_a_saved_model_scores_as_its_plain_network_does(tmp_path, family, device):
    model = config(family, **TINY)
    ids = torch.from_numpy(model.encoder(fields(TEXTS)).padded(model.encoder.length))
    expected = seasoned(model)(ids).softmax(-1).detach().numpy()
    stored = StoredModel.read(saved_model(tmp_path, model))
    assert stored.config == model
    for precision, tolerance in [("fp32", 1e-4), ("bf16", 0.2)]:
        found = Classifier(stored, device.replace("cuda", "gpu"), precision).probabilities(
            fields(TEXTS)
        )
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_predict_answers_for_every_text(tmp_path):
    classifier = textray.load(saved_model(tmp_path))
    first, blank, missing, same = classifier.predict(["Café", " ", None, "cafe\u0301 "])
    assert list(first.probabilities) == list(CUES)
    assert first.probabilities[first.prediction] == first.confidence
    assert first.confidence == max(first.probabilities.values())
    assert same.confidence == pytest.approx(first.confidence, abs=1e-6)
    assert blank == missing
    assert (blank.prediction, blank.probabilities, blank.error) == (None, None, "no text")


def test_predict_takes_a_string_a_series_or_nothing(tmp_path):
    classifier = textray.load(saved_model(tmp_path))
    assert classifier.predict([]) == []
    assert classifier.predict("one text") == classifier.predict(["one text"])
    assert classifier.predict(pd.Series(["a", np.nan])) == classifier.predict(iter(["a", None]))


def test_a_newer_format_is_refused_by_name(tmp_path):
    path = saved_model(tmp_path) / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
    with pytest.raises(textray.TextrayError, match="format_version 99"):
        textray.load(tmp_path)


def test_a_served_model_needs_no_library_beyond_its_requirements():
    absent = [
        "gensim",
        "openpyxl",
        "ray",
        "rich",
        "scipy",
        "sklearn",
        "transformers",
        "typer",
        "upath",
    ]
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    script = f"{hide}; import textray.inference.classifier"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_blend_sums_its_members_logits_over_their_temperatures(tmp_path):
    configs = slim("bayes"), config(**TINY), slim("han")
    members = [network.store(each, scrambled(each)) for each in configs]
    logits = [Classifier(member).logits(fields(TEXTS)) for member in members]
    first, *partners = (
        replace(m, temperature=t) for m, t in zip(members, (2, 50, 0.5), strict=True)
    )
    replace(first, partners=tuple(partners)).write(tmp_path)
    expected = logits[0] / 2 + logits[1] / 50 + logits[2] * 2
    np.testing.assert_allclose(textray.load(tmp_path).logits(fields(TEXTS)), expected, atol=1e-5)
