import gzip
import tracemalloc

import numpy as np
import pytest
from gensim.models import KeyedVectors

import textray
from textray import TextrayError
from textray.vectors import files
from textray.vectors.files import Vectors

GLOVE = "the 1 0.5\nफिल्म -2 1e-3\n, 3 4\n"
SAMPLE = Vectors(["the", "फिल्म", ","], np.array([[1, 0.5], [-2, 1e-3], [3, 4]], "f4"))


def assert_same(found, expected=SAMPLE):
    assert found.words == expected.words
    np.testing.assert_allclose(found.matrix, expected.matrix, rtol=1e-5)


@pytest.mark.parametrize("name", ["v.txt", "v.bin", "v.vec.gz", "v.bin.gz"])
def test_gensim_and_textray_read_each_others_files(name, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "WORDS_PER_WRITE", 1000)
    matrix = np.random.default_rng(0).normal(size=(2500, 12))
    many = Vectors([f"wörd{i}" for i in range(len(matrix))], matrix)
    path = tmp_path / name
    files.write(path, many)
    assert_same(files.read(path, first=10**6), many)
    theirs = KeyedVectors.load_word2vec_format(path, binary=".bin" in name)
    assert_same(Vectors(theirs.index_to_key, theirs.vectors), many)
    theirs.save_word2vec_format(str(path), binary=".bin" in name)
    assert_same(files.read(path, first=10**6), many)


@pytest.mark.parametrize(
    "content",
    [
        GLOVE,
        f"3 2\n{GLOVE}",
        "\ufeff3 2\r\n" + GLOVE.replace("\n", " \r\n") + "\r\n",
        GLOVE.replace(" ", "\t").rstrip(),
        GLOVE.replace(" ", "  "),
        GLOVE.replace("the", "The") + "the 9 9\n",
        GLOVE.replace("\n", "\n. . . 7 7\n", 1),
    ],
)
def test_a_text_file_is_read_however_it_was_saved(content, file):
    assert_same(files.read(file(content, "v.txt"), first=9))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("", "v.txt"),
        ("text,label\nfine,good\n", "v.txt"),
        (GLOVE + "short 1\n", "v.txt"),
        (GLOVE + "long 1 2 3\n", "v.txt"),
        (GLOVE + "odd nan 1\n", "v.txt"),
        (f"4 2\n{GLOVE}", "v.txt"),
        (GLOVE.encode("utf-16"), "v.txt"),
        (b"2 2\na " + bytes(8) + b"b " + bytes(7), "v.bin"),
        (b"1 2\na " + bytes(range(200, 208)), "v.txt"),
        (GLOVE, "v.bin"),
        (f"3 2\n{GLOVE}", "v.bin"),
        (gzip.compress(GLOVE.encode())[:-12], "v.txt.gz"),
    ],
)
def test_a_damaged_file_is_refused(content, name, file):
    with pytest.raises(TextrayError, match="damaged"):
        files.read(file(content, name), first=9)


@pytest.mark.parametrize("name", ["v.txt", "v.bin"])
def test_memory_is_for_the_wanted_words_and_not_the_file(name, tmp_path):
    matrix = np.arange(30_000, dtype="f4")[:, None].repeat(100, axis=1)
    files.write(tmp_path / name, Vectors([f"w{i}" for i in range(len(matrix))], matrix))
    tracemalloc.start()
    found = files.read(tmp_path / name, first=2, among={"w29999", "absent"})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(found, Vectors(["w0", "w1", "w29999"], matrix[[0, 1, -1]]))
    assert peak < matrix.nbytes / 2


def test_probes_agree_with_gensims(file):
    rng = np.random.default_rng(0)
    names = [f"w{i}" for i in range(12)]
    path = file("", "v.txt")
    files.write(path, Vectors(names, rng.normal(size=(12, 4))))
    fours = [" ".join(rng.choice([*names, "absent"], 4, replace=False)) for _ in range(200)]
    pairs = [
        "\t".join([*rng.choice([*names, "absent"], 2, replace=False), f"{rng.integers(9)}"])
        for _ in range(50)
    ]
    analogies = file("\n".join([": all", *fours]), "a.txt")
    wordsim = file("\n".join(pairs), "w.tsv")

    found = textray.probe(path, near=["W3", "absent"], analogies=analogies, wordsim=wordsim)
    theirs = KeyedVectors.load_word2vec_format(path)
    assert found.neighbours == {
        "w3": pytest.approx(dict(theirs.most_similar("w3", topn=8)), abs=1e-3),
        "absent": None,
    }
    assert found.analogies.value == theirs.evaluate_word_analogies(analogies)[0] > 0
    assert found.analogies.answered == sum("absent" not in four for four in fours)
    assert found.wordsim.value == pytest.approx(theirs.evaluate_word_pairs(wordsim)[1][0], abs=1e-3)

    as_csv = file("Word 1,Word 2,Human (mean)\r\n" + "\r\n".join(pairs).replace("\t", ","))
    assert textray.probe(path, wordsim=as_csv).wordsim == found.wordsim
    with pytest.raises(TextrayError, match="line 1: it should have four words"):
        textray.probe(path, analogies=wordsim)
