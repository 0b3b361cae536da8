"""Folders that were begun by a release whose readers may have cut or numbered files otherwise."""

from dataclasses import replace

import pyarrow as pa
import pytest

import textray
from samples import TINY, config, saved_model
from scored import all_of, contents, make_version_2, put, records, score, scores
from textray import TextrayError, console
from textray.corpus import chunks, formats
from textray.corpus.columns import SourceColumns
from textray.scoring import writer
from textray.storage import paths


def begin(model, root, monkeypatch, parts):
    """Leave a folder of format 2 that was interrupted after some parts."""
    write = writer.Writer.write

    def interrupted(self, *arguments):
        if len(contents(root / "in/out")) == parts:
            raise KeyboardInterrupt
        write(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer.Writer, "write", interrupted)
        score(model, root)
    make_version_2(root / "in/out")


def lose_a_record(patch):
    """Give the chunks the same ranges, but each the records of one row further down."""
    read = chunks.read

    def shifted(source, file=0):
        found = list(read(source, file))
        rest = pa.concat_batches([chunk.block for chunk in found])[1:]
        return iter([replace(c, block=rest[c.first_row : c.first_row + len(c)]) for c in found])

    patch.setattr(chunks, "read", shifted)


def cut_larger(patch):
    patch.setattr(chunks, "FIRST_ROWS", 20)


def test_an_unfinished_input_that_reads_the_same_keeps_its_parts(model, tmp_path, monkeypatch):
    put(tmp_path / "in/a.csv", 45)
    begin(model, tmp_path, monkeypatch, parts=2)
    assert score(model, tmp_path).new_rows == 25
    assert records(tmp_path) == all_of(a=45)


@pytest.mark.parametrize("earlier_reader", [lose_a_record, cut_larger])
@pytest.mark.parametrize("state", ["interrupted", "finished, but lacks a part"])
def test_an_input_that_reads_otherwise_is_scored_from_its_start(
    model, tmp_path, monkeypatch, earlier_reader, state
):
    put(tmp_path / "in/a.csv", 45)
    score(model, tmp_path)
    expected = scores(tmp_path)
    paths.remove_folder(tmp_path / "in/out")
    with monkeypatch.context() as patch:
        earlier_reader(patch)
        if state == "interrupted":
            begin(model, tmp_path, patch, parts=2)
        else:
            score(model, tmp_path)
            make_version_2(tmp_path / "in/out")
    if state != "interrupted":
        before = contents(tmp_path / "in/out")
        assert score(model, tmp_path).new_rows == 0  # which stores the manifest in format 3
        assert contents(tmp_path / "in/out") == before
        paths.remove(tmp_path / "in/out/part-00000-000002.parquet")

    with console.stderr.capture() as said:
        assert score(model, tmp_path).new_rows == 45
    assert "a.csv is now read otherwise" in said.get()
    assert scores(tmp_path).equals(expected)


def test_a_finished_file_that_would_be_refused_today_stays_finished(
    model, tmp_path, file, monkeypatch
):
    file("one\ntwo\n", "in/a.txt")
    score(model, tmp_path)
    make_version_2(tmp_path / "in/out")
    probe = formats.probe

    def stricter(found, *arguments, **options):
        if found.path.name == "a.txt":
            raise TextrayError(f"{found.name} has two columns that could be the text.")
        return probe(found, *arguments, **options)

    monkeypatch.setattr(formats, "probe", stricter)
    assert score(model, tmp_path).rows == 2
    put(tmp_path / "in/b.csv", 3)
    assert score(model, tmp_path).rows == 5


def test_files_that_were_a_text_each_and_are_now_lines_are_all_scored(tmp_path, file, monkeypatch):
    model = saved_model(tmp_path / "model", config(origin=SourceColumns(documents=True), **TINY))
    files = [file("one\ntwo\n", f"in/{number:02}.txt") for number in range(12)]
    begin(model, tmp_path, monkeypatch, parts=1)
    assert textray.score(model, files, tmp_path / "in/out").rows == 24
    assert records(tmp_path) == [(path.name, row) for path in files for row in (0, 1)]
