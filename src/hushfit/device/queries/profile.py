"""The first round's query: how common each level of every column is, all in one upload."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hushfit.device.queries.base import Holdings, Query
from hushfit.table_model.encoding import Floats, column_places
from hushfit.table_model.outcomes import outcomes_from

_SIZES = 11  # Up to 1, 2, 4 and so on to 1,024 records.
_TARGET_WEIGHT = 3.0
_EVENTS_WEIGHT = 4.0


class Block(NamedTuple):
    """One histogram in the upload: its number of cells, and its weight beside an input column's."""

    cells: int
    weight: float


class Profile(Query):
    """Histograms of the records that have an outcome. A device's records together count for 1 in each.

    They are of whether a device has any such record, of how many it has, of each column's levels and, for survival, of
    the censored times and the events' times between `cuts`.
    """

    cuts: tuple[float, ...]

    @cached_property
    def blocks(self) -> list[Block]:
        task = self.schema.task
        assert task is not None
        used = [column for column in self.schema.columns if column.kind != "dropped"]
        levels = [Block(column.levels, _TARGET_WEIGHT if column.name == task.target else 1) for column in used]
        events = [Block(2 * len(self.cuts) + 2, _EVENTS_WEIGHT)] if task.event else []
        return [Block(1, 0.5), Block(_SIZES, 0.5), *levels, *events]

    @property
    def scales(self) -> list[float]:
        """What each histogram is multiplied by, so that together they have a norm of at most 1."""
        whole = sum(block.weight for block in self.blocks)
        return [math.sqrt(block.weight / whole) for block in self.blocks]

    def vectors(self, holdings: Holdings) -> Floats:
        task = self.schema.task
        assert task is not None
        # Whether a record has an outcome doesn't depend on the scales, which this round is to find.
        unscaled = replace(task, centre=1.0, spread=1.0, times=(), hazards=(1.0,))
        outcomes = outcomes_from(holdings.values, replace(self.schema, task=unscaled))
        counts = holdings.totals(outcomes.known.astype(np.float64))
        weights = outcomes.known / holdings.to_rows(np.maximum(counts, 1))
        sizes = holdings.to_rows(np.minimum(np.ceil(np.log2(np.maximum(counts, 1))), _SIZES - 1))
        used = [column for column in self.schema.columns if column.kind != "dropped"]
        places = [np.zeros(len(weights)), sizes, *(column_places(holdings.values, column) for column in used)]
        if task.event:
            periods = np.searchsorted(np.sort(self.cuts), outcomes.times, side="right")
            places.append(periods + (len(self.cuts) + 1.0) * (outcomes.targets[:, 0] == 1))
        parts = zip(places, self.blocks, self.scales, strict=True)
        rows = np.hstack([scale * on_levels(each, block.cells) for each, block, scale in parts])
        return holdings.totals(weights[:, None] * rows)


def on_levels(places: np.ndarray, levels: int) -> Floats:
    """Each place's weight on each level. One between two levels is divided between them."""
    return np.maximum(1 - np.abs(places.astype(np.float64)[:, None] - np.arange(levels)), 0)
