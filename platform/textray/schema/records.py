"""Flat options to a frozen record, with each value checked against its type.

A job is made of sections, but users give its settings flat, by their short names.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from textray.errors import TextrayError, require, suggest
from textray.jobs import AUTO, TrainJob

J = TypeVar("J")


def parse(kind: type[J], options: Mapping[str, Any]) -> J:
    sections, known = _sections(kind), keys(kind)
    if kind is TrainJob:
        sections["shape"] = _shape(options)
    check_keys(options, known + family_keys() if kind is TrainJob else known)

    ready = {name: _record(section, options, {}) for name, section in sections.items()}
    if kind is TrainJob:
        ready["given"] = frozenset(options)
    return _record(kind, options, ready)


def keys(kind: Any) -> list[str]:
    """The settings of a record and of its sections. A network's own are not among them."""
    sections = _sections(kind)
    own = [field.name for field in fields(kind) if field.name not in (*sections, "shape", "given")]
    return own + [key for section in sections.values() for key in keys(section)]


def check_keys(given: Iterable[str], known: Sequence[str]) -> None:
    for key in given:
        require(key in known, f"There is no setting {key!r}. {suggest(key, known)}")


def _sections(kind: type) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(kind).items() if is_dataclass(hint)}


def family_keys() -> list[str]:
    from textray import models

    return sorted({key for family in models.FAMILIES.values() for key in family.settings})


def _shape(options: Mapping[str, Any]) -> type:
    from textray import models  # only training needs torch here
    from textray.text.encoder import MAX_LENGTH

    name = str(options.get("model", AUTO))
    family = None if name == AUTO else models.family(name)
    for key in sorted(options.keys() - (family.settings if family else set())):
        if others := [other for other, rival in models.FAMILIES.items() if key in rival.settings]:
            raise TextrayError(
                f"{key} is a setting of {', '.join(others)}, not {name}. Use --model {others[0]}."
            )
    if not family:
        if "from_" not in options:  # or the family is that model's
            _check_raceable(options)
        return models.base.Shape
    if "length" in options:
        shortest = family.lengths[0] if family.lengths else 1
        require(
            shortest <= _value("length", int, options["length"]) <= MAX_LENGTH,
            f"length must be from {shortest} to {MAX_LENGTH:,} for {name}.",
        )
    return family.shape


def _check_raceable(options: Mapping[str, Any]) -> None:
    require(
        options.get("recipe") != "paper",
        "recipe=paper is a setting of vdcnn and charcnn, not auto. Use --model vdcnn.",
    )
    require(
        "length" not in options,
        "length counts characters in one family and words in another. Name one: --model vdcnn.",
    )


def _record(kind: Any, options: Mapping[str, Any], sections: dict[str, Any]) -> Any:
    hints, values = get_type_hints(kind), dict(sections)
    for field in fields(kind):
        name, required = field.name, field.default is field.default_factory is MISSING
        if name in options:
            values[name] = _value(name, hints[name], options[name])
        require(not required or values.get(name) not in (None, ()), f"The job needs {name!r}.")
    return kind(**values)


def _value(name: str, hint: Any, value: Any) -> Any:
    def plain(item: Any) -> Any:
        return os.fspath(item) if isinstance(item, os.PathLike) else item

    if name == "budget":
        value = _seconds(str(value))
    if get_origin(hint) is tuple and get_args(hint)[0] is str:  # one name stands for a list of one
        value = [plain(v) for v in (value if isinstance(value, list | tuple) else [value])]
    try:
        adapter = TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True))
        return adapter.validate_python(plain(value))
    except ValidationError as error:
        wanted = ", or ".join(e["msg"].removeprefix("Input should be ") for e in error.errors())
        raise TextrayError(f"{name} cannot be {repr(value)[:80]}: it should be {wanted}.") from None


def _seconds(budget: str) -> float:
    import pandas as pd

    if "," not in budget:  # pandas would read 1,5h as 15 hours
        with suppress(ValueError, OverflowError):
            unit = "s" * budget.replace(".", "").isdigit()
            return pd.Timedelta(budget + unit).total_seconds()
    raise TextrayError(f"budget cannot be {budget!r}: write 90s, 10m or 1h30m.")
