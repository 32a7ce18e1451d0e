"""`hushfit predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli.console import say
from hushfit.cli.reading_options import EncodingOption, HeaderLineOption, SeparatorOption, SheetOption
from hushfit.cli.seal import IdentityOption


def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, its release alone, or a sealed run.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table with the model's columns, in any order.")],
    date_order: Annotated[
        str | None, typer.Option("--date-order", metavar="ORDER", help="dmy or mdy, for dates like 01/02/2024.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            "--threshold", metavar="P", help="Predict the positive class where its probability is at least P."
        ),
    ] = None,
    identity: IdentityOption = None,
    encoding: EncodingOption = None,
    separator: SeparatorOption = None,
    header_line: HeaderLineOption = None,
    sheet: SheetOption = None,
) -> None:
    """Print a CSV with a prediction for each row of a table. Spends no budget."""
    from hushfit.io.table import ReadOptions
    from hushfit.tables.thresholds import positive_class
    from hushfit.workflows.predict import predict_table, to_csv
    from hushfit.workflows.run import load_table_run

    model = load_table_run(run, identity=identity).model
    predictions = predict_table(
        model, data, ReadOptions(encoding, separator, header_line, sheet), date_order, threshold
    )
    if threshold is not None:
        say(f"Predicting “{positive_class(model.task)}” where its probability is at least {threshold:g}.")
    sys.stdout.buffer.write(to_csv(predictions).encode())
    sys.stdout.buffer.flush()
