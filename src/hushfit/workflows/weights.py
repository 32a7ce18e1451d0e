"""A PyTorch model's weights: which of them are released, and which runs have already shaped them."""

import os
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hushfit.evidence.label import Cost, read_label
from hushfit.io.run_folder import find_release

# Plain data on each module, so that it follows the weights into copies, wrappers and other models.
_COSTS = "_hushfit_costs"


def costs_of(model: nn.Module, builds_on: Iterable[str | os.PathLike[str]] | None) -> list[Cost]:
    """The earlier runs that a new label must count: those named, or else those that the model remembers."""
    if builds_on is None:
        costs = [Cost(**cost) for module in model.modules() for cost in vars(module).get(_COSTS, ())]
    else:
        paths = [builds_on] if isinstance(builds_on, str | os.PathLike) else builds_on
        labels = [read_label(find_release(path) / "label.json") for path in paths]
        costs = [cost for label in labels for cost in (*label.reused, label.charged)]
    return list({cost.run: cost for cost in costs}.values())


def remember_costs(model: nn.Module, costs: Iterable[Cost]) -> None:
    recorded = tuple(cost.model_dump() for cost in costs)
    for module in model.modules():
        vars(module)[_COSTS] = recorded


class Weights:
    """The model's state as it may be released.

    Private steps never write to a buffer. If one has changed all the same, other code ran the model, perhaps on the
    data, so the value that it had at the start is released in its place.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._buffers = {name: buffer.clone() for name, buffer in model.named_buffers(remove_duplicate=False)}

    def state(self) -> dict[str, Tensor]:
        """For a peft model, the adapters alone: its base is public, and may be huge."""
        state = {name: value for name, value in self._model.state_dict().items() if isinstance(value, Tensor)}
        if hasattr(self._model, "peft_config"):
            trained = {
                name for name, each in self._model.named_parameters(remove_duplicate=False) if each.requires_grad
            }
            return {name: value for name, value in state.items() if name in trained}
        return {name: self._buffers.get(name, value) for name, value in state.items()}

    def changed_buffers(self) -> list[str]:
        return [
            name
            for name, buffer in self._model.named_buffers()
            if name in self._buffers
            and not torch.equal(buffer.cpu().nan_to_num(), self._buffers[name].cpu().nan_to_num())
        ]


def load_state(model: nn.Module, state: dict[str, Tensor]) -> bool:
    """Loads what `Weights.state` gave, or changes nothing and returns False if it's another model's."""
    wanted = Weights(model).state() if not hasattr(model, "peft_config") else model.state_dict()
    fits = all(name in wanted and wanted[name].shape == value.shape for name, value in state.items())
    if not fits or not (hasattr(model, "peft_config") or wanted.keys() == state.keys()):
        return False
    model.load_state_dict(state, strict=False)
    return True
