"""Restating, merging and averaging models, none of which reads a row."""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from hushfit.table_model.cells import encode
from hushfit.table_model.encoding import typical_places
from hushfit.table_model.explanation_noise import TermNoise, directions_of
from hushfit.table_model.warm.merge import MOST_GRIDS, MOST_SQUARES, centred, with_interactions_of
from hushfit.table_model.warm.record import StartRecord
from hushfit.table_model.warm.remap import remap_weights
from hushfit.table_model.warm.start import Earlier, first_terms, weighed

from support.table_models import TASKS, levelled, random_model

AGE = levelled("age", bins=[20, 50, 80])
DOSE = levelled("dose", bins=[1, 2])
WARD = levelled("ward", categories=["b", "d"])
GRIDS = [(0, 1), (1, 2), (0, 1, 2)]
ROWS = pl.DataFrame({"age": ["20", "33", None, "99", "50", "61"], "ward": [*"abcdz", None], "dose": [*"121212"]})


def scores(model, rows):
    return model.scores(encode(rows, model.schema))


def schema_of(columns, task):
    return random_model(columns, task).schema


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_new_columns_and_categories_and_another_order_change_no_score(kind):
    model = random_model([AGE, WARD, DOSE], TASKS[kind], interactions=GRIDS)
    wider = levelled("Ward", categories=["a", "b", "c", "d"])
    moved = remap_weights(model, schema_of([wider, DOSE, levelled("weight", bins=[0, 99]), AGE], model.task))
    assert moved.fits_schema()
    rows = ROWS.rename({"ward": "Ward"}).with_columns(weight=pl.lit("70"))
    assert scores(moved, rows) == pytest.approx(scores(model, ROWS), abs=1e-5)


@pytest.mark.parametrize("kept", [[AGE, DOSE], [AGE]], ids=["a pair is left", "no pair is left"])
def test_columns_that_are_gone_leave_the_mean_of_their_grids(kept):
    model = random_model([AGE, WARD, DOSE], TASKS["binary"], width=0, interactions=GRIDS)
    moved = remap_weights(model, schema_of(kept, model.task))
    doses = [pl.col("dose")] if DOSE in kept else [pl.lit(dose, pl.String) for dose in ("1", "2", None)]
    filled = itertools.product([pl.lit(ward, pl.String) for ward in ("b", "d", "z", None)], doses)
    mean = np.mean([scores(model, ROWS.with_columns(ward=ward, dose=dose)) for ward, dose in filled], axis=0)
    assert moved.fits_schema() and scores(moved, ROWS) == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_centring_and_merging_keep_the_scores(kind):
    one = random_model([AGE, WARD, DOSE], TASKS[kind], width=3, interactions=GRIDS[:2])
    other = centred(random_model([AGE, WARD, DOSE], TASKS[kind], width=4, interactions=GRIDS[1:]))
    assert scores(centred(one), ROWS) == pytest.approx(scores(one, ROWS), abs=1e-5)
    one = centred(one)

    def joint(model):
        return scores(replace(model, bias=0 * model.bias, effects=0 * model.effects), ROWS)

    merged = with_interactions_of(one, [(one, 0.5), (other, 0.3), (one, 0.25)])
    assert merged.fits_schema() and len(merged.interactions) == 3
    assert joint(merged) == pytest.approx(0.75 * joint(one) + 0.3 * joint(other), abs=1e-5)


def test_only_the_strongest_squares_and_grids_are_kept():
    columns = [levelled(f"x{number}", bins=[0, 1, 2]) for number in range(10)]
    faint = centred(random_model(columns, TASKS["binary"], 30, list(itertools.combinations(range(10), 2))))
    strong = centred(random_model(columns, TASKS["binary"], 2, [(7, 8, 9)]))
    merged = with_interactions_of(strong, [(faint, 1e-3), (strong, 1)])
    assert (len(merged.mix), len(merged.interactions)) == (MOST_SQUARES, MOST_GRIDS)
    places = typical_places(strong.terms, 100)
    assert merged.scores(places) == pytest.approx(strong.scores(places), abs=0.03)


def test_refreshes_average_away_noise_as_their_record_says_and_follow_a_real_change():
    """Each run finds the truth with independent noise, so the best that eight can do is their mean."""
    generator = np.random.default_rng(0)
    columns = [levelled(f"x{number}", categories=list("abcdefgh")) for number in range(20)]
    truth = centred(random_model(columns, TASKS["binary"], width=0, size=1))
    sizes = truth.terms[0].shares @ directions_of(truth.terms[0]) ** 2
    noises = [TermNoise(np.full(len(sizes), 0.1**2), 0 * sizes, np.ones(len(sizes)), sizes)] * len(columns)

    def found(model):
        return centred(replace(model, effects=model.effects + generator.normal(0, 0.1, model.effects.shape)))

    def refreshed(model, terms, truth):
        earlier = Earlier(model, StartRecord(source="run", terms=terms), strangers=True)
        return weighed(earlier, model, found(truth), noises, 100)

    model = found(truth)
    terms = first_terms(model, noises, 100)
    for _ in range(7):
        model, terms = refreshed(model, terms, truth)
    assert np.std(model.effects - truth.effects) == pytest.approx(0.1 * (0.9 / 8) ** 0.5, rel=0.2)
    assert np.mean([term.noise for term in terms]) == pytest.approx(0.1**2 / 8, rel=0.2)

    moved = replace(truth, effects=np.vstack([-truth.effects[:10], truth.effects[10:]]))
    model, terms = refreshed(model, terms, moved)
    assert np.abs(model.effects - moved.effects)[:10].max() < 0.4 and terms[0].evidence[0] < 120 < terms[1].evidence[0]
