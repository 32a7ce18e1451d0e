"""Asking any kind of model for its outputs, and reading them as the likelihood of each row's true outcome."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit, softmax

from hushfit.audit.samples import as_array, codes_of, is_from, keys_of
from hushfit.audit.signals import Floats, log_likelihoods
from hushfit.errors import HushfitError, InputError
from hushfit.io.typed import objects_text
from hushfit.table_model.cells import values_of
from hushfit.table_model.schema import Schema

_BATCH = 256
_MOST_LABELS = 1000

Reading = Callable[[NDArray[Any]], Floats]


class Predictor:
    """A model's signals for fixed outcomes. How to read its outputs is settled once, on the records as given."""

    def __init__(self, model: Any, inputs: Any, outcomes: NDArray[Any]) -> None:
        self._predict = _prediction_function(model)
        self._rows = len(outcomes)
        outputs = self._outputs(inputs)
        self._read = _reading(model, outputs, outcomes)
        self.signals = self._read(outputs)

    def signals_for(self, inputs: Any) -> Floats:
        return self._read(self._outputs(inputs))

    def _outputs(self, inputs: Any) -> NDArray[Any]:
        with quiet_failure("The model couldn't predict from X", "Check that it takes X as you gave it."):
            outputs = as_array(self._predict(inputs))
        if outputs.ndim not in (1, 2) or len(outputs) != self._rows:
            raise InputError("The model must give one label, number or row of class scores for each row of X.")
        outputs = outputs[:, 0] if outputs.shape[1:] == (1,) else outputs
        if outputs.dtype.kind == "f" and np.isnan(outputs).any():
            raise InputError("Some of the model's outputs are NaN. Fix the model, or leave out the rows that cause it.")
        return outputs


@contextmanager
def quiet_failure(cause: str, remedy: str) -> Iterator[None]:
    """Replaces an error in the block by one that names only its kind, since libraries' messages quote cells."""
    try:
        yield
    except HushfitError:
        raise
    except Exception as error:
        raise InputError(f"{cause} ({type(error).__name__}). {remedy}") from None


def _is_run(model: Any) -> bool:
    return isinstance(getattr(model, "schema", None), Schema)


def _prediction_function(model: Any) -> Callable[[Any], Any]:
    if is_from("torch.nn", model, "Module"):
        return lambda inputs: _forward(model, inputs)
    if _is_run(model):
        wanted = [f"p_{name}" for name in model.schema.task.classes or ()] or ["prediction"]
        return lambda inputs: model.predict(inputs)[wanted]
    for method in ("predict_proba", "decision_function", "predict", "__call__"):
        if hasattr(model, method):
            return getattr(model, method)
    raise InputError("The model must be a scikit-learn estimator, a torch module, a table run or a function of X.")


def _forward(model: Any, inputs: Any) -> Any:
    import torch

    weight = next((tensor for tensor in model.parameters() if tensor.is_floating_point()), torch.empty(0))
    if not isinstance(inputs, torch.Tensor):
        inputs = torch.tensor(np.ascontiguousarray(as_array(inputs)))
    dtype = weight.dtype if inputs.is_floating_point() else inputs.dtype
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        with torch.no_grad():
            # Copied, since a first layer may work in place.
            outputs = (model(batch.to(weight.device, dtype, copy=True)) for batch in inputs.split(_BATCH))
            return torch.cat([getattr(output, "logits", output).cpu() for output in outputs])
    finally:
        for module, training in modes:
            module.training = training


def _reading(model: Any, outputs: NDArray[Any], outcomes: NDArray[Any]) -> Reading:
    run = _final_step(model)
    run = getattr(run, "run_", run)
    classes = getattr(model, "classes_", None)
    if _is_run(run) and run.schema.task.classes:
        columns = np.arange(outputs.shape[1]) if classes is None else _class_numbers(run.schema, np.asarray(classes))
        return _class_reading(outputs, _positions(_class_numbers(run.schema, outcomes), columns))
    if _is_run(run) or (classes is None and is_from("sklearn.base", model, "RegressorMixin")):
        return _number_reading(outputs, outcomes)
    seen = outcomes[keys_of(outcomes).is_first_distinct().to_numpy() & keys_of(outcomes).is_not_null().to_numpy()]
    if outputs.ndim == 1 and _are_labels(outputs, seen):
        truth = keys_of(outcomes)
        return lambda labels: _hit_signals(keys_of(labels), truth)
    if outputs.dtype.kind not in "biuf" and outputs.ndim == 2:
        raise InputError("The model's class scores must be numbers. Return only the probabilities or the logits.")
    if classes is None and outputs.ndim == 1 and len(seen) != 2:
        return _number_reading(outputs, outcomes)
    width = 2 if outputs.ndim == 1 else outputs.shape[1]
    classes = _guess_classes(seen, width) if classes is None else np.asarray(classes)
    if len(classes) != width:
        raise InputError("The model must give one score for each class. Pass a function that returns those.")
    return _class_reading(outputs, _positions(outcomes, classes))


