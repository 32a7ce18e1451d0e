"""PyTorch activations that run exactly under encryption. Train with them, and nothing is approximated later."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from hushfit.encrypted import chebyshev
from hushfit.encrypted.layers import Activation, Series, finite_array
from hushfit.errors import InputError

_MAX_FITTED_DEGREE = 16  # past this, powers of x cancel too much for float32


class Square(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values * values


class Polynomial(nn.Module):
    """c₀ + c₁x + c₂x² + … of each value, with fixed coefficients."""

    error: float | None = None
    """From `approximating`: the largest gap to the true function on the interval."""

    def __init__(self, coefficients: Sequence[float] | np.ndarray) -> None:
        super().__init__()
        self.coefficients: list[float] = Series(coefficients).coefficients.tolist()

    @classmethod
    def approximating(cls, name: str, degree: int = 4, interval: tuple[float, float] = (-4, 4)) -> "Polynomial":
        """A fit to relu, sigmoid, tanh, gelu or silu. Outside the interval it soon departs from the function."""
        ends = finite_array(interval, "The interval")
        if ends.shape != (2,) or ends[0] >= ends[1] or type(degree) is not int or not 1 <= degree <= _MAX_FITTED_DEGREE:
            raise InputError(f"Give a degree from 1 to {_MAX_FITTED_DEGREE} and an interval (low, high).")
        fit = chebyshev.fit(Activation(name), ends.mean(keepdims=True), np.diff(ends) / 2, degree)
        series = np.polynomial.Chebyshev(fit.coefficients[:, 0], domain=ends)
        polynomial = cls(series.convert(kind=np.polynomial.Polynomial).coef)
        polynomial.error = float(fit.error[0])
        return polynomial

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        total = torch.zeros_like(values)
        for coefficient in reversed(self.coefficients):
            total = total * values + coefficient
        return total
