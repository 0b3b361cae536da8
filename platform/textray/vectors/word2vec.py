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

LEAST_EPOCHS, MOST_EPOCHS, EFFORT = 5, 20, 10**7  # unasked, the epochs come to so many words
PHRASE_COUNT, PHRASE_NPMI = 5, 0.5


def train(
    texts: Iterable[pa.LargeListArray], how: Embedding, threads: int, folder: Path
) -> Vectors:
    """From batches of tokens. Only on one thread does a seed always give the same vectors."""
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec

    sizes: list[int] = []
    with atomically(corpus := folder / "tokens.txt", durable=False) as stream:
        counted = vocabulary.total_counts(_written(texts, stream, sizes.append))
    known = vocabulary.commonest_terms(counted, how.most_words, how.min_count).to_pydict()
    require(
        len(known["term"]) > 1,
        f"Too few words occur {how.min_count} times for vectors. Add text, or lower min_count.",
    )
    total = sum(known["count"])
    epochs = how.epochs or min(max(round(EFFORT / total), LEAST_EPOCHS), MOST_EPOCHS)
    model = Word2Vec(
        vector_size=how.dimensions,
        window=how.window,
        min_count=1,
        sg=how.method != "cbow",
        alpha=0.05 if how.method == "cbow" else 0.025,  # the original's
        seed=how.seed,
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


def phrases(texts: Iterable[pa.LargeListArray]) -> list[str]:
    """The pairs of words that stand together far more often than chance would put them.

    The measure is normalised pointwise mutual information: 0 for chance, and 1 for always.
    """
    counted = vocabulary.total_counts(
        vocabulary.count_terms(words.ngrams(batch, 2).values) for batch in texts
    )
    single = counted.filter(~pc.match_substring(pc.field("term"), " "))
    is_pair = pc.match_substring_regex(pc.field("term"), f"^{words.WORD} {words.WORD}$")
    pairs = counted.filter(is_pair & (pc.field("count") >= PHRASE_COUNT))

    total, together = single["count"].to_numpy().sum(), pairs["count"].to_numpy()
    parts = pc.list_flatten(pc.split_pattern(pairs["term"], " "))
    apart = single["count"].take(pc.index_in(parts, single["term"])).to_numpy().reshape(-1, 2)
    npmi = np.log(together / total / (apart / total).prod(axis=1)) / np.log(total / together)
    return pc.replace_substring(
        pairs["term"].filter(npmi >= PHRASE_NPMI), " ", words.GLUE
    ).to_pylist()


def _written(
    texts: Iterable[pa.LargeListArray], stream: BinaryIO, tally: Callable[[int], None]
) -> Iterator[pa.Table]:
    for batch in texts:
        lines = pc.binary_join(batch, pa.scalar(" ", pa.large_string())).to_pylist()
        stream.write("".join(f"{line}\n" for line in lines).encode())
        tally(len(batch.values))
        yield vocabulary.count_terms(batch.values)
