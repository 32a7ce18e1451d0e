"""Microsoft SEAL's byte format, which is the only way to move whole arrays in and out of `tenseal.sealapi`.

It follows `save_members` in SEAL 4's ciphertext.cpp.
"""

import functools
import struct
from collections.abc import Sequence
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
