"""Every use of PyTorch's private API. Read this file again when the supported versions of torch change."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_pop_interpreter_stack

outside_vmap = temporarily_pop_interpreter_stack
is_batched = _functorch.is_batchedtensor
current_level = _functorch.maybe_current_level
underlying = _functorch.get_unwrapped


def uncompiled() -> AbstractContextManager[Any]:
    """Turns `torch.compile` off, since it would trace our own rules. Importing the compiler takes seconds."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def stacked(tensor: Tensor, level: int, records: int) -> Tensor:
    """The plain tensor behind one that vmap shows, records first. One that all records share is expanded."""
    if is_batched(tensor) and _functorch.maybe_get_bdim(tensor) == 0:
        return underlying(tensor)
    return _functorch._remove_batch_dim(tensor, level, records, 0)


def batched(tensor: Tensor, level: int) -> Tensor:
    """The inverse of `stacked`."""
    return _functorch._add_batch_dim(tensor, 0, level)


def read_tensor_of_finished_vmap(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and "escaped from inside a function being vmapped" in str(error)


def pose_as(tensor: Tensor, parameter: nn.Parameter) -> None:
    """Give `tensor` the parameter's attributes, and make it pass `isinstance(tensor, nn.Parameter)`."""
    vars(tensor).update(vars(parameter), _is_param=True)


def parameter_slots(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def buffer_slots(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def writes(tensor: Tensor) -> int:
    """How often the tensor was written in place. Writes through `.data` aren't counted."""
    return 0 if tensor.is_inference() else tensor._version


def is_view(tensor: Tensor) -> bool:
    return tensor._base is not None


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


BatchNorm = torch.nn.modules.batchnorm._BatchNorm
InstanceNorm = torch.nn.modules.instancenorm._InstanceNorm
