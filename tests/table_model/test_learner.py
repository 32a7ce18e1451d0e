"""The learner and its queries, against the losses as textbooks write them and against the models that made the data."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, log_softmax
from sklearn.metrics import mean_tweedie_deviance

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import Noisy
from hushfit.privacy.units import Units
from hushfit.table_model.design import Design, Product
from hushfit.table_model.fit.learner import learn
from hushfit.table_model.outcomes import Outcomes
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.gains import CLIP
from hushfit.table_model.queries.gradient import Gradient
from hushfit.table_model.queries.rows import Encoded, EncodedRows
from hushfit.table_model.queries.split import Everyone
from hushfit.table_model.schema import Task

from support.table_models import TASKS, levelled, random_model

COLUMNS = [levelled("a", bins=[0, 1, 2]), levelled("b", categories=["x", "y"]), levelled("c", bins=[0, 5])]


def loss_of(model, places, outcomes):
    scores, targets, kind = model.scores(places), outcomes.targets, model.task.kind
    if kind == "multiclass":
        return -outcomes.weights @ (log_softmax(scores, axis=1) * targets).sum(axis=1)
    scores, targets = scores[:, 0], targets[:, 0]
    if kind == "binary":
        return outcomes.weights @ (np.logaddexp(0, scores) - scores * targets)
    if kind == "regression":
        return outcomes.weights @ (scores - targets) ** 2 / 2
    weights = outcomes.weights * outcomes.baselines
    power = 1.5 if kind == "amount" else 1
    rates = targets / outcomes.baselines
    return mean_tweedie_deviance(rates, np.exp(scores), sample_weight=weights, power=power) * weights.sum() / 2


def random_design(levels, rng):
    def matrix(*shape):
        return rng.normal(0, 0.3, shape).astype(np.float32)

    products = [Product(terms=terms, bases=[matrix(levels[at], 2) for at in terms]) for terms in [(0, 2), (0, 1, 2)]]
    own = [matrix(count, width) for count, width in zip(levels, (1, 0, 2), strict=True)]
    return Design(shared=matrix(sum(levels) + 1, 2), own=own, levers=matrix(sum(levels) + 1, 1), products=products)


@pytest.mark.parametrize("kind", TASKS)
def test_the_gradient_is_the_sum_of_each_persons_clipped_slope_of_the_released_models_loss(kind):
    rng = np.random.default_rng(0)
    model = random_model(COLUMNS, TASKS[kind], width=2, interactions=[(0, 2)], size=0.1)
    levels, outputs = [len(term.shares) for term in model.terms], model.task.outputs
    sizes = np.array([1, 3, 48, 49, 1, 120])  # Either side of the size from which a gradient is formed.
    count = sizes.sum()
    places = rng.integers(levels, size=(count, 3)).astype(np.float32)
    targets = np.eye(3)[rng.integers(3, size=count)][:, :outputs]
    outcomes = Outcomes(targets, rng.uniform(0.2, 2, count), rng.uniform(0.1, 1, count), np.zeros(count))
    design = random_design(levels, rng)
    step = rng.normal(0, 0.3, (design.width, outputs)).astype(np.float32)

    people = np.split(np.arange(count), np.cumsum(sizes)[:-1])
    slopes = np.zeros((len(people), step.size))
    for index, nudge in enumerate(0.01 * np.eye(step.size).reshape(-1, *step.shape)):
        up, down = (design.added_to(model, step + each) for each in (nudge, -nudge))
        for person, own in enumerate(people):
            slopes[person, index] = (
                loss_of(up, places[own], outcomes[own]) - loss_of(down, places[own], outcomes[own])
            ) / 0.02
    norms = np.linalg.norm(slopes, axis=1)
    assert norms.min() < CLIP < norms[3:].max()

    query = Gradient.about(model, Everyone(), design=design, step=step, gain=1, usual_norm=1e6, most_curvature=1)
    answer = query.exact(EncodedRows(Encoded(model.schema, places, outcomes), Units.of_sizes(sizes)))
    assert answer[:-2] == pytest.approx(np.minimum(CLIP / norms, 1) @ slopes, abs=5e-3)


class SeededBackend:
    """It adds the real amount of noise, but repeatably, and keeps count of what was spent."""

    def __init__(self, rows, lost=()):
        self.rows, self.lost, self.rng, self.costs = rows, lost, np.random.default_rng(0), []

    def ask(self, query, cost):
        self.costs.append(cost.mu_squared)
        exact, deviation = query.exact(self.rows), query.bound / cost.mu
        if len(self.costs) in self.lost:
            return Noisy(np.zeros_like(exact), 1e9)
        return Noisy(self.rng.normal(exact, deviation), deviation)


def fitted(task, levels, truth, count, mu, *, rows_each=1, weights=None, lost=(), alike=False):
    """The model learned from rows whose true score is `truth(places)`, and its error on them once calibrated."""
    rng = np.random.default_rng(1)
    columns = [levelled(f"x{index}", bins=list(range(size))) for index, size in enumerate(levels)]
    columns = [column.knowing(shares=[*[1 / len(column.bins)] * len(column.bins), 0]) for column in columns]
    schema = random_model(columns, task).schema
    places = rng.integers(levels, size=(count, len(levels))).astype(np.float32)
    if alike:
        places[:] = places[:, :1]
    scores = truth(places.T)
    if task.kind == "regression":
        outcomes = Outcomes.plain(rng.normal(scores, 0.3)[:, None])
    elif task.kind == "binary":
        outcomes = Outcomes.plain(1.0 * (rng.random(count) < expit(scores))[:, None])
    else:
        exposures = rng.uniform(0.05, 0.3, count) * (1 + places[:, 0])
        outcomes = replace(Outcomes.plain(1.0 * rng.poisson(exposures * np.exp(scores))[:, None]), baselines=exposures)
    if weights:
        outcomes = replace(outcomes, weights=weights(places.T))
    units = Units.of_sizes(np.full(count // rows_each, rows_each))
    backend = SeededBackend(EncodedRows(Encoded(schema, places, outcomes), units), lost)
    learned = learn(schema, SplitView(backend, Everyone(), len(units)), PrivacyFilter(PrivacyCost(mu**2, 1e-7)))
    assert sum(backend.costs) == pytest.approx(mu**2, rel=0.09) and sum(backend.costs) <= mu**2
    found = learned.model.scores(places)[:, 0]
    fit = np.linalg.lstsq(np.column_stack([found, np.ones(count)]), scores)[0]
    return learned.model, np.std(fit[0] * found - scores) / (np.std(scores) or 1)


def test_a_pair_with_no_smoothness_and_no_effect_of_its_own_columns_is_learned():
    weather = np.random.default_rng(2).normal(0, 1, (12, 20))
    model, error = fitted(
        TASKS["binary"], [12, 20, 8], lambda x: weather[x[0].astype(int), x[1].astype(int)], 30_000, 1
    )
    assert error < 0.35
    assert max(model.interactions, key=lambda each: each.grid.std()).terms == (0, 1)


def test_a_triple_is_learned_where_the_signal_allows():
    def truth(x):
        a, b, c = x[:3] - 1.5
        return 0.2 * (a * b + b * c + a * b * c)

    model, error = fitted(TASKS["regression"], [4, 4, 4, 4], truth, 20_000, 1)
    assert error < 0.2  # The pairs alone would leave 0.62.
    assert (0, 1, 2) in [each.terms for each in model.interactions]


def test_columns_that_do_not_matter_take_in_little_noise_even_when_there_are_many():
    _, error = fitted(TASKS["regression"], [10] * 40, lambda x: (x[0] - 4.5) / 4, 6000, 0.25)
    assert error < 0.25


def test_exposure_is_not_taken_for_an_effect():
    _, error = fitted(TASKS["count"], [5, 6], lambda x: (x[1] - 2.5) / 3, 20_000, 0.5)
    assert error < 0.3  # The exposure alone varies as much as the effect.


def test_the_unit_of_exposure_does_not_matter():
    in_years, in_days = (
        fitted(TASKS["count"].model_copy(update={"centre": rate}), [5, 6], lambda x: x[1] / 3, 3000, 1)[0]
        for rate in (0.2, 0.2 / 365)
    )
    assert np.array_equal(in_years.effects, in_days.effects)


def test_descent_settles_where_features_overlap_more_than_it_expects():
    _, error = fitted(TASKS["regression"], [12] * 9, lambda x: np.sin(x[0] / 2), 4000, 8, alike=True)
    assert error < 0.06


def test_people_with_many_rows_are_learned_from():
    _, error = fitted(TASKS["regression"], [5, 6], lambda x: (x[1] - 2.5) / 3, 24_000, 1, rows_each=60)
    assert error < 0.15


def test_rows_without_weight_teach_nothing():
    task = TASKS["regression"]
    model, _ = fitted(task, [2, 6], lambda x: (x[1] - 2.5) * (x[0] - 0.5), 8000, 1, weights=lambda x: 1.0 * x[0])
    low, high = model.scores(np.array([[0, 0], [0, 5]], np.float32))[:, 0]
    assert high > low + 0.5  # In those rows themselves, it falls by 2.5.


@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_column_is_so_for_everybody_whatever_the_data_says(sign):
    task = Task(target="y", classes=("No", "Yes"), **{"increasing" if sign > 0 else "decreasing": ("x0",)})
    model, _ = fitted(
        task, [9, 4, 4], lambda x: sign * (np.sin(x[0]) + x[0] / 4) + (x[0] - 4) * (x[1] - 1.5) / 3, 8000, 2
    )
    grid = np.indices([9, 4, 4]).reshape(3, -1).T.astype(np.float32)
    scores = sign * model.scores(grid).reshape(9, -1)
    assert np.diff(scores, axis=0).min() >= 0
    assert (scores[-1] - scores[0]).min() > 1


def test_lost_sums_cost_only_accuracy():
    _, error = fitted(TASKS["binary"], [5, 6], lambda x: x[1] - 2.5, 8000, 1, lost={1, 2, 14, 15, 30})
    assert error < 0.25


@pytest.mark.parametrize("levels", [[], [1], [1, 1], [1, 3]])
def test_columns_with_nothing_to_tell_leave_the_rate(levels):
    model, _ = fitted(TASKS["binary"], levels, lambda x: np.full(x.shape[1], -1.0), 4000, 4)
    assert model.scores(np.zeros((1, len(levels)), np.float32)).item() == pytest.approx(-1, abs=0.45)
