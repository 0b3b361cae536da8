"""The edge: loose options from flags, job files and Python calls become a typed job.

A job is made of sections, but users give its settings flat, by their short names.
"""

import os
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from textray.errors import TextrayError, require, suggest
from textray.jobs import EvaluateJob, InspectJob, PredictJob, PrepareJob, ScoreJob, TrainJob

J = TypeVar("J")

JOBS: dict[str, type] = {
    "inspect": InspectJob,
    "prepare": PrepareJob,
    "train": TrainJob,
    "evaluate": EvaluateJob,
    "score": ScoreJob,
    "predict": PredictJob,
}
MAX_LENGTH = 16_384


def parse(kind: type[J], options: Mapping[str, Any]) -> J:
    options = flatten(options)
    hints = get_type_hints(kind)
    if kind is TrainJob:
        hints["shape"] = _shape(options)

    sections = {name: hint for name, hint in hints.items() if is_dataclass(hint)}
    known = [name for name in hints if name not in (*sections, "given")]
    known += [field.name for section in sections.values() for field in fields(section)]
    for key in options:
        require(key in known, f"There is no setting {key!r}. {suggest(key, known)}")

    ready = {name: _record(section, options, {}) for name, section in sections.items()}
    if kind is TrainJob:
        ready["given"] = frozenset(options)
    return _record(kind, options, ready)


def flatten(options: Mapping[str, Any]) -> dict[str, Any]:
    """Lift the keys under `set` to the top, and drop those that were left unset."""
    nested = options.get("set") or {}
    require(isinstance(nested, Mapping), "set takes a mapping, such as {depth: 17}.")
    given = [(key, value) for key, value in (*options.items(), *nested.items()) if key != "set"]
    return {_identifier(str(key)): value for key, value in given if value is not None}


def _identifier(key: str) -> str:
    return key.replace("-", "_") + "_" * (key == "from")


def assignments(pairs: list[str]) -> dict[str, Any]:
    """`--set KEY=VALUE`. A value stays text for its setting's type to read, unless it is nested."""
    settings = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        require(equals, f"--set takes KEY=VALUE, such as depth=17, not {pair!r}.")
        settings[key] = _yaml(value, f"--set {key}") if value.startswith(("{", "[")) else value
    return settings


def read_job_file(path: Path) -> tuple[str, dict[str, Any]]:
    """The command that a job file names, and its options."""
    require(path.exists() and not path.is_dir(), f"No such job file: {path}")
    content = _yaml(path.read_bytes(), str(path))
    require(
        isinstance(content, dict) and "command" in content,
        f"{path} names no command. Write it like this: {{command: train, data: [reviews.csv]}}",
    )
    command = str(content.pop("command"))
    require(command in JOBS, f"{path}: there is no command {command!r}. {suggest(command, JOBS)}")
    return command, flatten(content)


def _yaml(text: str | bytes, where: str) -> Any:
    """Scalars stay text, so that a label `no` or a name `007` is not taken for something else."""
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise TextrayError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _shape(options: Mapping[str, Any]) -> type:
    from textray import models  # only training needs torch here

    name = str(options.get("model", TrainJob.model))
    family = models.family(name)
    own = {field.name for field in fields(family.shape)}
    for other, rival in models.FAMILIES.items():
        for key in {field.name for field in fields(rival.shape)} & options.keys() - own:
            raise TextrayError(f"{key} is a setting of {other}, not {name}. Use --model {other}.")
    if "length" in options:
        require(
            family.lengths[0] <= _value("length", int, options["length"]) <= MAX_LENGTH,
            f"length must be from {family.lengths[0]} to {MAX_LENGTH:,} for {name}.",
        )
    return family.shape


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

    if get_origin(hint) is tuple and get_args(hint)[0] is str:  # one name stands for a list of one
        value = [plain(v) for v in (value if isinstance(value, list | tuple) else [value])]
    try:
        adapter = TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True))
        return adapter.validate_python(plain(value))
    except ValidationError as error:
        wanted = ", or ".join(e["msg"].removeprefix("Input should be ") for e in error.errors())
        raise TextrayError(f"{name} cannot be {repr(value)[:80]}: it should be {wanted}.") from None
