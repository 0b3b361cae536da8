import threading
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import config, fields, random_ids
from textray.corpus.ids import Augmenter, IdShard, encode_shard
from textray.text.ragged import Examples
from textray.text.thesaurus import Thesaurus
from textray.training.batches import Batches, Noise, ahead


def shards_of(folder, labels):
    """A row's length is its label plus one, to show that the two stay together."""
    return [
        IdShard.write(folder / f"{i}", Examples(random_ids(part + 1, 9), part), 200)
        for i, part in enumerate(labels)
    ]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 50), st.integers(0, 9))
def test_each_epoch_has_every_row_once(tmp_path_factory, sizes, batch_size, seed):
    rows = np.arange(sum(sizes))
    shards = shards_of(tmp_path_factory.mktemp("ids"), np.split(rows, np.cumsum(sizes)[:-1]))
    batches = Batches(shards, batch_size, seed)
    steps = batches.steps_per_pass
    for epoch in range(2):
        drawn = [batches.share(epoch * steps + step).rows for step in range(steps)]
        assert sorted(np.concatenate([batch.labels for batch in drawn])) == list(rows)
        assert all((batch.ids.lengths == batch.labels + 1).all() for batch in drawn)
        assert max(map(len, drawn)) <= min(batch_size, min(map(len, drawn)) + 1)


def test_a_batch_depends_on_seed_and_step_alone(tmp_path):
    shards = shards_of(tmp_path, np.split(np.arange(120), 3))
    walked = Batches(shards, 16, seed=1)
    in_order = [walked.share(step).rows.labels.tolist() for step in range(20)]
    assert Batches(shards, 16, seed=1).share(19).rows.labels.tolist() == in_order[19]
    assert Batches(shards, 16, seed=2).share(19).rows.labels.tolist() != in_order[19]
    assert in_order[0] != in_order[walked.steps_per_pass]


@pytest.mark.parametrize("workers", [1, 2, 3, 12])
def test_workers_share_out_every_row(workers):
    batch = Examples(random_ids(list(range(11)), 9), np.arange(11))
    shares = [batch.share(rank, workers).labels for rank in range(workers)]
    assert sorted(np.concatenate(shares)) == list(range(11))


def test_the_papers_batches_are_balanced_by_class(tmp_path):
    batches = Batches(shards_of(tmp_path, [np.repeat([0, 1], [950, 50])]), 100, 0, balanced=True)
    drawn = np.concatenate([batches.share(step).rows.labels for step in range(40)])
    assert drawn.mean() == pytest.approx(0.5, abs=0.03)


@pytest.fixture
def variable(tmp_path):
    """A shard of 200 like texts, and an augmenter that may lengthen each."""
    encoder = config().encoder
    texts = {"fields": fields([f"a good {i:03}" for i in range(200)]), "label": ["x"] * 200}
    pq.write_table(pa.table(texts), tmp_path / "train.parquet")
    shard = encode_shard(tmp_path / "train.parquet", encoder, ["x"], tmp_path)
    return shard, Augmenter(Thesaurus({"good": ("splendid",)}), encoder)


def test_the_thesaurus_draws_afresh_each_pass_and_by_the_seed(variable):
    shard, augmenter = variable

    def lengths(seed, step):
        batches = Batches([shard], 200, seed, augmenter=augmenter)
        return tuple(batches.share(step).rows.ids.lengths)

    assert set(lengths(0, 0)) == {len("a good one"), len("a splendid one")}
    assert lengths(0, 0) == lengths(0, 0)
    assert len({lengths(seed, step) for seed, step in [(0, 0), (0, 1), (1, 0)]}) == 3
    assert set(shard.load().ids.lengths) == {len("a good one")}  # as validation reads it


@pytest.mark.parametrize("workers", [2, 3, 8])
def test_a_worker_varies_only_its_rows_and_they_are_those_of_one_worker(variable, workers):
    shard, augmenter = variable

    def rows(rank, workers):
        """The batch draws on both shards."""
        batches = Batches([shard, shard], 150, 0, augmenter=augmenter, noise=Noise(0.2, 1))
        with mock.patch.object(
            Thesaurus, "vary", autospec=True, side_effect=Thesaurus.vary
        ) as vary:
            share = batches.share(1, rank, workers)
        assert sum(len(call.args[1]) for call in vary.call_args_list) == len(share.rows)
        assert len(share.batch_labels) == 133
        return share.rows.ids.to_arrow().to_pylist()

    shared = [row for rank in range(workers) for row in rows(rank, workers)]
    assert sorted(shared) == sorted(rows(0, 1))


def test_each_shard_is_read_once_a_pass_and_before_its_turn(tmp_path):
    batches = Batches(shards_of(tmp_path, np.split(np.arange(120), 6)), 10, seed=0)
    with mock.patch.object(IdShard, "load", autospec=True, side_effect=IdShard.load) as load:
        for step in range(9):  # of which the last starts on the fifth shard
            batches.share(step)
        batches._loader.shutdown()
    assert sorted(call.args[0].path.name for call in load.call_args_list) == list("012345")


def test_noise_hides_a_share_of_the_characters_afresh_each_step(tmp_path):
    ids = random_ids([5000], 9)
    shard = IdShard.write(tmp_path / "ids", Examples(ids, np.zeros(1, int)), 1)
    batches = Batches([shard], 1, 0, noise=Noise(0.1, 99))
    first, again, second = (batches.share(step).rows.ids.values for step in (1, 1, 2))
    assert np.mean(first == 99) == pytest.approx(0.1, abs=0.02)
    assert ((first == 99) | (first == ids.values)).all()
    assert first.tolist() == again.tolist() != second.tolist()


@pytest.mark.parametrize("depth", [0, 1, 9])
def test_results_made_ahead_come_in_order_and_an_error_in_its_turn(depth):
    results = ahead(lambda n: 6 // n, [3, 2, 1, 0, 6], depth)
    assert [next(results) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_work_runs_only_so_far_ahead_and_closing_ends_its_thread():
    done, threads, third = [], set(), threading.Event()

    def work(item):
        done.append(item)
        threads.add(threading.current_thread())
        if item == 2:
            third.set()

    results = ahead(work, range(99), depth=2)
    next(results)
    assert third.wait(60)
    results.close()
    assert done == [0, 1, 2]
    assert not any(thread.is_alive() for thread in threads)
