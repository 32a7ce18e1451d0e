"""Figures by threshold, against exact values on fresh rows."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

import hushfit
from hushfit.table_model.score_histogram import ScoreHistogram, spread_inside
from hushfit.table_model.thresholds import Thresholds

from support.brief_training import few_steps
from support.clinic import clinic, train

NAMES = ("sensitivity", "specificity", "precision", "alert_rate")
WITHOUT_TORCH = """
import sys
from hushfit.cli.main import app
app(standalone_mode=False)
assert "torch" not in sys.modules
"""


def exact(predicted, chance, threshold):
    alert = predicted >= threshold
    specificity = np.average(~alert, weights=1 - chance)
    figures = np.average(alert, weights=chance), specificity, chance[alert].mean(), alert.mean()
    return dict(zip(NAMES, figures, strict=True))


def noisy_histogram(rng, scores, rows, bins, deviation, made_up_spread=1.0):
    """Of a calibrated model. The made-up rows' scores are spread more or less widely than the real ones."""
    cuts, held = np.quantile(scores, np.arange(1, bins) / bins), rng.choice(scores, rows)
    cells = np.searchsorted(cuts, held) + bins * (rng.random(rows) < expit(held))
    counts = rng.normal(np.bincount(cells, minlength=2 * bins), deviation).tolist()
    inside = spread_inside(cuts, scores.mean() + made_up_spread * (scores[:2000] - scores.mean()))
    return ScoreHistogram(
        cuts=cuts, negatives=counts[:bins], positives=counts[bins:], deviation=deviation, rows_per_unit=1, inside=inside
    )


@pytest.mark.parametrize(
    ("rows", "bins", "deviation", "made_up_spread", "widest"),
    [(1000, 32, 0, 1, 0.15), (4000, 16, 15, 1, 0.2), (50_000, 4, 1, 0.7, 0.3), (3000, 8, 7, 1.4, 0.2)],
    ids=["sampling", "noise", "wide bins", "all three"],
)
def test_intervals_cover_the_truth(rows, bins, deviation, made_up_spread, widest):
    rng = np.random.default_rng(0)
    scores = rng.normal(-1.5, 1.2, 100_000)
    truths = {threshold: exact(expit(scores), expit(scores), threshold) for threshold in (0.05, 0.15, 0.3, 0.5)}
    covered, widths, bins_covered = [], [], []
    for _ in range(20):
        figures = Thresholds(noisy_histogram(rng, scores[:20_000], rows, bins, deviation, made_up_spread))
        stated = [(getattr(figures.at(at), name), truth[name]) for at, truth in truths.items() for name in NAMES]
        covered.append([each.low <= true <= each.high for each, true in stated])
        widths += [each.high - each.low for each, _ in stated]
        middle, chances = figures.calibration()[bins // 2], expit(scores[:20_000])
        rate = chances[(chances > middle.start) & (chances <= middle.end)].mean()
        bins_covered.append(middle.observed is None or middle.observed.low <= rate <= middle.observed.high)
    assert np.mean(covered) > 0.93
    assert min(*np.mean(covered, axis=0), np.mean(bins_covered)) > 0.83
    assert np.mean(widths) < widest


def alert_rates(rng, scores, rate, **histogram):
    """The errors and widths of 20 alert rates whose truth is about `rate`, and the share of them that hold."""
    threshold = np.quantile(expit(scores), 1 - rate)
    true = np.mean(expit(scores) >= threshold)
    stated = [Thresholds(noisy_histogram(rng, scores, **histogram)).at(threshold).alert_rate for _ in range(20)]
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in stated]).T
    return values - true, highs - lows, np.mean((lows <= true) & (true <= highs))


