"""Any text comes back from any format, wherever the blocks happen to end."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import fields, read, snap_block, write_workbook
from textray import TextrayError
from textray.corpus import chunks, files
from textray.corpus.formats import parquet, table

PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": partial(pa.compress, codec="zstd", asbytes=True),
}
SYNTAX = ['"', ",", ";", "\t", "\n", "\r\n", "\n\n", "\\", "{", "]", " ", "\x85", "\u2028", "NA"]
TEXTS = st.lists(st.text(max_size=8) | st.sampled_from(SYNTAX), max_size=6).map("".join)


def delimited(texts, delimiter=",", header=(("label", "text"),), quoting=csv.QUOTE_MINIMAL):
    out = io.StringIO()
    rows = [*header, *(("1", text) for text in texts)]
    csv.writer(out, delimiter=delimiter, quoting=quoting).writerows(rows)
    return out.getvalue().encode()


def zhang(texts):
    escaped = [re.sub("\r\n?|\n", r"\\n", text) for text in texts]
    return delimited(escaped, header=(), quoting=csv.QUOTE_ALL)


def objects(texts):
    return [{"label": 1, "text": text} for text in texts]


def json_lines(texts):
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in objects(texts)).encode()


def json_array(texts):
    return json.dumps(objects(texts), indent=1).encode()


def parquet_file(texts):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(objects(texts)), out, row_group_size=3)
    return out.getvalue()


def workbook(texts):
    """As Excel does, it spells what XML cannot hold as `_x000D_`. So no text is a formula."""
    spelt = [re.sub("[\0-\x1f=#_\ufffe\uffff]", lambda c: f"_x{ord(c[0]):04X}_", t) for t in texts]
    rows = [("label", "text"), *((1, text) for text in spelt)]
    return write_workbook(io.BytesIO(), Sheet=rows).getvalue()


def one_line(text):
    return re.sub("[\r\n]", " ", text)


# Each format's name, its writer, and what makes a text one that it can hold.
FORMATS = {
    "a.csv": (delimited, str),
    "semicolons.csv": (partial(delimited, delimiter=";"), str),
    "a.tsv": (partial(delimited, delimiter="\t"), str),
    "zhang.csv": (zhang, lambda text: text.replace("\\n", "n")),
    "a.jsonl": (json_lines, str),
    "a.json": (json_array, str),
    "a.parquet": (parquet_file, str),
    "a.xlsx": (workbook, str),
    "fasttext.txt": (lambda ts: "".join(f"__label__1 {t}\n" for t in ts).encode(), one_line),
    "snap.txt": (
        lambda texts: "".join(snap_block(text, 1) for text in texts).encode("latin-1"),
        lambda text: text.encode("latin-1", "replace").decode("latin-1"),
    ),
}


def read_in_small_blocks(path, characters, rows, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK", characters)
        patch.setattr(table, "BLOCK_ROWS", rows)
        patch.setattr(parquet, "BLOCK_ROWS", rows)
        patch.setattr(chunks, "FIRST_ROWS", rows)
        return read(path, **options)


def expected(texts, label):
    return [(found, label) if found else "no text" for found in fields(texts).to_pylist()]


SMALL_BLOCKS = {
    "texts": st.lists(TEXTS, min_size=1, max_size=8),
    "packing": st.sampled_from(list(PACKERS)),
    "characters": st.integers(1, 40),
    "rows": st.integers(1, 3),
}


@pytest.mark.parametrize("name", FORMATS)
@given(**SMALL_BLOCKS)
def test_any_text_comes_back_from_a_labelled_file(
    tmp_path_factory, name, texts, packing, characters, rows
):
    write, fit = FORMATS[name]
    texts = list(map(fit, texts))
    path = tmp_path_factory.mktemp("round-trip") / (name + packing)
    path.write_bytes(PACKERS[packing](write(texts)))
    assert read_in_small_blocks(path, characters, rows) == expected(texts, "1")


@given(**SMALL_BLOCKS)
def test_any_text_comes_back_from_plain_lines(tmp_path_factory, texts, packing, characters, rows):
    texts = ["first", *map(one_line, texts), "last"]
    path = tmp_path_factory.mktemp("round-trip") / f"a.txt{packing}"
    path.write_bytes(PACKERS[packing]("\r\n".join(texts).encode()))
    assert read_in_small_blocks(path, characters, rows, labelled=False) == expected(texts, None)


@given(**SMALL_BLOCKS)
def test_any_text_comes_back_from_a_folder_per_class(
    tmp_path_factory, texts, packing, characters, rows
):
    (folder := tmp_path_factory.mktemp("round-trip") / "1").mkdir()
    for i, text in enumerate(texts):
        (folder / f"{i}.txt{packing}").write_bytes(PACKERS[packing](text.encode("utf-8-sig")))
    assert read_in_small_blocks(folder.parent, characters, rows) == expected(texts, "1")


@pytest.mark.parametrize("packing", list(PACKERS)[1:])
@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_off_archive_is_never_a_shorter_corpus(file, name, packing):
    packed = PACKERS[packing](FORMATS[name][0]([f"text {i**3}" for i in range(3000)]))
    for kept in (len(packed) // 2, len(packed) - 3):
        with pytest.raises(TextrayError, match=f"{name}{packing} is damaged"):
            read(file(packed[:kept], name + packing))


@pytest.mark.parametrize("packing", list(PACKERS)[1:])
def test_archives_joined_end_to_end_are_read_whole(file, packing):
    joined = PACKERS[packing](b"text,label\na,x\n") + PACKERS[packing](b"b,y\n")
    assert read(file(joined, f"a.csv{packing}")) == [(["a"], "x"), (["b"], "y")]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "fasttext.txt", "snap.txt"])
def test_a_record_may_be_large_but_has_a_limit(file, name):
    write, _ = FORMATS[name]
    assert read(file(write(["a" * 2**20, "b"]), name)) == [(["a" * 2**20], "1"), (["b"], "1")]
    with pytest.raises(TextrayError, match=f"{name}.* 16,777,216 characters"):
        read(file(write(["a" * files.MAX_RECORD, "b"]), name))
