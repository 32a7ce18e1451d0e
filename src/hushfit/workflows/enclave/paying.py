"""Each owner pays its own ledger once for an enclave's one run, and the run keeps within what every owner paid."""

import dataclasses
import hashlib
import hmac
from collections.abc import Collection, Sequence
from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from hushfit.enclave.client import Visit, check_fits
from hushfit.enclave.identity import Binding
from hushfit.errors import InputError, ProtocolError
from hushfit.io.home import home
from hushfit.io.keys import secret
from hushfit.io.run_folder import replace_file
from hushfit.io.terminal import say
from hushfit.io.wire import Message, decode, encode
from hushfit.ledger import Ledger, Request
from hushfit.privacy.gdp import SLACK_SHARE, Allowance, mu_for
from hushfit.workflows.enclave.cells import Cells, frame_of


class Payment(Message):
    """What an owner tells the enclave of its charge. None of it depends on a row."""

    format: Literal[1] = 1
    mu_squared: Annotated[float, Field(gt=0)]
    slack: Annotated[float, Field(gt=0, lt=1)]
    looks: Annotated[int, Field(ge=0, lt=2**32)]


class TableUpload(Message):
    """`cells` has one list for each of the columns that the policy has owners send."""

    payment: Payment
    cells: Cells


def accepted(content: bytes, names: Sequence[str]) -> tuple[Payment, pl.DataFrame]:
    upload: TableUpload = decode(content, TableUpload)
    return upload.payment, frame_of(upload.cells, names)


class Parcel:
    """An owner's cells, which are known to fit in an upload, and the charge that sending them will make."""

    def __init__(self, request: Request, cells: Cells) -> None:
        self._request, self._cells = request, cells
        # The longest payment stands in for the real one, to size and to recognise the upload before it is paid for.
        longest = Payment(mu_squared=0.1, slack=0.1, looks=2**32 - 1)
        self._unpaid = encode(TableUpload(payment=longest, cells=cells))
        check_fits(self._unpaid)

    def send(self, visit: Visit) -> None:
        if not visit.has_uploaded:
            payment = pay_once(self._request, visit.binding, self._unpaid)
            visit.upload(encode(TableUpload(payment=payment, cells=self._cells)))


@dataclasses.dataclass(frozen=True)
class JointCharge:
    """What a label says of the owners' charges."""

    delta: float
    allowance: Allowance
    looks: int = 0
    budget: str = "each owner's own"


def run_id_of(binding: Binding) -> str:
    """The same in every owner's ledger and in the label."""
    return f"enclave-{hashlib.sha256(binding.instance).hexdigest()[:16]}"


def pay_once(request: Request, binding: Binding, content: bytes) -> Payment:
    """Charges `request`, under the enclave's run ID, unless this very `content` was paid for under these keys.

    Sending it again then costs nothing, because the attested code has one slot for this owner and runs once for its
    keys. Other content, another budget or a restarted enclave is charged anew.
    """
    paid_for = encode(binding.model_copy(update={"nonce": bytes(32)})) + hashlib.sha256(content).digest()
    name = hmac.new(secret("enclave"), paid_for + (request.budget or "").encode(), "sha256").hexdigest()
    receipt = home() / "enclave" / f"{name}.cbor"
    if receipt.exists():
        say("This upload was paid for before, so nothing more is charged.")
        try:
            payment: Payment = decode(receipt.read_bytes(), Payment)
        except (OSError, ProtocolError):
            raise InputError(f"{receipt} is damaged, or from a newer Hushfit. Remove it to pay again.") from None
        return payment
    request = dataclasses.replace(request, run_id=run_id_of(binding))
    with Ledger.open() as ledger:
        charge = ledger.charge(request, ledger.quote(request).allowance)
    payment = Payment(mu_squared=charge.allowance.mu_squared, slack=charge.allowance.slack, looks=charge.looks)
    try:
        receipt.parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(receipt, encode(payment))
    except (OSError, InputError):  # Stopping now would waste the charge.
        say(f"Can't keep a receipt in {receipt.parent}. If this upload breaks off, sending it again is charged again.")
    for notice in charge.notices:
        say(notice)
    say(f"Charged ε = {request.epsilon:g} to the budget {charge.budget!r}, for run {request.run_id}.")
    return payment


def within_all(payments: Collection[Payment], epsilon: float, delta: float) -> Allowance:
    """No more than any owner paid, nor than the policy allows, whatever the other owners claim."""
    return Allowance(
        min(mu_for(epsilon, delta) ** 2, *(payment.mu_squared for payment in payments)),
        min(SLACK_SHARE * delta, *(payment.slack for payment in payments)),
    )
