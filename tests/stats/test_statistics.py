"""The mechanisms of `hushfit stats`, without a ledger."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hushfit.io.table import read_table
from hushfit.privacy import mechanisms
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import pure_epsilon
from hushfit.privacy.units import Units
from hushfit.stats.learning import Learner
from hushfit.stats.numbers import noisy_quantile, ratio_interval
from hushfit.stats.ordering import Order
from hushfit.table_model.queries import local
from hushfit.table_model.queries.local import LocalBackend
from hushfit.table_model.queries.statistics import (
    ByCategory,
    ByInterval,
    Contributions,
    Counts,
    EveryRow,
    Tabulation,
    quantile_scores,
)
from hushfit.table_model.schema import Column

from support.statistics import ALLOWANCE, answer

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 11), st.floats(allow_nan=False)), max_size=40)


def backend_of(columns):
    table = read_table(pl.DataFrame(columns))
    return LocalBackend.unsplit(table, Units.of_rows(table.cells.height))


def test_three_decimals_beside_a_plain_one_are_no_thousands():
    gravities = backend_of({"sg": ["1", "1.005", "1.015", "1.025", "1.035"] * 600})
    column = Learner(gravities, PrivacyFilter(ALLOWANCE)).numeric(Column(name="sg"))
    assert (column.kind, column.decimal, column.whole_numbers) == ("number", ".", False)


def visits(people=1500):
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(people), rng.integers(1, 4, people))
    wards, drugs = ["Heart", "Lung"], list("ABCD")
    columns = {"ward": rng.choice(wards, len(who)), "drug": rng.choice(drugs, len(who), p=[0.1, 0.5, 0.3, 0.1])}
    columns |= {"insured": rng.choice(["yes", "no"], len(who)), "fee": 0}
    return pl.DataFrame({"who": who, "cost": rng.uniform(10, 60, len(who)).round(2), **columns})


@given(ROWS, ROWS, st.integers(1, 5), st.floats(0.01, 0.99), st.floats(-50, 50))
def test_one_person_moves_totals_and_scores_by_at_most_the_bound(others, own, max_rows, level, offset):
    def gathered(rows):
        owners, cells = (np.array([row[part] for row in rows], dtype=np.int64) for part in (0, 1))
        return Contributions(owners, cells, (3, 4), max_rows), np.array([row[2] for row in rows])

    (before, few), (after, more) = gathered(others), gathered([(9, *row[1:]) for row in own] + others)
    bound = Tabulation(groups=EveryRow(), cells=EveryRow(), max_rows=max_rows).bound
    assert np.abs(after.totals(more) - before.totals(few)).sum() <= bound
    assert (after.totals() >= before.totals()).all()
    scores = [quantile_scores(rows.totals(), level, offset) for rows in (before, after)]
    assert np.abs(scores[1] - scores[0]).max(axis=1).sum() <= bound * max(level, 1 - level)
    assert (scores[1].max(axis=1) == 0).all()


@pytest.mark.parametrize(
    ("values", "options", "filled"),
    [
        ([0, 100, 100.5], {"bounds": (0, 100), "bins": 4}, ["[0, 25)", "[75, 100]", "> 100"]),
        ([-1, 100], {"bounds": (0, 100)}, ["< 0", "[95, 100]"]),
        ([0.3, 0.7, 1], {"bounds": (0, 1), "bins": 10}, ["[0.3, 0.4)", "[0.7, 0.8)", "[0.9, 1]"]),
        ([1, 4, 5], {"bounds": (1, 5)}, ["[1, 2)", "[4, 5)", "[5, 6)"]),
        ([0, 1], {}, ["[0, 1)", "[1, 2)"]),
        ([18, 65], {"bins": [18, 40, 65]}, ["[18, 40)", ">= 65"]),
    ],
)
def test_a_value_on_an_edge_is_in_the_bin_whose_name_holds_it(values, options, filled):
    table = pl.DataFrame({"x": [float(value) for value in values] * 300})
    figures = answer(table, "histogram", "x", allowance=PrivacyCost(100, 1e-8), **options).figures
    assert [figure.key for figure in figures if figure.value > 150] == filled


QUESTIONS = [
    ("count", None, {}),
    ("count", "who", {}),
    ("sum", "cost", {}),
    ("mean", "cost", {"mechanism": "laplace"}),
    ("quantile", "cost", {"q": [0.2, 0.5]}),
    ("histogram", "cost", {}),
    ("histogram", "drug", {}),
    ("top", "drug", {"k": 2}),
    ("share", "drug", {"positive": "B", "by": ["ward", "cost"]}),
    ("ratio", "cost", {"per": "insured", "by": "cost=20,40"}),
    ("count", "who", {"also": ["mean insured", "sum cost", "histogram cost", "mean fee"], "by": ["ward", "drug"]}),
]


@pytest.mark.parametrize(("statistic", "column", "options"), QUESTIONS)
def test_every_mechanism_of_an_answer_keeps_its_sensitivity_and_all_fit_the_charge(
    monkeypatch, statistic, column, options
):
    """Replays one run's noisy results on a table with one more, extreme, person, and compares what was fed in."""
    first, second = [], []
    calls = first

    def watch(module, name, sensitivity_used):
        real = getattr(module, name)

        def watched(exact, *arguments, **keywords):
            result = real(exact, *arguments, **keywords) if calls is first else first[len(second)][2]
            calls.append((exact, arguments, result, sensitivity_used))
            return result

        monkeypatch.setattr(module, name, watched)

    def keys_moved(old, new, _):
        return sum(abs(new.get(key, 0) - old.get(key, 0)) for key in old | new)

    watch(local, "noisy_counts", lambda old, new, _: np.abs(new - old).sum())
    watch(local, "noisy_common_keys", keys_moved)
    watch(local, "noisy_total", lambda old, new, bound: np.linalg.norm(new - old) / bound)
    watch(local, "laplace_total", lambda old, new, bound: np.abs(new - old).sum() / bound)
    watch(local, "noisy_best", lambda old, new, bound: np.abs(new - old).max(axis=1).sum() / bound)
    # The same secret choices for everyone in both runs.
    monkeypatch.setattr("hushfit.privacy.units.pick_below", np.zeros_like)
    monkeypatch.setattr(
        "hushfit.table_model.queries.rows.keyed_words", lambda key, units: np.zeros((len(units), 4), np.uint32)
    )

    table = visits()
    extreme = {"who": 10**6, "cost": [1e15, -1e15, 1e15] * 200, "ward": ["Heart", "Lung", "Zzyzx"] * 200, "drug": "B"}
    extreme |= {"insured": "yes", "fee": 10**15}
    options = {"by": "ward"} | options
    before = answer(table, statistic, column, "who", **options)
    calls = second
    larger = pl.concat([pl.DataFrame(extreme), table], how="diagonal_relaxed")
    assert answer(larger, statistic, column, "who", **options) == before
    assert before.figures
    for (old, arguments, _, used), (new, same, _, _) in zip(first, second, strict=True):
        assert arguments == same
        assert used(old, new, arguments[0]) <= 1
    spent = [arguments[-1] for _, arguments, _, _ in first]
    assert 0.999 * ALLOWANCE.mu_squared < sum(part.mu_squared for part in spent) <= ALLOWANCE.mu_squared
    assert sum(part.slack for part in spent) <= ALLOWANCE.slack


