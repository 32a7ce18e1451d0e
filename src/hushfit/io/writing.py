"""Columns of text as a table file, in which every cell stays what it is when a spreadsheet opens it."""

import codecs
import errno
import gzip
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from hushfit.errors import InputError
from hushfit.io.formulas import FORMULA, SIGNED_NUMBER

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".csv.gz": ",", ".tsv.gz": "\t"}
_FORMS = (*_SEPARATORS, ".parquet", ".xlsx")
_SHEET_ROWS = 1_048_575
_SHEET_CELL = 32_767
_GZIP_LEVEL = 4


def without_formulas(cells: pl.Series) -> pl.Series:
    """Cells with a leading apostrophe where a spreadsheet would run them. Signed numbers stay numbers."""
    places = cells.str.contains(FORMULA).arg_true()
    places = places.filter(~cells.gather(places).str.contains(SIGNED_NUMBER))
    return cells.clone().scatter(places, "'" + cells.gather(places)) if len(places) else cells


def form_of(path: Path) -> str:
    for form in _FORMS:
        if path.name.lower().endswith(form):
            return form
    raise InputError(f"Can't tell what form {path} should take. End its name in one of {', '.join(_FORMS)}.")


def csv_file_content(path: Path, chunks: Iterable[bytes]) -> Iterable[bytes]:
    """CSV that comes in chunks, gzipped if the file's name says so. A name that promises another form is refused."""
    name = path.name.lower()
    if name.endswith(tuple(form for form in _FORMS if not form.startswith(".csv"))):
        raise InputError(f"{path} would hold CSV. End its name in .csv or .csv.gz.")
    return (gzip.compress(chunk, _GZIP_LEVEL) for chunk in chunks) if name.endswith(".gz") else chunks


def table_bytes(cells: pl.DataFrame, form: str) -> bytes:
    """The content of a table file in the given form, which is a suffix such as `.csv`."""
    content = io.BytesIO()
    write_table(lambda: [cells], cells.schema, form, content)
    return content.getvalue()


def write_table(frames: Callable[[], Iterable[pl.DataFrame]], schema: pl.Schema, form: str, file: BinaryIO) -> None:
    """Writes a table a frame at a time. `frames` gives them in order, as often as it is called.

    Only a worksheet is held in memory, so the caller owes `check_fits` first if there could be very many rows.
    """
    if form == ".parquet":
        write_parquet(frames(), schema, file)
    elif form == ".xlsx":
        _write_sheet(pl.concat(frames()), file)
    elif form.endswith(".gz"):
        with gzip.GzipFile("", "wb", _GZIP_LEVEL, file) as packed:
            packed.writelines(_delimited(frames, schema, _SEPARATORS[form]))
    else:
        file.writelines(_delimited(frames, schema, _SEPARATORS[form]))


def write_parquet(frames: Iterable[pl.DataFrame], schema: pl.Schema, file: BinaryIO) -> None:
    """Writes the frames as one Parquet file, with only a few of them in memory at once."""
    with sinking():
        register_io_source(lambda *_: iter(frames), schema=schema).sink_parquet(file)


@contextmanager
def sinking() -> Iterator[None]:
    """Turns Polars' failure to write into the `OSError` that any other writer raises."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        if not (cause := str(error).partition("underlying IO error: ")[2]):
            raise
        raise OSError(errno.EIO, cause) from None
    except OSError as error:
        raise OSError(error.errno or errno.EIO, error.strerror or str(error)) from None


def check_fits(form: str, rows: int, longest: int = 0) -> None:
    if form == ".xlsx" and (rows > _SHEET_ROWS or longest > _SHEET_CELL):
        raise InputError(
            f"A worksheet holds {_SHEET_ROWS:,} rows, and {_SHEET_CELL:,} characters a cell. Write .csv or .parquet."
        )


def longest_cell(cells: pl.DataFrame) -> int:
    return max(int(column.str.len_chars().fill_null(0).to_numpy().max(initial=0)) for column in cells)


def _delimited(frames: Callable[[], Iterable[pl.DataFrame]], schema: pl.Schema, separator: str) -> Iterator[bytes]:
    # The header goes in as a row, since two guarded names could be the same.
    header = pl.DataFrame({name: [name] for name in schema})
    columns = (column for rows in itertools.chain([header], frames()) for column in rows)
    # Without the mark, Excel reads UTF-8 in the local code page.
    if any((column.str.len_bytes() != column.str.len_chars()).any() for column in columns):
        yield codecs.BOM_UTF8
    for rows in itertools.chain([header], frames()):
        lines = io.BytesIO()
        pl.DataFrame([*map(without_formulas, rows)]).write_csv(lines, separator=separator, include_header=False)
        yield lines.getvalue()


def _write_sheet(cells: pl.DataFrame, file: BinaryIO) -> None:
    """Writes an xlsx sheet. A cell is a number only if Excel shows the same digits, so 007 and IDs stay text."""
    import xlsxwriter  # type: ignore[import-untyped]

    check_fits(".xlsx", cells.height, longest_cell(cells))
    content = io.BytesIO()  # XlsxWriter would hide a full disk behind an error of its own.
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for place, column in enumerate(cells):
            exact = column.str.contains(r"^(?:0|-?[1-9][0-9]*|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9])$")
            exact &= column.str.len_bytes() <= 11
            write_cell(sheet, 0, place, column.name, {})
            for row, (text, is_number) in enumerate(zip(column, exact, strict=True), 1):
                write_cell(sheet, row, place, float(text) if is_number else text or "", {})
    file.write(content.getbuffer())


class _AllDigits(float):
    """A float that keeps all 17 digits, where XlsxWriter would round to 16."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).removesuffix(".0")


def write_cell(sheet: Any, row: int, column: int, cell: Any, formats: dict[type, Any]) -> None:
    if type(cell) in formats:
        sheet.write_datetime(row, column, cell, formats[type(cell)])
    elif isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif not isinstance(cell, str):
        sheet.write_number(row, column, _AllDigits(cell))
    elif cell.startswith("<r>"):  # XlsxWriter would take it for markup.
        sheet.write_rich_string(row, column, cell[0], cell[1], cell[2:])
    elif cell:
        sheet.write_string(row, column, cell)
