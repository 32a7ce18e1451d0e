"""JSON Lines: one object a line, whose keys name the columns."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl

from hushfit.errors import InputError
from hushfit.io import limits
from hushfit.io.keys import PADDING
from hushfit.io.separators import whole_lines
from hushfit.io.sources.batches import Batch, Request, TableStream, batch_rows
from hushfit.io.sources.file import File
from hushfit.io.sources.formats import Format
from hushfit.io.sources.lines import Text
from hushfit.io.text import fold_name
from hushfit.io.text_table import Table, named, no_rows
from hushfit.io.typed import objects_text
from hushfit.system.plurals import plural

# No number passes through a float, so a long one keeps its digits.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=Decimal, parse_constant=Decimal, strict=False)
# A stray key is in so few lines, and so small a share. A share alone won't do, since one person may have most lines.
_STRAY_LINES = 5
_STRAY_SHARE = 0.1

Spellings = Mapping[str, Sequence[str]]  # each column's keys


def json_lines_stream(file: File, request: Request) -> TableStream:
    text = json_text(file, request)
    keys = Keys(request)
    keys.count(text)
    columns, notes = keys.columns()
    return TableStream(lambda: json_batches(text, columns), notes)


def json_text(file: File, request: Request) -> Text:
    request.allow_only(Format.JSON_LINES, "encoding")
    return Text(file, request)


class Keys:
    """How many lines have each key, and so which keys are columns.

    Privacy claim: published columns are the declared keys and those of every line, in alphabetical order. Another key
    gets the table refused, unless some keys are declared and this one is stray: then it is left out. So a unit can
    neither add nor remove a column, if the others have over five lines. A declared key that no line has gets the table
    refused too.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._lines = 0
        self._counts = Counter[str]()

    def count(self, text: Text) -> None:
        for _, record in _records(chain.from_iterable(_blocks(text))):
            self._lines += 1
            self._counts.update(record.keys())
            if len(self._counts) > limits.MAX_COLUMNS:
                break
        self._request.check_size(self._lines, len(self._counts))

    def columns(self) -> tuple[Spellings, tuple[str, ...]]:
        """The columns, and notes on the keys that only some lines have."""
        if not self._counts:
            raise no_rows()
        declared = self._request.expected
        folded = {key: fold_name(key) for key in self._counts}
        partial = {key for key, count in self._counts.items() if count < self._lines and folded[key] not in declared}
        keys = f"{len(partial):,} {plural('key', len(partial))}"  # A key can be a person's name, so none is quoted.
        columns: dict[str, list[str]] = {}
        if not self._request.published:
            names: dict[str, str] = {}
            for key in self._counts:
                columns.setdefault(names.setdefault(folded[key], key), []).append(key)
            note = f"Some lines lack {keys}. A job that publishes the columns' names needs them declared in a schema."
            return columns, (note,) if partial and not declared else ()
        stray = min(_STRAY_LINES, _STRAY_SHARE * self._lines)
        if any(not declared or self._counts[key] > stray for key in partial):
            raise InputError(
                f"Some lines lack {keys} that others have, and the names of columns are published. Give every line "
                "the same keys, with null for a missing value, or declare the keys as columns in a schema (for `mask`, "
                "in its policy). `hushfit inspect` lists them."
            )
        if absent := sorted(declared.keys() - folded.values()):  # Or else the column would show that one line has it.
            raise InputError(
                f"No line has the key {declared[absent[0]]!r}. Check its spelling, and stop declaring it or give it to "
                "a line, as null if need be."
            )
        for key in sorted(self._counts.keys() - partial, key=lambda key: (folded[key], key)):
            columns.setdefault(declared.get(folded[key], key), []).append(key)
        return columns, (f"Left out {keys} that few lines have and nothing declares.",) if partial else ()


def json_batches(text: Text, columns: Spellings) -> Iterator[Batch]:
    for block in _blocks(text):
        records = _records(block)
        while batch := list(islice(records, batch_rows(len(columns)))):
            lines, objects = zip(*batch, strict=True)
            cells = [_cells(objects, keys) for keys in columns.values()]
            yield Batch(Table(named(list(columns), cells), encoding=text.encoding), lines=np.array(lines))


def _cells(objects: Sequence[dict[str, Any]], keys: Sequence[str]) -> pl.Series:
    spellings = [objects_text([each.get(key) for each in objects], f"Column {key!r}") for key in keys]
    return pl.select(pl.coalesce(spellings)).to_series()


def _blocks(text: Text) -> Iterator[Iterator[tuple[int, str]]]:
    """The lines with their numbers, a few megabytes at a time."""
    first = 1
    for block in whole_lines(text.pieces()):
        yield enumerate(block.split("\n"), first)
        first += block.count("\n")


def _records(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in lines:
        if content := line.strip(PADDING):
            try:
                record = _DECODER.decode(content)
            except (ValueError, ArithmeticError, RecursionError):
                record = None
            if not isinstance(record, dict):  # Raised out here, since the decoder's error holds the line.
                raise InputError(
                    f"Line {number} isn't one whole JSON object, as each line of JSON Lines must be. Mend or remove "
                    "it. If objects span several lines, `jq -c .` puts each on one."
                )
            yield number, record
