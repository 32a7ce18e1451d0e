"""What follows from a schema's fields. `Schema` and its plain twin for phones, `PlainSchema`, both inherit it."""

import datetime
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hushfit.io.keys import with_both_spellings

FORMAT = 3
MOST_LEVELS = 1000
DAYS = (-354_285, 376_199)  # The years 1000 to 2999.
MENTIONED = ("no", "yes")  # The categories of a word's column.
_MOST_PERIODS = 32
_LARGEST_NUMBER = 2.0**65
_EPOCH = datetime.date(1970, 1, 1)

TaskKind = Literal["binary", "multiclass", "regression", "count", "amount", "survival"]


class DescribedColumn:
    """A `Column` or a `PlainColumn`."""

    if TYPE_CHECKING:  # Pydantic would take these for fields, and change the order of what is stored.
        name: str
        kind: str | None
        whole_numbers: bool | None
        bounds: tuple[float, float] | None
        bins: tuple[float, ...] | None
        prefix: int | None
        categories: tuple[str, ...] | None
        shares: tuple[float, ...] | None
        mention: tuple[str, str] | None

    @property
    def keys(self) -> list[str]:
        """The categories in the form that cells are compared in."""
        raise NotImplementedError

    def check_levels(self) -> None:
        """Raises ValueError if the kind, the bins, the categories and the shares don't fit together."""
        if self.kind in ("number", "date") and self.prefix:
            raise ValueError(f"a {self.kind} has no prefix")
        if self.kind == "category" and (self.bounds or self.bins):
            raise ValueError("a category has no bounds or bins")
        if self.kind in ("number", "date") and self.categories is not None:
            raise ValueError(f"a {self.kind} has no categories")
        for values in (self.bounds, self.bins):
            if values and any(low >= high for low, high in itertools.pairwise(values)):
                raise ValueError("bounds and bins must rise")
            least = DAYS[0] if self.kind == "date" else -_LARGEST_NUMBER
            most = DAYS[1] + 1 if self.kind == "date" else _LARGEST_NUMBER
            if values and not least <= values[0] <= values[-1] <= most:
                raise ValueError("bounds and bins must be under 1e19 in size, and dates be written as 2024-01-31")
        if self.categories and (None in self.keys or len(set(self.keys)) < len(self.keys)):
            raise ValueError("categories must differ by more than letter case, and none may spell a missing value")
        if self.shares is not None and (len(self.shares) != self.levels or not 0.9 < sum(self.shares) < 1.1):
            raise ValueError("shares must match the bins or categories and add up to 1; remove them to relearn them")
        if self.mention is not None and (self.categories != MENTIONED or self.prefix or not self.mention[1].strip()):
            raise ValueError("a word's column names a word, and has the categories no and yes")

    @property
    def level_of_key(self) -> dict[str, int]:
        """The level of each key that a cell of a known category may have."""
        levels = {key: level for level, key in enumerate(self.keys)}
        return levels if self.prefix else with_both_spellings(levels)

    @property
    def may_be_boolean(self) -> bool:
        """Whether this number may be a boolean's 0 and 1. Among other numbers, FALSE is a formula's way to say none."""
        if self.kind == "date":
            return False
        if span := self.bins or self.bounds:
            # Noise may double learned bounds, and on a small table it carries the last bin further still.
            return max(map(abs, span)) <= (7 if self.bins else 2)
        return bool(self.whole_numbers)

    @property
    def levels(self) -> int:
        return len(self.categories) + 2 if self.categories is not None else len(self.bins or ()) + 1

    @property
    def mean(self) -> float:
        """Roughly the mean of a complete number's values, with negative ones taken for 0."""
        return float(np.average(np.maximum(self.bins or (), 0), weights=np.array(self.shares)[:-1] + 1e-6))

    @property
    def has_levels(self) -> bool:
        return {"category": self.categories, "number": self.bins, "date": self.bins}.get(str(self.kind)) is not None


class DescribedTask:
    """A `Task` or a `PlainTask`."""

    if TYPE_CHECKING:  # Pydantic would take these for fields, and change the order of what is stored.
        target: str
        classes: tuple[str, ...] | None
        positive: str | None
        centre: float
        spread: float
        family: Literal["regression", "count", "amount"] | None
        exposure: str | None
        weight: str | None
        event: str | None
        times: tuple[float, ...]
        hazards: tuple[float, ...]

    @property
    def kind(self) -> TaskKind:
        if self.classes is not None:
            return "binary" if len(self.classes) == 2 else "multiclass"
        return "survival" if self.event is not None else self.family or "regression"

    @property
    def has_log_link(self) -> bool:
        return self.kind in ("count", "amount", "survival")

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes and len(self.classes) > 2 else 1

    @property
    def roles(self) -> tuple[str, ...]:
        """The columns that make up an outcome, and so are no inputs."""
        return tuple(name for name in (self.target, self.exposure, self.weight, self.event) if name is not None)


