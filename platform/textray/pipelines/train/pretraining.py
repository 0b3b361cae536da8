"""The vectors that a network starts with: from where the user says, or from its training rows."""

import safetensors.torch
import torch
from torch import Tensor

from textray.console import say
from textray.corpus.prepared import Prepared
from textray.errors import require
from textray.inference import devices
from textray.jobs import Embedding, TrainJob, home
from textray.models.base import VocabularySpec
from textray.storage import paths
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath, write_file
from textray.text import normalise
from textray.text.encoder import Encoder
from textray.text.transformer_tokenizer import TransformerTokenizer
from textray.text.vocabulary import Vocabulary
from textray.vectors import files, sentences, word2vec

# In characters. `textray embed` reads a corpus of any size.
WORD2VEC_SAMPLE, WORD2VEC_EFFORT, SKIPTHOUGHT_SAMPLE = 2**26, 2**24, 2**23


def checked_files(vocabulary_spec: VocabularySpec | None) -> list[AnyPath]:
    """The files that it names. One of another kind is refused here, before any work."""
    if not (vocabulary_spec and vocabulary_spec.source):
        return []
    if vocabulary_spec.vectors == "word2vec":
        files.read(paths.locate(vocabulary_spec.source), first=10)
    elif isinstance(sentence_encoder(vocabulary_spec.source), TransformerTokenizer):
        return []
    return [paths.locate(vocabulary_spec.source)]


def sentence_encoder(source: str) -> Encoder:
    path = paths.locate(source)
    return (
        sentences.read_skipthought_vocabulary(path)
        if path.is_file()
        else sentences.read_transformer_tokenizer(source)
    )


def make(job: TrainJob, corpus: Prepared, encoder: Encoder, folder: AnyPath) -> AnyPath | None:
    """A file of tensors for the network to `adopt`, if it takes any."""
    vocabulary_spec, path = job.model_settings.vocabulary_spec, folder / "pretrained.safetensors"
    if job.from_ or not (vocabulary_spec and vocabulary_spec.vectors):
        return None
    if isinstance(encoder, TransformerTokenizer):
        tensors = sentences.read_transformer_weights(vocabulary_spec.source)
    elif vocabulary_spec.source and vocabulary_spec.vectors == "skipthought":
        tensors = safetensors.torch.load(paths.locate(vocabulary_spec.source).read_bytes())
    else:
        assert isinstance(encoder, Vocabulary)
        tensors = (
            _read(vocabulary_spec.source, encoder)
            if vocabulary_spec.source
            else _train(job, corpus, encoder, path)
        )
    write_file(path, safetensors.torch.save(tensors))
    return path


def _read(source: str, vocabulary: Vocabulary) -> dict[str, Tensor]:
    terms = set(vocabulary.known.to_pylist())
    vectors = files.read(paths.locate(source), first=1, among=terms)
    found = len(terms.intersection(vectors.words))
    require(found, f"{source} has a vector for no word of the training rows.")
    say(f"{source} has vectors for {found:,} of the model's {len(terms):,} words.")
    return {"vectors": torch.from_numpy(vectors.by_id(vocabulary))}


def _train(
    job: TrainJob, corpus: Prepared, vocabulary: Vocabulary, owner: AnyPath
) -> dict[str, Tensor]:
    """With one seed and one word2vec thread, so that a search and `train` get the same."""
    texts = corpus.first_characters(WORD2VEC_SAMPLE)
    epochs = WORD2VEC_EFFORT // sum(normalise.lengths(batch).sum() for batch in texts)
    how = Embedding(
        "skipgram",
        vocabulary.dimensions,
        min_count=job.model_settings.vocabulary_spec.min_count,
        vocabulary=max(len(vocabulary.known), 2),
        epochs=min(max(int(epochs), 1), word2vec.MOST_EPOCHS),
    )
    with scratch(home(), owner) as folder:
        vectors = word2vec.train(map(vocabulary.terms_of, texts), how, 1, folder)
    by_id = torch.from_numpy(vectors.by_id(vocabulary))
    if job.model_settings.vocabulary_spec.vectors == "word2vec":
        say(f"Trained vectors for {len(vectors.words):,} words on the training rows.")
        return {"vectors": by_id}

    device = devices.choose("cpu" if job.hardware.device == "cpu" else "auto")
    weights, losses = sentences.train_skipthought(
        vocabulary, by_id, corpus.first_characters(SKIPTHOUGHT_SAMPLE), 0, device
    )
    say(f"Trained skip-thought vectors for {len(losses):,} steps on the training rows.")
    return weights