def test_the_usual_thresholds_are_cuts_whose_intervals_are_at_most_twice_as_wide_as_needed():
    rng = np.random.default_rng(0)
    scores = rng.normal(-1.5, 1.2, 20_000)
    decisions = [Thresholds(noisy_histogram(rng, scores, 5000, 8, 5, 0.7)).usual()[0] for _ in range(60)]
    (threshold,) = {each.threshold for each in decisions}
    assert len(str(threshold)) <= 7
    true = np.mean(expit(scores) >= threshold)
    values, lows, highs = np.array([(d.alert_rate.value, d.alert_rate.low, d.alert_rate.high) for d in decisions]).T
    assert np.mean((lows <= true) & (true <= highs)) >= 0.9
    assert np.mean(highs - lows) < 2 * (2 * 1.96 * values.std())


def test_intervals_hold_where_made_up_scores_hardly_reach():
    rng = np.random.default_rng(0)
    scores = rng.normal(-1.5, 1.2, 20_000)
    assert alert_rates(rng, scores, 0.07, rows=5000, bins=8, deviation=5, made_up_spread=0.48)[2] >= 0.95


@pytest.mark.parametrize(("lump", "share"), [(-3.5, 0.2), (-1.05, 0.05), (-0.4, 0.2), (1.5, 0.1)])
def test_intervals_hold_on_both_sides_of_a_score_that_many_rows_share(lump, share):
    rng = np.random.default_rng(0)
    smooth = rng.normal(-1.5, 1.2, 20_000)
    # Neither the made-up rows nor the cuts know of it.
    unaware = noisy_histogram(rng, smooth, 10, 8, 5)
    scores = np.where(rng.random(len(smooth)) < share, lump, smooth)
    truths = {at: exact(expit(scores), expit(scores), at) for at in expit(lump + np.array([-0.01, 0.01]))}
    held = []
    for _ in range(12):
        drawn = rng.choice(scores, 8000)
        cells = np.searchsorted(unaware.cuts, drawn) + 8 * (rng.random(len(drawn)) < expit(drawn))
        counts = rng.normal(np.bincount(cells, minlength=16), 5).tolist()
        figures = Thresholds(unaware.model_copy(update={"negatives": counts[:8], "positives": counts[8:]}))
        stated = [(getattr(figures.at(at), name), truth[name]) for at, truth in truths.items() for name in NAMES]
        held.append([each is None or each.low <= true <= each.high for each, true in stated])
        assert sum(each is not None for each, _ in stated) >= 6
    assert np.mean(held, axis=0).min() > 0.8


@pytest.mark.parametrize("cuts", [(0,), (0, 1), (0, 0, 1), (-1, 0, 1, 2)])
@pytest.mark.filterwarnings("error")
def test_few_bins_and_empty_ones_give_falling_alert_rates(cuts):
    counts = [500, *[-3] * (len(cuts) - 1), 500]
    inside = spread_inside(np.array(cuts), np.linspace(-3, 3, 500))
    histogram = ScoreHistogram(
        cuts=cuts, negatives=counts, positives=counts, deviation=2, rows_per_unit=1, inside=inside
    )
    rates = [each.alert_rate.value for each in Thresholds(histogram).curve() if each.alert_rate]
    assert len(rates) > 50
    assert rates == sorted(rates, reverse=True)


def test_a_threshold_is_found_for_a_sensitivity_or_an_alert_rate():
    rng = np.random.default_rng(0)
    chances = expit(scores := rng.normal(-1.5, 1.2, 100_000))
    figures = Thresholds(noisy_histogram(rng, scores, 200_000, 8, 1))
    for name, find in (("sensitivity", figures.for_sensitivity), ("alert_rate", figures.for_alert_rate)):
        for wanted in (0.1, 0.8):
            found = find(wanted)
            assert getattr(found, name).value == pytest.approx(wanted, abs=0.005)
            assert exact(chances, chances, found.threshold)[name] == pytest.approx(wanted, abs=0.02)
    assert figures.for_sensitivity(1).sensitivity.value == figures.at(0).alert_rate.low == 1
    assert figures.for_alert_rate(0).alert_rate.value == figures.at(1).sensitivity.high == 0
    assert figures.at(1).precision is None


