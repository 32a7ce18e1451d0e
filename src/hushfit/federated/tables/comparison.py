"""Comparing the tables of a simulation, which alone holds them all. It is exact, so it may only refuse."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from hushfit.data.formats import FORMAT_FIELDS
from hushfit.data.headers import found_in
from hushfit.data.mapping.formats import contradiction, in_doubt, shown_format
from hushfit.data.mapping.tally import LEAST_TO_QUOTE, Tally
from hushfit.federated.tables.classes import two_spellings
from hushfit.federated.tables.site_table import SiteTable
from hushfit.federated.tables.yes_no import class_keys, merged, respelt
from hushfit.io.cells import category_keys, guess_format
from hushfit.io.keys import BOOLEAN_WORDS
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.profile.task_choice import MOST_NUMERIC_CLASSES
from hushfit.table_model.schema import Column, Schema, Task

# The share of each of two sites' cells that the other never has, from which their codes are taken to differ.
_UNSHARED = 0.25
# A value's absence is no chance where so many would be expected.
_SURELY_SEEN = 10
_OTHER_KINDS = ("number", "date", "category")


@dataclass(frozen=True)
class _Codes:
    """How many rows and units of one site have each key."""

    site: str
    rows: Counter[str]
    units: Counter[str]

    @classmethod
    def of(cls, site: str, tally: Tally, prefix: int | None) -> "_Codes":
        keys = keys_of(tally.values, prefix).replace(BOOLEAN_WORDS)
        frame = pl.DataFrame({"key": keys, "rows": tally.rows, "units": tally.units})
        totals = frame.drop_nulls().group_by("key").sum()
        return cls(site, *(Counter(dict(totals.select("key", name).iter_rows())) for name in ("rows", "units")))

    def unseen_at(self, other: "_Codes", least: float = _SURELY_SEEN) -> list[str]:
        """The keys that the other site never has, though at this site's rates it would have `least` of each."""
        scale = other.units.total() / max(self.units.total(), 1)
        return [key for key, count in self.units.most_common() if key not in other.units and count * scale >= least]

    def share_of(self, keys: list[str]) -> float:
        return sum(self.rows[key] for key in keys) / max(self.rows.total(), 1)

    def in_words(self, keys: list[str]) -> str:
        digits = {word: digit for digit, word in BOOLEAN_WORDS.items()}
        has_digits = any(key.isdigit() for key in self.units) or self.units.keys() <= digits.keys()
        shared = [digits.get(key, key) if has_digits else key for key in keys if self.units[key] >= LEAST_TO_QUOTE]
        return f"{self.site} has {', '.join(repr(key[:80]) for key in shared[:4]) or 'rare values'}"


def as_one_pair(cells: pl.Series, positive: str | None) -> pl.Series:
    """A target's cells with the commonest words for yes and no in place of the others."""
    counts = category_keys(cells).drop_nulls().alias("key").value_counts(sort=True).head(100)
    return respelt(cells, merged(dict(counts.iter_rows()), positive and class_keys([positive])[0]))


def differences(sites: Mapping[str, SiteTable], declared: Schema, least_evidence: float) -> Iterator[str]:
    """A sentence for each column that the sites write so differently that the model would be wrong.

    `least_evidence` is how many cells must show a site's own date order or decimal mark through its noise. Under a
    dictionary, only the columns whose categories it leaves open can differ.
    """
    task = declared.task
    assert task is not None
    has_dictionary = any(site.dictionary for site in sites.values())
    for column in declared.columns:
        is_open = column.kind == "category" and column.categories is None
        if column.kind == "dropped" or (has_dictionary and not is_open):
            continue
        tallies = {
            name: Tally.of(site.table.cells[own], site.rows)
            for name, site in sites.items()
            if (own := found_in(site.columns, [column.name]).get(column.name))
        }
        kinds = {name: guess_format(tally.shapes).kind for name, tally in tallies.items()}
        tallies = {name: tally for name, tally in tallies.items() if kinds[name] in _OTHER_KINDS}
        fault = _in_formats(tallies, column, least_evidence)
        if column.name in (task.target, task.event):
            fault = fault or _in_classes(tallies, column, task)
        elif column.kind == "category" or "category" in kinds.values():
            fault = fault or _in_codes(tallies, column, kinds)
        if fault:
            yield f"In {column.name!r}, {fault}."


