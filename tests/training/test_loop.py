import math
import shutil

import numpy as np
import pytest
import torch

from samples import GPU, TINY, config, fields, id_shard, reviews
from textray.inference.classifier import Classifier
from textray.inference.config import StoredModel, is_model
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.training.loop import TrainSpec, Validated, fit
from textray.training.metrics import MetricSums
from textray.training.schedule import Schedule

VALIDATION = reviews(101, seed=9)


@pytest.fixture
def train(tmp_path):
    def train(model, rows=None, validation=VALIDATION, weights=(1, 1, 1), device="cpu", **recipe):
        rows = rows or reviews(800)
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        spec = TrainSpec(
            model,
            Schedule.of(
                Recipe(**recipe), len(rows), TrainingDefaults.at_width(model.shape["width"])
            ),
            np.array(weights, float),
            [id_shard(tmp_path / "train", rows, model)],
            [id_shard(tmp_path / f"v{i}", validation[i::2], model) for i in range(2)],
            tmp_path / "model",
        )
        events = []
        fit(spec, torch.device(device), events.append)
        return [event for event in events if isinstance(event, Validated)]

    return train


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    "model",
    [
        config("charcnn", **TINY),
        config(**TINY),
        pytest.param(config(pooling="kmax", **TINY), marks=pytest.mark.slow),
        pytest.param(
            config(depth=29, pooling="conv", shortcuts=True, **TINY), marks=pytest.mark.slow
        ),
    ],
    ids=["charcnn", "vdcnn-9", "vdcnn-9-kmax", "vdcnn-29-conv"],
)
def test_the_default_recipe_learns(train, model, device):
    validations = train(model, epochs=8, device=device)
    assert max(v.metrics.accuracy for v in validations) > 0.9
    assert {v.metrics.rows for v in validations} == {101}


def test_the_papers_recipe_learns(train):
    validations = train(config(**TINY), recipe="paper", epoch_steps=60, epochs=3, batch_size=32)
    assert validations[-1].metrics.accuracy > 0.9


def test_training_stops_when_validation_worsens_and_keeps_the_best(train, tmp_path):
    """Validation's labels are wrong, so the model gets worse at it as it learns."""
    wrong = [(text, "bad" if label == "good" else "good") for text, label in VALIDATION]
    model = config(**TINY)
    validations = train(model, validation=wrong, epochs=9, validate_every=10, patience=4)
    assert [v.best for v in validations[-5:]] == [True, False, False, False, False]
    assert validations[1].step == 20

    texts, truth = zip(*wrong, strict=True)
    kept = Classifier(StoredModel.read(tmp_path / "model"), "cpu").probabilities(fields(texts))
    measured = MetricSums.of(kept, truth, model.labels).metrics(model.labels)
    assert measured.accuracy == max(v.metrics.accuracy for v in validations)
    assert measured.log_loss == pytest.approx(validations[-5].metrics.log_loss, abs=1e-4)


def test_a_diverged_model_is_not_saved(train, tmp_path):
    [only] = train(config("charcnn", **TINY), recipe="paper", lr=1e9, epoch_steps=20)
    assert math.isnan(only.metrics.log_loss)
    assert not is_model(tmp_path / "model")


def test_class_weights_move_the_decision(train):
    """The texts say nothing, so only the weights can make the rare class win."""
    rows = [(f"text {i % 7}", "good" if i % 4 else "bad") for i in range(420)]
    for weights, recall in [((1, 1, 1), 0), ((10, 1, 1), 1)]:
        last = train(config("charcnn", **TINY), rows, rows, weights, epochs=3)[-1]
        assert last.metrics.classes["bad"].recall == recall


def test_the_same_seed_gives_the_same_model(train, tmp_path):
    def weights(seed):
        train(config("charcnn", **TINY), reviews(100), epochs=1, seed=seed)
        return StoredModel.read(tmp_path / "model").weights

    assert weights(1) == weights(1) != weights(2)
