"""Predictions on rows that the host can't read, under CKKS.

`compile` takes a PyTorch model. `compile_layers` takes `Dense`, `Power`, `Series` and `Activation` layers on NumPy
arrays and needs no torch. Both give a `Plan`; `Client(plan.public)` works in a process that never sees the weights.

The host learns the number of rows and nothing of their values, provided that decrypted results, and whether decryption
succeeded, never go back to it. The client may learn the weights, and gets no proof that the host computed rightly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushfit.encrypted.client import Client
from hushfit.encrypted.layers import Activation, Dense, Power, Series
from hushfit.encrypted.plan import Plan, compile_layers
from hushfit.encrypted.server import Server

if TYPE_CHECKING:
    from hushfit.encrypted.modules import Polynomial, Square
    from hushfit.encrypted.sequential import compile

__all__ = [
    "Activation",
    "Client",
    "Dense",
    "Plan",
    "Polynomial",
    "Power",
    "Series",
    "Server",
    "Square",
    "compile",
    "compile_layers",
]

_NEED_TORCH = {"Polynomial": "modules", "Square": "modules", "compile": "sequential"}


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(import_module(f"{__name__}.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
