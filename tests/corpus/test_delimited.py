import csv
import io

import pytest

from samples import read
from textray import TextrayError
from textray.corpus.columns import SourceColumns

CLEAN = 'text,label\n"Good, ""really"" good",5\n"two\nlines é",1\nNA,5\n007,1\n'
RECORDS = [(['Good, "really" good'], "5"), (["two\nlines é"], "1"), (["NA"], "5"), (["007"], "1")]


def rewritten(delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(csv.reader(io.StringIO(CLEAN)))
    return out.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr, and lf inside a cell": CLEAN.replace("\n", "\r").replace("two\r", "two\n"),
    "no final newline": CLEAN.rstrip(),
    "semicolons": rewritten(";"),
    "tabs": rewritten("\t"),
    "sep line": "sep=;\n" + rewritten(";"),
    "title": "Reviews\n\n" + CLEAN,
    "padded title": "Reviews,\nExported,2024\n,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("NA,5\n", "\n,\nNA,5\n  \n") + ",\n\n",
    "header case": CLEAN.replace("text,label", " Text , LABEL "),
    "label spellings": CLEAN.replace("NA,5", "NA, 5.0 "),
    "trailing commas": CLEAN.replace("label\n", "label,\n").replace("5\n", "5,\n"),
    "exponent": CLEAN.replace("NA,5", "NA,5.00E+00"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "two files joined": CLEAN.replace("NA,5", "\ufefftext,label\nNA,5"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_as_people_save_it_reads_like_the_clean_one(file, form):
    assert read(file(SAVED_AS[form])) == RECORDS


def test_another_encoding_is_refused_until_it_is_named(file):
    for encoding in ("cp1252", "utf-16"):
        path = file(CLEAN.encode(encoding))
        with pytest.raises(TextrayError, match=r"data\.csv is not utf-8 text.*--encoding"):
            read(path)
        assert read(path, encoding=encoding) == RECORDS


def test_zhangs_format_has_no_header_and_one_escape(file):
    path = file('"2","Title","a\\nb \\$5 \\"\n"1","","Review"\n')
    assert read(path) == [(["Title", "a\nb \\$5 \\"], "2"), (["Review"], "1")]


@pytest.mark.parametrize("top", ["", "sep=,\n", "AG News\n\n"])
def test_zhangs_class_numbers_get_their_names(file, top):
    path = file(top + '"2.0","a"\n"1","b"\n')
    expected = [(["a"], "Sports"), (["b"], "World")]
    assert read(path, like=SourceColumns(class_names=("World", "Sports"))) == expected
    file("World\r\nSports\r\n\r\n", "classes.txt")
    assert read(path) == expected
    with pytest.raises(TextrayError, match="Number the classes from 1"):
        read(file('"0","a"\n"1","b"\n'))


def test_a_label_is_not_taken_for_a_header(file):
    rows = ["msg,kind", "how very nice of you,praise", "but why would that be,question"]
    rows += ["and where was it made,question"]
    assert [label for _, label in read(file("\n".join(rows + rows[1:])))][:2] == [
        "praise",
        "question",
    ]


def test_a_spreadsheets_missing_value_is_no_label(file):
    assert read(file("text,label\na,#N/A\nb,NaN\nc,NA\n")) == [
        "no label",
        "no label",
        (["c"], "NA"),
    ]


def test_a_bad_record_keeps_its_place_and_gets_a_reason(file):
    assert read(file('text,label\na,x\nb,c,x\n"d" e,x\n,x\nf,\ng,y\n')) == [
        (["a"], "x"),
        "the wrong number of fields",
        (['"d" e'], "x"),
        "no text",
        "no label",
        (["g"], "y"),
    ]


def test_in_one_column_a_comma_is_text(file):
    path = file("text\nWell, yes\nNo, never\n")
    assert read(path, labelled=False) == [(["Well, yes"], None), (["No, never"], None)]


def test_tab_separated_text_need_not_escape_its_quotes(file):
    path = file('text\tlabel\n"Great" film\tx\n"so\ty\n', "data.tsv")
    assert read(path) == [(['"Great" film'], "x"), (['"so'], "y")]


def test_columns_may_come_in_any_order(file):
    assert read(file("Label,id,Text\n5,1,null\n1,2,None\n")) == [(["null"], "5"), (["None"], "1")]


def test_a_file_to_score_needs_no_label(file):
    assert read(file("id,text\n1,a\n2,b\n"), labelled=False) == [(["a"], None), (["b"], None)]


@pytest.mark.parametrize("name", ["a.tsv", "a.txt", "a"])
def test_a_table_is_known_by_its_header_under_any_plain_name(file, name):
    assert read(file(rewritten("\t"), name)) == RECORDS


@pytest.mark.parametrize(
    ("row", "texts"),
    [('"a"', ["a"]), ('"a","b"', ["a", "b"]), ('"a","","c"', ["a", "c"])],
)
def test_zhangs_format_has_one_to_three_texts(file, row, texts):
    assert read(file(f'"1",{row}\n"2",{row}\n')) == [(texts, "1"), (texts, "2")]
