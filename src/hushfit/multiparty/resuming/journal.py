"""`Journal`: one side's charge and openings, across the attempts at a two-party run."""

import contextlib
import hmac
import json
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

import hushfit
from hushfit.errors import HushfitError, InputError, PolicyError, ProtocolError
from hushfit.ledger import Ledger, journals
from hushfit.multiparty.messages import Paid, swap
from hushfit.multiparty.openings import Make
from hushfit.multiparty.partner import record_meeting
from hushfit.multiparty.resuming.reconnecting import Attempt, Result, until_done
from hushfit.multiparty.resuming.stored import GIVE_UP, Entry, StoredJournal, claimed
from hushfit.net.channel import Channel
from hushfit.runs.receipt import Guarantee, Receipt
from hushfit.runs.revocation import check_not_revoked
from hushfit.runs.spend import Note, Spend
from hushfit.system.signing import PublicKey
from hushfit.system.terminal import say
from hushfit.system.wire import Message

_Mark = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Holding(Message):
    """The `mark` of what a side holds under a name, and whether that is fixed. Two nonces make the next mark."""

    step: Literal["holding"] = "holding"
    name: str
    mark: _Mark | None
    is_fixed: bool
    nonce: _Mark


class Written(Message):
    """Tells the partner that this side's half is on disk."""

    step: Literal["written"] = "written"
    mark: _Mark


class Saved(Message):
    """Tells the partner that this side has its result."""

    step: Literal["saved"] = "saved"


