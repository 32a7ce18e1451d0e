"""`hushfit federate train`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli.console import out as show
from hushfit.cli.console import print_json, print_table
from hushfit.cli.parameters import DryRunOption, JsonOption, OptionalRunOutOption, option
from hushfit.cli.tables.train import show_run
from hushfit.errors import InputError
from hushfit.options import Abandon, CoordinatorOptions, SubsetOptions

if TYPE_CHECKING:
    from hushfit.federated.tables.preview import FederationPreview, TermsPreview

# Click gives an option one value, so the other names of `--sites A B C` arrive as arguments.
MoreSites = Annotated[list[str] | None, typer.Argument(metavar="NAME...", hidden=True)]


def train(
    hub: Annotated[Path, typer.Argument(metavar="DIR", help="The hub's folder, from `federate init`.")],
    more: MoreSites = None,
    *,
    target: Annotated[str | None, option("--target", "COL", "The column to predict, unless --job names it.")] = None,
    out: OptionalRunOutOption = None,
    options: CoordinatorOptions,
    deadline: Annotated[float, option("--deadline", "SECONDS", "The wait for a straggler. Default: 30.")] = 30,
    patience: Annotated[float, option("--patience", "SECONDS", "The wait when too few answer. Default: 600.")] = 600,
    abandon: Abandon = False,
    same_class: Annotated[
        list[str] | None, option("--same-class", "A=B", "In a paused run: read the class A as B. May be repeated.")
    ] = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """On the hub's machine: coordinate a run of the sites that have joined, or resume the unfinished one."""
    add_sites(options, more)
    check_dry_run(dry_run, abandon)

    from hushfit import federate

    if dry_run:
        report_preview(federate.dry_run(hub, target, out=out, deadline=deadline, **options), as_json)
    elif out is None:
        raise InputError("Name a new folder for the run with --out, or look first with --dry-run.")
    else:
        run = federate.train(
            hub,
            target,
            out=out,
            deadline=deadline,
            patience=patience,
            abandon=abandon,
            same_class=same_class or (),
            **options,
        )
        show_run(run, as_json)


def add_sites(options: SubsetOptions, more: list[str] | None) -> None:
    if more:
        if not options.get("sites"):
            raise InputError("Only the hub's folder stands without an option. To name sites, put --sites before them.")
        options["sites"] = [*options["sites"], *more]


def check_dry_run(dry_run: bool, abandon: bool) -> None:
    if dry_run and abandon:
        raise InputError("A dry run gives nothing up. Choose one of --dry-run and --abandon.")


def report_preview(preview: "FederationPreview", as_json: bool) -> None:
    (_print_preview if as_json else _show_preview)(preview)
    if preview.obstacle is not None:
        raise preview.obstacle


def _print_preview(preview: "FederationPreview") -> None:
    job = preview.job
    print_json(
        {
            "would_start": preview.obstacle is None,
            "obstacle": preview.obstacle and str(preview.obstacle),
            "job": {"purpose": job.purpose or None, "target": job.target, "digest": job.digest.hex()},
            "sites": [asdict(site) for site in preview.sites],
            "terms": preview.terms and asdict(preview.terms),
            **{name: getattr(preview, name) for name in ("resumes", "label_epsilon", "used", "dropped")},
        }
    )


def _show_preview(preview: "FederationPreview") -> None:
    show(preview.job.in_words())
    rows = []
    for site in preview.sites:
        notes = [
            site.reason,
            site.full_noise and "Adds the full noise.",
            site.missing and f"Lacks {', '.join(map(repr, site.missing))}.",
            site.left_out and f"The run leaves out its {', '.join(map(repr, site.left_out))}.",
        ]
        rows.append([f"  {site.name}", site.state, " ".join(note for note in notes if note)])
    print_table(rows)
    if preview.terms is not None:
        _show_terms(preview, preview.terms)
    if preview.used:
        show(f"Columns to use: {', '.join(preview.used)}")
    for name, reason in preview.dropped.items():
        show(f"Dropped: {name} ({reason})")
    show("Nothing was charged or written.")


def _show_terms(preview: "FederationPreview", terms: "TermsPreview") -> None:
    guarantee = f"ε = {terms.epsilon:g}, δ = {terms.delta:g}, with the unit {terms.unit!r}"
    if preview.resumes:
        show(f"The unfinished run {preview.resumes} would go on. It has already been charged {guarantee}.")
    else:
        show(f"Each of {len(terms.sites)} sites would be charged {guarantee}.")
    if preview.label_epsilon not in (None, terms.epsilon):
        show(f"With the runs that it builds on, it would be labelled ε = {preview.label_epsilon:g}.")
    show(
        f"Sums ({terms.aggregation}) would hold at least {terms.min_sites} sites, and the noise would allow for "
        f"{terms.colluders} colluding."
    )
    show(f"The noise would be {terms.noise_factor:.2f} times that of one pooled table.")


COMMANDS = (train,)
