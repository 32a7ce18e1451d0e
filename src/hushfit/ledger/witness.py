"""What a home has seen of a ledger. It is kept beside the keys, since an emptied ledger looks like a new one."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import sqlalchemy as sa

from hushfit.errors import InputError
from hushfit.ledger.log import store
from hushfit.ledger.log.chain import EVENT
from hushfit.ledger.schema import budgets, entries, sketches, ties
from hushfit.system.files import replace_file
from hushfit.system.home import witness_file, writing_in_home
from hushfit.system.versioned import refuse_newer

FORMAT = 1
_ERASURES = sa.table("erasure_requests")
_COUNTED = {"erasure requests": _ERASURES, "sketches": sketches, "ties of sketches to budgets": ties}


@dataclass(frozen=True)
class Witness:
    """A summary of the ledger as this home last saw it.

    `heads` has the hash of each budget's last sound entry, and `counts` the rows that no hash covers. It may lag behind
    the ledger but is never ahead, since it is written only after a commit.
    """

    last_entry: int = 0
    heads: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTED, 0))
    started_afresh: str | None = None

    @classmethod
    def read(cls, address: str) -> Self | None:
        """The witness for this address, or None if there is none. Raises `ValueError` if its file is damaged."""
        path = witness_file(address)
        try:
            content = json.loads(path.read_bytes())
            refuse_newer(path, content["format"], FORMAT)
            return cls(
                int(content["last_entry"]),
                {str(int(budget)): str(head) for budget, head in content["heads"].items()},
                {what: int(content["counts"][what]) for what in _COUNTED},
                content["started_afresh"],
            )
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"Can't read {path}: {error.strerror}. Check its rights and the disk.") from None
        except (TypeError, LookupError, AttributeError) as error:
            raise ValueError from error

    def write(self, address: str) -> None:
        path = witness_file(address)
        with writing_in_home(path.parent.name):
            replace_file(path, json.dumps({"format": FORMAT, **asdict(self)}).encode())

    def updated(self, connection: sa.Connection) -> Self:
        """The witness of the ledger as it is now.

        An entry that breaks the rules isn't noted, or an administrator could never remove it.
        """
        latest = sa.select(entries.c.budget_id, sa.func.max(entries.c.id).label("id")).group_by(entries.c.budget_id)
        last_of = {row.budget_id: row.id for row in connection.execute(latest.where(entries.c.id > self.last_entry))}
        sound = [account for account in store.accounts(connection, last_of) if not account.fault]
        return replace(
            self,
            last_entry=max((last_of[account.id] for account in sound), default=self.last_entry),
            heads=self.heads | {str(account.id): account.head for account in sound},
            counts=_counts(connection),
        )

    def missing_from(self, connection: sa.Connection) -> str | None:
        """What the ledger has lost since, in words."""
        held = sa.select(entries.c.hash).join(budgets).where(entries.c.hash.in_(self.heads.values()))
        if set(self.heads.values()) - set(connection.scalars(held)):
            return "lacks entries that it held before, so it was emptied, or is an older copy or another ledger"
        is_wiped = _has_event(connection, "wipe", entries.c.id > self.last_entry)
        for what, count in _counts(connection).items():
            if count < self.counts[what] and (_COUNTED[what] is _ERASURES or not is_wiped):
                return f"has lost some of its {what}"
        return None


def emptied_table(connection: sa.Connection) -> str | None:
    """What an unwitnessed ledger has lost, in words, going by what its other tables say it must hold."""
    counts = _counts(connection)
    if _has_event(connection, "erase", entries.c.details.contains("request")) and not counts["erasure requests"]:
        return "has lost its erasure requests"
    if bool(counts["sketches"]) != bool(counts["ties of sketches to budgets"]):
        return "has lost its sketches, or their ties to budgets"
    return None


def _counts(connection: sa.Connection) -> dict[str, int]:
    count = sa.select(sa.func.count())
    return {what: connection.execute(count.select_from(table)).scalar_one() for what, table in _COUNTED.items()}


def _has_event(connection: sa.Connection, action: str, condition: sa.ColumnElement[bool]) -> bool:
    found = sa.exists().where(condition, entries.c.kind == EVENT, entries.c.action == action)
    return bool(connection.scalar(sa.select(found)))
