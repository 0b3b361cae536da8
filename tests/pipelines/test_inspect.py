import json

import pytest

import textray
from samples import reviews, write_csv
from terminal import run_cli
from textray.pipelines.inspect import Reject, SurveyedFile

ROWS = [
    ("a" * 10, "Good"),
    (" " + "A" * 10, "good"),  # a duplicate
    ("a" * 10, "bad"),  # a conflict
    ("b" * 199 + "é", "Good"),
    ("c" * 2000, "bad"),
    ("[red]no label\x1b[2J", ""),
]


def test_it_counts_what_prepare_would(tmp_path):
    path = write_csv(tmp_path / "a.csv", ROWS, header=("Review", "Sentiment"))
    found = textray.inspect(path, length=100)
    assert found.files == [SurveyedFile(str(path), "CSV", ("Review",), "Sentiment", held_out=False)]
    assert (found.rows, found.labels, found.complete) == (5, {"bad": 2, "Good": 3}, True)
    assert (found.duplicates, found.conflicts, found.rejected) == (1, 1, {"no label": 1})
    assert found.examples == [Reject(str(path), 5, "no label", ROWS[5][0])]
    assert {most: rows for most, rows in found.lengths.items() if rows} == {16: 3, 256: 1, 2048: 1}
    assert found.cut == {100: 0.4, 128: 0.4, 256: 0.2, 512: 0.2, 1014: 0.2}
    assert (found.median_length, found.uncovered) == (10, "é")
    assert 0.999 < found.coverage < 1


def test_it_prints_a_users_text_as_text(tmp_path):
    shown = run_cli("inspect", write_csv(tmp_path / "a.csv", ROWS)).stdout
    assert "6 records: 4 distinct, 1 duplicates, 1 rejected." in shown
    assert "row 5, no label: '[red]no label\\x1b[2J'" in shown


def test_a_large_corpus_is_sampled_and_says_so(tmp_path):
    path = write_csv(tmp_path / "a.csv", reviews(2048))
    for sample, complete in [(1024, False), (1500, False), (2048, True)]:
        found = textray.inspect(path, sample=sample)
        assert (found.rows, found.complete) == (sample, complete)


def test_a_file_to_score_has_no_labels(file):
    found = json.loads(run_cli("inspect", file("one\ntwo\none\n", "a.txt"), "--json").stdout)
    assert {"rows": 3, "labels": {}, "rejected": {}, "duplicates": 1}.items() <= found.items()


@pytest.mark.parametrize(
    ("encoder", "taken", "coverage", "cut"),
    [("auto", "learned", 0, 0), ("pinyin", "pinyin", 1, 0.5)],
)
def test_it_tries_the_encoder(file, encoder, taken, coverage, cut):
    found = textray.inspect(file(f"text,label\n北京,a\n{'北京' * 20},b\n"), encoder=encoder)
    assert (found.encoder, found.coverage, found.cut[128]) == (taken, coverage, cut)
