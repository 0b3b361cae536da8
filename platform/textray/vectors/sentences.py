"""Skip-thought vectors (Kiros et al., 2015): a sentence's vector must spell out its neighbours.

A pretrained sentence encoder, from a folder or the Hugging Face hub. None of its code is run.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor, nn

from textray.console import bar
from textray.errors import TextrayError, require
from textray.models.doccnn import SkipThought
from textray.storage.paths import AnyPath, document, parse_document, read_metadata, write_file
from textray.text import transformer_tokenizer
from textray.text.ragged import Ragged
from textray.text.transformer_tokenizer import TransformerTokenizer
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


def train_skipthought(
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


def write_skipthought(path: AnyPath, vocabulary: Vocabulary, weights: dict[str, Tensor]) -> None:
    metadata = {"skipthought": document(FORMAT_VERSION, asdict(vocabulary))}
    write_file(path, safetensors.torch.save(weights, metadata))


def read_skipthought_vocabulary(path: AnyPath) -> Vocabulary:
    try:
        return Vocabulary(
            **parse_document(read_metadata(path)["skipthought"], path, FORMAT_VERSION)
        )
    except (ValueError, KeyError):
        raise TextrayError(
            f"{path} is no skip-thought encoder. Make one: textray embed DATA --method skipthought"
        ) from None


FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


def read_transformer_tokenizer(name: str) -> TransformerTokenizer:
    config, tokenizer = _load("AutoConfig", name), _load("AutoTokenizer", name)
    require(
        not config.is_encoder_decoder and hasattr(tokenizer, "backend_tokenizer"),
        f"{name} is no sentence encoder. Try sentence-transformers/all-MiniLM-L6-v2.",
    )
    settings = json.loads(config.to_json_string(use_diff=False))
    return TransformerTokenizer(
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        transformer={key: value for key, value in settings.items() if key[0] != "_"},
        unknown_piece=tokenizer.unk_token_id or 0,
    )


def read_transformer_weights(name: str) -> dict[str, Tensor]:
    weights = _load("AutoModel", name, use_safetensors=True).state_dict()
    return {
        f"model.{key}": w.contiguous()
        for key, w in weights.items()
        if not key.startswith("pooler.")
    }


def _load(kind: str, name: str, **options: Any) -> Any:
    """From a folder, as transformers would ask the hub to convert a model with no safetensors."""
    transformer_tokenizer.check_installed()
    import transformers
    from huggingface_hub import snapshot_download

    folder = Path(name).expanduser()
    require(  # a mistyped path is not sent to the hub
        folder.is_dir() or (name.count("/") == 1 and not folder.parent.exists()),
        f"sentences={name} is no file or folder. A name on the hub is OWNER/MODEL.",
    )
    try:
        source = str(folder) if folder.is_dir() else snapshot_download(name, allow_patterns=FILES)
        return getattr(transformers, kind).from_pretrained(
            source, trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        raise TextrayError(
            f"sentences={name} is neither a skip-thought file nor a transformer that loads: "
            f"{str(error).splitlines()[0]}"
        ) from error
