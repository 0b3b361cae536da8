"""The one exception that a user is meant to read."""

import difflib
import importlib.util
from collections.abc import Callable, Iterable


class TextrayError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix."""


class WriteFailure(TextrayError):
    """The storage is at fault, and not what was being done."""


# What to do about one bad file among others.
OnFailure = Callable[[TextrayError], None]


def fail(failure: TextrayError) -> None:
    raise failure


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or else lists them."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else ""


def require(condition: object, message: str) -> None:
    if not condition:
        raise TextrayError(message)


def require_extra(extra: str, feature: str, *modules: str) -> None:
    require(
        all(map(importlib.util.find_spec, modules)),
        f"{feature} needs the {extra} extra. In textray's folder, run: pip install '.[{extra}]'",
    )
