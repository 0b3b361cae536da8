"""The exceptions that a user is meant to read, and helpers that raise them. Any other is a bug."""

import difflib
import importlib.util
from collections.abc import Callable, Iterable


class TextrayError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class WriteFailure(TextrayError):
    """A write that failed through the fault of the storage, and not of the work being done."""


# What to do about one bad file among others.
OnFailure = Callable[[TextrayError], None]


def fail(failure: TextrayError) -> None:
    """Raise the failure. This is the `OnFailure` that stops at the first bad file."""
    raise failure


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to a misspelt word, or else lists them."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else ""


def require(condition: object, message: str) -> None:
    """Raise a `TextrayError` with this message unless the condition holds."""
    if not condition:
        raise TextrayError(message)


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Tell the user which extra to install, unless the feature's modules are all there."""
    require(
        all(map(importlib.util.find_spec, modules)),
        f"{feature} needs the {extra} extra. In textray's folder, run: pip install '.[{extra}]'",
    )
