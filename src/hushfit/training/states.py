"""Nested state, such as an optimizer's, as one safetensors file. No pickle is written or read."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from hushfit.errors import InputError

FORMAT = 1
_TREE = "(tree)"


def tensors_to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Tied weights are written once under each name, so that `load_state_dict` takes the file as it is."""
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    )


def state_to_bytes(state: Any) -> bytes:
    tensors: dict[str, Tensor] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, Tensor):
            tensors[name := str(len(tensors))] = node
            return {"tensor": name}
        if isinstance(node, Mapping):
            kind = "counter" if isinstance(node, Counter) else "dict"
            return {kind: [[encode(key), encode(value)] for key, value in node.items()]}
        if isinstance(node, list | tuple):
            return {"list" if isinstance(node, list) else "tuple": [encode(item) for item in node]}
        if node is None or isinstance(node, bool | int | float | str | np.generic):
            return node.item() if isinstance(node, np.generic) else node
        raise InputError(
            f"A checkpoint holds tensors, numbers, text, lists and dicts, but not a {type(node).__name__}."
        )

    tree = json.dumps({"format": FORMAT, "state": encode(state)}).encode()
    return tensors_to_bytes(tensors | {_TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})


def state_from_bytes(content: bytes) -> Any:
    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, value),) = node.items()
        if kind == "tensor":
            return tensors[value]
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(map(decode, value))
        return (Counter if kind == "counter" else dict)({decode(key): decode(item) for key, item in value})

    try:
        tensors = safetensors.torch.load(content)
        tree = json.loads(tensors[_TREE].numpy().tobytes())
        state = decode(tree["state"]) if tree["format"] == FORMAT else None
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
        raise InputError("The file is damaged, or isn't a Hushfit checkpoint.") from None
    if state is None:
        raise InputError("The checkpoint was written by a newer Hushfit. Upgrade to resume it.")
    return state
