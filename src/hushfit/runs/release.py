"""What every kind of run has in common: a label, and the files of its folder."""

import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from importlib.metadata import version
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.errors import InputError
from hushfit.ledger import Charge
from hushfit.privacy.plan import DpSgdPlan
from hushfit.runs import accounting
from hushfit.runs.findings import Audit
from hushfit.runs.folder import Destination
from hushfit.runs.internal import RunRecord, audit_files, record_to_json, report_file, signed_digests
from hushfit.runs.label import FederationRecord, Label, PlanRecord, total_mu_squared
from hushfit.runs.log import RunLog
from hushfit.runs.receipt import Receipt
from hushfit.runs.report import pages, trust_wording
from hushfit.runs.statement.facts import InternalFacts, commitment_to, digest_of, participant, sign, sign_release
from hushfit.runs.torch_files.manifest import MANIFEST
from hushfit.runs.torch_files.provenance import with_runs
from hushfit.system.interrupts import uninterrupted
from hushfit.system.plurals import plural
from hushfit.system.run_layout import LABEL, STATEMENT, WEIGHTS
from hushfit.system.signing import private_key
from hushfit.table_model.schema import Schema


def make_label(
    receipt: Receipt, plan: DpSgdPlan, clip: float, federation: FederationRecord | None = None, **facts: Any
) -> Label:
    """A run's label, from its receipt and its plan.

    `facts` are the remaining fields. Each must be public, or noisy and paid for by the receipt.
    """
    receipt.check_releases()
    claim = receipt.guarantee
    limits = [
        "Facts about groups. The model can show that people like you tend to have some trait, whether or not you "
        "were in the data.",
        "Anything else made from the same data: the internal folder, and work done outside Hushfit.",
        "The weights still deserve access control. The guarantee bounds what they reveal; it doesn't make that nil.",
    ]
    if claim.looks:
        limits.append(
            f"Choices made after the {claim.looks} earlier uncharged {plural('look', claim.looks)} at this data, "
            "such as which columns or settings to use. They are outside ε."
        )
    if federation is not None:
        limits += trust_wording.federation_limits(federation)
        facts["randomness"] = trust_wording.FEDERATED_RANDOMNESS
        facts |= {
            "federation": federation,
            "model_type": "Local" if trust_wording.is_local(federation) else "Distributed",
        }
    record = PlanRecord(
        sampling_rate=plan.sampling_rate,
        steps=plan.steps,
        noise_multiplier=plan.noise_multiplier,
        divisor=plan.divisor,
        mu_squared=plan.cost.mu_squared,
        slack=plan.cost.slack,
        clip=clip,
        strategy=plan.strategy,
    )
    facts.setdefault("format", record.least_format)
    return Label(
        run=claim.run,
        hushfit=version("hushfit"),
        epsilon=claim.epsilon,
        delta=claim.delta,
        mu=math.sqrt(total_mu_squared([claim.cost, *claim.reused])),
        unit=claim.unit,
        budget=str(claim.budget),
        charged_epsilon=claim.charged_epsilon,
        charged=claim.cost,
        reused=claim.reused,
        reuse_decisions=claim.decisions if claim.reused else (),
        earlier_looks=claim.looks,
        plan=record,
        not_covered=tuple(limits),
        privacy_unit_description=(
            "One row, or record. Someone with several is protected less."
            if claim.unit == "row"
            else f"All rows with the same “{claim.unit}”. Someone with several such IDs is protected less."
        ),
        **facts,
    )


@dataclass
class UnsavedRun:
    """A finished run that isn't on disk yet. Only the label, the schema, the weights and `evidence` are released.

    `weights` is a table model's one file, or a PyTorch model's files by name. `evidence` is public, for `verify`.
    """

    label: Label
    schema: Schema | None
    weights: bytes | Mapping[str, bytes]
    receipt: InitVar[Receipt]
    plan: DpSgdPlan
    log: RunLog
    warnings: Sequence[str] = ()
    data_digest: str | None = None
    audit: Audit | None = None
    left_out: Sequence[str] = ()
    evidence: Mapping[str, bytes] = field(default_factory=dict)
    charge: Charge | None = field(init=False)

    def __post_init__(self, receipt: Receipt) -> None:
        receipt.check_releases()
        self.charge = receipt.charge
        if MANIFEST in self.model_files:  # A Hushfit that doesn't know it would load the weights wrongly.
            self.label = self.label.model_copy(update={"format": max(self.label.format, 3)})

    @property
    def model_files(self) -> dict[str, bytes]:
        return {WEIGHTS: self.weights} if isinstance(self.weights, bytes) else dict(self.weights)

    def unsigned_release(self) -> dict[str, bytes]:
        texts = {LABEL: self.label.to_json(), "README.md": pages.model_card(self.label, self.schema, self.model_files)}
        if self.schema is not None:
            texts["schema.json"] = self.schema.to_json()
        return with_runs(self.model_files, self.label) | _encoded(texts) | dict(self.evidence)

    @uninterrupted()
    def publish(self, destination: Destination) -> None:
        """Signs the run and writes both of its folders."""
        points = accounting.accounting_of(self.label, self.plan)
        key = self._signing_key()
        salt = secrets.token_hex(32)
        entry_hash = self.charge.entry_hash if self.charge else ""
        release = self.unsigned_release()
        release[STATEMENT] = sign_release(release, self.label, commitment_to(entry_hash, salt), key)

        record = RunRecord(self.charge, list(self.warnings), self.data_digest, left_out=tuple(self.left_out))
        internal = {"run.json": record_to_json(record), "accounting.csv": accounting.to_csv(points).encode()}
        internal |= audit_files(self.audit)
        try:
            internal |= report_file(self.label, self.schema, record, points, self.audit)
            internal["run.log"] = self.log.text().encode()
        except Exception as error:  # Charts are the last thing to need much memory, and the run is paid for.
            self.log.note(f"The run is saved without its report or its log, after a {type(error).__name__}.")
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
            self.log.note(f"{error} This run is signed with a one-off key instead, which nobody will trust.")
            return Ed25519PrivateKey.generate()


def _encoded(texts: Mapping[str, str]) -> dict[str, bytes]:
    return {name: text.encode() for name, text in texts.items()}
