import math

import mpmath
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution as pld
from opacus.accountants import PRVAccountant

from hushfit.errors import InputError
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import (
    PrivacyCost,
    check_epsilon,
    cost_under_cap,
    epsilon_for,
    gaussian_delta,
    log_normal_cdf,
    mu_for,
)
from hushfit.privacy.plan import DpSgdPlan, PrivacyCurve


def run_at(epsilon, cap=3, delta=1e-6):
    return cost_under_cap(mu_for(epsilon, delta) ** 2, mu_for(cap, delta) ** 2, delta)


def test_reference_values():
    assert mu_for(1, 1e-6) == pytest.approx(0.2355, abs=5e-5)
    assert mu_for(3, 1e-6) == pytest.approx(0.6449, abs=5e-5)
    assert epsilon_for(math.hypot(mu_for(1.5, 1e-6), mu_for(1, 1e-6)), 1e-6) == pytest.approx(1.851, abs=5e-4)
    assert 7 < (mu_for(3, 1e-6) / mu_for(1, 1e-6)) ** 2 < 8
    assert DpSgdPlan(run_at(1), 1000, 0.03, 600).noise_multiplier == pytest.approx(3.27, abs=0.01)


@pytest.mark.parametrize(("mu", "epsilon"), [(0.002, 0.01), (0.2355, 0), (0.2355, 1), (2, 10), (10, 100), (30, 800)])
def test_gaussian_curve_agrees_with_high_precision(mu, epsilon):
    with mpmath.workdps(60):
        ratio = mpmath.mpf(epsilon) / mu
        exact = mpmath.ncdf(mu / 2 - ratio) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - ratio)
    assert gaussian_delta(mu, epsilon) == pytest.approx(float(exact), rel=1e-8)


@pytest.mark.parametrize(("epsilon", "rate", "steps"), [(1, 0.1, 150), (0.1, 0.03, 100), (3, 0.01, 300), (1, 1.0, 20)])
def test_the_whole_curve_of_a_plan_lies_under_its_charge(epsilon, rate, steps):
    allowance = run_at(epsilon)
    noise = DpSgdPlan(allowance, 1000, rate, steps).noise_multiplier
    epsilons = np.sort(np.random.default_rng(0).uniform(0, 3 * epsilon, 500))
    allowed = gaussian_delta(allowance.mu, epsilons) + allowance.slack

    def finely(noise):
        step = pld.from_gaussian_mechanism(noise, sampling_prob=rate, value_discretization_interval=epsilon * 1e-4)
        return step.self_compose(steps).get_delta_for_epsilon(epsilons)

    # With no sampling the two curves are the same, so the reference's own rounding up shows.
    assert np.all(finely(noise) <= allowed * (1.001 if rate == 1 else 1))
    assert np.any(finely(0.98 * noise) > allowed * 1.001)


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="long doubles are doubles here")
def test_rounding_over_many_steps_does_not_swamp_a_tiny_slack():
    allowance = run_at(1, delta=1e-10)
    for noise in (1.99, 2.0, 2.01):
        curve = PrivacyCurve(noise, 0.001, 100_000, allowance)
        # The true curve is about 1e-15 out there. In doubles, rounding alone moves it by up to 1e-12, either way.
        assert np.abs(curve.deltas[curve.epsilons > 1.25]).max() < 2e-14


def test_a_plan_meets_its_epsilon_by_opacus_accountant():
    accountant = PRVAccountant()
    accountant.history = [(DpSgdPlan(run_at(1), 1000, 0.03, 600).noise_multiplier, 0.03, 600)]
    assert 0.97 < accountant.get_epsilon(1e-6, eps_error=0.002) <= 1


def test_the_central_limit_formula_is_found_wanting():
    allowance = run_at(3)
    noise = math.log1p(allowance.mu_squared / (0.01**2 * 300)) ** -0.5
    assert not PrivacyCurve(noise, 0.01, 300, allowance).lies_under(allowance.mu, allowance.slack)


def test_a_bump_between_checked_points_is_not_missed():
    allowance = run_at(1)
    curve = PrivacyCurve(10, 0.1, 10, allowance)
    # Convex curves through these three points can lie over the Gaussian's between them.
    curve.epsilons = np.array([0, 0.5, 3])
    curve.deltas = gaussian_delta(allowance.mu, curve.epsilons)
    assert not curve.lies_under(allowance.mu, allowance.slack)


@pytest.mark.parametrize("value", [math.nan, math.inf, 0, -1])
def test_nonsense_never_passes(value):
    with pytest.raises(InputError):
        check_epsilon(value)
    with pytest.raises(ValueError):
        PrivacyCost(value, 1e-8)
    with pytest.raises(ValueError):
        DpSgdPlan(run_at(1), 1000, value, 10)
    with pytest.raises(RuntimeError):
        PrivacyFilter(run_at(1)).take(value, "anything")


def test_a_purse_never_hands_out_more_than_it_holds():
    privacy_filter = PrivacyFilter(run_at(1))
    parts = [privacy_filter.take(0.001, "small") for _ in range(900)]
    with pytest.raises(RuntimeError):
        privacy_filter.take(0.11, "too much")
    parts.append(privacy_filter.take_rest("rest"))
    assert 0.999999 < sum(part.mu_squared for part in parts) / privacy_filter.whole.mu_squared <= 1
    assert sum(part.slack for part in parts) <= privacy_filter.whole.slack
    with pytest.raises(RuntimeError):
        privacy_filter.take_rest("again")


@pytest.mark.parametrize("x", [-1e6, -1000, -38.5, -37.001, -36.999, -20, -5, -1.001, -0.999, 0, 1, 8, 20, 37])
def test_the_normal_curve_keeps_its_accuracy_in_both_tails(x):
    with mpmath.workdps(60):
        exact = mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))
    assert log_normal_cdf(x) == pytest.approx(float(exact), rel=1e-15 if x < 0 else 1e-12, abs=0)
