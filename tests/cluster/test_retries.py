import pytest
import torch.distributed as dist
from ray.train import WorkerGroupError

from textray import TextrayError
from textray.cluster import ddp, retries
from textray.cluster.resources import Workers


def persevere(steps, retries_allowed):
    """Each attempt but the last fails, with the checkpoint at the next of these steps."""
    reached = [0]

    def attempt():
        if len(reached) <= len(steps):
            reached.append(steps[len(reached) - 1])
            raise WorkerGroupError("failed", {0: MemoryError()})

    retries.persevere(attempt, lambda: reached[-1], retries_allowed)
    return reached[1:]


def test_a_fault_that_repeats_ends_the_run(cluster):
    with pytest.raises(TextrayError, match="no retry left"):
        persevere([0, 0, 0], 2)


def test_the_cause_that_is_named_is_the_first_and_not_its_echo(cluster, tmp_path):
    def work(device, report):
        if dist.get_rank() == 1:
            raise TextrayError("The disk is full.")
        dist.barrier()

    with pytest.raises(TextrayError, match=r"no retry left: The disk is full\.$"):
        retries.persevere(lambda: ddp.run(work, Workers(2, 1, "cpu"), tmp_path, id), lambda: 0, 0)


def test_a_new_checkpoint_gives_the_retries_back(cluster):
    assert persevere([0, 0, 5, 5, 9, 9], 2) == [0, 0, 5, 5, 9, 9]
