"""How a hub or a site stands: its links, its runs and what is pending. It writes nothing, and reads no table."""

import os
from collections import defaultdict
from typing import Literal, Self

from hushfit.errors import InputError
from hushfit.federated.hub_session import unfinished_run
from hushfit.federated.membership.overview import overview_of
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.results.store import AwaitedResult, ResultStore
from hushfit.federated.site_runs import RunRecord, SiteRuns
from hushfit.federated.transport.control_socket import RunProgress
from hushfit.federated.transport.deployment.folders import (
    FEDERATION,
    SITE_KEYS,
    HubFolder,
    SiteFolder,
    hub_path,
    is_hub,
)
from hushfit.federated.transport.link_log import LinkState, read_link
from hushfit.federated.transport.presence import SitePresence, hub_presence
from hushfit.system.paths import expanded
from hushfit.system.terminal import aligned
from hushfit.system.wire import Message


class HubRun(Message):
    """The run that a hub's sites have agreed to. It has `progress` only while its coordinator is at work."""

    run: str
    job: str | None
    epsilon: float
    sites: tuple[str, ...]
    started: str
    sums: int
    missed_sums: dict[str, int]
    progress: RunProgress | None

    def details(self) -> list[str]:
        stage = ""
        if (progress := self.progress) is not None:
            of = "" if progress.total is None else f" of {progress.total}"
            stage = f" {progress.stage}, step {progress.done}{of}." if progress.done else f" {progress.stage}."
        return [
            *([f"Job: {self.job}"] if self.job else []),
            f"Sites: {', '.join(self.sites)}",
            f"Progress: {self.sums} sum{'' if self.sums == 1 else 's'} so far.{stage}",
            *(f"{name} has missed {missed} of them." for name, missed in self.missed_sums.items()),
        ]


class HubStatus(Message):
    """How a hub stands. It has no `address` and no `sites` until they have all enrolled. Times are in UTC."""

    role: Literal["hub"] = "hub"
    address: str | None
    running: bool
    since: str | None
    sites: tuple[SitePresence, ...]
    coordinator_since: str | None
    run: HubRun | None
    awaited_results: tuple[AwaitedResult, ...]
    membership: tuple[str, ...]

    def lines(self) -> list[str]:
        hub = "The hub" if self.address is None else f"The hub for {self.address}"
        lines = [f"{hub} has been running since {self.since}." if self.running else f"{hub} isn't running."]
        if self.running and self.sites:
            lines.append(f"{sum(site.connected for site in self.sites)} of {len(self.sites)} sites are connected.")
            lines += _indented(aligned([("Site", "Link", "Since", "Last heard"), *map(_row, self.sites)]))
            since = self.coordinator_since
            lines.append(
                f"A coordinator has been connected since {since}." if since else "No coordinator is connected."
            )
        return [*lines, *self._run_lines(), *map(_awaited_in_words, self.awaited_results), *self.membership]

    def _run_lines(self) -> list[str]:
        if (run := self.run) is None:
            return ["No run is in progress." if self.coordinator_since else "No run is unfinished."]
        left = "is unfinished. Repeat its command to resume it, or give it up with --abandon."
        state = "is in progress." if self.coordinator_since else left
        return [f"Run {run.run}, at ε = {run.epsilon:g}, {state}", *_indented(run.details())]


class SiteRun(Message):
    """A run that a site has paid for, and whose result it doesn't have yet.

    `question` counts from 1 to the last one that the site took. `used` is the share of the run's μ² that has gone.
    """

    run: str
    job: str | None
    epsilon: float
    state: str
    question: int
    used: float

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        tab = record.tab
        return cls(
            run=record.run,
            job=_job_in_words(tab.terms.job),
            epsilon=tab.terms.epsilon,
            state=record.state,
            question=tab.question + 1,
            used=_share_used(tab),
        )

    def lines(self) -> list[str]:
        used = f"question {self.question}, with {self.used:.0%} of the charge used"
        progress = used if self.question else "no question yet"
        details = [*([f"Job: {self.job}"] if self.job else []), f"Progress: {progress}."]
        return [f"Run {self.run}, at ε = {self.epsilon:g}, is {self.state}.", *_indented(details)]


