import pytest

from textray import TextrayError
from textray.cluster.resources import Budget, fit, taken_on_trust
from textray.settings import Hardware

LAPTOP = [{"CPU": 8}]
CLUSTER = [{"CPU": 2}, {"CPU": 16, "GPU": 2}, {"CPU": 4, "GPU": 2}]


@pytest.mark.parametrize(
    ("nodes", "hardware", "cpus_per_worker", "expected"),
    [
        (LAPTOP, Hardware(), None, Budget(1, 8, "cpu")),
        (LAPTOP, Hardware(), 2, Budget(4, 2, "cpu")),
        (LAPTOP, Hardware(workers=3), None, Budget(3, 2, "cpu")),
        (LAPTOP, Hardware(workers=8), None, Budget(8, 1, "cpu")),
        ([{"CPU": 1}], Hardware(), 2, Budget(1, 1, "cpu")),
        (CLUSTER, Hardware(), None, Budget(4, 2, "gpu")),
        (CLUSTER, Hardware(workers=2), None, Budget(2, 4, "gpu")),
        (CLUSTER, Hardware(workers=5, device="cpu"), None, Budget(5, 4, "cpu")),
    ],
)
def test_workers_fit_the_nodes(nodes, hardware, cpus_per_worker, expected):
    assert fit(hardware, nodes, cpus_per_worker) == expected


@pytest.mark.parametrize(
    ("nodes", "hardware", "message"),
    [
        (LAPTOP, Hardware(workers=9), "needs a CPU for each.*--workers 8"),
        (LAPTOP, Hardware(device="gpu"), "No GPU"),
        (CLUSTER, Hardware(workers=5), "needs a GPU for each.*--workers 4"),
    ],
)
def test_an_impossible_request_fails_at_once(nodes, hardware, message):
    with pytest.raises(TextrayError, match=message):
        fit(hardware, nodes, None)


def test_on_kuberay_the_user_says_what_will_come():
    head = [{"CPU": 8}]
    with pytest.raises(TextrayError, match="--device gpu with --workers N, or --device cpu"):
        taken_on_trust(Hardware(), head)
    wanted = Hardware(workers=3, device="gpu")
    assert fit(wanted, head + taken_on_trust(wanted, head), None) == Budget(3, 1, "gpu")
    assert taken_on_trust(Hardware(), CLUSTER) == []
