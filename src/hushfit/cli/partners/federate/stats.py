"""`hushfit federate stats`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli.console import print_json
from hushfit.cli.loading import importing
from hushfit.cli.parameters import DryRunOption, JsonOption, option
from hushfit.cli.partners.federate.train import MoreSites, add_sites, check_dry_run, report_preview
from hushfit.cli.tables.stats import StatisticArgument, parse_bins, print_result
from hushfit.options import Abandon, FederatedStatsOptions, SimulateStatsOptions, TrustNobody

if TYPE_CHECKING:
    from hushfit.stats.result import Result

HubArgument = Annotated[Path, typer.Argument(metavar="DIR", help="The hub's folder, from `federate init`.")]
DeadlineOption = Annotated[float, option("--deadline", "SECONDS", "The wait for a straggler. Default: 30.")]
PatienceOption = Annotated[float, option("--patience", "SECONDS", "The wait when too few answer. Default: 600.")]


def stats(
    hub: HubArgument,
    statistic: StatisticArgument,
    column: Annotated[str | None, typer.Argument(metavar="[COL]", help="Optional for count.")] = None,
    more: MoreSites = None,
    *,
    options: FederatedStatsOptions,
    deadline: DeadlineOption = 30,
    patience: PatienceOption = 600,
    abandon: Abandon = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """On the hub's machine: give noisy statistics of all the sites' tables, with 95% intervals. Each site pays."""
    parse_bins(options)
    check_dry_run(dry_run, abandon)

    with importing():
        from hushfit.federated.protocol.dispatcher import Waits
        from hushfit.federated.statistics import coordinator
        from hushfit.federated.transport.deployment import HubFolder
        from hushfit.io.text import fold_name

    if column is not None and statistic == "count" and options.get("sites"):
        # In `count --sites A B`, the second site arrives where a column could stand.
        names = {fold_name(site.name) for site in HubFolder.open(hub).roster.sites}
        if fold_name(column) in names:
            more = [column, *(more or ())]
            column = None
    add_sites(options, more)
    waits = Waits(deadline, patience)
    if dry_run:
        report_preview(coordinator.dry_run(hub, statistic, column, options, waits), as_json)
    else:
        coordinator.compute(hub, statistic, column, options, waits, abandon, _as_json if as_json else print_result)


def simulate_stats(
    sites: Annotated[list[str], typer.Argument(metavar="DATA...", help="One table for each site.")],
    *,
    statistic: Annotated[str, option("--statistic", "STATISTIC", "What to give, as in 'mean age bounds=0,100'.")],
    options: SimulateStatsOptions,
    mapping: Annotated[
        list[str] | None, option("--mapping", "SITE=FILE", "A site's mapping. A site is named after its table's file.")
    ] = None,
    trust_nobody: TrustNobody = False,
    as_json: JsonOption = False,
) -> None:
    """Give a federation's statistics on this machine, with one file for each site."""
    parse_bins(options)

    with importing():
        from hushfit.federated.statistics.simulation import compute

    compute(sites, statistic, None, mapping, trust_nobody, options, _as_json if as_json else print_result)


def _as_json(result: "Result") -> None:
    print_json(result.to_dict())


COMMANDS = (stats, simulate_stats)
