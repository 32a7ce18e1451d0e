"""Reading new rows for a model through a mapping, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hushfit.data.mapping.file import TableMapping, code_keys
from hushfit.data.mapping.formats import contradiction, format_key
from hushfit.data.mapping.recoding import mapped
from hushfit.errors import InputError
from hushfit.io.cells import Shape, count_shapes
from hushfit.io.table import Table
from hushfit.table_model.description import MENTIONED
from hushfit.table_model.schema import Column, Schema
from hushfit.table_model.texts import raw_mentions


def header_hints(mapping: TableMapping, columns: Iterable[Column]) -> list[str]:
    """The names by which a table's header is known among its first lines."""
    columns = list(columns)
    texts = dict.fromkeys(column.mention[0] for column in columns if column.mention)
    return [*own_names(mapping, columns), *texts, *(rule.source or name for name, rule in mapping.columns.items())]


def own_names(mapping: TableMapping, columns: Iterable[Column]) -> list[str]:
    """What a table calls these columns."""
    return [mapping.own_rule(column.name).source or column.name for column in columns]


def with_words(table: Table, schema: Schema, mapping: TableMapping) -> Table:
    """The table with a yes-or-no column for each word of the schema's text columns, as a phone would find them.

    A table may instead have those columns already. A row's answers depend on its own text alone.
    """
    cells = table.cells
    sources = mapping.sources(table, list(schema.words))
    for name in schema.words:
        columns = {each.mention[1]: each.name for each in schema.columns if each.mention and each.mention[0] == name}
        if name not in sources and not mapping.is_absent(name):
            if len(mapping.sources(table, list(columns.values()))) == len(columns):
                continue
            raise InputError(f"The table lacks the text column {name!r}. Add it, with empty cells where there is none.")
        texts = table.cells[sources[name]].fill_null("").to_list() if name in sources else [""] * cells.height
        found = raw_mentions(texts, name, schema)
        cells = cells.with_columns(
            pl.Series(columns[word], MENTIONED).gather(has_word.astype(np.uint32)) for word, has_word in found.items()
        )
    return table if cells is table.cells else replace(table, cells=cells)


def words_hint(columns: Iterable[Column]) -> str:
    """What a job that takes no raw text needs for these columns. It is empty if none is a text's word."""
    first = next((column for column in columns if column.mention), None)
    if first is None or first.mention is None:
        return ""
    return (
        f"In place of the text {first.mention[0]!r}, give a column of no and yes for each of its words, such as "
        f"{first.name!r}."
    )


def as_modelled(table: Table, mapping: TableMapping, columns: Sequence[Column]) -> Table:
    """Those of a model's columns that the table has, in the model's codes, and those that the mapping calls absent.

    A value that the model doesn't know stays as it is, so that its reader can warn of it.
    """
    sources = mapping.sources(table, [column.name for column in columns])
    kept = {column.name: column for column in columns if column.name in sources or mapping.is_absent(column.name)}
    return mapped(table, mapping, sources, kept, strict=False)


def as_stated(batches: Iterable[Table], mapping: TableMapping, columns: Sequence[Column]) -> Iterator[Table]:
    """The same batches. After the last, it refuses a table whose cells contradict the mapping's formats."""
    rules = {column.name: mapping.rule(column.name) for column in columns}
    keys = {column.name: format_key(rules[column.name], column) for column in columns}
    stated = {name: (key, value) for name, key in keys.items() if key and (value := getattr(rules[name], key))}
    shapes = {name: np.zeros(len(Shape), np.int64) for name in stated}
    for table in batches:
        for name, own in mapping.sources(table, list(stated)).items():
            cells = table.cells[own]
            codes = list(rules[name].replacements)
            shapes[name] += count_shapes(cells.filter(~code_keys(cells).is_in(codes)) if codes else cells)
        yield table
    for name, (key, value) in stated.items():
        if fault := contradiction(shapes[name], key, value):
            raise InputError(f"The mapping doesn't fit this table: in {name!r}, {fault.sentence}. Correct one of them.")


def check_one_order(mapping: TableMapping, date_order: str | None) -> None:
    stated = {mapping.date_order, *(rule.date_order for rule in mapping.columns.values())} - {None, "ymd"}
    if date_order is not None and stated and date_order not in stated:
        raise InputError(f"The mapping has another order of dates than --date-order {date_order}. Leave one out.")
