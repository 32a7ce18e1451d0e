"""`hushfit fake`."""

from pathlib import Path
from typing import Annotated

import typer

from hushfit.cli.console import say
from hushfit.cli.loading import importing
from hushfit.cli.parameters import option
from hushfit.options import Identity


def fake(
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_SCHEMA", help="A run, or its schema.json.")],
    out: Annotated[Path, option("--out", "FILE", "A new CSV, TSV, Parquet or xlsx file.")],
    rows: Annotated[int, option("--rows", "N", "How many rows. Default: 1000.")] = 1000,
    seed: Annotated[int | None, option("--seed", "N", "Draw the same rows each time.")] = None,
    identity: Identity = None,
) -> None:
    """Write made-up rows with a run's columns, for building a pipeline. Spends no budget."""
    with importing():
        from hushfit.tabular.fake import fake_rows

    fake_rows(source, rows, out=out, seed=seed, identity=identity)
    say(f"Wrote {rows:,} fake rows to {out}. They keep none of the data's relations between columns.")
    say("To train on them, name a budget of their own with --budget.")
