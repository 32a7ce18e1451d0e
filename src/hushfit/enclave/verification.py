"""Checking what a release says of the enclave that made it."""

import base64
import json
import os
from dataclasses import dataclass, replace
from typing import Any

from hushfit.enclave.attestation.claims import Expected
from hushfit.errors import ProtocolError, VerificationError
from hushfit.runs.statement.files import Release
from hushfit.system.wire import decode


@dataclass(frozen=True)
class VerifiedEnclave:
    """What a release says of the enclave that made it.

    Unless `checked`, all of this is only the signer's claim. A `simulated` enclave gave no protection.
    """

    kind: str
    simulated: bool
    checked: bool
    owners: tuple[str, ...]
    policy_sha256: str
    policy: dict[str, Any]
    policy_checked: bool
    cautions: tuple[str, ...] = ()


def verify_enclave(
    release: Release, expected: Expected | None, agreed: str | os.PathLike[str] | None = None
) -> VerifiedEnclave | None:
    facts = release.facts.enclave
    record = release.label.enclave
    if facts is None and record is None and expected is None and agreed is None:
        return None
    if facts is None or record is None:
        raise VerificationError("The run holds no evidence that an enclave made it.")
    # Other runs needn't wait for these to load.
    from hushfit.enclave.protocol.client import check_proof
    from hushfit.enclave.protocol.identity import Proof, policy_digest

    try:
        proof: Proof = decode(base64.b64decode(facts.proof, validate=True), Proof)
        policy = dict(json.loads(facts.policy))
        digest = policy_digest(facts.policy)
    except (ProtocolError, ValueError, TypeError, RecursionError):
        raise VerificationError("The run's enclave evidence is damaged. Don't rely on this run.") from None
    kind = proof.evidence.kind
    binding = proof.binding
    if (binding.signing_key.hex(), binding.policy_digest) != (release.facts.signer.public_key, digest):
        raise VerificationError("The run's enclave evidence is for another key or policy. Don't rely on this run.")
    if (record.kind, record.simulated) != (kind, kind == "simulated"):
        raise VerificationError("The label names another kind of enclave than the evidence. Don't rely on this run.")
    cautions: tuple[str, ...] = ()
    if expected is not None:
        attested = check_proof(proof, facts.policy, expected)
        if not record.simulated:
            # The evidence is bound to the run's key, so it needs no nonce.
            cautions = tuple(attested.cautions(replace(expected, report_data=binding.report_data)))
    if agreed is not None:
        from hushfit.enclave.jobs.policies import read_policy

        if policy_digest(read_policy(agreed).text()) != digest:
            raise VerificationError(f"The run was made under another policy than {agreed}. Don't rely on this run.")
    return VerifiedEnclave(
        kind, record.simulated, expected is not None, record.owners, digest.hex(), policy, agreed is not None, cautions
    )
