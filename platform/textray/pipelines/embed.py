"""Texts to word vectors or a sentence encoder. It streams them, in this process."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from textray.console import say
from textray.corpus import chunks, sources
from textray.corpus.prepared import Prepared
from textray.corpus.sources import Source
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
    out: str
    method: str
    words: int
    phrases: int
    dimensions: int
    seconds: float


def embed(job: EmbedJob) -> Embedded:
    began, how, out = time.monotonic(), job.embedding, paths.locate(job.out)
    inputs, questions = _plan(job, out), Questions.read(job.probing)

    tokenizer = Vocabulary(sentences=True, dimensions=how.dimensions)
    if how.phrases:
        tokenizer = tokenizer.knowing(word2vec.phrases(map(tokenizer.terms_of, _texts(inputs))))
    with scratch(home(), out.absolute()) as folder:
        tokens = map(tokenizer.terms_of, _texts(inputs))
        vectors = word2vec.train(tokens, how, job.threads or os.cpu_count() or 1, folder)
    if how.method == "skipthought":
        _skipthought(job, inputs, tokenizer.knowing(vectors.words), vectors, out)
    else:
        files.write(out, vectors)

    return Embedded(
        **vars(questions.put_to(vectors)),
        out=job.out,
        method=how.method,
        words=len(vectors.words),
        phrases=len(set(tokenizer.known.to_pylist()).intersection(vectors.words)),
        dimensions=how.dimensions,
        seconds=round(time.monotonic() - began, 2),
    )


def probe(job: ProbeJob) -> Findings:
    questions = Questions.read(job.probing)
    return questions.put_to(
        files.read(paths.locate(job.vectors), probes.CANDIDATES, questions.words)
    )


def _plan(job: EmbedJob, out: AnyPath) -> list[Source]:
    """Held-out texts stay unseen, so that a model on these vectors can still be tested on them."""
    require(not out.is_dir(), f"--out {out} is a folder. Name a file, such as vectors.txt.")
    require(
        job.overwrite or not out.exists(), f"--out {out} exists. Name another, or pass --overwrite."
    )
    require(out.suffix.lower() not in (".xz", ".bz2"), "--out can be compressed as .gz or .zst.")
    if prepared := Prepared.named_by(job.data):
        inputs = prepared.sources("train")
    else:
        found = sources.plan(job.data, job.reading, labelled=False)
        if test := sources.hold_out(found):
            say(f"Leaving out {test[0].name}, the test set.")
        inputs = sources.without(found, test)
        more = f" and {len(inputs) - 1} more" * (len(inputs) > 1)
        say(f"Reading {inputs[0].name}{more}. Text: {' + '.join(inputs[0].text)}.")
    read = {file.location for source in inputs for file in source.table.files()}
    require(str(out.resolve()) not in read, f"--out {out} is the input. Name another file.")
    return inputs


def _texts(inputs: Sequence[Source]) -> Iterator[pa.LargeListArray]:
    for source in inputs:
        for chunk in chunks.read(source):
            yield from slices(chunk.usable["fields"])


def _skipthought(
    job: EmbedJob, inputs: Sequence[Source], vocabulary: Vocabulary, vectors: Vectors, out: AnyPath
) -> None:
    import torch

    from textray.inference import devices
    from textray.vectors import sentences

    how, by_id = job.embedding, torch.from_numpy(vectors.by_id(vocabulary))
    texts = _texts([*inputs] * (how.epochs or 1))
    weights, losses = sentences.train_skipthought(
        vocabulary, by_id, texts, how.seed, devices.choose(job.device)
    )
    require(losses, "Skip-thought learns from texts of several sentences, and there are none.")
    sentences.write_skipthought(out, vocabulary, weights)