def _in_classes(tallies: Mapping[str, Tally], column: Column, task: Task) -> str | None:
    if not tallies or (column.name == task.target and (column.kind == "number" or task.event is not None)):
        return None
    if column.name == task.event and task.positive is None:
        return None  # All the usual words for an event are read as one.
    if column.name == task.target:
        ends = list(itertools.accumulate((len(tally.values) for tally in tallies.values()), initial=0))
        paired = as_one_pair(pl.concat([tally.values for tally in tallies.values()]), task.positive)
        tallies = {
            name: tally.reading(paired[start:end])
            for (name, tally), (start, end) in zip(tallies.items(), itertools.pairwise(ends), strict=True)
        }
    codes = [_Codes.of(name, tally, None) for name, tally in tallies.items()]
    are_numbers = all(guess_format(tally.shapes).kind == "number" for tally in tallies.values())
    if column.kind is None and are_numbers and max(len(each.units) for each in codes) > MOST_NUMERIC_CLASSES:
        return None
    ticked = [name for name, tally in tallies.items() if tally.has_one_value_and_gaps]
    if ticked and any(len(each.units) > 1 for each in codes):
        return f"{ticked[0]} has one class and otherwise empty cells, which may mean the other"
    for one, other in itertools.permutations(codes, 2):
        # A class may be rare at a small site, but then that site has no other class in its place.
        own = [key for key in one.unseen_at(other) if one.units[key] > 2]
        if own and (theirs := other.unseen_at(one, 2)):
            return f"{one.in_words(own)} where {other.in_words(theirs)}"
    common = [key for each in codes for key, count in each.units.most_common(20) if count >= LEAST_TO_QUOTE]
    twins = two_spellings(list(dict.fromkeys(common)))
    if twins and not any(each.units.keys() >= set(twins) for each in codes):
        return f"some sites have {twins[0]!r} and others {twins[1]!r}"
    return None


def _in_codes(tallies: Mapping[str, Tally], column: Column, kinds: Mapping[str, str]) -> str | None:
    codes = [_Codes.of(name, tally, column.prefix) for name, tally in tallies.items()]
    declared = {BOOLEAN_WORDS.get(key, key) for key in column.keys}
    # A column with one value at a site, such as the hospital's name, says which site it is.
    varied = sorted((each for each in codes if len(each.units) > 1), key=lambda each: -each.units.total())
    for other in varied[1:]:
        largest = varied[0]
        own, theirs = other.unseen_at(largest), largest.unseen_at(other)
        if declared >= {*own, *theirs} and declared:
            continue
        shares = (other.share_of(own), largest.share_of(theirs))
        is_other_kind = column.kind is None and kinds[other.site] != kinds[largest.site]
        if min(shares) >= _UNSHARED or (is_other_kind and max(shares) > 0.9):
            return f"{other.in_words(own)} where {largest.in_words(theirs)}"
    return None


def _in_formats(tallies: Mapping[str, Tally], column: Column, least_evidence: float) -> str | None:
    for kind, key in FORMAT_FIELDS.items():
        if column.kind not in (None, kind):
            continue
        shapes = {name: tally.shapes for name, tally in tallies.items() if guess_format(tally.shapes).kind == kind}
        shown = {name: shown_format(counts, key) for name, counts in shapes.items()}
        stated = getattr(column, key)
        for name in (name for name, counts in shapes.items() if in_doubt(counts, key)):
            if stated is not None:
                if contradiction(shapes[name], key, "dmy" if stated == "ymd" else stated):
                    return f"{name} writes its {kind}s otherwise than the schema's {key} says"
            elif len({value for value, _ in shown.values() if value}) > 1 and shown[name][1] < least_evidence:
                return f"the sites differ in their {key}, and {name} has too few cells that show its own under noise"
    return None
