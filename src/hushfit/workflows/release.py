"""What every kind of run has in common: an identity, a label, and the files of its folder."""

import datetime
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.errors import InputError, PolicyError
from hushfit.evidence import accounting, federation_wording, pages
from hushfit.evidence.label import Cost, FederationRecord, Label, PlanRecord, total_epsilon, total_mu_squared
from hushfit.evidence.statement import InternalFacts, commitment_to, digest_of, participant, sign_release
from hushfit.evidence.statement_envelope import sign
from hushfit.io.interrupts import uninterrupted
from hushfit.io.run_folder import LABEL, STATEMENT, WEIGHTS, Destination
from hushfit.io.signing import private_key
from hushfit.io.text import fold_name
from hushfit.ledger import Charge, Request
from hushfit.privacy.gdp import Allowance
from hushfit.privacy.plan import Plan
from hushfit.tables.schema import Schema
from hushfit.workflows.findings import Audit
from hushfit.workflows.internal import RunRecord, audit_files, record_to_json, report_file, signed_digests
from hushfit.workflows.journal import Journal


class Paid(Protocol):
    """What a label needs to know of a charge, made or quoted."""

    @property
    def budget(self) -> str | None: ...
    @property
    def delta(self) -> float: ...
    @property
    def allowance(self) -> Allowance: ...
    @property
    def looks(self) -> int: ...


def new_run_id() -> str:
    """Every run starts here, so a signing key that can't be had stops it before it is charged."""
    private_key()
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%d}-{secrets.token_hex(5)}"


def label_epsilon(request: Request, quote: Paid, reused: Sequence[Cost]) -> float:
    """The ε of the run together with the earlier releases that it builds on. Call it before charging: it may refuse."""
    for cost in reused:
        if fold_name(cost.unit) != fold_name(request.unit):
            raise PolicyError(
                f"Run {cost.run} protected the unit {cost.unit!r}, and this one protects {request.unit!r}, so one "
                "label can't cover both. Don't reuse its schema or weights or, if they come from other people, "
                "say so: remove the schema's `learned_by`, or pass builds_on=[]. Nothing was charged."
            )
    return total_epsilon([cost_of(request, quote), *reused], quote.delta) if reused else float(request.epsilon)


def make_label(
    request: Request,
    charge: Paid,
    reused: Sequence[Cost],
    plan: Plan,
    clip: float,
    federation: FederationRecord | None = None,
    **facts: Any,
) -> Label:
    """`facts` are the label's remaining fields. Each must be public, or noisy and paid for by `charge`."""
    limits = [
        "Facts about groups. The model can show that people like you tend to have some trait, whether or not you "
        "were in the data.",
        "Anything else made from the same data: the internal folder, and work done outside Hushfit.",
        "The weights still deserve access control. The guarantee bounds what they reveal; it doesn't make that nil.",
    ]
    if charge.looks:
        limits.append(
            f"Choices made after the {charge.looks} earlier uncharged look{'s' * (charge.looks > 1)} at this data, "
            "such as which columns or settings to use. They are outside ε."
        )
    if federation is not None:
        limits += federation_wording.limits_of(federation)
        facts["randomness"] = federation_wording.RANDOMNESS
        facts |= {
            "federation": federation,
            "model_type": "Local" if federation_wording.is_local(federation) else "Distributed",
        }
    return Label(
        run=request.run_id,
        hushfit=version("hushfit"),
        epsilon=label_epsilon(request, charge, reused),
        delta=charge.delta,
        mu=math.sqrt(total_mu_squared([cost_of(request, charge), *reused])),
        unit=request.unit,
        budget=str(charge.budget),
        charged_epsilon=request.epsilon,
        charged=cost_of(request, charge),
        reused=tuple(reused),
        earlier_looks=charge.looks,
        plan=PlanRecord(
            sampling_rate=plan.sampling_rate,
            steps=plan.steps,
            noise_multiplier=plan.noise_multiplier,
            divisor=plan.divisor,
            mu_squared=plan.allowance.mu_squared,
            slack=plan.allowance.slack,
            clip=clip,
        ),
        not_covered=tuple(limits),
        privacy_unit_description=(
            "One row, or record. Someone with several is protected less."
            if request.unit == "row"
            else f"All rows with the same “{request.unit}”. Someone with several such IDs is protected less."
        ),
        **facts,
    )


@dataclass
class Draft:
    """A finished run that isn't on disk yet. Only the label, the schema and the weights go into `release/`.

    A federation's coordinator has no `charge`: those are in the sites' ledgers.
    """

    label: Label
    schema: Schema | None
    weights: bytes
    charge: Charge | None
    plan: Plan
    journal: Journal
    warnings: Sequence[str] = ()
    data_digest: str | None = None
    audit: Audit | None = None
    left_out: Sequence[str] = ()

    def unsigned_release(self) -> dict[str, bytes]:
        texts = {LABEL: self.label.to_json(), "README.md": pages.model_card(self.label, self.schema)}
        if self.schema is not None:
            texts["schema.json"] = self.schema.to_json()
        return {WEIGHTS: self.weights, **_encoded(texts)}

    @uninterrupted()
    def publish(self, destination: Destination) -> None:
        points = accounting.accounting_of(self.label, self.plan)
        key, salt, entry_hash = (
            self._signing_key(),
            secrets.token_hex(32),
            self.charge.entry_hash if self.charge else "",
        )
        release = self.unsigned_release()
        release[STATEMENT] = sign_release(release, self.label, commitment_to(entry_hash, salt), key)

        record = RunRecord(self.charge, list(self.warnings), self.data_digest, left_out=tuple(self.left_out))
        internal = {"run.json": record_to_json(record), "accounting.csv": accounting.to_csv(points).encode()}
        internal |= audit_files(self.audit)
        try:
            internal |= report_file(self.label, self.schema, record, points, self.audit)
            internal["run.log"] = self.journal.text().encode()
        except Exception as error:  # Charts are the last thing to need much memory, and the run is paid for.
            self.journal.note(f"The run is saved without its report or its log, after a {type(error).__name__}.")
        facts = InternalFacts(
            participants=(participant(key),),
            release_statement_sha256=digest_of(release[STATEMENT]),
            data_digest=self.data_digest,
            ledger_entry_hash=entry_hash,
            salt=salt,
            audit_failures=self.audit["failures"] if self.audit else (),
        )
        internal[STATEMENT] = sign(signed_digests(internal), facts, key)
        destination.publish(release, internal)

    def _signing_key(self) -> Ed25519PrivateKey:
        try:
            return private_key()
        except InputError as error:  # It was sound before the charge. The run is paid for, and mustn't be lost.
            self.journal.note(f"{error} This run is signed with a one-off key instead, which nobody will trust.")
            return Ed25519PrivateKey.generate()


def cost_of(request: Request, quote: Paid) -> Cost:
    allowance = quote.allowance
    return Cost(
        run=request.run_id,
        unit=request.unit,
        mu_squared=allowance.mu_squared,
        slack=allowance.slack,
        budget=quote.budget,
        cohorts=request.cohorts.cohorts if request.cohorts else None,
    )


def _encoded(texts: Mapping[str, str]) -> dict[str, bytes]:
    return {name: text.encode() for name, text in texts.items()}
