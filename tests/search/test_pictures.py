import io

import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from textray.jobs import Range
from textray.search import pictures
from textray.search.trials import Trial
from textray.training.metrics import interval


def trial(number, accuracy, status="finished", **params):
    figures = {"validation_accuracy": accuracy, "validation_interval": interval(accuracy, 500)}
    figures |= {"rows_seen": 25, "rows_planned": 100, "curve": [(10, 0.3), (25, accuracy)]}
    return Trial(number, params, "", status, merit=accuracy, rows_per_second=number, **figures)


def test_each_cell_has_its_best_trial_and_tells_one_that_ended_early():
    trials = [
        trial(1, 0.9, depth=17, pooling="max", seed=0),
        trial(2, 0.8, depth=17, pooling="max", seed=1),
        trial(3, 0.7, depth=9, pooling="max", seed=0),
        trial(4, 0.6, "stopped", depth=9, pooling="conv", seed=0),
    ]
    axes = Figure().subplots()
    pictures._heatmap({"depth": [9, 17], "pooling": ["max", "conv"]}, axes, trials)
    assert {text.get_position(): text.get_text() for text in axes.texts} == {
        (0, 0): "70.0%",
        (1, 0): "60.0%\nstopped at 25%",
        (0, 1): "90.0%",
        (1, 1): "no model",
    }
    assert axes.collections[0].get_array().mask.tolist() == [[False, True], [False, True]]


@pytest.mark.parametrize("count", [1, 40])
def test_any_space_is_drawn_and_a_users_value_stays_text(count):
    odd = r"$\frac$"
    space = {"thesaurus": [odd, None], "shortcuts": [True, False], "lr": Range(1e-4, 0.1)}
    trials = [
        trial(i, i / 50, thesaurus=odd, shortcuts=True, lr=i / 1e3) for i in range(1, count + 1)
    ]
    trials.append(Trial(99, {"thesaurus": None, "shortcuts": False, "lr": 0.1}, "", "failed"))
    drawn = dict(pictures.draw(space, trials))
    assert set(drawn) == {"curves.png", "speed.png", "heatmap.png", "lr.png"}
    assert all(imread(io.BytesIO(content)).std() > 0 for content in drawn.values())
