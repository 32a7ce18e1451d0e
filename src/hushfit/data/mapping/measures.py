"""Noticing numbers in another unit of measure, and codes for "unknown". It is exact, so it may only refuse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from hushfit.data.dictionary import Entry
from hushfit.data.mapping.tally import LEAST_TO_QUOTE, Mask, Tally
from hushfit.table_model.cells import numbers_of
from hushfit.table_model.encoding import Floats

_OUTSIDE_BOUNDS = 0.25
_OUTSIDE_BINS = 0.6
# Units of measure differ by 10 or more too often for a range to be that much wider than all of its values by chance.
_NARROWER = 10
_NEXT_VALUE = 1.02
_CODE_FOR_UNKNOWN = r"^(?:-[1-9]|-?(?:9+[6-9]|888*|777*)(?:[.,]9+)?|-?9[.,]9+)$"


@dataclass(frozen=True, repr=False)
class Measures:
    """A site's `known` numbers, as agreed and as `written`, beside the dictionary's `entry` for them."""

    known: Tally
    written: pl.Series
    entry: Entry

    @cached_property
    def _values(self) -> Floats:
        return numbers_of(self.known.values, self.entry.column)

    @property
    def codes_for_unknown(self) -> list[str]:
        """Common cells such as 999 or -1 that lie beyond the range and all the others, as the site writes them."""
        column = self.entry.column
        may_be_code = self.written.str.contains(_CODE_FOR_UNKNOWN).to_numpy()
        span = np.concatenate([self._values[~may_be_code], column.bounds or column.bins or ()])
        if len(span) < 2:
            return []
        # Bins needn't span the values.
        least, most = (span.min(), span.max()) if column.bounds else (min(2 * span.min(), 0), max(3 * span.max(), 0))
        # Ages that run on from 95 to 99 leave no gap, as a code would.
        reached = self._values[~may_be_code].max(initial=0)
        for value in np.unique(self._values[may_be_code]):
            if reached < value <= reached * _NEXT_VALUE:
                reached = value
        is_far = may_be_code & self._is_outside(least, max(most, reached))
        # 999 and 999.0 are one code, and a draft may give it only once.
        return list(dict.fromkeys(self.known.reading(self.written).only(is_far).quotable))

    @property
    def is_out_of_range(self) -> bool:
        """Whether many lie outside the range. Bins, unlike bounds, needn't span them."""
        column = self.entry.column
        if column.bounds:
            return self._share(self._is_outside(*column.bounds)) > _OUTSIDE_BOUNDS
        if not column.bins or len(column.bins) < 2:
            return False
        sizes, own = np.abs(column.bins), np.abs(self._values)
        least = sizes.min() / 2 if column.bins[0] > 0 else 0
        return self._share((own != 0) & ((own < least) | (own > 2 * sizes.max()))) > _OUTSIDE_BINS

    @property
    def is_too_small(self) -> bool:
        """Whether nearly all crowd near 0 in a wide range, as metres do where centimetres are meant."""
        column = self.entry.column
        # A count does that by nature, and has no other unit.
        is_count = not self.entry.measured_in and (self._values % 1 == 0).all()
        span = column.bounds or column.bins
        if is_count or not span or not self._values.any():
            return False
        return self._share(np.abs(self._values) * _NARROWER > np.abs(span).max()) < 0.02

    @property
    def typical(self) -> str | None:
        """The median to two digits, unless it could be known whose it is."""
        if self.known.units.sum() < 2 * LEAST_TO_QUOTE:
            return None
        median = np.quantile(self._values, 0.5, weights=self.known.rows, method="inverted_cdf")
        return np.format_float_positional(median, precision=2, fractional=False, trim="-")

    def _is_outside(self, least: float, most: float) -> Mask:
        return (self._values < least) | (self._values > most)

    def _share(self, chosen: Mask) -> float:
        return float(self.known.rows[chosen].sum() / self.known.total)
