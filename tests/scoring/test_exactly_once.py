"""What a second run does with a folder of scores, on a disk and in a bucket."""

import itertools
import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import textray
from samples import TINY, config, register, saved_model
from scored import all_of, put, records, score, scores
from textray import TextrayError
from textray.corpus import chunks
from textray.corpus.columns import SourceColumns
from textray.scoring import writer
from textray.storage import paths
from textray.storage.paths import write_file
from textray.tracking import registry


@pytest.mark.parametrize("before", ["nothing", "an earlier night"])
@pytest.mark.parametrize(
    "root", ["disk", pytest.param("bucket", marks=pytest.mark.slow)], indirect=True
)
def test_a_crash_at_any_step_costs_no_row_and_repeats_none(model, root, crash, before):
    out = root / "in/out"
    put(root / "in/a.csv", 12)
    put(root / "in/b.csv.gz", 25, seed=1)
    score(model, root)
    expected = scores(root)

    # What the folder holds before the job is scored once, and written back for each step.
    paths.remove_folder(out)
    if before == "an earlier night":
        score(model, root, "in/a.csv")
    earlier = {name: (out / name).read_bytes() for name in paths.names_in(out)}

    for step in itertools.count():
        paths.remove_folder(out)
        for name, content in earlier.items():
            write_file(out / name, content)
        if not crash(step, lambda: score(model, root)):
            break
        left = scores(root)
        if (out / "_SUCCESS").exists():  # it never stands beside other rows than its own
            assert json.loads((out / "_SUCCESS").read_text())["rows"] == len(left)
        result = score(model, root)
        assert scores(root).equals(expected)
        assert (result.rows, result.new_rows) == (37, 37 - len(left))
        assert {name for name in paths.names_in(out) if name[0] in "._"} == {"_SUCCESS"}
    assert step > 6


