"""Counts, amounts, weights and survival times: how they are declared, chosen, read and calibrated."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from hushfit.errors import InputError
from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.cells import encode, outcomes_of
from hushfit.table_model.checks import check_target, guess_task
from hushfit.table_model.fit.calibration import calibrate
from hushfit.table_model.fit.learner import blank_model
from hushfit.table_model.model import TableModel
from hushfit.table_model.outcomes import cumulative_hazard
from hushfit.table_model.profile.preparation import LARGEST_SHARE, prepare
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.calibration import ErrorSizes
from hushfit.table_model.queries.local import LocalBackend
from hushfit.table_model.queries.split import Split
from hushfit.table_model.schema import Schema
from hushfit.tabular.training.options import CentralOptions, read_job

from support.table_models import TASKS, levelled, random_model

ROWS = 20_000
EPSILON_1 = PrivacyCost(0.2355**2, 1e-7)
AMPLE = PrivacyCost(4.0, 1e-7)
RANDOM = np.random.default_rng(0)
X = RANDOM.choice([-1, 0, 1], ROWS)
YEARS = RANDOM.gamma(2, 1, ROWS).round(2) + 0.01


def job_on(y, others=(), **options):
    return read_job(pl.DataFrame({"x": X[: len(y)], "y": y, **dict(others)}), CentralOptions(target="y", **options))


def profiled(job, cost=AMPLE):
    budget = PrivacyFilter(cost)
    said = []
    backend = LocalBackend(job.private_rows(bytes(32)))
    schema = prepare(
        backend,
        job.declared,
        by_person=False,
        keep=(),
        privacy_filter=budget,
        on_column=lambda: None,
        on_choice=said.append,
    )
    assert schema.is_complete and 1 - budget.left <= LARGEST_SHARE
    return schema, said


def checked(job, cost=EPSILON_1):
    check_target(job.rows.table, job.rows.units, job.declared, cost, 1e-6)


@pytest.mark.parametrize(
    ("y", "kind", "guess"),
    [
        (RANDOM.negative_binomial(0.2, 0.5, ROWS), "count", "count"),
        (RANDOM.poisson(3, ROWS), "count", "count"),
        (RANDOM.negative_binomial(1, 0.15, ROWS), "count", "count"),
        (RANDOM.lognormal(8, 1, ROWS).round(2) * (RANDOM.random(ROWS) < 0.05), "amount", "amount"),
        (RANDOM.choice([1, 2, 3, 4, 5], ROWS, p=[0.5, 0.3, 0.12, 0.06, 0.02]), "multiclass", "classification"),
        (RANDOM.choice([0, 1, 2, 3], ROWS), "multiclass", "classification"),
        (RANDOM.choice([0, 100, 200], ROWS), "multiclass", "classification"),
        (RANDOM.choice([0.0, 1.0], ROWS, p=[0.95, 0.05]), "binary", "classification"),
        (RANDOM.normal(0, 3, ROWS).round(), "regression", "regression"),
        (RANDOM.lognormal(8, 0.8, ROWS).round(2), "regression", "regression"),
        (np.random.default_rng(0).lognormal(8, 1.8, ROWS).round(2), "amount", "amount"),
    ],
)
def test_the_task_is_chosen_from_the_values_and_said(y, kind, guess):
    job = job_on(y)
    schema, (said,) = profiled(job)
    assert schema.task.kind == kind and "since" in said and "--task" in said
    assert guess_task(job.rows.table, job.rows.units, job.declared, AMPLE).kind == guess


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"task": "regression"}, "regression"), ({"task": "amount"}, "amount"), ({"exposure": "years"}, "count")],
)
def test_options_outrank_the_values_and_a_schema_keeps_the_task(options, kind):
    y = (YEARS > 3).astype(int)
    schema, _ = profiled(job_on(y, {"years": YEARS}, **options))
    assert schema.task.kind == kind
    again = job_on(y, {"years": YEARS}, schema=schema, exposure=options.get("exposure"))
    assert profiled(again)[0].task == schema.task


def test_a_schema_passes_on_no_hazards_since_its_cost_leaves_them_out():
    others = {"seen": X > 0}
    schema, _ = profiled(job_on(YEARS, others, event="seen"))
    assert schema.task.hazards
    again = job_on(YEARS, others, event="seen", schema=schema).declared.task
    assert (again.times, again.hazards) == ((), ())


@pytest.mark.parametrize("classes", [("no", "yes"), ("Alive", "Dead"), ("0", "1"), ("否", "是")])
def test_two_hundred_of_a_known_class_are_enough(classes):
    job = job_on(np.where(np.arange(ROWS) < 200, classes[1], classes[0]))
    checked(job)
    assert profiled(job, EPSILON_1)[0].task.classes == tuple(sorted(classes))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exposure": "y"}, "two of"),
        ({"increasing": "x", "decreasing": "x"}, "two of"),
        ({"weight": "years", "drop": "years"}, "both used and left out"),
        ({"event": "seen", "exposure": "years"}, "its own exposure"),
        ({"exposure": "years", "task": "regression"}, "Only a count"),
        ({"task": "count", "positive": 1}, "no classes"),
        ({"increasing": "x", "categorical": "x"}, "to be a number"),
        ({"increasing": "ward"}, "doesn't hold numbers"),
        ({"weight": "x"}, "negative"),
        ({"event": "ward"}, "event's value"),
        ({"event": "status"}, "event's value"),
        ({"exposure": "years", "schema": {"columns": {"years": {"bounds": [-2, 0]}}}}, "no positive value"),
    ],
)
def test_an_outcome_that_makes_no_sense_is_refused(options, cause):
    others = {"years": YEARS, "seen": X > 0, "ward": np.where(X > 0, "Heart", "Lung"), "status": 1 + (X > 0)}
    with pytest.raises(InputError, match=cause):
        checked(job_on(YEARS.round(), others, **options))


def test_a_row_without_a_sound_outcome_has_none_and_a_long_exposure_keeps_its_rate():
    cells = pl.DataFrame({"y": ["2", "12", "1", "-1", None, "1", "1"], "years": ["2", "6", "0", "1", "1", None, "-1"]})
    outcomes = outcomes_of(cells, random_model([], TASKS["count"]).schema)
    assert outcomes.known.tolist() == [True, True, False, False, False, False, False]
    assert 1.3 * outcomes.targets[:2, 0] == pytest.approx([2, 6])
    assert 1.3 * outcomes.baselines[:2] == pytest.approx([0.4, 0.6])


@pytest.mark.parametrize("name", ["censored", "CNSR", "is_alive"])
def test_a_column_whose_1_may_mean_no_event_needs_the_events_value(name):
    flags = {name: (X > 0).astype(int)}
    with pytest.raises(InputError, match="may mean that the event was not seen"):
        checked(job_on(YEARS, flags, event=name))
    checked(job_on(YEARS, flags, event=name, positive="0"))
    checked(job_on(YEARS, {name: np.where(X > 0, "censored", "dead")}, event=name))


def test_a_license_is_not_taken_for_censoring():
    checked(job_on(YEARS, {"license_revoked": (X > 0).astype(int)}, event="license_revoked"))


@pytest.mark.parametrize(("sigma", "kind"), [(0.3, "regression"), (2, "amount")])
def test_declared_bins_make_no_long_tail_unless_values_fill_them(sigma, kind):
    y = np.random.default_rng(0).lognormal(3, sigma, ROWS).round(2)
    schema, _ = profiled(job_on(y, schema={"columns": {"y": {"bins": [0, 10, 20, 40, 100, 1000]}}}))
    assert schema.task.kind == kind


def test_events_are_read_in_their_common_spellings():
    seen = ["1", "1.0", "Yes", "TRUE", "Dead", "0", "no", "False", "alive", " Censored", "2", "maybe", None]
    outcomes = outcomes_of(pl.DataFrame({"y": "50", "seen": seen}), random_model([], TASKS["survival"]).schema)
    np.testing.assert_array_equal(outcomes.targets[:, 0], [1] * 5 + [0] * 5 + [np.nan] * 3)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("survival", {"hazards": (1.0,)}),
        ("survival", {"times": (400, 100)}),
        ("survival", {"hazards": (1, -1, 1)}),
        ("survival", {"event": "absent"}),
        ("count", {"exposure": "y"}),
        ("count", {"centre": -1}),
        ("amount", {"weight": "age"}),
    ],
)
def test_a_site_refuses_an_unsound_outcome_before_it_reads_a_row(kind, change):
    model = random_model([levelled("age", bins=[20, 60])], TASKS[kind])
    fields = {"weights": model.tensors(), "side": Split(name="training", share=0.1)}
    ErrorSizes(described=model.schema, **fields)
    with pytest.raises(ValidationError):
        ErrorSizes(described=model.schema.model_copy(update={"task": model.task.model_copy(update=change)}), **fields)


def calibrated(job, effects):
    """A model of `x` with too low a level and the given effects, once calibrated, and its rows' predictions."""
    learned, _ = profiled(job)
    columns = [levelled("x", bins=[-1, 1]), *(learned.column(name) for name in learned.task.roles)]
    schema = Schema(task=learned.task, columns=columns, count=ROWS)
    tensors = blank_model(schema).tensors()
    tensors |= {"bias": tensors["bias"] - 0.6, "effects": np.array([*effects, 0], np.float32)[:, None]}
    training = SplitView(LocalBackend(job.private_rows(bytes(32))), Split(name="training", share=1e-9), ROWS)
    model, slope = calibrate(TableModel.of(schema, tensors), training, AMPLE, 0.1)
    return model, slope, model.predictions(encode(job.rows.table.cells, schema))[:, -1]


