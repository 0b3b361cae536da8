import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

import textray
from samples import config, reviews, snap_block, write_csv
from textray import TextrayError
from textray.corpus import ids, partition
from textray.corpus.prepared import Prepared
from textray.storage import paths
from textray.training.batches import Batches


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


@pytest.mark.usefixtures("small_shards")
def test_a_sorted_corpus_trains_on_the_very_batches_of_a_shuffled_one(tmp_path):
    rows, model = reviews(3000), config()
    batches = []
    for name, order in [("shuffled", rows), ("sorted", sorted(rows, key=lambda row: row[1]))]:
        textray.prepare(write_csv(tmp_path / f"{name}.csv", order), tmp_path / name)
        texts = Prepared.open(tmp_path / name).shards("train")
        shards = [
            ids.encode_shard(path, model.encoder, model.labels, tmp_path / name) for path in texts
        ]
        batches.append(Batches(shards, 32, seed=0))
    for step in range(batches[0].steps_per_pass):
        shuffled, was_sorted = (each.share(step).rows for each in batches)
        assert set(was_sorted.labels) == {0, 1, 2}
        assert was_sorted.ids.to_arrow() == shuffled.ids.to_arrow()


@pytest.mark.usefixtures("small_shards")
def test_polarity_is_a_balanced_sample_of_distinct_reviews(file, tmp_path):
    rows = [(f"review {i:04}", (1, 2, 3, 4, 5, 5, 5, 5)[i % 8]) for i in range(4000)]
    odd = [("short", 1), ("far too long to be kept", 5)]
    path = file("".join(snap_block(*row, "One Star") for row in rows + odd + rows), "all.txt")
    settings = {"train_per_class": 600, "test_per_class": 150, "min_length": 11, "max_length": 11}
    found = textray.prepare(path, tmp_path / "out", task="polarity", set=settings)

    assert (found.labels, found.duplicates) == ({"negative": 2000, "positive": 5000}, 3500)
    assert found.rejected == {"3 stars": 1000, "too short a text": 1, "too long a text": 1}
    assert (found.star_titles, found.in_test) == (8002, 0)
    assert sum(found.splits.values()) + found.unsampled == 3500
    splits = {name: split(tmp_path / "out", name) for name in found.splits}
    for name, each in [
        ("train", 600),
        ("test", 150),
        ("validation", found.splits["validation"] / 2),
    ]:
        assert Counter(label for _, label in splits[name]) == {"negative": each, "positive": each}
    kept = [row for part in splits.values() for row in part]
    assert len(set(kept)) == len(kept)
    assert set(kept) < {(text, "negative" if stars < 3 else "positive") for text, stars in rows}

    with pytest.raises(TextrayError, match="train_per_class is 950, but class 'negative' has"):
        textray.prepare(path, tmp_path / "more", task="polarity", train_per_class=950)


@pytest.mark.usefixtures("small_shards")
def test_recutting_a_huge_corpus_changes_no_row(tmp_path, monkeypatch):
    rows = reviews(5000)
    path = write_csv(tmp_path / "a.csv", [("", "good"), *rows, *rows[::2]])
    direct = textray.prepare(path, tmp_path / "direct")
    monkeypatch.setattr(partition, "MOST_DIRECT", 3)
    recut = textray.prepare(path, tmp_path / "recut")

    assert partition.dimensions(len(direct.shards["train"]) * partition.SHARD_BYTES)[1] > 2
    assert (recut.duplicates, recut.splits) == (2500, direct.splits)
    for name in ("train-*", "validation-*", "rejects*"):
        first, second = (sorted((tmp_path / out).glob(name)) for out in ("direct", "recut"))
        assert pq.read_table(first).to_pylist() == pq.read_table(second).to_pylist()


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
        ("a,b,c\n" * 2000, "2,000 of the 3,500 records in .*a.csv are malformed"),
        ("a,b,c\n" * 200, "200 of the 1,700 records in .*a.csv are malformed"),
        ("café,x\n" * 200, "line 1,502 is the first that cannot be decoded"),
    ],
    ids=["ids as labels", "misread", "malformed", "late fault"],
)
def test_a_fault_deep_in_a_file_is_a_plain_message(tmp_path, tail, message):
    path = write_csv(tmp_path / "a.csv", reviews(1500))
    path.write_bytes(path.read_bytes() + tail.encode("cp1252"))
    with pytest.raises(TextrayError, match=message):
        textray.prepare(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_half_written_corpus_is_refused_as_data_and_simply_done_again(corpus, root, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Prepared, "save", lambda _: 1 / 0)
        textray.prepare(corpus, str(root))
    for data in (root, root / "train-00000.parquet"):
        with pytest.raises(TextrayError, match="half written"):
            textray.train(str(data))

    assert textray.prepare(corpus, str(root)).splits["test"] == 101
    with pytest.raises(TextrayError, match=r"earlier result.*--overwrite"):
        textray.prepare(corpus, str(root))
    paths.remove(root / "test-00000.parquet")
    with pytest.raises(TextrayError, match=r"lacks test-00000\.parquet"):
        textray.train(str(root))
