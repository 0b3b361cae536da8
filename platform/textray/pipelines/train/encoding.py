"""Fitting a family's encoder to the training rows."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from textray import models, places
from textray.cluster import datasets
from textray.console import bar, say
from textray.corpus.prepared import Prepared, read_shard
from textray.errors import require
from textray.inference.config import StoredModel
from textray.jobs import TrainJob
from textray.models.base import Lexicon
from textray.pipelines.train import pretraining
from textray.places import Place
from textray.text import counts, words
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.normalise import slices
from textray.text.vocabulary import Vocabulary
from textray.vectors import files

SAMPLE_ROWS = 50_000


def fit(job: TrainJob, corpus: Prepared, base: StoredModel | None) -> Encoder:
    family, lexicon = models.family(job.model), job.shape.lexicon
    if base:
        return base.config.encoder
    if isinstance(family.encoder, Characters):
        return _characters(family.encoder, family.lengths, job, corpus)
    if not lexicon:
        return family.encoder
    if lexicon.source and lexicon.vectors == "skipthought":
        encoder: Encoder = pretraining.sentence_encoder(lexicon.source)
    else:
        encoder = _vocabulary(lexicon, corpus)
    return replace(encoder, length=family.encoder.length)


def at_length(fitted: Encoder, job: TrainJob) -> Encoder:
    """The length that the user chose, or the paper's under its recipe, or else the fitted one."""
    if job.from_ or not (job.quantizing.length or job.training.recipe == "paper"):
        return fitted
    return replace(fitted, length=job.quantizing.length or models.family(job.model).encoder.length)


def _characters(
    paper: Characters, lengths: range | None, job: TrainJob, corpus: Prepared
) -> Encoder:
    kind, sample = job.quantizing.encoder, corpus.sample(SAMPLE_ROWS)
    encoder = paper.with_alphabet(kind, sample)
    if kind == "auto" and encoder.alphabet != paper.alphabet:
        say(
            "The paper's alphabet does not cover this text, so the model gets an alphabet of "
            f"{len(encoder.alphabet.symbols):,} characters learned from it."
        )
    return encoder.with_fitted_length(sample, lengths) if lengths else encoder


def _vocabulary(lexicon: Lexicon, corpus: Prepared) -> Vocabulary:
    """The commonest training terms. Room that is left goes to the first words of the vectors."""
    blank = Vocabulary(
        ngrams=lexicon.ngrams, sentences=lexicon.sentences, dimensions=lexicon.dimensions
    )
    if lexicon.source:
        first = files.read(places.locate(lexicon.source), first=lexicon.size)
        blank = replace(blank, dimensions=first.matrix.shape[1]).knowing(
            words.possible(first.words)
        )

    shards, capacity = corpus.shards("train"), max(counts.CAPACITY, 4 * lexicon.size)
    with bar("Counting words"):
        counted = counts.total(
            datasets.map_in_order(partial(_count, blank, capacity), shards), capacity
        )
    terms = counts.commonest(counted, lexicon.size, lexicon.min_count)["term"].to_pylist()
    require(
        terms,
        f"No word is {lexicon.min_count} times in the training rows. Add rows, or lower min_count.",
    )
    return blank.knowing(list(dict.fromkeys(terms + blank.known.to_pylist()))[: lexicon.size])


def _count(vocabulary: Vocabulary, capacity: int, shard: Place) -> pa.Table:
    batches = map(vocabulary.terms_of, slices(read_shard(shard)["fields"]))
    return counts.total((counts.of(terms.values) for terms in batches), capacity)
