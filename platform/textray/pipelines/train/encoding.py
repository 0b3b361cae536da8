"""Fitting a family's encoder to the training rows."""

from dataclasses import replace
from functools import partial

import pyarrow as pa

from textray import models
from textray.cluster import datasets
from textray.console import bar, say
from textray.corpus.prepared import Prepared, read_shard
from textray.errors import require
from textray.inference.config import StoredModel
from textray.jobs import TrainJob
from textray.models.base import VocabularySpec
from textray.pipelines.train import pretraining
from textray.storage import paths
from textray.storage.paths import AnyPath
from textray.text import vocabulary, words
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.normalise import slices
from textray.text.vocabulary import Vocabulary
from textray.vectors import files

SAMPLE_ROWS = 50_000


def fit(job: TrainJob, corpus: Prepared, base: StoredModel | None) -> Encoder:
    family, vocabulary_spec = models.family(job.model), job.model_settings.vocabulary_spec
    if base:
        return base.config.encoder
    if isinstance(family.encoder, Characters):
        return _characters(family.encoder, family.lengths, job, corpus)
    if not vocabulary_spec:
        return family.encoder
    if vocabulary_spec.source and vocabulary_spec.vectors == "skipthought":
        encoder: Encoder = pretraining.sentence_encoder(vocabulary_spec.source)
    else:
        encoder = _vocabulary(vocabulary_spec, corpus)
    return replace(encoder, length=family.encoder.length)


def at_length(fitted: Encoder, job: TrainJob) -> Encoder:
    """The length that the user chose, or the paper's under its recipe, or else the fitted one."""
    if job.from_ or not (job.encoder_settings.length or job.training.recipe == "paper"):
        return fitted
    return replace(
        fitted, length=job.encoder_settings.length or models.family(job.model).encoder.length
    )


def _characters(
    paper: Characters, lengths: range | None, job: TrainJob, corpus: Prepared
) -> Encoder:
    kind, sample = job.encoder_settings.encoder, corpus.sample(SAMPLE_ROWS)
    encoder = paper.with_alphabet(kind, sample)
    if kind == "auto" and encoder.alphabet != paper.alphabet:
        say(
            "The paper's alphabet does not cover this text, so the model gets an alphabet of "
            f"{len(encoder.alphabet.symbols):,} characters learned from it."
        )
    return encoder.with_fitted_length(sample, lengths) if lengths else encoder


def _vocabulary(vocabulary_spec: VocabularySpec, corpus: Prepared) -> Vocabulary:
    """The commonest training terms. Room that is left goes to the first words of the vectors."""
    blank = Vocabulary(
        ngrams=vocabulary_spec.ngrams,
        sentences=vocabulary_spec.sentences,
        dimensions=vocabulary_spec.dimensions,
    )
    if vocabulary_spec.source:
        first = files.read(paths.locate(vocabulary_spec.source), first=vocabulary_spec.size)
        blank = replace(blank, dimensions=first.matrix.shape[1]).knowing(
            words.possible(first.words)
        )

    shards, capacity = (
        corpus.shards("train"),
        max(vocabulary.COUNTED_TERMS, 4 * vocabulary_spec.size),
    )
    with bar("Counting words"):
        counted = vocabulary.total_counts(
            datasets.map_in_order(partial(_count, blank, capacity), shards), capacity
        )
    terms = vocabulary.commonest_terms(counted, vocabulary_spec.size, vocabulary_spec.min_count)[
        "term"
    ].to_pylist()
    require(
        terms,
        f"No word is {vocabulary_spec.min_count} times in the training rows. Add rows, or lower min_count.",
    )
    return blank.knowing(
        list(dict.fromkeys(terms + blank.known.to_pylist()))[: vocabulary_spec.size]
    )


def _count(blank: Vocabulary, capacity: int, shard: AnyPath) -> pa.Table:
    batches = map(blank.terms_of, slices(read_shard(shard)["fields"]))
    return vocabulary.total_counts(
        (vocabulary.count_terms(terms.values) for terms in batches), capacity
    )
