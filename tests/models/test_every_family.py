"""Every family but the two with a fast path, which test_fast_path.py holds to the same."""

import copy
import random

import numpy as np
import pytest
import torch

from samples import CUES, GPU, WORDS, examples, fields, reviews, scrambled, slim
from textray.inference import network
from textray.inference.engine import Engine
from textray.jobs import Recipe
from textray.models import FAMILIES, dcnn, layers
from textray.models.base import TrainingDefaults
from textray.models.layers import kmax_within
from textray.training.schedule import Schedule
from textray.training.step import TrainStep

VARIANTS = [
    *((name, {}) for name, family in FAMILIES.items() if not family.lengths),
    ("bow", {"features": "counts", "head": "svm"}),
    ("centroids", {"features": "mean"}),
    ("centroids", {"head": "knn"}),
    ("centroids", {"features": "mean", "head": "knn"}),
    ("ngram", {"ngrams": 1, "characters": 0}),
    ("kimcnn", {"channels": "multichannel"}),
    ("kimcnn", {"channels": "static", "convolution": "narrow", "k": 3, "activation": "tanh"}),
    ("kimcnn", {"k": 12}),
    ("dcnn", {"layers": 1}),
    ("dcnn", {"layers": 3, "k": 9, "dimensions": 5}),
    ("crnn", {"layers": 5}),
    ("doccnn", {"channels": "static"}),
    ("doccnn", {"sentences": "BERT"}),
    ("doccnn", {"sentences": "BERT", "channels": "nonstatic"}),
]
ODD = ["", "superb", "qqq zzz", "好", ".", "<br />", "it is " * 90]
COUNTED = {  # the tensors that come from the training rows, and not from gradients
    "ngram": {"scales"},
    "bayes": {"evidence"},
    "tfidf": {"idf"},
    "knn": {"head.points", "head.labels"},
}


@pytest.fixture(params=VARIANTS, ids=lambda p: "-".join(map(str, [p[0], *p[1].values()])))
def model(request):
    family, settings = request.param
    if "sentences" in settings:
        settings = settings | {"sentences": request.getfixturevalue("bert")}
    return slim(family, **settings)


def test_padding_and_batch_mates_change_no_score(model, monkeypatch):
    rng = random.Random(0)
    texts = ODD + [" ".join(rng.choices(WORDS, k=rng.randint(1, 40))) for _ in range(25)]
    net, ids = scrambled(model).double(), model.encoder(fields(texts))
    with torch.no_grad():
        alone = torch.cat([net(model.encoder(fields([text]))) for text in texts])
        torch.testing.assert_close(net(ids), alone, rtol=0, atol=1e-9)
        monkeypatch.setattr(layers, "SHORT", 10**6)  # all are padded to the longest
        torch.testing.assert_close(net(ids), alone, rtol=0, atol=1e-9)
    assert len(alone.unique(dim=0)) > 10


def test_a_step_on_odd_texts_reaches_every_weight(model):
    """The all-reduce takes all gradients, whatever rows a worker gets."""
    for text in ODD[1:]:
        net, batch = scrambled(model).train(), examples([(text, "good")], model)
        net(batch.ids).square().sum().backward()
        for name, weight in net.named_parameters():
            assert not weight.requires_grad or weight.grad.to_dense().isfinite().all(), (text, name)


def test_dense_gradients_give_the_weights_that_sparse_ones_do(model):
    """A GPU takes the dense way."""
    batch, results = examples(reviews(16), model), []
    for sparse in True, False:
        net = scrambled(model).double()
        trainer = TrainStep(
            model.family, net, Schedule.of(Recipe(), 16, TrainingDefaults()), np.ones(3)
        )
        for layer in net.modules():
            layer.sparse = sparse and getattr(layer, "sparse", False)
        for step in range(3):
            trainer.step(batch, step)
        results.append(net.state_dict())
    torch.testing.assert_close(*results, rtol=0, atol=1e-7)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_mixed_precision_trains_and_scores(model, device):
    batch, net = examples(reviews(16), model), scrambled(model).to(device)
    defaults = FAMILIES[model.family].settings_type(**model.shape).training_defaults
    trainer = TrainStep(
        model.family,
        net,
        Schedule.of(Recipe(epochs=40, batch_size=16), 16, defaults),
        np.ones(3),
        torch.bfloat16,
    )
    exact, rough = (Engine(model.family, net, torch.device(device), p) for p in ("fp32", "bf16"))

    def loss():
        return -np.log(exact.probabilities(batch.ids)[np.arange(16), batch.labels]).mean()

    before = loss()
    for step in range(40):
        trainer.step(batch, step)
    assert loss() < before
    assert np.median(abs(rough.probabilities(batch.ids) - exact.probabilities(batch.ids))) < 0.02


