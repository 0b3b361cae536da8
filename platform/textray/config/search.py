"""A search's options to its job. Each value in the space is checked as `train` would check it."""

from dataclasses import replace
from typing import Any, get_args, get_type_hints

from textray import models
from textray.config import check_keys, family_keys, parse_record, setting_names
from textray.errors import TextrayError, require, suggest
from textray.jobs import (
    AUTO,
    EncoderSettings,
    Range,
    Reading,
    Recipe,
    SearchLimits,
    Space,
    Splitting,
    TrainJob,
    TuneJob,
)
from textray.search import space as spaces

Options = dict[str, Any]

EFFORT = setting_names(SearchLimits)
FAMILY = "vdcnn"  # unless one is named
SHAPES = family_keys()
NETWORK = ["model", *SHAPES, *setting_names(EncoderSettings)]
ROWS = ["data", "test", *setting_names(Reading), *setting_names(Splitting)]


def parse(options: Options) -> TuneJob:
    check_keys(options, [*setting_names(TrainJob), *SHAPES, *EFFORT, "space"])
    fixed = {key: value for key, value in options.items() if key not in (*EFFORT, "space")}
    require(
        fixed.get("model") != AUTO, "auto is a search itself. Use: textray train DATA --budget 1h"
    )
    written = options.get("space") or _default_space(fixed)
    for key in written:
        _check_searchable(key, fixed)

    families = _by_family(fixed, written.get("model"))
    given = frozenset(fixed)
    bases = {
        name: replace(parse_record(TrainJob, own), given=given) for name, own in families.items()
    }
    space: Space = {}
    for key, values in written.items():
        having = [own for name, own in families.items() if spaces.applies(key, name)]
        for own in having or families.values():  # if none has it, it is refused by name
            space[key] = list(bases) if key == "model" else _axis(key, values, own)

    limits = {key: options[key] for key in EFFORT if key in options}
    job = TuneJob(bases=bases, space=space, limits=parse_record(SearchLimits, limits))
    spaces.most_trials(job)  # or refuse it
    return job


def _by_family(fixed: Options, searched: list[Any] | None) -> dict[str, Options]:
    """Each family's options, without those that are meant for another in the search."""
    if not searched:
        return {str(fixed.get("model", FAMILY)): {"model": FAMILY} | fixed}
    settings = {str(name): models.family(str(name)).setting_names for name in searched}
    anyones = set[str]().union(*settings.values())
    return {
        name: {key: fixed[key] for key in fixed.keys() - (anyones - own)} | {"model": name}
        for name, own in settings.items()
    }


def _default_space(fixed: Options) -> Options:
    family = models.family(str(fixed.get("model", FAMILY)))
    space = {key: values for key, values in family.space.items() if key not in fixed}
    require(space and "from_" not in fixed, "Say what to search, such as --space lr=1e-4..1e-2.")
    return space


def _check_searchable(key: str, fixed: Options) -> None:
    require(
        key not in ROWS,
        f"{key} chooses the rows, and trials can only be compared on the same rows. "
        "Run a search for each value.",
    )
    require(
        key in (searchable := NETWORK + setting_names(Recipe)),
        f"There is no setting {key!r} to search. {suggest(key, searchable)}",
    )
    require(key not in fixed, f"{key} is both set and searched. Leave one of the two out.")
    require(
        "from_" not in fixed or key not in NETWORK,
        f"With --from, the network is that model's, so {key} cannot be searched.",
    )


def _axis(key: str, values: list[Any], fixed: Options) -> list[Any] | Range:
    def typed(value: Any) -> Any:
        job = parse_record(TrainJob, fixed | {key: value})
        return (vars(job.model_settings) | vars(job.encoder_settings) | vars(job.training))[key]

    ranges = [value for value in values if isinstance(value, str) and ".." in value]
    if not (ranges and _is_number(key, fixed)):
        listed = list(map(typed, values))
        return [value for i, value in enumerate(listed) if value not in listed[:i]]

    require(
        key not in spaces.LEXICAL, f"Each value of {key} needs its own vocabulary. Give a list."
    )
    require(len(values) == 1, f"{key} takes a list or one range, not both.")
    low, high = (typed(end.strip()) for end in ranges[0].split("..", 1))
    require(low < high, f"The range of {key} must rise: LOW..HIGH.")
    try:
        typed(low + 1 if isinstance(low, int) else (low + high) / 2)
    except TextrayError as error:
        raise TextrayError(f"{error} So give it a list, and not a range.") from None
    return Range(low, high)


def _is_number(key: str, fixed: Options) -> bool:
    shape = type(parse_record(TrainJob, fixed).model_settings)
    hint = (get_type_hints(shape) | get_type_hints(EncoderSettings) | get_type_hints(Recipe)).get(
        key
    )
    return bool({int, float} & {hint, *get_args(hint)})
