"""How far confidence falls without the spans that `--explain` marks, and without random ones.

    python benchmarks/explain.py MODEL ag_news/test.csv.gz --rows 200

Each random span has as many characters as its marked one. It starts at a word, and overlaps no
other random span where that can be helped.
"""

import argparse
import random
import re

import numpy as np

import textray
from families import shuffled
from textray.corpus import planning
from textray.inference.classifier import without
from textray.jobs import Reading

TRIES = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=200)
    arguments = parser.parse_args()

    texts = shuffled(planning.plan([arguments.data], Reading()))["text"][
        : arguments.rows
    ].to_pylist()
    classifier, rng, found = textray.load(arguments.model), random.Random(0), []
    for text, whole in zip(texts, classifier.explain(texts), strict=True):
        marked = [(span.start, span.end) for span in whole.spans]
        cut = classifier.predict(without(text, cuts) for cuts in (marked, alike(marked, text, rng)))
        if not any(each.error for each in cut):
            falls = [whole.confidence - each.probabilities[whole.prediction] for each in cut]
            found.append([sum(end - start for start, end in marked) / len(text), *falls])

    share, marked, by_chance = np.array(found).T
    print("| Texts | Marked | Fall without them | Without random spans | Marked fall more in |")
    print(
        f"| {len(found)} | {share.mean():.0%} | {marked.mean():.3f} | {by_chance.mean():.3f} "
        f"| {np.mean(marked > by_chance):.0%} |"
    )


def alike(spans: list[tuple[int, int]], text: str, rng: random.Random) -> list[tuple[int, int]]:
    drawn: list[tuple[int, int]] = []
    starts = [word.start() for word in re.finditer(r"\S{1,24}", text)]
    for size in (end - start for start, end in spans):
        fitting = [start for start in starts if start + size <= len(text)]
        for start in rng.choices(fitting, k=TRIES):
            if all(start >= end or start + size <= other for other, end in drawn):
                break
        drawn.append((start, start + size))
    return drawn


if __name__ == "__main__":
    main()
