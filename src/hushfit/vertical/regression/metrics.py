"""The queries of a table model's metrics, answered from shared scores and targets."""

import math
from dataclasses import dataclass

import numpy as np

from hushfit.multiparty.sharing import Party, Shared, at_least, clamp, concatenate, relu, sigmoid
from hushfit.multiparty.sharing.comparison import at_least_each
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.queries.definitions import Query
from hushfit.table_model.queries.metrics import Figures, OutcomesByScore, Survey
from hushfit.table_model.queries.quality_sums import OCTAVES
from hushfit.vertical.regression.noise import with_noise

_BOTH_NOISES = math.sqrt(2)
_FURTHEST = 1024  # In spreads. No shared target lies further out.


@dataclass(frozen=True)
class HeldOut:
    """Answers noisy queries about the held-out people. `known` is 1 for each who has a target.

    Privacy claim: an answer costs each of them its allowance, for replacing a person or for adding one, by either
    party's noise alone. A person fills one cell of each histogram, so a replacement moves it by √2. Each of a person's
    figures is clamped exactly to [0, 1], so a replacement moves their sums no further than an addition does.
    """

    party: Party
    scores: Shared
    targets: Shared
    known: Shared

    def noisy(self, query: Query, cost: PrivacyCost) -> tuple[Shared, np.ndarray, float]:
        """The noisy totals, unopened, with the scales to multiply them by and the deviation that they then have."""
        totals, sensitivity, scales = self.exact(query)
        deviation = sensitivity / cost.mu
        noisy = [with_noise(totals[index : index + 1], deviation / scale) for index, scale in enumerate(scales)]
        return concatenate(noisy), scales, _BOTH_NOISES * deviation

    def exact(self, query: Query) -> tuple[Shared, float, np.ndarray]:
        """The totals, and how far one person can move them once each is multiplied by its scale."""
        party = self.party
        if isinstance(query, Figures):
            figures = self._binary() if query.task.classes else self._numeric(query)
            rows = concatenate([each[None] for each in [*figures, self.known]])
            return party.select(self.known, clamp(party, rows, 0, 1)).sum(1), query.bound, query.scales
        assert isinstance(query, Survey | OutcomesByScore)
        cells = self._cells(self.scores, np.array(query.cuts))
        scales = np.ones(cells.shape[1])
        groups = [self.known]
        if isinstance(query, OutcomesByScore):
            positive = party.truncate(self.targets, 0)
            groups = [self.known - positive, positive]
            scales = np.tile(scales, 2)
        elif not query.task.classes:
            cells = concatenate([cells, self._cells(self._size(self._predicted(query) - self.targets), OCTAVES)], 1)
            scales = np.append(scales * query.scores_scale(query.task), np.ones(len(OCTAVES) + 1))
        totals = concatenate([party.select(group[:, None], cells).sum(0) for group in groups])
        return totals, math.sqrt(2) * query.row_norm, scales

    def _cells(self, values: Shared, cuts: np.ndarray) -> Shared:
        """A line for each value, with 1 in the cell that it falls in."""
        everyone = self.party.constant(np.ones((*values.shape, 1)), 0)
        if not len(cuts):
            return everyone
        above = at_least_each(self.party, values, np.sort(cuts).tolist()).T
        return concatenate([everyone, above], 1) - concatenate([above, everyone * 0], 1)

    def _size(self, values: Shared) -> Shared:
        return relu(self.party, values) * 2 - values

    def _predicted(self, query: Figures | Survey) -> Shared:
        task = query.task
        bounds = np.array(query.described.column(task.target).bounds or (-np.inf, np.inf))
        low, high = np.clip((bounds - task.centre) / task.spread, -_FURTHEST, _FURTHEST)
        return clamp(self.party, self.scores, low, high)

    def _binary(self) -> list[Shared]:
        party = self.party
        targets = self.targets
        chances = sigmoid(party, self.scores)
        wrong = at_least(party, self.scores) - targets
        off = chances - targets
        return [party.multiply(wrong, wrong), party.multiply(off, off), chances, targets]

    def _numeric(self, query: Figures) -> list[Shared]:
        party = self.party
        cap = min(query.target_cap, _FURTHEST)
        both = concatenate([self._predicted(query)[None], self.targets[None]])
        kept = clamp(party, both, -cap, cap)
        level = party.scale(kept[1], 1 / query.target_cap)
        gap = self._size(kept[0] - kept[1])
        error = party.scale(clamp(party, gap, 0, min(query.error_cap, 2 * cap)), 1 / query.error_cap)
        beyond = at_least(party, concatenate([self._size(both) - cap, gap[None] - min(query.error_cap, 2 * cap)]))
        halved = party.scale(level + 1, 0.5, 3)
        return [error, party.multiply(error, error), halved, party.multiply(level, level), beyond.sum(0)]