def test_a_warm_start_keeps_what_was_learned_and_counts_the_rest_anew(model):
    """As training does it: `inherit`, and then `observe` on the new corpus."""
    grown = slim(model.family, labels=("new", *model.labels[::-1]), **model.shape)
    old_rows = examples(reviews(50), model)
    new_rows = examples([*reviews(40, seed=5), *[("the red box", "new")] * 10], grown)
    trained = scrambled(model)
    trained.observe([old_rows])

    warm = network.build(grown).eval()
    network.inherit(warm, grown.labels, network.store(model, trained))
    torch.testing.assert_close(warm(old_rows.ids)[:, [3, 2, 1]], trained(old_rows.ids))
    inherited = copy.deepcopy(warm.state_dict())
    warm.observe([new_rows])

    after = warm.state_dict()
    changed = {name for name in after if not after[name].equal(inherited[name])}
    counted = COUNTED.get("knn" if model.shape.get("head") == "knn" else model.family, set())
    assert changed == counted

    # The counts are those of a network that has the same weights and has never counted before.
    cold = network.build(grown)
    cold.load_state_dict({k: v for k, v in inherited.items() if k not in counted}, strict=False)
    cold.observe([new_rows])
    expected = cold.state_dict()
    if model.family == "ngram":  # a feature that the new rows lack keeps its scale
        assert (inherited["scales"][expected["scales"] == 0] > 0).any()
        expected["scales"] = expected["scales"].where(expected["scales"] > 0, inherited["scales"])
    torch.testing.assert_close(after, expected)


def test_static_vectors_stay_and_the_other_channel_moves():
    model = slim("kimcnn", channels="multichannel")
    net = scrambled(model)
    before = [table.weight.clone() for table in (net.static, net.words)]
    trainer = TrainStep("kimcnn", net, Schedule.of(Recipe(), 8, TrainingDefaults()), np.ones(3))
    trainer.step(examples(reviews(8), model), 0)
    assert (net.static.weight.equal(before[0]), net.words.weight.equal(before[1])) == (True, False)


def test_the_sizes_are_the_papers():
    kim = network.build(slim("kimcnn", width=1, dimensions=300))
    assert sum(weight.numel() for weight in kim.convnet.parameters()) == 360_300 + 301 * 3
    assert network.build(slim("dcnn", width=1, dimensions=48)).head[-1].in_features == 672
    assert [dcnn.dynamic_k(3, layer, 3, torch.tensor(18)) for layer in (1, 2, 3)] == [12, 6, 3]


def test_dcnn_mixes_rows_only_by_folding():
    layer, x, five = dcnn.Layer(4, 1, 3, 2), torch.randn(1, 4, 5), torch.tensor([5])
    changed = x + torch.tensor([0, 0, 1.0, 0])[:, None]
    moved = (layer(x, five, five)[0] != layer(changed, five, five)[0]).any(dim=2)
    assert moved.tolist() == [[False] * 3 + [True] * 3]


def test_dynamic_kmax_keeps_each_rows_own_count_in_order():
    x = torch.tensor([[[3.0, -1, 5, 4, 9]], [[-2, -7, -1, 8, 8]], [[1, 6, 6, 6, 6]]])
    found = kmax_within(x, lengths=torch.tensor([4, 3, 1]), k=torch.tensor([3, 2, 3]))
    assert found[:, 0].tolist() == [[3, 5, 4], [-2, -1, 0], [1, 0, 0]]


def test_a_mistyped_label_hardly_moves_ngrams_scales():
    def scales(labels, extra):
        model = slim("ngram", labels)
        net = network.build(model)
        net.observe([examples(reviews(2000) + extra, model)])
        return net.scales

    clean, typo = scales(CUES, []), scales([*CUES, "godo"], [("superb box", "godo")])
    assert torch.cosine_similarity(clean, typo, dim=0) > 0.99


def test_bayes_counts_as_scikit_learn_does_on_even_classes():
    from sklearn.naive_bayes import MultinomialNB

    model = slim("bayes", labels=("a", "b"), ngrams=1, smoothing=0.5)
    rows = [("red box", "a"), ("red red item", "a"), ("the box", "b"), ("the monday", "b")]
    net, batch = network.build(model), examples(rows, model)
    net.observe([batch])
    present = net._features(batch.ids).times(torch.eye(len(net.evidence)))
    expected = MultinomialNB(alpha=0.5).fit(present, batch.labels).feature_log_prob_
    np.testing.assert_allclose(net.evidence.diff()[:, 0], expected[1] - expected[0], atol=1e-5)
