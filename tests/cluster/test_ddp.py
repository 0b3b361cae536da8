import copy
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

from samples import TINY, config, examples, reviews, scrambled, seasoned, slim
from textray.cluster import ddp
from textray.cluster.resources import Workers
from textray.jobs import Recipe
from textray.models.base import TrainingDefaults
from textray.training.schedule import Schedule
from textray.training.step import TrainStep


def test_a_step_on_two_workers_equals_a_step_on_the_joined_batch(cluster, tmp_path):
    """With both recipes, an odd batch and class weights, so that the halves are unequal."""
    cases = [(config("charcnn", dropout=0, **TINY), seasoned, r) for r in ("default", "paper")]
    cases += [
        (slim("ngram"), scrambled, "default"),
        (slim("kimcnn", dropout=0), scrambled, "default"),
    ]
    starts = [build(model).double() for model, build, _ in cases]
    batches = [examples(reviews(33), model) for model, _, _ in cases]
    plan = [
        (model.family, Schedule.of(Recipe(r, epochs=1), 33, TrainingDefaults()))
        for model, _, r in cases
    ]

    def step(device, report):
        if dist.is_initialized():  # the others may wait long for the first to observe the corpus
            assert dist.distributed_c10d._get_default_store().timeout >= timedelta(minutes=30)
        for number, (family, schedule) in enumerate(plan):
            net = copy.deepcopy(starts[number])
            learner = TrainStep(family, net, schedule, np.array([1.0, 5, 0.5]))
            learner.step(batches[number], 0)
            weights = torch.nn.utils.parameters_to_vector(net.parameters())
            report((number, learner.workers, weights.detach().numpy()))

    alone, shared = [], []
    step("cpu", alone.append)
    ddp.run(step, Workers(2, 1, "cpu"), tmp_path, shared.append)

    assert [workers for _, workers, _ in alone + shared] == [1] * 4 + [2] * 8
    for number, _, weights in shared:
        before = torch.nn.utils.parameters_to_vector(starts[number].parameters()).detach().numpy()
        assert np.abs(weights - before).max() > 1e-4
        np.testing.assert_allclose(weights, alone[number][2], rtol=0, atol=1e-9)
