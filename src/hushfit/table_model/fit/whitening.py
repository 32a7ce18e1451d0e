"""The main features: each term's basis, mixed and scaled so that descent learns first what is most worth learning.

It keeps a normal belief about the terms' effects, as a Kalman filter does. A stage's features are the uncorrelated
directions of what is left to learn, so overlapping columns don't slow descent, and faint effects take in little noise.
"""

import math
from dataclasses import dataclass

import numpy as np

from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.design import Design, as_matrix
from hushfit.table_model.encoding import Floats
from hushfit.table_model.fit.basis import standard_basis
from hushfit.table_model.fit.descent import Noise
from hushfit.table_model.fit.priors import expected_effects
from hushfit.table_model.model import TableModel
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.queries.gradient import Covariance

_CONSTANT = 0.3  # The feature that carries the bias, beside others whose norm is about 1.
MOST_MIXED = 128
_USUAL = 0.4  # The terms' usual variances together, as a share of the guess at the scores'.
_DOUBT = 0.1  # The share of an effect's variance that is always taken as still to learn, since the loss isn't normal.
_CUTOFFS = 4.0 ** np.arange(-6, 1)


@dataclass(frozen=True)
class Directions:
    """Uncorrelated features of variance 1: those that `mixing` makes of the mixed ones, the constant, and the others.

    `left` is the variance of the effect that each has left to learn, and `effects` that of its whole effect.
    """

    mixing: Floats
    left: Floats
    effects: Floats

    def variances(self, noise: Noise, share: float) -> Floats:
        """The variances that the features learn most with. But for the constant's, they add up to `share`."""
        left = np.delete(self.left, len(self.mixing))
        whitened = left / (left + _CUTOFFS[:, None] * left.max(initial=0) + left.sum() / max(len(left), 1))
        choices = share * whitened / (whitened.sum(axis=1, keepdims=True) + 1e-30)
        best = np.maximum(choices[noise.learned(choices, left).argmax()], 1e-12)
        return np.insert(best, len(self.mixing), _CONSTANT**2)


