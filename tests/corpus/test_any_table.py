"""Labelled tables of every layout are read rightly, or refused with a question that helps."""

import csv
import io
import random
import re
import shlex
from collections import Counter
from dataclasses import dataclass

from samples import read
from textray import TextrayError

WORDS = (  # noqa: SIM905
    "the a it was not very lamp kettle room staff order works broke late lovely again never for "
    "with my and but price 5 2nd well café naïve it's don't review question good bad"
).split()
ASIDES = [", too", "; so", ' "really"', " | or", "\tand", "\nThen", "\n\nPS: no", " \\ ", "!", "?"]
LABEL_SETS = [
    ["0", "1"],
    ["-1", "1"],
    ["1", "2", "3", "4", "5"],
    ["pos", "neg"],
    ["ham", "spam"],
    ["True", "False"],
    ["World", "Sports", "Sci/Tech", "Business"],
    ["question", "comment", "complaint"],
    ["very good", "good", "not good"],
    [f"intent_{number}" for number in range(8)],
]
TEXT_NAMES = ["text", "Review", "tweet", "v2", "utterance", "Customer remark", "Anything to add?"]
LABEL_NAMES = ["label", "Category", "rating", "v1", "y", "is_urgent", "our_sentiment", "Verdict"]
# Other columns: their names, some of which mislead, and their values.
EXTRAS = [
    (["id", "ticket", "Ref"], lambda rng, row: str(1000 + row)),
    (["uuid", "document", "key"], lambda rng, row: f"{rng.getrandbits(64):016x}"),
    (["date", "description"], lambda rng, row: f"2024-{rng.randint(1, 12):02}-{row % 28 + 1:02}"),
    (["created", "At"], lambda rng, row: f"Mon Apr 06 22:{row % 60:02}:{row % 47:02} PDT 2009"),
    (["score", "votes"], lambda rng, row: str(int(rng.lognormvariate(4, 2)))),
    (["price", "target"], lambda rng, row: f"{rng.uniform(1, 500):.2f}"),
    (["lang", "topic", "content"], lambda rng, row: "en"),
    (["user", "Author"], lambda rng, row: "".join(rng.choices("abcdefgh", k=rng.randint(4, 9)))),
    (["url", "link"], lambda rng, row: f"https://example.com/{rng.getrandbits(24)}"),
]
RIVAL = (["channel", "Region"], lambda rng, row: rng.choice(["web", "app", "shop"]))


@dataclass
class Written:
    content: str
    suffix: str
    records: list
    text_flags: set  # what --text may be given, and then --label
    label_flags: set


def sentence(rng, asides):
    words = " ".join(rng.choices(WORDS, k=rng.randint(3, 25))).capitalize()
    return f"{words}{rng.choice(asides)} {rng.choice(WORDS)}" if rng.random() < 0.3 else words


def write_row(cells, delimiter, quoting):
    if quoting == "none":
        return delimiter.join(cells) + "\n"
    if quoting == "spark":
        escaped = [re.sub(r'(["\\])', r"\\\1", cell) for cell in cells]
        pairs = zip(cells, escaped, strict=True)
        quoted = [f'"{e}"' if re.search(f'["\n{delimiter}]', c) else c for c, e in pairs]
        return delimiter.join(quoted) + "\n"
    out = io.StringIO()
    writer = csv.writer(
        out,
        delimiter=delimiter,
        quotechar="'" if quoting == "single" else '"',
        quoting=csv.QUOTE_ALL if quoting == "all" else csv.QUOTE_MINIMAL,
    )
    writer.writerow(cells)
    return out.getvalue()


def random_table(rng):
    delimiter = rng.choice(",,;\t|")
    quoting = rng.choice(["minimal", "minimal", "all", "spark", "single", "none"])
    asides = [a for a in ASIDES if quoting != "none" or not {delimiter, "\n"} & set(a)]
    count = rng.choice([30, 60, 250])
    classes = rng.choice(LABEL_SETS)
    labels = [classes[row % len(classes)] for row in range(count)]
    rng.shuffle(labels)
    if rng.random() < 0.3:
        labels.sort()
    texts = [sentence(rng, asides) for _ in range(count)]

    columns = [(rng.choice(TEXT_NAMES), texts), (rng.choice(LABEL_NAMES), labels)]
    extras = rng.sample(EXTRAS, rng.randint(0, 4))
    if rng.random() < 0.05:
        extras.append(RIVAL)
    for names, value in extras:
        columns.append((rng.choice(names), [value(rng, row) for row in range(count)]))
    order = rng.sample(range(len(columns)), len(columns))
    rows = list(zip(*(columns[index][1] for index in order), strict=True))
    has_header = rng.random() < 0.6
    if has_header:
        rows.insert(0, [columns[index][0] for index in order])
    flags = [columns[i][0] if has_header else str(order.index(i) + 1) for i in (0, 1)]
    return Written(
        content="".join(write_row(row, delimiter, quoting) for row in rows),
        suffix=rng.choice([".csv", ".csv", ".tsv", ".txt"]),
        records=[([text], label) for text, label in zip(texts, labels, strict=True)],
        text_flags={flags[0]},
        label_flags={flags[1]},
    )


def read_as_advised(path, table):
    """Answer each question with the right one of the flags that it offers. Count the questions."""
    flags = {}
    for questions in range(3):
        try:
            return read(path, **flags), questions
        except TextrayError as error:
            offered = re.findall(r"--(text|label) ('[^']+'|[^\s.]+)", str(error))
            right = [
                (role, name)
                for role, typed in offered
                for name in shlex.split(typed)
                if name in (table.text_flags if role == "text" else table.label_flags)
            ]
            assert right, f"{path}: {error}"
            role, name = right[0]
            flags[role] = (name,) if role == "text" else name
    raise AssertionError(f"{path} is still refused with {flags}.")


def check_tables(file, seeds):
    asked = Counter()
    for seed in seeds:
        table = random_table(random.Random(seed))
        path = file(table.content, f"{seed}{table.suffix}")
        records, questions = read_as_advised(path, table)
        assert records == table.records, path
        asked[questions > 0] += 1
    assert asked[False] >= 0.95 * asked.total()


def test_none_is_misread_and_nearly_all_need_no_flag(file):
    check_tables(file, range(200))
