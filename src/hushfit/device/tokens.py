"""Tokens, by which the app's maker decides who may enrol. They are signed, so an aggregator needs no list of them."""

import re
import secrets
from collections.abc import Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hushfit.device import messages, sealing
from hushfit.device.messages import Token
from hushfit.device.task import Task
from hushfit.errors import InputError
from hushfit.system.signing import own_key, private_key

MOST_AT_ONCE = 10_000_000


def makers_key(task: Task) -> Ed25519PrivateKey:
    """This home's signing key, if it is the one that the task pins."""
    if own_key().hex != task.trainer_key:
        raise InputError(
            "Only the task's maker can do this, and the task pins another key than yours. "
            "Use the HUSHFIT_HOME in which `hushfit device init` wrote it."
        )
    return private_key()


def issue(task: Task, count: int) -> Iterator[str]:
    """New tokens, each for one device. None of them is kept."""
    if not 0 < count <= MOST_AT_ONCE:
        raise InputError(f"Make between 1 and {MOST_AT_ONCE:,} tokens at a time.")
    key = makers_key(task)
    seeds = (secrets.token_bytes(messages.SEED_BYTES) for _ in range(count))
    return (Token(seed, key.sign(messages.token_to_sign(task.digest, Token(seed, b"").device))).text for seed in seeds)


def link_prefix(app: str) -> str:
    """What goes before a token in a link. It ends in a fragment, which a browser never sends to the app's server."""
    if not re.fullmatch(r"https?://[^\s#]+", app):
        raise InputError("A link needs the app's address, such as https://app.example.org/, with no space or #.")
    return f"{app}#token="


def admits(shown: bytes, device: bytes, *, task: bytes, aggregator: int, maker: bytes) -> bool:
    """Whether an enrolment shows this aggregator's half of the maker's token for `device`."""
    half, others, signature = shown[:32], shown[32:64], shown[64:]
    halves = (messages.digest(half), others) if aggregator == messages.LEADER else (others, messages.digest(half))
    if messages.device_id(*halves) != device:
        return False
    return sealing.verify(maker, signature, messages.token_to_sign(task, device))
