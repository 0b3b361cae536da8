import numpy as np
import pytest

from textray import TextrayError
from textray.jobs import Recipe
from textray.models import bags
from textray.models.base import TrainingDefaults
from textray.training.schedule import Schedule, class_weights


def test_the_papers_rate_halves_every_15000_steps_ten_times():
    schedule = Schedule.of(Recipe(recipe="paper", epochs=40), 120_000, TrainingDefaults())
    assert (schedule.batch_size, schedule.epoch_steps) == (128, 5000)
    steps = 0, 14_999, 15_000, 150_000, 199_999
    assert [schedule.rate(step) for step in steps] == [0.01, 0.01, 0.005, 0.01 / 1024, 0.01 / 1024]


@pytest.mark.parametrize("rows", [1, 700, 46_000])
def test_the_default_rate_reaches_its_peak_and_is_never_zero(rows):
    schedule = Schedule.of(Recipe(lr=0.5, epochs=1), rows, TrainingDefaults())
    rates = [schedule.rate(step) for step in range(schedule.steps)]
    assert max(rates) == 0.5
    assert min(rates) > 0


@pytest.mark.parametrize(("rows", "validations"), [(46_000, 1), (900_000, 2), (34_000_000, 9)])
def test_a_long_epoch_is_validated_inside_and_at_its_end(rows, validations):
    schedule = Schedule.of(Recipe(), rows, TrainingDefaults())
    steps = [step for step in range(1, schedule.epoch_steps + 1) if schedule.validates_after(step)]
    assert (len(steps), steps[-1]) == (validations, schedule.epoch_steps)


@pytest.mark.parametrize(
    ("rows", "batch_size", "lr"),
    [
        (4999, 32, 0.001),
        (499_999, 64, 0.001),
        (500_000, 256, 0.001),
        (4_000_000, 1024, 0.002),
        (34_000_000, 2048, 0.00283),
        (10**9, 4096, 0.004),
    ],
)
def test_the_batch_and_its_rate_grow_with_the_corpus_but_not_a_linear_models(rows, batch_size, lr):
    schedule, linear = (
        Schedule.of(Recipe(), rows, defaults)
        for defaults in (TrainingDefaults(), bags.TRAINING_DEFAULTS)
    )
    assert (schedule.batch_size, schedule.lr) == (batch_size, pytest.approx(lr, rel=0.01))
    assert (linear.batch_size, linear.lr) == (min(batch_size, 256), bags.TRAINING_DEFAULTS.lr)
    assert Schedule.of(Recipe(lr=0.5), rows, TrainingDefaults()).lr == 0.5


def test_class_weights_are_balanced_or_given_by_label():
    def weights(setting):
        return class_weights(
            Recipe(class_weights=setting), ["No", "5"], np.array([75, 25])
        ).tolist()

    assert weights(None) == [1, 1]
    assert weights("balanced") == [2 / 3, 2]
    assert weights({"no": 3, "5.0": 2}) == [3, 2]
    with pytest.raises(TextrayError, match="no class is 'Noo'"):
        weights({"Noo": 3})


def test_the_rate_follows_the_clock_only_once_that_is_ahead():
    schedule = Schedule.of(Recipe(epochs=10, epoch_steps=100), 1000, TrainingDefaults())
    assert schedule.rate(300, spent=0.3) == schedule.rate(300)
    assert schedule.rate(300, spent=0.81) == pytest.approx(schedule.rate(800), rel=0.01)
    assert schedule.rate(300, spent=7) == schedule.rate(999) > 0
