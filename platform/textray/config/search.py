"""Turning a search's options into its job. Each value in the space is checked as `train` would."""

from dataclasses import replace
from typing import Any, get_args, get_type_hints

from textray import models
from textray.config import (
    check_keys,
    family_setting_names,
    parse_record,
    parse_train,
    setting_names,
)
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

DEFAULT_FAMILY = "vdcnn"

LIMIT_KEYS = setting_names(SearchLimits)
DATA_KEYS = ["data", "validation", "test", *setting_names(Reading), *setting_names(Splitting)]


def parse_tune(options: Options) -> TuneJob:
    """Fill a tune job from flat options: the fixed settings, the space and the limits."""
    check_keys(options, [*setting_names(TrainJob), *family_setting_names(), *LIMIT_KEYS, "space"])
    fixed = {key: value for key, value in options.items() if key not in (*LIMIT_KEYS, "space")}
    require(
        fixed.get("model") != AUTO, "auto is a search itself. Use: textray train DATA --budget 1h"
    )
    written = options.get("space") or _default_space(fixed)
    for key in written:
        _check_searchable(key, fixed)

    by_family = _options_by_family(fixed, written.get("model"))
    bases = {
        name: replace(parse_train(own), given=frozenset(fixed)) for name, own in by_family.items()
    }
    space: Space = {}
    for key, values in written.items():
        if key == "model":
            space[key] = list(bases)
            continue
        # Each family that has the setting checks its values. If none has it, the first refuses it.
        owners = [name for name in by_family if spaces.applies(key, name)]
        for name in owners or by_family:
            space[key] = _parse_axis(key, values, by_family[name])

    limits = {key: options[key] for key in LIMIT_KEYS if key in options}
    job = TuneJob(bases=bases, space=space, limits=parse_record(SearchLimits, limits))
    _check_grid_size(job)
    return job


def _options_by_family(fixed: Options, searched: list[Any] | None) -> dict[str, Options]:
    """Return each family's options, without those that are meant for another in the search."""
    if not searched:
        return {str(fixed.get("model", DEFAULT_FAMILY)): {"model": DEFAULT_FAMILY} | fixed}
    keys_by_family = {str(name): models.family(str(name)).setting_names for name in searched}
    all_keys = {key for keys in keys_by_family.values() for key in keys}
    by_family = {}
    for name, own_keys in keys_by_family.items():
        kept = fixed.keys() - (all_keys - own_keys)
        by_family[name] = {key: fixed[key] for key in kept} | {"model": name}
    return by_family


def _default_space(fixed: Options) -> Options:
    family = models.family(str(fixed.get("model", DEFAULT_FAMILY)))
    space = {key: values for key, values in family.space.items() if key not in fixed}
    require(space and "from_" not in fixed, "Say what to search, such as --space lr=1e-4..1e-2.")
    return space


def _check_searchable(key: str, fixed: Options) -> None:
    network_keys = ["model", *family_setting_names(), *setting_names(EncoderSettings)]
    searchable = [*network_keys, *setting_names(Recipe)]
    require(
        key not in DATA_KEYS,
        f"{key} chooses the rows, and trials can only be compared on the same rows. "
        "Run a search for each value.",
    )
    require(
        key in searchable,
        f"There is no setting {key!r} to search. {suggest(key, searchable)}",
    )
    require(key not in fixed, f"{key} is both set and searched. Leave one of the two out.")
    require(
        "from_" not in fixed or key not in network_keys,
        f"With --from, the network is that model's, so {key} cannot be searched.",
    )


def _check_grid_size(job: TuneJob) -> None:
    """Refuse a grid that is too large to run whole, unless the job limits its trials or time."""
    spaces.most_trials(job)


def _parse_axis(key: str, values: list[Any], fixed: Options) -> list[Any] | Range:
    """Return one setting's distinct typed values, or its range. `fixed` is one family's options."""

    def typed(value: Any) -> Any:
        job = parse_train(fixed | {key: value})
        settings = vars(job.model_settings) | vars(job.encoder_settings) | vars(job.training)
        return settings[key]

    ranges = [value for value in values if isinstance(value, str) and ".." in value]
    if not (ranges and _is_number(key, fixed)):
        choices = [typed(value) for value in values]
        return [value for i, value in enumerate(choices) if value not in choices[:i]]

    require(
        key not in models.family(fixed["model"]).feature_settings,
        f"Each value of {key} needs its own vocabulary. Give a list.",
    )
    require(len(values) == 1, f"{key} takes a list or one range, not both.")
    low, high = (typed(end.strip()) for end in ranges[0].split("..", 1))
    require(low < high, f"The range of {key} must rise: LOW..HIGH.")
    try:  # a setting such as depth allows both ends, and nothing between them
        typed(low + 1 if isinstance(low, int) else (low + high) / 2)
    except TextrayError as error:
        raise TextrayError(f"{error} So give it a list, and not a range.") from None
    return Range(low, high)


def _is_number(key: str, fixed: Options) -> bool:
    settings_type = type(parse_train(fixed).model_settings)
    hints = get_type_hints(settings_type) | get_type_hints(EncoderSettings) | get_type_hints(Recipe)
    hint = hints.get(key)
    return any(kind in (int, float) for kind in (hint, *get_args(hint)))
