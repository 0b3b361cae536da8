"""The encoder of a pretrained transformer: each sentence in the pieces of its own tokenizer."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textray.errors import require_extra
from textray.text import words
from textray.text.encoder import Encoder, first_ids
from textray.text.ragged import Ragged, offsets_of

LIBRARIES = ("tokenizers", "transformers")
LONGEST_SENTENCE = 128  # pieces


def check_installed() -> None:
    """Refuse to go on without the pretrained extra."""
    require_extra("pretrained", "A pretrained sentence encoder", *LIBRARIES)


@dataclass(frozen=True, kw_only=True)
class TransformerTokenizer(Encoder):
    """Encodes each sentence with a Hugging Face tokenizer, and marks where it ends."""

    kind: str = "pieces"
    tokenizer: str  # its JSON
    transformer: dict[str, Any]  # the config of the network that reads these ids
    unknown_piece: int

    def __post_init__(self) -> None:
        check_installed()

    def __call__(self, fields: pa.LargeListArray) -> Ragged:
        return first_ids(self._encode, fields, self.length)

    def _encode(self, fields: pa.LargeListArray) -> Ragged:
        sentences = words.sentences(fields)
        rows = [each.ids for each in self._tokenizer.encode_batch(sentences.values.to_pylist())]
        lengths = np.fromiter(map(len, rows), int)
        ids = Ragged(np.fromiter(chain.from_iterable(rows), np.int32), offsets_of(lengths))
        return ids.joined(sentences.offsets.to_numpy(), self.sentence_end)

    @property
    def sentence_end(self) -> int:
        """The id that follows each sentence, which is the first after the tokenizer's own."""
        return self.transformer["vocab_size"]

    @property
    def size(self) -> int:
        return self.sentence_end + 1

    @property
    def unknown(self) -> int:
        return self.unknown_piece

    @property
    def libraries(self) -> tuple[str, ...]:
        return LIBRARIES

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(self.tokenizer)
        tokenizer.no_padding()
        tokenizer.enable_truncation(LONGEST_SENTENCE)
        return tokenizer
