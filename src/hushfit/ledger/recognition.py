"""Tying sketches of tables to budgets, and finding the budgets that a table's people already have."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import sqlalchemy as sa

from hushfit.ledger.accounts import Account
from hushfit.ledger.damage import refusing_damaged
from hushfit.ledger.schema import entries, sketches, ties
from hushfit.ledger.sketch import Overlap, Sketch

if TYPE_CHECKING:
    from hushfit.ledger.fingerprints import Fingerprint
    from hushfit.ledger.grouping import Grouping

MASKING = "mask"  # The action of the look that a masking records.
GROUPING = "grouping "  # Starts the key ID of a stored `Grouping`, which recognises nobody.


class Tie(IntEnum):
    """How a table came to a budget. The numbers are stored."""

    LOOKED_AT = 1
    CHARGED_JOINTLY = 2
    CHARGED = 3


@dataclass(frozen=True)
class Recognition:
    """The budgets that have paid for some of these people, and those that have only looked at some."""

    charged: frozenset[int] = frozenset()
    looked_at: frozenset[int] = frozenset()
    has_foreign_sketches: bool = False


@refusing_damaged("A sketch")
def uncompared(connection: sa.Connection, fingerprint: "Fingerprint") -> list[Sketch]:
    """Stored sketches that `fingerprint` hasn't met yet."""
    digests = connection.scalars(sa.select(sketches.c.digest).where(sketches.c.key_id == fingerprint.key_id)).all()
    content = sa.select(sketches.c.content)
    return [
        Sketch.from_bytes(connection.execute(content.where(sketches.c.digest == digest)).scalar_one(), digest)
        for digest in digests
        if digest not in fingerprint.overlaps
    ]


def recognise(connection: sa.Connection, fingerprint: "Fingerprint", *, by_serial_ids: bool = True) -> Recognition:
    fingerprint.compare(uncompared(connection, fingerprint))
    found: dict[int, set[int]] = {strength: set() for strength in Tie}
    is_accounted_for = has_foreign_sketches = False
    tied = sa.select(ties, sketches.c.key_id).join_from(ties, sketches)
    for tie in connection.execute(tied.where(~sketches.c.key_id.startswith(GROUPING))):
        if tie.key_id != fingerprint.key_id:
            has_foreign_sketches = True
        elif (overlap := fingerprint.overlaps[tie.digest]) and (by_serial_ids or tie.digest not in fingerprint.serial):
            with refusing_damaged("A table's tie to its budget"):
                found[tie.strength].add(tie.budget_id)
            is_accounted_for |= tie.strength == Tie.CHARGED and overlap == Overlap.WHOLE
    # After a run on A and B together, A alone needn't pay B. People whom only the joint table held pay both.
    charged = found[Tie.CHARGED] | (set() if is_accounted_for else found[Tie.CHARGED_JOINTLY])
    return Recognition(frozenset(charged), frozenset(found[Tie.LOOKED_AT]), has_foreign_sketches)


def carry_masked_copies(connection: sa.Connection, looked_at: Collection[int], payers: Sequence[Account]) -> None:
    """A masked copy can't be recognised from its source, so the first charge on either takes the other along."""
    masked = sa.select(entries.c.budget_id).where(entries.c.budget_id.in_(looked_at), entries.c.action == MASKING)
    waiting = sa.select(ties.c.digest).where(ties.c.budget_id.in_(masked), ties.c.strength == Tie.LOOKED_AT.value)
    for digest in set(connection.scalars(waiting)):
        _tie(connection, digest, payers, Tie.CHARGED_JOINTLY)


def remember(connection: sa.Connection, fingerprint: "Fingerprint", payers: Sequence[Account], tie: Tie) -> None:
    """Ties a table to budgets."""
    for sketch in fingerprint.sketches:
        keep(connection, sketch, fingerprint.key_id, payers, tie)


def keep(
    connection: sa.Connection, sketch: "Sketch | Grouping", key_id: str, payers: Sequence[Account], tie: Tie
) -> None:
    """A sketch is stored once, and a tie only ever grows stronger."""
    digest = sketch.digest
    if connection.scalar(sa.select(sketches.c.digest).where(sketches.c.digest == digest)) is None:
        connection.execute(sketches.insert().values(digest=digest, key_id=key_id, content=sketch.to_bytes()))
    _tie(connection, digest, payers, tie)


@refusing_damaged("A table's tie to its budget")
def _tie(connection: sa.Connection, digest: str, payers: Sequence[Account], tie: Tie) -> None:
    for payer in payers:
        this_tie = (ties.c.budget_id == payer.id) & (ties.c.digest == digest)
        strength = connection.scalar(sa.select(ties.c.strength).where(this_tie))
        if strength is None:
            connection.execute(ties.insert().values(budget_id=payer.id, digest=digest, strength=tie.value))
        elif strength < tie:
            connection.execute(ties.update().where(this_tie).values(strength=tie.value))
