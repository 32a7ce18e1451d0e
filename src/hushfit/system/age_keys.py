"""Recipients and identities in the age format, and this user's own."""

import os
from typing import Any, TypeAlias

import pyrage

from hushfit.errors import InputError
from hushfit.system.keys import has_secret, secret
from hushfit.system.paths import expanded

Source = str | os.PathLike[str]
# pyrage's classes share no base.
Recipient: TypeAlias = Any
Identity: TypeAlias = Any

_OWN = "sealing"
_SECRET_PREFIX = "AGE-SECRET-KEY-"
_MAX_KEY_FILE = 2**20
_BECH32_DIGITS = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_BECH32_GENERATOR = (0x3B6A57B2, 0x26508E6D, 0x1EA119FA, 0x3D4233DD, 0x2A1462B3)


def own_identity() -> Identity:
    """This user's age identity, which is made on first use."""
    return pyrage.x25519.Identity.from_str(_bech32(_SECRET_PREFIX.lower(), secret(_OWN)).upper())


def identities(file: Source | None) -> list[Identity]:
    """The identities in an age identity file or an SSH private key. With no file, this user's own, if any."""
    if file is None:
        return [own_identity()] if has_secret(_OWN) else []
    content = _read(file, "identity")
    try:
        if content.startswith(b"-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer(content)]
        if found := [pyrage.x25519.Identity.from_str(line) for line in _lines(content)]:
            return found
    except pyrage.IdentityError:
        pass
    raise InputError(f"{file} isn't an identity. Give a file from `age-keygen`, or an SSH key without a passphrase.")


def recipients(source: Source) -> list[Recipient]:
    """The recipients that `source` gives: one that is written out, or a file of one a line."""
    text = os.fspath(source).strip()
    written_out = text.startswith(("age1", "ssh-")) and not os.path.lexists(text)
    lines = [text] if written_out else _lines(_read(source, "recipient"))
    try:
        if lines:
            return [
                (pyrage.ssh if line.startswith("ssh-") else pyrage.x25519).Recipient.from_str(line) for line in lines
            ]
    except pyrage.RecipientError:
        pass
    raise InputError(
        f"{text} isn't an age recipient, or a file of nothing but recipients. "
        "Its owner prints one with `hushfit key --recipient`."
    )


def _read(source: Source, what: str) -> bytes:
    if any(mark in os.fspath(source).upper() for mark in (_SECRET_PREFIX + "1", "PRIVATE KEY-")):
        raise InputError(f"That {what} is a secret key itself. An identity is given as a file; a recipient is public.")
    try:
        with expanded(source).open("rb") as file:
            content = file.read(_MAX_KEY_FILE + 1)
    except OSError as error:
        raise InputError(f"Can't read the {what} file {source}: {error.strerror}.") from None
    if len(content) > _MAX_KEY_FILE:
        raise InputError(f"{source} is too large to be the {what} file. Give the key's own file.")
    return content


def _lines(content: bytes) -> list[str]:
    lines = map(str.strip, content.decode(errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _bech32(prefix: str, key: bytes) -> str:
    """A 32-byte key as BIP 173 writes it, which is the only form in which pyrage takes one."""
    number = int.from_bytes(key) << 4
    digits = [number >> shift & 31 for shift in range(255, -1, -5)]
    spread = [*(ord(letter) >> 5 for letter in prefix), 0, *(ord(letter) & 31 for letter in prefix)]
    remainder = 1
    for digit in (*spread, *digits, *[0] * 6):
        overflow, remainder = divmod(remainder << 5 | digit, 2**30)
        for bit, term in enumerate(_BECH32_GENERATOR):
            if overflow >> bit & 1:
                remainder ^= term
    digits += [(remainder ^ 1) >> shift & 31 for shift in range(25, -1, -5)]
    return f"{prefix}1{''.join(_BECH32_DIGITS[digit] for digit in digits)}"
