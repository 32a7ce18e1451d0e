"""An aggregator's signed word that it has paid for a task, and released a round once with the task's noise."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.device import messages, sealing
from hushfit.device.task import Task
from hushfit.errors import VerificationError
from hushfit.system.versioned import refuse_newer

FORMAT = "hushfit-round-receipt-1"


def about_answer(announcement: bytes, share: bytes, count: int) -> dict[str, str]:
    """The fields that tie a receipt to one question and one noisy answer."""
    answer = messages.digest(count.to_bytes(8, "big", signed=True) + share)
    return {"announcement": announcement.hex(), "answer": answer.hex()}


def sign_receipt(
    task: Task, number: int, aggregator: int, key: Ed25519PrivateKey, facts: Mapping[str, str]
) -> dict[str, Any]:
    """A receipt as JSON. It holds no count, and nothing else that depends on who took part."""
    fields = {**_terms(task, number, aggregator), **facts}
    return {**fields, "signature": key.sign(_to_sign(task, fields)).hex()}


def check_receipt(task: Task, receipt: Mapping[str, Any], number: int, aggregator: int) -> None:
    """Raises `VerificationError` unless that aggregator signed this for that round of the task."""
    refuse_newer("An aggregator's receipt", receipt.get("format"), FORMAT)
    pinned = task.aggregators[aggregator]
    fields = {name: value for name, value in receipt.items() if name != "signature"}
    try:
        signature, signed = bytes.fromhex(receipt["signature"]), _to_sign(task, fields)
    except (KeyError, TypeError, ValueError):
        signature = signed = b""
    is_on_terms = all(fields.get(name) == value for name, value in _terms(task, number, aggregator).items())
    if not (is_on_terms and sealing.verify(bytes.fromhex(pinned.signing_key), signature, signed)):
        raise VerificationError(f"The receipt for round {number + 1} isn't {pinned.name!r}'s, for this task.")


def check_receipts(task: Task, receipts: Sequence[Mapping[str, Any]]) -> list[int]:
    """Checks a run's receipts, which are the leader's and then the helper's for each round. Returns those rounds."""
    if len(receipts) % 2 or not all(isinstance(each, Mapping) for each in receipts):
        raise VerificationError("A round needs a receipt from each of the two aggregators.")
    numbers: list[int] = []
    for leaders, helpers in zip(receipts[::2], receipts[1::2], strict=True):
        number = leaders.get("round")
        if not isinstance(number, int) or not 0 <= number < len(task.rounds) or number in numbers:
            raise VerificationError("A receipt is for a round that the task doesn't have, or for one round twice.")
        check_receipt(task, leaders, number, messages.LEADER)
        check_receipt(task, helpers, number, messages.HELPER)
        if leaders.get("announcement") != helpers.get("announcement"):
            raise VerificationError(f"The aggregators answered different questions in round {number + 1}.")
        numbers.append(number)
    return numbers


def _terms(task: Task, number: int, aggregator: int) -> dict[str, Any]:
    # The task's digest covers its ε and each round's noise.
    return {"format": FORMAT, "task": task.digest.hex(), "round": number, "aggregator": aggregator}


def _to_sign(task: Task, fields: Mapping[str, Any]) -> bytes:
    return messages.labelled("receipt", task.digest, json.dumps(fields, sort_keys=True).encode())
