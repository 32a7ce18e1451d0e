"""The released table model: an effect for each level of each column, plus a few interactions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from hushfit.table_model.description import Described
from hushfit.table_model.encoding import Floats, Places, Term, look_up, terms_of
from hushfit.table_model.interactions import Interaction

if TYPE_CHECKING:
    from hushfit.table_model.schema import Schema, Task

Weights = NDArray[np.float32]
_ROWS_AT_ONCE = 1 << 15
_DENSE = ("bias", "effects", "factor_bias", "factors", "mix")
_LARGEST_WEIGHT = 1e12
LARGEST_LOG = 12.0  # A log link predicts between e⁻¹² and e¹² times its baseline.


@dataclass(frozen=True)
class TableModel:
    """The table model: score = bias + Σ effects[level] + (factor_bias + Σ factors[level])² · mix + interactions.

    The sums are over the terms. `effects` and `factors` have a row for each level of each term, in the schema's order.
    Squaring a sum of factors lets all columns act together broadly, and `interactions` let a few do so in detail.

    A classifier's scores are logits. A regression's score is the distance from the task's `centre`, in units of its
    `spread`. With a log link, it is the logarithm of the rate or the hazard, relative to the task's baseline.

    On a phone the schema is a `PlainSchema`, which has all that is used here.
    """

    schema: "Schema"
    bias: Weights
    effects: Weights
    factor_bias: Weights
    factors: Weights
    mix: Weights
    interactions: tuple[Interaction, ...] = ()

    @classmethod
    def of(cls, schema: Described, tensors: Mapping[str, Weights]) -> "TableModel":
        """The model that has these `tensors`. Raises ValueError if they don't fit the schema."""
        if not tensors.keys() >= set(_DENSE):
            raise ValueError("A tensor is missing.")
        grids = (Interaction.named(name, tensors[name]) for name in sorted(tensors.keys() - _DENSE))
        model = cls(cast("Schema", schema), **{name: tensors[name] for name in _DENSE}, interactions=tuple(grids))
        if not model.fits_schema():
            raise ValueError("The weights don't fit the schema.")
        return model

    @property
    def task(self) -> "Task":
        assert self.schema.task is not None
        return self.schema.task

    @property
    def terms(self) -> list[Term]:
        return terms_of(self.schema)

    def tensors(self) -> dict[str, Weights]:
        tensors = {name: getattr(self, name) for name in _DENSE} | {each.name: each.grid for each in self.interactions}
        return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}

    def fits_schema(self) -> bool:
        levels = [len(term.shares) for term in self.terms]
        outputs = self.task.outputs
        width = self.factor_bias.size
        shapes = [(outputs,), (sum(levels), outputs), (width,), (sum(levels), width), (width, outputs)]
        dense = [getattr(self, name).shape for name in _DENSE]
        return dense == shapes and all(each.fits(levels, outputs) for each in self.interactions)

    def by_term(self, rows: np.ndarray) -> list[np.ndarray]:
        """An array that has a row for each level, split into one array for each term."""
        return np.split(rows, np.cumsum([len(term.shares) for term in self.terms], dtype=int))[:-1]

    def scores(self, places: Places) -> Floats:
        """Each row's scores. Privacy claim: to the last bit, they depend on no other row, nor on the row's position."""
        tables = self.by_term(np.hstack([self.effects, self.factors]))
        outputs = len(self.bias)
        scores = np.empty((len(places), outputs))
        for start in range(0, len(places), _ROWS_AT_ONCE):
            rows = places[start : start + _ROWS_AT_ONCE]
            total = np.tile(np.append(self.bias, self.factor_bias).astype(np.float64), (len(rows), 1))
            for index, table in enumerate(tables):
                total += look_up(table, rows[:, index])
            # BLAS rounds a batch's last rows differently, and a cut or squares that cancel can magnify that at will.
            for square, output in zip(*np.nonzero(self.mix), strict=True):
                total[:, output] += total[:, outputs + square] ** 2 * self.mix[square, output]
            scores[start : start + _ROWS_AT_ONCE] = total[:, :outputs]
            for interaction in self.interactions:
                scores[start : start + _ROWS_AT_ONCE] += interaction.scores(rows)
        return scores

    def expectations(self, scores: Floats) -> Floats:
        return expectations_of(scores, self.schema)

    def predictions(self, places: Places) -> Floats:
        return predictions_of(self.scores(places), self.schema)

    def adjusted(self, slope: float, shift: Floats) -> "TableModel":
        """The model whose scores are slope · score + shift."""
        bias = (slope * self.bias + shift).astype(np.float32)
        scale = np.float32(slope)
        interactions = tuple(replace(each, grid=each.grid * scale) for each in self.interactions)
        return replace(self, bias=bias, effects=self.effects * scale, mix=self.mix * scale, interactions=interactions)


def moderate(weights: np.ndarray) -> Weights:
    """Refuses huge weights, under which whether a row's score is NaN could depend on the other rows of its batch."""
    if weights.dtype != np.float32 or not np.all(np.abs(weights) < _LARGEST_WEIGHT):
        raise ValueError("a weight is out of range")
    return weights


def expectations_of(scores: Floats, schema: Described) -> Floats:
    """What the scores predict, on the scale of `Outcomes.targets`, for a row whose baseline is 1."""
    task = schema.task
    assert task is not None
    if task.has_log_link:
        return np.exp(np.clip(scores, -LARGEST_LOG, LARGEST_LOG))
    if task.kind == "regression":
        low, high = schema.column(task.target).bounds or (-np.inf, np.inf)
        return np.clip(scores, (low - task.centre) / task.spread, (high - task.centre) / task.spread)
    return probabilities(scores)


@np.errstate(over="ignore")
def probabilities(logits: Floats) -> Floats:
    """The logistic function of a single column, or the softmax of several."""
    if logits.shape[1] == 1:
        return 1 / (1 + np.exp(-logits))
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def predictions_of(scores: Floats, schema: Described) -> Floats:
    """A probability for each class, or one column: a number, a rate for an exposure of 1, or a relative hazard."""
    assert schema.task is not None
    expected = expectations_of(scores, schema)
    if schema.task.kind in ("count", "amount"):
        return schema.task.centre * expected
    if schema.task.kind == "regression":
        return schema.task.centre + schema.task.spread * expected
    return np.hstack([1 - expected, expected]) if schema.task.kind == "binary" else expected


def class_shares(schema: Described) -> Floats:
    """The noisy share of units in each of the task's classes."""
    assert schema.task is not None
    column = schema.column(schema.task.target)
    names = column.categories or ()
    shares = np.array(column.shares)[:-1]
    if schema.task.positive is not None:
        found = schema.task.positive in names
        positive = shares[names.index(schema.task.positive)] if found else max(min(shares[-1], 0.05), 0.01)
        shares = np.array([shares.sum() - positive, positive, 0])
    shares = np.maximum(shares[:-1], 1e-3)
    return shares / shares.sum()