class Journal:
    """One side's part in a run that may take several attempts, in one process or in several. It is an `Openings`.

    `guarantee` is the quote, or the terms of the first charge. `is_confirmed` says that both sides have their results.

    Privacy claim: all attempts together show the partner no more than one would. The run is charged once. `keep` and
    `settle` return only after the ledger has fixed the value's mark, and never return another value under that name,
    whatever the partner claims and whichever copy of the journal is read. That assumes that the ledger isn't rewound.
    """

    def __init__(self, spend: Spend, path: Path, options: Mapping[str, Any], contents: bytes) -> None:
        self._spend = spend
        self._path = path
        self._options = {name: json.dumps(value, sort_keys=True, default=str) for name, value in options.items()}
        self._contents = contents
        self._stored: StoredJournal | None = None
        self._channel: Channel | None = None
        self._replaced: StoredJournal | None = None
        self._has_result_in_hand = False
        self.is_confirmed = False
        if path.exists():
            self._take_up(StoredJournal.read(path))
        if spend.receipt is None:
            self._quote = spend.quote()[0]
            spend.require_approval()  # Later on, the partner would already have paid.

    @classmethod
    @contextlib.contextmanager
    def open(
        cls,
        spend: Spend,
        place: str,
        partner_key: PublicKey,
        options: Mapping[str, Any],
        contents: bytes,
        abandon: bool = False,
    ) -> Iterator[Self]:
        """Takes up the unfinished run that `place` names, or prepares a new one. Call it before the partner is met.

        `options`, by the names that the user knows, and the `contents` of the rows must be those that it began with.
        """
        with claimed(spend.request.action, place) as path:
            if abandon:
                cls.abandon(path)
            fixed = {"--peer-key": partner_key.hex, "the release of Hushfit": hushfit.__version__}
            yield cls(spend, path, {**options, **fixed}, contents)

    @staticmethod
    def abandon(path: Path) -> None:
        if path.exists():
            with contextlib.suppress(InputError):  # A damaged journal can be given up too.
                _end_in_ledger(StoredJournal.read(path))
            path.unlink()
            say("Gave up the unfinished run. What was charged for it stays spent.")

    @property
    def guarantee(self) -> Guarantee:
        return self._spend.receipt.guarantee if self._spend.receipt else self._quote

    @property
    def has_paid(self) -> bool:
        return self._spend.receipt is not None

    def run(
        self,
        partner: Mapping[str, Any],
        attempt: Attempt[Result],
        saved: Result | None = None,
        *,
        discloses: bool = True,
    ) -> Result:
        """Makes attempts until both sides have their results, and then removes the journal.

        `attempt` saves its result and returns it. `saved` is one that an earlier process saved. A side that has its
        result still replays the run for a partner that lacks its own, but returns it even if that fails.
        With `discloses`, the partner learns something exact before the charge, so a break by then is logged as a look.
        """
        results = [] if saved is None else [saved]
        self._has_result_in_hand = bool(results)
        had_result = self._stored is not None and self._stored.has_result

        def confirmed(channel: Channel, is_first: bool) -> None:
            results.append(attempt(channel, is_first))
            self._has_result_in_hand = True
            self._write(has_result=True)
            swap(channel, Saved())

        try:
            until_done(partner, confirmed, lambda: self._stored is not None)
        except BaseException as error:
            if not (results and isinstance(error, HushfitError)):
                if not had_result:
                    self._account_for_a_break(discloses)
                raise
            say(
                f"{error}\nThis side has its result, but the partner didn't confirm that it has its own. If it hasn't, "
                f"both repeat their commands, at no cost. If it has, you may delete {self._path.parent}."
            )
        else:
            self.is_confirmed = True
            self.end()
        return results[-1]

    def begin(self, channel: Channel, run: str, make: Make = bytes) -> bytes:
        """Starts an attempt. What `make` finds out before the charge, such as who is shared, is found out only once."""
        stored = self._stored
        is_held, mark, is_fixed_there = self._compare(channel, "run", stored.session if stored else None, self.has_paid)
        if not is_held and stored is not None and stored.has_result and not self._has_result_in_hand:
            self.end()
            raise PolicyError(
                f"Run {stored.run} gave this side its result, and the partner is done with it, so it has now ended. "
                "Nothing more was charged. If both sides repeat their commands, they start and pay for a new run."
            )
        if not is_held and self.has_paid:
            raise PolicyError(
                f"Run {self.guarantee.run} is unfinished here, but the partner isn't resuming it. The partner must "
                f"repeat its first command, with the same home folder. Or {GIVE_UP}."
            )
        if not is_held and is_fixed_there:
            raise PolicyError(
                "The partner is resuming a run that it has paid for, and this side isn't. Repeat this side's first "
                "command, with the same home folder, or ask the partner what its message says. Nothing was charged."
            )
        if not is_held and self._channel is not None:
            # Or a partner could match new guesses each time that it cut the link.
            self.end()
            raise PolicyError("The partner came back without this run. Start it again. Nothing was charged.")
        self._channel = channel
        if stored is None or not is_held:
            key = secrets.token_bytes(32)
            self._spend.rename(run)
            stored = StoredJournal(
                id=_new_mark(),
                key=key,
                run=run,
                session=mark,
                options={name: _digest(key, value.encode()) for name, value in self._options.items()},
                contents=_digest(key, self._contents),
                erasures=tuple(self._spend.rows.erasures_seen),
                meeting=make(),
            )
            if self._replaced is not None:
                _end_in_ledger(self._replaced)
            self._stored = stored.write(self._path)
            self._confirm(mark)
        return stored.meeting

    def pay(self, note: Note = say) -> Receipt:
        """Charges this side unless it has paid, and returns once the partner has paid too."""
        stored, channel = self._begun()
        paid = self._spend.commit(note, journal=stored.id)
        assert paid.charge is not None
        if not stored.has_paid:
            self._write(has_paid=True)
        swap(channel, Paid())
        # A new filter, since an attempt hands out the same parts as the last one.
        return Receipt.of(paid.guarantee, paid.charge)

    def keep(self, name: str, make: Make) -> bytes:
        entry, _ = self._held(name)
        if entry is None:
            try:
                content = make()
            except InputError:
                # The noise may have caused it, and trying until it passes would be a second draw.
                self.end()
                raise
            entry = self._entered(name, _new_mark(), content)
        return self._fixed(name, entry)

    def settle(self, name: str, make: Make) -> bytes:
        entry, is_fixed = self._held(name)
        is_held, mark, is_fixed_there = self._compare(self._begun()[1], name, entry.mark if entry else None, is_fixed)
        if entry is None or not is_held:
            if is_fixed or is_fixed_there:
                raise PolicyError(
                    f"{'The partner' if is_fixed else 'This side'} lacks a part of the run that may have been opened, "
                    f"and its noise can't be drawn twice. It must use its latest journal. Or {GIVE_UP}."
                )
            entry = self._entered(name, mark, make())
            self._confirm(mark)
        return self._fixed(name, entry)

    def pin(self, name: str, content: bytes) -> None:
        if not self._fix(f"pinned {name}", _digest(self._begun()[0].key, content)):
            raise ProtocolError(
                f"The run's {name} can't be matched with its earlier attempt, so it stops. Check that both sides run "
                f"what they began with, and only once. Or {GIVE_UP}."
            )

    def end(self) -> None:
        """Ends the run for good, for every copy of the journal."""
        if self._stored is not None:
            _end_in_ledger(self._stored)
            self._path.unlink(missing_ok=True)
            self._stored = None

    def _take_up(self, stored: StoredJournal) -> None:
        record = _record_of(stored)
        if record is not None and record.has_ended:
            self._path.unlink()
            raise PolicyError(
                f"Run {stored.run} has already ended, so its journal was left over or copied, and is now removed. "
                "Repeating this command starts a new run, which is charged anew."
            )
        if record is None and stored.has_paid:
            raise PolicyError(
                f"This ledger didn't charge run {stored.run}, or has wiped it. Resume with the HUSHFIT_LEDGER that it "
                f"began with, or {GIVE_UP}."
            )
        try:
            self._check_unchanged(stored)
        except PolicyError:
            if not stored.has_result:
                raise
            # This is a new run. The old journal stays until the partner has shown that it isn't resuming that one.
            self._replaced = stored
            return
        self._spend.rename(stored.run)
        if record is not None:
            check_not_revoked(stored.run)
            self._spend.resume(record.charge)
        self._stored = stored
        say(f"Resuming run {stored.run}{', on its first charge' if record else ''}.")

    def _check_unchanged(self, stored: StoredJournal) -> None:
        options = {name: _digest(stored.key, value.encode()) for name, value in self._options.items()}
        if changed := [name for name, digest in options.items() if stored.options.get(name) != digest]:
            raise PolicyError(
                f"Run {stored.run} is unfinished, and began with another value of {changed[0]}. Repeat its first "
                f"command to resume it, or {GIVE_UP}."
            )
        if stored.contents == _digest(stored.key, self._contents):
            return
        if self._spend.rows.erasures_seen - set(stored.erasures):
            raise PolicyError(
                f"Run {stored.run} is unfinished, and its rows have changed since people were erased. A run that has "
                f"read an erased person can't go on, so {GIVE_UP}."
            )
        raise PolicyError(
            f"Run {stored.run} is unfinished, and began with other rows. Give the table as it was then, or {GIVE_UP}."
        )

    def _begun(self) -> tuple[StoredJournal, Channel]:
        assert self._stored is not None and self._channel is not None
        return self._stored, self._channel

    def _write(self, **changes: Any) -> None:
        self._stored = self._begun()[0].model_copy(update=changes).write(self._path)

    @staticmethod
    def _compare(channel: Channel, name: str, mark: str | None, is_fixed: bool) -> tuple[bool, str, bool]:
        """Whether both hold the same, the mark for a new value, and whether the partner's is fixed."""
        own = Holding(name=name, mark=mark, is_fixed=is_fixed, nonce=_new_mark())
        theirs = swap(channel, own)
        if theirs.name != name:
            raise ProtocolError("The partner is at another step. Check that both run the same command.")
        # Each nonce goes through the hash, so that the partner can't bring an earlier mark back.
        new = _digest(b"mark", "".join(sorted([own.nonce, theirs.nonce])).encode())
        return mark is not None and mark == theirs.mark, new, theirs.is_fixed

    def _confirm(self, mark: str) -> None:
        if swap(self._begun()[1], Written(mark=mark)).mark != mark:
            raise ProtocolError("The partner is at another step. Check that both run the same command.")

    def _held(self, name: str) -> tuple[Entry | None, bool]:
        """This side's entry, and whether the ledger has fixed it."""
        stored = self._begun()[0]
        entry = stored.entries.get(name)
        record = _record_of(stored)
        if record is None or record.has_ended:
            raise _overtaken(stored)
        if name in record.marks and (entry is None or entry.mark != record.marks[name]):
            raise _overtaken(stored)
        return entry, name in record.marks

    def _entered(self, name: str, mark: str, content: bytes) -> Entry:
        entry = Entry(mark=mark, content=content)
        self._write(entries=self._begun()[0].entries | {name: entry})
        return entry

    def _fixed(self, name: str, entry: Entry) -> bytes:
        if not self._fix(name, entry.mark):
            raise _overtaken(self._begun()[0])
        return entry.content

    def _fix(self, name: str, mark: str) -> bool:
        stored = self._begun()[0]
        with Ledger.open() as ledger, ledger.transaction(write=True) as connection:
            return journals.fix(connection, stored.run, stored.id, name, mark)

    def _account_for_a_break(self, discloses: bool) -> None:
        again = "To resume it, both sides repeat their commands, without --abandon."
        if self.has_paid:
            paid = self.guarantee
            say(
                f"The run broke off after the charge: ε = {paid.charged_epsilon:g} stays spent from the budget "
                f"{paid.budget!r}, as run {paid.run}.{f' {again} That costs nothing more.' if self._stored else ''}"
            )
            return
        if discloses and self._channel is not None:
            record_meeting(self._spend.rows, self._channel, self._spend.request.action, is_past=True)
            say("The run broke off before the charge. It is logged as a look, since IDs may have been matched.")
        if self._stored is not None:
            say(f"The partner may already have paid. {again}")


def _new_mark() -> str:
    return secrets.token_hex(16)


def _digest(key: bytes, content: bytes) -> str:
    return hmac.digest(key, content, "sha256")[:16].hex()


def _record_of(stored: StoredJournal) -> journals.JournalRecord | None:
    with Ledger.open() as ledger, ledger.transaction(write=False) as connection:
        return journals.read(connection, stored.run, stored.id)


def _end_in_ledger(stored: StoredJournal) -> None:
    with Ledger.open() as ledger, ledger.transaction(write=True) as connection:
        journals.end(connection, stored.run, stored.id)


def _overtaken(stored: StoredJournal) -> PolicyError:
    return PolicyError(
        f"By the ledger, run {stored.run} has gone further than this journal, which must be a copy. Its noise can't be "
        f"drawn twice. Resume with the latest journal, or {GIVE_UP}."
    )
