import json
import random

import numpy as np
import pytest
import torch

import textray
from samples import fields, write_csv
from terminal import run_cli
from textray import TextrayError
from textray.text.vocabulary import Vocabulary
from textray.vectors import files, sentences

TOPICS = [
    ["फिल्म", "कहानी", "गाने", "अभिनय", "निर्देशक", "संगीत"],
    ["tea", "milk", "sugar", "cup", "spoon", "kettle"],
    ["bus", "train", "road", "ticket", "wheel", "New York"],
]


def documents(count):
    """Return texts of three sentences, each of which keeps to one topic."""
    rng = random.Random(0)
    topics = rng.choices(TOPICS, k=count)
    return [" ".join(" ".join(rng.sample(topic, 4)) + "." for _ in range(3)) for topic in topics]


@pytest.fixture
def lines(file):
    return file("\n".join(documents(1500)), "plain.txt")


@pytest.mark.parametrize("method", ["cbow", "skipgram"])
def test_words_of_a_topic_become_neighbours(method, lines, tmp_path):
    near = ["कहानी", "new york"]
    made = textray.embed(
        lines, tmp_path / "v.bin", method=method, phrases=True, dimensions=8, near=near, threads=1
    )
    assert (made.words, made.phrases) == (19, 1)
    assert set(list(made.neighbours["कहानी"])[:4]) < set(TOPICS[0])
    assert set(list(made.neighbours["new_york"])[:4]) < set(TOPICS[2])
    assert textray.probe(made.out, near=near).neighbours == made.neighbours


def test_the_command_reads_labelled_files_and_leaves_the_test_set_out(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    write_csv(data / "train.csv", [(text, "label") for text in documents(100)])
    write_csv(data / "test.csv", [("secret " * 50, "label")])
    done = run_cli("embed", data, "--out", tmp_path / "v.txt", "--near", "tea", "--json")
    assert list(json.loads(done.stdout)["neighbours"]) == ["tea"]
    assert not {"secret", "label"} & set(files.read(tmp_path / "v.txt", first=99).words)
    assert "milk" in run_cli("probe", tmp_path / "v.txt", "--near", "tea").stdout


def test_nothing_is_overwritten_unasked_and_the_input_never(lines, file):
    with pytest.raises(TextrayError, match="pass --overwrite"):
        textray.embed(lines, file("mine", "v.txt"))
    with pytest.raises(TextrayError, match="is the input"):
        textray.embed(lines, lines, overwrite=True)


@pytest.mark.parametrize(
    ("text", "method", "message"),
    [("too short", "cbow", "Too few words"), ("a b\n" * 9, "skipthought", "several sentences")],
)
def test_too_little_text_is_refused(text, method, message, file, tmp_path):
    with pytest.raises(TextrayError, match=message):
        textray.embed(file(text, "a.txt"), tmp_path / "v", method=method)
    assert not (tmp_path / "v").exists()


def test_a_skip_thought_encoder_is_written_with_its_vocabulary(file, tmp_path):
    data = file("\n".join(documents(100)), "plain.txt")
    made = textray.embed(data, tmp_path / "encoder", method="skipthought", dimensions=8, threads=1)
    vocabulary = sentences.read_skipthought_vocabulary(tmp_path / "encoder")
    assert (vocabulary.term_count, vocabulary.dimensions) == (made.words, 8)
    assert vocabulary.ids_of(["kettle"]) != vocabulary.unknown


@pytest.mark.slow
def test_a_skip_thought_vector_tells_its_neighbours_topic():
    """A decoder that ignored it would pay log 18 for a sentence's first word, and not log 6."""
    texts = fields([text.replace("New York", "tram") for text in documents(2000)])
    vocabulary = Vocabulary(sentences=True, dimensions=16)
    vocabulary = vocabulary.knowing(vocabulary.terms_of(texts).values.unique().to_pylist())
    vectors = torch.from_numpy(np.random.default_rng(0).normal(size=(vocabulary.size, 16))).float()
    _, losses = sentences.train_skipthought(
        vocabulary, vectors, [texts] * 25, 0, torch.device("cpu")
    )
    assert np.mean(losses[-10:]) < np.log(18 * 5 * 4 * 3) / 5
