"""Building the output filter's index from a file of records."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hushfit.errors import InputError
from hushfit.io.decoding import decode
from hushfit.io.table import ReadOptions, read_bytes, read_table
from hushfit.io.terminal import say
from hushfit.redact.output.index import RecordIndex
from hushfit.redact.output.index_file import check_destination
from hushfit.workflows.erasure import without_erased

_TABLES = {".csv", ".tsv", ".parquet", ".xlsx"}
_JSON_LINES = {".jsonl", ".ndjson"}


def index_file(
    data: Path,
    out: Path,
    columns: Sequence[str],
    reading: ReadOptions,
    *,
    budget: str | None,
    distinct: bool,
    recipients: Iterable[str],
    **building: Any,
) -> int:
    """Write the index, and return how many records went in. Each cell of the columns is a record."""
    check_destination(out)
    kind = Path(data.name.lower().removesuffix(".gz")).suffix
    if kind in _JSON_LINES:
        records = _fields(text_lines(data, reading.encoding), columns or ["text"])
    elif columns:
        table = read_table(data, reading, expected_columns=columns)
        for note in table.notes:
            say(note)
        table = without_erased(table, budget, distinct)
        records = [cell for name in columns for cell in table.cells[table.column(name)].drop_nulls()]
    elif kind in _TABLES:
        raise InputError(f"{data} is a table. Name each column of text with --column COL.")
    else:
        records = text_lines(data, reading.encoding)
    records = [record for record in records if record.strip()]
    RecordIndex.build(records, **building).save(out, recipients=recipients)
    return len(records)


def text_lines(path: Path, encoding: str | None) -> list[str]:
    # Not `splitlines`, which also cuts at separators that a JSON string may hold.
    return decode(read_bytes(path), encoding)[0].removeprefix("\ufeff").split("\n")


def _fields(lines: list[str], names: Sequence[str]) -> list[str]:
    records: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            values = [row[name] for name in names]
        except (ValueError, KeyError, TypeError, RecursionError):
            values = None
        if values is None or not all(isinstance(value, str | None) for value in values):
            wanted = " and ".join(map(repr, names))
            raise InputError(f"Line {number} isn't a JSON object with text in {wanted}. Name the field with --column.")
        records += filter(None, values)
    return records
