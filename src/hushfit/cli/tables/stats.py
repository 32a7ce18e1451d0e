"""`hushfit stats`."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli.console import out, print_json, print_table
from hushfit.cli.loading import importing
from hushfit.cli.parameters import DataArgument, JsonOption
from hushfit.options import OwnStatisticOptions, StatisticOptions, StatsOptions

if TYPE_CHECKING:
    from hushfit.stats.result import Result

StatisticArgument = Annotated[
    str, typer.Argument(metavar="STATISTIC", help="count, sum, mean, share, ratio, quantile, histogram or top.")
]


def stats(
    data: DataArgument,
    statistic: StatisticArgument,
    *,
    column: Annotated[str | None, typer.Argument(metavar="[COL]", help="Optional for count.")] = None,
    options: StatsOptions,
    own: OwnStatisticOptions,
    as_json: JsonOption = False,
) -> None:
    """Give noisy statistics with 95% intervals, and charge the table's budget."""
    parse_bins(options)

    with importing():
        from hushfit.stats.jobs import Options, compute

    show = (lambda result: print_json(result.to_dict())) if as_json else print_result
    compute(data, statistic, column, Options(**options, **own), show)


def parse_bins(options: StatisticOptions) -> None:
    """Replace the text that was typed for --bins with the number or the edges that it names."""
    with importing():
        from hushfit.stats.request import read_bins

    if "bins" in options:
        options["bins"] = read_bins(str(options["bins"]))


def print_result(result: "Result") -> None:
    """Prints side by side the statistics that have one figure a group, and then each of the others."""
    from hushfit.stats.figures import REMAINDERS_LEFT_OUT, without_empty_remainders

    # Crossed with each other, empty remainders would be most of the table. Periods have two more.
    has_many = isinstance(result.by, tuple) or result.outer_bands
    if has_many and len(figures := without_empty_remainders(result)) < len(result.figures):
        result = replace(result, figures=figures, notes=[*result.notes, REMAINDERS_LEFT_OUT])
    parts = [part for each in result.statistics if (part := result.of(each.name)).figures]
    unkeyed = [part for part in parts if part.figures[0].key is None]
    keyed = [[part] for part in parts if part.figures[0].key is not None]
    for beside in filter(None, [unkeyed, *keyed]):
        first = beside[0]
        labels = [first.titles(first.statistics[0]), *(figure.labels for figure in first.figures)]
        print_table([list(itertools.chain(*line)) for line in zip(labels, *map(_values, beside), strict=True)])
        out()
    for line in result.remarks:
        out(line)


def _values(result: "Result") -> list[tuple[str, str]]:
    from hushfit.stats.figures import shown

    lines = [(result.statistics[0].title, "95% interval")]
    for figure in result.figures:
        interval = f"{shown(figure.low)} to {shown(figure.high)}"
        lines.append(("too few to tell", "") if figure.value is None else (shown(figure.value), interval))
    return lines
