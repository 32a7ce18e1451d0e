"""An owner's part in a training run: check, verify the enclave, pay, send, and keep the release."""

import contextlib
import os
from pathlib import Path
from typing import Any

from hushfit.enclave.client import Visit, check_fits, owner_of
from hushfit.errors import InputError, VerificationError
from hushfit.evidence.statement_files import Files, Release
from hushfit.io.address import Address
from hushfit.io.run_folder import RELEASE, STATEMENT, Destination
from hushfit.io.signing import private_key
from hushfit.io.table import ReadOptions
from hushfit.io.terminal import say
from hushfit.io.wire import decode, encode
from hushfit.ledger import Ledger, Request, fingerprint
from hushfit.tables.checks import find_units
from hushfit.workflows.enclave.paying import JointCharge, Payment, pay_once
from hushfit.workflows.enclave.policies import PolicySource, read_policy
from hushfit.workflows.enclave.train_checks import aligned, check_formats, check_prospects
from hushfit.workflows.enclave.train_messages import ReleaseFiles, TableUpload
from hushfit.workflows.enclave.train_policy import TrainPolicy
from hushfit.workflows.enclave.visiting import Trust, visiting
from hushfit.workflows.release import label_epsilon, new_run_id
from hushfit.workflows.table_job import read_for_training
from hushfit.workflows.verify_enclave import verify_enclave


def send(
    policy: PolicySource,
    data: Any,
    connect: str | Address,
    trust: Trust,
    *,
    out: str | os.PathLike[str] | None = None,
    budget: str | None = None,
    distinct: bool = False,
    partial: bool = False,
    **reading: Any,
) -> Path | None:
    """Take part with this table in the policy's run. A recipient waits for the release, and gets its folder.

    Nothing is sent or charged until the enclave has proved itself, and the charge comes before the upload. The same
    call resumes after a broken connection, and costs nothing more while that enclave lives.
    """
    agreed = read_policy(policy)
    if not isinstance(agreed, TrainPolicy):
        raise InputError(f"The policy is for the job {agreed.job!r}. See `hushfit enclave --help` for its command.")
    _check_out(owner_of(agreed, private_key()).name in agreed.recipients, out)
    with contextlib.nullcontext() if out is None else Destination(out) as destination:
        request, cells = _prepare(agreed, data, ReadOptions(**reading), budget, distinct, partial)
        check_fits(unpaid := encode(TableUpload(payment=LONGEST_PAYMENT, cells=cells)))
        with visiting(agreed, connect, trust) as visit:
            if not visit.has_uploaded:
                payment = pay_once(request, visit.binding, unpaid)
                visit.upload(encode(TableUpload(payment=payment, cells=cells)))
            if destination is None:
                return None
            path = destination.publish_files(_checked(visit.result(say), visit))
            visit.leave()
    return path


# Stands in for the real one, to size and to recognise the upload before it is paid for.
LONGEST_PAYMENT = Payment(mu_squared=0.1, slack=0.1, looks=2**32 - 1)


def _check_out(is_recipient: bool, out: object) -> None:
    if is_recipient and out is None:
        raise InputError("The policy makes you a recipient. Name a new folder for the model with --out.")
    if out is not None and not is_recipient:
        raise InputError("The policy doesn't make you a recipient, so you get no model. Leave out --out.")


def _prepare(
    policy: TrainPolicy, data: Any, reading: ReadOptions, budget: str | None, distinct: bool, partial: bool
) -> tuple[Request, list[list[str | None]]]:
    brief = policy.brief()
    table = read_for_training(data, brief.declared.model_copy(update={"reading": None}), reading, budget, distinct)
    sent = aligned(table, policy)
    unit, units = find_units(table, policy.unit, table.column(policy.target))
    details = {"target": policy.target, "owners": len(policy.roster)}
    known = fingerprint(table, unit)
    request = Request(
        policy.epsilon, policy.delta, unit or "row", budget, known, "enclave", new_run_id(), details, distinct
    )
    # Not a quote: an owner that comes back has paid already, and may have no room left.
    with Ledger.open() as ledger:
        allowance = ledger.terms(request)[1]
    check_formats(sent, policy)
    check_prospects(sent, units, policy, allowance, partial)
    label_epsilon(request, JointCharge(policy.delta, allowance), brief.reused)
    return request, [column.to_list() for column in sent.cells]


def _checked(result: bytes, visit: Visit) -> dict[str, bytes]:
    files = decode(result, ReleaseFiles).files
    release = Release(Files(Path("the enclave's release"), files))
    enclave = verify_enclave(release, None)
    if release.facts.signer.public_key != visit.binding.signing_key.hex() or enclave is None:
        raise VerificationError("The release isn't signed by the enclave's attested key. Don't use it.")
    return {f"{RELEASE}/{name}": files[name] for name in (*release.digests, STATEMENT)}
