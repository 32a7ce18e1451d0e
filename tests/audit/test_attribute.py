import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit

from hushfit.audit import attribute
from hushfit.audit.findings import Claim
from hushfit.audit.model_free import sample_rows
from hushfit.errors import InputError
from hushfit.privacy.gdp import mu_for

CLAIM = Claim(1.0, 1e-6, mu_for(1.0, 1e-6))


def attack(rng, for_members, for_others, sizes=(2000, 1000), rows=1, values=2):
    """A column that the others reveal three times in four, and a model that hints at it with the given strengths."""
    members = np.arange(sum(sizes)) < sizes[0]
    truth = rng.integers(values, size=len(members))
    clue = np.where(rng.random(len(truth)) < 0.75, truth, (truth + 1) % values)
    known = np.column_stack([clue, np.full(len(truth), np.nan)])
    hints = np.eye(values)[truth] * np.where(members, for_members, for_others)[:, None]
    likelihoods = log_expit(hints + rng.normal(size=hints.shape))
    owners = np.repeat(np.arange(len(members)), rows)
    return attribute.attack(likelihoods[owners], known[owners], truth[owners], owners, members, CLAIM, generator=rng)


def test_what_imputation_finds_is_not_blamed_on_the_model():
    finding = attack(np.random.default_rng(0), 0, 0)
    assert list(finding.figures["accuracy"].values()) == pytest.approx([0.75] * 4, abs=0.04)
    assert "adds nothing" in finding.verdict and "no proof" in finding.verdict
    json.dumps(finding.figures, allow_nan=False)


def test_knowledge_of_the_population_is_not_a_leak():
    finding = attack(np.random.default_rng(0), 3, 3)
    assert finding.figures["gain_over_imputation"]["low"] > 0.15 and finding.figures["population_gain"]["low"] > 0.15
    assert "people in general adds" in finding.verdict and "no proof" in finding.verdict and not finding.contradicts


@pytest.mark.parametrize("values", [2, 5])
def test_a_memorised_column_is_a_leak(values):
    finding = attack(np.random.default_rng(0), 4, 0, values=values)
    assert finding.figures["gain_over_non_members"]["low"] > 0.15 and finding.figures["member_gain"]["low"] > 0.15
    assert finding.figures["population_gain"]["low"] < 0 and finding.contradicts


def test_with_no_leak_the_bounds_hold_although_each_person_has_many_rows():
    rng = np.random.default_rng(1)
    findings = [attack(rng, 1, 1, sizes=(300, 60), rows=5) for _ in range(40)]
    for name in ("gain_over_non_members", "member_gain"):
        misses = sum(not found.figures[name]["low"] <= 0 <= found.figures[name]["high"] for found in findings)
        assert stats.binomtest(misses, len(findings), 0.05, alternative="greater").pvalue > 0.001
    assert not any(finding.contradicts for finding in findings)


def test_rows_without_a_value_or_an_outcome_are_skipped():
    likelihoods, truth, members = np.zeros((100, 2)), np.arange(100) % 2, np.arange(100) < 50
    likelihoods[:10], truth[-5:] = np.nan, -1
    figures = attribute.attack(likelihoods, np.empty((100, 0)), truth, np.arange(100), members).figures
    assert (figures["members"], figures["non_members"]) == (40, 45)
    with pytest.raises(InputError, match="at least 20"):
        attribute.attack(likelihoods * np.nan, np.empty((100, 0)), truth, np.arange(100), members)


def test_sampling_bounds_the_rows_and_keeps_every_scarce_non_member():
    owners = np.concatenate([np.arange(50_060), np.full(30_000, 50_059)])
    members = np.arange(50_060) < 50_000
    sampled = owners[sample_rows(owners, members, np.random.default_rng(0))]
    assert members[sampled].sum() == 10_000 and len(set(sampled[~members[sampled]])) == 60 and len(sampled) < 10_100