def _final_step(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    return _final_step(model[-1]) if is_from("sklearn.pipeline", model, "Pipeline") else model


def _class_numbers(schema: Schema, labels: NDArray[Any]) -> Floats:
    assert schema.task is not None
    return values_of(pl.DataFrame({schema.task.target: objects_text(labels.tolist(), "y")}), schema)


def _are_labels(outputs: NDArray[Any], seen: NDArray[Any]) -> bool:
    if outputs.dtype.kind in "biuf":
        return len(seen) <= _MOST_LABELS and bool(keys_of(np.unique(outputs)).is_in(keys_of(seen).to_list()).all())
    if keys_of(outputs).is_in(keys_of(seen).to_list()).any():
        return True
    raise InputError("None of the model's labels occurs in y. Give y in the labels that the model predicts.")


def _guess_classes(seen: NDArray[Any], width: int) -> NDArray[Any]:
    """The class of each output column: 0, 1, 2 and so on, or else y's labels in sorted order."""
    if np.isin(codes_of(seen), np.arange(width)).all() and seen.dtype.kind in "biuf":
        return np.arange(width).astype(seen.dtype)
    if len(seen) != width:
        raise InputError(f"The model scores {width} classes, but y has {len(seen)}. Give y as column numbers from 0.")
    return np.sort(seen)


def _positions(outcomes: NDArray[Any], classes: NDArray[Any]) -> Floats:
    """Each outcome's column: NaN where it is missing, and -1 for a class that the model never saw."""
    if outcomes.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        outcomes = outcomes.astype(np.float64)
        classes = classes.astype(np.float64)
    keys = keys_of(outcomes)
    columns = {key: index for index, key in enumerate(keys_of(classes))}
    positions = np.array([np.nan if key is None else columns.get(key, -1) for key in keys], dtype=np.float64)
    if not (positions >= 0).any():
        raise InputError("None of the model's classes occurs in y. Give y in the labels that the model predicts.")
    return positions


def _class_reading(first: NDArray[Any], positions: Floats) -> Reading:
    are_shares = first.min() >= 0 and first.max() <= 1
    # Rounded probabilities, as an API may give, needn't add up to exactly 1.
    are_probabilities = are_shares and (first.ndim == 1 or np.allclose(first.sum(axis=1), 1, atol=0.1))

    def read(outputs: NDArray[Any]) -> Floats:
        outputs = outputs.astype(np.float64)
        if outputs.ndim == 1:
            outputs = np.column_stack([1 - outputs, outputs] if are_probabilities else expit([-outputs, outputs]))
        elif not are_probabilities:
            outputs = softmax(outputs, axis=1)
        own = np.where(positions >= 0, outputs[np.arange(len(outputs)), np.nan_to_num(positions).astype(int)], 0)
        return log_likelihoods(own[:, None], np.where(np.isnan(positions), np.nan, 1)[:, None], "multiclass")

    return read


def _hit_signals(labels: pl.Series, truth: pl.Series) -> Floats:
    """Signals from bare labels, which say only whether the model is right, so any two probabilities would do."""
    hits = (labels == truth).fill_null(False).to_numpy()
    return np.where(truth.is_null().to_numpy(), np.nan, np.log(np.where(hits, 0.9, 0.1)))


def _number_reading(first: NDArray[Any], outcomes: NDArray[Any]) -> Reading:
    targets = keys_of(outcomes).cast(pl.Float64, strict=False).to_numpy()
    known = targets[np.isfinite(targets)]
    if first.ndim != 1 or not len(known):
        raise InputError("A regression must predict one number a row, and y must hold numbers. Check both.")
    spread = known.std() or 1.0
    return lambda outputs: log_likelihoods(outputs[:, None] / spread, targets[:, None] / spread, "regression")
