"""A dry run of a table's federated run."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Unpack

from hushfit.data.headers import found_in
from hushfit.errors import HushfitError, InputError, PolicyError
from hushfit.federated.hub_session import hub_rehearsal
from hushfit.federated.protocol.coordinator import noise_factor
from hushfit.federated.protocol.dispatcher import Waits
from hushfit.federated.protocol.job import Job
from hushfit.federated.rehearsal import Rehearsal, SiteState
from hushfit.federated.session import guarantee_of
from hushfit.federated.tables.coordinator import OF_A_SITE, Place, TableRequest, site_headers
from hushfit.options import CoordinatorOptions
from hushfit.runs.folder import Destination
from hushfit.runs.log import RunLog
from hushfit.system.option_groups import takes_options


@dataclass(frozen=True)
class SitePreview:
    """What one site would do, and the `reason` that it gave for a refusal.

    `missing` has the run's columns that it lacks, and `left_out` those of its own that the run wouldn't have.
    """

    name: str
    state: SiteState
    reason: str | None = None
    full_noise: bool = False
    missing: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True)
class TermsPreview:
    """The terms for the `sites` that made an offer. Each would be charged `epsilon`, unless the run is resumed.

    `noise_factor` is the noise in a sum of them all, in times that of the same run on their pooled rows.
    """

    sites: tuple[str, ...]
    epsilon: float
    delta: float
    unit: str
    aggregation: str
    min_sites: int
    colluders: int
    noise_shared_among: int
    noise_factor: float


@dataclass(frozen=True)
class FederationPreview:
    """What `hushfit.federate.train` would do now. It would stop at the `obstacle`, if there is one.

    `resumes` names the unfinished run that it would go on with. `label_epsilon` also counts the runs that a schema came
    from. `used` and `dropped` are the model's inputs, as far as headers and options decide them.
    """

    job: Job
    sites: tuple[SitePreview, ...]
    terms: TermsPreview | None
    obstacle: HushfitError | None
    resumes: str | None = None
    label_epsilon: float | None = None
    used: tuple[str, ...] = ()
    dropped: dict[str, str | None] = field(default_factory=dict)


@takes_options(advice=OF_A_SITE)
def dry_run(
    hub: Place,
    target: str | None = None,
    *,
    out: Place | None = None,
    deadline: float = Waits.deadline,
    **options: Unpack[CoordinatorOptions],
) -> FederationPreview:
    """Asks the sites whether they would take part in a run, and shows its terms. Nobody is charged.

    It writes nothing, leaves no request for an approval, and a site that has joined for one run is still there for it.

    Args:
        hub: The hub's folder, from `hushfit federate init`. The hub must be running.
        target: The column to predict, unless `job` names it.
        out: The folder that the run would go to, which is checked.
        deadline: How many seconds to wait for a silent site.
        **options: Those of `hushfit.federate.train`, the fields of `hushfit.options.CoordinatorOptions`.

    Returns:
        A `FederationPreview`. A site's refusal isn't raised, but is in its `sites` and its `obstacle`.

    Raises:
        InputError: The job file or an option can't be used, or an unfinished run had other options.
        PeerError: The hub isn't running.

    Guarantee:
        The sites send only what they send before any run's charge: their headers and options, and whether their
        ledgers would allow it. No cell is read.

    Example:
        >>> preview = hushfit.federate.dry_run("hub", "readmitted", epsilon=1)
        >>> refusing = [site.name for site in preview.sites if site.state == "refuses"]
    """
    request = TableRequest.of(target, options)
    if out is not None:
        Destination(out).check()
    rehearsal = hub_rehearsal(hub, request.hello, request.aggregation, request.said, request.reused, Waits(deadline))
    return preview_of(request.training.job, rehearsal, lambda preview: _with_columns(preview, request, rehearsal))


def preview_of(
    job: Job, rehearsal: Rehearsal, planned: Callable[[FederationPreview], FederationPreview]
) -> FederationPreview:
    """What the sites said, with what is `planned` from their headers. A fault in that plan is an obstacle."""
    preview = _of_the_sites(job, rehearsal)
    try:
        return planned(preview)
    except (InputError, PolicyError) as fault:
        # Asking for an approval is no use while the run is bound to fail.
        is_first = all(site.state != "refuses" for site in preview.sites)
        return dataclasses.replace(preview, obstacle=fault) if is_first else preview


def _of_the_sites(job: Job, rehearsal: Rehearsal) -> FederationPreview:
    members = rehearsal.roster.sites
    offers = rehearsal.offers
    sites = tuple(
        SitePreview(
            members[site].name,
            rehearsal.state(site),
            refusal.reason if (refusal := rehearsal.refusal(site)) else None,
            site in offers and offers[site].full_noise,
        )
        for site in rehearsal.asked
    )
    if (terms := rehearsal.terms) is None:
        return FederationPreview(job, sites, None, rehearsal.obstacle)
    shown = TermsPreview(
        sites=tuple(members[site].name for site in offers),
        epsilon=terms.epsilon,
        delta=terms.delta,
        unit=terms.unit,
        aggregation=terms.protection.aggregation,
        min_sites=terms.protection.threshold,
        colluders=terms.protection.colluders,
        noise_shared_among=terms.protection.honest,
        noise_factor=noise_factor(terms, offers, offers),
    )
    return FederationPreview(job, sites, shown, rehearsal.obstacle, terms.run if rehearsal.resumes else None)


def _with_columns(preview: FederationPreview, request: TableRequest, rehearsal: Rehearsal) -> FederationPreview:
    if rehearsal.terms is None:
        return preview
    headers = site_headers(rehearsal)
    header, task_spec = request.planned(headers, rehearsal.terms, request.settings.positive, RunLog(silent=True))
    in_run = header.cells.columns

    def compared(site: SitePreview) -> SitePreview:
        own = headers[site.name].columns
        return dataclasses.replace(site, missing=_not_in(in_run, own), left_out=_not_in(own, in_run))

    declared = task_spec.declared
    return dataclasses.replace(
        preview,
        sites=tuple(compared(site) if site.name in headers else site for site in preview.sites),
        label_epsilon=guarantee_of(rehearsal.terms, rehearsal.offers, task_spec.reused).epsilon,
        used=tuple(column.name for column in declared.features),
        dropped={column.name: column.reason for column in declared.columns if column.kind == "dropped"},
    )


def _not_in(names: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    found = found_in(others, names)
    return tuple(name for name in names if name not in found)
