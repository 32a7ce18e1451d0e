import math
import os

import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import stats

from hushfit.privacy.clipping import clipped_total
from hushfit.privacy.gdp import PrivacyCost, gaussian_delta
from hushfit.privacy.mechanisms import noisy_common_keys, noisy_counts, noisy_total
from hushfit.privacy.randomness import is_drawn, keyed_words, pick_below, poisson_sample
from hushfit.privacy.scales import count_scale, key_threshold

ALLOWANCE = PrivacyCost(0.05**2, 1e-9)
CHANCE = 1e-9


def has_scale(draws, scale):
    return CHANCE < stats.chi2.cdf(np.sum((draws / scale) ** 2), len(draws)) < 1 - CHANCE


@pytest.mark.parametrize(
    ("draw", "scale"),
    [
        (lambda: noisy_counts(np.full(12_000, 7), ALLOWANCE).values - 7, 20),
        (lambda: noisy_total(np.zeros(12_000), 3.0, ALLOWANCE).values, 60),
    ],
)
def test_noise_has_the_charged_scale_and_not_one_that_is_a_tenth_off(draw, scale):
    draws = draw()
    assert has_scale(draws, scale)
    assert not has_scale(draws, 1.1 * scale) and not has_scale(draws, 0.9 * scale)


@pytest.mark.parametrize("mu", [0.02, 0.3, 1, 3])
def test_the_discrete_gaussian_lies_under_its_charge_by_its_own_pld(mu):
    epsilons = np.linspace(0, mu**2 / 2 + 5 * mu, 400)

    def excess(scale):
        losses = pld.from_discrete_gaussian_mechanism(
            scale, value_discretization_interval=mu * 1e-3, use_connect_dots=True
        )
        return np.max(losses.get_delta_for_epsilon(epsilons) / gaussian_delta(mu, epsilons))

    assert excess(count_scale(mu)) <= 1 + 1e-5
    assert excess(count_scale(mu) * 0.99) > 1 + 1e-3


@pytest.mark.parametrize("mu", [0.0009, 0.05, 1, 4])
def test_a_key_that_one_unit_brings_into_play_shows_no_more_often_than_the_slack(mu):
    allowance, scale = PrivacyCost(mu**2, 1e-9), count_scale(mu)
    noise = np.arange(-math.ceil(20 * scale), math.ceil(20 * scale) + 1)
    mass = np.exp(-0.5 * (noise / scale) ** 2)
    assert mass[5 + noise >= key_threshold(allowance)].sum() / mass.sum() <= allowance.slack


def test_only_common_keys_are_released():
    counts = {"common": 1000, **{f"rare {index}": 1 + index % 5 for index in range(300)}}
    assert list(noisy_common_keys(counts, PrivacyCost(0.05**2, 1e-13))) == ["common"]


def test_the_order_of_keys_does_not_follow_the_rows():
    assert list(noisy_common_keys({"b": 500, "c": 500, "a": 500}, PrivacyCost(1e4, 1e-9))) == ["a", "b", "c"]


@given(arrays(np.float64, (6, 3)))
def test_one_more_unit_moves_a_sum_by_at_most_the_bound(rows):
    assert np.linalg.norm(clipped_total(rows, 2.5) - clipped_total(rows[:-1], 2.5)) <= 2.5 * (1 + 1e-9)


def test_sampling_is_poisson_at_the_stated_rate():
    samples = [poisson_sample(1001, 0.2) for _ in range(6000)]
    sizes = np.array([len(sample) for sample in samples])
    assert stats.binomtest(sizes.sum(), 1001 * 6000, 0.2).pvalue > CHANCE
    assert sizes.var() == pytest.approx(1001 * 0.2 * 0.8, rel=0.13)
    assert np.all(np.abs(np.bincount(np.concatenate(samples)) - 1200) < 7 * 31)
    assert len(poisson_sample(50, 1)) == 50 and not len(poisson_sample(0, 0.5))


def test_picks_are_uniform():
    assert stats.chisquare(np.bincount(pick_below(np.full(30_000, 3)), minlength=3)).pvalue > CHANCE


@pytest.mark.parametrize("word", range(4))
def test_a_coin_depends_on_its_own_identity_and_on_the_key(word):
    def keyed_coins(key, identities, probability):
        return is_drawn(keyed_words(key, identities)[:, word], probability)

    identities = np.stack([np.arange(20_000), np.zeros(20_000)], axis=1).astype(np.uint64)
    key = os.urandom(32)
    coins = keyed_coins(key, identities, 0.1)
    assert stats.binomtest(int(coins.sum()), len(coins), 0.1).pvalue > CHANCE
    assert np.array_equal(keyed_coins(key, identities[:0:-1], 0.1), coins[:0:-1])
    assert (
        stats.binomtest(int((coins & keyed_coins(os.urandom(32), identities, 0.1)).sum()), 20_000, 0.01).pvalue > CHANCE
    )


@pytest.mark.parametrize("bound", [1e-9, 1e12])
def test_opendps_scale_is_a_deviation_at_any_size_and_its_floats_fill_their_last_bit(bound):
    draws = noisy_total(np.zeros(200), bound, ALLOWANCE).values
    assert has_scale(draws, 20 * bound) and not has_scale(draws, 60 * bound)
    # On a coarser grid than the doubles', rounding the input would add to the sensitivity.
    assert 50 < np.count_nonzero(draws.view(np.uint64) & 1) < 150


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
def test_opendp_draws_other_noise_in_a_forked_child():
    def draw():
        return noisy_counts(np.zeros(16, np.int64), ALLOWANCE).values.tobytes()

    draw()  # Any state that the sampler keeps now exists.
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, draw())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == len(ours := draw()) and theirs != ours
