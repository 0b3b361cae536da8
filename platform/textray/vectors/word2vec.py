"""word2vec (Mikolov et al., 2013) by gensim, which streams the tokens from a file on disk."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textray.console import bar
from textray.errors import require
from textray.jobs import Embedding
from textray.storage.paths import atomically
from textray.text import vocabulary, words
from textray.vectors.files import Vectors

# By default there are as many epochs as it takes to see so many words, within these limits.
TARGET_WORDS = 10**7
LEAST_EPOCHS = 5
MOST_EPOCHS = 20

MIN_PHRASE_COUNT = 5
MIN_PHRASE_NPMI = 0.5


def train(
    texts: Iterable[pa.LargeListArray], settings: Embedding, threads: int, folder: Path
) -> Vectors:
    """Train word vectors on batches of tokens, which are first written to a file in `folder`.

    Only on one thread does a seed always give the same vectors.
    """
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec

    corpus = folder / "tokens.txt"
    sizes: list[int] = []  # of the batches, in tokens
    with atomically(corpus, durable=False) as stream:
        counted = vocabulary.total_counts(_write_and_count(texts, stream, on_batch=sizes.append))
    known = vocabulary.commonest_terms(counted, settings.most_words, settings.min_count).to_pydict()
    require(
        len(known["term"]) > 1,
        f"Too few words occur {settings.min_count} times for vectors. "
        "Add text, or lower min_count.",
    )
    total = sum(known["count"])
    epochs = settings.epochs or min(max(round(TARGET_WORDS / total), LEAST_EPOCHS), MOST_EPOCHS)
    model = Word2Vec(
        vector_size=settings.dimensions,
        window=settings.window,
        min_count=1,
        sg=settings.method != "cbow",
        alpha=0.05 if settings.method == "cbow" else 0.025,  # the original's
        seed=settings.seed,
        workers=threads,
    )
    model.build_vocab_from_freq(dict(zip(known["term"], known["count"], strict=True)))
    with bar("Training word vectors", epochs) as progress:

        class Reporter(CallbackAny2Vec):  # type: ignore[misc]
            done = 0

            def on_epoch_end(self, model: Any) -> None:
                self.done += 1
                progress(self.done, f"epoch {self.done}/{epochs}")

        # gensim ends an epoch after `total_words` tokens, and counts the unknown ones too.
        model.train(
            corpus_file=str(corpus), total_words=sum(sizes), epochs=epochs, callbacks=[Reporter()]
        )
    return Vectors(model.wv.index_to_key, model.wv.vectors)


def find_phrases(texts: Iterable[pa.LargeListArray]) -> list[str]:
    """Return the pairs of words that stand together far more often than chance would put them.

    The measure is normalised pointwise mutual information: 0 for chance, and 1 for always.
    """
    counted = vocabulary.total_counts(
        vocabulary.count_terms(words.ngrams(batch, 2).values) for batch in texts
    )
    single = counted.filter(~pc.match_substring(pc.field("term"), " "))
    is_pair = pc.match_substring_regex(pc.field("term"), f"^{words.WORD} {words.WORD}$")
    pairs = counted.filter(is_pair & (pc.field("count") >= MIN_PHRASE_COUNT))

    total = single["count"].to_numpy().sum()
    together = pairs["count"].to_numpy()
    parts = pc.list_flatten(pc.split_pattern(pairs["term"], " "))
    apart = single["count"].take(pc.index_in(parts, single["term"])).to_numpy().reshape(-1, 2)
    npmi = np.log(together / total / (apart / total).prod(axis=1)) / np.log(total / together)
    found = pairs["term"].filter(npmi >= MIN_PHRASE_NPMI)
    return pc.replace_substring(found, " ", words.GLUE).to_pylist()


def _write_and_count(
    texts: Iterable[pa.LargeListArray], stream: BinaryIO, on_batch: Callable[[int], None]
) -> Iterator[pa.Table]:
    """Write each text as a line, and yield each batch's word counts. `on_batch` gets its size."""
    for batch in texts:
        lines = pc.binary_join(batch, pa.scalar(" ", pa.large_string())).to_pylist()
        stream.write("".join(f"{line}\n" for line in lines).encode())
        on_batch(len(batch.values))
        yield vocabulary.count_terms(batch.values)
