"""The models learn what is there, against the probabilities that made the data. Margins are many deviations wide."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from hushfit.audit.tables.twin import train_twin
from hushfit.table_model.cells import encode, outcomes_of
from hushfit.table_model.queries.gradient import Gradient

from support.brief_training import few_steps
from support.clinic import clinic, train


def test_probabilities_are_calibrated_on_imbalanced_data():
    (table, _), (fresh, chance) = clinic(20_000, base=-3.5), clinic(20_000, seed=1, base=-3.5)
    run = train(table, "readmitted", epsilon=3)
    predicted = run.predict(fresh)["p_Yes"].to_numpy()
    assert predicted.mean() == pytest.approx(chance.mean(), rel=0.12)
    assert np.abs(predicted - chance).mean() < 0.025
    stated = run.label.metrics["auc"]
    assert abs(stated.value - roc_auc_score(fresh["readmitted"] == "Yes", predicted)) < 1.5 * (stated.high - stated.low)


def test_columns_can_interact():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(14_000, 3)).round(2)
    table = pl.DataFrame(x, schema=["a", "b", "c"]).with_columns(y=rng.random(len(x)) < expit(3 * x[:, 0] * x[:, 1]))
    predicted = train(table[:10_000], "y", epsilon=3).predict(table[10_000:])
    assert roc_auc_score(table["y"][10_000:], predicted["p_true"]) > 0.75
    assert predicted["prediction"].dtype == pl.Boolean


def test_regression_with_a_weekday_effect_and_whole_people():
    rng = np.random.default_rng(0)
    table = clinic(16_000)[0].with_columns(
        person=pl.int_range(16_000) // 4,
        day=pl.date(2020, 1, 1) + pl.duration(days=pl.Series(rng.integers(0, 999, 16_000))),
    )
    noise = pl.Series(rng.normal(0, 100, 16_000))
    table = table.with_columns(cost=5000 + 20 * pl.col("age") + 1000 * (pl.col("day").dt.weekday() > 5) + noise)
    predicted = train(table, "cost", epsilon=3, unit="person").predict(table)["prediction"]
    assert r2_score(table["cost"], predicted) > 0.85
    assert predicted.mean() == pytest.approx(table["cost"].mean(), rel=0.02)


def test_several_classes():
    table = clinic(8000)[0].with_columns(
        stage=pl.when(pl.col("ward") == "Bone").then(pl.lit("B")).otherwise(pl.format("A{}", pl.col("age") // 60))
    )
    predicted = train(table, "stage", epsilon=3).predict(table)
    assert predicted.columns == ["prediction", "p_A0", "p_A1", "p_B"]
    assert (predicted["prediction"] == table["stage"]).mean() > 0.9
    assert np.allclose(predicted.drop("prediction").sum_horizontal(), 1)


@few_steps()
def test_the_twin_of_a_small_wide_table_does_not_overfit():
    rng = np.random.default_rng(0)
    table, chance = clinic(5000)
    table = table.with_columns(**{f"noise {index}": rng.normal(size=5000).round(2) for index in range(8)})
    schema, cells = train(table, "readmitted", epsilon=3).schema, table.cast(pl.String)
    places, outcomes = encode(cells, schema), outcomes_of(cells, schema)
    scores = train_twin(schema, places[:800], outcomes[:800]).model.scores(places[800:])[:, 0]
    truth = outcomes.targets[800:, 0]
    assert roc_auc_score(truth, scores) > roc_auc_score(truth, chance[800:]) - 0.045


def test_a_number_that_is_mostly_one_value_is_learned_from_the_others():
    rng = np.random.default_rng(0)
    x = rng.normal(size=8000).round(2)
    y = np.where(rng.random(8000) < 0.2, 100 * (x + rng.normal(0, 0.5, 8000)), 0).round(1)
    table = pl.DataFrame({"x": x, "y": y})
    assert r2_score(20 * x, train(table, "y", epsilon=3).predict(table)["prediction"]) > 0.7


def test_a_rare_yes_is_learned_as_a_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000).round(2)
    chance = 1 / (1 + np.exp(3.5 - x))
    table = pl.DataFrame({"x": x, "y": (rng.random(20_000) < chance).astype(int)})
    run = train(table, "y", epsilon=5, task="regression", schema={"columns": {"y": {"bins": [0, 1]}}})
    assert r2_score(chance, run.predict(table)["prediction"]) > 0.55


def test_descent_keeps_its_gain_where_few_targets_vary(monkeypatch):
    gains = []
    exact = Gradient.exact
    monkeypatch.setattr(Gradient, "exact", lambda query, rows: gains.append(query.gain) or exact(query, rows))
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000).round(2)
    y = np.where(rng.random(20_000) < 0.03, 100 * x, 0).round(1)
    train(pl.DataFrame({"x": x, "y": y}), "y", epsilon=5, task="regression")
    assert min(gains) > gains[0] / 10