@pytest.mark.parametrize(
    ("mechanism", "law", "scale"),
    [("gaussian", stats.norm, 3 / 0.5), ("laplace", stats.laplace, 3 / pure_epsilon(ALLOWANCE))],
)
def test_noise_has_the_scale_paid_for_and_not_one_a_tenth_off(mechanism, law, scale):
    cells = ByInterval(column=Column(name="x", decimal="."), cuts=range(15_999))
    empty = Counts(tabulation=Tabulation(groups=EveryRow(), cells=cells, max_rows=3))
    order = Order(backend_of({"x": ["none"], "y": [1]}))
    ordered = getattr(order, mechanism)(empty, ALLOWANCE)
    order.place()
    noise, margin = ordered.values, ordered.margin

    def fits(scale):
        return abs(np.abs(noise).mean() / (scale * law.expect(abs)) - 1) < 0.047

    assert fits(scale) and not fits(0.9 * scale) and not fits(1.1 * scale)
    assert stats.kstest(noise / scale, law.cdf).pvalue > 1e-8
    assert margin == pytest.approx(scale * law.ppf(0.975), rel=2e-6)  # The bound allows 1e-6 for rounding.


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
@pytest.mark.parametrize("statistic", ["count", "sum", "mean"])
def test_intervals_cover_and_are_not_idly_wide(statistic, mechanism):
    groups = [f"g{number}" for number in range(900)]
    frame = pl.DataFrame({"group": np.repeat(groups, 60), "x": np.tile([7, 9, 50], 18_000)})
    schema = {"columns": {"group": {"categories": groups}, "x": {"bounds": [0, 10], "decimal": "."}}}
    figures = answer(frame, statistic, "x", schema=schema, by="group", mechanism=mechanism).figures[:900]
    truth = {"count": 60, "sum": 520, "mean": 26 / 3}[statistic]
    figures = [figure for figure in figures if figure.value is not None]  # Laplace's tail hides a group now and then.
    assert len(figures) > 890
    misses = sum(not figure.low <= truth <= figure.high for figure in figures)
    # Counts are rounded outwards.
    assert (1 if statistic == "count" else 10) <= misses <= 86
    assert np.median([figure.value for figure in figures]) == pytest.approx(truth, rel=0.02)