class MainFeatures:
    """The terms' features, each of variance 1, with their noisy covariance and what is known of their effects.

    Only the broadest are mixed, so the covariance of a wide table stays small. `size` is a guess at the spread of the
    scores.
    """

    def __init__(self, model: TableModel, size: float, most_mixed: int) -> None:
        self._shares = [term.shares for term in model.terms]
        standard = [standard_basis(term) for term in model.terms]
        self._bases = [basis for basis, _ in standard]
        breadths = [each for _, each in standard]
        self._breadths = np.concatenate([[], *breadths])
        self._terms = np.repeat(np.arange(len(breadths)), [len(each) for each in breadths])
        self._mixed = np.zeros(len(self._terms), dtype=bool)
        self._mixed[np.argsort(-self._breadths)[:most_mixed]] = True
        self._covariance = np.eye(self._mixed.sum())
        self._spread = np.zeros((len(model.effects), len(self._covariance)))
        for index, (rows, basis) in enumerate(zip(model.by_term(self._spread), self._bases, strict=True)):
            rows[:, self._terms[self._mixed] == index] = basis[:, self._mixed[self._terms == index]]

        self._size = size
        self._usual = _USUAL * size**2 / max(len(breadths), 1)
        self._information = np.zeros_like(self._covariance)
        self._precisions = np.zeros(len(self._terms))
        self._evidence = np.zeros((len(self._terms), model.task.outputs))
        self._effects = self._expected_effects(self._precisions, self._precisions)

    def measure(self, model: TableModel, training: SplitView, cost: PrivacyCost) -> None:
        """Learns the covariance from one query. Only the directions that stand above its noise are kept."""
        variances = self._breadths[self._mixed] ** 0.5
        scales = np.sqrt(variances / variances.sum()) / 1.1
        design = Design.only(model, shared=np.vstack([self._spread * scales, np.zeros(len(scales))]))
        noisy = training.ask(Covariance, model, cost, design=design)
        upper = np.zeros_like(self._covariance)
        upper[np.triu_indices(len(upper))] = noisy.values
        values, vectors = np.linalg.eigh(upper / np.sqrt(2 - np.eye(len(upper))), UPLO="U")
        # Noise alone fills the spectrum up to this edge, and pushes a true eigenvalue outwards.
        edge = noisy.deviation * math.sqrt(2 * len(upper))
        strong = values > 1.05 * edge
        values = (values[strong] + np.sqrt(values[strong] ** 2 - edge**2)) / 2
        vectors = vectors[:, strong] / scales[:, None]
        low_rank = (vectors * values) @ vectors.T / training.count
        self._covariance = low_rank + np.diag(np.maximum(1 - np.diag(low_rank), 0.1))

    def directions(self, model: TableModel) -> Directions:
        """The directions in which `model` is likely to be wrong."""
        covariance, variances, means = self._posterior()
        errors = _DOUBT * self._effects
        if self._precisions.any():
            errors += ((means - self._weights_of(model)) ** 2).mean(axis=1)
        root = np.linalg.cholesky(covariance + np.diag(errors[self._mixed]))
        left, vectors = np.linalg.eigh(root.T @ self._covariance @ root)
        left = np.maximum(left, 1e-12 * left.max(initial=0))
        mixing = root @ vectors / np.sqrt(left)
        effects = self._effects[self._mixed] @ (self._covariance @ mixing) ** 2
        constant = [self._size**2]
        return Directions(
            mixing,
            np.concatenate([left, constant, (variances + errors)[~self._mixed]]),
            np.concatenate([effects, constant, self._effects[~self._mixed]]),
        )

    def matrices(self, directions: Directions, variances: Floats) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """A design's `shared` and `own`, for these directions with these variances."""
        width = len(self._covariance) + 1
        shared = np.zeros((len(self._spread) + 1, width))
        shared[:-1, :-1] = self._spread @ directions.mixing
        shared[-1, -1] = 1
        scales = np.zeros(len(self._terms))
        scales[~self._mixed] = np.sqrt(variances[width:])
        own = (
            as_matrix((basis * scales[self._terms == index])[:, ~self._mixed[self._terms == index]])
            for index, basis in enumerate(self._bases)
        )
        return as_matrix(shared * np.sqrt(variances[:width])), tuple(own)

    def observe(self, model: TableModel, directions: Directions, errors: Floats, precisions: Floats) -> None:
        """Takes in a stage's estimates of what `model` lacks in each direction, which have these precisions."""
        mixed = slice(len(self._covariance))
        others = slice(len(self._covariance) + 1, None)
        weights = self._weights_of(model)
        duals = self._covariance @ directions.mixing
        information = (duals * precisions[mixed]) @ duals.T
        self._information += information
        self._evidence[self._mixed] += information @ weights[self._mixed] + (duals * precisions[mixed]) @ errors[mixed]
        self._evidence[~self._mixed] += precisions[others, None] * (weights[~self._mixed] + errors[others])
        self._precisions[self._mixed] = np.diag(self._information)
        self._precisions[~self._mixed] += precisions[others]
        for _ in range(3):
            # What the estimates alone say of each effect, given the present belief about all the others.
            _, variances, means = self._posterior()
            alone = np.maximum(1 / variances - 1 / self._effects, 1e-9)
            self._effects = self._expected_effects(alone, (means**2).mean(axis=1) / variances**2 / alone)

    def _posterior(self) -> tuple[Floats, Floats, Floats]:
        """The covariance of the mixed features' effects, and every effect's variance and mean."""
        roots = np.outer(*[np.sqrt(self._effects[self._mixed])] * 2)
        covariance = np.linalg.inv(np.eye(len(roots)) + roots * self._information) * roots
        variances = 1 / (1 / self._effects + self._precisions)
        variances[self._mixed] = np.diag(covariance)
        means = variances[:, None] * self._evidence
        means[self._mixed] = covariance @ self._evidence[self._mixed]
        return (covariance + covariance.T) / 2, variances, means

    def _expected_effects(self, precisions: Floats, squares: Floats) -> Floats:
        outputs = self._evidence.shape[1]
        effects = np.zeros(len(self._terms))
        for index in np.unique(self._terms):
            own = self._terms == index
            usual = self._usual * min(self._breadths[own].sum(), 1)
            effects[own] = expected_effects(self._breadths[own], usual, precisions[own], squares[own], outputs)
        return effects

    def _weights_of(self, model: TableModel) -> Floats:
        parts = zip(self._bases, self._shares, model.by_term(model.effects), strict=True)
        return np.vstack([self._evidence[:0], *(basis.T * shares @ table for basis, shares, table in parts)])
