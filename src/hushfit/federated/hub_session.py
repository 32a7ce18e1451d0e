"""A run over a real hub: begun, resumed, rehearsed or given up."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence

from hushfit.errors import HushfitError, InputError, PeerError
from hushfit.federated.protocol.checkpoint import Attendance, CoordinatorCheckpoint
from hushfit.federated.protocol.dispatcher import SiteDispatcher, Waits
from hushfit.federated.protocol.link import SiteLink
from hushfit.federated.protocol.messages import SiteHello
from hushfit.federated.protocol.roster import Roster
from hushfit.federated.rehearsal import Rehearsal, rehearse, rehearse_resuming
from hushfit.federated.results.store import ResultStore
from hushfit.federated.session import AggregationOptions, Agreement, HubServices, Session, agreed
from hushfit.federated.transport.deployment import HubFolder
from hushfit.federated.transport.presence import hub_presence
from hushfit.runs.label import Cost
from hushfit.runs.log import RunLog
from hushfit.runs.revocation import check_not_revoked
from hushfit.runs.spend import new_run_id
from hushfit.system.terminal import say

_UNFINISHED = "unfinished-run"


@contextlib.contextmanager
def hub_session(
    hub: str | os.PathLike[str],
    hello: SiteHello,
    aggregation: AggregationOptions,
    settings: object,
    reused: Sequence[Cost],
    waits: Waits,
    abandon: bool,
    log: RunLog,
    check_unfinished: Callable[[Agreement], None] = lambda _: None,
) -> Iterator[Session]:
    """A new run over the hub, or the unfinished one, if `settings` and the rest are what that began with.

    It is refused if this machine's ledger, or a site's, has revoked one of the `reused` runs.
    """
    from hushfit.federated.transport.flower import FlowerLink

    folder = HubFolder.open(hub)
    digests, builds_on = _checked(folder.roster, hello, aggregation, settings, reused)
    with FlowerLink(folder) as link:
        log.on_progress = link.report
        if abandon:
            _give_up(folder, link, log)
        earlier = _to_resume(folder, digests, check_unfinished)
        if earlier is None:
            # A crash may have left some of a finished run's sums, which would pass for this one's.
            shutil.rmtree(folder.path / _UNFINISHED, ignore_errors=True)
        checkpoint = CoordinatorCheckpoint(folder.path / _UNFINISHED)
        dispatcher = SiteDispatcher(
            link, folder.roster, earlier.terms.run if earlier else new_run_id(), waits, log.note
        )
        if hello.job is not None:
            log.note(hello.job.in_words())
        if earlier is None:
            log.note(f"Asking {len(aggregation.members(folder.roster))} sites to take part.")
            session = agreed(dispatcher, hello, aggregation, digests[0], builds_on, checkpoint, hub=_services(folder))
        else:
            log.note(f"Resuming run {earlier.terms.run}. The sites aren't charged again.")
            session = Session(dispatcher, earlier, checkpoint, hub=_services(folder))
        without = " without --abandon" if abandon else ""
        resume = f"Repeat this command{without} to resume the run, which costs nothing more."
        other = (
            "Leave out --abandon to go on." if abandon else "To start another run instead of this one, add --abandon."
        )
        try:
            yield session
        except KeyboardInterrupt:
            if session.is_started:
                say(f"Stopped. {resume}")
            raise
        except PeerError as error:
            raise PeerError(f"{error} {resume}") from None
        except HushfitError as error:
            if (session.is_started or earlier is not None) and "--abandon" not in error.as_written:
                raise type(error)(f"{error} {other}") from None
            raise


def hub_rehearsal(
    hub: str | os.PathLike[str],
    hello: SiteHello,
    aggregation: AggregationOptions,
    settings: object,
    reused: Sequence[Cost],
    waits: Waits,
    check_unfinished: Callable[[Agreement], None] = lambda _: None,
) -> Rehearsal:
    """How a `hub_session` with the same arguments would begin. Nothing is charged or written."""
    from hushfit.federated.transport.flower import FlowerLink

    folder = HubFolder.open(hub)
    digests, builds_on = _checked(folder.roster, hello, aggregation, settings, reused)
    with FlowerLink(folder) as link:
        earlier = _to_resume(folder, digests, check_unfinished)
        dispatcher = SiteDispatcher(link, folder.roster, earlier.terms.run if earlier else new_run_id(), waits, say)
        if earlier is not None:
            return rehearse_resuming(dispatcher, earlier)
        return rehearse(dispatcher, hello, aggregation, builds_on)


def unfinished_run(folder: HubFolder) -> tuple[Agreement, Attendance] | None:
    """The run that was begun and hasn't ended, whether or not its coordinator is there. Nothing is written."""
    try:
        checkpoint = CoordinatorCheckpoint(folder.path / _UNFINISHED, starts=False)
        if (agreement := _agreement_in(checkpoint, folder.roster)) is None:
            return None
        return agreement, checkpoint.read("attendance", Attendance) or Attendance()
    except InputError:
        if (folder.path / _UNFINISHED).exists():  # Or else the run has just ended.
            raise
        return None


