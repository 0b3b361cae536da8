import numpy as np
import pytest

import textray
from samples import scrambled, slim
from textray.inference import classifier, network
from textray.models import FAMILIES


def counting(cue):
    return lambda texts: np.array([[1.0 + 3 * text.count(cue), 0] for text in texts])


@pytest.mark.parametrize(
    ("text", "cue", "marked"),
    [
        ("  \N{LATIN SMALL LIGATURE FI}ne\r\n\U0001f600 it is Superb today", "Superb", ["Superb"]),
        ("it is not good at all , we think", "not good", ["not good"]),
        ("这部电影非常好看我很喜欢", "好看", ["好看"]),
        ("nothing moves it", "superb", []),
    ],
)
def test_the_cue_is_marked_where_it_was_written(text, cue, marked):
    spans = classifier.find_spans(text, counting(cue))
    assert [span.text for span in spans] == [text[s.start : s.end] for s in spans] == marked


@pytest.mark.parametrize("size", [0, 1, 9, 700, 20_000])
def test_spans_are_in_order_and_cost_a_bounded_number_of_passes(size):
    text = "".join(np.random.default_rng(size).choice([*"ab 好\n"], size))

    def logits(texts):
        assert len(texts) <= 1 + classifier.MOST_PIECES
        return counting("a")(texts)

    edges = [
        edge for span in classifier.find_spans(text, logits) for edge in (span.start, span.end)
    ]
    assert edges == sorted(set(edges))


def test_too_long_a_text_is_refused():
    with pytest.raises(textray.TextrayError, match="takes up to 100,000"):
        classifier.find_spans("a " * 50_001, counting("a"))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_explains_and_predicts_the_same(family, tmp_path):
    config = slim(family)
    network.store(config, scrambled(config)).write(tmp_path)
    texts = ["the red box came broken on monday", "superb", " "]
    explained = textray.predict(tmp_path, texts, explain=True)
    assert [e.confidence for e in explained] == [
        p.confidence for p in textray.predict(tmp_path, texts)
    ]
    assert all(span.weight > 0 for each in explained for span in each.spans)
    assert (explained[2].error, explained[2].spans) == ("no text", [])
