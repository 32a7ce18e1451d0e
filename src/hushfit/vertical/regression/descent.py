"""Logistic and linear regression on two parties' columns, by noisy full-batch descent on secret shares."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from hushfit.multiparty.sharing import (
    FRACTION_BITS,
    PRODUCT_LIMIT,
    Party,
    Shared,
    clamp,
    concatenate,
)
from hushfit.multiparty.sharing.comparison import rough_sigmoid
from hushfit.multiparty.sharing.ring import from_ring
from hushfit.table_model.encoding import Floats
from hushfit.vertical.regression.features import bounded
from hushfit.vertical.regression.noise import with_noise
from hushfit.vertical.regression.products import multiplier_by

LEAD = 0
"""The number of the party that holds the target."""
MOST_STEPS = 60

# With at most a million people and 100,000 features, these keep every score and sum under PRODUCT_LIMIT.
_LONGEST_PART = 16
_LARGEST_WEIGHT = 256
_LARGEST_TARGET = 1024
_MOMENTUM_BITS = 8
# Even a product that has overflowed is truncated to less than this, so no residual escapes its clamp.
_LARGEST_ERROR = 8 * PRODUCT_LIMIT


@dataclass(frozen=True)
class Recipe:
    """The settings of a descent, all public or noisy.

    A score is `offset` + features · weights, and `divisor` the noisy count of people.
    """

    is_logistic: bool
    offset: float
    divisor: float
    steps: int

    @property
    def largest_residual(self) -> float:
        """The bound on a residual. A linear regression's is in standard deviations of the target."""
        return 1 if self.is_logistic else 2

    @property
    def sensitivity(self) -> float:
        """How far replacing one person can move a sum of gradients. Adding or removing one moves it half as far."""
        return 2 * self.largest_residual

    @property
    def rate(self) -> float:
        """The learning rate. Nesterov's method is stable at this rate even if all the columns say the same."""
        return (5 if self.is_logistic else 1.25) / self.divisor

    def within_range(self, targets: Floats) -> Floats:
        reach = (0, 1) if self.is_logistic else (-_LARGEST_TARGET, _LARGEST_TARGET)
        return np.clip(np.nan_to_num(targets), *reach)


def steps_for(signal_to_noise: float) -> int:
    """The number of steps.

    Stopping early is what keeps the noise out of the weights. `signal_to_noise` is the noisy count times μ.
    """
    return int(np.clip(1.6 * signal_to_noise ** (1 / 3), 5, MOST_STEPS))


@dataclass(frozen=True)
class OwnRows:
    """One party's side of the people, in the common order. `targets` is the lead's, with NaN where there is none."""

    features: Floats
    bound: float
    targets: Floats | None

    @property
    def for_scores(self) -> Floats:
        return bounded(self.features, _LONGEST_PART, FRACTION_BITS)

    @property
    def for_gradients(self) -> Floats:
        return bounded(self.features, self.bound, FRACTION_BITS)

    def __getitem__(self, chosen: np.ndarray) -> "OwnRows":
        return OwnRows(self.features[chosen], self.bound, None if self.targets is None else self.targets[chosen])


def shared_targets(party: Party, own: OwnRows, recipe: Recipe) -> tuple[Shared, Shared]:
    """The targets, and 1 for each person who has one."""
    shape = (len(own.features),)
    targets = np.zeros(shape) if own.targets is None else own.targets
    return party.input(LEAD, recipe.within_range(targets), shape), party.input(LEAD, ~np.isnan(targets), shape, 0)


def shared_scores(party: Party, own: OwnRows, widths: tuple[int, int], weights: Shared, offset: float) -> Shared:
    return party.truncate(multiplier_by(party, own.for_scores, widths, _LONGEST_PART)(weights)) + offset


