"""The families that count their training rows count them all, on any number of workers."""

import numpy as np
import pytest
import torch

import group
from samples import examples, id_shard, reviews, slim
from textray.corpus.ids import IdShard
from textray.inference import network
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.training import checkpoint
from textray.training.loop import TrainSpec, fit
from textray.training.schedule import Schedule

COUNTED = {"bayes": "evidence", "ngram": "scales", "tfidf": "idf"}


def one_step(model, shards, folder):
    recipe = Recipe(epochs=1, epoch_steps=1, batch_size=8)
    schedule = Schedule.of(recipe, sum(shard.rows for shard in shards), TrainingDefaults())
    return TrainSpec(model, schedule, np.ones(len(model.labels)), shards, shards[-1:], folder)


def counted(spec):
    return checkpoint.load(spec.checkpoint)[f"network/{COUNTED[spec.config.family]}"]


@pytest.mark.slow
@pytest.mark.parametrize("family", COUNTED)
def test_a_row_after_the_first_million_is_counted(family, tmp_path):
    model = slim(family)
    rows = examples([("box", "bad"), ("red", "good"), ("superb", "good")], model)
    first = rows.take(np.arange(2**20) % 2)
    last = rows.take(np.full(50, 2))
    shards = [IdShard.write(tmp_path / str(i), each, 3) for i, each in enumerate([first, last])]
    spec = one_step(model, shards, tmp_path / "checkpoint")
    fit(spec, torch.device("cpu"), lambda _: None)

    whole = network.build(model)
    whole.observe([first, last])
    assert torch.equal(counted(spec), whole.state_dict()[COUNTED[family]])


@pytest.mark.slow
def test_three_workers_count_what_one_does(tmp_path):
    plans = {"one": [], "three": []}
    for family in COUNTED:
        model = slim(family)
        shards = [id_shard(tmp_path / f"{family}{n}", reviews(n), model) for n in (2, 100)]
        for name, specs in plans.items():
            specs.append(one_step(model, shards, tmp_path / name / family))
    group.run(3, tmp_path / "meeting", [(spec, None) for spec in plans["three"]])
    for alone, shared in zip(*plans.values(), strict=True):
        fit(alone, torch.device("cpu"), lambda _: None)
        assert torch.equal(counted(alone), counted(shared))
