"""Tokens, by which the app's maker decides who may enrol. They are signed, so an aggregator needs no list of them."""

import secrets
from collections.abc import Iterator

from hushfit.device import messages, sealing
from hushfit.device.messages import Token
from hushfit.system.signing import private_key


def issue(task: bytes, count: int) -> Iterator[str]:
    """New tokens for the task with this digest, signed with this home's key. None of them is kept."""
    key = private_key()
    for _ in range(count):
        seed = secrets.token_bytes(messages.SEED_BYTES)
        yield Token(seed, key.sign(messages.token_to_sign(task, Token(seed, b"").device))).text


def admits(shown: bytes, device: bytes, *, task: bytes, aggregator: int, maker: bytes) -> bool:
    """Whether an enrolment shows this aggregator's half of the maker's token for `device`."""
    half, others, signature = shown[:32], shown[32:64], shown[64:]
    halves = (messages.digest(half), others) if aggregator == messages.LEADER else (others, messages.digest(half))
    if messages.device_id(*halves) != device:
        return False
    return sealing.verify(maker, signature, messages.token_to_sign(task, device))
