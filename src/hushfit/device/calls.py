"""Calls to an aggregator from the trainer or the leader, in which each side proves its pinned key.

A request is signed by its caller and sealed to the aggregator. Its reply is signed over that very request, and sealed
to a key that the caller drew for it. So a proxy that ends TLS can neither read nor change either. It could repeat a
request, and every request is safe to repeat.
"""

import ssl
import time
from pathlib import Path
from typing import Annotated, Any, Literal

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import Field

from hushfit.device import messages, sealing
from hushfit.device.messages import SIGNATURE_BYTES, Refusal, labelled
from hushfit.device.task import Task
from hushfit.errors import InputError, PeerError, ProtocolError
from hushfit.system import wire
from hushfit.system.paths import expanded
from hushfit.system.wire import Message

# The two resources, named for who may call them.
TRAINER, LEADER = "trainer", "leader"
MOST_BYTES = messages.MOST_PUBLISHED_BYTES + (1 << 12)
_SECONDS_TO_ANSWER = 60
Whole = Annotated[int, Field(ge=0, lt=1 << 62)]


class Open(Message):
    """Opens a round, or changes when an open one closes: after `seconds`, or at `uploads` verified reports."""

    kind: Literal["open"] = "open"
    signed: bytes
    seconds: Annotated[float, Field(gt=0)] | None
    uploads: Annotated[Whole, Field(gt=0)] | None


class Collect(Message):
    kind: Literal["collect"] = "collect"
    round: Whole


class Recall(Message):
    """Asks for a round's announcement, which is public, so that a trainer can go on wherever it is started."""

    kind: Literal["recall"] = "recall"
    round: Whole


class Recalled(Message):
    kind: Literal["recalled"] = "recalled"
    signed: bytes | None


class Publish(Message):
    kind: Literal["publish"] = "publish"
    signed: bytes


class Verifier(Message):
    """An aggregator's verifier share of a device's report, and the digest of that report's header."""

    device: bytes
    header: bytes
    share: bytes


class Exchange(Message):
    """The leader proposes reports for the batch, drops withdrawn ones, and asks what has reached the helper `after`."""

    kind: Literal["exchange"] = "exchange"
    round: Whole
    after: Whole
    proposed: list[Verifier]
    dropped: list[bytes]
    is_closing: bool


class Close(Message):
    """The leader's view of the final batch, which the helper releases only if its own is the same."""

    kind: Literal["close"] = "close"
    round: Whole
    checksum: bytes


class Exchanged(Message):
    """Which proposals the helper accepts, and its news up to `until`. An empty verifier share rules a report out."""

    kind: Literal["exchanged"] = "exchanged"
    accepted: list[bool]
    offers: list[Verifier]
    until: Whole


class Waiting(Message):
    """A round that hasn't closed. It holds no count: only the tenths of the way to the trainer's own cut-off."""

    kind: Literal["waiting"] = "waiting"
    tenths: Annotated[int, Field(ge=0, le=10)] | None
    seconds_left: float | None
    trouble: str | None


class Answer(Message):
    """An aggregator's noisy share of a round's sum, its noisy count, and its signed receipt for them."""

    kind: Literal["answer"] = "answer"
    share: bytes
    count: Annotated[int, Field(gt=-1 << 62, lt=1 << 62)]
    receipt: dict[str, str | int | float]


class Done(Message):
    kind: Literal["done"] = "done"


class Declined(Message):
    kind: Literal["declined"] = "declined"
    reason: str


