"""Small files in the shapes of real ones (tests/inputs/), each with its right result."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import textray
from terminal import run_cli
from textray import TextrayError

INPUTS = Path(__file__).parents[1] / "inputs"
BAD_BYTES = "bytes that are not valid text"


def even(rows, classes=("bad", "good")):
    return dict.fromkeys(classes, rows // 2)


def inspect(name, *flags):
    done = run_cli("inspect", INPUTS / name, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(name, **options):
    with pytest.raises(TextrayError) as raised:
        textray.inspect(INPUTS / name, **options)
    return str(raised.value)


# A file, its text and label columns, its classes' rows and its rejects.
READ = [
    ("pair.csv", ["text_a", "text_b"], "labels", even(60, "01"), {}),
    ("votes_named_score.csv", ["body"], "forum", even(60, ["praise", "repairs"]), {}),
    ("partitioned", ["text"], "label", even(60), {}),
    ("list_labels.jsonl", ["text"], "label", even(48), {"no label": 10, "several labels": 2}),
    ("cats.jsonl", ["text"], "cats", even(60), {}),
    ("joined_labels.tsv", ["text"], "label", {"3": 20, "7": 10, "9": 10}, {"several labels": 20}),
    ("label_studio.json", ["data.text"], "annotations", even(12), {}),
    ("fasttext_comma.txt", ["text"], "label", even(40, ["体育", "财经"]), {}),
    ("class_names.parquet", ["sentence"], "label", even(12), {}),
    ("tsv_lone_quote.tsv", ["text"], "label", even(210), {}),
    ("lone_cr.csv", ["text"], "label", even(12), {}),
    ("backslash_quotes.csv", ["text"], "label", even(60), {}),
    ("single_quotes.csv", ["text"], "label", even(60), {}),
    ("escaped_commas.csv", ["text"], "label", even(60), {}),
    ("spill.csv", ["v2"], "v1", even(12), {}),
    ("no_header.csv", ["column 2"], "column 1", even(60), {}),
    ("no_header_tab.txt", ["column 2"], "column 1", even(60), {}),
    ("label_space_text.txt", ["text"], "label", even(60, "01"), {}),
    ("questions.label", ["text"], "label", even(60, ["BAD:item", "GOOD:item"]), {}),
    ("header_in_row_4.csv", ["tweet"], "polarity", even(30, "04"), {}),
    ("prefixed_label.csv", ["text"], "airline_sentiment", even(12), {}),
    ("one_bad_byte.csv", ["text"], "label", even(12), {BAD_BYTES: 1}),
    ("mostly_blank_text.csv", ["text"], "label", even(50), {"no text": 100}),
]


@pytest.mark.parametrize(("name", "text", "label", "classes", "rejected"), READ)
def test_it_is_read_with_no_flags(name, text, label, classes, rejected):
    found = inspect(name)
    assert (found["files"][0]["text"], found["files"][0]["label"]) == (text, label)
    assert (found["labels"], found["rejected"]) == (classes, rejected)


@pytest.mark.parametrize(
    ("name", "flags", "classes"),
    [
        ("id_first_no_header.csv", ["--label", "3"], even(60)),
        ("claim_and_reason.csv", ["--text", "claim"], even(60)),
        ("long_column_name.csv", ["--label", "Product"], even(12, ["Card", "Loan"])),
        ("short_first_row.csv", ["--text", "1"], {"bad": 19, "good": 20, "meh": 1}),
    ],
)
def test_a_question_offers_the_flag_that_reads_it(name, flags, classes):
    assert " ".join(flags) in refusal(name)
    assert inspect(name, *flags)["labels"] == classes


@pytest.mark.parametrize(
    ("name", "flags", "rows"),
    [
        ("partitioned", ["--label", "label"], 60),
        ("label_studio.json", ["--label", "annotations", "--text", "data.text"], 12),
        ("no_header.csv", ["--text", "2", "--label", "1"], 60),
    ],
)
def test_flags_that_say_the_same_lose_no_row(name, flags, rows):
    assert inspect(name, *flags)["labels"] == even(rows)


def test_a_date_is_not_the_text():
    assert "no column that looks like the text" in refusal("no_text_column.csv")


def test_a_lone_carriage_return_ends_no_line(trained, tmp_path):
    textray.score("reviews", INPUTS / "lone_cr.txt", out=tmp_path)
    assert pq.read_table(tmp_path)["row"].to_pylist() == list(range(6))


def test_one_bad_byte_is_a_reject_with_its_line():
    [example] = inspect("one_bad_byte.csv")["examples"]
    assert example["text"].startswith("line 14: ")
    found = inspect("gbk_one_cut", "--encoding", "gbk")
    assert (found["rows"], found["rejected"]) == (5, {BAD_BYTES: 1})


def test_an_encoding_that_garbles_a_file_is_warned_of():
    done = run_cli("inspect", INPUTS / "one_bad_byte.csv", "--encoding", "cp1252")
    assert "garbles" in done.stderr


@pytest.mark.parametrize(
    ("name", "failed", "line", "advised", "rows"),
    [("windows.csv", None, 2, "cp1252", 12), ("not_cp1252.csv", "cp1252", 14, "latin-1", 13)],
)
def test_another_encoding_is_refused_with_its_line_and_advice_that_works(
    name, failed, line, advised, rows
):
    message = refusal(name, encoding=failed)
    assert f"line {line} " in message
    assert f"such as --encoding {advised}" in message
    assert f"--encoding {failed}" not in message
    assert inspect(name, "--encoding", advised)["rows"] == rows


@pytest.mark.parametrize(
    ("name", "flags", "said"),
    [
        ("split_folders", [], "shop-test as the test set"),
        ("kaggle_unlabelled_test", [], "test.csv"),
        ("kaggle_unlabelled_test", ["--label", "target"], "test.csv"),
        ("mostly_blank_text.csv", [], "100 with no text"),
        ("partitioned", [], "Label: label"),
        ("list_labels.jsonl", [], "2 with several labels"),
        ("id_first_no_header.csv", ["--label", "3"], "Text: column 4"),
        ("backslash_quotes.csv", [], "2 classes"),
        ("single_quotes.csv", [], "2 classes"),
        ("fasttext_comma.txt", [], "2 classes"),
        ("no_header_tab.txt", [], "2 classes"),
        ("label_space_text.txt", [], "2 classes"),
    ],
)
@pytest.mark.slow
def test_it_trains_on_two_classes_and_says_what_it_did(name, flags, said):
    done = run_cli("train", INPUTS / name, "--model", "ngram", "--name", "real", *flags)
    assert done.returncode == 0, done.stderr
    printed = " ".join((done.stderr + done.stdout).split())
    assert "2 classes" in printed
    assert said in printed
