"""The noise is of the size that the round's cost calls for, and of the size that the trainer is told."""

import numpy as np
import pytest

from hushfit.device.aggregator.noise import collected, draw_noise
from hushfit.device.client import contribution
from hushfit.device.task import LEAST_MU_SQUARED, Round
from hushfit.device.vdaf import NORM, BoundedSum
from hushfit.errors import InputError

from support.aggregator_pair import no_noise
from support.devices import make_task
from support.seeded_noise import reseed

TASK = make_task()
MU = TASK.rounds[0].mu_squared ** 0.5


def assert_deviation(sample, deviation):
    """Right noise fails about once in a billion."""
    assert abs(np.mean(sample)) < 6.1 * deviation / len(sample) ** 0.5
    assert np.mean(np.square(sample)) / deviation**2 == pytest.approx(1, abs=6.5 * (2 / len(sample)) ** 0.5)


def test_one_aggregators_noise_alone_covers_replacing_a_person():
    reseed(None)
    assert_deviation(draw_noise(TASK, 0, 10_000).total / NORM, 2 / MU)


@pytest.mark.parametrize("mu_squared", [LEAST_MU_SQUARED / 2, 1e-30, 1e-40, 5e-324])
def test_no_round_is_so_cheap_that_its_noise_would_lose_its_low_digits_or_overflow(mu_squared):
    with pytest.raises(InputError, match="can't be drawn safely"):
        Round("free", "everybody", mu_squared)


def test_the_cheapest_rounds_noise_masks_every_digit():
    noise = draw_noise(make_task(rounds=(Round("cheap", "everybody", LEAST_MU_SQUARED),)), 0, 4000).total
    assert_deviation(noise / NORM, 2 / LEAST_MU_SQUARED**0.5)
    for bit in range(20):
        assert_deviation(2 * (noise >> bit & 1) - 1, 1)


def test_the_sum_and_both_counts_fit_in_the_round_for_adding_a_person():
    counts = [draw_noise(TASK, 0, 1).count for _ in range(2000)]
    told = collected(TASK, 0, np.zeros(1), (0, 0))
    assert_deviation(counts, told.count_deviation * 2**0.5)
    assert 0.99 * MU**2 < (MU / 2) ** 2 + 1 / told.count_deviation**2 <= MU**2


@pytest.mark.parametrize("adding", [0, 1])
def test_each_aggregator_adds_that_noise_to_its_answer(noisy_pair, adding, monkeypatch):
    def draw(task, number, width):  # The helper closes first.
        is_leader = noisy_pair.sides[1].question is None
        return (draw_noise if is_leader == (adding == 0) else no_noise)(task, number, width)

    monkeypatch.setattr("hushfit.device.aggregator.rounds.draw_noise", draw)
    noisy_pair.open(width=4000)
    total, _ = noisy_pair.close()
    assert_deviation(np.array(total) / NORM, 2 / MU)
    assert collected(noisy_pair.task, 0, np.array(total), (0, 0)).deviation == pytest.approx(2**0.5 * 2 / MU)


def test_local_noise_is_scaled_back_and_reported_at_its_size():
    task, devices, width = make_task(noise="local"), 50, 2000
    integers = BoundedSum(width).fixed_point(contribution.uploads(task, 0, np.zeros((devices, width))))
    assert not draw_noise(task, 0, width).total.any()
    result = collected(task, 0, integers.sum(axis=0), (devices, devices))
    assert_deviation(result.total, result.deviation)
