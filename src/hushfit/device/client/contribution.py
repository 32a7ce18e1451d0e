"""From devices' answers to the vectors that they split into shares: clipping, and local noise if the task has it."""

import math

import numpy as np

from hushfit.device.task import Task
from hushfit.privacy.clipping import clipped
from hushfit.privacy.hardened import hardened_noise

# Noise is longer than its usual length by this many deviations in under one upload of 3,000.
_MARGIN = 4.0


def local_noise(task: Task, number: int, width: int) -> tuple[float, float]:
    """The deviation that a device adds in a round, and the scale that then brings its vector within norm 1."""
    if task.noise != "local":
        return 0.0, 1.0
    deviation = 2 / math.sqrt(task.rounds[number].mu_squared)  # Other records move a vector by at most 2.
    return deviation, 1 / (1 + deviation * (math.sqrt(width) + _MARGIN))


def uploads(task: Task, number: int, vectors: np.ndarray) -> np.ndarray:
    """One row of norm at most 1 for each device, whatever `vectors` holds.

    With local noise, each row is μ-GDP by itself for replacing the device's records, where μ² is the round's. The
    scaling and the second clipping see only the noisy row.
    """
    vectors = clipped(np.asarray(vectors, dtype=np.float64), 1.0)
    deviation, scale = local_noise(task, number, vectors.shape[1])
    if not deviation:
        return vectors
    return clipped(hardened_noise(vectors.ravel(), deviation).reshape(vectors.shape) * scale, 1.0)
