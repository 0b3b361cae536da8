import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

import textray
from samples import fields, reviews, write_csv
from textray import TextrayError
from textray.corpus import partition

pytestmark = pytest.mark.usefixtures("cluster")


def split(folder, name):
    parts = [pq.read_table(path).to_pylist() for path in sorted(folder.glob(f"{name}-*.parquet"))]
    return [(" ".join(row["fields"]), row["label"]) for part in parts for row in part]


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(partition, "SHARD_BYTES", 50_000)


@pytest.mark.usefixtures("small_shards")
def test_every_record_is_accounted_for(tmp_path):
    rows = sorted(reviews(3000), key=lambda row: row[1])
    copies = [(f" {text.upper()}", label.upper()) for text, label in rows[::10]]
    conflicts = [(text, "other") for text, _ in rows[100:300]]
    test = [*rows[1:8], rows[1], ("unseen", "good"), ("", "good")]
    write_csv(tmp_path / "a.csv", rows)
    write_csv(tmp_path / "b.csv", [("", "good"), *copies, *conflicts, ("no label", "")])
    write_csv(tmp_path / "test.csv", test)

    out = tmp_path / "out"
    found = textray.prepare(tmp_path, out, test=tmp_path / "test.csv")
    train, validation = split(out, "train"), split(out, "validation")

    assert (found.rows, found.duplicates, found.in_test) == (3500, 300, 7)
    assert found.labels == Counter(label for _, label in rows + rows[::10] + conflicts)
    assert (found.rejected, found.test_rejected) == ({"no text": 1, "no label": 1}, {"no text": 1})
    assert found.splits == {"train": len(train), "validation": len(validation), "test": 9}
    assert sorted(train + validation) == sorted(rows[:1] + rows[8:] + conflicts)
    assert sorted(split(out, "test")) == sorted(test[:-1])
    assert not {text for text, _ in train} & {text for text, _ in validation}
    assert len(validation) == pytest.approx(320, abs=50)

    assert len(found.shards["train"]) > 3
    assert {label for _, label in train[:40]} >= {"bad", "good", "so-so & ok"}
    rejects = [
        tuple(row.values())[1:] for row in pq.read_table(out / "rejects.parquet").to_pylist()
    ]
    assert rejects == [(0, "no text"), (501, "no label"), (9, "no text")]


def test_validation_is_capped_and_never_takes_an_old_training_row(tmp_path):
    rows = reviews(4000)
    for name, count in [("old", 400), ("new", 4000)]:
        path = write_csv(tmp_path / f"{name}.csv", rows[:count])
        textray.prepare(path, tmp_path / name, validation_rows=100)
    validation = split(tmp_path / "new", "validation")
    assert len(validation) == 100
    assert not set(validation) & set(split(tmp_path / "old", "train"))


def test_a_folders_test_file_is_not_trained_on(corpus, tmp_path):
    found = textray.prepare(corpus, tmp_path)
    assert (found.rows, found.splits["test"]) == (1200, 101)


def test_the_hash_that_splits_is_fixed_for_good():
    assert partition.hashes(fields(["A"], ["b  C"])).tolist() == [
        [17118649555525116095, 17763202914146278698]
    ]


def test_the_fingerprint_follows_the_content_and_not_the_file(tmp_path):
    rows = reviews(200)
    lines = [json.dumps({"label": label, "text": text}) for text, label in reversed(rows)]
    (tmp_path / "same.jsonl").write_text("\n".join(lines))
    write_csv(tmp_path / "first.csv", rows)
    write_csv(tmp_path / "relabelled.csv", [(rows[0][0], "other"), *rows[1:]])
    first, same, relabelled = (
        textray.prepare(tmp_path / name, tmp_path / "out", overwrite=True).fingerprint
        for name in ("first.csv", "same.jsonl", "relabelled.csv")
    )
    assert first == same != relabelled


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("".join(f"text {i},{i}\n" for i in range(2500)), "over 2,000 different values"),
        ("a,b,c\n" * 2000, "Most of .*a.csv is unusable"),
        ('"open,x\nb,y\n', "quote that opens in line 1502"),
    ],
    ids=["ids as labels", "misread", "late fault"],
)
def test_a_fault_found_by_the_workers_is_a_plain_message(tmp_path, tail, message):
    path = write_csv(tmp_path / "a.csv", reviews(1500))
    path.write_text(path.read_text() + tail)
    with pytest.raises(TextrayError, match=message):
        textray.prepare(path, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
