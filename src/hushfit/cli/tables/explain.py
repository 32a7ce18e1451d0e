"""`hushfit explain`."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli.console import out as show
from hushfit.cli.console import print_json, say
from hushfit.cli.loading import importing
from hushfit.cli.parameters import JsonOption, RunArgument, option
from hushfit.options import ColumnMapping, Identity, ReadingOptions

if TYPE_CHECKING:
    import polars as pl


def explain(
    run: RunArgument,
    *,
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help="Rows whose predictions to explain.")] = None,
    out: Annotated[Path | None, option("--out", "PAGE", "A new HTML page that draws the columns' effects.")] = None,
    top: Annotated[int | None, option("--top", "N", "Columns to show, or reasons a row. Default: all, or 3.")] = None,
    date_order: Annotated[str | None, option("--date-order", "ORDER", "dmy or mdy, as for predict.")] = None,
    mapping: ColumnMapping = None,
    as_json: JsonOption = False,
    identity: Identity = None,
    reading: ReadingOptions,
) -> None:
    """Show each column's effect, or with DATA print a CSV of each row's main reasons. Spends no budget."""
    with importing():
        from hushfit.io.table import ReadOptions
        from hushfit.runs.run import load_table_run
        from hushfit.system.files import check_new_file
        from hushfit.tabular.explaining import column_effects, row_reasons
        from hushfit.tabular.explanation import CAUTION, terminal_lines

    if out:
        check_new_file(out)
    loaded = load_table_run(run, identity=identity)
    if data is None:
        found = column_effects(loaded, top, out)
        if as_json:
            print_json(found)
        else:
            show("\n".join(terminal_lines(found)))
    else:
        reasons = row_reasons(loaded, data, top, ReadOptions(**reading), date_order, mapping)
        for text in (_json if as_json else _csv)(reasons):
            sys.stdout.buffer.write(text.encode())
            sys.stdout.buffer.flush()
        if out:
            column_effects(loaded, None, out)
        say(CAUTION)
    if out:
        say(f"The effects are drawn in {out}.")


def _csv(batches: "Iterable[pl.DataFrame]") -> Iterator[str]:
    from hushfit.io.writing import without_formulas

    for index, batch in enumerate(batches):
        safe = batch.with_columns(without_formulas(each) for each in batch if not each.dtype.is_numeric())
        yield safe.write_csv(include_header=index == 0)


def _json(batches: "Iterable[pl.DataFrame]") -> Iterator[str]:
    """One array, with a row on each line."""
    for index, batch in enumerate(batches):
        rows = (json.dumps(row, allow_nan=False) for row in batch.iter_rows(named=True))
        yield (",\n" if index else "[\n") + ",\n".join(rows)
    yield "\n]\n"
