"""A ReLU net in the clear: reading it, and proving that it can't overflow on shares."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hushfit.errors import InputError
from hushfit.multiparty.sharing.ring import PRODUCT_LIMIT, UNIT
from hushfit.system.extras import require


@dataclass(frozen=True)
class Layer:
    """A linear layer, and whether a ReLU follows. `weight` has a row for each output, as in PyTorch."""

    weight: np.ndarray = field(repr=False)
    bias: np.ndarray = field(repr=False)
    relu: bool


def from_sequential(model: Any) -> list[Layer]:
    """The layers of a `torch.nn.Sequential` of Linear, ReLU and Flatten.

    A subclass or a hook could compute anything, and is refused.
    """
    require("Sharing a PyTorch model", "torch")
    from torch import nn

    if type(model) is not nn.Sequential:
        raise InputError("Shared inference takes a torch.nn.Sequential of Linear, ReLU and Flatten layers.")
    if any(each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each) for each in model.modules()):
        raise InputError("This net has a hook or a replaced `forward`, which wouldn't run on shares. Remove it.")
    layers: list[Layer] = []
    for module in model:
        if type(module) is nn.Linear:
            tensors = {name: getattr(module, name) for name in ("weight", "bias")}
            arrays = {name: t.detach().cpu().double().numpy() for name, t in tensors.items() if t is not None}
            layers.append(_layer(arrays, relu=False))
        elif type(module) is nn.ReLU and layers:
            layers[-1] = replace(layers[-1], relu=True)
        elif type(module) is not nn.Flatten or (module.start_dim, module.end_dim) != (1, -1):
            raise InputError(
                f"This {type(module).__name__} can't run on shares. Use Linear, ReLU after a Linear, and Flatten()."
            )
    return _chained(layers)


def from_tensors(tensors: Mapping[str, np.ndarray]) -> list[Layer]:
    """Layers from numbered tensors, such as `0.weight` or `fc2.bias`, with a ReLU between each and the next."""
    numbered: dict[int, dict[str, np.ndarray]] = {}
    stems = set()
    for name, tensor in tensors.items():
        match = re.fullmatch(r"(\D*)(0|[1-9][0-9]{0,5})\.(weight|bias)", name)
        stems.add(match and match[1])
        if not match or len(stems) > 1:
            raise InputError(f"Can't place the tensor {name!r}. Name the Linear layers alike, as 0.weight and 2.bias.")
        numbered.setdefault(int(match[2]), {})[match[3]] = tensor
    return _chained([_layer(numbered[number], relu=number < max(numbered)) for number in sorted(numbered)])


def _layer(tensors: Mapping[str, np.ndarray], relu: bool) -> Layer:
    if any(tensor.dtype.kind != "f" for tensor in tensors.values()):
        raise InputError("A layer's weights aren't floating-point numbers. Give the net from before it was quantised.")
    weight = np.asarray(tensors.get("weight", ()), np.float64)
    bias = np.asarray(tensors.get("bias", np.zeros(weight.shape[:1])), np.float64)
    if weight.ndim != 2 or bias.shape != weight.shape[:1] or not (np.isfinite(weight).all() & np.isfinite(bias).all()):
        raise InputError("A layer isn't Linear with finite weights. Give a trained net of Linear and ReLU layers.")
    return Layer(weight, bias, relu)


def _chained(layers: list[Layer]) -> list[Layer]:
    if not layers or [len(layer.weight) for layer in layers[:-1]] != [layer.weight.shape[1] for layer in layers[1:]]:
        raise InputError("The net needs one or more Linear layers, each taking the outputs of the one before.")
    return layers


def evaluate(layers: Sequence[Layer], rows: np.ndarray) -> np.ndarray:
    for layer in layers:
        rows = rows @ layer.weight.T + layer.bias
        rows = np.maximum(rows, 0) if layer.relu else rows
    return rows


def check_bounds(layers: Sequence[Layer], low: float, high: float) -> None:
    """Refuses a net unless, for all inputs in [low, high] and all roundings, every sum stays below PRODUCT_LIMIT.

    The bounds stay with the owner. The protocol uses PRODUCT_LIMIT for every net, so its traffic doesn't tell them.
    """
    lows, highs = (np.full(layers[0].weight.shape[1], end) for end in (low - UNIT, high + UNIT))
    for place, layer in enumerate(layers, 1):
        weight = np.rint(layer.weight / UNIT) * UNIT
        middle = weight @ ((lows + highs) / 2) + layer.bias
        radius = np.abs(weight) @ ((highs - lows) / 2 + 1e-9 * np.maximum(-lows, highs)) + 2 * UNIT
        lows = middle - radius
        highs = middle + radius
        if not max(-lows.min(), highs.max()) < PRODUCT_LIMIT - 1:
            raise InputError(
                f"Linear layer {place} could pass {PRODUCT_LIMIT:,.0f} and overflow. Declare a narrower range of "
                "inputs, or use a shallower net or smaller weights."
            )
        if layer.relu:
            lows = np.maximum(lows, 0)
            highs = np.maximum(highs, 0)
