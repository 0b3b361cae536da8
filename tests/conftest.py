"""Fixtures import Ray and MLflow only when used, so the lower layers test without them.

By default a test's jobs run on the local backend, with their workers inline. `real_workers` gives
them processes, and `cluster` puts them on Ray.
"""

import os
from contextlib import suppress

import pytest

from inline import FakeTime, InlineWorker
from samples import TINY_VDCNN, reviews, write_csv, write_transformer
from textray import clock
from textray import cluster as backends
from textray.cluster import local

with suppress(ImportError):  # `make gpu` does without it
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, max_examples=50
    )
    settings.load_profile("seeded")


REAL_WORKER = local.WorkerProcess
REAL_RAY_CHECK = backends._program_has_started_ray


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "running_ray" in item.fixturenames:
            item.add_marker(pytest.mark.ray)


@pytest.fixture(scope="session", autouse=True)
def inline_and_local():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "WorkerProcess", InlineWorker)
        patch.setattr(backends, "_program_has_started_ray", lambda: False)
        yield


@pytest.fixture
def real_workers(monkeypatch):
    monkeypatch.setattr(local, "WorkerProcess", REAL_WORKER)


@pytest.fixture
def fake_time(monkeypatch):
    fake = FakeTime()
    monkeypatch.setattr(clock, "monotonic", fake)
    return fake


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """No test touches the user's store or cluster. The name has what URLs and shells mistake."""
    folder = tmp_path_factory.mktemp("home") / "my home #1 100%"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEXTRAY_HOME", str(folder))
        for name in [n for n in os.environ if n.startswith("MLFLOW_") and n.endswith("_URI")]:
            patch.delenv(name)
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "TEXTRAY_STORAGE"):
            patch.delenv(name, raising=False)
        yield folder


@pytest.fixture
def file(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def aws():
    """Settings for an S3 server on loopback, in place of the user's own. It may not be up yet."""
    from servers import Server

    server = Server("moto.server", "--host", "127.0.0.1", ready="/")
    values = {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "the-secret-of-the-bucket",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in values.items():
            patch.setenv(name, value)
        yield server, values


@pytest.fixture(scope="session")
def s3(aws):
    with aws[0]:
        yield aws[1]


@pytest.fixture
def bucket(s3):
    from servers import new_bucket

    return new_bucket()


@pytest.fixture(scope="session")
def running_ray(home, aws):
    from ray import cloudpickle

    import toy_work
    from textray.cluster import ray_session

    cloudpickle.register_pickle_by_value(toy_work)
    with ray_session.connected():
        yield


@pytest.fixture
def cluster(running_ray, monkeypatch):
    """Jobs run on the tests' one Ray, as in a program that has started its own."""
    monkeypatch.setattr(backends, "_program_has_started_ray", REAL_RAY_CHECK)


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path):
    """An empty place of each kind. A glob would mistake its name."""
    if request.param == "disk":
        return tmp_path / "a [1] #%"
    return request.getfixturevalue("bucket") / "a [1] #%"


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Training and test files. The training file is sorted by label, as real ones are."""
    folder = tmp_path_factory.mktemp("corpus")
    write_csv(folder / "train.csv", sorted(reviews(1200, seed=1), key=lambda row: row[1]))
    write_csv(folder / "test.csv", reviews(101, seed=2))
    return folder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    pytest.importorskip("transformers")
    return str(write_transformer(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="session")
def trained(corpus):
    """One training run, registered as `reviews`."""
    import textray

    return textray.train(
        corpus / "train.csv",
        test=corpus / "test.csv",
        name="reviews",
        epochs=4,
        **TINY_VDCNN,
    )