@pytest.mark.parametrize("family", ["count", "amount"])
def test_calibration_finds_the_total_and_the_slope_with_a_long_tail(family):
    random = np.random.default_rng(1)
    y = random.poisson(0.1 * YEARS * np.exp(X))
    y = y if family == "count" else y * random.lognormal(7, 1.2, ROWS).round(2)
    _, slope, rates = calibrated(job_on(y, {"years": YEARS}, exposure="years", task=family), [-0.5, 0.5])
    assert (rates * YEARS).sum() == pytest.approx(y.sum(), rel=0.05)
    assert slope == pytest.approx(2, rel=0.2)


def test_calibration_matches_the_weighted_rate():
    y = np.random.default_rng(1).random(ROWS) < 0.3 + 0.15 * X
    weights = np.where(y, 1, 4)
    _, _, chances = calibrated(job_on(y, {"w": weights}, weight="w"), [-0.5, 0.5])
    assert np.average(chances, weights=weights) == pytest.approx(np.average(y, weights=weights), rel=0.04)


def test_the_slope_stays_positive_when_the_data_say_otherwise():
    y = np.random.default_rng(1).random(ROWS) < 0.3 + 0.15 * X
    assert 0 < calibrated(job_on(y), [0.5, -0.5])[1] < 0.5