def settings_digest(
    hello: SiteHello, aggregation: AggregationOptions, settings: object, subset: Sequence[int] = ()
) -> bytes:
    """What a resumed run must match.

    It is stored, so the classes are spelled as they were in the first release, and what that lacked adds nothing
    while it is unset.
    """
    greeting = repr(hello).replace("SiteHello(", "Hello(", 1)
    options = repr(aggregation).replace("AggregationOptions(", "Arrangement(", 1)
    job = f" job {hello.job.digest.hex()}" if hello.job else ""
    sites = f" sites {list(subset)}" if subset else ""
    return hashlib.sha256(f"({greeting}, {options}, {settings!r}){job}{sites}".encode()).digest()


def _checked(
    roster: Roster, hello: SiteHello, aggregation: AggregationOptions, settings: object, reused: Sequence[Cost]
) -> tuple[list[bytes], list[str]]:
    """The digests of the settings and the runs that they build on, after the checks that need no site.

    The first digest is the one to store. The first release named no job, so a table's run may have that other one.
    """
    members = aggregation.members(roster)
    aggregation.protection(roster, members)
    for cost in reused:
        check_not_revoked(cost.run)
    subset = members if len(members) < len(roster.sites) else ()
    hellos = [hello, hello.model_copy(update={"job": None})] if hello.job and hello.job.kind == "train" else [hello]
    return [settings_digest(each, aggregation, settings, subset) for each in hellos], [cost.run for cost in reused]


def _services(folder: HubFolder) -> HubServices:
    def connected(site: int) -> bool:
        presence = hub_presence(folder.path)
        name = folder.roster.sites[site].name
        return presence is None or any(each.connected for each in presence.sites if each.name == name)

    store = ResultStore(folder.path)
    return HubServices(connected, lambda terms, release: store.keep(terms, folder.roster, release), store.mark_heard)


def _to_resume(folder: HubFolder, digests: list[bytes], check: Callable[[Agreement], None]) -> Agreement | None:
    earlier = _agreement_in(CoordinatorCheckpoint(folder.path / _UNFINISHED, starts=False), folder.roster)
    if earlier is not None:
        check(earlier)
        if earlier.settings not in digests:
            raise InputError(
                f"Run {earlier.terms.run} is unfinished, and had other options. Repeat its command to resume it, "
                "or add --abandon to give it up and start this one, which charges the sites again."
            )
    return earlier


def _agreement_in(checkpoint: CoordinatorCheckpoint, roster: Roster) -> Agreement | None:
    found: Agreement | None = checkpoint.read("agreement", Agreement)
    if found is not None:
        terms = found.terms
        protection = found.terms.protection
        everyone = set(range(len(roster.sites)))
        fits = protection.size <= len(terms.nonces) and protection.key_holder in (None, *terms.nonces)
        if not (fits and terms.roster == roster.digest and found.offers.keys() == terms.nonces.keys() <= everyone):
            raise checkpoint.damaged("agreement")
    return found


def _give_up(folder: HubFolder, link: SiteLink, log: RunLog) -> None:
    with contextlib.suppress(InputError):  # Damaged notes are given up too, though the sites can't be told.
        checkpoint = CoordinatorCheckpoint(folder.path / _UNFINISHED, starts=False)
        if (earlier := _agreement_in(checkpoint, folder.roster)) is not None:
            dispatcher = SiteDispatcher(link, folder.roster, earlier.terms.run, Waits(5, 5), log.note)
            # Without the old checkpoint, whose other records may be damaged.
            Session(dispatcher, earlier, CoordinatorCheckpoint(), hub=_services(folder)).finish({})
            log.note(
                f"Gave up run {earlier.terms.run}, whose charge stays spent. A site that had joined for that run "
                "alone must join again."
            )
    shutil.rmtree(folder.path / _UNFINISHED, ignore_errors=True)
