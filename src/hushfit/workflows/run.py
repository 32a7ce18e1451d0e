"""A finished run, from Python. Opening one and predicting with it needs no torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.numpy
from safetensors import SafetensorError

from hushfit.errors import InputError, VerificationError
from hushfit.evidence.label import Label, read_label
from hushfit.io.run_folder import FAILED, INTERNAL, Destination, find_release
from hushfit.io.table import ReadOptions
from hushfit.tables.model import TableModel
from hushfit.tables.schema import Schema, read_schema
from hushfit.workflows.predict import predict_table, to_native

if TYPE_CHECKING:
    from hushfit.workflows.findings import Audit
    from hushfit.workflows.release import Draft


class Run:
    """A private model with its label. Using it costs no budget. `path` is None until the run is saved."""

    def __init__(
        self, label: Label, model: TableModel, *, path: Path | None = None, draft: "Draft | None" = None
    ) -> None:
        self.label, self.model, self.path, self._draft = label, model, path, draft

    @property
    def epsilon(self) -> float:
        return self.label.epsilon

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def metrics(self) -> dict[str, float]:
        """Noisy quality on held-out units. `label.metrics` has the intervals."""
        return {name: metric.value for name, metric in self.label.metrics.items()}

    @property
    def audit(self) -> "Audit | None":
        """What the audit in `train` found. It is exact, so it isn't for publishing. A saved run has `audit.json`."""
        return self._draft.audit if self._draft else None

    def predict(self, data: Any, date_order: str | None = None, **reading: Any) -> Any:
        """One row for each row of `data`: `prediction`, and for a classifier `p_<class>`.

        `data` is a path or a frame, whose columns are matched by name. A pandas frame gives a pandas frame with the
        same index, and anything else a Polars frame. `reading` takes `encoding`, `separator`, `header_line`, `sheet`.
        """
        return to_native(
            predict_table(self.model, data, ReadOptions(**reading), date_order), self.model.task, like=data
        )

    def save(self, out: str | os.PathLike[str]) -> Path:
        with Destination(out) as destination:
            return self.publish(destination)

    def publish(self, destination: Destination) -> Path:
        if self._draft is None:
            raise InputError("A run that was loaded or unpickled can't be saved again. Copy its folder instead.")
        self._draft.publish(destination)
        self.path = destination.path
        return self.path

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only what the label covers."""
        return vars(self) | {"_draft": None}

    def __repr__(self) -> str:
        return f"Run({self.label.run}, ε={self.epsilon:g}, δ={self.label.delta:g}, budget={self.label.budget!r})"


class TorchRun:
    """The released weights of a PyTorch model, with their label."""

    def __init__(self, label: Label, path: Path) -> None:
        self.label, self.path, self.epsilon = label, path, label.epsilon

    def load_into(self, model: Any) -> Any:
        """Puts the weights into a model of the same design. Training it further counts this run in the new label."""
        import safetensors.torch

        from hushfit.workflows.weights import costs_of, load_state, remember_costs

        try:
            state = safetensors.torch.load_file(find_release(self.path) / "model.safetensors")
        except (OSError, SafetensorError):
            raise InputError(f"The weights in {self.path} are damaged. Copy the run again.") from None
        if not load_state(model, state):
            raise InputError(f"The weights in {self.path} don't fit this model. Build it as it was for training.")
        costs = [*self.label.reused, self.label.charged]
        # Adapters leave the rest of the weights, and what those cost, in place.
        remember_costs(model, costs_of(model, costs) if hasattr(model, "peft_config") else costs)
        return model


def load(path: str | os.PathLike[str]) -> Run | TorchRun:
    """Open a run folder, or its `release/` alone."""
    label = _passed_label(find_release(path))
    return TorchRun(label, Path(path)) if label.model == "torch" else load_table_run(path)


def _passed_label(release: Path) -> Label:
    # The internal folder may be someone else's to open, and then says nothing.
    if os.access(mark := release.resolve().parent / INTERNAL / FAILED, os.F_OK):
        raise VerificationError(f"This run failed its audit, so its label can't be trusted. See {mark}.")
    return read_label(release / "label.json")


def load_table_run(path: str | os.PathLike[str], failed_too: bool = False) -> Run:
    release = find_release(path)
    label = read_label(release / "label.json") if failed_too else _passed_label(release)
    if label.model != "table":
        raise InputError(f"{path} holds a PyTorch model, not a table's. Use `hushfit.load(...).load_into(model)`.")
    schema = read_schema(release / "schema.json")
    damaged = InputError(f"The model in {release} is damaged, or doesn't belong with its schema. Copy the run again.")
    if schema.task is None or any(column.shares is None for column in schema.columns if column.kind != "dropped"):
        raise damaged
    try:
        model = TableModel(schema, **safetensors.numpy.load((release / "model.safetensors").read_bytes()))
    except (OSError, SafetensorError, TypeError, KeyError):
        raise damaged from None
    if not model.fits_schema():
        raise damaged
    return Run(label, model, path=Path(path))