@pytest.mark.parametrize("positive", [None, "2"])
def test_the_chance_of_an_event_is_calibrated_under_censoring(positive):
    random = np.random.default_rng(1)
    ends = 100 * np.sqrt(random.exponential(size=ROWS) / np.exp(X))
    followed = random.uniform(30, 200, ROWS)
    seen = (ends < followed) + (0 if positive is None else 1)
    job = job_on(np.minimum(ends, followed).round(2), {"seen": seen}, event="seen", positive=positive)
    checked(job)
    model, _, risks = calibrated(job, [-0.6, 0.6])
    for horizon in (40, 80, 120):
        chances = 1 - np.exp(-risks * cumulative_hazard(model.task, np.array([horizon])))
        assert chances == pytest.approx(1 - np.exp(-np.exp(X) * (horizon / 100) ** 2), abs=0.05)


@pytest.mark.parametrize("rounded", [np.floor, np.ceil])
def test_times_in_whole_years_give_the_chance_of_an_event_by_each_year(rounded):
    years = rounded(np.random.default_rng(1).exponential(size=ROWS) / (0.4 * np.exp(X)))
    model, _, risks = calibrated(job_on(years.clip(0, 5), {"seen": years <= 5}, event="seen"), [-0.6, 0.6])
    assert all(time % 1 == 0 for time in model.task.times)
    for horizon in (1, 2, 4):
        chances = 1 - np.exp(-risks * cumulative_hazard(model.task, np.array([horizon])))
        for x in (-1, 0, 1):
            assert chances[x == X].mean() == pytest.approx(np.mean(years[x == X] <= horizon), abs=0.06)
