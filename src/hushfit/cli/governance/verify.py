"""`hushfit verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushfit.cli import attest_options as attest
from hushfit.cli.console import out, print_json
from hushfit.cli.loading import importing
from hushfit.cli.parameters import JsonOption, option
from hushfit.errors import VerificationError

if TYPE_CHECKING:
    from hushfit.compliance.verify import Verified
    from hushfit.runs.statement.facts import Participant


def verify(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run, its release alone, or a signed assessment.")],
    *,
    keys: Annotated[
        list[Path] | None,
        option("--key", "FILE", "A public key that you trust. May be repeated; one must have signed."),
    ] = None,
    origin: attest.OriginOptions,
    policy: attest.MadeUnderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a run's signature, its files and its ε. Works offline and changes nothing."""
    with importing():
        from hushfit.compliance.signed_assessment import SUFFIXES
        from hushfit.compliance.verify import verify_run
        from hushfit.runs.folder import find_result

    expected = attest.expectation_if_given(origin)
    try:
        if run.suffix.lower() in SUFFIXES and not run.is_dir() and expected is None and policy is None:
            _verify_assessment(run, keys or [], as_json)
            return
        if (result := find_result(run)) and expected is None and policy is None:
            _verify_result(result, keys or [], as_json)
            return
        verified = verify_run(run, keys or (), expected, policy)
    except VerificationError as error:
        if as_json:
            print_json({"verified": False, "error": str(error)})
        raise
    if as_json:
        people = {
            "participants": [_described(each) for each in verified.participants],
            "internal_signer": verified.internal_signer and _described(verified.internal_signer),
            "federation": verified.federation and verified.federation.model_dump(mode="json"),
            "vertical": verified.vertical and verified.vertical.model_dump(mode="json"),
            "devices": verified.devices and verified.devices.model_dump(mode="json"),
        }
        print_json({"verified": True, **asdict(verified), **people})
    else:
        out("\n".join(_lines(verified, bool(keys))))


def _verify_assessment(file: Path, keys: list[Path], as_json: bool) -> None:
    from hushfit.compliance.signed_assessment import verify_assessment

    found = verify_assessment(file, keys)
    if as_json:
        print_json({"verified": True, **asdict(found)})
        return
    out(f"The assessment of run {found.run} is unchanged{'' if found.trusted else ', but its signer is unknown'}.")
    untrusted = "NOT TRUSTED. Get the signer's `hushfit key` from them, and give it with --key."
    out(f"Signer:    key {found.fingerprint}; {'trusted' if found.trusted else untrusted}")
    out(f"Standing:  {found.standing}, when it was signed")


def _verify_result(folder: Path, keys: list[Path], as_json: bool) -> None:
    from hushfit.federated.measuring.signed import verify_result
    from hushfit.system.signing import PublicKey

    facts, trusted = verify_result(folder, [*map(PublicKey.read, keys)])
    if as_json:
        print_json({"verified": True, "trusted": trusted, **facts.model_dump(mode="json")})
        return
    out(f"The result of run {facts.run} is unchanged{'' if trusted else ', but its signer is unknown'}.")
    untrusted = "NOT TRUSTED. Get the coordinator's `hushfit key` from them, and give it with --key."
    out(f"Signer:    {facts.signer}; {'trusted' if trusted else untrusted}")
    out(f"Job:       {facts.job.in_words()}")
    out(f"Charge:    ε = {facts.charged_epsilon:g}, δ = {facts.delta:g} per {facts.unit!r}, by the signer's word")
    out(f"Sites:     {', '.join(map(str, facts.participants[1:]))}")


def _described(participant: "Participant") -> dict[str, str]:
    return participant.model_dump() | {"fingerprint": participant.key.fingerprint}


def _lines(verified: "Verified", keys_given: bool) -> list[str]:
    trust = "trusted: you gave it with --key" if keys_given else "trusted: it is your own"
    if (enclave := verified.enclave) and not keys_given:
        trust = "trusted: the enclave's evidence vouches for it"
    remedy = "Get the author's `hushfit key` from them, and give it with --key."
    if enclave:
        remedy = "Only a real enclave's evidence can vouch for it."
    name = "gave no name" if verified.signer == verified.fingerprint else f"calls themselves {verified.signer!r}"
    lines = [
        f"Run {verified.run} passes{'' if verified.trusted else ', but its signer is unknown'}.",
        f"Signer:    {name}; key {verified.fingerprint}",
        f"Key:       {trust}"
        if verified.trusted
        else f"Key:       NOT TRUSTED. Anyone could have signed this run, under any name. {remedy}",
        f"Files:     {len(verified.files)} unchanged, none added or removed",
        f"Guarantee: ε = {verified.epsilon:g}, δ = {verified.delta:g} per {verified.unit!r}, recomputed from the label",
        f"Made with: Hushfit {verified.versions.get('hushfit')}, source {verified.source_sha256[:16]}",
        "Revoked:   no, by the ledger here"
        if verified.revocation_checked
        else "Revoked:   unknown, since no ledger that paid for this run can be read here",
    ]
    if enclave:
        evidence = "passes" if enclave.checked else "was NOT CHECKED: give --kind and --measurement"
        warning = " It was SIMULATED and gave no protection." * enclave.simulated
        lines.append(f"Enclave:   its {enclave.kind} evidence {evidence}.{warning}")
        lines += [f"Caution:   {caution}" for caution in enclave.cautions]
        agreed = "it is the one you gave" if enclave.policy_checked else "these names are only CLAIMED: give --policy"
        lines.append(f"Policy:    {enclave.policy_sha256[:16]}, of {', '.join(enclave.owners)}; {agreed}")
    if verified.federation is not None:
        lines += [f"{heading + ':':<10} {text}" for heading, text in verified.federation.in_words()]
    if verified.vertical is not None:
        lines.append(f"Trust:     {verified.vertical.trust}")
    if verified.devices is not None:
        lines += [f"{heading + ':':<10} {text}" for heading, text in verified.devices.in_words()]
        if not verified.devices.simulated:
            lines.append(
                "Receipts:  both keys signed for every round. Ask the aggregators whether the keys are theirs."
            )
    if others := verified.participants[1:]:
        lines.append(f"Also named by the signer: {', '.join(map(str, others))}")
    if not verified.internal_checked:
        return [*lines, "Internal:  not here or not yours to read, so the audit and the ledger entry weren't checked"]
    audit = "no audit contradicts the label" if verified.audited else "not audited"
    lines.append(f"Internal:  signed by {verified.internal_signer}; matches the ledger commitment; {audit}")
    if verified.unsigned:
        lines.append(f"Not checked in internal/: {', '.join(map(repr, verified.unsigned))}")
    return lines
