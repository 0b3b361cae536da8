"""When rejected records stop training, and that the advice then works."""

import re
from collections import Counter

import pytest

import textray
from samples import reviews, write_csv
from textray import TextrayError
from textray.corpus.rejects import check_rejects


@pytest.mark.parametrize(
    ("blank", "reason"), [(("", "good"), "no text"), (("some text", ""), "no label")]
)
def test_a_file_of_mostly_blank_rows_trains_on_the_rest(tmp_path, blank, reason):
    path = write_csv(tmp_path / "a.csv", reviews(50) + [blank] * 150)
    found = textray.prepare(path, tmp_path / "out")
    assert found.rows == 50
    assert f"150 with {reason}" in found.summary()


def test_a_file_with_no_usable_row_is_refused(tmp_path):
    write_csv(tmp_path / "a.csv", reviews(50))
    write_csv(tmp_path / "b.csv", [("some text", "")] * 5)
    with pytest.raises(TextrayError, match=r"No usable rows in .*b\.csv \(5 with no label\)"):
        textray.prepare(tmp_path, tmp_path / "out")


def test_the_advised_limit_lets_every_file_through(tmp_path):
    for name, malformed in ("a", 30), ("b", 170):
        write_csv(tmp_path / f"{name}.csv", reviews(200) + [("a", "b", "c")] * malformed)
    with pytest.raises(TextrayError, match="malformed") as refusal:
        textray.prepare(tmp_path, tmp_path / "out")
    [advised] = re.findall(r"--set max_errors=(0\.\d+)", str(refusal.value))
    assert textray.prepare(tmp_path, tmp_path / "out", max_errors=advised).rows == 400


@pytest.mark.parametrize("single", [0, 40])
def test_several_labels_a_row_are_refused_by_name(file, tmp_path, single):
    lines = [f"__label__{i % 2} text {i}" for i in range(single)]
    path = file("\n".join(lines + ["__label__a __label__b text"] * 60), "a.txt")
    with pytest.raises(TextrayError, match="trains on one label a row"):
        textray.prepare(path, tmp_path / "out")


@pytest.mark.parametrize("usable", [0, 50])
def test_a_refusal_for_bad_bytes_names_the_flag(usable):
    rejected = Counter({"bytes that are not utf-8": 40, "a misplaced quote": 2})
    with pytest.raises(TextrayError, match="--encoding"):
        check_rejects("a.csv", usable, rejected, 0.1)


def test_a_row_of_totals_is_named_as_a_doubtful_class(tmp_path):
    path = write_csv(tmp_path / "a.csv", [*reviews(63), ("Total", "63")])
    summary = textray.prepare(path, tmp_path / "out").summary()
    assert summary.endswith("Labels with one or two rows, perhaps mistyped: '63'.")
