"""A PyTorch model's weights: which of them are released, and which runs have already shaped them."""

import os
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hushfit.evidence.label import Cost
from hushfit.evidence.statement_files import Files, Release
from hushfit.io.run_folder import find_release

# Plain data on each module, so that it follows the weights into copies, wrappers and other models.
_COSTS = "_hushfit_costs"


def costs_of(model: nn.Module, named: Iterable[Cost] = (), only_budget: str | None = None) -> list[Cost]:
    """The runs that a label must count: those `named`, and those that the model remembers (from `only_budget`)."""
    remembered = [Cost(**cost) for module in model.modules() for cost in vars(module).get(_COSTS, ())]
    if only_budget is not None:
        remembered = [cost for cost in remembered if (cost.budget or "").casefold() == only_budget.casefold()]
    return list({cost.run: cost for cost in (*named, *remembered)}.values())


def costs_of_runs(runs: Iterable[str | os.PathLike[str]]) -> list[Cost]:
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    labels = [Release(Files(find_release(path))).label for path in paths]
    return [cost for label in labels for cost in (*label.reused, label.charged)]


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
        self._trained = _adapters(model)

    def state(self) -> dict[str, Tensor]:
        """For a peft model, the adapters alone: its base is public, and may be huge."""
        state = {name: value for name, value in self._model.state_dict().items() if isinstance(value, Tensor)}
        if hasattr(self._model, "peft_config"):
            self._trained |= _adapters(self._model)
            return {name: value for name, value in state.items() if name in self._trained}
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
    present = {name: value for name, value in model.state_dict().items() if isinstance(value, Tensor)}
    needed = _adapters(model) if hasattr(model, "peft_config") else present.keys()
    fits = all(name in present and present[name].shape == value.shape for name, value in state.items())
    if not (state and fits and needed <= state.keys()):
        return False
    model.load_state_dict(state, strict=False)
    return True


def _adapters(model: nn.Module) -> set[str]:
    return {name for name, each in model.named_parameters(remove_duplicate=False) if each.requires_grad}
