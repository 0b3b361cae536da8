"""Sentence encoders: skip-thought vectors that are trained here, or a pretrained transformer.

Skip-thought (Kiros et al., 2015) trains a sentence's vector to predict its neighbours' words.
A transformer comes from a folder or the Hugging Face hub, and none of its code is run.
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
from textray.inference import checksums
from textray.models.doccnn import SkipThought
from textray.storage.paths import AnyPath, document, parse_document, read_metadata, write_file
from textray.text import transformer_tokenizer
from textray.text.ragged import Ragged
from textray.text.transformer_tokenizer import TransformerTokenizer
from textray.text.vocabulary import SENTENCE_END, Vocabulary

FORMAT_VERSION = 2
BATCH = 256  # sentences
PREDICTED_WORDS = 24  # of each neighbour
LEARNING_RATE = 3e-3
MAX_GRADIENT_NORM = 10
CUTOFFS = (256, 2048)  # of the softmax, which spends less on rarer words
HUB_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]  # all that is downloaded


class Decoders(nn.Module):
    """A skip-thought encoder with the two decoders that train it.

    One GRU predicts the sentence before and one the sentence after. They share an output layer.
    """

    def __init__(self, encoder: SkipThought) -> None:
        super().__init__()
        self.encoder = encoder
        size = len(encoder.words.weight)
        width = encoder.dimensions
        self.grus = nn.ModuleList(nn.GRU(width, width, batch_first=True) for _ in range(2))
        cutoffs = [cutoff for cutoff in CUTOFFS if cutoff < size] or [size - 1]
        self.output = nn.AdaptiveLogSoftmaxWithLoss(
            width, size, cutoffs, div_value=2 if width > 4 else 1
        )

    def forward(self, sentences: Ragged, pairs: np.ndarray) -> Tensor:
        """Return the mean loss of a word. For `i` in `pairs`, sentence `i + 1` follows `i`."""
        thoughts = self.encoder(sentences)  # [sentences, dimensions]
        directions = [(pairs + 1, pairs), (pairs, pairs + 1)]  # backwards, and forwards
        states = []
        targets = []
        for gru, (given, predicted) in zip(self.grus, directions, strict=True):
            neighbours = sentences.take(predicted).cut(PREDICTED_WORDS)
            words = torch.from_numpy(neighbours.padded(PREDICTED_WORDS)).to(thoughts.device)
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
    """Train a skip-thought encoder, and return its weights and each step's loss.

    A text of one sentence teaches it nothing.
    """
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        model = Decoders(SkipThought(vocabulary))
    model.encoder.words.adopt(word_vectors)
    model.encoder.words.sparse = False
    optimiser = torch.optim.Adam(model.to(device).parameters(), LEARNING_RATE, fused=True)

    rng = np.random.default_rng(seed)
    losses = []
    with bar("Training skip-thought vectors") as progress:
        for ids in map(vocabulary, texts):
            sentences, text_starts = model.encoder.split(ids.take(rng.permutation(len(ids))))
            for start in range(0, len(sentences), BATCH):
                rows = np.arange(start, min(start + BATCH, len(sentences)))
                pairs = np.flatnonzero(~np.isin(rows[1:], text_starts))
                if len(pairs) == 0:
                    continue
                loss = model(sentences.take(rows), pairs)
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
                optimiser.step()
                optimiser.zero_grad()
                losses.append(loss.item())
                progress(0, f"step {len(losses):,}, loss {np.mean(losses[-20:]):.2f}")
    return model.encoder.cpu().state_dict(), losses


def write_skipthought(path: AnyPath, vocabulary: Vocabulary, weights: dict[str, Tensor]) -> None:
    """Write an encoder as one safetensors file, with its vocabulary in the metadata."""
    metadata = {"skipthought": document(FORMAT_VERSION, asdict(vocabulary))}
    write_file(path, checksums.save_tensors(safetensors.torch.save, weights, metadata))


def read_skipthought_weights(path: AnyPath) -> dict[str, Tensor]:
    """Read a skip-thought file's weights, or refuse it as damaged."""
    way_out = "Make it again: textray embed DATA --method skipthought --overwrite"
    return safetensors.torch.load(checksums.read_tensors(path, way_out))


def read_skipthought_vocabulary(path: AnyPath) -> Vocabulary:
    """Read a skip-thought file's vocabulary, without its weights."""
    try:
        stored = read_metadata(path)["skipthought"]
        return Vocabulary.from_json(parse_document(stored, path, FORMAT_VERSION))
    except (ValueError, KeyError):
        raise TextrayError(
            f"{path} is no skip-thought encoder. Make one: textray embed DATA --method skipthought"
        ) from None


def read_transformer_tokenizer(name: str) -> TransformerTokenizer:
    """Read a pretrained transformer's tokenizer and config, from a folder or the hub."""
    config = _load_pretrained("AutoConfig", name)
    tokenizer = _load_pretrained("AutoTokenizer", name)
    require(
        not config.is_encoder_decoder and hasattr(tokenizer, "backend_tokenizer"),
        f"{name} is no sentence encoder. Try sentence-transformers/all-MiniLM-L6-v2.",
    )
    settings = json.loads(config.to_json_string(use_diff=False))
    return TransformerTokenizer(
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        transformer={key: value for key, value in settings.items() if not key.startswith("_")},
        unknown_piece=tokenizer.unk_token_id or 0,
    )


def read_transformer_weights(name: str) -> dict[str, Tensor]:
    """Read a pretrained transformer's weights, without its pooler, as `doccnn` names them."""
    weights = _load_pretrained("AutoModel", name, use_safetensors=True).state_dict()
    return {
        f"model.{key}": w.contiguous()
        for key, w in weights.items()
        if not key.startswith("pooler.")
    }


def _load_pretrained(kind: str, name: str, **options: Any) -> Any:
    """Call `from_pretrained` of one of transformers' classes, always on a local folder.

    Given a name, transformers would ask the hub to convert a model that has no safetensors.
    """
    transformer_tokenizer.check_installed()
    import transformers
    from huggingface_hub import snapshot_download

    folder = Path(name).expanduser()
    require(  # a mistyped path is not sent to the hub
        folder.is_dir() or (name.count("/") == 1 and not folder.parent.exists()),
        f"sentences={name} is no file or folder. A name on the hub is OWNER/MODEL.",
    )
    try:
        source = (
            str(folder) if folder.is_dir() else snapshot_download(name, allow_patterns=HUB_FILES)
        )
        return getattr(transformers, kind).from_pretrained(
            source, trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        raise TextrayError(
            f"sentences={name} is neither a skip-thought file nor a transformer that loads: "
            f"{str(error).splitlines()[0]}"
        ) from error
