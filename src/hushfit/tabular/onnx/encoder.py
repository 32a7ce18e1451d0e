"""The encoder in ONNX: from a column's input to each row's place on the levels of its terms."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hushfit.table_model.description import DAYS
from hushfit.table_model.encoding import Floats
from hushfit.table_model.schema import Column
from hushfit.tabular.onnx.doubts import doubtful_categories, doubtful_codes, unnormalised
from hushfit.tabular.onnx.graph import DOUBLE, FLOAT, INT64, STRING, OnnxGraph
from hushfit.tabular.onnx.spellings import category_spellings, group_spellings, missing_spellings, whole_cell_patterns

# The calendar repeats every 400 years.
_CYCLE_DAYS = 146_097
_MONTH_STARTS = np.arange(400 * 12).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)


class Place(NamedTuple):
    """The nodes that hold each row's place on one term.

    A number lies `fraction` of the way from `level` to `next_level`. `doubtful` marks the cells of a category whose
    level can't be told.
    """

    level: str
    next_level: str | None = None
    fraction: str | None = None
    doubtful: str | None = None


def encoded(graph: OnnxGraph, name: str, column: Column) -> list[Place]:
    """Adds a column's input, and gives the places on its terms, in the order of `terms_of`."""
    if column.kind == "category":
        return [_category_place(graph, graph.input(name, STRING), column)]
    known = graph("Less", graph("Abs", graph.input(name, DOUBLE)), np.inf)
    values = graph("Where", known, name, 0.0)
    if column.kind == "number":
        return [_between_bins(graph, values, known, column)]
    days = graph("Clip", graph("Floor", values), *map(float, DAYS))
    whole_days = graph("Cast", days, to=INT64)
    weekday = graph("Mod", graph("Add", whole_days, 3), 7)  # 1970 began on a Thursday
    in_cycle = graph("Cast", graph("Mod", whole_days, _CYCLE_DAYS), to=DOUBLE)
    month = graph("Mod", last_not_above(graph, _MONTH_STARTS, in_cycle), 12)
    return [
        _between_bins(graph, days, known, column),
        Place(graph("Where", known, weekday, 7)),
        Place(graph("Where", known, month, 12)),
    ]


def _between_bins(graph: OnnxGraph, values: str, known: str, column: Column) -> Place:
    bins = np.array(column.bins)
    values = graph("Clip", values, bins[0], bins[-1])
    below = last_not_above(graph, bins, values)
    widths = np.append(np.diff(bins), 1.0)
    above = graph("Div", graph("Sub", values, graph("Gather", bins, below)), graph("Gather", widths, below))
    place = graph("Where", known, graph("Add", graph("Cast", below, to=DOUBLE), above), float(len(bins)))
    # `encode` keeps places in float32, which among hundreds of bins is a visible rounding.
    place = graph("Cast", graph("Cast", place, to=FLOAT), to=DOUBLE)
    floor = graph("Floor", place)
    fraction = graph("Unsqueeze", graph("Sub", place, floor), [1])
    return Place(graph("Cast", floor, to=INT64), graph("Cast", graph("Ceil", place), to=INT64), fraction)


def last_not_above(graph: OnnxGraph, rising: Floats, values: str) -> str:
    """A binary search, for finite values from `rising[0]` up."""
    steps = max(len(rising) - 1, 1).bit_length()
    padded = np.append(rising, np.full(2**steps - len(rising), np.inf))
    found: str | int = 0
    for power in reversed(range(steps)):
        further = graph("Add", found, 2**power)
        found = graph("Where", graph("LessOrEqual", graph("Gather", padded, further), values), further, found)
    return str(found)


def _category_place(graph: OnnxGraph, cells: str, column: Column) -> Place:
    """Each cell's category number.

    One pattern finds each bit of it, so a thousand categories cost ten matches and not 1,000.
    """
    if column.prefix:
        spellings = [group_spellings(group, column.prefix) for group in column.keys]
    else:
        spellings = [category_spellings(*pair) for pair in zip(column.categories or (), column.keys, strict=True)]
        for key, index in column.level_of_key.items():
            if key != column.keys[index]:
                spellings[index] += f"|{category_spellings(key, key)}"
    other = len(spellings)
    level: str | int = other
    for power in range(other.bit_length()):
        with_bit = (spelling for index, spelling in enumerate(spellings) if (other - index) >> power & 1)
        level = graph("Sub", level, graph("Where", _matches(graph, cells, whole_cell_patterns(with_bit)), 2**power, 0))
    level = graph("Where", _matches(graph, cells, whole_cell_patterns(missing_spellings())), other + 1, level)

    doubts = doubtful_codes(column.keys) if column.prefix else doubtful_categories(list(column.level_of_key))
    doubtful = graph("And", graph("Equal", level, other), _matches(graph, cells, doubts))
    if column.prefix:
        doubtful = graph("Or", doubtful, _matches(graph, cells, unnormalised()))
    return Place(level, doubtful=doubtful)


def _matches(graph: OnnxGraph, cells: str, patterns: Iterable[str]) -> str:
    matches = [graph("RegexFullMatch", cells, pattern=pattern) for pattern in patterns]
    return functools.reduce(functools.partial(graph, "Or"), matches)
