"""The table learner: full-batch noisy descent in stages, with a model that grows as far as the signal allows.

It learns each column's own effect first, then pairs of columns and the squares, and with much signal, triples.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from hushfit.privacy.filter import PrivacyFilter
from hushfit.privacy.gdp import PrivacyCost
from hushfit.privacy.plan import DpSgdPlan
from hushfit.table_model.design import Design, as_matrix
from hushfit.table_model.encoding import Floats, terms_of
from hushfit.table_model.fit.descent import Descent, Noise, Pace, Stage
from hushfit.table_model.fit.groups import Turns, one_group
from hushfit.table_model.fit.monotone import directions, made_monotone
from hushfit.table_model.fit.screening import Candidate, allot, candidates, screen
from hushfit.table_model.fit.whitening import MOST_MIXED, MainFeatures
from hushfit.table_model.model import TableModel, class_shares
from hushfit.table_model.queries.backend import SplitView
from hushfit.table_model.schema import Schema

# A signal is the number of units times μ. Below the first, only each column's own effect stands out from the noise.
_PAIRS_FROM = 600
_TRIPLES_FROM = 12_000

# Shares of the cost, and of the passes.
_COVARIANCE = 0.04
_SCREENING = 0.04
_FIRST_STAGE = 0.25
_THIRD_STAGE = 0.45

# The fewest rationed queries of which one can be spared.
_COVARIANCE_WITHIN = 4
_SCREENING_WITHIN = 7

_PASSES = 46
_FEW_PASSES = 8
_LAST_PASSES = 0.25
_COLUMNS = 8  # How many of the strongest terms are paired, when the signal is weak.
_MOST_PAIRED_LEVELS = 1200  # Times the outputs. It bounds the model's size, and lets encryption serve any model.
# The squares' features beside the main ones: their variance, and that of their effects.
_LEVER = 0.2
_LEVER_EFFECT = 0.05
# Clipped units pull less than their gauge says, and the mean of the last passes lags, so descent is sent further.
_MAIN_REACH = 1.55
_PRODUCT_REACH = 1.8
# How much the features' overlap is taken to raise their curvature.
_MAIN_OVERLAP = 1.5
_PRODUCT_OVERLAP = 2.5


@dataclass(frozen=True)
class Ration:
    """A limit on training where queries are dear: so many of equal cost, whose answers have about `width` entries.

    The main features alone may need more entries than that.
    """

    queries: int
    width: int

    @property
    def most_mixed(self) -> int:
        """The most features whose covariance fits in one answer."""
        return (math.isqrt(8 * self.width + 1) - 1) // 2


@dataclass(frozen=True)
class Learned:
    """A trained model, with the plan and the record of its passes of descent."""

    model: TableModel
    turns: Turns
    stages: list[Stage]

    @property
    def plan(self) -> DpSgdPlan:
        return self.turns.plan

    @property
    def units(self) -> float:
        """About how many units the model rests on. Of many groups, only those of the last passes count in full."""
        return self.turns.count * min(_LAST_PASSES * self.turns.passes / self.turns.groups, 1)


def learn(
    schema: Schema,
    training: SplitView,
    privacy_filter: PrivacyFilter,
    on_pass: Callable[[int], None] = lambda _: None,
    start: TableModel | None = None,
    passes: int | None = None,
    groups: int = 1,
    spread: float = 1,
    ration: Ration | None = None,
) -> Learned:
    """Trains a model with all that is left in `privacy_filter`. `on_pass` is called with the number of passes in all.

    `start`, which must be on `schema`, is kept as it is, and the model learns what to add to it. With several
    `groups`, each query reads one. `spread` is the backend's: the more noise there will be, the simpler the model.

    Privacy claim: each query is a Gaussian sum whose cost comes from the filter or from `Turns`, so the μ² that a unit
    pays add up to no more than was left. All choices between them follow from noisy answers, the schema and `start`,
    which must be public or released.
    """
    model = start or blank_model(schema)
    left = privacy_filter.left
    signal = training.count * privacy_filter.whole.mu * math.sqrt(left / groups) / spread
    has_covariance = signal > _PAIRS_FROM and len(model.terms) > 1
    screens = 0
    if signal > _PAIRS_FROM and np.count_nonzero(directions(model) == 0) > 1:
        screens = 1 + (signal > _TRIPLES_FROM)
    steps = passes or passes_for(signal)
    shares = _SCREENING, _COVARIANCE
    room = math.inf
    if ration:
        has_covariance &= ration.queries >= _COVARIANCE_WITHIN
        room = ration.width / model.task.outputs - 2 * (len(model.effects) + 1)
        screens = min(screens, int(ration.queries >= _SCREENING_WITHIN and room > 0))
        steps = ration.queries - has_covariance - screens
        shares = (1 / ration.queries,) * 2
    groups = min(groups, steps)
    screenings = [privacy_filter.take(shares[0] * left, "screening") for _ in range(screens)]
    main = MainFeatures(model, _usual_size(model), ration.most_mixed if ration else MOST_MIXED)
    if has_covariance:
        main.measure(model, one_group(training, groups), privacy_filter.take(shares[1] * left, "covariance"))
    turns = Turns(training, groups, steps, privacy_filter.take_rest("training"), spread)

    is_short = ration is not None and steps <= _FEW_PASSES
    descent = Descent(turns, model, _richness(signal), lambda: on_pass(steps + len(screenings)), is_short=is_short)
    learner = _Learner(model, main, descent, turns, signal, room)
    first = math.ceil(_FIRST_STAGE * steps)
    third = int(_THIRD_STAGE * steps) if len(screenings) == 2 else 0
    for length, screening in zip((first, steps - first - third, third), (None, *screenings, None, None), strict=False):
        if length:
            learner.run_stage(length, screening)
    return Learned(learner.model, turns, descent.stages)


def passes_for(signal_to_noise: float) -> int:
    """How many passes of descent to make. More of them cost no privacy, but help only where noise is low."""
    return round(_PASSES * float(np.clip((signal_to_noise / 7000) ** 0.25, 0.4, 1.5)))


def blank_model(schema: Schema) -> TableModel:
    """The model that knows only how common each class is."""
    assert schema.task is not None
    outputs = schema.task.outputs
    bias = np.zeros(1)
    if schema.task.classes:
        shares = class_shares(schema)
        bias = logit(shares[1:]) if outputs == 1 else np.log(shares)
    levels = sum(len(term.shares) for term in terms_of(schema))
    shapes = [(levels, outputs), (0,), (levels, 0), (0, outputs)]
    effects, factor_bias, factors, mix = (np.zeros(shape, np.float32) for shape in shapes)
    return TableModel(schema, bias.astype(np.float32), effects, factor_bias, factors, mix)


def _usual_size(model: TableModel) -> float:
    """A first guess at the standard deviation of the scores."""
    return 0.5 if model.task.kind == "regression" else 1.0


def _richness(signal_to_noise: float) -> float:
    """A figure that runs from 0 to 1 as noise stops being what limits a model."""
    return float(np.clip(math.log10(signal_to_noise / 5000), 0, 1))


class _Learner:
    """The model so far. Each stage's design follows from it, and from the interactions that the stage before chose."""

    def __init__(
        self, model: TableModel, main: MainFeatures, descent: Descent, turns: Turns, signal: float, room: float
    ) -> None:
        self._room = room  # for the interactions' features
        self.model = model
        self._main = main
        self._descent = descent
        self._turns = turns
        self._signal = signal
        self._is_free = directions(model) == 0
        self._chosen: list[Candidate] = []

    def run_stage(self, passes: int, screening: PrivacyCost | None) -> None:
        """Adds one design's weights to the model. With a `screening`, that has squares and interactions too."""
        cost = self._turns.plan.cost.share(passes / self._turns.passes)
        noise = self._descent.noise(cost)
        main = self._main.directions(self.model)
        levers = np.zeros((len(self.model.effects) + 1, 0))
        # The main features come alone, and then once more for each lever.
        lifts = np.ones(1)
        effects = main.left[:, None]
        if screening:
            self._chosen = allot(self._screened(screening), noise, main.variances(noise, 1), main.left)
            levers = self._lever() * math.sqrt(_LEVER)
            lifts = np.array([1, _LEVER])
            effects = np.column_stack([main.left, _LEVER_EFFECT * main.effects])
        variances = main.variances(noise, (1 - sum(each.share for each in self._chosen)) / lifts.sum())
        shared, own = self._main.matrices(main, variances)
        products = tuple(each.product() for each in self._chosen)
        design = Design(shared=shared, own=own, levers=as_matrix(levers), products=products)

        pace = self._pace(noise, np.outer(variances, lifts), effects)
        weights, unshrunk = self._descent.run(self.model, design, pace, passes)
        lacking = unshrunk[: design.feature_ends[0] : len(lifts)] * np.sqrt(variances)[:, None]
        self._main.observe(self.model, main, lacking, self._descent.noise(cost).precision(variances))
        self.model = made_monotone(design.added_to(self.model, weights))

    def _pace(self, noise: Noise, main_variances: Floats, main_effects: Floats) -> Pace:
        variances = main_variances.ravel()
        stiffness = _MAIN_OVERLAP * main_variances.shape[1] * variances
        parts = [Pace(variances, stiffness, _MAIN_REACH * noise.reach(variances, main_effects.ravel()))]
        for each in self._chosen:
            stiffness = _PRODUCT_OVERLAP * np.sqrt(len(self._chosen) * each.variances * each.variances.max())
            parts.append(Pace(each.variances, stiffness, _PRODUCT_REACH * noise.reach(each.variances, each.effects)))
        return Pace(*map(np.concatenate, zip(*parts, strict=True)))

    def _screened(self, cost: PrivacyCost) -> list[Candidate]:
        pairs = zip(self.model.terms, self._centred_effects(), strict=True)
        effects = np.array([(term.shares @ table**2).mean() for term, table in pairs])
        size = float(np.clip(math.sqrt(effects.sum()), _usual_size(self.model) / 4, 3 * _usual_size(self.model)))
        offered = candidates(self.model.terms, self._groups(effects))
        ends = np.cumsum([len(each.variances) for each in offered])
        offered = offered[: np.count_nonzero(ends <= self._room)]
        return screen(self._descent, self.model, offered, size, cost) if offered else []

    def _centred_effects(self) -> list[Floats]:
        tables = self.model.by_term(self.model.effects)
        return [table - term.shares @ table for term, table in zip(self.model.terms, tables, strict=True)]

    def _lever(self) -> Floats:
        """The sum of the terms' effects, with a variance of about 1. With several outputs, its main direction."""
        centred = zip(self._centred_effects(), self._is_free, strict=True)
        tables = np.vstack([table if is_free else np.zeros_like(table) for table, is_free in centred])
        shares = np.concatenate([term.shares for term in self.model.terms])
        variances, vectors = np.linalg.eigh(tables.T @ (shares[:, None] * tables))
        return np.vstack([tables @ vectors[:, -1:] / math.sqrt(variances[-1] + 1e-12), 0])

    def _groups(self, effects: Floats) -> list[tuple[int, ...]]:
        """The pairs of the strongest terms or, once some are chosen, those and the triples that two of them make."""
        if not self._chosen:
            ranked = [int(index) for index in np.argsort(-effects) if self._is_free[index]]
            levels = np.cumsum([len(self.model.terms[index].shares) for index in ranked])
            room = int(np.count_nonzero(levels * self.model.task.outputs <= _MOST_PAIRED_LEVELS))
            strongest = ranked[: min(round(_COLUMNS + 4 * _richness(self._signal)), room)]
            return [tuple(sorted(pair)) for pair in itertools.combinations(strongest, 2)]
        pairs = [each.terms for each in self._chosen]
        if self.model.task.outputs > 1:
            return pairs
        joined = dict.fromkeys(tuple(sorted({*one, *other})) for one, other in itertools.combinations(pairs[:10], 2))
        return pairs + [group for group in joined if len(group) == 3][:16]
