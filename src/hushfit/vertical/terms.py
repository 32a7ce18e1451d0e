"""What two parties settle before any ID is compared."""

import math
from typing import Annotated, Literal

from pydantic import Field

from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.io.text import fold_name
from hushfit.multiparty.messages import swap
from hushfit.multiparty.psi import IdRules
from hushfit.net.channel import Channel
from hushfit.privacy.gdp import PrivacyCost
from hushfit.runs.receipt import Guarantee
from hushfit.system.signing import PublicKey
from hushfit.system.wire import Message
from hushfit.vertical.job import VerticalJob

LEAST_PEOPLE = 200
MOST_PEOPLE = 1_000_000
MOST_CELLS = 5_000_000
_AGREED = {"epsilon": "--epsilon", "delta": "δ", "keep_shared": "--keep-shared", "rules": "the rules for IDs"}


class VerticalOffer(Message):
    """What a party proposes: its options, its column names and its ledger's quote. None of it depends on a cell.

    `dealer` is the dealer's public key, if there is one.
    """

    protocol: Literal["hushfit vertical train 5"] = "hushfit vertical train 5"
    run: Annotated[str, Field(pattern=r"^[0-9]{8}-[0-9a-f]{10}$")]
    epsilon: float
    delta: float
    mu_squared: Annotated[float, Field(gt=0)]
    slack: Annotated[float, Field(gt=1e-30, lt=1)]
    looks: Annotated[int, Field(ge=0)]
    ignores_consent: bool
    keep_shared: bool
    dealer: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    rules: IdRules
    is_lead: bool
    columns: Annotated[tuple[str, ...], Field(min_length=1)]

    @classmethod
    def of(cls, job: VerticalJob, quote: Guarantee, dealer: PublicKey | None = None) -> "VerticalOffer":
        return cls(
            run=quote.run,
            epsilon=job.options.epsilon,
            delta=quote.delta,
            mu_squared=quote.allowance.mu_squared,
            slack=quote.allowance.slack,
            looks=quote.looks,
            ignores_consent=job.options.ignore_consent,
            keep_shared=job.options.keep_shared,
            dealer=dealer.hex if dealer else None,
            rules=job.options.rules,
            is_lead=job.is_lead,
            columns=tuple(column.name for column in job.declared.columns),
        )


class VerticalTerms(Message):
    """Both parties' offers, once they agree."""

    lead: VerticalOffer
    other: VerticalOffer

    @property
    def allowance(self) -> PrivacyCost:
        """What the run may spend, which is within what either ledger charges."""
        return PrivacyCost(min(self.lead.mu_squared, self.other.mu_squared), min(self.lead.slack, self.other.slack))

    def check_people(self, count: int) -> None:
        """Refuses too few or too many shared people.

        Both parties know `count`, so this refusal tells neither anything.
        """
        columns = len(self.lead.columns) + len(self.other.columns)
        if count > MOST_PEOPLE or count * columns > MOST_CELLS:
            raise InputError(
                f"Vertical training takes {MOST_PEOPLE:,} shared people and {MOST_CELLS:,} of their cells. Use fewer "
                "people, or --drop columns. Nothing was charged."
            )
        if count < LEAST_PEOPLE or count * self.allowance.mu < 2 * (40 + 16 * math.sqrt(columns)):
            raise InputError(
                "The two tables share too few people to learn anything at this ε. Check --id and the rules for IDs, "
                "or raise --epsilon. Nothing was charged, but each side has learned which IDs they share."
            )


def agree(channel: Channel, own: VerticalOffer) -> VerticalTerms:
    theirs = swap(channel, own)
    if own.is_lead == theirs.is_lead:
        raise InputError("Exactly one side gives --target: the one that holds it. Nothing was charged.")
    if (own.dealer is None) != (theirs.dealer is None):
        raise PolicyError(
            f"Only {'this side' if own.dealer else 'the partner'} gives --dealer. Both leave it out, or both give the "
            "same one. Nothing was charged."
        )
    if own.dealer != theirs.dealer:
        raise PolicyError("The two sides name different dealers. Give both the same --dealer-key. Nothing was charged.")
    for field, name in _AGREED.items():
        if getattr(own, field) != getattr(theirs, field):
            raise PolicyError(
                f"The two sides differ on {name}. Here: {getattr(own, field)}. There: {getattr(theirs, field)}. "
                "Agree on it and start again. Nothing was charged."
            )
    if not math.isclose(own.mu_squared, theirs.mu_squared):
        raise ProtocolError("The partner's μ² isn't that of the agreed ε. Check that both run the same Hushfit.")
    taken = set(map(fold_name, theirs.columns))
    if both := [name for name in own.columns if fold_name(name) in taken]:
        raise InputError(f"Both sides have a column {both[0]!r}. One must --drop or rename it. Nothing was charged.")
    return VerticalTerms(lead=own, other=theirs) if own.is_lead else VerticalTerms(lead=theirs, other=own)
