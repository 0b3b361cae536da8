import copy

import numpy as np
import torch

from samples import TINY, config, examples, reviews, seasoned
from textray.cluster import ddp
from textray.cluster.resources import Budget
from textray.settings import Recipe
from textray.training.learner import Learner
from textray.training.schedule import Schedule


def test_a_step_on_two_workers_equals_a_step_on_the_joined_batch(cluster, tmp_path):
    """With both recipes, an odd batch and class weights, so that the halves are unequal."""
    model = config("charcnn", dropout=0, **TINY)
    start, batch = seasoned(model).double(), examples(reviews(33), model)
    schedules = [Schedule.of(Recipe(recipe=r, epochs=1), 33) for r in ("default", "paper")]

    def step(device, report):
        for number, schedule in enumerate(schedules):
            net = copy.deepcopy(start)
            learner = Learner("charcnn", net, schedule, np.array([1.0, 5, 0.5]))
            learner.step(batch, 0)
            weights = torch.nn.utils.parameters_to_vector(net.parameters())
            report((number, learner.workers, weights.detach().numpy()))

    alone, shared = [], []
    step("cpu", alone.append)
    ddp.run(step, Budget(2, 1, "cpu"), tmp_path, shared.append)

    before = torch.nn.utils.parameters_to_vector(start.parameters()).detach().numpy()
    assert [workers for _, workers, _ in alone + shared] == [1, 1, 2, 2, 2, 2]
    for number, _, weights in shared:
        assert np.abs(weights - before).max() > 1e-4
        np.testing.assert_allclose(weights, alone[number][2], rtol=0, atol=1e-9)
