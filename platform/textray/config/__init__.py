"""The edge: loose options from flags, job files and Python calls become a typed job.

Options as people write them, brought to one flat mapping. The values are not typed yet.

Flat options to a frozen record, with each value checked against its type.

A job is made of sections, but users give its settings flat, by their short names.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from textray.errors import TextrayError, require, suggest
from textray.jobs import (
    AUTO,
    EmbedJob,
    EvaluateJob,
    ExportJob,
    InspectJob,
    PredictJob,
    PrepareJob,
    ProbeJob,
    ScoreJob,
    TrainJob,
    TuneJob,
)
from textray.storage import paths

J = TypeVar("J")


JOBS: dict[str, type] = {
    "inspect": InspectJob,
    "prepare": PrepareJob,
    "train": TrainJob,
    "tune": TuneJob,
    "evaluate": EvaluateJob,
    "score": ScoreJob,
    "predict": PredictJob,
    "export": ExportJob,
    "embed": EmbedJob,
    "probe": ProbeJob,
}


def parse(kind: type[J], options: Mapping[str, Any]) -> J:
    if kind is TuneJob:
        from textray.config import search

        return cast(J, search.parse(flatten(options)))
    return parse_record(kind, flatten(options))


def read_job_file(name: str) -> tuple[str, dict[str, Any]]:
    """The command that a job file names, and its options."""
    path = paths.locate(name)
    require(path.exists() and not path.is_dir(), f"No such job file: {path}")
    content = read_yaml(path.read_bytes(), str(path))
    require(
        isinstance(content, dict) and "command" in content,
        f"{path} names no command. Write it like this: {{command: train, data: [reviews.csv]}}",
    )
    command = str(content.pop("command"))
    require(command in JOBS, f"{path}: there is no command {command!r}. {suggest(command, JOBS)}")
    return command, flatten(content)


SPACE_FORM = "--space takes KEY=A,B,C or KEY=LOW..HIGH, such as depth=9,17"


def flatten(options: Mapping[str, Any]) -> dict[str, Any]:
    """Lift the keys under `set` to the top, and drop those that were left unset."""
    nested = options.get("set") or {}
    require(isinstance(nested, Mapping), "set takes a mapping, such as {depth: 17}.")
    given = [(key, value) for key, value in (*options.items(), *nested.items()) if key != "set"]
    flat = {_identifier(str(key)): value for key, value in given if value is not None}
    if "space" in flat:
        flat["space"] = _space(flat["space"])
    return flat


def assignments(pairs: list[str]) -> dict[str, Any]:
    """`--set KEY=VALUE`. A value stays text for its setting's type to read, unless it is nested."""
    settings = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        require(equals, f"--set takes KEY=VALUE, such as depth=17, not {pair!r}.")
        settings[key] = read_yaml(value, f"--set {key}") if value.startswith(("{", "[")) else value
    return settings


def read_yaml(text: str | bytes, where: str) -> Any:
    """Scalars stay text, so that a label `no` or a name `007` is not taken for something else."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise TextrayError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _identifier(key: str) -> str:
    return key.replace("-", "_") + "_" * (key == "from")


def _space(written: Any) -> dict[str, list[Any]]:
    """From a mapping or from `KEY=A,B` flags. A range is still one text, alone in its list."""
    pairs = written.items() if isinstance(written, Mapping) else map(_axis, _listed(written))
    space: dict[str, list[Any]] = {}
    for key, values in pairs:
        require((key := _identifier(str(key))) not in space, f"--space names {key} twice.")
        if isinstance(values, str):
            values = read_yaml(values if values[:1] == "[" else f"[{values}]", f"--space {key}")
        space[key] = [None if v in ("none", "None") else v for v in _listed(values)]
        require(space[key], f"{SPACE_FORM}. {key} has no values.")
    return space


def _axis(flag: Any) -> tuple[str, str]:
    key, equals, values = map(str.strip, str(flag).partition("="))
    require(equals, f"{SPACE_FORM}, not {flag!r}.")
    return key, values


def _listed(value: Any) -> list[Any]:
    several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if several else [value]


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def parse_record(kind: type[J], options: Mapping[str, Any]) -> J:
    sections, known = _sections(kind), setting_names(kind)
    if kind is TrainJob:
        sections["model_settings"] = _model_settings_type(options)
    check_keys(options, known + family_keys() if kind is TrainJob else known)

    ready = {name: _record(section, options, {}) for name, section in sections.items()}
    if kind is TrainJob:
        ready["given"] = frozenset(options)
    return _record(kind, options, ready)


def setting_names(kind: Any) -> list[str]:
    """The settings of a record and of its sections. A network's own are not among them."""
    sections = _sections(kind)
    own = [
        field.name
        for field in fields(kind)
        if field.name not in (*sections, "model_settings", "given")
    ]
    return own + [key for section in sections.values() for key in setting_names(section)]


def check_keys(given: Iterable[str], known: Sequence[str]) -> None:
    for key in given:
        require(key in known, f"There is no setting {key!r}. {suggest(key, known)}")


def _sections(kind: type) -> dict[str, Any]:
    return {name: hint for name, hint in get_type_hints(kind).items() if is_dataclass(hint)}


def family_keys() -> list[str]:
    from textray import models

    return sorted({key for family in models.FAMILIES.values() for key in family.setting_names})


def _model_settings_type(options: Mapping[str, Any]) -> type:
    from textray import models  # only training needs torch here
    from textray.text.encoder import MAX_LENGTH

    name = str(options.get("model", AUTO))
    family = None if name == AUTO else models.family(name)
    for key in sorted(options.keys() - (family.setting_names if family else set())):
        if others := [
            other for other, rival in models.FAMILIES.items() if key in rival.setting_names
        ]:
            raise TextrayError(
                f"{key} is a setting of {', '.join(others)}, not {name}. Use --model {others[0]}."
            )
    if not family:
        if "from_" not in options:  # or the family is that model's
            _check_raceable(options)
        return models.base.ModelSettings
    if "length" in options:
        shortest = family.lengths[0] if family.lengths else 1
        require(
            shortest <= _value("length", int, options["length"]) <= MAX_LENGTH,
            f"length must be from {shortest} to {MAX_LENGTH:,} for {name}.",
        )
    return family.settings_type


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
