"""From a prepared corpus to what a network trains on: an encoder, id shards and starting weights.

The family says which encoder and which weights it wants (`models/families.py`), and `_Texts` here
makes them. A race does this inside its trials, so this file imports neither MLflow nor Ray.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor

from textray import models
from textray.cluster.backend import Backend
from textray.console import bar, say
from textray.corpus import ids
from textray.corpus.ids import Augmenter, IdShard
from textray.corpus.prepared import Prepared, read_shard
from textray.errors import require
from textray.inference import devices
from textray.inference.config import ModelConfig, StoredModel
from textray.jobs import Embedding, TrainJob, home
from textray.models.base import VocabularySpec
from textray.storage import paths
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath
from textray.text import normalise, words
from textray.text.encoder import Encoder
from textray.text.thesaurus import Thesaurus
from textray.text.token_bytes import TokenBytes
from textray.text.vocabulary import (
    COUNTED_TERMS,
    Vocabulary,
    commonest_terms,
    count_terms,
    total_counts,
)
from textray.training.loop import TrainSpec
from textray.training.schedule import Schedule, class_weights
from textray.vectors import files, sentences, word2vec

SAMPLE_ROWS = 50_000  # to which an alphabet and a length are fitted

# These three count characters. For vectors from a corpus of any size, there is `textray embed`.
WORD2VEC_SAMPLE = 2**26
WORD2VEC_EFFORT = 2**24  # over all its epochs, where the sample is smaller than this
SKIPTHOUGHT_SAMPLE = 2**23


@dataclass(frozen=True)
class IdShards:
    """The training and validation rows, encoded."""

    train: list[IdShard]
    validation: list[IdShard]

    @property
    def class_rows(self) -> np.ndarray:
        """The number of training rows in each class."""
        return np.sum([shard.class_rows for shard in self.train], axis=0)

    def cut(self, length: int) -> Self:
        """Return the same files, to be read with each row cut to `length` ids."""
        return replace(
            self,
            train=[replace(shard, length=length) for shard in self.train],
            validation=[replace(shard, length=length) for shard in self.validation],
        )


def fit_encoder(
    job: TrainJob,
    corpus: Prepared,
    backend: Backend,
    base: StoredModel | None = None,
    folds_digits: bool = True,
) -> Encoder:
    """Return the family's encoder for the training rows, or that of the model it starts from."""
    if base:
        return base.config.encoder
    texts = _Texts(job, corpus, backend, folds_digits=folds_digits)
    kind = job.encoder_settings.encoder
    encoder = models.family(job.model).fit_encoder(job.model_settings, kind, texts)
    if isinstance(encoder, TokenBytes):
        return replace(encoder, folds_digits=folds_digits)
    return encoder


def model_config(job: TrainJob, corpus: Prepared, fitted: Encoder) -> ModelConfig:
    """Return the config of the model that a job trains, with every setting filled in."""
    family = models.family(job.model)
    labels = list(corpus.manifest.labels)
    rows = corpus.manifest.splits["train"]
    settings = family.fill_in(job.model_settings, fitted, rows, len(labels))
    encoder = replace(fitted, length=encoder_length(job, fitted))
    return ModelConfig(job.model, asdict(settings), encoder, labels, corpus.manifest.origin)


def encoder_length(job: TrainJob, fitted: Encoder) -> int:
    """Return the length that the user chose, or the paper's under its recipe, or the fitted one."""
    if job.from_:
        return fitted.length
    if job.encoder_settings.length:
        return job.encoder_settings.length
    if job.training.recipe == "paper":
        return models.family(job.model).encoder.length
    return fitted.length


def schedule_for(job: TrainJob, corpus: Prepared) -> Schedule:
    """Return the job's recipe, with its blanks filled in for this corpus."""
    rows = corpus.manifest.splits["train"]
    return Schedule.of(job.training, rows, job.model_settings.training_defaults)