class Link:
    """A caller's line to one aggregator. It follows no redirect, and reads no proxy variable."""

    def __init__(self, task: Task, aggregator: int, caller: str, key: Ed25519PrivateKey, ca_cert: Path | None) -> None:
        self._peer = task.aggregators[aggregator]
        self.name = f"The aggregator {self._peer.name!r} at {self._peer.url}"
        self._key = key
        self._url = messages.url(self._peer.url, task.digest, caller)
        self._info = _info(task, aggregator, caller)
        try:
            trusted = ssl.create_default_context(cafile=ca_cert and expanded(ca_cert))
        except OSError:
            raise InputError("--ca-cert must be a readable PEM file of a certificate.") from None
        timeout = httpx.Timeout(_SECONDS_TO_ANSWER, connect=10)
        self._http = httpx.Client(verify=trusted, trust_env=False, follow_redirects=False, timeout=timeout)

    def call(self, request: Message, expected: Any) -> Any:
        """The reply, of the `expected` type. Raises `PeerError` where the same call may work later."""
        reply_key = X25519PrivateKey.generate()
        content = reply_key.public_key().public_bytes_raw() + wire.encode(request)
        signed = self._key.sign(self._info + content) + content
        info = _reply_info(self._info, content)
        try:
            sealed = sealing.seal(bytes.fromhex(self._peer.key), self._info, signed)
        except ValueError:
            raise InputError(f"{self.name} has no real key in the task. Write the task again.") from None
        body = self._post(sealed)
        try:
            signature, content = messages.split_signed(sealing.unseal(reply_key, info, body))
        except ProtocolError:
            signature = b""
        if not sealing.verify(bytes.fromhex(self._peer.signing_key), signature, info + content):
            raise ProtocolError(f"{self.name} didn't prove the key that the task pins. Check what serves that address.")
        reply = wire.decode(content, expected | Declined)
        if isinstance(reply, Declined):
            raise ProtocolError(f"{self.name} declined: {reply.reason[:500]!r}")
        return reply

    def close(self) -> None:
        self._http.close()

    def _post(self, body: bytes) -> bytes:
        content = bytearray()
        deadline = time.monotonic() + 2 * _SECONDS_TO_ANSWER
        try:
            with self._http.stream("POST", self._url, content=body, headers={"Accept-Encoding": "identity"}) as reply:
                for chunk in reply.iter_raw():
                    content += chunk
                    if len(content) > MOST_BYTES or time.monotonic() > deadline:
                        raise PeerError(f"{self.name} gives an answer that doesn't end.")
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ProtocolError(f"{self.name} has a certificate that isn't trusted. Check --ca-cert.") from None
            raise PeerError(f"{self.name} can't be reached.") from None
        match Refusal.of(reply.status_code, bytes(content)):
            case None:
                return bytes(content)
            case Refusal.BUSY:
                raise PeerError(f"{self.name} isn't answering (status {reply.status_code}).")
            case Refusal.UNKNOWN_TASK:
                raise ProtocolError(f"{self.name} serves another task. Give its operator this very task file.")
            case refusal:
                raise ProtocolError(f"{self.name} refused the call as {refusal.value}. Check the task and your keys.")


class Incoming:
    """A call whose caller has proved its key. Making one raises `ProtocolError` otherwise."""

    def __init__(self, task: Task, aggregator: int, caller: str, key: X25519PrivateKey, body: bytes) -> None:
        info = _info(task, aggregator, caller)
        signed = sealing.unseal(key, info, body)
        content = signed[SIGNATURE_BYTES:]
        pinned = task.trainer_key if caller == TRAINER else task.aggregators[messages.LEADER].signing_key
        if not sealing.verify(bytes.fromhex(pinned), signed[:SIGNATURE_BYTES], info + content):
            raise ProtocolError("The caller isn't the one that the task pins.")
        self._reply_key = content[: messages.KEY_BYTES]
        self._info = _reply_info(info, content)
        kinds = Open | Recall | Collect | Publish if caller == TRAINER else Exchange | Close
        self.request: Message = wire.decode(content[messages.KEY_BYTES :], kinds)

    def reply(self, message: Message, key: Ed25519PrivateKey) -> bytes:
        content = wire.encode(message)
        try:
            return sealing.seal(self._reply_key, self._info, key.sign(self._info + content) + content)
        except ValueError:
            raise ProtocolError("The caller's key for the reply is no real key.") from None


def _info(task: Task, aggregator: int, caller: str) -> bytes:
    return labelled(f"call from the {caller}", task.digest, bytes([aggregator]))


def _reply_info(info: bytes, content: bytes) -> bytes:
    return labelled("reply", b"", messages.digest(info + content))
