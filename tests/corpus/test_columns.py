import pytest

from samples import write_csv
from textray import TextrayError
from textray.corpus import labels, planning
from textray.corpus.columns import SourceColumns
from textray.jobs import Reading


@pytest.fixture
def choose(tmp_path):
    """Columns are given as name=kind."""
    values = {
        "long": lambda i: f"quite a long piece of writing, number {i}",
        "short": lambda i: f"n{i}",
        "class": lambda i: "xy"[i % 2],
    }

    def choose(columns, like=None, **reading):
        names, kinds = zip(*(column.split("=") for column in columns.split(",")), strict=True)
        rows = [[values[kind](i) for kind in kinds] for i in range(10)]
        path = write_csv(tmp_path / "a.csv", rows, names)
        [source] = planning.plan([str(path)], Reading(**reading), like)
        return source.text, source.label

    return choose


@pytest.mark.parametrize(
    ("columns", "text", "label"),
    [
        ("id=short,Sentiment=class,Review Text=long", ("Review Text",), "Sentiment"),
        ("Class Index=class,Description=long,Title=short", ("Title", "Description"), "Class Index"),
        ("=short,text=long,label=class,rating=class", ("text",), "label"),
        ("v1=class,v2=long,v3=short", ("v2",), "v1"),
        ("headline=long,is_sarcastic=class", ("headline",), "is_sarcastic"),
        ("评论=long,类别=class", ("评论",), "类别"),
    ],
)
def test_an_ordinary_file_needs_no_flags(choose, columns, text, label):
    assert choose(columns) == (text, label)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("text=long,rating=class,sentiment=class", "'rating' and 'sentiment'.*--label"),
        ("a=long,b=long,label=class", "'a' and 'b'.*--text"),
        ("text=long,id=short", "no column that looks like the label"),
        ("id=short,label=class", "no column that looks like the text"),
        ("text=long,text=long,label=class", "--text"),
        ("really a record=long,z=class", "If the file has no header, pass --text 1"),
    ],
)
def test_doubt_is_a_message_and_never_a_guess(choose, columns, message):
    with pytest.raises(TextrayError, match=message):
        choose(columns)


def test_flags_choose_the_columns_and_their_order(choose):
    chosen = choose("a=long,b=long,label=class,c=class", text=("B", "a"), label="c")
    assert chosen == (("b", "a"), "c")


def test_a_missing_column_lists_the_others(choose):
    with pytest.raises(TextrayError, match=r"no column 'body'.*--text.*'text', 'label'"):
        choose("text=long,label=class", text=("body",))


def test_a_model_reads_the_columns_that_it_was_trained_on(choose):
    like = SourceColumns(("note",), "stars")
    assert choose("text=long,label=class,Note=short,stars=class", like) == (("Note",), "stars")
    with pytest.raises(TextrayError, match="no column 'note'"):
        choose("text=long,label=class", like)


def test_a_class_takes_its_commonest_spelling_and_numbers_sort_as_numbers():
    merged = labels.merge({"positive": 1, "Positive": 3, "10": 1, "9": 1})
    assert list(merged.items()) == [("9", 1), ("10", 1), ("Positive", 4)]
