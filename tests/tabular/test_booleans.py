"""A boolean is the same to a model and to a statistic, whether its source writes true and false or 1 and 0."""

import asyncio

import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit.io.table import ReadOptions
from hushfit.runs.predict import predict_table
from hushfit.serving.predictor import BatchPredictor
from hushfit.serving.refusals import Refusal
from hushfit.table_model.cells import places_of
from hushfit.table_model.cells import values_of as outcomes_in
from hushfit.table_model.schema import Schema, Task

from support.clinic import train
from support.statistics import HARDLY_ANY_NOISE, answer, values_of
from support.table_models import TASKS, levelled, random_model

AGE = levelled("age", bins=[18, 90])
ROWS = 4000


def spelt(truth, words):
    """Booleans as text, of which the first share `words` are in words and the rest in digits."""
    in_words = np.arange(len(truth)) < words * len(truth)
    return np.where(in_words, np.where(truth, "True", "False"), truth.astype(int).astype(str))


@pytest.mark.parametrize("known", [{"categories": ["False", "True"]}, {"categories": ["0", "1"]}, {"bins": [0, 1, 3]}])
def test_predict_and_serve_read_both_spellings(known, capsys):
    model = random_model([AGE, levelled("smoker", **known)], TASKS["binary"])
    table = pl.DataFrame({"age": 40, "smoker": ["false", "TRUE", "0", "1.0", None]})
    chances = predict_table(model, table, ReadOptions())["p_Yes"].to_list()
    assert chances[:2] == chances[2:4] and len(set(chances)) == 3 and not capsys.readouterr().err

    predictor = BatchPredictor(model)
    served = asyncio.run(predictor.predict([[40, cell] for cell in (False, True, 0, 1, None)]))
    assert served.predictions[:, 1] == pytest.approx(chances) and not served.not_understood.any()
    with pytest.raises(Refusal, match="'age' isn't a number"):
        asyncio.run(predictor.predict([[True, 1]]))


def test_a_schema_that_lists_both_spellings_keeps_them_apart():
    column = levelled("x", categories=["1", "false", "true"])
    assert places_of(pl.Series(["1", "true", "0", "2", None]), column).tolist() == [0, 2, 1, 3, 4]


@pytest.mark.parametrize("positive", [None, "true", "1"])
def test_a_target_is_read_in_both_spellings(positive):
    task = Task(target="y", classes=("false", "true"), positive=positive)
    schema = Schema(task=task, columns=[levelled("y", categories=task.classes)])
    found = outcomes_in(pl.DataFrame({"y": ["1", "0", "true", "false", None]}), schema)
    np.testing.assert_array_equal(found, [1, 0, 1, 0, np.nan])


@pytest.mark.parametrize("words", [0.2, 0.6])
def test_training_on_parts_that_mix_them_learns_one_boolean(words):
    rng = np.random.default_rng(0)
    smoker = rng.random(ROWS) < 0.4
    ill = smoker ^ (rng.random(ROWS) < 0.1)
    run = train(pl.DataFrame({"smoker": spelt(smoker, words), "ill": spelt(ill, words)}), "ill", epsilon=8)
    assert run.schema.task.classes in (("0", "1"), ("False", "True"))
    assert max(run.schema.column(name).shares[-1] for name in ("smoker", "ill")) < 0.05
    predicted = run.predict(pl.DataFrame({"smoker": ["false", "true", "0", "1"]}))["prediction"]
    assert predicted.cast(pl.Int64).to_list() == [0, 1, 0, 1]

    later = pl.DataFrame({"smoker": spelt(smoker, words < 0.5), "ill": spelt(ill, words < 0.5)})
    found = hushfit.evaluate(run, later, epsilon=5, budget="later", distinct=True)
    assert found.metrics["accuracy"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("words", [0.1, 0.6])
def test_statistics_of_parts_that_mix_them_count_every_row(words):
    smoker = np.arange(ROWS) % 2 < (np.arange(ROWS) < ROWS / 2)
    table = pl.DataFrame({"smoker": spelt(smoker, words), "age": np.where(np.arange(ROWS) % 2, "40", "FALSE")})

    def asked(*statistic, **options):
        return values_of(answer(table, *statistic, allowance=HARDLY_ANY_NOISE, **options))

    assert asked("count", by="smoker") == {"False": 3000, "True": 1000, "(other)": 0}
    assert asked("mean", "smoker", bounds=(0, 1))[None] == pytest.approx(0.25, abs=0.001)
    assert asked("share", "smoker", positive=1)[None] == pytest.approx(0.25, abs=0.001)
    numbers = {"columns": {"age": {"decimal": ".", "whole_numbers": True}}}
    assert asked("mean", "age", schema=numbers)[None] == pytest.approx(40, abs=0.1)