@pytest.mark.parametrize("level", [0.5, 0.97])
def test_a_quantile_s_interval_covers(level):
    names = [f"g{number}" for number in range(300)]
    backend = backend_of({"group": np.repeat(names, 1010), "x": np.tile(np.arange(101), 3000)})
    cells = ByInterval(column=Column(name="x", decimal="."), cuts=tuple(np.arange(100) + 0.5))
    tabulation = Tabulation(groups=ByCategory(column="group", names=names), cells=cells, max_rows=1)
    low, middle, high = noisy_quantile(backend, tabulation, level, ALLOWANCE).T
    truth = math.ceil(101 * level) - 1
    assert ((low <= truth) & (truth <= high)).mean() > 0.95
    assert abs(np.median(middle) - truth) <= 1 and np.median(high - low) < 12


@pytest.mark.parametrize("only", [[[1, 1]], [[1, -1]]])
def test_no_cell_can_be_counted_twice_for_one_price(only):
    cells = ByCategory(column="x", names=("a", "b"))
    with pytest.raises(ValueError, match="different places"):
        Counts(tabulation=Tabulation(groups=EveryRow(), cells=cells, max_rows=1), only=np.array(only))


def test_a_ratio_has_no_interval_when_its_divisor_could_be_zero():
    assert ratio_interval(5, 1, 2, 3) is None
    assert ratio_interval(6, 2, 4, 0) == (1, 2)


def test_a_thin_tail_of_busy_people_is_inside_the_learned_bounds():
    who = np.repeat(np.arange(600), 50)
    frame = pl.DataFrame({"who": who, "paid": np.where(np.arange(len(who)) % 100 == 0, 9000, 3)})
    result = answer(frame, "sum", "paid", "who")
    assert result.bounds[1] >= 9000 and result.max_rows >= 50


def test_years_and_dates_get_close_bounds_and_dates_come_back_as_dates():
    days = pl.Series(np.arange(19_000, 19_701).repeat(5)).cast(pl.Date)
    frame = pl.DataFrame({"day": days, "year": np.arange(len(days)) % 20 + 2000})
    low, high = answer(frame, "mean", "year").bounds
    assert low <= 2000 and high >= 2019 and high - low < 2200
    for statistic in ("mean", "quantile"):
        assert "2022-10-15" < answer(frame, statistic, "day").figures[0].value < "2023-03-01"


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace"])
def test_when_the_noise_hides_everything_there_is_no_figure(monkeypatch, mechanism):
    frame = pl.DataFrame({"x": [1.5, 2.5], "gap": [None, "a"]})
    result = answer(frame, "sum", "x", mechanism=mechanism)
    assert not result.figures and "--bounds" in result.notes[0]
    monkeypatch.setattr(mechanisms, "key_threshold", lambda _: 100)
    assert not answer(pl.concat([frame[:1]] * 300), "top", "gap", mechanism=mechanism).figures
