"""LiRA (Carlini et al., 2022): is a row's signal more like that of models trained with it, or without it?"""

import numpy as np
from numpy.typing import NDArray

from hushfit.audit.signals import Floats


def lira(signals: Floats, references: Floats, trained_on: NDArray[np.bool_]) -> Floats:
    """Each row's log-likelihood ratio for membership."""
    signals, references = np.exp(signals), np.exp(references)
    inside, outside = (references.mean(axis=0, where=side) for side in (trained_on, ~trained_on))
    return (signals - outside) ** 2 - (signals - inside) ** 2
