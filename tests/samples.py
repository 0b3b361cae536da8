"""Made-up corpora and models for the tests."""

import csv
import os
import random
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from textray import models
from textray.corpus import chunks, planning
from textray.corpus.columns import SourceColumns
from textray.corpus.ids import IdShard
from textray.inference import network
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import Reading
from textray.text.normalise import normalise
from textray.text.ragged import Examples, Ragged, offsets_of
from textray.text.vocabulary import FIRST_TERM
from textray.vectors import sentences

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
TINY = {"width": 0.125}
TINY_VDCNN = {"model": "vdcnn", **TINY}
CUES = {
    "bad": ["awful", "broken", "useless"],
    "good": ["superb", "lovely", "perfect"],
    "so-so & ok": ["middling", "average", "passable"],
}
FILLER = ["the", "item", "came", "on", "monday", "and", "we", "think", "it", "is", "box", "red"]
WORDS = [*FILLER, *(word for words in CUES.values() for word in words), "."]


def reviews(count, seed=0):
    """Distinct texts, in each of which one word gives the label away."""
    rng = random.Random(seed)
    rows = []
    for i in range(count):
        label = rng.choice(list(CUES))
        words = rng.choices(FILLER, k=rng.randint(2, 7))
        words.insert(rng.randint(0, len(words)), rng.choice(CUES[label]))
        rows.append((f"{' '.join(words)} {seed}.{i}", label))
    return rows


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_workbook(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def snap_block(text, stars=5, title=""):
    return (
        "product/productId: B1\nproduct/title: A thing\nreview/userId: A1\n"
        f"review/score: {stars}.0\nreview/summary: {title}\nreview/text: {text}\n\n"
    )


def fields(*columns):
    return normalise([pa.array(column, pa.string()) for column in columns])


def read(path, like=None, labelled=True, **reading):
    """Every record of a file as (fields, label), or as its error."""
    planned = planning.plan([str(path)], Reading(**reading), like, labelled)
    records = [r for s in planned for chunk in chunks.read(s) for r in chunk.records.to_pylist()]
    return [r["error"] or (r["fields"], r["label"]) for r in records]


def config(family="vdcnn", length=None, labels=tuple(CUES), origin=None, **shape):
    table = models.family(family)
    encoder = replace(table.encoder, length=length or table.lengths[0])
    return ModelConfig(
        family, shape, encoder, list(labels), origin or SourceColumns(("text",), "label")
    )


def slim(family, labels=tuple(CUES), **settings):
    """A small model of any family, with an encoder that knows the reviews' words."""
    table = models.family(family)
    small = {"width": 0.125, "dimensions": 6, "buckets": 2048, "clusters": 8}
    shape = table.settings_type(
        **{key: small[key] for key in table.setting_names & small.keys()} | settings
    )
    shape, vocabulary_spec = shape.suited_to(50, len(labels)), shape.vocabulary_spec
    encoder = replace(table.encoder, length=table.lengths[0]) if table.lengths else table.encoder
    if vocabulary_spec and vocabulary_spec.source:
        encoder = sentences.read_transformer_tokenizer(vocabulary_spec.source)
    elif vocabulary_spec:
        known = {
            name: getattr(vocabulary_spec, name) for name in ("ngrams", "sentences", "dimensions")
        }
        encoder = replace(encoder, **known).knowing([*WORDS, "it is"])
    return ModelConfig(
        family, asdict(shape), encoder, list(labels), SourceColumns(("text",), "label")
    )


def scrambled(model_config, seed=0):
    """A `slim` network that has seen the reviews, and none of whose trained weights is 0."""
    torch.manual_seed(seed)
    net, vocabulary_spec = (
        network.build(model_config),
        models.family(model_config.family).settings_type(**model_config.shape).vocabulary_spec,
    )
    if vocabulary_spec and vocabulary_spec.vectors == "word2vec":
        vectors = torch.randn(model_config.encoder.size, vocabulary_spec.dimensions)
        net.adopt({"vectors": vectors * (torch.arange(len(vectors)) >= FIRST_TERM)[:, None]})
    rows = [(text, model_config.labels[len(label) % 2]) for text, label in reviews(50)]
    net.observe([examples(rows, model_config)])
    for weight in filter(lambda weight: weight.requires_grad, net.parameters()):
        weight.data += 0.3 * torch.randn_like(weight)
    for layer in net.modules():
        if getattr(layer, "padding_idx", None) == 0:
            layer.weight.data[0] = 0
    return net.eval()


def write_transformer(folder):
    """A random BERT of a few thousand weights, as the Hugging Face libraries save one."""
    from transformers import BertConfig, BertModel, BertTokenizer

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained(folder)
    sizes = {"hidden_size": 24, "intermediate_size": 8, "max_position_embeddings": 128}
    torch.manual_seed(0)
    bert = BertConfig(vocab_size=len(pieces), num_hidden_layers=1, num_attention_heads=2, **sizes)
    model = BertModel(bert)
    model.embeddings.word_embeddings.weight.data *= 50  # words stand out from their positions
    model.save_pretrained(folder)
    return folder


def seasoned(model_config, seed=0):
    """A network as training leaves one: no bias is 0, and batch norm has seen text."""
    torch.manual_seed(seed)
    net = network.build(model_config)
    for layer in net.modules():
        if isinstance(layer, torch.nn.Conv1d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight)
        if isinstance(layer, torch.nn.Conv1d) and layer.in_channels == layer.out_channels:
            # A deep stack of random kernels is chaotic, and even its plain forward is then far
            # from its own float64 result. So these pass their input on, with a random change.
            layer.weight.data = layer.weight / 3 + torch.nn.init.dirac_(layer.weight.detach() * 0)
        if isinstance(layer, torch.nn.BatchNorm1d):
            torch.nn.init.normal_(layer.weight, mean=0.8, std=0.5)  # some are negative
            torch.nn.init.normal_(layer.bias, std=0.3)
            layer.momentum = 1.0
    length = model_config.encoder.length
    ids = random_ids([length, length // 2, length // 4], model_config.encoder.alphabet.size, seed)
    with torch.no_grad():
        logits = net(torch.from_numpy(ids.padded(length)))
        net.head[-1].weight /= logits.std()  # neither flat nor saturated probabilities
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.momentum = 0.1
    return net.eval()


def random_ids(lengths, symbols, seed=0):
    values = np.random.default_rng(seed).integers(0, symbols, sum(lengths)).astype(np.uint8)
    return Ragged(values, offsets_of(np.array(lengths)))


def examples(rows, model_config):
    texts, labels = zip(*rows, strict=True)
    indices = np.array([model_config.labels.index(label) for label in labels], np.int32)
    return Examples(model_config.encoder(fields(texts)), indices)


def id_shard(path, rows, model_config):
    return IdShard.write(path, examples(rows, model_config), len(model_config.labels))


def register(folder, name, labels=("a", "b"), **options):
    return register_folder(saved_model(folder, config(labels=labels, **TINY, **options)), name)


def register_folder(folder, name):
    from textray.tracking import registry, runs

    with runs.started(name) as run:
        source = run.log_model(StoredModel.read(folder))
        return registry.register(name, source, run.id, "vdcnn", 0.5)


def saved_model(folder, model_config=None):
    model_config = model_config or config(**TINY)
    network.store(model_config, seasoned(model_config)).write(folder)
    return folder


def child_runs(run_id):
    """The MLflow runs under a search or a race, by id."""
    from textray.tracking import store

    with store.client() as client:
        experiment = client.get_run(run_id).info.experiment_id
        found = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = {run_id!r}")
    return {run.info.run_id: run for run in found}


def logged(run_id, metric):
    """The points of an MLflow curve, as (step, value), in the order in which they were logged."""
    from textray.tracking import store

    with store.client() as client:
        points = client.get_metric_history(run_id, metric)
    return [(p.step, p.value) for p in sorted(points, key=lambda p: (p.timestamp, p.step))]


def interrupt_at(patch, step, error=KeyboardInterrupt, times=1, family=None):
    """Make inline training fail as it is about to take a step, so many times."""
    from textray.training.step import TrainStep

    learn, left = TrainStep.learn, [times]

    def failing(self, pieces, at, *rest):
        is_meant = family is None or isinstance(self.network, models.family(family).plain)
        if at == step and is_meant and left[0]:
            left[0] -= 1
            raise error
        return learn(self, pieces, at, *rest)

    patch.setattr(TrainStep, "learn", failing)


def cli(*arguments, **options):
    command = [sys.executable, "-m", "textray", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def bare_environment(**extra):
    """As a user's shell: nothing that tells Ray, gloo or MLflow to behave, or that this is CI."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
    return {**kept, **{name: str(value) for name, value in extra.items()}}
