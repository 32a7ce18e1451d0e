"""An operator's keys, and the public card by which a task pins them."""

import dataclasses
import json
from dataclasses import dataclass
from os import PathLike
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hushfit.device.messages import labelled
from hushfit.device.task import Aggregator, Task
from hushfit.errors import InputError
from hushfit.system.keys import has_secret, secret
from hushfit.system.paths import expanded
from hushfit.system.signing import own_key, private_key
from hushfit.system.versioned import StoredFile

FORMAT = "hushfit-aggregator-1"
_SECRET = "aggregator"
_LARGEST_CARD = 1 << 14


def own_card(name: str, url: str) -> Aggregator:
    """This home's card. Its keys are made on first use, and never leave the home."""
    return Aggregator(name, url.strip().rstrip("/"), _public_hex(_sealing_key()), own_key().hex)


def card_text(card: Aggregator) -> str:
    return json.dumps({"format": FORMAT, **dataclasses.asdict(card)}, indent=1, ensure_ascii=False)


def read_card(path: str | PathLike[str]) -> Aggregator:
    remedy = "Its operator makes one with `hushfit device keys`."
    stored = StoredFile(str(path), remedy, "an aggregator's card")
    with stored.reading(AttributeError), expanded(path).open("rb") as file:
        document = json.loads(file.read(_LARGEST_CARD))
        stored.check_version(document.pop("format"), FORMAT)
        return Aggregator(**document)


@dataclass(frozen=True, repr=False)
class Identity:
    """One of a task's two aggregators, with its secret keys. `verify_key` is the proofs', and both have the same.

    Privacy claim: `verify_key` follows from the pinned keys and the task alone. So it is fixed before any report is
    made, no message can change it, and neither a device nor the trainer can work it out.
    """

    role: int
    sealing_key: X25519PrivateKey
    signing_key: Ed25519PrivateKey
    verify_key: bytes

    @classmethod
    def of(cls, task: Task) -> Self:
        """This home's part in the task."""
        own = (_public_hex(_sealing_key()), own_key().hex) if has_secret(_SECRET) else None
        pinned = [(each.key, each.signing_key) for each in task.aggregators]
        if own not in pinned:
            raise InputError(
                "This task doesn't name you as an aggregator. Use the HUSHFIT_HOME in which you ran `hushfit device "
                "keys`, or send your card to the task's maker. Nothing was charged."
            )
        role = pinned.index(own)
        key = _sealing_key()
        try:
            shared = key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(task.aggregators[1 - role].key)))
        except ValueError:
            raise InputError(
                "The other aggregator's key is no real key. Ask the task's maker for a new task."
            ) from None
        # HPKE extracts with no salt, so no letter that names the peer's key as its own can lead to the same bytes.
        derivation = HKDF(SHA256(), 32, salt=b"verify_key", info=labelled("verify key", task.digest))
        return cls(role, key, private_key(), derivation.derive(shared))


def _sealing_key() -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(secret(_SECRET))


def _public_hex(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()
