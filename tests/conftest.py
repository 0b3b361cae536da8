"""Fixtures import Ray and MLflow only when used, so the lower layers test without them."""

import os

import pytest
from hypothesis import settings

from samples import TINY, reviews, write_csv

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """No test touches the user's store or cluster. The name has what URLs and shells mistake."""
    folder = tmp_path_factory.mktemp("home") / "my home #1 100%"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEXTRAY_HOME", str(folder))
        for name in [n for n in os.environ if n.startswith("MLFLOW_") and n.endswith("_URI")]:
            patch.delenv(name)
        patch.delenv("RAY_ADDRESS", raising=False)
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
def cluster(home):
    from textray.cluster import session

    with session.connected():
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Training and test files. The training file is sorted by label, as real ones are."""
    folder = tmp_path_factory.mktemp("corpus")
    write_csv(folder / "train.csv", sorted(reviews(1200, seed=1), key=lambda row: row[1]))
    write_csv(folder / "test.csv", reviews(101, seed=2))
    return folder


@pytest.fixture(scope="session")
def trained(cluster, corpus):
    """One two-worker training run, registered as `reviews`."""
    import textray

    return textray.train(
        corpus / "train.csv", test=corpus / "test.csv", name="reviews", workers=2, epochs=4, **TINY
    )
