"""A device's answer to each query: the table's own answer, within its bound whatever it is asked or holds."""

import base64
import copy
import functools
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hushfit.device.learning.backend import DeviceBackend
from hushfit.device.learning.fitting import learn
from hushfit.device.queries import MOST_WIDTH, read_query, write_query
from hushfit.device.queries.wire import KINDS as QUERIES
from hushfit.errors import InputError
from hushfit.io.table import Table
from hushfit.privacy.units import Units
from hushfit.table_model.plain import PlainSchema
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.queries.split import Everyone

from support.diaries import KINDS, Aggregators, devices_of, diary, task_of

pytestmark = pytest.mark.filterwarnings("error")
SIZES = np.tile([1, 1, 2, 5], 250)
ODD = (1e300, -1e300, 5e-324, 0.0, float("nan"), float("inf"), None, "", "yes", "low", "9999-12-31", 10**400, [1])


@functools.cache
def learned(kind):
    """A task, its table, its collector after a run, and the learner's own query in each round."""
    task = task_of(kind, epsilon=30)
    table = diary(SIZES.sum())[0].with_columns(pl.when(pl.int_range(pl.len()) % 11 > 0).then(pl.col("job", "tired")))
    aggregators, asked = Aggregators(task, devices_of(table, task, SIZES)), {}
    ask = DeviceBackend.ask

    def asking(backend, query, cost):
        noisy = ask(backend, query, cost)
        asked[backend.asked[-1]] = query
        return noisy

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DeviceBackend, "ask", asking)
        learn(task, aggregators)
    return task, table, aggregators, asked


def extreme_devices(task):
    rng = np.random.default_rng(1)
    usual = devices_of(diary(40)[0], task)
    odd = [[own[0] | {name: value}] for own in usual[:2] for name in own[0] for value in ODD]
    mixed = [[own[0] for own in (odd[index] for index in rng.integers(len(odd), size=9))] for _ in range(10)]
    return [[], [{}], *odd, *mixed, usual[0] * 300, [own[0] for own in usual]]


@pytest.mark.parametrize("kind", KINDS)
def test_devices_together_give_what_the_table_gives(kind):
    _, table, aggregators, asked = learned(kind)
    for number, query in asked.items():
        rows = PrivateRows.unsplit(
            Table(table), Units.of_sizes(SIZES).select(np.arange(1000)[aggregators.side(number)])
        )
        expected = query.model_copy(update={"side": Everyone()}).on(rows) / query.bound
        # The table overstates a norm a little, since it never forms the vector.
        assert aggregators.rounds[number][1] == pytest.approx(expected, abs=2e-3 * np.abs(expected).max()), query.kind


def test_those_runs_ask_every_kind_of_query_and_use_pairs():
    asked = [query for kind in KINDS for query in learned(kind)[3].values()]
    assert {query.kind for query in asked} == QUERIES.keys() - {"profile"}
    assert any(query.design.products and query.design.levers.size for query in asked if query.kind == "gradient")


