"""Noisy counts and sums, through OpenDP's exact samplers. Each function spends exactly the cost that it's given."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from opendp.domains import atom_domain, vector_domain
from opendp.measurements import make_gaussian
from opendp.metrics import l2_distance
from opendp.mod import enable_features

from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.scales import RAREST_KEY, Noisy, count_scale, key_threshold
from hushfit.system.lending import only_the_driver


def noisy_counts(counts: NDArray[np.integer], cost: PrivacyCost) -> Noisy:
    """A histogram with discrete Gaussian noise.

    Owed by the caller: the cells are public, and adding or removing a unit changes one cell by at most 1.
    """
    scale = count_scale(cost.mu)
    return Noisy(_sample(np.asarray(counts, dtype=np.int64), scale, "i64"), scale)


def noisy_common_keys(counts: Mapping[str, int], cost: PrivacyCost) -> dict[str, float]:
    """Noisy counts of those keys that clear `key_threshold`, commonest first.

    Owed by the caller: adding or removing a unit changes one key's count by at most 1. If that key is a candidate
    in both data sets, this is `noisy_counts` with post-processing. If it's one in just one of them, it clears the
    threshold with probability at most the slack, and the outputs are otherwise alike.
    """
    candidates = {key: count for key, count in counts.items() if count >= RAREST_KEY}
    noisy = noisy_counts(np.fromiter(candidates.values(), np.int64), cost).values
    threshold = key_threshold(cost)
    kept = [(key, float(count)) for key, count in zip(candidates, noisy, strict=True) if count >= threshold]
    # The order of the input could come from the order of the rows, so it mustn't survive in ties.
    return dict(sorted(kept, key=lambda item: (-item[1], item[0])))


def noisy_total(total: NDArray[np.float64], bound: float, cost: PrivacyCost) -> Noisy:
    """Gaussian noise on a sum that is already made. Owed by the caller: a unit moves it by at most `bound`."""
    deviation = bound / cost.mu
    return Noisy(_sample(total, deviation, "f64"), deviation)


def _sample(values: NDArray[np.int64] | NDArray[np.float64], scale: float, atom: str) -> NDArray[np.float64]:
    only_the_driver("draw noise")
    if not len(values):
        return np.zeros(0)
    enable_features("contrib")
    domain = vector_domain(atom_domain(T=atom, nan=False))
    return np.array(make_gaussian(domain, l2_distance(T="f64"), scale=scale)(values.tolist()), dtype=np.float64)
