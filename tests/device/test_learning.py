"""The learner in a task's few rounds, and the schedule of those rounds."""

import dataclasses
import datetime
import math

import numpy as np
import pytest
from scipy.special import expit

from hushfit.device.declaring import init
from hushfit.device.learning.fitting import learn
from hushfit.device.queries import read_query
from hushfit.errors import InputError
from hushfit.table_model.plain import model_from_bytes, model_to_bytes
from hushfit.table_model.schema import read_schema

from support.diaries import KINDS, Aggregators, devices_of, diary, form, other_arithmetic, task_of
from support.phone_probe import encode_records

TABLE = diary(4000)[0]
FRESH, SCORES = diary(2000, seed=1)


def predictions(model, task):
    return model.predictions(encode_records([own[0] for own in devices_of(FRESH, task)], model.schema))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_task_is_learned(kind):
    task = task_of(kind, epsilon=4, rounds=12)
    fit = learn(task, Aggregators(task, devices_of(TABLE, task))).fit
    predicted = predictions(fit.model, task)[:, 0 if kind == "multiclass" else -1]
    assert np.corrcoef(predicted.argsort().argsort(), SCORES.argsort().argsort())[0, 1] > 0.9
    assert fit.metrics
    expected = {"regression": 70 + 6 * SCORES, "count": np.exp(SCORES / 2) / 2, "amount": 20 * np.exp(SCORES / 2)}
    if kind in expected:
        assert predicted.mean() == pytest.approx(expected[kind].mean(), rel=0.12)


def test_probabilities_and_metrics_hold_as_the_crowd_changes_and_some_have_no_record():
    task = task_of(epsilon=4)
    devices = [each for own in devices_of(diary(6000)[0], task) for each in (own, [])]
    fit = learn(task, Aggregators(task, devices, turnout=lambda number: (0.5, 1, 0.3)[number % 3])).fit
    assert fit.model.schema.count == pytest.approx(3000, rel=0.08)
    assert np.abs(predictions(fit.model, task)[:, 1] - expit(SCORES)).mean() < 0.07
    assert fit.metrics["observed_rate"].value == pytest.approx(expit(SCORES).mean(), abs=0.05)


def test_a_stopped_trainer_asks_the_same_again_and_devices_get_a_model_early():
    task = task_of(epsilon=4)
    whole, stopped = (Aggregators(task, devices_of(TABLE, task)) for _ in range(2))
    expected = model_to_bytes(learn(task, whole).fit.model)

    def stopping(number):
        if number == 6:
            raise KeyboardInterrupt
        return 1.0

    stopped.turnout = stopping
    with pytest.raises(KeyboardInterrupt):
        learn(task, stopped)
    early = model_from_bytes(stopped.models[max(stopped.models)], like=task.plain)
    assert np.corrcoef(predictions(early, task)[:, 1], SCORES)[0, 1] > 0.8

    stopped.turnout = lambda number: 1.0
    assert model_to_bytes(learn(task, stopped).fit.model) == expected == stopped.models[max(stopped.models)]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression", "survival"])
def test_a_training_goes_on_where_the_arithmetic_differs(kind, monkeypatch):
    task = task_of(kind, epsilon=8)
    aggregators = Aggregators(task, devices_of(TABLE, task))
    expected = learn(task, aggregators).fit.model
    assert expected.interactions or kind != "regression"
    # Only the first round that calibrates is announced, so the last model is the new machine's own work.
    last = [each.name for each in task.rounds].index("calibration")
    asked = aggregators.rounds.pop(last)[0]
    aggregators.rounds = {number: each for number, each in aggregators.rounds.items() if number < last}
    other_arithmetic(monkeypatch)
    learn(task, aggregators)
    assert aggregators.rounds[last][0] != asked
    before, after = (read_query(each, task.plain).model for each in (asked, aggregators.rounds[last][0]))
    gaps = predictions(after, task) - predictions(before, task)
    assert np.abs(gaps).mean() < 0.03 * predictions(before, task).std(axis=0).mean()


@pytest.mark.parametrize(("people", "last_round"), [(0, 99), (30, 99), (4000, 0)])
def test_noise_alone_gives_no_confident_model_and_none_for_phones(people, last_round):
    task = task_of()
    aggregators = Aggregators(task, devices_of(TABLE, task)[:people], lambda number: number <= last_round)
    for _ in range(5):
        aggregators.rounds = {}
        learned = learn(task, aggregators)
        assert learned.too_few and not aggregators.models
        assert np.ptp(predictions(learned.fit.model, task)[:, 1]) < 0.3


def test_empty_rounds_do_not_undo_the_others():
    task = task_of()
    learned = learn(task, Aggregators(task, devices_of(TABLE, task), lambda number: number not in (5, 7, 9)))
    assert not learned.too_few
    assert np.abs(predictions(learned.fit.model, task)[:, 1] - expit(SCORES)).mean() < 0.1


def test_a_crowd_without_outcomes_spends_only_the_first_round():
    task = task_of()
    aggregators = Aggregators(task, [[{"sleep": 7.0}]] * 5000)
    with pytest.raises(InputError, match="Hardly any device"):
        learn(task, aggregators)
    assert list(aggregators.rounds) == [0]


@pytest.mark.parametrize("written", [str, datetime.date.fromisoformat])
def test_bounds_that_are_dates_declare_a_date(written):
    schema = read_schema({"columns": {"day": {"bounds": [written("2024-01-01"), written("2025-01-01")]}}})
    assert schema.column("day") == read_schema(form()).column("day")


def test_rounds_that_the_learner_cannot_use_are_refused_before_the_first():
    task = task_of()
    with pytest.raises(InputError, match="device init"):
        learn(dataclasses.replace(task, rounds=task.rounds[1:]), None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rounds", [10, 64])
def test_each_side_pays_the_tasks_whole_cost_and_no_more(kind, rounds):
    task = task_of(kind, rounds=rounds, devices=300)
    assert len(task.rounds) == rounds
    for side in ("training", "held_out"):
        paid = math.fsum(task.rounds[number].mu_squared for number in task.rounds_of(side))
        assert 0.9999 * task.mu_squared < paid <= task.mu_squared


@pytest.mark.parametrize(
    ("columns", "options", "said"),
    [
        ({"age": "number", "city": "category", "x": {}}, {}, "(?s)'age': its bounds.*'city': its categories.*'x'"),
        ({"tired": {"categories": ["yes"]}}, {}, "a second bin or category"),
        ({}, {"positive": "maybe"}, "isn't among the categories"),
        ({}, {"rounds": 3}, "between 9 and 64"),
        ({name: {"bins": list(range(1000))} for name in "abcde"}, {}, "the limit is 4,096"),
        ({name: {"bins": list(range(800))} for name in "ab"}, {}, "too large for a phone"),
    ],
)
def test_init_says_what_devices_cannot_be_asked(columns, options, said):
    schema = {"columns": form()["columns"] | columns}
    with pytest.raises(InputError, match=said):
        init(schema, "tired", aggregators=task_of().aggregators, maker="Acme", purpose="To test.", **options)