def test_the_first_round_counts_each_device_once_in_each_column():
    task = task_of()
    query = read_query(write_query("profile", {"cuts": []}), task.plain)
    records = [{"sleep": 3.5, "job": "desk", "tired": "yes"}, {"job": "pilot", "tired": "no"}, {"job": "shifts"}]
    (vector,) = query.contributions([records])
    parts = np.split(vector, np.cumsum([block.cells for block in query.blocks])[:-1])
    usable, sizes, sleep, job, _, tired = (part / scale for part, scale in zip(parts, query.scales, strict=True))
    assert (usable, sizes.argmax()) == (pytest.approx([1]), 1)
    assert sleep == pytest.approx([0.375, 0.125, 0, 0, 0, 0.5])
    assert job == pytest.approx([0.5, 0, 0, 0.5, 0])
    assert tired == pytest.approx([0.5, 0.5, 0, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_records_stay_within_the_bound_and_move_no_other_device(kind):
    task, _, aggregators, _ = learned(kind)
    devices = extreme_devices(task)
    for data, *_ in aggregators.rounds.values():
        query = read_query(data, task.plain)
        vectors = query.contributions(devices)
        norms = np.linalg.norm(vectors, axis=1)
        assert vectors.shape == (len(devices), query.width)
        assert not vectors[:2].any()
        assert 0.1 < norms.max() <= 1 + 1e-12
        for index in (5, -1):
            assert query.contributions([devices[index]])[0] == pytest.approx(vectors[index], abs=1e-9)


def matrix(values):
    return [*values.shape, base64.b64encode(values.astype("<f4").tobytes()).decode()]


def spoiled(document, rng):
    """The document with one value, at any depth, made hostile. A model is JSON inside it."""
    if isinstance(document, str) and document.startswith("{"):
        return json.dumps(spoiled(json.loads(document), rng))
    if isinstance(document, list) and len(document) == 3 and isinstance(document[2], str) and type(document[0]) is int:
        rows, columns = np.maximum(np.array(document[:2]) - rng.integers(0, 2, 2) * (rng.random() < 0.3), 0)
        return matrix(rng.normal(size=(rows, columns)) * rng.choice([0, 1e-30, 1e3, 1e11, np.inf], p=[0.2] * 5))
    if isinstance(document, dict | list) and document and rng.random() < 0.93:
        document = copy.copy(document)
        key = rng.choice(list(document)) if isinstance(document, dict) else rng.integers(len(document))
        document[key] = spoiled(document[key], rng)
        return document
    hostile = (0, -1, 2, 1e-8, 1e11, -1e19, 1e308, float("nan"), None, "sleep", [], [3, 1, 2], {}, True)
    return hostile[rng.integers(len(hostile))]


@pytest.mark.parametrize("kind", ["weighted", "multiclass", "count", "survival"])
def test_a_hostile_query_is_refused_unread_or_answered_within_the_bound(kind):
    task, _, aggregators, _ = learned(kind)
    devices = extreme_devices(task)[::3]
    rng = np.random.default_rng(2)
    answered = refused = 0
    for data, *_ in [*aggregators.rounds.values()] * 25:
        try:
            query = read_query(json.dumps(spoiled(json.loads(data), rng)).encode(), task.plain)
        except InputError:
            refused += 1
            continue
        vectors = query.contributions(devices)
        assert vectors.shape == (len(devices), query.width)
        assert np.all(np.linalg.norm(vectors, axis=1) <= 1 + 1e-12)
        answered += 1
    assert min(answered, refused) > 30


def test_what_would_fail_only_on_some_records_or_exhaust_a_phone_is_refused():
    task, _, aggregators, _ = learned("binary")
    documents = [json.loads(data) for data, *_ in aggregators.rounds.values()]
    paired = next(each for each in documents if each.get("products"))
    (terms, (first, second)), *others = paired["products"]
    short = paired | {"products": [[terms, [matrix(np.ones((first[0] - 1, first[1]))), second]], *others]}
    wide = paired | {"shared": matrix(np.ones((paired["shared"][0], MOST_WIDTH + 1)))}
    prying = paired | {"model": paired["model"].replace('"job"', '"phone"')}
    for document, why in ((short, "doesn't fit"), (wide, "too long"), (prying, "doesn't declare")):
        with pytest.raises(InputError, match=why):
            read_query(json.dumps(document).encode(), task.plain)
    for data in (b"", b"\xff", b"[" * 100_000, b'{"format":2}'):
        with pytest.raises(InputError, match="can't be answered"):
            read_query(data, task.plain)


def test_stored_queries_get_the_answers_that_they_did():
    stored = json.loads((Path(__file__).parents[1] / "stored/device-queries-1/queries.json").read_text())
    for each in stored["queries"]:
        query = read_query(json.dumps(each["query"]).encode(), PlainSchema.of(stored["schema"]))
        assert query.contributions([stored["records"]])[0] == pytest.approx(each["vector"], abs=1e-5)