def test_nothing_is_claimed_where_noise_swamps_the_counts():
    inside = spread_inside(np.zeros(1), np.linspace(-1, 1, 50))
    swamped = ScoreHistogram(
        cuts=[0], negatives=[9, -4], positives=[-8, 2], deviation=50, rows_per_unit=1, inside=inside
    )
    assert {getattr(each, name) for each in Thresholds(swamped).usual() for name in NAMES} == {None}


def test_a_run_from_its_label_to_its_alerts(tmp_path):
    fresh, chance = clinic(20_000, seed=1)
    folder = train(clinic(20_000)[0], "readmitted", epsilon=3).save(tmp_path / "run")
    run = hushfit.load(folder)
    predicted = run.predict(fresh)["p_Yes"].to_numpy()
    for threshold in np.quantile(predicted, [0.3, 0.6, 0.85]):
        for name, true in exact(predicted, chance, threshold).items():
            stated = getattr(run.at_threshold(threshold), name)
            assert abs(stated.value - true) < 1.5 * (stated.high - stated.low) < 0.6
    for threshold in (0, predicted[0], 1):
        assert np.array_equal(run.predict(fresh, threshold=threshold)["prediction"] == "Yes", predicted >= threshold)
    for bad in (-0.1, 20, np.nan, "0.2"):
        with pytest.raises(hushfit.InputError, match="from 0 to 1"):
            run.predict(fresh, threshold=bad)
    assert "| Threshold | Sensitivity |" in (folder / "release/README.md").read_text()
    assert 'id="thresholds"' in (folder / "internal/report.html").read_text()

    def command(*arguments):
        line = [sys.executable, "-c", WITHOUT_TORCH, *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, check=True)

    shown = json.loads(command("thresholds", folder / "release", "--at", 0.2, "--sensitivity", 0.8, "--json").stdout)
    assert shown["positive"] == "Yes"
    assert shown["thresholds"][0]["precision"]["value"] == run.at_threshold(0.2).precision.value
    assert shown["thresholds"][1]["sensitivity"]["value"] == pytest.approx(0.8, abs=0.01)
    fresh[:200].write_csv(tmp_path / "new.csv")
    alerts = command("predict", folder, tmp_path / "new.csv", "--threshold", 0.2)
    assert alerts.stdout.count("\nYes,") == (predicted[:200] >= 0.2).sum()
    assert "“Yes”" in alerts.stderr


@pytest.mark.parametrize(("target", "why"), [("age", "predicts a number"), ("ward", "`positive=`")])
@few_steps()
def test_only_two_classes_have_a_threshold(target, why):
    run = train(table := clinic()[0], target, epsilon=3)
    assert run.label.score_histogram is None
    for use in (lambda: run.at_threshold(0.5), lambda: run.predict(table, threshold=0.5)):
        with pytest.raises(hushfit.InputError, match=why):
            use()


def test_a_label_without_a_histogram_says_so():
    release = next((Path(__file__).parents[1] / "stored/table-run-1").rglob("label.json")).parent
    with pytest.raises(hushfit.InputError, match="no histogram"):
        hushfit.load(release).at_threshold(0.5)


def test_a_listed_threshold_is_not_rounded_past_a_score_that_many_rows_share():
    shared = logit(0.2) + 5e-5
    scores = np.repeat([-3, shared, shared + 1e-4, 0], [2000, 3000, 100, 900])
    cuts = np.array([-2, shared + 5e-5, -0.5])
    halves = tuple(np.bincount(np.searchsorted(cuts, scores)) / 2)
    histogram = ScoreHistogram(
        cuts=tuple(cuts),
        negatives=halves,
        positives=halves,
        deviation=1,
        rows_per_unit=1,
        inside=spread_inside(cuts, scores),
    )
    for decision in Thresholds(histogram).usual():
        assert decision.alert_rate.low <= np.mean(expit(scores) >= decision.threshold) <= decision.alert_rate.high