class DescribedMasking:
    """What is masked in a schema's text columns, besides all that a phone masks anyway."""

    if TYPE_CHECKING:  # Pydantic would take these for fields, and change the order of what is stored.
        patterns: dict[str, str]


class Described:
    """A `Schema` or a `PlainSchema`."""

    if TYPE_CHECKING:  # Pydantic would take these for fields, and change the order of what is stored.
        count: float | None
        masking: DescribedMasking | None
        task: DescribedTask | None
        columns: tuple[DescribedColumn, ...]

    def column(self, name: str) -> DescribedColumn:
        return next(column for column in self.columns if column.name == name)

    @property
    def features(self) -> Sequence[DescribedColumn]:
        roles = self.task.roles if self.task else ()
        return [column for column in self.columns if column.kind != "dropped" and column.name not in roles]

    @property
    def words(self) -> dict[str, list[str]]:
        """Each text column that the model reads, and the words that are looked for in it."""
        words: dict[str, list[str]] = {}
        for column in self.columns:
            if column.mention is not None:
                words.setdefault(column.mention[0], []).append(column.mention[1])
        return words

    def check_words(self) -> None:
        """Raises ValueError if a text column is also an ordinary one, or an outcome is a word's column."""
        if clash := next((column.name for column in self.columns if column.name in self.words), None):
            raise ValueError(f"the text column {clash!r} is listed twice")
        roles = self.task.roles if self.task else ()
        if any(name in self.words for name in roles) or any(
            each.mention for each in self.columns if each.name in roles
        ):
            raise ValueError("a text column can only be an input, and no part of the outcome")

    @property
    def is_complete(self) -> bool:
        """Whether a model can be built on it."""
        used = [column for column in self.columns if column.kind != "dropped"]
        return (
            self.task is not None
            and set(self.task.roles) <= {column.name for column in used}
            and all(column.has_levels and column.shares is not None for column in used)
            and self.column(self.task.target).prefix is None
            and self._has_sound_outcome
        )

    @property
    def _has_sound_outcome(self) -> bool:
        """Whether each row's baseline and weight are defined, whatever its cells hold."""
        task = self.task
        assert task is not None
        measures = [self.column(name) for name in (task.exposure, task.weight) if name is not None]
        periods = len(task.times) + 1 if task.event is not None else 0
        return (
            len(set(task.roles)) == len(task.roles)
            and all(column.kind == "number" and column.bounds and column.bounds[1] > 0 for column in measures)
            and (task.classes is None or (task.family is None and task.event is None))
            and (task.exposure is None or task.kind in ("count", "amount"))
            and (task.kind not in ("count", "amount") or task.centre > 0)
            and len(task.hazards) == periods <= _MOST_PERIODS
            and all(hazard > 0 for hazard in task.hazards)
            and all(early < late for early, late in itertools.pairwise((0, *task.times)))
        )

    @property
    def task_fits_target(self) -> bool:
        """Whether the task's classes, or its lack of them, suit the target's column."""
        assert self.task is not None
        classes = self.task.classes
        positive = self.task.positive
        target = self.column(self.task.target)
        # Otherwise a model's shapes could clash only once it meets a row, and the failure would tell of the rows.
        if classes is None:
            fits = target.kind == "number" and (positive is None or self.task.event is not None)
        elif positive is None:
            fits = len(classes) > 1 and classes == target.categories
        else:
            fits = len(classes) == 2 and target.kind == "category"
        return fits


def as_days(value: Any) -> Any:
    if isinstance(value, str | datetime.date):
        return (datetime.date.fromisoformat(str(value)) - _EPOCH).days
    return value


def with_written_dates(document: dict[str, Any]) -> dict[str, Any]:
    """A schema's document, with the days in its bounds and bins written as dates."""
    for column in document["columns"]:
        for key in ("bounds", "bins"):
            if column.get("kind") == "date" and key in column:
                column[key] = [(_EPOCH + datetime.timedelta(days)).isoformat() for days in column[key]]
    return document
