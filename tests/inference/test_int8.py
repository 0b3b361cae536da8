import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import textray
from samples import TINY, config, examples, fields, reviews, saved_model, seasoned
from textray.inference import network
from textray.inference.classifier import Classifier
from textray.inference.config import Calibration, StoredModel
from textray.inference.engine import record_ranges
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.models.packed.frames import HAS_ONEDNN
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

pytestmark = pytest.mark.skipif(not HAS_ONEDNN, reason="int8 needs an x86 CPU")

MODELS = {
    "charcnn": config("charcnn", 420, **TINY),
    "vdcnn": config(length=400, **TINY),
    "vdcnn-kmax": config(pooling="kmax", **TINY),
    "vdcnn-17-conv": config(depth=17, pooling="conv", shortcuts=True, **TINY),
}
TEXTS = [text for text, _ in reviews(200, seed=3)]


def calibrated(model, net):
    ranges = record_ranges(model.family, net.eval(), examples(reviews(100), model).ids)
    return replace(network.store(model, net), int8=Calibration(ranges, 0.5, 0.25))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[] if name == "vdcnn" else pytest.mark.slow) for name in MODELS
    ],
)
def stored(request):
    model = MODELS[request.param]
    steps = 400 if request.param == "charcnn" else 150
    torch.manual_seed(0)
    net = network.build(model)
    net.initialise(paper=False)
    schedule = Schedule.of(
        Recipe(epochs=steps, batch_size=32), 32, TrainingDefaults.at_width(**TINY)
    )
    trainer = TrainStep(model.family, net, schedule, np.ones(3))
    for step in range(steps):
        trainer.step(examples(reviews(32, seed=100 + step), model), step)
    return calibrated(model, net)


def test_int8_gives_nearly_the_answers_of_float32(stored):
    exact, rough = (
        Classifier(stored, "cpu", precision).probabilities(fields(TEXTS))
        for precision in ("fp32", "int8")
    )
    assert len(set(exact.argmax(axis=1))) == 3
    assert np.mean(exact.argmax(axis=1) == rough.argmax(axis=1)) >= 0.98
    assert 1e-5 < np.abs(exact - rough).mean() < 0.02


def test_a_row_scores_the_same_in_any_batch(stored):
    classifier, texts = Classifier(stored, "cpu", "int8"), ["", "a", " ".join(TEXTS), *TEXTS[:20]]
    alone = [classifier.probabilities(fields([text]))[0] for text in texts]
    np.testing.assert_allclose(classifier.probabilities(fields(texts)), alone, rtol=0, atol=1e-5)


@pytest.mark.slow
def test_a_cpu_without_vnni_does_not_saturate(tmp_path):
    """Kernels of one sign and inputs at the top of their range are the worst case."""
    model = MODELS["charcnn"]
    net = seasoned(model)
    net.convs[0].bias.data.fill_(50)
    net.convs[1].weight.data.fill_(1e-4)
    calibrated(model, net).write(tmp_path)
    script = (
        "import sys, textray; "
        "print(textray.load(sys.argv[1], 'cpu', 'int8').predict('lovely')[0].confidence)"
    )
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    older = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment)
    [here] = textray.load(tmp_path, "cpu", "int8").predict("lovely")
    assert float(older) == pytest.approx(here.confidence, abs=1e-5)
    assert here.confidence < 0.999


def test_the_calibration_is_stored_with_the_model(stored, tmp_path):
    stored.write(tmp_path)
    assert StoredModel.read(tmp_path).int8 == stored.int8


def test_a_model_without_calibration_is_refused(tmp_path):
    with pytest.raises(textray.TextrayError, match="no int8 calibration"):
        textray.load(saved_model(tmp_path), precision="int8")
    with pytest.raises(textray.TextrayError, match="fp32, bf16 or int8, not 'int4'"):
        textray.load(tmp_path, precision="int4")
