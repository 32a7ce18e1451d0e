"""Gaussian noise for gradients, fast enough to draw millions of values a step."""

import math

import torch

from hushfit.privacy.randomness import Keystream

_BLOCK = 1 << 15  # Values worked on at once, so that the float64 temporaries stay in cache.
_GRID_STEPS_PER_DEVIATION = 1 << 10


def add_gaussian_noise(values: torch.Tensor, deviation: float, divisor: float = 1.0) -> torch.Tensor:
    """(values + N(0, deviation²)) / divisor, as a new tensor of the same type, shape and device.

    If adding or removing a unit moves `values` by at most Δ in L2 norm, this is (Δ / deviation)-GDP. The noise is
    drawn and added in float64, and the sum is rounded to a grid that depends on `deviation` alone, which erases the
    low bits that floating-point attacks read. That hardens the mechanism against them; it isn't a proof.
    """
    if not (0 < deviation < math.inf and 0 < divisor < math.inf):
        raise ValueError("The noise's deviation and the divisor must be positive and finite.")
    grid = 2.0 ** math.floor(math.log2(deviation / _GRID_STEPS_PER_DEVIATION))
    source = values.detach().reshape(-1).cpu()
    result = torch.empty_like(source)
    stream = Keystream()
    for start in range(0, len(source), _BLOCK):
        block = source[start : start + _BLOCK]
        in_grid_steps = _normal(stream, len(block), deviation / grid).add_(block, alpha=1 / grid)
        # Adding zero turns −0.0 into 0.0: its sign would tell which side of zero the unrounded sum was on.
        result[start : start + _BLOCK] = in_grid_steps.round_().mul_(grid / divisor).add_(0.0)
    return result.reshape(values.shape).to(values.device)


def _normal(stream: Keystream, count: int, deviation: float) -> torch.Tensor:
    """Box–Muller on 63-bit uniforms, whose tails reach 9.4 deviations."""
    pairs = (count + 1) // 2
    words = torch.from_numpy(stream.words(2 * pairs).view("int64"))
    radius, angle = uniform = words.view(2, pairs).double()
    radius.abs_().add_(0.5).mul_(2.0**-63).log_().mul_(-2 * deviation**2).sqrt_()
    angle.mul_(math.pi * 2.0**-63)
    cosine = angle.cos()
    angle.sin_().mul_(radius)
    radius.mul_(cosine)
    return uniform.view(-1)[:count]
