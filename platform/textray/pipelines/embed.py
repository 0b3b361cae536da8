"""`embed` trains word vectors or a sentence encoder, and `probe` tests a file of vectors.

Both run in this process, and stream their input.
"""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from textray.console import say
from textray.corpus import chunks
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
from textray.corpus.splits import SplitFinder
from textray.errors import require
from textray.jobs import EmbedJob, ProbeJob, home
from textray.storage import paths
from textray.storage.folders import scratch
from textray.storage.paths import AnyPath
from textray.text.normalise import slices
from textray.text.vocabulary import Vocabulary
from textray.vectors import files, probes, word2vec
from textray.vectors.files import Vectors
from textray.vectors.probes import Findings, Questions


@dataclass(frozen=True)
class Embedded(Findings):
    """What `embed` wrote, and how its word vectors did in the tests."""

    out: str
    method: str
    words: int
    phrases: int
    dimensions: int
    seconds: float


def embed(job: EmbedJob) -> Embedded:
    """Train word vectors, and write them or a skip-thought encoder that starts from them."""
    began = time.monotonic()
    settings = job.embedding
    out = paths.locate(job.out)
    _check_out(out, job.overwrite)
    inputs = _find_inputs(job)
    _check_is_no_input(out, inputs)
    questions = Questions.read(job.probing)

    tokenizer = Vocabulary(sentences=True, dimensions=settings.dimensions)
    if settings.phrases:
        phrases = word2vec.find_phrases(map(tokenizer.terms_of, _texts(inputs)))
        tokenizer = tokenizer.knowing(phrases)
    with scratch(home(), out.absolute()) as folder:
        tokens = map(tokenizer.terms_of, _texts(inputs))
        threads = job.threads or os.cpu_count() or 1
        vectors = word2vec.train(tokens, settings, threads=threads, folder=folder)
    findings = questions.evaluate(vectors)  # first, so that a job that fails has replaced nothing
    if settings.method == "skipthought":
        vocabulary = tokenizer.knowing(vectors.words)
        _train_skipthought(job, inputs, vocabulary=vocabulary, vectors=vectors, out=out)
    else:
        files.write(out, vectors)

    return Embedded(
        **vars(findings),
        out=job.out,
        method=settings.method,
        words=len(vectors.words),
        phrases=int((tokenizer.ids_of(vectors.words) != tokenizer.unknown).sum()),
        dimensions=settings.dimensions,
        seconds=round(time.monotonic() - began, 2),
    )


def probe(job: ProbeJob) -> Findings:
    """Read a file of word vectors, and test them."""
    questions = Questions.read(job.probing)
    vectors = files.read(paths.locate(job.vectors), first=probes.CANDIDATES, among=questions.words)
    return questions.evaluate(vectors)


def _check_out(out: AnyPath, overwrite: bool) -> None:
    require(not out.is_dir(), f"--out {out} is a folder. Name a file, such as vectors.txt.")
    require(
        overwrite or not out.exists(), f"--out {out} exists. Name another, or pass --overwrite."
    )
    require(out.suffix.lower() not in (".xz", ".bz2"), "--out can be compressed as .gz or .zst.")


def _find_inputs(job: EmbedJob) -> list[Source]:
    """Return the sources to train on.

    Held-out texts stay unseen, so that a model on these vectors can still be tested on them.
    """
    if prepared := Prepared.named_by(job.data):
        return prepared.sources("train")
    inputs = SplitFinder(job.reading, labelled=False).for_training(job.data).train
    more = f" and {len(inputs) - 1} more" if len(inputs) > 1 else ""
    say(f"Reading {inputs[0].name}{more}. Text: {' + '.join(inputs[0].text)}.")
    return inputs


def _check_is_no_input(out: AnyPath, inputs: Sequence[Source]) -> None:
    read = {file.location for source in inputs for file in source.table.files()}
    require(str(out.resolve()) not in read, f"--out {out} is the input. Name another file.")


def _texts(inputs: Sequence[Source]) -> Iterator[pa.LargeListArray]:
    for source in inputs:
        for chunk in chunks.read(source):
            yield from slices(chunk.usable["fields"])


def _train_skipthought(
    job: EmbedJob, inputs: Sequence[Source], vocabulary: Vocabulary, vectors: Vectors, out: AnyPath
) -> None:
    """Train a sentence encoder that starts from these word vectors, and write it to `out`."""
    import torch

    from textray.inference import devices
    from textray.vectors import sentences

    epochs = job.embedding.epochs or 1
    weights, losses = sentences.train_skipthought(
        vocabulary,
        word_vectors=torch.from_numpy(vectors.by_id(vocabulary)),
        texts=_texts(list(inputs) * epochs),
        seed=job.embedding.seed,
        device=devices.choose(job.device),
    )
    require(losses, "Skip-thought learns from texts of several sentences, and there are none.")
    sentences.write_skipthought(out, vocabulary, weights)
