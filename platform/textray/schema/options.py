"""Options as people write them, brought to one flat mapping. The values are not typed yet."""

from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from textray.errors import TextrayError, require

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