def check_class_weights(job: TrainJob, corpus: Prepared) -> None:
    """Refuse class weights that name a class which the corpus lacks."""
    labels = list(corpus.manifest.labels)
    class_weights(job.training, labels, np.ones(len(labels)))


def encode(corpus: Prepared, encoder: Encoder, folder: AnyPath, backend: Backend) -> IdShards:
    """Write an id shard into the folder for each text shard of training and validation."""
    train = corpus.shards("train")
    classes = list(corpus.manifest.labels)
    work = partial(ids.encode_shard, encoder=encoder, classes=classes, folder=folder)
    with bar("Encoding"):
        shards = list(backend.map(work, train + corpus.shards("validation")))
    return IdShards(shards[: len(train)], shards[len(train) :])


def write_starting_weights(
    job: TrainJob, corpus: Prepared, encoder: Encoder, folder: AnyPath, backend: Backend
) -> AnyPath | None:
    """Write the tensors that the network starts with, if it takes any, and return the file."""
    if job.from_:
        return None
    texts = _Texts(job, corpus, backend, scratch_owner=folder)
    tensors = models.family(job.model).starting_weights(job.model_settings, encoder, texts)
    if tensors is None:
        return None
    path = folder / "pretrained.safetensors"
    paths.write_file(path, safetensors.torch.save(tensors))
    return path


def train_spec(
    job: TrainJob,
    config: ModelConfig,
    schedule: Schedule,
    shards: IdShards,
    *,
    checkpoint: AnyPath,
    pretrained: AnyPath | None,
    thesaurus: Thesaurus | None,
    base: StoredModel | None = None,
) -> TrainSpec:
    """Put together all that a worker needs to train the job's network."""
    return TrainSpec(
        config=config,
        schedule=schedule,
        class_weights=class_weights(job.training, config.labels, shards.class_rows),
        train=shards.train,
        validation=shards.validation,
        checkpoint=checkpoint,
        augmenter=Augmenter(thesaurus, config.encoder) if thesaurus else None,
        base=base,
        pretrained=pretrained,
        checkpoint_seconds=job.recovery.checkpoint_seconds,
    )


def check_pretrained_files(spec: VocabularySpec | None) -> list[AnyPath]:
    """Refuse a source of vectors that is not what it should be. Return it, if it is one file."""
    if not (spec and spec.source):
        return []
    path = paths.locate(spec.source)
    if spec.vectors == "word2vec":
        files.read(path, first=10)
    else:
        _sentence_tokenizer(spec.source)
    return [path] if path.is_file() else []


