"""A linear layer in 8-bit integers, in which each token has its own scale.

Sums of integers are exact in any order, so a token's result doesn't depend on the other rows of its batch. It would
with PyTorch's dynamic quantisation, which has one scale for the whole batch.
"""

import torch
from torch import Tensor

# oneDNN compiles a kernel for each number of rows, so callers round that up to a multiple of this.
ROWS = 16
_LEAST_GELU = -0.17
_TINY = 1e-12


class Int8Linear:
    """Computes `x @ weight.T + bias`, with weights of `levels` steps on each side of zero."""

    def __init__(self, weight: Tensor, bias: Tensor, after_gelu: bool, *, levels: int) -> None:
        self._steps = weight.abs().amax(1).clamp_min_(_TINY) / levels
        self._weight = torch.ops.onednn.qlinear_prepack((weight / self._steps[:, None]).round_().to(torch.int8), None)
        self._weight_zeros = torch.zeros(len(weight), dtype=torch.long)
        self._bias = bias
        self._after_gelu = after_gelu
        # GELU is hardly ever below zero, so nearly all of a byte's range goes to the values above.
        self._zero = 16 if after_gelu else 128

    def __call__(self, x: Tensor) -> Tensor:
        lowest = _LEAST_GELU if self._after_gelu else x.amin(1, keepdim=True)
        step = x.amax(1, keepdim=True).div_(255 - self._zero).clamp_min_(_TINY).clamp_min_(lowest / -self._zero)
        # The conversion rounds down, hence the half. It is several times faster by way of int16.
        codes = (x * step.reciprocal()).add_(self._zero + 0.5).to(torch.int16).to(torch.uint8)
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(codes, 1.0, self._zero, self._weight, self._steps, self._weight_zeros),
            *(None, 1.0, 0, torch.float32, "none", [], ""),
        )
        return sums.mul_(step).add_(self._bias)


def exact_levels() -> int | None:
    """The finest weights that this processor multiplies exactly and faster than floats, if there are any.

    Without VNNI, x86 adds pairs of products in 16 bits, which only 7-bit weights can't overflow.
    """
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    ones = torch.ones(ROWS, 256)
    for levels in (127, 63):
        try:
            sums = Int8Linear(ones, torch.zeros(ROWS), False, levels=levels)(ones)
        except (AttributeError, RuntimeError):  # This build of PyTorch has no oneDNN.
            return None
        if (sums - 256).abs().max() < 0.01:
            return levels
    return None
