"""`hushfit explain`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli.console import out as show
from hushfit.cli.console import print_json, say
from hushfit.cli.options import JsonOption, option
from hushfit.cli.reading_options import EncodingOption, HeaderLineOption, SeparatorOption, SheetOption
from hushfit.cli.seal import IdentityOption


def explain(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, its release alone, or a sealed run.")],
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="Rows whose predictions to explain.")] = None,
    out: Annotated[Path | None, option("--out", "PAGE", "A new HTML page that draws the columns' effects.")] = None,
    top: Annotated[int | None, option("--top", "N", "Columns to show, or reasons a row. Default: all, or 3.")] = None,
    date_order: Annotated[str | None, option("--date-order", "ORDER", "dmy or mdy, as for predict.")] = None,
    as_json: JsonOption = False,
    identity: IdentityOption = None,
    encoding: EncodingOption = None,
    separator: SeparatorOption = None,
    header_line: HeaderLineOption = None,
    sheet: SheetOption = None,
) -> None:
    """Show each column's effect, or with DATA print a CSV of each row's main reasons. Spends no budget."""
    import polars as pl

    from hushfit.evidence.explanation import CAUTION, terminal_lines
    from hushfit.io.table import ReadOptions
    from hushfit.io.writing import without_formulas
    from hushfit.workflows.explain import column_effects, row_reasons
    from hushfit.workflows.run import load_table_run

    loaded = load_table_run(run, identity=identity)
    if data is None:
        found = column_effects(loaded, top, out)
        if as_json:
            print_json(found)
        else:
            show("\n".join(terminal_lines(found)))
    else:
        reasons = row_reasons(loaded, data, top, ReadOptions(encoding, separator, header_line, sheet), date_order)
        if out:
            column_effects(loaded, None, out)
        if as_json:
            print_json(reasons.to_dicts())
        else:
            safe = reasons.with_columns(without_formulas(each) for each in reasons if each.dtype == pl.String)
            sys.stdout.buffer.write(safe.write_csv().encode())
            sys.stdout.buffer.flush()
        say(CAUTION)
    if out:
        say(f"The effects are drawn in {out}.")
