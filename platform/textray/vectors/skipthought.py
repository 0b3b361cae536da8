"""Skip-thought vectors (Kiros et al., 2015): a sentence's vector must spell out its neighbours."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor, nn

from textray.console import bar
from textray.errors import TextrayError
from textray.models.sentences import SkipThought
from textray.places import Place
from textray.stored import document, parse_document, read_metadata, write_file
from textray.text.ragged import Ragged
from textray.text.vocabulary import SENTENCE_END, Vocabulary

FORMAT_VERSION = 1
BATCH = 256  # sentences
SPELT = 24  # the words of a neighbour that are predicted
RATE, MAX_GRADIENT_NORM = 3e-3, 10
CUTOFFS = (256, 2048)  # of the softmax, which spends less on rarer words


class Decoders(nn.Module):
    """One GRU for the sentence before and one for the sentence after, with one output layer."""

    def __init__(self, encoder: SkipThought) -> None:
        super().__init__()
        self.encoder, size, width = encoder, len(encoder.words.weight), encoder.dimensions
        self.grus = nn.ModuleList(nn.GRU(width, width, batch_first=True) for _ in range(2))
        cutoffs = [cutoff for cutoff in CUTOFFS if cutoff < size] or [size - 1]
        self.output = nn.AdaptiveLogSoftmaxWithLoss(
            width, size, cutoffs, div_value=2 if width > 4 else 1
        )

    def forward(self, sentences: Ragged, pairs: np.ndarray) -> Tensor:
        """The loss for each word. Sentence `i` and the next are of one text, for `i` in `pairs`."""
        thoughts = self.encoder(sentences)
        states, targets = [], []
        for gru, (given, spelt) in zip(
            self.grus, [(pairs + 1, pairs), (pairs, pairs + 1)], strict=True
        ):
            neighbours = sentences.take(spelt).cut(SPELT)
            words = torch.from_numpy(neighbours.padded(SPELT)).to(thoughts.device)
            before = nn.functional.pad(words[:, :-1], (1, 0), value=SENTENCE_END)
            thought = thoughts[given]
            state = gru(self.encoder.words(before) + thought[:, None], thought[None])[0]
            states.append(state[words > 0])
            targets.append(words[words > 0])
        return self.output(torch.cat(states), torch.cat(targets)).loss


def train(
    vocabulary: Vocabulary,
    word_vectors: Tensor,
    texts: Iterable[pa.LargeListArray],
    seed: int,
    device: torch.device,
) -> tuple[dict[str, Tensor], list[float]]:
    """The encoder's weights, and each step's loss. A text of one sentence teaches it nothing."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = Decoders(SkipThought(vocabulary))
    model.encoder.words.adopt(word_vectors)
    model.encoder.words.sparse = False
    optimiser = torch.optim.Adam(model.to(device).parameters(), RATE, fused=True)

    losses, rng = [], np.random.default_rng(seed)
    with bar("Training skip-thought vectors") as progress:
        for ids in map(vocabulary, texts):
            sentences, documents = model.encoder.split(ids.take(rng.permutation(len(ids))))
            for start in range(0, len(sentences), BATCH):
                rows = np.arange(start, min(start + BATCH, len(sentences)))
                if len(pairs := np.flatnonzero(~np.isin(rows[1:], documents))):
                    (loss := model(sentences.take(rows), pairs)).backward()
                    nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
                    optimiser.step()
                    optimiser.zero_grad()
                    losses.append(loss.item())
                    progress(0, f"step {len(losses):,}, loss {np.mean(losses[-20:]):.2f}")
    return model.encoder.cpu().state_dict(), losses


def write(path: Place, vocabulary: Vocabulary, weights: dict[str, Tensor]) -> None:
    metadata = {"skipthought": document(FORMAT_VERSION, asdict(vocabulary))}
    write_file(path, safetensors.torch.save(weights, metadata))


def read_vocabulary(path: Place) -> Vocabulary:
    try:
        return Vocabulary(
            **parse_document(read_metadata(path)["skipthought"], path, FORMAT_VERSION)
        )
    except (ValueError, KeyError):
        raise TextrayError(
            f"{path} is no skip-thought encoder. Make one: textray embed DATA --method skipthought"
        ) from None