def test_a_finished_folder_takes_new_files_and_is_otherwise_left_alone(model, root, monkeypatch):
    put(root / "in/monday.csv", 15)
    score(model, root)
    put(root / "in/friday.csv", 7)
    put(root / "in/monday.csv", 15)  # copied again, with the same content
    opened, probe = [], textray.corpus.formats.probe
    monkeypatch.setattr(
        "textray.corpus.formats.probe", lambda f, n: opened.append(f) or probe(f, n)
    )
    result = score(model, root)
    assert (result.rows, result.new_rows) == (22, 7)
    assert records(root) == all_of(monday=15, friday=7)
    assert [file.path.name for file in opened] == ["friday.csv"]

    monkeypatch.setattr(writer.Writer, "begin", None)
    assert score(model, root).new_rows == 0


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda a: write_file(a, a.read_bytes().replace(b"the", b"one")), {}, "a.csv has changed"),
        (paths.remove, {}, "a.csv is no longer among the inputs"),
        (id, {"keep": "text"}, "it has no --keep, and this has --keep text"),
        (id, {"precision": "bf16"}, "--precision fp32, and this has --precision bf16"),
    ],
    ids=["changed", "removed", "keep", "precision"],
)
def test_a_difference_is_refused_by_name(model, root, crash, change, options, message, finished):
    put(root / "in/a.csv", 25)
    put(root / "in/b.csv", 3)
    assert crash(99 if finished else 6, lambda: score(model, root)) != finished
    held = scores(root)
    change(root / "in/a.csv")
    with pytest.raises(
        TextrayError, match=rf"{message}\.\nName another --out, or pass --overwrite"
    ):
        score(model, root, **options)
    assert scores(root).equals(held)
    assert len(held)
    result = score(model, root, overwrite=True, **options)
    assert result.rows == result.new_rows == len(scores(root))


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(model, tmp_path):
    path = tmp_path / "in/a.csv"
    put(path, 5)
    score(model, tmp_path)
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(b"the", b"one"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(TextrayError, match="has changed"):
        score(model, tmp_path)


def test_a_model_folder_may_move_but_not_change(tmp_path):
    put(tmp_path / "in/a.csv", 5)
    score(saved_model(tmp_path / "model"), tmp_path)
    assert score(shutil.copytree(tmp_path / "model", tmp_path / "copy"), tmp_path).new_rows == 0
    with pytest.raises(TextrayError, match="this model is another"):
        score(saved_model(tmp_path / "model", config(length=128, **TINY)), tmp_path)


def test_a_promotion_changes_neither_a_resumed_run_nor_a_finished_folder(tmp_path, crash):
    for labels in ("a", "b"), ("c", "d"):
        register(tmp_path / "model", "pinned", labels)
    put(tmp_path / "in/a.csv", 25)
    assert crash(6, lambda: score("pinned", tmp_path))
    registry.promote("pinned@2")
    assert score("pinned", tmp_path).model == "models:/pinned/1"
    with pytest.raises(TextrayError, match=r"pinned is models:/pinned/2\.\nScore with .*pinned/1"):
        score("pinned", tmp_path)
    assert score("pinned@1", tmp_path).new_rows == 0
    assert set(scores(tmp_path)["prediction"].to_pylist()) <= {"a", "b"}


def test_a_file_that_failed_may_be_mended_and_the_rest_stays(model, root):
    put(root / "in/a.csv", 5)
    write_file(root / "in/b.csv", b"id,text\n" + b"1,\n" * 25)
    with pytest.raises(TextrayError, match=r"b\.csv, too many have no score"):
        score(model, root)
    assert not (root / "in/out/_SUCCESS").exists()
    put(root / "in/b.csv", 11)
    assert score(model, root).new_rows == 11
    assert records(root) == all_of(a=5, b=11)


def test_a_higher_limit_on_errors_needs_no_scoring(model, tmp_path):
    write_file(tmp_path / "in/a.csv", b"id,text\n1,\n2,fine\n")
    with pytest.raises(TextrayError, match="--max-errors"):
        score(model, tmp_path)
    result = score(model, tmp_path, max_errors=0.5)
    assert (result.rows, result.new_rows, result.rejected) == (2, 0, {"no text": 1})


def test_a_file_that_grows_while_it_is_scored_is_done_again(model, tmp_path, monkeypatch):
    put(tmp_path / "in/a.csv", 5)
    write = writer.Writer.write
    with monkeypatch.context() as patch:
        patch.setattr(writer.Writer, "write", lambda *a: (put(tmp_path / "in/a.csv", 8), write(*a)))
        with pytest.raises(TextrayError, match=r"a\.csv changed while"):
            score(model, tmp_path)
    assert len(scores(tmp_path)) == 0  # they are of neither content for sure
    assert score(model, tmp_path).rows == len(scores(tmp_path)) == 8


def test_a_part_that_was_removed_is_scored_again(model, root):
    put(root / "in/a.csv", 25)
    score(model, root)
    paths.remove(root / "in/out/part-00000-000001.parquet")
    assert score(model, root).new_rows == 10
    assert records(root) == all_of(a=25)


def test_chunks_that_are_cut_otherwise_are_never_joined(model, tmp_path, crash, monkeypatch):
    put(tmp_path / "in/a.csv", 45)
    assert crash(6, lambda: score(model, tmp_path))
    monkeypatch.setattr(chunks, "FIRST_ROWS", 20)
    assert score(model, tmp_path).new_rows == 45
    assert records(tmp_path) == all_of(a=45)


def test_another_spelling_of_the_input_goes_on_under_the_first(model, tmp_path, crash, monkeypatch):
    put(tmp_path / "in/a.csv", 25)
    assert crash(6, lambda: score(model, tmp_path))
    monkeypatch.chdir(tmp_path / "in")
    textray.score(model, ["a.csv", "out"], "out")  # as the shell gives `*`
    assert scores(tmp_path)["source"].to_pylist() == [str(tmp_path / "in/a.csv")] * 25


def test_earlier_scores_among_the_input_are_no_input(model, root):
    put(root / "in/a.csv", 5)
    textray.score(model, str(root / "in"), str(root / "in/old"), keep="text")
    assert score(model, root).rows == 5


def test_a_folder_of_documents_grows_by_its_new_ones(root, tmp_path):
    model = saved_model(tmp_path / "model", config(origin=SourceColumns(documents=True), **TINY))
    for night, names in enumerate([("b", "c"), ("a",)]):
        for name in names:
            write_file(root / f"in/{name}.txt", b"a text\nof two lines")
        result = score(model, root)
        assert (result.rows, result.new_rows) == (2 + night, len(names))
    assert records(root) == [("b.txt", 0), ("c.txt", 0), ("a.txt", 0)]


def test_later_files_keep_the_folders_columns(model, tmp_path):
    def night(name, **columns):
        pq.write_table(pa.table({"text": ["fine"], **columns}), tmp_path / f"in/{name}.parquet")
        score(model, tmp_path)

    (tmp_path / "in").mkdir()
    night("a", id=[1])
    night("b", ID=pa.array([2], pa.int8()))
    night("c")
    assert pq.read_table(tmp_path / "in/out")["id"].to_pylist() == [1, 2, None]
    with pytest.raises(TextrayError, match=r"d\.parquet has 'id' as string.*as int64"):
        night("d", id=["007"])
