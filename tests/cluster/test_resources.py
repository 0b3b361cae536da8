import pytest
from hypothesis import given
from hypothesis import strategies as st

from textray import TextrayError, console
from textray.cluster.local import Local
from textray.cluster.resources import Workers, fit_trials, fit_workers, machines_assumed_addable
from textray.config import TrainJob, parse
from textray.jobs import Hardware
from textray.models.base import TrainingDefaults
from textray.run.fit import most_useful_workers
from textray.training.schedule import Schedule

LAPTOP = [{"CPU": 8}]
CLUSTER = [{"CPU": 2}, {"CPU": 16, "GPU": 2}, {"CPU": 4, "GPU": 2}]


@pytest.mark.parametrize(
    ("nodes", "hardware", "cpus_per_worker", "expected"),
    [
        (LAPTOP, Hardware(), None, Workers(1, 8, "cpu")),
        (LAPTOP, Hardware(), 2, Workers(4, 2, "cpu")),
        (LAPTOP, Hardware(workers=3), None, Workers(3, 2, "cpu")),
        (LAPTOP, Hardware(workers=8), None, Workers(8, 1, "cpu")),
        ([{"CPU": 1}], Hardware(), 2, Workers(1, 1, "cpu")),
        (CLUSTER, Hardware(), None, Workers(4, 2, "gpu")),
        (CLUSTER, Hardware(workers=2), None, Workers(2, 4, "gpu")),
        (CLUSTER, Hardware(workers=5, device="cpu"), None, Workers(5, 4, "cpu")),
    ],
)
def test_workers_fit_the_nodes(nodes, hardware, cpus_per_worker, expected):
    assert fit_workers(hardware, nodes, cpus_per_worker) == expected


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
        fit_workers(hardware, nodes, None)


@pytest.fixture
def eight_gpus(monkeypatch):
    """A backend with two nodes, which are never asked for anything."""
    monkeypatch.setattr(Local, "machines", lambda *_: [{"CPU": 32, "GPU": 4}] * 2)
    return Local()


@pytest.mark.parametrize(
    ("settings", "rows", "workers", "said"),
    [
        ({"model": "vdcnn"}, 50_000, (1, "gpu"), "Using 1 of 8 GPUs: a batch of 64 rows"),
        ({"model": "vdcnn"}, 3_000_000, (4, "gpu"), "Using 4 of 8 GPUs: a batch of 512 rows"),
        ({"model": "vdcnn"}, 34_000_000, (8, "gpu"), ""),
        ({"model": "vdcnn", "workers": 8}, 50_000, (8, "gpu"), ""),
        ({"model": "vdcnn", "device": "cpu"}, 50_000, (2, "cpu"), ""),
        ({"model": "ngram"}, 50_000, (1, "cpu"), "Using 1 of 2 nodes"),
    ],
)
def test_training_takes_the_gpus_that_its_batch_keeps_busy(
    eight_gpus, settings, rows, workers, said
):
    job = parse(TrainJob, {"data": "reviews.csv", **settings})
    offered = eight_gpus.choose_workers(job.hardware, [job.model])
    with console.stderr.capture() as printed:
        up_to = most_useful_workers(
            job, offered, Schedule.of(job.training, rows, TrainingDefaults())
        )
    assert (min(offered.count, up_to or offered.count), offered.device) == workers
    assert said in printed.get() and bool(printed.get()) == bool(said)


@pytest.mark.parametrize(
    ("families", "asked", "expected"),
    [
        (["ngram", "bayes"], Hardware(), Workers(64, 1, "cpu")),
        (["ngram"], Hardware(workers=20), Workers(20, 3, "cpu")),
        (["ngram", "han"], Hardware(), Workers(8, 4, "gpu")),
        (["ngram"], Hardware(device="gpu"), Workers(8, 4, "gpu")),
    ],
)
def test_linear_models_score_on_every_cpu_where_there_are_gpus(
    eight_gpus, families, asked, expected
):
    assert eight_gpus.choose_workers(asked, families, cpus_per_worker=1) == expected


def test_on_kuberay_the_user_says_what_will_come():
    head = [{"CPU": 8}]
    with pytest.raises(TextrayError, match="--device gpu with --workers N, or --device cpu"):
        machines_assumed_addable(Hardware(), head)
    wanted = Hardware(workers=3, device="gpu")
    assert fit_workers(wanted, head + machines_assumed_addable(wanted, head), None) == Workers(
        3, 1, "gpu"
    )
    assert machines_assumed_addable(Hardware(), CLUSTER) == []


@pytest.mark.parametrize(
    ("nodes", "workers", "trials", "concurrent", "expected"),
    [
        ([{"CPU": 2}], None, 9, None, (Workers(1, 1, "cpu"), 2)),
        ([{"CPU": 2}], 2, 9, None, (Workers(2, 1, "cpu"), 1)),
        (LAPTOP, None, 9, None, (Workers(1, 2, "cpu"), 4)),
        (LAPTOP, None, 1, 4, (Workers(1, 8, "cpu"), 1)),
        (CLUSTER, None, 9, None, (Workers(1, 2, "gpu"), 4)),
        (CLUSTER, 2, 9, None, (Workers(2, 2, "gpu"), 2)),
        (CLUSTER, None, 9, 8, (Workers(1, 1, "gpu", sharers=2), 8)),
        ([{"CPU": 16, "GPU": 1}], None, 9, 5, (Workers(1, 3, "gpu", sharers=5), 5)),
    ],
)
def test_trials_share_the_nodes(nodes, workers, trials, concurrent, expected):
    assert fit_trials(Hardware(workers), nodes, trials, concurrent) == expected


@given(
    st.lists(st.tuples(st.integers(1, 32), st.integers(0, 4)), min_size=1, max_size=4),
    st.integers(1, 4),
    st.none() | st.integers(1, 12),
)
def test_every_worker_of_every_trial_finds_a_place_or_the_search_is_refused(sizes, workers, wanted):
    nodes = [{"CPU": cpus} | ({"GPU": gpus} if gpus else {}) for cpus, gpus in sizes]
    try:
        fitted, concurrent = fit_trials(Hardware(workers), nodes, 50, wanted)
    except TextrayError as refusal:
        assert "there is room for" in str(refusal)
        return
    for _ in range(concurrent * workers):
        node = next(n for n in nodes if all(n.get(k, 0) > v - 1e-9 for k, v in fitted.each.items()))
        node |= {name: node[name] - amount for name, amount in fitted.each.items()}
    assert concurrent == (wanted or concurrent) > 0
