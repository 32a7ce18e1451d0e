"""Microsoft SEAL's byte format, which is the only way to move whole arrays in and out of `tenseal.sealapi`.

It follows `save_members` in SEAL 4's ciphertext.cpp and kswitchkeys.cpp.

TenSEAL bundles a SEAL older than 4.4, which allocates whatever an object's own fields ask for. So a peer's object goes
through `checked_ciphertext` or `checked_keys` first. They raise ValueError, and SEAL then checks the values.
"""

import functools
import struct
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hushfit.errors import InputError
from hushfit.system.memory_file import memory_file

SEED_BYTES = 64
_HEADER = struct.Struct("<HBBBB2xQ")  # magic, own size, major and minor version, compression, size in all
_MAGIC = 0xA15E
_MAJOR = 4
_ZSTANDARD = 2
_BLAKE2XB = b"\1"
# The level's ID, whether it is transformed, polynomials, degree, primes, scale and correction factor.
_CIPHERTEXT = struct.Struct("<4Q?3QdQ")
_PLAINTEXT = struct.Struct("<4QQd")  # the level's ID, coefficients and scale
_COUNT = struct.Struct("<Q")
_KEYS = struct.Struct("<4QQ")  # the level's ID, and the number of places for keys
_BESIDE_RESIDUES = 3 * _HEADER.size + _CIPHERTEXT.size + _COUNT.size + len(_BLAKE2XB) + SEED_BYTES
_NOT_DUE = "This isn't the SEAL object that is due."


def save(item: Any) -> bytes:
    with memory_file() as path:
        item.save(str(path))
        return path.read_bytes()


def load(item: Any, context: Any, content: bytes) -> Any:
    """Fills an empty SEAL object, and returns it."""
    with memory_file() as path:
        path.write_bytes(content)
        item.load(context, str(path))
    return item


def plaintext_bytes(coefficients: np.ndarray) -> bytes:
    """A plaintext that isn't transformed."""
    return _framed(_PLAINTEXT.pack(0, 0, 0, 0, len(coefficients), 1.0), _array(coefficients))


def ciphertext_bytes(level: Sequence[int], residues: np.ndarray, seed: bytes = b"") -> bytes:
    """A ciphertext that isn't transformed, from an array of polynomials by primes by coefficients.

    With a seed the array has one polynomial, and SEAL expands the second.
    """
    _, primes, degree = residues.shape
    generator = _framed(_BLAKE2XB, seed) if seed else b""
    return _framed(_CIPHERTEXT.pack(*level, False, 2, degree, primes, 1.0, 1), _array(residues), generator)


def ciphertext_parts(ciphertext: Any) -> tuple[np.ndarray, bytes]:
    """The residues and the seed, if it has one, as `ciphertext_bytes` takes them."""
    import zstandard

    saved = save(ciphertext)
    body = zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(saved)[_HEADER.size :])
    degree, primes = _CIPHERTEXT.unpack_from(body)[6:8]
    start = _CIPHERTEXT.size + _HEADER.size
    (count,) = _COUNT.unpack_from(body, start)
    residues = np.frombuffer(body, "<u8", count, start + _COUNT.size).reshape(-1, primes, degree)
    return residues.copy(), body[-SEED_BYTES:] if len(residues) == 1 else b""


def checked_ciphertext(content: bytes, degree: int, primes: int) -> bytes:
    """A peer's ciphertext or public key, uncompressed, if it is two polynomials of just this size."""
    plain = _uncompressed(content, _BESIDE_RESIDUES + 16 * degree * primes)
    _pass_ciphertext(plain, 0, degree, primes)
    return plain


def checked_keys(content: bytes, degree: int, primes: int, places: Collection[int]) -> bytes:
    """A peer's keys for switching, uncompressed, if they fill just these `places`. `primes` counts the special one."""
    key_bytes = (primes - 1) * (_BESIDE_RESIDUES + 16 * degree * primes)
    plain = _uncompressed(content, _HEADER.size + _KEYS.size + degree * _COUNT.size + len(places) * key_bytes)
    count = _read(_KEYS, plain, _HEADER.size)[-1]
    if not max(places) < count <= degree:
        raise ValueError(_NOT_DUE)
    at = _HEADER.size + _KEYS.size
    for place in range(count):
        (parts,) = _read(_COUNT, plain, at)
        at += _COUNT.size
        if parts != (primes - 1) * (place in places):
            raise ValueError(_NOT_DUE)
        for _ in range(parts):
            at = _pass_ciphertext(plain, at, degree, primes)
    return plain


def _uncompressed(content: bytes, most: int) -> bytes:
    """The object that `content` starts with, cut off at `most` bytes."""
    import zstandard

    *start, compression, size = _read(_HEADER, content, 0)
    body = content[_HEADER.size : size]
    if compression == _ZSTANDARD:
        try:
            body = zstandard.ZstdDecompressor().stream_reader(body).read(most)
        except zstandard.ZstdError:
            raise ValueError(_NOT_DUE) from None
    elif compression:
        raise ValueError(_NOT_DUE)
    return _HEADER.pack(*start, 0, _HEADER.size + len(body)) + body


def _pass_ciphertext(plain: bytes, at: int, degree: int, primes: int) -> int:
    """Where the ciphertext that starts `at` ends."""
    at, end = _pass_header(plain, at)
    if _read(_CIPHERTEXT, plain, at)[5:8] != (2, degree, primes):
        raise ValueError(_NOT_DUE)
    at, _ = _pass_header(plain, at + _CIPHERTEXT.size)
    (count,) = _read(_COUNT, plain, at)
    if count not in (degree * primes, 2 * degree * primes):
        raise ValueError(_NOT_DUE)
    at += _COUNT.size + 8 * count
    if count == degree * primes:
        at = _pass_header(plain, at)[0] + len(_BLAKE2XB) + SEED_BYTES
    if at != end:
        raise ValueError(_NOT_DUE)
    return end


def _pass_header(plain: bytes, at: int) -> tuple[int, int]:
    """Where an uncompressed object's body starts and ends. Another major version has other fields."""
    magic, own_size, major, _, compression, size = _read(_HEADER, plain, at)
    if (magic, own_size, major, compression) != (_MAGIC, _HEADER.size, _MAJOR, 0) or at + size > len(plain):
        raise ValueError(_NOT_DUE)
    return at + _HEADER.size, at + size


def _read(layout: struct.Struct, content: bytes, at: int) -> tuple[Any, ...]:
    if at + layout.size > len(content):
        raise ValueError(_NOT_DUE)
    return layout.unpack_from(content, at)


@functools.cache
def minor_version() -> int:
    """That of the installed SEAL, which reads no other. Raises `InputError` if its format isn't the one known here."""
    from tenseal import sealapi

    magic, size, major, minor, compression, _ = _HEADER.unpack_from(save(sealapi.Plaintext()))
    if (magic, size, major, compression) != (_MAGIC, _HEADER.size, _MAJOR, _ZSTANDARD):
        raise InputError("This build of TenSEAL saves in a format that Hushfit can't read. Install TenSEAL 0.3.18.")
    return int(minor)


def _array(words: np.ndarray) -> bytes:
    return _framed(_COUNT.pack(words.size), words.astype("<u8", copy=False).tobytes())


def _framed(*parts: bytes) -> bytes:
    size = _HEADER.size + sum(map(len, parts))
    return b"".join([_HEADER.pack(_MAGIC, _HEADER.size, _MAJOR, minor_version(), 0, size), *parts])
