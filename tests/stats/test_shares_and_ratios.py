"""Shares of a yes/no column, ratios of sums, and columns of zeros."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize

from hushfit import InputError, stats
from hushfit.stats.numbers import ratio_interval

from support.statistics import HARDLY_ANY_NOISE, answer, charges, values_of

FLAGS = pl.DataFrame(
    {
        "age": np.arange(1500) % 70 + 18,
        "smoker": [True, False, False, False, True] * 300,
        "ward": ["Heart", "Lung", None] * 500,
        "readmitted": ["NO", "NO", "NO", "<30"] * 375,
        "claim": np.where(np.arange(1500) < 12, 250, 0),
        "fee": 0,
    }
)


@pytest.mark.parametrize("words", [("true", "false"), ("Yes", "no"), ("Y", "N"), ("1", "0.0"), ("是", "否")])
def test_a_share_is_of_those_who_answered(words):
    table = pl.DataFrame({"said": [words[0], *[words[1]] * 3, None, "perhaps"] * 100, "other": 1})
    assert answer(table, "share", "said", allowance=HARDLY_ANY_NOISE).figures[0].value == pytest.approx(0.25, abs=1e-3)


def test_a_yes_no_column_has_a_share_a_mean_and_a_sum_with_nothing_declared():
    assert stats.share(FLAGS, "smoker", epsilon=0.5).value == pytest.approx(0.4, abs=0.03)
    assert stats.mean(FLAGS, "smoker", epsilon=0.5).value == pytest.approx(0.4, abs=0.03)
    assert stats.sum(FLAGS, "smoker", epsilon=0.5).value == pytest.approx(600, abs=45)
    assert stats.share(FLAGS, "ward", "heart", epsilon=0.5).value == pytest.approx(0.5, abs=0.04)
    declared = {"columns": {"smoker": {"categories": [False, True]}}}
    assert stats.mean(FLAGS, "smoker", schema=declared, epsilon=0.5).shares == {"mean": 1}
    assert stats.share(FLAGS, "fee", 1, epsilon=0.5).value < 0.03


def test_a_ratio_is_of_sums_over_the_rows_that_have_both():
    table = pl.DataFrame({"cost": [10, 90, 500, None] * 200, "days": [1, 4, None, 50] * 200})
    found = answer(table, "ratio", "cost", per="days", allowance=HARDLY_ANY_NOISE)
    assert found.figures[0].value == pytest.approx(100 / 5, rel=1e-3)
    clamped = answer(table, "ratio", "cost", per="days", per_bounds=(0, 3), allowance=HARDLY_ANY_NOISE)
    assert (clamped.figures[0].value, clamped.clamped.value) == (pytest.approx(100 / 4, rel=1e-3), 200)


def test_a_ratio_s_interval_ends_where_the_hypothesis_of_that_ratio_is_rejected():
    def excess(ratio):
        return abs(70 - ratio * 20) - np.hypot(9, ratio * 5)

    ends = optimize.brentq(excess, -100, 3.5), optimize.brentq(excess, 3.5, 100)
    assert ratio_interval(70, 9, 20, 5) == pytest.approx(ends)


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
@pytest.mark.parametrize(
    ("statistic", "options", "truth"),
    [
        ("share", {}, 1 / 5),
        ("ratio", {"per": "days", "per_bounds": (0, 8)}, 1 / 30),
        ("ratio", {"per": "loss", "per_bounds": (-8, 1)}, -1 / 30),
    ],
)
def test_intervals_cover_and_are_not_idly_wide(statistic, options, truth, mechanism):
    days = np.tile([4, 5, 6, 7, 8], 9000)
    table = pl.DataFrame({"group": np.arange(45_000) // 50, "died": np.where(days == 8, "yes", "no"), "days": days})
    asked = {"by": {"group": range(1, 900)}, "mechanism": mechanism, **options}
    figures = answer(table.with_columns(loss=-days), statistic, "died", **asked).figures[:900]
    shown = [figure for figure in figures if figure.value is not None]
    # Of 900, 45 are due to miss. Under 1e-4 of binomial counts lie outside these.
    assert len(shown) > 890 and 18 <= sum(not figure.low <= truth <= figure.high for figure in shown) <= 80
    assert np.median([figure.value for figure in shown]) == pytest.approx(truth, rel=0.1)


def test_a_column_of_zeros_is_answered_with_zeros():
    asked = ["sum fee", "mean fee", "quantile fee q=0.5,0.9", "ratio fee per=age", "share fee", "histogram fee"]
    result = stats.summary(FLAGS, asked, epsilon=2)
    for name in ("sum fee", "mean fee", "quantile fee", "ratio fee per age"):
        assert {(each.value, each.low, each.high) for each in result.of(name).figures} == {(0, 0, 0)}
        assert result.of(name).bounds == (0, 0)
    assert result.of("share fee").value < 0.03
    assert [figure.key[:3] for figure in result.of("histogram fee").figures if figure.value > 100] == ["[0,"]
    assert sum(result.shares.values()) == pytest.approx(1, abs=1e-4)


def test_one_person_among_zeros_changes_no_verdict_and_hidden_values_are_owned_up_to():
    one = FLAGS.with_columns(fee=np.where(np.arange(1500) == 7, 5000, 0))
    assert stats.sum(one, "fee", epsilon=1).value == 0
    spread = pl.DataFrame({"x": [0.0] * 1500 + [2.0**power for power in range(50)]})
    found = answer(spread, "sum", "x")
    assert values_of(found) == {None: 0} and found.clamped.value == pytest.approx(50, abs=12)
    assert "Only zeros" in found.notes[0]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("share ward", "positive=VALUE after"),
        ("share readmitted", "positive=VALUE after"),
        ("mean readmitted", "doesn't hold numbers, or yes and no"),
        ("share age", "just yes and no"),
        ("share ward positive=Haert", "spelling"),
        ("share ward positive=yes", "spelling"),
        ("share ward positive=N/A", "missing value"),
        ("mean age positive=1", "no meaning"),
        ("mean claim", "range of 'claim'"),
        ("ratio age", "`per=`"),
        ("ratio age per=age", "itself"),
        ("ratio age per=fee", "zeros"),
        ("ratio age per=claim", "per_bounds=LOW,HIGH after"),
        ("ratio age per=ward", "doesn't hold numbers"),
    ],
)
def test_a_refusal_costs_nothing(asked, cause):
    with pytest.raises(InputError, match=cause):
        stats.summary(FLAGS, asked, epsilon=1)
    assert not charges()


def test_noise_takes_no_sum_or_ratio_of_positive_values_under_zero():
    table = pl.DataFrame({"group": np.arange(6000) // 200, "cost": 1, "days": 1})
    asked = {"by": {"group": range(1, 30)}, "bounds": (0, 10**6)}
    for found in (
        answer(table, "sum", "cost", **asked),
        answer(table, "ratio", "cost", per="days", per_bounds=(0, 1), **asked),
    ):
        assert min(each.low for each in found.figures if each.value is not None) == 0
    signed = answer(table, "sum", "cost", **asked | {"bounds": (-1, 10**6)})
    assert min(each.low for each in signed.figures) < 0
