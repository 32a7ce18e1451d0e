"""Training on from an earlier model, so that evidence adds up over runs.

Descent fits what the earlier model gets wrong on the new units. Each term then keeps the part of that correction
which is the new units' share of all the evidence, or more where the correction is too large to be chance.

The earlier model is a released or public value, and all else here reads only noisy weights, so a warm run costs its
units exactly what a cold one does.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushfit.privacy.plan import Plan
from hushfit.tables.carrying import carried, earlier_levels, term_key
from hushfit.tables.encoding import Places, Term, look_up
from hushfit.tables.explanation import Explainer
from hushfit.tables.explanation_noise import Descent, TermNoise, fitted_to, largest_strength, term_noises
from hushfit.tables.levels import Floats
from hushfit.tables.model import TableModel
from hushfit.tables.network import Network
from hushfit.tables.schema import Schema
from hushfit.tables.warm_start import StartRecord, TermRecord

_BREAK_EVEN = 150  # At units × μ² of about this, the privacy noise is as large as the sampling error.
_MEMORY = {"run": 30, "public": 3}  # Populations drift, so the past counts for at most this many runs like this one.
_MOST_BOLDNESS = 2.0
_SCALE_FEATURE = 0.35
_SOUND_SCALE = 0.7  # Chance and clipping shrink a sound model to this. Below it, the model's evidence is doubted.


@dataclass(frozen=True)
class Earlier:
    """`strangers` says that none of the new run's units went into `model`, so their sampling errors are independent."""

    model: TableModel
    record: StartRecord
    strangers: bool


def evidence_of(units: float, clarity: float) -> float:
    """How many noiseless units would tell as much as these do at a clarity of units × μ."""
    return 1 / (1 / units + _BREAK_EVEN / clarity**2)


def first_terms(model: TableModel, descent: Descent) -> tuple[TermRecord, ...]:
    """The record of a model that was trained from nothing."""
    noises = term_noises(model, Explainer(model).effects(), descent)
    evidence = [np.full(len(term.shares), evidence_of(descent.units, descent.clarity)) for term in model.terms]
    return _records(model, evidence, [noise.total for noise in noises])


