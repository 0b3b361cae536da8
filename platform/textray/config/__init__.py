"""Turning loose options, from flags, job files and Python calls, into a typed job.

A job is made of sections, but users give its settings flat, by their short names. So `flatten`
first brings the options to one flat mapping, whose values are not typed yet. `parse` then fills the
job's frozen records from that, and checks each value against its field's type.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, cast, get_args, get_origin, get_type_hints

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from textray.errors import TextrayError, require, suggest
from textray.jobs import (
    AUTO,
    EmbedJob,
    EvaluateJob,
    ExportJob,
    InspectJob,
    Job,
    PredictJob,
    PrepareJob,
    ProbeJob,
    ScoreJob,
    TrainJob,
    TuneJob,
)
from textray.storage import paths

JOBS: dict[str, type[Job]] = {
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
DERIVED_FIELDS = ("model_settings", "given")  # of a train job: worked out, and never set by name
SPACE_USAGE = "--space takes KEY=A,B,C or KEY=LOW..HIGH, such as depth=9,17"


def parse[Record](kind: type[Record], options: Mapping[str, Any]) -> Record:
    """Return the job that the options describe, or tell the user which one is wrong."""
    flat = flatten(options)
    if kind is TuneJob:
        from textray.config.search import parse_tune

        return cast(Record, parse_tune(flat))
    if kind is TrainJob:
        return cast(Record, parse_train(flat))
    return parse_record(kind, flat)


def parse_record[Record](kind: type[Record], options: Mapping[str, Any]) -> Record:
    """Fill a dataclass and its sections from flat options."""
    check_keys(options, setting_names(kind))
    return _build(kind, options, **_build_sections(kind, options))


def parse_train(options: Mapping[str, Any]) -> TrainJob:
    """Fill a train job from flat options. Which settings it takes depends on its family."""
    settings_type = _model_settings_type(options)
    check_keys(options, setting_names(TrainJob) + family_setting_names())
    sections = _build_sections(TrainJob, options)
    model_settings = _build(settings_type, options)
    return _build(
        TrainJob, options, **sections, model_settings=model_settings, given=frozenset(options)
    )


def read_job_file(name: str) -> tuple[str, dict[str, Any]]:
    """Return the command that a job file names, and its options, flattened."""
    path = paths.locate(name)
    require(path.exists() and not path.is_dir(), f"No such job file: {path}")
    content = _read_yaml(path.read_bytes(), where=str(path))
    require(
        isinstance(content, dict) and "command" in content,
        f"{path} names no command. Write it like this: {{command: train, data: [reviews.csv]}}",
    )
    command = str(content.pop("command"))
    require(command in JOBS, f"{path}: there is no command {command!r}. {suggest(command, JOBS)}")
    return command, flatten(content)


def flatten(options: Mapping[str, Any]) -> dict[str, Any]:
    """Lift the keys under `set` to the top, and drop those that were left unset."""
    nested = options.get("set") or {}
    require(isinstance(nested, Mapping), "set takes a mapping, such as {depth: 17}.")
    flat = {
        _identifier(str(key)): value
        for key, value in [*options.items(), *nested.items()]
        if key != "set" and value is not None
    }
    if "space" in flat:
        flat["space"] = _read_space(flat["space"])
    return flat


def parse_assignments(pairs: list[str]) -> dict[str, Any]:
    """Turn the `KEY=VALUE` of each `--set` into a mapping.

    A value stays text, for its setting's type to read, unless it is a YAML list or mapping.
    """
    settings = {}
    for pair in pairs:
        key, value = _split_assignment(pair, usage="--set takes KEY=VALUE, such as depth=17")
        is_nested = value.startswith(("{", "["))
        settings[key] = _read_yaml(value, where=f"--set {key}") if is_nested else value
    return settings


def setting_names(kind: Any) -> list[str]:
    """List the settings of a record and of its sections. A family's own are not among them."""
    sections = _section_types(kind)
    names = [field.name for field in fields(kind) if field.name not in (*sections, *DERIVED_FIELDS)]
    for section in sections.values():
        names += setting_names(section)
    return names


def family_setting_names() -> list[str]:
    """List the settings that belong to one model family or another."""
    from textray import models

    return sorted({key for family in models.FAMILIES.values() for key in family.setting_names})


def check_keys(given: Iterable[str], known: Sequence[str]) -> None:
    """Refuse a setting that does not exist, and suggest the nearest that does."""
    for key in given:
        require(key in known, f"There is no setting {key!r}. {suggest(key, known)}")


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text, so that a label `no` or a name `007` survives."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _read_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise TextrayError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _identifier(key: str) -> str:
    """Return a setting's name as Python spells it."""
    return "from_" if key == "from" else key.replace("-", "_")


