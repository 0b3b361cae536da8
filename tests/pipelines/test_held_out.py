"""Which files are trained on, which are held out, and which are left out."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import textray
from samples import reviews, write_csv
from textray import TextrayError, console
from textray.config import parse
from textray.jobs import TrainJob, TuneJob
from textray.run import fit
from textray.run.state import command_key
from textray.search.tuning import search_key

STORED = Path(__file__).parents[1] / "stored"
TRAIN, VALIDATION, TEST = reviews(300, seed=1), reviews(60, seed=2), reviews(40, seed=3)
QUICK = {"model": "ngram", "buckets": 256, "epochs": 2}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, rows, header=("text", "label")):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return write_csv(Path(name), rows, header)


def write_splits(train="data/train.csv", validation="data/dev.csv", test="data/test.csv"):
    for name, rows in (train, TRAIN), (validation, VALIDATION), (test, TEST):
        write(name, rows)


def saying(function, *arguments, **options):
    with console.stderr.capture() as said:
        result = function(*arguments, **options)
    return result, said.get()


def prepare(data="data", **options):
    return saying(textray.prepare, data, "out", overwrite=True, **options)


def rows_of(split):
    rows = pq.read_table(sorted(Path("out").glob(f"{split}-*"))).to_pylist()
    return sorted((*row["fields"], row["label"]) for row in rows)


@pytest.mark.parametrize(
    "names",
    [
        "train.csv validation.csv test.csv",
        "train-0.csv val-0.csv Test_1.csv",
        "food.train food.valid food.test",
        "twitter_training.csv in_domain_dev.csv drugsComTest_raw.csv",
        "train/part-0.csv valid/part-0.csv test/part-0.csv",
        "split=train/0.csv split=dev/0.csv split=test/0.csv",
        "train/blood_test.csv dev/blood_test.csv test/blood_test.csv",
        "test_corpus/latest.csv test_corpus/dev.csv test_corpus/test.csv",
    ],
)
def test_a_folders_validation_file_is_the_validation_set(names):
    train, validation, test = (f"data/{name}" for name in names.split())
    write_splits(train, validation, test)
    _, said = prepare()
    assert list(map(rows_of, ("train", "validation", "test"))) == [
        *map(sorted, (TRAIN, VALIDATION, TEST))
    ]
    assert f"Holding out {validation} as the validation set" in said
    assert f"Holding out {test} as the test set" in said


@pytest.mark.parametrize("data", ["d", "d/*/*.csv", ["d/train", "d/dev", "d/test/*"], "."])
def test_folders_tell_the_split_however_they_are_named(data):
    write_splits("d/train/0.csv", "d/dev/0.csv", "d/test/0.csv")
    assert prepare(data)[0].splits == {"train": 300, "validation": 60, "test": 40}


def test_folders_tell_the_split_when_a_shell_has_expanded_the_glob():
    names = ["d/train/0.csv", "d/dev/0.csv", "d/test/0.csv"]
    write_splits(*names)
    assert prepare(names)[0].splits == {"train": 300, "validation": 60, "test": 40}


def test_folders_in_a_bucket_tell_the_split(bucket):
    for split, rows in ("train", TRAIN), ("dev", VALIDATION):
        (bucket / "test" / split / "0.csv").write_bytes(write("a.csv", rows).read_bytes())
    assert prepare(f"{bucket / 'test'}/")[0].splits == {"train": 300, "validation": 60}


def test_folders_above_the_argument_tell_nothing():
    write("dev/new/a.csv", TRAIN)
    write("test/new/b.csv", TEST)
    assert prepare(["dev/new", "test/new"])[0].rows == 340


def test_a_word_in_an_ordinary_name_holds_nothing_out():
    write("data/sales_jobs.csv", TRAIN)
    write("data/dev_jobs.csv", TEST)
    found, said = prepare()
    assert found.rows == 340
    assert "Training on data/dev_jobs.csv too" in said


def test_class_folders_under_val_are_the_validation_set(file):
    for split, rows in ("train", TRAIN[:30]), ("val", VALIDATION[:9]):
        for number, (text, label) in enumerate(rows):
            file(text, f"data/{split}/{label}/{number}.txt")
    assert prepare()[0].splits == {"train": 30, "validation": 9}


def test_every_row_of_a_validation_file_is_accounted_for():
    write("a.csv", TRAIN)
    write("c.csv", TEST)
    shared = [(text.upper(), label) for text, label in TRAIN[:5]]
    write("b.csv", [*VALIDATION, *shared, *TEST[:3], ("odd", "other"), ("", "good")])
    found, said = prepare("a.csv", validation="b.csv", test="c.csv")

    assert rows_of("train") == sorted(TRAIN[5:])
    assert rows_of("validation") == sorted(VALIDATION + shared)
    assert rows_of("test") == sorted(TEST)
    assert (found.validation_sources, found.in_validation) == (["b.csv"], 5)
    assert found.validation_left_out == {
        "no text": 1,
        "a label that training lacks": 1,
        "a text that is in the test set": 3,
    }
    assert "5 also in the validation set" in found.summary()
    assert "only the validation set has: 'other'" in said


def test_validation_rows_over_the_cap_are_not_trained_on():
    write("data/train.csv", TRAIN + VALIDATION)
    write("data/dev.csv", VALIDATION)
    found, said = prepare(validation_rows=10)
    assert rows_of("train") == sorted(TRAIN)
    assert set(rows_of("validation")) < set(VALIDATION)
    assert found.validation_left_out == {"no room under validation_rows": 50}
    assert "only 10 rows" in said


def test_samples_are_drawn_from_the_training_rows_alone():
    write("data/train.csv", TRAIN + VALIDATION)
    write("data/dev.csv", VALIDATION)
    found, _ = prepare(train_per_class=50, test_per_class=10)
    assert found.splits == {"train": 150, "validation": 60, "test": 30}
    assert set(rows_of("train") + rows_of("test")) < set(TRAIN)


def test_a_validation_file_that_copies_the_test_set_chooses_no_model():
    write_splits()
    write("data/dev.csv", TEST)
    _, said = prepare()
    assert sorted(rows_of("train") + rows_of("validation")) == sorted(TRAIN)
    assert "Leaving out data/dev.csv: its texts are all in the test set" in said


def test_a_flag_comes_first_and_the_folders_own_file_is_still_not_trained_on():
    write_splits()
    found, said = prepare(test="data/dev.csv")
    assert (found.rows, rows_of("test")) == (300, sorted(VALIDATION))
    assert "Leaving out data/test.csv: --test names the test set" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": "a.csv"}, "--validation names the training data itself"),
        ({"validation": "b.csv", "test": "b.csv"}, "name the same data"),
        ({"validation": "other.csv"}, "none of the training labels"),
        ({"test": "blank.csv"}, r"No usable rows in blank\.csv"),
    ],
)
def test_a_held_out_flag_that_cannot_serve_is_refused(options, message):
    write_splits("a.csv", "b.csv", "c.csv")
    write("other.csv", [("one", "x"), ("two", "y")])
    write("blank.csv", [("one", "")])
    with pytest.raises(TextrayError, match=message):
        prepare("a.csv", **options)


@pytest.mark.parametrize("options", [{}, {"label": "target"}])
def test_a_competitions_folder_trains_and_says_what_it_left_out(options):
    train = [(i, "ab"[i % 2], *row) for i, row in enumerate(TRAIN)]
    write("data/train.csv", train, ("id", "keyword", "text", "target"))
    write("data/test.csv", [row[:3] for row in train[:50]], ("id", "keyword", "text"))
    write("data/sample_submission.csv", [(i, "good") for i in range(50)], ("id", "target"))
    write("data/sampleSubmission.csv", [(i, 0.5) for i in range(50)], ("id", "prediction"))
    found, said = prepare(**options)
    assert (found.rows, list(found.splits)) == (300, ["train", "validation"])
    assert "Leaving out data/test.csv, which has no labels" in said
    assert "Leaving out data/sampleSubmission.csv and 1 more, which has no text" in said
    assert [file.name for file in textray.inspect("data", **options).files] == ["data/train.csv"]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (("text", "label"), [(text, -1) for text, _ in TEST]),
        (("text", "label"), [(text, "") for text, _ in TEST]),
        (("index", "text"), [(i, text) for i, (text, _) in enumerate(TEST)]),
    ],
    ids=["minus one", "blank", "no column"],
)
def test_a_test_set_whose_labels_are_hidden_is_left_out(header, rows):
    write_splits()
    write("data/test.csv", rows, header)
    write("data/unsupervised.csv", [("no one knows", -1)])
    found, said = prepare()
    assert found.splits == {"train": 300, "validation": 60}
    assert "Leaving out data/test.csv, which has no labels" in said
    assert "Leaving out data/unsupervised.csv, which has no labels" in said

    result, said = saying(textray.evaluate, STORED / "v5/blend", "data")
    assert result.rows == 60
    assert "Taking data/dev.csv, the validation set" in said


def test_minus_one_may_be_a_class():
    for name, rows in ("train", TRAIN), ("test/a", TEST[:20]), ("test/b", TEST[20:]):
        labelled = [(text, 1 if label == "good" else -1) for text, label in rows]
        write(f"data/{name}.csv", [(t, -1) for t, _ in rows] if name == "test/a" else labelled)
    assert prepare()[0].splits["test"] == 40


def test_a_dump_with_no_splits_loses_no_file():
    write("data/a.csv", TRAIN)
    write("data/b.csv", [(text,) for text, _ in TEST], ("text",))
    with pytest.raises(TextrayError, match=r"b\.csv"):
        prepare()


def test_evaluate_takes_a_folders_test_file_and_any_file_that_is_named():
    write_splits()
    model = STORED / "v5/blend"
    result, said = saying(textray.evaluate, model, "data")
    assert result.rows == 40
    assert "Taking data/test.csv, the test set, and not data/train.csv and 1 more" in said
    assert textray.evaluate(model, ["data/dev.csv", "data/test.csv"]).rows == 100

    Path("data/dev.csv").unlink()
    write("data/test.csv", [(text,) for text, _ in TEST], ("text",))
    with pytest.raises(TextrayError, match=r"has no labels.*To take data/train\.csv"):
        textray.evaluate(model, "data")
    assert textray.evaluate(model, "data/train.csv").rows == 300


def test_inspect_counts_no_held_out_row():
    write_splits()
    survey = textray.inspect("data")
    assert (survey.rows, [file.split for file in survey.files]) == (
        300,
        ["train", "validation", "test"],
    )


def test_embed_sees_no_held_out_text():
    write_splits()
    write("data/dev.csv", [("zebra " * 9, "good")])
    textray.embed("data", "vectors.txt", dimensions=2, epochs=1)
    words = {line.split()[0] for line in Path("vectors.txt").read_text().splitlines()}
    assert {"monday", "zebra"} & words == {"monday"}


@pytest.mark.slow
@pytest.mark.parametrize("data", [{"data": "d"}, {"data": "d/a.csv", "validation": "d/a_dev.csv"}])
def test_a_run_resumes_with_its_validation_file(monkeypatch, data):
    """It is known by its name only beside the test file, which is no input of the run."""
    write_splits("d/a.csv", "d/a_dev.csv", "c.csv")
    write("d/a_test.csv", [("no label", "")])
    job = {**data, "name": "validated", **QUICK}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(fit, "fit_with_retries", lambda *_: 1 / 0)
        textray.train(**job)
    run, said = saying(textray.train, **job)
    assert ("Resuming run" in said, run.validation.rows) == (True, 60)
    other = job | {"validation": "c.csv"}
    assert command_key(parse(TrainJob, job)) != command_key(parse(TrainJob, other))


@pytest.mark.slow
def test_a_warm_start_validates_on_rows_that_its_model_has_not_seen():
    write_splits("a.csv", "b.csv", "c.csv")
    write("old.csv", TRAIN + VALIDATION[:20])
    base = textray.train("old.csv", validation="c.csv", name="grown", **QUICK)
    run = textray.train("a.csv", validation="b.csv", name="grown", from_=base.model)
    assert (run.validation.rows, run.validation.overlap.rows) == (40, 0)


@pytest.mark.slow
def test_a_race_and_a_search_validate_on_the_file():
    write_splits("a.csv", "b.csv", "c.csv")
    race = textray.train("a.csv", validation="b.csv", name="raced", budget=1)
    assert (race.validation.rows, race.race.held_out_rows) == (60, 360)
    search = textray.tune("a.csv", validation="b.csv", space={"lr": [1, 2]}, **QUICK)
    assert search.validation.rows == 60
    assert str(Path("b.csv").absolute()) in Path(search.job_file).read_text()


def resume(stored, file, job):
    """Run a job on a stored state, whose files' locations are relative to the working directory."""
    key = search_key(parse(TuneJob, job)) if "space" in job else command_key(parse(TrainJob, job))
    state = json.loads((stored / file).read_text())
    for each in state["files"]:
        each["location"] = str(Path(each["location"]).resolve())
    if "held_out" in state:
        state["held_out"] = {str(Path(key).resolve()): of for key, of in state["held_out"].items()}
    folder = Path("storage/unfinished", key)
    folder.mkdir(parents=True)
    (folder / file).write_text(json.dumps(state))
    result, said = saying(
        textray.tune if "space" in job else textray.train, storage="storage", **job
    )
    assert f"Resuming {file.removesuffix('.json')} {state['run_id']}" in said
    return result, said


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("run.json", QUICK),
        pytest.param("race.json", {"budget": 1}, marks=pytest.mark.slow),
        pytest.param("search.json", {**QUICK, "space": {"lr": [1, 2]}}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("kind", ["pooled", "held_out"])
def test_a_stored_run_resumes_on_the_rows_that_it_began_with(kind, file, settings):
    """Those in `pooled` began when a validation file was trained on with the rest."""
    shutil.copytree(STORED / "splits/data", "data")
    job = {"data": "data", "name": "stored-splits", **settings}
    result, said = resume(STORED / "splits" / kind, file, job)
    assert ("Holding out data/dev.csv" in said) == (kind == "held_out")
    assert (result.validation.rows, result.test.rows) == (12, 9)


def test_a_stored_corpus_knows_its_validation_file():
    run = textray.train(STORED / "v3/prepared", name="stored-splits", **QUICK)
    assert run.validation.rows == 12
    with pytest.raises(TextrayError, match="Give --validation"):
        textray.train(STORED / "v3/prepared", validation=STORED / "splits/data/dev.csv")
