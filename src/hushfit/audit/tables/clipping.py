"""Checks the table learner's queries on the user's own rows, against a plain loop that forms each row's features."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtr

from hushfit.audit.findings import BROKEN_CLIPPING, Finding, matched_clipping
from hushfit.audit.tables.rows import AuditRows, encoded_rows
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.design import Design
from hushfit.table_model.encoding import Floats, Places
from hushfit.table_model.losses import derivatives
from hushfit.table_model.outcomes import Outcomes
from hushfit.table_model.queries.gains import CLIP
from hushfit.table_model.queries.gradient import Covariance, DesignQuery, Gradient
from hushfit.table_model.queries.local import LocalBackend

_UNITS = 5
_MOST_ROWS_A_UNIT = 16
# Made-up people, as distinct rows and copies of each. Copies pull one way, and 50 rows take the learner's other path.
_MADE_UP = ((3, 1), (1, 3), (5, 10))
_TOLERANCE = 1e-3  # Of the bound.
_CLOSE = 0.05
_NOISE_VALUES = 4000
_MOST_ASKS = 40
_FALSE_ALARMS = 1e-7  # For each query, of which the learner asks under ten kinds.


def attack(queries: Sequence[DesignQuery], rows: AuditRows, cost: PrivacyCost) -> Finding:
    """Checks each query on a few units: their answers add up, each is clipped as a whole, and the noise is enough.

    A unit's answer may be smaller than the loop's, which is safe, but no larger and in no other direction. The noise
    is what a local backend adds at `cost`. The figures are exact functions of the data, for the operator alone.
    """
    units = _few(rows)
    everyone = np.concatenate(units)
    sizes = np.array([len(unit) for unit in units])
    differences = []
    influences = []
    noises = []
    is_unbounded = is_quiet = False
    for query in queries:
        schema = query.described
        query, expected = _expected(query, rows.places[everyone], rows.outcomes[everyone], sizes)
        alone = np.array([query.exact(encoded_rows(schema, rows.places[at], rows.outcomes[at])) for at in units])
        together = encoded_rows(schema, rows.places[everyone], rows.outcomes[everyone], sizes)
        exact = query.exact(together)

        found = alone[:, : expected.shape[1]]
        shrinkage = np.clip((found * expected).sum(1) / (np.square(expected).sum(1) + 1e-300), 0, 1)
        influences.append(_longest(alone))
        differences.append(_longest(found - expected))
        stray = max(_longest(found - shrinkage[:, None] * expected), _longest(exact - alone.sum(0)))
        is_unbounded |= max(stray, influences[-1] - query.bound) > _TOLERANCE * query.bound

        backend = LocalBackend(together)
        asks = min(math.ceil(_NOISE_VALUES / len(exact)), _MOST_ASKS)
        noise = np.array([backend.ask(query, cost).values - exact for _ in range(asks)]) * cost.mu / query.bound
        noises.append(float(np.nan_to_num(noise.std())))
        is_quiet |= noise.size > 1 and chdtr(noise.size - 1, noise.size * noises[-1] ** 2) < _FALSE_ALARMS

    compared = max(differences) <= _CLOSE
    if is_unbounded:
        verdict = BROKEN_CLIPPING
    elif is_quiet:
        verdict = "The training step adds less noise than its limit on each person calls for, so don't trust the label."
    elif compared:
        verdict = matched_clipping(len(units))
    else:
        verdict = f"None of {len(units)} sampled units had more influence than an independent calculation allows."
    figures = {
        "units": len(units),
        "records": len(everyone),
        "queries": len(queries),
        "compared": compared,
        "largest_difference": max(differences),
        "largest_influence": max(influences),
        "least_noise": min(noises),
    }
    return Finding(verdict, figures, bool(is_unbounded or is_quiet))


def _few(rows: AuditRows) -> list[np.ndarray]:
    """The rows of a few random units, half of them with several rows if there are such, and of the made-up ones."""
    generator = np.random.default_rng()
    sizes = np.bincount(rows.owners)
    order = generator.permutation(np.flatnonzero(sizes))
    chosen = list(dict.fromkeys([*order[sizes[order] > 1][: _UNITS // 2], *order[:_UNITS]]))[:_UNITS]
    real = [np.flatnonzero(rows.owners == unit)[:_MOST_ROWS_A_UNIT] for unit in chosen]
    return real + [np.repeat(generator.choice(len(rows.owners), distinct), copies) for distinct, copies in _MADE_UP]


def _expected(query: DesignQuery, places: Places, outcomes: Outcomes, sizes: np.ndarray) -> tuple[DesignQuery, Floats]:
    """Each unit's clipped answer, less any gauges. A gradient's gain is first changed so that it clips most units."""
    features = _features(query.design, places)
    starts = np.cumsum(sizes)[:-1]
    if isinstance(query, Covariance):
        sums = [own.T @ own for own in np.split(features, starts)]
        scaled = [each * np.sqrt(2 - np.eye(len(each))) / max(np.trace(each), 1) for each in sums]
        return query, np.array([each[np.triu_indices(len(each))] for each in scaled])
    assert isinstance(query, Gradient)
    model = query.model
    residuals = derivatives(model.task.kind, model.scores(places) + features @ query.step, outcomes)[0]
    residuals /= np.maximum(np.linalg.norm(features, axis=1, keepdims=True) / query.usual_norm, 1)
    pairs = zip(np.split(features, starts), np.split(residuals, starts), strict=True)
    gradients = np.array([(own.T @ its).ravel() for own, its in pairs])
    norms = np.linalg.norm(gradients, axis=1, keepdims=True)
    gain = CLIP / max(float(np.quantile(norms, 0.2)), 1e-3)
    return query.model_copy(update={"gain": gain}), gain * gradients / np.maximum(gain * norms / CLIP, 1)


def _features(design: Design, places: Places) -> Floats:
    """Each row's features by their definition, with none of the learner's arithmetic."""
    places = places.astype(np.float64)
    ones = np.ones((len(places), 1))
    weights = [np.maximum(1 - np.abs(places[:, [at]] - np.arange(len(own))), 0) for at, own in enumerate(design.own)]
    cells = np.hstack([*weights, ones])
    main = np.hstack([cells @ design.shared, *map(np.matmul, weights, design.own)])
    nearest = (places + 0.5).astype(int)
    parts = [_products(main, np.hstack([ones, cells @ design.levers]))]
    for product in design.products:
        factors = (basis[nearest[:, term]] for term, basis in zip(product.terms, product.bases, strict=True))
        parts.append(functools.reduce(_products, factors, ones))
    return np.hstack(parts)


def _products(first: Floats, second: Floats) -> Floats:
    """Within each row, every value of `first` times every value of `second`."""
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _longest(vectors: Floats) -> float:
    """The largest norm. NaN and infinity are made huge, so that they fail the comparisons and still suit JSON."""
    return float(np.nan_to_num(np.linalg.norm(vectors, axis=-1).max(), nan=1e100, posinf=1e100))
