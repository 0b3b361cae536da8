"""What a model family tells the rest of textray, and the kinds of family that there are.

No code outside `models/` asks which kind a family is. It calls these hooks.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol

import pyarrow as pa
from torch import Tensor, nn

from textray.jobs import EncoderKind
from textray.models.base import ModelSettings, Network, VocabularySpec
from textray.models.packed.frames import Kernels
from textray.text.characters import Characters
from textray.text.encoder import Encoder
from textray.text.vocabulary import Vocabulary

# The training rows from which each kind of network is worth its time in a race.
CHARACTER_RACE_ROWS = 100_000
WORD_RACE_ROWS = 1000


class TrainingTexts(Protocol):
    """What a family may have made from the training rows. `run/features.py` makes it."""

    def sample(self) -> pa.LargeListArray:
        """Return an even sample of the texts."""

    def tell_user(self, message: str) -> None:
        """Show the user a choice that was made for these texts."""

    def vocabulary(self, spec: VocabularySpec) -> Vocabulary:
        """Count the terms, and return the commonest."""

    def word_vectors(self, spec: VocabularySpec, vocabulary: Vocabulary) -> Tensor:
        """Return a vector for each id, from the spec's file or else trained on the texts."""

    def sentence_tokenizer(self, source: str) -> Encoder:
        """Return the encoder that goes with a pretrained sentence model."""

    def sentence_weights(self, spec: VocabularySpec, encoder: Encoder) -> dict[str, Tensor]:
        """Return a sentence model's weights, from the spec's source or else trained."""


@dataclass(frozen=True)
class RaceEntry:
    """How a family takes part in `auto`.

    The two costs are the microseconds that one core takes to learn from a row and from each of its
    characters. They decide what there is time for, and which of two equally good models wins.
    """

    row_cost: float
    character_cost: float
    settings: dict[str, Any] = field(default_factory=dict)  # where they are not the defaults


@dataclass(frozen=True)
class Family:
    """A family whose encoder needs no fitting. Its subclasses fit theirs to the corpus."""

    # The settings that change the encoder or the starting weights. A search makes these once for
    # each combination, before its first trial.
    feature_settings: ClassVar[tuple[str, ...]] = ()
    has_paper_recipe: ClassVar[bool] = False
    has_int8: ClassVar[bool] = False

    settings_type: type[Any]  # its own subclass of `ModelSettings`
    plain: Callable[[Any, Any, int], Network]  # builds it, from settings, encoder and classes
    space: dict[str, list[Any]]  # what `tune` searches by default
    encoder: Encoder  # before it is fitted; for a character network, the paper's
    prefers_gpu: bool = True  # true of a network; a linear model's work is hashing and counting
    race: RaceEntry | None = None  # none if `auto` leaves it out
    race_on_gpu: RaceEntry | None = None  # if that differs
    lengths: range | None = None  # that it can be built for, if its length is fixed
    fast: Callable[[Any, Kernels], nn.Module] = lambda network, _: network  # wraps it for speed

    @property
    def setting_names(self) -> set[str]:
        """The settings that it has and another family may lack."""
        return {setting.name for setting in fields(self.settings_type)}

    def fit_encoder(
        self, settings: ModelSettings, kind: EncoderKind, texts: TrainingTexts
    ) -> Encoder:
        """Return its encoder for these texts. `kind` is the user's `encoder` setting."""
        return self.encoder

    def fill_in(self, settings: Any, encoder: Encoder, rows: int, classes: int) -> Any:
        """Return the settings, with those that depend on the corpus or the encoder filled in."""
        return settings.suited_to(rows, classes)

    def starting_weights(
        self, settings: ModelSettings, encoder: Encoder, texts: TrainingTexts
    ) -> dict[str, Tensor] | None:
        """Return the tensors for its network's `adopt`, or None to start from random weights."""
        return None

    def reason_not_to_race(self, rows: int, has_words: bool) -> str | None:
        """Say why it is not worth racing on a corpus of so many training rows, if it is not."""
        return None


class CharacterFamily(Family):
    """A network that reads characters, from the paper's alphabet or a learned one."""

    @property
    def setting_names(self) -> set[str]:
        return super().setting_names | {"encoder"}

    def fit_encoder(
        self, settings: ModelSettings, kind: EncoderKind, texts: TrainingTexts
    ) -> Encoder:
        assert isinstance(self.encoder, Characters)
        sample = texts.sample()
        encoder = self.encoder.with_alphabet(kind, sample)
        if kind == "auto" and encoder.alphabet != self.encoder.alphabet:
            texts.tell_user(
                "The paper's alphabet does not cover this text, so the model gets an alphabet of "
                f"{len(encoder.alphabet.symbols):,} characters learned from it."
            )
        if self.lengths:
            return encoder.with_fitted_length(sample, self.lengths)
        return encoder

    def reason_not_to_race(self, rows: int, has_words: bool) -> str | None:
        if has_words and rows < CHARACTER_RACE_ROWS:
            return f"character networks seldom win below {CHARACTER_RACE_ROWS:,} rows"
        return None


class PackedFamily(CharacterFamily):
    """Char-CNN and VDCNN, which have a fixed length and run without their padding."""

    has_paper_recipe = True
    has_int8 = True


class WordFamily(Family):
    """A model that reads the terms of a vocabulary, and may start from word vectors."""

    feature_settings = (
        "vocabulary",
        "min_count",
        "ngrams",
        "dimensions",
        "vectors",
        "sentences",
        "channels",
    )

    def fit_encoder(
        self, settings: ModelSettings, kind: EncoderKind, texts: TrainingTexts
    ) -> Encoder:
        return replace(texts.vocabulary(_spec_of(settings)), length=self.encoder.length)

    def fill_in(self, settings: Any, encoder: Encoder, rows: int, classes: int) -> Any:
        settings = super().fill_in(settings, encoder, rows, classes)
        if isinstance(encoder, Vocabulary) and "dimensions" in self.setting_names:
            # A file of vectors brings its own width, whatever the setting says.
            return replace(settings, dimensions=encoder.dimensions)
        return settings

    def starting_weights(
        self, settings: ModelSettings, encoder: Encoder, texts: TrainingTexts
    ) -> dict[str, Tensor] | None:
        spec = _spec_of(settings)
        if not spec.vectors:
            return None
        assert isinstance(encoder, Vocabulary)
        return {"vectors": texts.word_vectors(spec, encoder)}

    def reason_not_to_race(self, rows: int, has_words: bool) -> str | None:
        if not has_words:
            return "the tokenizer finds no words in this script"
        if self.prefers_gpu and rows < WORD_RACE_ROWS:
            return f"word networks add little below {WORD_RACE_ROWS:,} rows"
        return None


class SentenceFamily(WordFamily):
    """A model that reads sentence vectors, from a pretrained encoder or a new skip-thought one."""

    def fit_encoder(
        self, settings: ModelSettings, kind: EncoderKind, texts: TrainingTexts
    ) -> Encoder:
        source = _spec_of(settings).source
        if source:
            return replace(texts.sentence_tokenizer(source), length=self.encoder.length)
        return super().fit_encoder(settings, kind, texts)

    def starting_weights(
        self, settings: ModelSettings, encoder: Encoder, texts: TrainingTexts
    ) -> dict[str, Tensor] | None:
        return texts.sentence_weights(_spec_of(settings), encoder)


def _spec_of(settings: ModelSettings) -> VocabularySpec:
    assert settings.vocabulary_spec, "A word family's settings must describe its vocabulary."
    return settings.vocabulary_spec
