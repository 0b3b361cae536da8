import json
from pathlib import Path

import pyarrow as pa
import pytest

import textray
from samples import read, snap_block
from textray import TextrayError
from textray.corpus import amazon, planning
from textray.corpus.columns import SourceColumns
from textray.jobs import Reading

SAMPLES = Path(__file__).parents[3] / "shared/data/amazon"


def json_2018(text, stars=5, title=""):
    review = {"asin": "B1", "overall": float(stars), "summary": title, "reviewText": text}
    return json.dumps(review) + "\n"


def json_2023(text, stars=5, title=""):
    review = {"rating": float(stars), "title": title, "text": text, "images": [], "asin": "B1"}
    return json.dumps(review) + "\n"


@pytest.fixture(params=[snap_block, json_2018, json_2023])
def dump(request, file):
    name = "dump.txt" if request.param is snap_block else "dump.json"
    return lambda *reviews: file("".join(request.param(*review) for review in reviews), name)


def test_automatic_titles_do_not_give_the_label_away(dump):
    path = dump(("Nice", 5, "Five Stars"), ("Five Stars", 5, "Love it"), ("", 1, "One Star"))
    assert read(path) == [(["Nice"], "5"), (["Love it", "Five Stars"], "5"), "no text"]
    assert read(path, labelled=False)[0] == (["Nice"], None)
    assert textray.inspect(path).star_titles == 2


def test_another_file_keeps_such_a_title_unless_the_model_never_saw_one(file, dump):
    path = file("Title,Review Text,label\nFive Stars,a,x\n")
    assert read(path) == [(["Five Stars", "a"], "x")]
    [trained_on] = planning.plan([str(dump(("a", 5)))], Reading())
    assert read(path, trained_on.origin, text=("title", "review text")) == [(["a"], "x")]


@pytest.mark.parametrize("from_a_dump", [True, False])
def test_a_served_or_exported_model_blanks_titles_only_if_its_training_did(from_a_dump):
    origin = SourceColumns(("text", "summary"), amazon=from_a_dump)
    column = pa.array([" Five Stars", "Fine"])
    text, title = amazon.clean_columns(origin, origin.text_columns, [column, column])
    assert text == column
    assert title.to_pylist() == ["" if from_a_dump else " Five Stars", "Fine"]
    stars = ["One Star", "Two Stars", "Three Stars", "Four Stars", "Five Stars"]
    assert amazon.blanked_values(origin) == ({1: stars} if from_a_dump else {})


def test_the_count_of_blanked_titles_reads_as_a_line_or_as_a_sentence():
    assert amazon.describe_blanked(1552) == 'Automatic titles such as "Five Stars", blanked: 1,552'
    sentence = amazon.describe_blanked(1552, sentence=True)
    assert sentence == 'Blanked 1,552 automatic titles such as "Five Stars".'


def test_polarity_sets_one_and_two_stars_against_four_and_five(dump):
    path = dump(*(("a", stars) for stars in range(1, 6)))
    negative, positive = (["a"], "negative"), (["a"], "positive")
    expected = [negative, negative, "3 stars", positive, positive]
    assert read(path, task="polarity") == read(path, SourceColumns(task="polarity")) == expected
    assert read(path, SourceColumns(task="polarity"), labelled=False) == [(["a"], None)] * 5


def test_polarity_takes_only_stars(file):
    with pytest.raises(TextrayError, match=r"label 'spam'.*--task full"):
        read(file("text,label\na,spam\n"), task="polarity")


def test_a_model_of_one_years_dump_reads_any_years(dump):
    for like in (
        SourceColumns(("review/summary", "review/text"), "review/score"),
        SourceColumns(("summary", "reviewText"), "overall"),
        SourceColumns(("title", "text"), "rating"),
    ):
        assert read(dump(("b", 4, "a")), like) == [(["a", "b"], "4")]


def test_snap_is_latin_1_and_a_value_may_run_over_lines(file):
    text = "café\x85 and\n\nrating: high"
    content = snap_block(text, 2, "so\nso") + snap_block("last").rstrip()
    expected = [(["so\nso", text], "2"), (["last"], "5")]
    assert read(file(content.encode("latin-1"), "a.txt")) == expected
    assert read(file(content.replace("\n", "\r\n").encode("utf-8-sig"), "a.txt")) == expected
    assert read(file(content, "a.txt"), encoding="utf-8") == expected


def test_a_broken_snap_block_never_joins_its_neighbour(file):
    headless = snap_block("b").partition("\n")[2]
    cut = snap_block("d").partition("review/text")[0]
    path = file(snap_block("a") + headless + snap_block("c") + cut, "a.txt")
    assert read(path) == ["a repeated field", (["c"], "5"), "a missing field"]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples of Amazon's dumps are absent")
@pytest.mark.parametrize(
    ("name", "labels", "rejected", "star_titles"),
    [
        ("snap2013.txt.gz", [98, 47, 75, 138, 642], {}, 0),
        ("reviews2014.json.gz", [8, 6, 8, 19, 59], {}, 0),
        ("reviews2018.json.gz", [115, 64, 109, 332, 4644], {"no text": 5}, 1552),
        ("reviews2023.jsonl.gz", [127, 113, 123, 186, 451], {}, 78),
        ("polarity.ft.txt.gz", [1102, 1102], {}, 0),
    ],
)
def test_real_dumps_need_no_flags(name, labels, rejected, star_titles):
    found = textray.inspect(SAMPLES / name)
    assert found.labels == {str(i): rows for i, rows in enumerate(labels, 1)}
    assert (found.rejected, found.star_titles) == (rejected, star_titles)
