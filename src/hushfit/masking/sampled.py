"""One column as a proposal sees it."""

import functools
import re
from typing import Any

import numpy as np

from hushfit.io.cells import Shape, guess_format, shapes
from hushfit.masking.headers import Header
from hushfit.masking.survey import Values
from hushfit.table_model.identifiers import hint_for

Choice = tuple[str, dict[str, Any]]
"""The reason for a rule, and its settings."""


class Sampled:
    """One column's name and a sample of its different values, from which its rule is chosen."""

    def __init__(self, values: Values, separator: str | None) -> None:
        self.name = values.name
        self.hint = hint_for(values.name)
        self.header = Header(values.name)
        self.topics = self.header.topics
        self.values = values
        self.unit: str | None = None
        self.sample = values.sample
        self.counts = np.bincount(shapes(self.sample), minlength=len(Shape))
        self.format = guess_format(self.counts, separator=separator)

    @functools.cached_property
    def is_varied(self) -> bool:
        twice = 2 * self.values.count()
        return twice > 2 and self.values.people(self.unit, twice) < twice

    @functools.cached_property
    def is_open(self) -> bool:
        """Whether it has too many values for a short list of categories, even if no unit shows that people repeat."""
        count = len(self.sample)
        return count > 100 or self.is_varied or (count > 40 and not self.is_shared_by(20))

    def is_shared_by(self, people: int) -> bool:
        """Whether it has so many people for each different value."""
        enough = people * self.values.count()
        return self.values.people(self.unit, enough) >= enough

    def mostly(self, pattern: str, share: float = 0.5) -> bool:
        return self.sample.str.contains(pattern).sum() > share * len(self.sample)

    def as_key(self, reason: str) -> Choice:
        """Pseudonyms that join only with columns of the same name."""
        return reason, {"action": "pseudonym", "domain": re.sub(r"[\W_]", "", self.name.casefold()) or "key"}
