import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, ndtr, ndtri
from sklearn.metrics import log_loss, roc_auc_score, roc_curve

from hushfit.audit import membership
from hushfit.audit.findings import Claim
from hushfit.audit.roc import Roc
from hushfit.audit.signals import log_likelihoods
from hushfit.errors import InputError
from hushfit.privacy.gdp import mu_for

CLAIM = Claim(1.0, 1e-6, mu_for(1.0, 1e-6))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def groups(members, non_members):
    return np.arange(members + non_members) < members


def world(rng, members, shift, difficulty=0.0, count=0, rows=1):
    """Arguments for an attack on models that each add `shift` to a member's logit, under noise of 1."""
    owners = np.repeat(np.arange(len(members)), rows)
    usual = difficulty * rng.normal(size=len(owners))
    splits = membership.reference_splits(len(members), count, generator=rng)
    trained = np.vstack([members, splits])[:, owners]
    signals = log_expit(usual + shift * trained + rng.normal(size=trained.shape))
    return signals[0], owners, members, signals[1:], splits


def too_often(misses, trials):
    return stats.binomtest(int(misses), trials, 0.05, alternative="greater").pvalue < 0.001


def test_log_likelihoods_agree_with_scikit_learn_and_scipy(rng):
    shares, labels = rng.dirichlet(np.ones(3), 50), rng.integers(3, size=50)
    assert -log_likelihoods(shares, np.eye(3)[labels], "multiclass").mean() == pytest.approx(log_loss(labels, shares))
    binary = log_likelihoods(shares[:, :1], labels[:, None] == 0, "binary")
    assert -binary.mean() == pytest.approx(log_loss(labels == 0, shares[:, 0]))
    numbers = log_likelihoods(shares[:, :1], shares[:, 1:2], "regression")
    assert numbers == pytest.approx(stats.norm.logpdf(shares[:, 0], shares[:, 1]) - stats.norm.logpdf(0))


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_only_a_missing_outcome_gives_no_signal(kind):
    signals = log_likelihoods(np.zeros((2, 1)), np.array([[1], [np.nan]]), kind)
    assert np.isfinite(signals[0]) and np.isnan(signals[1])


def test_reference_splits_are_balanced_both_ways():
    splits = membership.reference_splits(101, 16)
    assert set(splits.sum(axis=0)) == {8} and set(splits.sum(axis=1)) == {50, 51}
    assert len(np.unique(splits, axis=0)) == 16


def test_the_curve_agrees_with_scikit_learn(rng):
    members = groups(3000, 1999)
    scores = rng.normal(size=len(members)) + members
    false, true, _ = roc_curve(members, scores, drop_intermediate=False)
    assert Roc(scores, members, rng).true_positive_rate(0.01)["value"] == pytest.approx(true[false < 0.01].max())
    assert Roc(scores.round(), members, rng).auc()[0] == pytest.approx(roc_auc_score(members, scores.round()))


def test_ties_favour_nobody_although_members_come_first(rng):
    figures = membership.attack(np.zeros(8000), np.arange(8000), groups(4000, 4000), generator=rng).figures
    assert figures["auc"] == 0.5 and figures["tpr"]["0.01"]["value"] < 0.02 and figures["epsilon_lower_bound"] == 0


@pytest.mark.parametrize(("sizes", "shift"), [((600, 60), 0), ((600, 60), 1.5), ((1500, 1500), 1)])
def test_intervals_cover_the_true_curve(rng, sizes, shift):
    members, misses = groups(*sizes), np.zeros(2)
    for _ in range(300):
        curve = Roc(rng.normal(size=len(members)) + shift * members, members, rng)
        (_, low, high), rate = curve.auc(), curve.true_positive_rate(0.01)
        misses += [
            not low <= ndtr(shift / 2**0.5) <= high,
            not rate["low"] <= ndtr(ndtri(0.01) + shift) <= rate["high"],
        ]
    assert not too_often(misses.max(), 300)


def test_with_no_signal_the_bounds_of_the_chosen_attack_hold(rng):
    misses = np.zeros(4)
    for _ in range(120):
        finding = membership.attack(*world(rng, groups(600, 500), 0, 2, 4), CLAIM, generator=rng)
        low, high = finding.figures["auc_interval"]
        rates = [not found["low"] <= float(rate) <= found["high"] for rate, found in finding.figures["tpr"].items()]
        misses += [not low <= 0.5 <= high, finding.figures["epsilon_lower_bound"] > 0, *rates]
        assert not finding.contradicts
    assert not too_often(misses.max(), 120)


def test_the_epsilon_bound_comes_close_to_randomised_response_from_below(rng):
    members = groups(20_000, 20_000)
    answers = members ^ (rng.random(len(members)) < 1 / (1 + np.e))
    assert 0.85 < Roc(answers.astype(float), members, rng).epsilon_lower_bound(1e-6) <= 1


def test_reference_models_see_past_the_difficulty_of_a_row(rng):
    finding = membership.attack(*world(rng, groups(3000, 3000), 2, 4, 16), generator=rng)
    plain, best = finding.figures["attacks"]["loss threshold"], ndtr(2 / 2**0.5)
    assert (
        finding.figures["attack"] == "LiRA"
        and plain["auc"] < 0.7
        and best - 0.03 < finding.figures["auc"] < best + 0.015
    )
    assert (finding.figures["members"], plain["members"]) == (2400, 3000)
    assert "gives away" in finding.verdict
    json.dumps(finding.figures, allow_nan=False)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_few_reference_models_still_help(rng, count):
    attacks = membership.attack(*world(rng, groups(1000, 1000), 2, 4, count), generator=rng).figures["attacks"]
    assert attacks["LiRA"]["auc"] > attacks["loss threshold"]["auc"] + 0.1


def test_misleading_reference_models_are_set_aside(rng):
    signals, owners, members, references, splits = world(rng, groups(1000, 1000), 2, 0, 4)
    noise = -rng.exponential(3, references.shape)
    assert (
        membership.attack(signals, owners, members, noise, splits, generator=rng).figures["attack"] == "loss threshold"
    )


def test_a_persons_rows_count_together_and_once(rng):
    signals, *rest = world(rng, groups(1000, 1000), 0.5, rows=9)
    signals[:90], signals[90::9] = np.nan, np.nan
    figures = membership.attack(signals, *rest, generator=rng).figures
    assert (figures["members"], figures["non_members"]) == (990, 1000) and figures["auc"] > 0.8


@pytest.mark.parametrize(("times", "contradicts"), [(1, False), (1.5, True)])
def test_only_a_curve_above_the_claim_contradicts_it(rng, times, contradicts):
    finding = membership.attack(*world(rng, groups(50_000, 50_000), times * CLAIM.mu), CLAIM, generator=rng)
    assert finding.contradicts is contradicts and ("does not hold" in finding.verdict) is contradicts


def test_scarce_non_members_are_owned_up_to(rng):
    finding = membership.attack(*world(rng, groups(600, 60), 0), CLAIM, generator=rng)
    assert finding.figures["tpr"]["0.01"]["value"] is None
    assert "too few people" in finding.verdict and "no proof" in finding.verdict
    assert membership.attack(*world(rng, groups(600, 60), 4), CLAIM, generator=rng).contradicts
    with pytest.raises(InputError, match="at least 20"):
        membership.attack(*world(rng, groups(600, 5), 0))
