"""A pretrained sentence encoder, from a folder or the Hugging Face hub. None of its code is run."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from textray.errors import TextrayError, require
from textray.text import pieces
from textray.text.pieces import Pieces

FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]


def read_encoder(name: str) -> Pieces:
    config, tokenizer = _load("AutoConfig", name), _load("AutoTokenizer", name)
    require(
        not config.is_encoder_decoder and hasattr(tokenizer, "backend_tokenizer"),
        f"{name} is no sentence encoder. Try sentence-transformers/all-MiniLM-L6-v2.",
    )
    settings = json.loads(config.to_json_string(use_diff=False))
    return Pieces(
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        transformer={key: value for key, value in settings.items() if key[0] != "_"},
        unknown_piece=tokenizer.unk_token_id or 0,
    )


def read_weights(name: str) -> dict[str, Tensor]:
    weights = _load("AutoModel", name, use_safetensors=True).state_dict()
    return {
        f"model.{key}": w.contiguous()
        for key, w in weights.items()
        if not key.startswith("pooler.")
    }


def _load(kind: str, name: str, **options: Any) -> Any:
    """From a folder, as transformers would ask the hub to convert a model with no safetensors."""
    pieces.check_installed()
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