class WarmNetwork(Network):
    """The earlier model plus corrections that start at zero, one of which scales all its effects together."""

    def __init__(self, schema: Schema, clarity: float, earlier: Earlier, plan: Plan) -> None:
        self._earlier, self._plan, start = earlier, plan, carried(earlier.model, schema)
        self._known = [earlier.record.about(*term_key(term)) for term in start.terms]
        self._fresh = evidence_of(plan.population, plan.population * plan.allowance.mu)
        past = np.concatenate([_evidence_by_level(term, earlier) for term in start.terms])
        self._past = past / (1 + past / (_MEMORY[earlier.record.source] * self._fresh))
        # A correction that will be averaged with others can afford more noise, and so reach finer effects.
        boldness = min(math.sqrt(1 + self._past.mean() / self._fresh), _MOST_BOLDNESS)
        super().__init__(schema, clarity * boldness, start.bias)
        self.boldness, self._shares = boldness, [term.shares for term in start.terms]
        self._level_ends = np.cumsum([len(shares) for shares in self._shares], dtype=int)
        self._start = self._standard(start)
        self._tables = self._by_term_levels(np.hstack([self._start.effects, self._start.factors]))
        self.prior.copy_(torch.from_numpy(self._start.bias))
        self.mix.copy_(torch.from_numpy(self._start.mix))
        self.factors.data.zero_()
        self.scale = nn.Parameter(torch.zeros(1, 1))
        self._per_scale = _SCALE_FEATURE / max(math.sqrt(self._variances(self._start.effects).sum()), 0.2)
        self.refocus()

    def features(self, places: Places) -> tuple[Tensor, Tensor]:
        """The earlier model's effects and factors for each row follow its broad features."""
        features, broad_features = super().features(places)
        sums = np.tile(np.append(np.zeros_like(self._start.bias), self._start.factor_bias), (len(places), 1))
        for index, table in enumerate(self._tables):
            sums += look_up(table, places[:, index])
        return features, torch.cat([broad_features, torch.from_numpy(sums)], dim=1)

    def forward(self, features: Tensor, broad_features: Tensor) -> Tensor:
        broad, effects, factors = broad_features.split([len(self.broad), len(self.prior), len(self.mix)], dim=1)
        scaled = effects + F.linear(self._per_scale * effects[..., None], self.scale)[..., 0]
        squares = (factors + F.linear(broad, self.factors)) ** 2
        return self.prior + scaled + F.linear(features, self.additive) + squares @ self.mix

    def effect_variances(self) -> Floats:
        return self._variances(self.released().effects)

    def released(self) -> TableModel:
        return self._corrected(np.ones(len(self._past)), 1)

    def weighed(self) -> tuple[TableModel, StartRecord]:
        """After descent: the model that weighs the corrections against the earlier evidence, and its record."""
        whole, plan = self.released(), self._plan
        effects = Explainer(whole).effects()
        noises = term_noises(whole, effects, Descent.of_plan(whole, plan, self.boldness))
        kept = [
            self._scale**2 * fitted_to(term.noise, len(new.total))
            for term, new in zip(self._known, noises, strict=True)
        ]

        before = Explainer(self._corrected(np.zeros(len(self._past)), 0)).effects()
        changes = [
            a - b for x, y in zip(effects, before, strict=True) for a, b in zip(x.by_level, y.by_level, strict=True)
        ]
        sizes = np.array([(shares @ change**2).mean() for shares, change in zip(self._shares, changes, strict=True)])
        chance = [
            largest_strength((new.total + new.recovered**2 * old) * new.sizes, len(self.prior)) ** 2
            for old, new in zip(kept, noises, strict=True)
        ]
        by_chance = np.minimum(np.array(chance) / (sizes + 1e-12), 1)
        past = self._past * min(max(self._scale, 0) / _SOUND_SCALE, 1) ** 2
        weights = 1 - np.repeat(by_chance, np.diff(self._level_ends, prepend=0)) * past / (past + self._fresh)

        by_term = self._by_term_levels(weights)
        typical = np.array([shares @ each for shares, each in zip(self._shares, by_term, strict=True)])
        model = self._corrected(weights, float(typical @ sizes / (sizes.sum() + 1e-12)))
        left = [self._noise_left(*each) for each in zip(kept, noises, typical, strict=True)]
        terms = _records(model, [self._fresh / each for each in by_term], left)
        return model, self._earlier.record.model_copy(update={"terms": terms})

    @property
    def _scale(self) -> float:
        return 1 + self._per_scale * self.scale.item()

    def _noise_left(self, old: Floats, new: TermNoise, weight: float) -> Floats:
        old = old * (1 - weight * new.recovered) ** 2
        # The same people bring the same luck again, which averaging doesn't remove.
        shared = 0 if self._earlier.strangers else 2 * weight * np.sqrt(old * new.sampling)
        return old + weight**2 * new.total + shared

    def _corrected(self, weights: Floats, factor_weight: float) -> TableModel:
        start, change = self._start, super().released()
        return replace(
            change,
            effects=self._scale * start.effects + weights.astype(np.float32)[:, None] * change.effects,
            factor_bias=start.factor_bias + factor_weight * change.factor_bias,
            factors=start.factors + factor_weight * change.factors,
        )

    def _standard(self, model: TableModel) -> TableModel:
        """The same scores with centred effects, and with `mix` at the size that the learning rate suits."""
        tables = self._by_term_levels(model.effects)
        means = [(shares @ table).astype(np.float32) for shares, table in zip(self._shares, tables, strict=True)]
        effects = np.vstack([model.effects[:0], *(table - mean for table, mean in zip(tables, means, strict=True))])
        size = float(np.abs(model.mix).mean() / self.mix.abs().mean().item()) or 1.0
        root = math.sqrt(size)
        bias = model.bias + sum(means)
        return TableModel(model.schema, bias, effects, model.factor_bias * root, model.factors * root, model.mix / size)

    def _variances(self, effects: np.ndarray) -> Floats:
        tables = self._by_term_levels(effects)
        return np.array([(shares @ table**2).mean() for shares, table in zip(self._shares, tables, strict=True)])

    def _by_term_levels(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, self._level_ends)[:-1]


def rescaled(record: StartRecord, slope: float) -> StartRecord:
    """The record of a model whose scores calibration has multiplied by `slope`."""
    terms = (term.model_copy(update={"noise": _rounded(slope**2 * np.array(term.noise))}) for term in record.terms)
    return record.model_copy(update={"terms": tuple(terms)})


def _evidence_by_level(term: Term, earlier: Earlier) -> Floats:
    """A new column has none, nor has a new category. Other values keep half once some are split off them."""
    old = next((each for each in earlier.model.terms if term_key(each) == term_key(term)), None)
    evidence = np.array(earlier.record.about(*term_key(term)).evidence)
    if old is None or len(evidence) != len(old.shares):
        return np.zeros(len(term.shares))
    levels = np.array(earlier_levels(term, old))
    evidence = evidence[levels]
    if len(levels) > len(old.shares):
        evidence[:-2][levels[:-2] == levels[-2]] = 0
        evidence[-2] /= 2
    return evidence


def _records(model: TableModel, evidence: list[Floats], noises: list[Floats]) -> tuple[TermRecord, ...]:
    return tuple(
        TermRecord(column=column, part=part, evidence=_rounded(worth), noise=_rounded(noise))
        for (column, part), worth, noise in zip(map(term_key, model.terms), evidence, noises, strict=True)
    )


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values)
