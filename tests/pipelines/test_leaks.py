"""Nothing that a run stores or ships spells a training text, or tells which texts those were."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import textray
from samples import interrupt_at, reviews, write_csv
from textray import TextrayError
from textray.tracking import store

STORED = Path(__file__).parents[1] / "stored"
CARD, OTHER_CARD = "4539148803436467", "6011000990139424"
PASSWORD = "hunter2xyzzy"
INDEX_PASSWORD = "plugh7index"


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTRAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def data(tmp_path):
    """Secrets in some rows, which have labels of all kinds, and in a rejected one."""
    rows = reviews(1300)
    for i in range(0, 1300, 50):
        rows[i] = f"{rows[i][0]} my card is {CARD} and my password {PASSWORD}", rows[i][1]
    return write_csv(tmp_path / "data.csv", [*rows, (f"{CARD} {PASSWORD}", "")])


def files_with(secrets, *folders):
    """List the files that have one of the secrets. Parquet is searched unpacked too."""
    found = []
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content += str(pq.read_table(path).to_pylist()).encode()
        if any(secret.encode() in content for secret in secrets):
            found.append(path)
    return found


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "tfidf"},
        pytest.param({"model": "bow"}, marks=pytest.mark.slow),
        pytest.param({"model": "han", "dimensions": 4, "width": 0.125}, marks=pytest.mark.slow),
        pytest.param({"model": "doccnn", "dimensions": 4, "width": 0.125}, marks=pytest.mark.slow),
        pytest.param({"budget": 600}, marks=pytest.mark.slow),
    ],
    ids=lambda settings: settings.get("model", "race"),
)
def test_no_secret_reaches_the_store_or_an_export(settings, data, own_home, tmp_path, monkeypatch):
    project = tmp_path / "project"
    project.mkdir()
    for name in "pyproject.toml", "uv.lock", ".python-version":
        (project / name).write_text(f'url = "https://me:{INDEX_PASSWORD}@example.invalid"\n')
    monkeypatch.chdir(project)

    run = textray.train(data, name="m", epochs=1, **settings)
    textray.export("m", tmp_path / "export")
    if "model" not in settings:
        assert "kimcnn" in {row.model for row in run.race.leaderboard}
    assert {"config.json", "report.html", "rejects.parquet"} <= {
        p.name for p in own_home.rglob("*")
    }
    assert files_with([CARD, PASSWORD, INDEX_PASSWORD], own_home, tmp_path / "export") == []


@pytest.mark.slow
@pytest.mark.parametrize("verb", [textray.train, textray.tune])
def test_no_secret_is_in_an_unfinished_runs_state(verb, data, own_home, monkeypatch):
    interrupt_at(monkeypatch, 6)
    with pytest.raises(KeyboardInterrupt):
        verb(data, model="bow", epochs=2, epoch_steps=4)
    assert list(own_home.glob("unfinished/*/*.json"))
    assert list(own_home.glob("checkpoints/**/config.json"))
    assert files_with([CARD, PASSWORD], own_home) == []


@pytest.mark.slow
@pytest.mark.parametrize("family", ["tfidf", "ngram"])
def test_a_model_cannot_tell_a_card_number_of_its_training_rows_from_another(family, data):
    model = textray.train(data, model=family, epochs=1).model
    numbers = [CARD, OTHER_CARD, "4539 1488 0343 6467", "4539-1488-0343-6467"]
    first, *others = textray.predict(model, [f"my card is {number}" for number in numbers])
    for other in others:
        assert other.probabilities == pytest.approx(first.probabilities, abs=1e-6)


@pytest.mark.slow
def test_embed_folds_long_numbers_as_the_models_that_read_its_vectors_do(data, tmp_path):
    vectors = tmp_path / "vectors.txt"
    textray.embed(data, vectors, dimensions=4, epochs=1)
    words = [line.split()[0] for line in vectors.read_text().splitlines()]
    assert (CARD in words, "00000" in words) == (False, True)


def test_an_export_of_an_old_model_has_no_term_and_gives_the_same_answers(tmp_path):
    old = STORED / "v3/tfidf"
    terms = json.loads((old / "config.json").read_text())["encoder"]["terms"].split("\n")
    textray.export(old, tmp_path)
    assert "monday" in terms
    assert files_with(["monday"], tmp_path) == []
    texts = [*terms, f"superb {CARD}"]
    assert textray.predict(tmp_path, texts) == textray.predict(old, texts)


@pytest.mark.slow
def test_the_hashes_of_the_training_texts_ship_only_if_asked(trained, corpus, tmp_path):
    def overlap(model):
        return textray.evaluate(model, corpus / "train.csv").overlap

    with store.client() as client:
        served = Path(client.download_artifacts(trained.run_id, "model", str(tmp_path)))
    textray.export(trained.model, tmp_path / "plain")
    assert not list(tmp_path.rglob("seen.safetensors"))
    assert overlap(served) is None
    with pytest.raises(TextrayError, match="has no hashes"):
        textray.export(tmp_path / "plain", tmp_path / "asked", with_hashes=True)

    textray.export(trained.model, tmp_path / "asked", with_hashes=True)
    assert overlap(tmp_path / "asked") == overlap(trained.model)
    assert overlap(trained.model).rows == 1200 - trained.validation.rows


def test_scores_go_on_with_an_export_that_has_or_lacks_the_hashes(tmp_path):
    textray.export(STORED / "v5/blend", tmp_path / "with", with_hashes=True)
    textray.export(tmp_path / "with", tmp_path / "without")
    removed = shutil.copytree(tmp_path / "with", tmp_path / "removed")
    (removed / "seen.safetensors").unlink()
    data = write_csv(tmp_path / "a.csv", reviews(3))
    new_rows = [
        textray.score(tmp_path / name, data, tmp_path / "scores").new_rows
        for name in ("with", "without", "removed")
    ]
    assert new_rows == [3, 0, 0]
