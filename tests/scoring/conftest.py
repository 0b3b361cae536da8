import pytest

from samples import saved_model
from textray.corpus import chunks
from textray.corpus.formats import table
from textray.storage import paths


class Crash(BaseException):
    pass


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def chunks_of_ten(monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 10)
    monkeypatch.setattr(chunks, "FIRST_ROWS", 10)


@pytest.fixture
def crash(monkeypatch):
    """Make the job die just before its n-th write or removal. It does no more of them."""
    left = [None]

    def mortal(step):
        def call(path, *arguments, **options):
            if not path.name.startswith("_LOCK") and left[0] is not None:
                left[0] -= 1
                if left[0] < 0:
                    raise Crash
            return step(path, *arguments, **options)

        return call

    for name in ("atomically", "copy", "remove", "remove_folder"):
        monkeypatch.setattr(paths, name, mortal(getattr(paths, name)))

    def dies(step, job):
        left[0] = step
        try:
            job()
        except Crash:
            return True
        finally:
            left[0] = None
        return False

    return dies
