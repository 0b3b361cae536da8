import pytest
from ray.train import WorkerGroupError

from textray import TextrayError
from textray.cluster import retries


def persevere(steps, retries_allowed):
    """Each attempt but the last fails, with the checkpoint at the next of these steps."""
    reached = [0]

    def attempt():
        if len(reached) <= len(steps):
            reached.append(steps[len(reached) - 1])
            causes = {0: RuntimeError("Connection closed by peer"), 1: TextrayError("Disk full.")}
            raise WorkerGroupError("failed", causes)

    retries.persevere(attempt, lambda: reached[-1], retries_allowed)
    return reached[1:]


def test_a_fault_that_repeats_ends_the_run_with_its_first_cause(cluster):
    with pytest.raises(TextrayError, match=r"no retry left: Disk full\.$"):
        persevere([0, 0, 0], 2)


def test_a_new_checkpoint_gives_the_retries_back(cluster):
    assert persevere([0, 0, 5, 5, 9, 9], 2) == [0, 0, 5, 5, 9, 9]
