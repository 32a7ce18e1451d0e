"""`hushfit thresholds`."""

from dataclasses import asdict
from typing import Annotated

import typer

from hushfit.cli.console import out, print_json, print_table
from hushfit.cli.loading import importing
from hushfit.cli.parameters import JsonOption, RunArgument
from hushfit.errors import InputError
from hushfit.options import Identity


def thresholds(
    run: RunArgument,
    at: Annotated[
        list[float] | None, typer.Option("--at", metavar="P", help="A threshold from 0 to 1. May be repeated.")
    ] = None,
    sensitivity: Annotated[
        float | None, typer.Option("--sensitivity", metavar="S", help="Find the threshold that catches this share.")
    ] = None,
    alert_rate: Annotated[
        float | None, typer.Option("--alert-rate", metavar="A", help="Find the threshold that flags this share.")
    ] = None,
    identity: Identity = None,
    as_json: JsonOption = False,
) -> None:
    """Show a two-class model's sensitivity, precision and alert rate at any threshold. Spends no budget."""
    with importing():
        from hushfit.runs.report import wording
        from hushfit.runs.run import load_table_run
        from hushfit.table_model.thresholds import positive_class

    if sensitivity is not None and alert_rate is not None:
        raise InputError("Give --sensitivity or --alert-rate, not both: each of them fixes the other.")
    opened = load_table_run(run, identity=identity)
    figures = opened.thresholds
    positive = positive_class(opened.model.task)
    decisions = [figures.at(threshold) for threshold in at or ()]
    if sensitivity is not None:
        decisions.append(figures.for_sensitivity(sensitivity))
    if alert_rate is not None:
        decisions.append(figures.for_alert_rate(alert_rate))
    decisions = decisions or figures.usual()
    if as_json:
        calibration = [asdict(each) for each in figures.calibration()]
        print_json({"positive": positive, "thresholds": list(map(asdict, decisions)), "calibration": calibration})
        return
    out(wording.threshold_rule(positive))
    print_table([wording.THRESHOLD_HEADINGS, *map(wording.threshold_cells, decisions)])
    out(wording.THRESHOLD_MEANING)
