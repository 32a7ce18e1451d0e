"""The bounds against a linear programme, closed forms, and mechanisms whose μ is known."""

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.stats import binomtest, norm

from hushfit.audit.one_run import best_guesses, count_correct, independent_mu_lower_bound, mu_lower_bound
from hushfit.privacy.gdp import epsilon_for


def gaussian_run(generator, mu, canaries):
    included = generator.random(canaries) < 0.5
    return mu * included + generator.normal(size=canaries), included


def within_risk(exceeded, risk=0.05):
    return binomtest(sum(exceeded), len(exceeded), risk, alternative="greater").pvalue > 0.001


def largest_chance(mu, canaries, guesses, correct, slack):
    """Of scoring `correct` or more, over all laws of the score that meet the (ε, δ) inequalities of the curve."""
    score = np.arange(guesses + 1)
    epsilons = np.linspace(-2, 7, 140)
    deltas = slack + norm.cdf(mu / 2 - epsilons / mu) - np.exp(epsilons) * norm.cdf(-mu / 2 - epsilons / mu)
    rows = [
        score * (score >= least) - np.exp(epsilon) * (guesses - score) * (score >= least - 1)
        for least in score[1:]
        for epsilon in epsilons
    ]
    limits = np.tile(deltas * canaries, guesses)
    return -linprog(-1.0 * (score >= correct), rows, limits, [np.ones(guesses + 1)], [1]).fun


@pytest.mark.parametrize("case", [(40, 40, 35, 0), (500, 40, 36, 0), (200, 30, 30, 0), (200, 30, 30, 2e-3)])
def test_the_bound_is_where_a_linear_programme_puts_it(case):
    mu = mu_lower_bound(*case)
    assert largest_chance(0.98 * mu, *case) < 0.05 < largest_chance(1.02 * mu, *case)


def test_one_right_guess_about_one_canary_has_a_closed_form():
    # The best single guess is right with a chance of Φ(μ/2).
    assert mu_lower_bound(1, 1, 1, 0, risk=0.8) == pytest.approx(2 * norm.ppf(0.8), abs=2e-4)
    assert mu_lower_bound(1, 1, 1, 0) == 0


@pytest.mark.parametrize("mu", [0, 0.25, 1])
def test_a_gaussian_mechanism_is_bounded_from_below_and_not_by_far(mu):
    generator, canaries = np.random.default_rng(0), 10_000
    guesses = best_guesses(canaries, max(mu, 0.25), 0)
    runs = [gaussian_run(generator, mu, canaries) for _ in range(100)]
    bounds = np.array([mu_lower_bound(canaries, guesses, count_correct(*run, guesses), 0) for run in runs])
    sharper = np.array([independent_mu_lower_bound(*run, 0, 0.05) for run in runs])
    assert within_risk(bounds > mu) and within_risk(sharper > mu)
    assert np.median(bounds) >= mu / 2 and np.median(sharper) >= np.median(bounds)


def test_randomised_response_is_bounded_by_the_mu_that_it_costs():
    truthful = np.e / (1 + np.e)
    mu = 2 * norm.ppf(truthful)
    scores = np.random.default_rng(0).binomial(2000, truthful, 100)
    bounds = np.array([mu_lower_bound(2000, 2000, correct, 0) for correct in scores])
    assert within_risk(bounds > mu)
    # The mechanism's own ε is 1: the bound is on μ, and converts to ε only along a Gaussian curve.
    assert epsilon_for(np.median(bounds), 1e-6) > 1


def test_a_rare_total_leak_is_covered_by_the_slack():
    # With a chance of 0.06 everything is revealed, and otherwise nothing: μ is 0.
    assert mu_lower_bound(1000, 1000, 1000, slack=0.06) == 0
    assert mu_lower_bound(1000, 1000, 1000, slack=0) > 1
    included = np.arange(20_000) % 2 == 0
    revealed = included & (np.arange(20_000) < 1000)
    assert independent_mu_lower_bound(1.0 * revealed, included, 0.05, 0.05) == 0
    assert independent_mu_lower_bound(1.0 * revealed, included, 0, 0.05) > 1


def test_the_independent_bound_matches_exact_binomial_limits():
    included = np.arange(2000) < 1000
    found, alarms = (binomtest(count, 1000).proportion_ci(0.99) for count in (700, 0))
    bound = independent_mu_lower_bound(1.0 * (np.arange(2000) < 700), included, 0, 0.05)
    assert bound == pytest.approx(norm.ppf(found.low) - norm.ppf(alarms.high))


def test_ties_and_lopsided_coins_show_nothing():
    for included in (np.arange(500) % 2 == 0, np.ones(500, bool), np.zeros(500, bool)):
        assert independent_mu_lower_bound(np.zeros(500), included, 0, 0.05) == 0
        assert count_correct(np.zeros(500), included, 100) == 50


def test_impossible_counts_are_refused():
    with pytest.raises(ValueError, match="more correct guesses"):
        mu_lower_bound(100, 10, 11, 0)
