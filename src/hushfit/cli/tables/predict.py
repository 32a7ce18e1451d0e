"""`hushfit predict`."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli.console import say
from hushfit.cli.failures import drop_unwritable_output
from hushfit.cli.loading import importing
from hushfit.cli.parameters import HorizonOption, RunArgument
from hushfit.options import ColumnMapping, DateOrder, Identity, ReadingOptions


def predict(
    run: RunArgument,
    data: Annotated[
        str,
        typer.Argument(metavar="DATA", help="A table with the model's columns, in any order; - for standard input."),
    ],
    *,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="Write a new .csv or .csv.gz file, whole or not at all."),
    ] = None,
    date_order: DateOrder = None,
    mapping: ColumnMapping = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            "--threshold", metavar="P", help="Predict the positive class where its probability is at least P."
        ),
    ] = None,
    horizon: HorizonOption = None,
    identity: Identity = None,
    reading: ReadingOptions,
) -> None:
    """Print a CSV with a prediction for each row of a table. Spends no budget."""
    with importing():
        from hushfit.io.table import ReadOptions
        from hushfit.io.writing import csv_file_content
        from hushfit.runs.predict import predict_batches, to_csv
        from hushfit.runs.run import load_table_run
        from hushfit.system.files import create_file
        from hushfit.table_model.thresholds import positive_class

    model = load_table_run(run, identity=identity).model
    options = ReadOptions(**reading)

    def content() -> Iterator[bytes]:
        batches = predict_batches(model, data, options, date_order, threshold, horizon, mapping)
        for index, batch in enumerate(batches):
            if index == 0 and threshold is not None:
                say(f"Predicting “{positive_class(model.task)}” where its probability is at least {threshold:g}.")
            yield to_csv(batch, header=index == 0).encode()

    if out is None:
        _print(content())
    else:
        create_file(out, csv_file_content(out, content()))
        say(f"Wrote {out}.")


def _print(content: Iterable[bytes]) -> None:
    try:
        for chunk in content:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    except BrokenPipeError as error:
        drop_unwritable_output()  # The reader has all that it wants, as with `| head`.
        raise typer.Exit from error
