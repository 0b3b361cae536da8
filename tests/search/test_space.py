"""From what a user writes to the settings that are tried."""

import math
from datetime import timedelta

import numpy as np
import pytest

from textray import TextrayError
from textray.config import parse, read_job_file
from textray.jobs import Range, TrainJob, TuneJob
from textray.search import space
from textray.search.trials import Trial


def job(*axes, **options):
    return parse(TuneJob, {"data": "a.csv", "space": list(axes) or None, **options})


def search(job, merit=lambda params: 0.5, most=1000):
    trials = []
    while len(trials) < most and (params := space.propose(job, trials)):
        trials.append(Trial(len(trials) + 1, params, "", "finished", merit=merit(params)))
    return [trial.params for trial in trials]


def test_flags_job_files_and_python_make_the_same_search(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "command: tune\ndata: a.csv\nbudget: 1h30m\nspace:\n  depth: [9, 17]\n  lr: 1e-4..1e-2\n"
        "  class_weights: [null, balanced, {no: 2, 5: 3}]\n  shortcuts: false,true\n"
    )
    flags = ["depth = 9, 17, 9,", "lr=1e-4 .. 1e-2", "class_weights=none,balanced,{no: 2, 5: 3}"]
    python = {"depth": np.array([9, 17]), "lr": "0.0001..0.01", "shortcuts": (False, True)}
    python["class_weights"] = [None, "balanced", {"no": 2, 5: 3}]
    first, *others = (
        job(*flags, "shortcuts=[false,true]", budget="90m"),
        parse(TuneJob, read_job_file(str(path))[1]),
        job(space=python, budget=timedelta(minutes=90)),
    )
    assert others == [first, first]
    assert first.limits.budget == job(budget=5400).limits.budget == 5400
    assert first.space == {
        "depth": [9, 17],
        "lr": Range(1e-4, 1e-2),
        "class_weights": [None, "balanced", {"no": 2, "5": 3}],
        "shortcuts": [False, True],
    }


def test_unasked_vdcnn_searches_whichever_of_depth_and_pooling_is_not_set():
    assert job().space == {"depth": [9, 17, 29], "pooling": ["max", "kmax", "conv"]}
    assert list(job(depth=17).space) == ["pooling"]


def test_two_dots_in_a_path_are_no_range():
    assert job("thesaurus=none,../th.dat").space == {"thesaurus": [None, "../th.dat"]}


@pytest.mark.parametrize(
    ("axes", "options", "message"),
    [
        (["dept=9,17"], {}, "no setting 'dept' to search. Did you mean 'depth'"),
        ([], {"trails": 3}, "Did you mean 'trials'"),
        (["depth"], {}, "--space takes KEY=A,B,C"),
        (["depth="], {}, "depth has no values"),
        (["depth=9,18"], {}, "depth must be 9, 17, 29 or 49"),
        (["depth=9,none"], {}, "depth cannot be None"),
        (["depth=9..29"], {}, "give it a list, and not a range"),
        (["depth=9", "depth=17"], {}, "names depth twice"),
        (["depth=9,17"], {"depth": 9}, "both set and searched"),
        (["lr=0.1..0.01"], {}, "must rise"),
        (["lr=0..1"], {}, "lr must be above 0"),
        (["lr=0.1..1,2"], {}, "a list or one range"),
        (["size=small,large"], {}, "size is a setting of charcnn"),
        (["model=vdcnn,charcn"], {}, "Did you mean 'charcnn'"),
        (["model=vdcnn,charcnn", "length=64,256"], {}, "length must be from 123"),
        (["min_length=1,2"], {}, "compared on the same rows"),
        (["workers=1,2"], {}, "no setting 'workers' to search"),
        (["depth=9,17"], {"from": "old"}, "depth cannot be searched"),
        ([], {"depth": 9, "pooling": "max"}, "Say what to search"),
        ([], {"budget": "soon"}, "write 90s, 10m or 1h30m"),
        ([], {"budget": "1,5h"}, "write 90s, 10m or 1h30m"),
        ([], {"budget": "0s"}, "budget must be above 0"),
        ([], {"grace": 0}, "grace is a share"),
        ([f"{key}={list(range(1, 40))}" for key in ("seed", "epochs")], {}, "1,521 points"),
    ],
)
def test_a_wrong_search_gets_the_fix(axes, options, message):
    with pytest.raises(TextrayError, match=message):
        job(*axes, **options)


def test_a_grid_is_tried_once_in_an_order_that_the_seed_shuffles():
    orders = [search(job(seed=seed)) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert space.grid(job()) not in orders
    assert sorted(map(str, orders[0])) == sorted(map(str, space.grid(job())))


@pytest.mark.parametrize("seed", range(5))
def test_the_first_trials_of_a_grid_see_every_value(seed):
    first = search(job(seed=seed), most=3)
    assert [len({params[key] for params in first}) for key in ("depth", "pooling")] == [3, 3]


def test_a_familys_setting_adds_no_trials_of_another_and_a_trial_is_trains_job():
    mixed = job("model=vdcnn,charcnn", "depth=9,17", pooling="conv", width=0.5)
    tried = search(mixed)
    assert sorted(map(space.describe, tried)) == [
        "model=charcnn",
        "model=vdcnn depth=17",
        "model=vdcnn depth=9",
    ]
    expected = {"model": "vdcnn", "depth": 17, "pooling": "conv", "width": 0.5}
    trial = space.job_at(mixed, {"model": "vdcnn", "depth": 17})
    assert trial.changes() == parse(TrainJob, {"data": "a.csv", **expected}).changes()
    assert space.job_at(mixed, {"model": "charcnn"}).changes() == {"width": 0.5}


@pytest.mark.parametrize("seed", range(3))
def test_optuna_closes_in_on_the_best_rate_on_a_log_scale(seed):
    def miss(params):
        return abs(math.log10(params["lr"]) + 5)

    wide = job("lr=1e-6..1", "model=vdcnn,charcnn", "dropout=0..0.5", seed=seed)
    tried = search(wide, lambda params: 1 - miss(params) / 6, most=30)
    assert all(1e-6 <= params["lr"] <= 1 for params in tried)
    assert all(("dropout" in params) == (params["model"] == "charcnn") for params in tried)
    assert np.median([miss(params) for params in tried[15:]]) < 1  # at random, it would be 2


def test_a_small_range_of_whole_numbers_ends_with_each_tried_once():
    assert sorted(params["epochs"] for params in search(job("epochs=1..8"))) == [*range(1, 9)]
