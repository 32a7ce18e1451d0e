"""Gaussian noise for gradients, fast enough to draw millions of values a step."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from hushfit.privacy.randomness import Keystream

_BLOCK = 1 << 15  # Values worked on at once, so that the float64 temporaries stay in cache.
_GRID_STEPS_PER_DEVIATION = 1 << 10
_LARGEST_JOINED = 1 << 16  # Up to here, copying a tensor costs less than a draw of its own.


def add_gaussian_noise(values: Tensor, deviation: float, divisor: float = 1.0) -> Tensor:
    """(values + N(0, deviation²)) / divisor, as a new tensor of the same type, shape and device.

    If adding or removing a unit moves `values` by at most Δ in L2 norm, this is (Δ / deviation)-GDP. The noise is
    drawn and added in float64, and the sum is rounded to a grid that depends on `deviation` alone, which erases the
    low bits that floating-point attacks read. That hardens the mechanism against them; it isn't a proof.
    """
    if not (0 < deviation < math.inf and 0 < divisor < math.inf):
        raise ValueError("The noise's deviation and the divisor must be positive and finite.")
    grid = 2.0 ** math.floor(math.log2(deviation / _GRID_STEPS_PER_DEVIATION))
    flat = values.detach().reshape(-1)
    if flat.is_cuda and find_spec("triton"):
        from hushfit.privacy import device_noise

        if device_noise.works_on(flat.device):
            return device_noise.add_noise(flat, deviation, grid, divisor).view(values.shape)
    return _add_on_cpu(flat.cpu(), deviation, grid, divisor).view(values.shape).to(values.device)


def add_gaussian_noise_to_each(tensors: Iterable[Tensor], deviation: float, divisor: float = 1.0) -> list[Tensor]:
    """`add_gaussian_noise` for each tensor, independently. Small results are disjoint views of one tensor."""
    results = list(tensors)
    small: dict[tuple[torch.device, torch.dtype], list[int]] = defaultdict(list)
    for index, tensor in enumerate(results):
        if tensor.numel() <= _LARGEST_JOINED:
            small[tensor.device, tensor.dtype].append(index)
        else:
            results[index] = add_gaussian_noise(tensor, deviation, divisor)
    for indices in small.values():
        pieces = [results[index].reshape(-1) for index in indices]
        noisy = add_gaussian_noise(torch.cat(pieces), deviation, divisor)
        for index, piece in zip(indices, noisy.split_with_sizes([piece.numel() for piece in pieces]), strict=True):
            results[index] = piece.view(results[index].shape)
    return results


def _add_on_cpu(values: Tensor, deviation: float, grid: float, divisor: float) -> Tensor:
    result, zero = torch.empty_like(values), values.new_zeros((), dtype=torch.float64)
    start = 0
    for noise, scratch in _normal_blocks(values.numel(), deviation / grid):
        span = slice(start, start := start + noise.numel())
        in_grid_steps = noise.add_(scratch.copy_(values[span]), alpha=1 / grid).round_()
        # Adding to zero turns −0.0 into 0.0: its sign would tell which side of zero the unrounded sum was on.
        result[span] = torch.add(zero, in_grid_steps, alpha=grid / divisor, out=noise)
    return result


def _normal_blocks(count: int, deviation: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Blocks of `count` normal values in all, each with scratch space of its size. The next block overwrites both.

    Box–Muller. The radius takes 63 bits, so the tails reach 9.4 deviations. The angle takes 33, which puts
    neighbouring directions under 10⁻⁸ deviations apart even there: some 70,000 of them cross one step of the grid.
    Each pass uses whichever of NumPy and torch is faster at it.
    """
    stream = Keystream()
    pairs = (min(count, _BLOCK) + 1) // 2
    bits, floats = np.zeros(3 * pairs, np.int32), np.empty((4, pairs))
    long_words, short_words = bits[: 2 * pairs].view(np.int64), bits[2 * pairs :]
    first, second, signed, radius = floats
    shared = torch.from_numpy(floats)
    first_tensor, second_tensor, signed_tensor, _ = shared
    noise, scratch = shared.view(2, 2 * pairs)
    for remaining in range(count, 0, -_BLOCK):
        stream.scramble(bits)
        np.copyto(signed, long_words)
        signed += 0.5
        np.abs(signed, out=second)
        second *= 2.0**-63
        second_tensor.log_()
        second *= -2 * deviation**2
        np.sqrt(second, out=radius)
        # The angle covers half a circle, and the long word's sign picks the half.
        np.copyto(first, short_words)
        first *= math.pi * 2.0**-32
        first_tensor.sin_()
        first *= radius
        # Pythagoras is cheaper than a cosine. Rounding can leave the difference just below zero.
        second_tensor.addcmul_(first_tensor, first_tensor, value=-1)
        np.sqrt(np.abs(second, out=second), out=second)
        second_tensor.copysign_(signed_tensor)
        yield noise[:remaining], scratch[:remaining]
