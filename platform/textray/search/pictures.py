"""A search in pictures. A trial that ended early is always drawn as one, since it had less time."""

import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FormatStrFormatter, PercentFormatter

from textray.jobs import Range, Space
from textray.search.space import as_typed
from textray.search.trials import Trial, leader, ranked

NAMED = 10  # trials with a colour and a label of their own
MOST_CELLS = 12  # along one side of a heat map
GREY = "0.75"
STYLE: Any = {
    "text.parse_math": False,  # a `$` in a user's value is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "legend.title_fontsize": "small",
}

Drawing = Callable[[Axes, Sequence[Trial]], None]


def draw(space: Space, trials: Sequence[Trial]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the PNG content of each picture that the space allows."""
    drawings: dict[str, Drawing] = {"curves": _curves, "speed": _speed}
    lists = [k for k, v in space.items() if isinstance(v, list) and 1 < len(v) <= MOST_CELLS]
    if {"depth", "pooling"} <= set(lists):
        lists = ["depth", "pooling"]
    if len(lists) > 1:
        drawings["heatmap"] = partial(_heatmap, {key: space[key] for key in lists[:2]})
    for key, values in space.items():
        if isinstance(values, Range):
            drawings[key] = partial(_range, key, values)

    for name, drawing in drawings.items():
        with matplotlib.rc_context(STYLE):
            figure = Figure(figsize=(8, 4.5), dpi=120, layout="constrained")
            drawing(figure.subplots(), [trial for trial in ranked(trials) if trial.has_model])
            stream = io.BytesIO()
            figure.savefig(stream, format="png")
        yield f"{name}.png", stream.getvalue()


def _heatmap(sides: Space, axes: Axes, trials: Sequence[Trial]) -> None:
    (down, rows), (across, columns) = sides.items()
    assert isinstance(rows, list) and isinstance(columns, list)
    cells: dict[tuple[int, ...], Trial | None] = {}
    for i, j in np.ndindex(len(rows), len(columns)):
        # A family that lacks a setting is the same at each of its values.
        cell = {down: rows[i], across: columns[j]}
        cells[i, j] = leader(t for t in trials if cell.items() <= (cell | t.params).items())
    values = np.full((len(rows), len(columns)), np.nan)
    for index, trial in cells.items():
        if trial and trial.status == "finished":
            values[index] = _accuracy(trial)

    # Colours span the noise at least, so that a gap which means nothing does not look large.
    top = _accuracy(trials[0])
    low, high = trials[0].validation_interval or (0, 0)
    bottom = np.nanmin([top - (high - low), *values.flat])
    for (i, j), trial in cells.items():
        text = f"{_accuracy(trial):.1%}" if trial else "no model"
        text += f"\n{trial.status_text}" if trial and trial.status != "finished" else ""
        colour = "white" if values[i, j] > (top + bottom) / 2 else "0.2"
        weight = "bold" if trial is trials[0] else "normal"
        size = min(11, 55 / max(values.shape))
        axes.text(j, i, text, ha="center", va="center", color=colour, weight=weight, size=size)

    colours = matplotlib.colormaps["YlGnBu"].with_extremes(bad="0.93")
    mesh = axes.pcolormesh(
        *(np.arange(side + 1) - 0.5 for side in values.shape[::-1]),
        values,
        cmap=colours,
        vmin=bottom,
        vmax=top,
        edgecolors="white",
    )
    axes.figure.colorbar(mesh, format=PercentFormatter(1, 0))
    axes.set_xticks(range(len(columns)), map(_short, columns))
    axes.set_yticks(range(len(rows)), map(_short, rows))
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    title = f"Validation accuracy. The winner's 95% interval is {low:.1%} to {high:.1%}"
    axes.set(xlabel=across, ylabel=down, title=title)


def _curves(axes: Axes, trials: Sequence[Trial]) -> None:
    for rank, trial in enumerate(trials):
        rows, accuracies = zip(*trial.curve, strict=True)
        style = _style(rank)
        axes.plot(rows, accuracies, linewidth=1 if rank else 2.2, **style)
        axes.plot(rows[-1], accuracies[-1], _marker(trial), label=_label(rank, trial), **style)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set(xlabel="training rows seen", xlim=(0, None))
    _finish(axes, "Learning curves")


def _speed(axes: Axes, trials: Sequence[Trial]) -> None:
    _points(axes, trials, lambda trial: trial.rows_per_second)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(xlabel="rows scored in a second, by one worker", xlim=(0, None))
    _finish(axes, "Accuracy against speed, with 95% intervals")


def _range(key: str, values: Range, axes: Axes, trials: Sequence[Trial]) -> None:
    _points(axes, trials, lambda trial: trial.params.get(key, np.nan))
    axes.set(xlabel=key, xscale="log" if values.logarithmic else "linear")
    axes.update_datalim([(values.low, 0), (values.high, 0)], updatey=False)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.minorticks_off()
    _finish(axes, f"Accuracy against {key}, with 95% intervals")


def _points(axes: Axes, trials: Sequence[Trial], x_of: Callable[[Trial], float]) -> None:
    for rank, trial in enumerate(trials):
        x = x_of(trial)
        style = _style(rank)
        axes.plot([x, x], trial.validation_interval or [], linewidth=1, alpha=0.5, **style)
        axes.plot(x, _accuracy(trial), _marker(trial), label=_label(rank, trial), **style)


def _finish(axes: Axes, title: str) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(ylabel="validation accuracy", title=title)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), title="Trials (a cross ended early)")


def _accuracy(trial: Trial) -> float:
    return trial.validation_accuracy or 0


def _style(rank: int) -> dict[str, Any]:
    return {"color": f"C{rank}" if rank < NAMED else GREY, "zorder": -rank}


def _marker(trial: Trial) -> str:
    return "o" if trial.status == "finished" else "X"


def _label(rank: int, trial: Trial) -> str | None:
    settings = " ".join(f"{key}={_short(value)}" for key, value in trial.params.items())
    return (
        textwrap.fill(f"{trial.number}: {settings}", 36, max_lines=2, placeholder=" …")
        if rank < NAMED
        else None
    )


def _short(value: object) -> str:
    text = as_typed(value)
    return text if len(text) <= 20 else f"…{text[-19:]}"