class SiteStatus(Message):
    """How a site stands. Times are in UTC."""

    role: Literal["site"] = "site"
    name: str
    address: str
    link: LinkState
    runs: tuple[SiteRun, ...]
    membership: tuple[str, ...]

    def lines(self) -> list[str]:
        link = self.link
        hub = f"the hub at {self.address}"
        state = {
            "connecting": f"has been connecting to {hub} since {link.since}.",
            "connected": f"has been connected to {hub} since {link.since}.",
            "waiting": f"has been waiting for {hub} since {link.since} ({link.reason}).",
            "stopped": f"isn't running. It stopped at {link.since}." if link.since else "isn't running.",
        }[link.state]
        runs = [line for run in self.runs for line in run.lines()] or ["No run is unfinished."]
        return [f"The site {self.name} {state}", *runs, *self.membership]


def status(folder: str | os.PathLike[str], *, proxy: str | None = None) -> HubStatus | SiteStatus:
    """Tells who is connected to a federation's hub and how far its run is, or how one site stands.

    It may be called at any time, and doesn't disturb a run.

    Args:
        folder: A hub's folder or a site's, on this machine. A site's runs are those in this `HUSHFIT_HOME`.
        proxy: The proxy through which a site reaches its hub, to ask it for pending changes of membership.

    Returns:
        A record with the fields that docs/guides/federation-network.md lists. Its `lines()` puts them in words.

    Raises:
        InputError: The folder is neither a hub's nor a site's, or one of its files is damaged.
        PeerError: The hub is running, and doesn't answer.

    Guarantee:
        It reads no table and charges nothing. All that it tells is already known to the coordinator.

    Example:
        >>> absent = [site.name for site in hushfit.federate.status("hub").sites if not site.connected]
    """
    if is_hub(folder):
        return _hub_status(folder)
    if not os.access(expanded(folder) / SITE_KEYS, os.F_OK):
        raise InputError(
            f"{folder} is neither a hub's folder nor a site's, or belongs to another user. Check the path."
        )
    return _site_status(folder, proxy)


def _hub_status(path: str | os.PathLike[str]) -> HubStatus:
    path = hub_path(path)
    folder = HubFolder.open(path) if (path / FEDERATION).exists() else None
    presence = hub_presence(path)
    unheard = (
        SitePresence(name=site.name, connected=False, since=None, last_heard=None)
        for site in (folder.roster.sites if folder else ())
    )
    return HubStatus(
        address=folder.federation.hub if folder else None,
        running=presence is not None,
        since=presence.started if presence else None,
        sites=presence.sites if presence else tuple(unheard),
        coordinator_since=presence.coordinator_since if presence else None,
        run=_hub_run(folder, presence.progress if presence else None) if folder else None,
        awaited_results=tuple(ResultStore(path).awaited()),
        membership=tuple(overview_of(path, None).notices()),
    )


def _hub_run(folder: HubFolder, progress: RunProgress | None) -> HubRun | None:
    if (found := unfinished_run(folder)) is None:
        return None
    agreement, attendance = found
    terms = agreement.terms
    names = {site: folder.roster.sites[site].name for site in terms.nonces}
    return HubRun(
        run=terms.run,
        job=_job_in_words(terms.job),
        epsilon=terms.epsilon,
        sites=tuple(names.values()),
        started=agreement.started,
        sums=attendance.sums,
        missed_sums={name: attendance.missed[site] for site, name in names.items() if site in attendance.missed},
        progress=progress,
    )


def _site_status(path: str | os.PathLike[str], proxy: str | None) -> SiteStatus:
    folder = SiteFolder.open(path, proxy)
    return SiteStatus(
        name=folder.name,
        address=folder.federation.hub,
        link=read_link(folder.path),
        runs=tuple(map(SiteRun.of, SiteRuns(folder.identity).unsettled())),
        membership=tuple(overview_of(path, proxy).notices()),
    )


def _share_used(tab: SiteFilter) -> float:
    """For display only. The filter counts a series of steps whole at its first, and this counts each as it comes."""
    spent = defaultdict(float, {payers: mu_squared for payers, (mu_squared, _) in tab.spent.items()})
    if tab.series is not None:
        cost, payers = tab.series
        spent[payers] -= cost.mu_squared * tab.steps_left / cost.steps
    return (spent["all"] + max(spent["training"], spent["held out"])) / tab.terms.mu_squared


def _job_in_words(job: Job | None) -> str | None:
    return None if job is None else job.in_words()


def _row(site: SitePresence) -> tuple[str, ...]:
    return site.name, "connected" if site.connected else "not connected", site.since or "", site.last_heard or "never"


def _awaited_in_words(result: AwaitedResult) -> str:
    what = f"The news that run {result.run} was given up" if result.given_up else f"The result of run {result.run}"
    return f"{what} waits for {', '.join(result.sites)}."


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
