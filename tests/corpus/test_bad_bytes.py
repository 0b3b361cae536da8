import json

import pytest

from samples import read
from textray import TextrayError
from textray.corpus import chunks, planning
from textray.jobs import Reading

BAD_BYTES = "bytes that are not valid text"
WRITERS = {
    "a.csv": lambda texts: "text,label\n" + "".join(f'"{text}",x\n' for text in texts),
    "a.jsonl": lambda texts: "\n" + "".join(f"{as_json(text)}\n" for text in texts),
    "a.json": lambda texts: "[\n" + ",\n".join(map(as_json, texts)) + "]",
    "a.txt": lambda texts: "\n" + "".join(f"__label__x {text}\n" for text in texts),
}


def as_json(text):
    return json.dumps({"text": text, "label": "x"}, ensure_ascii=False)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("word", ["plain", "café"])
@pytest.mark.parametrize("row", [3, 25_000])
def test_an_undecodable_record_is_a_reject_with_its_line(file, name, word, row):
    texts = [f"a {word} text {i}" for i in range(row + 40)]
    texts[row] = "cut @ short"
    path = file(WRITERS[name](texts).encode().replace(b"@", b"\xe2\x80"), name)
    [source] = planning.plan([str(path)], Reading())
    found = list(chunks.read(source))
    [reject] = [record for chunk in found for record in chunk.rejected.to_pylist()]
    assert (reject["row"], reject["error"]) == (row, BAD_BYTES)
    assert reject["fields"][0].startswith(f"line {row + 2}: ")
    assert sum(len(chunk.usable) for chunk in found) == len(texts) - 1


@pytest.mark.parametrize("name", WRITERS)
def test_another_encoding_is_refused_however_late_it_shows(file, name):
    texts = ["a plain text"] * 30_000 + ["un café noir"] * 300
    path = file(WRITERS[name](texts).encode("cp1252"), name)
    with pytest.raises(TextrayError, match=r"line 30,002 .*such as --encoding cp1252"):
        read(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "gbk", "shift_jis"])
def test_the_advice_has_the_encoding_that_reads_the_file(file, encoding):
    path = file(WRITERS["a.csv"](["日本 text", "中国 text"] * 20).encode(encoding))
    with pytest.raises(TextrayError, match=f"--encoding {encoding}[. ]"):
        read(path)
    assert read(path, encoding=encoding)[0] == (["日本 text"], "x")


def test_no_encoding_is_advised_where_it_would_garble_good_rows(file):
    lines = [b"text,label\n", "café,x\n".encode() * 20, "café,y\n".encode("cp1252") * 30]
    assert read(file(b"".join(lines))) == [(["café"], "x")] * 20 + [BAD_BYTES] * 30