def _split_assignment(text: str, usage: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    require(equals, f"{usage}, not {text!r}.")
    return key.strip(), value.strip()


def _read_space(written: Any) -> dict[str, list[Any]]:
    """Read a search space from a mapping or from `KEY=A,B` flags.

    A range is still one text, alone in its list.
    """
    if isinstance(written, Mapping):
        pairs = list(written.items())
    else:
        pairs = [_split_assignment(str(flag), SPACE_USAGE) for flag in _as_list(written)]

    space: dict[str, list[Any]] = {}
    for name, values in pairs:
        key = _identifier(str(name))
        require(key not in space, f"--space names {key} twice.")
        if isinstance(values, str):
            bracketed = values if values.startswith("[") else f"[{values}]"
            values = _read_yaml(bracketed, where=f"--space {key}")
        space[key] = [None if value in ("none", "None") else value for value in _as_list(values)]
        require(space[key], f"{SPACE_USAGE}. {key} has no values.")
    return space


def _as_list(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    is_table = getattr(value, "ndim", 1) != 1  # a DataFrame would give the names of its columns
    return list(value) if is_several and not is_table else [value]


def _as_texts(value: Any) -> list[Any]:
    """List some texts, with None for each that pandas or Arrow has as missing."""
    import pandas as pd

    require(getattr(value, "ndim", 1) < 2, "texts is a table. Pass one column of it.")
    texts = value.to_pylist() if hasattr(value, "to_pylist") else _as_list(value)
    return [None if pd.isna(text) is True else text for text in texts]


def _model_settings_type(options: Mapping[str, Any]) -> type:
    """Return the settings class of the family that the options name, if they suit that family."""
    from textray import models  # only training needs torch here
    from textray.text.encoder import MAX_LENGTH

    name = str(options.get("model", AUTO))
    if name == AUTO:
        _check_no_family_owns(options.keys(), name)
        if "from_" not in options:  # with --from, the family is that model's
            _check_suits_auto(options)
        return models.base.ModelSettings

    family = models.family(name)
    _check_no_family_owns(options.keys() - family.setting_names, name)
    if "length" in options:
        shortest = family.lengths[0] if family.lengths else 1
        require(
            shortest <= _typed_value("length", int, options["length"]) <= MAX_LENGTH,
            f"length must be from {shortest} to {MAX_LENGTH:,} for {name}.",
        )
    return family.settings_type


def _check_no_family_owns(keys: Iterable[str], model: str) -> None:
    """Refuse any of these keys, which `model` lacks, that is a setting of another family."""
    from textray import models

    for key in sorted(keys):
        owners = [name for name, family in models.FAMILIES.items() if key in family.setting_names]
        if owners:
            raise TextrayError(
                f"{key} is a setting of {', '.join(owners)}, not {model}. Use --model {owners[0]}."
            )


def _check_suits_auto(options: Mapping[str, Any]) -> None:
    require(
        options.get("recipe") != "paper",
        "recipe=paper is a setting of vdcnn and charcnn, not auto. Use --model vdcnn.",
    )
    require(
        "length" not in options,
        "length counts characters in one family and words in another. Name one: --model vdcnn.",
    )


def _section_types(kind: type) -> dict[str, Any]:
    """Return the fields of a record that are records themselves, with their types."""
    return {name: hint for name, hint in get_type_hints(kind).items() if is_dataclass(hint)}


def _build_sections(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _build(section, options) for name, section in _section_types(kind).items()}


def _build(kind: Any, options: Mapping[str, Any], **values: Any) -> Any:
    """Make one record from the options that name its fields, and any `values` already made."""
    hints = get_type_hints(kind)
    for field in fields(kind):
        name = field.name
        if name in options:
            values[name] = _typed_value(name, hints[name], options[name])
        if field.default is MISSING and field.default_factory is MISSING:
            is_empty = values.get(name) == () and name != "texts"  # no texts have no answers
            require(values.get(name) is not None and not is_empty, f"The job needs {name!r}.")
    return kind(**values)


def _typed_value(name: str, hint: Any, value: Any) -> Any:
    """Convert a setting's value to its type, or tell the user what it should be."""
    if name == "budget":
        value = _parse_seconds(str(value))
    elif name == "texts":
        value = _as_texts(value)
    elif get_origin(hint) is tuple and get_args(hint)[0] is str:  # one stands for a list of one
        value = [_path_as_text(item) for item in _as_list(value)]
    try:
        adapter = TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True))
        return adapter.validate_python(_path_as_text(value))
    except ValidationError as error:
        wanted = ", or ".join(e["msg"].removeprefix("Input should be ") for e in error.errors())
        raise TextrayError(f"{name} cannot be {repr(value)[:80]}: it should be {wanted}.") from None


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_seconds(budget: str) -> float:
    import pandas as pd

    is_bare_number = budget.replace(".", "").isdigit()
    if "," not in budget:  # pandas would read 1,5h as 15 hours
        with suppress(ValueError, OverflowError):
            return pd.Timedelta(f"{budget}s" if is_bare_number else budget).total_seconds()
    raise TextrayError(f"budget cannot be {budget!r}: write 90s, 10m or 1h30m.")
