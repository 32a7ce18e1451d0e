"""Reading the usual words for yes and no in a target as one pair, since one site writes Y where another writes yes.

A site respells each cell by itself, after the public classes of the query. The coordinator adds up noisy counts.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from hushfit.io.cells import category_keys
from hushfit.privacy.scales import Noisy
from hushfit.table_model.cells import encode, outcomes_of, places_of
from hushfit.table_model.encoding import Floats
from hushfit.table_model.profile.task_choice import KnownWords
from hushfit.table_model.queries.rows import Encoded, PrivateRows
from hushfit.table_model.schema import Column, Schema
from hushfit.table_model.vocabulary import SPELLINGS, answers_of, partners_of

# Beside any class that is no answer, these are more likely a count, a grade or a sex.
_DOUBTFUL = ("0", "1", "f", "t")


SameClass = tuple[tuple[str, str], ...]


def class_keys(names: Iterable[str]) -> list[str]:
    return category_keys(pl.Series(list(names), dtype=pl.String)).to_list()


def answers_among(names: Iterable[str]) -> dict[str, float]:
    """1 for each of a target's classes that says yes, and 0 for each that says no."""
    listed = list(names)
    keys = {name: key for name, key in zip(listed, class_keys(listed), strict=True) if key}
    answers = answers_of(pl.Series(list(keys), dtype=pl.String))
    doubtful = _DOUBTFUL if np.isnan(answers).any() else ()
    said = zip(keys.items(), answers.tolist(), strict=True)
    return {name: answer for (name, key), answer in said if not np.isnan(answer) and key not in doubtful}


def respelt(cells: pl.Series, classes: Iterable[str]) -> pl.Series:
    """Cells in which another word for yes or no is written as the first of these classes that means the same.

    Privacy claim: each result depends only on its own cell and on `classes`.
    """
    names = list(classes)
    spelling = {answer: name for name, answer in reversed(answers_among(names).items())}
    if not spelling:
        return cells
    answers = pl.Series(answers_of(cells)).replace_strict(spelling, default=None, return_dtype=pl.String)
    is_other_word = answers.is_not_null() & ~category_keys(cells).is_in(class_keys(names))
    return answers.zip_with(is_other_word, cells).alias(cells.name)


def read_as(cells: pl.Series, same_class: SameClass) -> pl.Series:
    """Cells in which the first of each pair is written as the second.

    Privacy claim: each result depends only on its own cell and on `same_class`.
    """
    keys = class_keys(name for name, _ in same_class)
    meant = {key: name for key, (_, name) in zip(keys, same_class, strict=True) if key}
    if not meant:
        return cells
    return (
        category_keys(cells)
        .replace_strict(meant, default=None, return_dtype=pl.String)
        .fill_null(cells)
        .alias(cells.name)
    )


def counted_as(counts: Mapping[str, float], same_class: SameClass) -> dict[str, float]:
    """Counts of classes, as they would be of cells that were `read_as` these."""
    totals: dict[str, float] = {}
    for name, count in zip(read_as(pl.Series(list(counts), dtype=pl.String), same_class), counts.values(), strict=True):
        totals[name] = totals.get(name, 0) + count
    return totals


def merged(counts: Mapping[str, float], positive: str | None) -> dict[str, float]:
    """Counts, commonest first, with all the words for yes under one of them, and likewise for no.

    The words that stay are `positive` or else the commonest, and its usual partner.
    """
    ranked = sorted(counts, key=counts.__getitem__, reverse=True)
    said = [] if positive is None else [positive]
    answers = answers_among([*ranked, *said])
    keys = dict(zip(answers, class_keys(answers), strict=True))
    first = keys.get(next(iter([*said, *answers]), ""), "")
    spelling: dict[float, str] = {}
    for name in sorted(answers, key=lambda name: keys[name] not in (first, *partners_of(first))):
        spelling.setdefault(answers[name], name)
    totals: dict[str, float] = {}
    for name in ranked:
        kept = spelling[answers[name]] if name in answers else name
        totals[kept] = totals.get(kept, 0) + counts[name]
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def merged_words(histogram: Noisy, positive: str | None, same_class: SameClass = ()) -> Noisy:
    """A noisy histogram of `SPELLINGS`, with the words that show in it `merged`."""
    words = KnownWords(histogram).words
    kept = merged(counted_as(words, same_class), positive if positive in SPELLINGS else None)
    if kept.keys() == words.keys():
        return histogram
    values = histogram.values.copy()
    changed = {word.lower() for word in (*words, *kept)}
    for place, spelling in enumerate(SPELLINGS):
        if spelling.lower() in changed:
            values[place] = kept.get(spelling, 0)
    return replace(histogram, values=values)


class OnePairRows(PrivateRows):
    """A site's rows, in which the `target` is `respelt` after the classes that each query names."""

    target: str | None = None
    same_class: SameClass = ()

    def column(self, name: str) -> pl.Series:
        cells = super().column(name)
        if name != self.target or not self.same_class:
            return cells
        return self.cached("same class", self.same_class, lambda: read_as(cells, self.same_class))

    def places(self, column: Column) -> Floats:
        if column.name != self.target or column.kind != "category":
            return super().places(column)
        return places_of(respelt(self.one_each(column.name), column.categories or ()), column)

    def encoded(self, schema: Schema) -> Encoded:
        task = schema.task
        if task is None or task.classes is None:
            return super().encoded(schema)

        def make() -> Encoded:
            classes = [*filter(None, [task.positive]), *(schema.column(task.target).categories or ())]
            cells = self.table.cells.with_columns(respelt(self.column(task.target), classes))
            own = self.schema_as_written(schema)
            return Encoded(schema, encode(cells, own), outcomes_of(cells, own))

        return self.cached("encoded", schema, make)