@dataclass(frozen=True)
class _Texts:
    """Makes what a family asks of the training rows. `TrainingTexts` describes each method."""

    job: TrainJob
    corpus: Prepared
    backend: Backend
    scratch_owner: AnyPath | None = None  # a folder of this job's, after which to name its own
    folds_digits: bool = True

    def sample(self) -> pa.LargeListArray:
        return self.corpus.sample_texts(SAMPLE_ROWS)

    def tell_user(self, message: str) -> None:
        say(message)

    def vocabulary(self, spec: VocabularySpec) -> Vocabulary:
        """Any room that the training terms leave goes to the first words of the vectors' file."""
        tokenizer = Vocabulary(
            ngrams=spec.ngrams,
            sentences=spec.sentences,
            dimensions=spec.dimensions,
            folds_digits=self.folds_digits,
        )
        files_words = []
        if spec.source:
            first = files.read(paths.locate(spec.source), first=spec.size)
            tokenizer = replace(tokenizer, dimensions=first.matrix.shape[1])
            files_words = words.possible(first.words)
            if self.folds_digits:
                files_words = words.fold_digits(pa.array(files_words, pa.string())).to_pylist()
            tokenizer = tokenizer.knowing(files_words)

        capacity = max(COUNTED_TERMS, 4 * spec.size)
        count = partial(_count_shard, tokenizer, capacity)
        with bar("Counting words"):
            counts = total_counts(self.backend.map(count, self.corpus.shards("train")), capacity)
        terms = commonest_terms(counts, spec.size, spec.min_count)["term"].to_pylist()
        require(
            terms,
            f"No word is {spec.min_count} times in the training rows. "
            "Add rows, or lower min_count.",
        )
        with_files_words = list(dict.fromkeys(terms + files_words))
        return tokenizer.knowing(with_files_words[: spec.size])

    def word_vectors(self, spec: VocabularySpec, vocabulary: Vocabulary) -> Tensor:
        if not spec.source:
            texts = self.corpus.first_characters(WORD2VEC_SAMPLE)
            vectors = self._train_word2vec(spec, vocabulary, texts)
            say(f"Trained vectors for {len(vectors.words):,} words on {self._describe(texts)}.")
            return torch.from_numpy(vectors.by_id(vocabulary))
        vectors = files.read_known(paths.locate(spec.source), vocabulary)
        found, wanted = len(vectors.words), vocabulary.term_count
        say(f"{spec.source} has vectors for {found:,} of the model's {wanted:,} words.")
        return torch.from_numpy(vectors.by_id(vocabulary))

    def sentence_tokenizer(self, source: str) -> Encoder:
        return _sentence_tokenizer(source)

    def sentence_weights(self, spec: VocabularySpec, encoder: Encoder) -> dict[str, Tensor]:
        if spec.source:
            path = paths.locate(spec.source)
            if path.is_file():
                return sentences.read_skipthought_weights(path)
            return sentences.read_transformer_weights(spec.source)

        assert isinstance(encoder, Vocabulary)
        texts = self.corpus.first_characters(WORD2VEC_SAMPLE)
        vectors = torch.from_numpy(self._train_word2vec(spec, encoder, texts).by_id(encoder))
        texts = self.corpus.first_characters(SKIPTHOUGHT_SAMPLE)
        device = devices.choose("cpu" if self.job.hardware.device == "cpu" else "auto")
        weights, losses = sentences.train_skipthought(encoder, vectors, texts, 0, device)
        say(f"Trained skip-thought vectors for {len(losses):,} steps on {self._describe(texts)}.")
        return weights

    def _describe(self, texts: list[pa.LargeListArray]) -> str:
        """Say whether these batches are all of the training rows, or a sample."""
        rows = sum(map(len, texts))
        if rows < self.corpus.manifest.splits["train"]:
            return f"a sample of {rows:,} training rows"
        return "the training rows"

    def _train_word2vec(
        self, spec: VocabularySpec, vocabulary: Vocabulary, texts: list[pa.LargeListArray]
    ) -> files.Vectors:
        """It has one seed and one thread, so that a search and `train` get the same vectors."""
        assert self.scratch_owner
        characters = int(sum(normalise.lengths(batch).sum() for batch in texts))
        settings = Embedding(
            method="skipgram",
            dimensions=vocabulary.dimensions,
            min_count=spec.min_count,
            vocabulary=max(vocabulary.term_count, 2),
            epochs=min(max(WORD2VEC_EFFORT // characters, 1), word2vec.MOST_EPOCHS),
        )
        with scratch(home(), self.scratch_owner / "word2vec") as folder:
            return word2vec.train(map(vocabulary.terms_of, texts), settings, 1, folder)


def _sentence_tokenizer(source: str) -> Encoder:
    """A file is a skip-thought encoder, and a folder or a name is a transformer."""
    path = paths.locate(source)
    if path.is_file():
        return sentences.read_skipthought_vocabulary(path)
    return sentences.read_transformer_tokenizer(source)


def _count_shard(tokenizer: Vocabulary, capacity: int, shard: AnyPath) -> pa.Table:
    batches = map(tokenizer.terms_of, normalise.slices(read_shard(shard)["fields"]))
    return total_counts((count_terms(terms.values) for terms in batches), capacity)
