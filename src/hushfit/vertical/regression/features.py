"""The features of a regression on two parties' columns, and the bound on each party's part of a row."""

import math
from dataclasses import dataclass

import numpy as np

from hushfit.table_model.encoding import Floats, Places, look_up, terms_of
from hushfit.table_model.fit.basis import basis_for
from hushfit.table_model.schema import Schema

INTERCEPT = math.sqrt(0.1)
MOST_ENTRIES = 40_000_000  # Past this a term loses its faintest features, so that the matrices fit in memory.


@dataclass(frozen=True)
class Features:
    """One party's map from levels to features. `tables` has, for each of its terms, a row of features for each level.

    `bound` limits the norm of this party's part of a row in a gradient. The two parties' squares add up to under 1.
    """

    tables: list[Floats]
    has_intercept: bool
    bound: float

    @property
    def width(self) -> int:
        return int(self.has_intercept) + sum(table.shape[1] for table in self.tables)

    def of(self, places: Places) -> Floats:
        """A row for each row of places, which depends on that row alone."""
        parts = [look_up(table.astype(np.float32), places[:, index]) for index, table in enumerate(self.tables)]
        return np.hstack([np.full((len(places), int(self.has_intercept)), INTERCEPT), *parts])

    def effects(self, weights: Floats) -> Floats:
        """What this party's weights mean for each level of each of its terms."""
        ends = np.cumsum([int(self.has_intercept), *(table.shape[1] for table in self.tables)], dtype=int)
        parts = np.split(weights, ends)[1:-1]
        return np.concatenate([np.zeros(0), *(table @ part for table, part in zip(self.tables, parts, strict=True))])


def features_for(lead: Schema, other: Schema, count: float, mu: float) -> tuple[Features, Features]:
    """Both parties' features, scaled so that a typical whole row has norm 1. All its inputs are noisy."""
    most = max(int(MOST_ENTRIES / count / max(len(terms_of(lead) + terms_of(other)), 1)), 1)
    tables = [[basis_for(term, count * mu)[:, :most] for term in terms_of(schema)] for schema in (lead, other)]
    energies = np.array(
        [
            sum(term.shares @ (table**2).sum(axis=1) for term, table in zip(terms_of(schema), own, strict=True))
            for schema, own in zip((lead, other), tables, strict=True)
        ]
    )
    scale = math.sqrt((1 - INTERCEPT**2) / max(energies.sum(), 1e-9))
    # The margin outweighs any difference between the parties' floating-point arithmetic.
    bounds = np.sqrt(energies * scale**2 + [INTERCEPT**2, 0]) * (1 - 1e-6)
    return (
        Features([table * scale for table in tables[0]], True, float(bounds[0])),
        Features([table * scale for table in tables[1]], False, float(bounds[1])),
    )


def bounded(rows: Floats, bound: float, bits: int) -> Floats:
    """Rows of norm at most `bound`, already on the grid of 2^-bits, so that encoding them changes nothing.

    Rounding is towards zero, which can't lengthen a row.
    """
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    norms = np.linalg.norm(rows, axis=1, keepdims=True) * (1 + 1e-12)
    return np.trunc(rows * np.minimum(1, bound / np.maximum(norms, 1e-30)) * 2**bits) / 2**bits
