"""What a site has on disk of each run that it agreed to: its privacy filter, and whether its result has come."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from hushfit.federated.protocol.roster import Roster
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.protocol.terms import FederationTerms
from hushfit.federated.transport.deployment import sole_user
from hushfit.ledger import Ledger
from hushfit.ledger.records import Entry
from hushfit.system.files import replace_file
from hushfit.system.home import home, writing_in_home
from hushfit.system.versioned import StoredFile
from hushfit.system.wire import Message, encode, parse


class Participation(Message):
    """Who was in a run, as its result must say. It is kept because the roster may change before the result comes."""

    name: str
    full_noise: bool
    members: bytes
    key_holder: str | None

    @classmethod
    def of(cls, terms: FederationTerms, roster: Roster, number: int, full_noise: bool) -> Self:
        sites = roster.sites
        holder = terms.protection.key_holder
        return cls(
            name=sites[number].name,
            full_noise=full_noise,
            members=members_digest((sites[site].name, sites[site].signing_key) for site in terms.nonces),
            key_holder=None if holder is None else sites[holder].name,
        )


def members_digest(names_and_keys: Iterable[tuple[str, str]]) -> bytes:
    return hashlib.sha256(ascii(sorted(names_and_keys)).encode()).digest()


class RunRecord(Message):
    """One run at one site. `data` is a keyed digest of what it was charged for, and `tab` its privacy filter.

    With `charges_before`, it was written just before the charge, and counts only if the ledger now has more. A finished
    filter answers nothing more. The run then `awaits_result` until that is written, and `release` holds one that came.
    `crashes` counts each start of a service in the run, until that stops in good order. Format 1 has three fields.
    """

    format: Literal[1, 2] = 2
    data: bytes
    tab: SiteFilter
    charges_before: int | None = None
    participation: Participation | None = None
    charged_at: float | None = None
    crashes: int = 0
    awaits_result: bool = False
    release: dict[str, bytes] | None = None

    @property
    def run(self) -> str:
        return self.tab.terms.run

    @property
    def state(self) -> str:
        if not self.tab.finished:
            return "unfinished"
        if not self.awaits_result:
            return "settled"
        return "waiting for its result" if self.release is None else "ended, with its result yet to be written"

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update={"format": 2, **changes})

    def ended(self, *, awaits_result: bool, release: Mapping[str, bytes] | None = None) -> Self:
        tab = self.tab.model_copy(update={"finished": True})
        files = None if release is None else dict(release)
        return self.changed(tab=tab, awaits_result=awaits_result, release=files, crashes=0)


def read_record(path: Path) -> RunRecord:
    return StoredFile(path, "Remove it to give that run up.").read(path, parse, RunRecord)


class SiteRuns:
    """The records of the site with this `identity`, in the home folder. A writer must have `claimed` them."""

    def __init__(self, identity: str) -> None:
        self.site = identity[:16]
        self._folder = home() / "federation"
        self._settled: set[Path] = set()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Self]:
        with writing_in_home(self._folder.name) as folder:
            # A folder that can't be written must show now, and not once a run is paid for.
            replace_file(probe := folder / f"{self.site}.probe", b"")
            probe.unlink(missing_ok=True)
            (lock := folder / f"{self.site}.lock").touch(0o600)
        with sole_user(lock, "This site has already joined or is serving from another process. Stop that one first."):
            yield self

    def unsettled(self) -> list[RunRecord]:
        """The runs that were paid for, and are unfinished or await their result, oldest first."""
        found = []
        for path in sorted({*self._folder.glob(f"*-{self.site}.cbor")} - self._settled):
            if (record := read_record(path)).tab.finished and not record.awaits_result:
                self._settled.add(path)
            elif record.charges_before is None or self.charges_for(record.run) > record.charges_before:
                found.append(record)
        return sorted(found, key=lambda record: record.charged_at or 0)

    def knows(self, run: str) -> bool:
        """Whether this site has paid for a run of this name."""
        return self._path(run).exists() and self.charges_for(run) > 0

    def write(self, record: RunRecord) -> RunRecord:
        self._settled.discard(path := self._path(record.run))
        replace_file(path, encode(record))
        return record

    def settle(self, record: RunRecord) -> None:
        """Ends a run here for good: nothing more is answered in it, and no result is awaited."""
        self.write(record.ended(awaits_result=False))

    def charges(self) -> list[Entry]:
        """This site's charges, once for each budget that paid. Other sites may share the ledger."""
        with Ledger.open() as ledger:
            entries = [entry for budget in ledger.budgets() for entry in ledger.history(budget.name)]
        return [entry for entry in entries if entry.kind == "charge" and entry.details.get("site") == self.site]

    def charges_for(self, run: str) -> int:
        """How often this site was charged under a run's name. The coordinator names the run, and could repeat one."""
        return sum(charge.run_id == run for charge in self.charges())

    def _path(self, run: str) -> Path:
        return self._folder / f"{run}-{self.site}.cbor"