class Gradients:
    """The sum of all the people's gradients, in shares.

    Privacy claim: one person's term is their residual times their row, exactly, since the product isn't truncated.
    The residual is exactly within ±`largest_residual`, after its last rounding, and the row as encoded has norm at
    most 1 if the squares of the two `bound`s add up to that. A residual's rounding is decided by that person's own
    score and own mask, which is uniform whatever the data. So with the weights and the masks fixed, replacing a person
    changes no other term, and moves the sum by at most `recipe.sensitivity`. That holds with a dealer and with none.
    """

    def __init__(self, party: Party, own: OwnRows, widths: tuple[int, int], recipe: Recipe) -> None:
        self._party = party
        self._recipe = recipe
        self._forward = multiplier_by(party, own.for_scores, widths, _LONGEST_PART)
        self._backward = multiplier_by(party, own.for_gradients, widths, 1, transposed=True)
        self._targets, self._known = shared_targets(party, own, recipe)
        self._largest_score = _LONGEST_PART * _LARGEST_WEIGHT * sum(map(math.sqrt, widths)) + abs(recipe.offset) + 1

    def total(self, weights: Shared) -> Shared:
        """The sum at these weights, of which none may pass `_LARGEST_WEIGHT` in size."""
        party = self._party
        recipe = self._recipe
        scores = self._forward(weights) + recipe.offset
        if recipe.is_logistic:
            residuals = rough_sigmoid(party, scores, self._largest_score) - self._targets
        else:
            errors = party.truncate(scores) - self._targets
            residuals = clamp(party, errors, -recipe.largest_residual, recipe.largest_residual, _LARGEST_ERROR)
        return self._backward(party.select(self._known, residuals))


def descend(
    party: Party, own: OwnRows, widths: tuple[int, int], recipe: Recipe, multiplier: float, on_step: Callable[[], None]
) -> tuple[Shared, Floats]:
    """The shared weights, and the secret noise that this party added at each step. Nothing is opened.

    Privacy claim: the weights are post-processing of `recipe.steps` Gaussian mechanisms with noise multiplier
    `multiplier`, for replacing a person or for adding one, by either party's noise alone. Both parties must follow
    the protocol, and any dealer collude with neither. A multiplier of 0 protects nobody.
    """
    gradients = Gradients(party, own, widths, recipe)
    noise = np.zeros((recipe.steps, sum(widths)))
    weights = ahead = party.constant(np.zeros(sum(widths)))
    for step in party.repeat(recipe.steps):
        exact = gradients.total(ahead)
        total = with_noise(exact, multiplier * recipe.sensitivity) if multiplier else exact
        noise[step] = from_ring(total.words - exact.words, total.bits)
        moved = ahead - party.scale(party.truncate(total), recipe.rate, PRODUCT_LIMIT)
        push = Shared(((moved - weights) * _momentum(step)).words, party.number, FRACTION_BITS + _MOMENTUM_BITS)
        both = concatenate([moved[None], (moved + party.truncate(push))[None]])
        both = clamp(party, both, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
        weights = both[0]
        ahead = both[1]
        on_step()
    return weights, noise


def descend_in_plaintext(lead: OwnRows, other: OwnRows, recipe: Recipe, noise: Floats) -> Floats:
    """What `descend` should give with this noise, in floating point and with the true logistic function."""
    assert lead.targets is not None
    forward = np.hstack([lead.for_scores, other.for_scores])
    backward = np.hstack([lead.for_gradients, other.for_gradients])
    backward[np.isnan(lead.targets)] = 0
    targets = recipe.within_range(lead.targets)
    largest = recipe.largest_residual
    weights = ahead = np.zeros(forward.shape[1])
    for step in range(recipe.steps):
        scores = forward @ ahead + recipe.offset
        residuals = np.clip((expit(scores) if recipe.is_logistic else scores) - targets, -largest, largest)
        moved = ahead - recipe.rate * (residuals @ backward + noise[step])
        pushed = moved + math.ldexp(_momentum(step), -_MOMENTUM_BITS) * (moved - weights)
        weights, ahead = np.clip([moved, pushed], -_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    return weights


def _momentum(step: int) -> int:
    return (step << _MOMENTUM_BITS) // (step + 3)
