"""How much each row's gradient counts, so that a unit's gradient and its two gauges have a norm of at most 1."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hushfit.table_model.encoding import Floats
from hushfit.table_model.queries.unit_sums import Grouping

# What each of a gradient's two gauges takes of the bound, and what that leaves for the gradient.
GAUGE = 0.1
CLIP = math.sqrt(1 - 2 * GAUGE**2)


class Gains:
    """The weighing and clipping of gradients, whether a table or a phone holds the rows."""

    if TYPE_CHECKING:
        gain: float
        usual_norm: float
        most_curvature: float

    def clip(
        self, derivatives: tuple[Floats, Floats], squares: Floats, norms_of: Callable[[Floats], Floats], units: Grouping
    ) -> tuple[Floats, Floats, Floats]:
        """Each row's residuals once weighed and clipped, and then each unit's load and its curvature.

        `squares` are the squared norms of the rows' features. `norms_of` gives each unit's gradient's, from residuals.
        """
        residuals, curvatures = derivatives
        gains = self.gain / np.maximum(np.sqrt(squares) / self.usual_norm, 1)
        norms = norms_of(residuals * gains[:, None]) / CLIP
        gains /= units.to_rows(np.maximum(norms, 1))
        curvature = np.minimum(units.totals(curvatures * gains) / self.most_curvature, 1)
        return residuals * gains[:, None], np.square(np.minimum(norms, 1)), curvature
