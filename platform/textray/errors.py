"""The one exception that a user is meant to read."""

import difflib
from collections.abc import Iterable


class TextrayError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or else lists them."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else ""


def require(condition: object, message: str) -> None:
    if not condition:
        raise TextrayError(message)
