"""Checking a run: who signed it, that nothing has changed, and that its ε follows from its plan."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hushfit.enclave.attestation.claims import Expected
from hushfit.enclave.verification import VerifiedEnclave, verify_enclave
from hushfit.errors import VerificationError
from hushfit.runs.folder import check_not_failed, failed_audit, find_release, internal_beside, walk
from hushfit.runs.label import DeviceRecord, FederationRecord, VerticalRecord
from hushfit.runs.revocation import notice, revocation_status
from hushfit.runs.statement.epsilon import recompute_epsilon
from hushfit.runs.statement.facts import InternalFacts, Participant
from hushfit.runs.statement.files import Files, Release, check_internal
from hushfit.system.keys import has_secret
from hushfit.system.locks import locked
from hushfit.system.run_layout import LABEL, RELEASE, STATEMENT
from hushfit.system.signing import PublicKey, own_key

KeySource = PublicKey | str | os.PathLike[str]


@dataclass(frozen=True)
class Verified:
    """A run that passed. Unless `trusted`, anyone could have made and signed it. `signer` is only a claimed name.

    `epsilon` is recomputed. `internal_signer` and `ledger_entry_hash` are None, and `audited` is false, unless
    `internal_checked`. `unsigned` names the internal files that no statement covers. `revocation_checked` is true
    if a ledger that paid for the run could be read. `federation`, `vertical` and `devices` are from the label.
    """

    run: str
    signer: str
    fingerprint: str
    trusted: bool
    epsilon: float
    delta: float
    unit: str
    participants: tuple[Participant, ...]
    versions: dict[str, str]
    source_sha256: str
    files: dict[str, str]
    internal_checked: bool
    internal_signer: Participant | None
    ledger_entry_hash: str | None
    audited: bool
    unsigned: tuple[str, ...]
    enclave: VerifiedEnclave | None = None
    revocation_checked: bool = False
    federation: FederationRecord | None = None
    vertical: VerticalRecord | None = None
    devices: DeviceRecord | None = None


def verify_run(
    path: str | os.PathLike[str],
    keys: KeySource | Iterable[KeySource] = (),
    expected: Expected | None = None,
    policy: str | os.PathLike[str] | None = None,
    *,
    check_revocation: bool = True,
) -> Verified:
    """Checks who signed a run, that none of its files has changed, and that its ε follows from its plan.

    It needs no network and no ledger, and writes nothing.

    Args:
        path: A run's folder, or its `release/` alone.
        keys: Public keys, or their PEM files, one of which must have signed. Without any, only this user's own key
            counts as trusted.
        expected: The enclave that the run must be from. Its key is then trusted, unless it was simulated.
        policy: The file of the enclave policy that it must have run under.
        check_revocation: Whether to consult a ledger, if one is at hand. The run fails if that shows it as revoked, or
            as paid for by other cohorts than its label names.

    Returns:
        A `Verified`. Unless that is `trusted`, anyone could have made and signed the run.

    Raises:
        VerificationError: A check fails, or the run failed its audit.
        InputError: The path isn't a run, or a key can't be read.

    Guarantee:
        Success shows that the files are those that were signed, and that the recorded plan gives the stated (ε, δ).
        That this plan is what ran rests on the signer's word, or on the enclave.

    Example:
        >>> hushfit.verify_run("runs/a").trusted
        True
    """
    given = given_keys(keys)
    folder = find_release(path)
    check_not_failed(folder)
    release = Release(Files(folder))
    release.check_nothing_else()
    facts = release.facts
    label = release.label
    own = own_keys()
    if given and facts.signer.key not in given:
        raise VerificationError(
            f"{folder / STATEMENT} was signed by {facts.signer}, and that isn't a key that you gave. "
            "Don't rely on this run unless its author confirms the key."
        )
    if (facts.run, facts.plan) != (label.run, label.plan):
        raise VerificationError(f"{folder / LABEL} and {STATEMENT} differ on the run or its plan. Don't rely on it.")
    epsilon = recompute_epsilon(label)
    if label.devices is not None:
        from hushfit.device.training.verification import verify_devices  # Other runs needn't wait for it to load.

        verify_devices(release)
    enclave = verify_enclave(release, expected, policy)
    internal, signed, unsigned = _internal(release, [*given, *own])
    status = revocation_status(facts.run) if check_revocation else None
    if revoked := notice(status):
        raise VerificationError(revoked)
    if status is not None:
        status.check_cohorts(label.charged.cohorts)
    return Verified(
        run=facts.run,
        signer=facts.signer.name,
        fingerprint=facts.signer.key.fingerprint,
        trusted=facts.signer.key in (*given, *own) or bool(enclave and enclave.checked and not enclave.simulated),
        epsilon=epsilon,
        delta=label.delta,
        unit=label.unit,
        participants=facts.participants,
        versions=facts.versions,
        source_sha256=facts.source_sha256,
        files=release.digests,
        internal_checked=internal is not None,
        internal_signer=internal.signer if internal else None,
        ledger_entry_hash=internal.ledger_entry_hash if internal else None,
        audited="audit.json" in signed,
        unsigned=unsigned,
        enclave=enclave,
        revocation_checked=status is not None,
        federation=label.federation,
        vertical=label.vertical,
        devices=label.devices,
    )


def has_internal(release: Path) -> bool:
    """Whether a release has its own, readable internal folder.

    One that was copied under another name may lie beside someone else's folder called "internal".
    """
    return release.resolve().name == RELEASE and os.access(f"{internal_beside(release)}/.", os.R_OK)


def _internal(
    release: Release, trusted: list[PublicKey]
) -> tuple[InternalFacts | None, dict[str, str], tuple[str, ...]]:
    folder = internal_beside(release.files.folder)
    if not has_internal(release.files.folder):
        return None, {}, ()
    with locked(folder, shared=True):
        signed, facts = check_internal(folder, release, trusted)
        if facts.audit_failures:
            raise failed_audit(folder / "audit.json")
        return facts, signed, tuple(name for name in walk(folder) if name not in (STATEMENT, *signed))


def given_keys(keys: KeySource | Iterable[KeySource]) -> list[PublicKey]:
    sources = [keys] if isinstance(keys, PublicKey | str | os.PathLike) else keys
    return [key if isinstance(key, PublicKey) else PublicKey.read(key) for key in sources]


def own_keys() -> list[PublicKey]:
    """This user's key, if they have one. Asking for it outright would make a home folder and a key."""
    return [own_key()] if has_secret("signing") else []
