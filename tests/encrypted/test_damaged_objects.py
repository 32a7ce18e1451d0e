"""Damage inside SEAL's compression, where its older parser trusts the sizes that it reads."""

import contextlib
import random
import struct

import pytest

from hushfit.encrypted import Client, Dense, ckks, compile_layers, messages
from hushfit.errors import ProtocolError
from hushfit.federated.aggregation import bfv
from hushfit.system import seal_format

from support.damaged_messages import SCALE

pytest.importorskip("tenseal")
zstandard = pytest.importorskip("zstandard")

# In a ciphertext's body: its number of polynomials, and the header and length of its array.
POLYNOMIALS, ARRAY, LENGTH = 33, 73, 89


@pytest.fixture(scope="module")
def readers():
    """For each kind of object that a peer sends, a true one and what reads it."""
    plan = compile_layers([Dense([[1, 2], [3, 4]]), "square"], (0, 1))
    client = Client(plan.public)
    scheme = ckks.CkksScheme(messages.read(plan.public, messages.Public))
    keys = messages.read(client.public_keys, messages.Keys)
    elements = [scheme.element(step) for step in scheme.public.rotations]
    (request,) = messages.read(client.encrypt([0, 1]), messages.Request).ciphertexts
    public = bfv.SecretKey().public
    return {
        "request": (request, lambda content: scheme.ciphertext(content, scheme.top)),
        "addend": (bfv.PublicKey(public).encrypt([1]), bfv.read),
        "public key": (public, bfv.PublicKey),
        "rotation": (keys.rotation, lambda content: scheme.keys("GaloisKeys", content, elements)),
        "relinearisation": (keys.relinearisation, lambda content: scheme.keys("RelinKeys", content, [2])),
    }


def body_of(content):
    return bytearray(zstandard.ZstdDecompressor().decompressobj().decompress(content[16:]))


def compressed(like, body):
    packed = zstandard.ZstdCompressor(level=-5).compress(bytes(body))
    return like[:8] + struct.pack("<Q", 16 + len(packed)) + packed


def refused_before_seal(monkeypatch, read, content):
    for module in (ckks, bfv):
        monkeypatch.setattr(module, "load", lambda *_: pytest.fail("SEAL was given it."))
    with pytest.raises(ProtocolError):
        read(content)


@pytest.mark.parametrize("kind", ["request", "addend", "public key"])
@pytest.mark.parametrize("polynomials", [0, 2, 16])
def test_a_small_object_cannot_ask_for_much_memory(readers, monkeypatch, kind, polynomials):
    content, read = readers[kind]
    body = body_of(content)[: LENGTH + 8]
    struct.pack_into("<Q", body, POLYNOMIALS, polynomials)
    struct.pack_into("<2Q", body, ARRAY + 8, 24, 1 << 26)
    refused_before_seal(monkeypatch, read, compressed(content, body))


def test_keys_that_the_plan_does_not_need_are_refused(readers, monkeypatch):
    content, read = readers["relinearisation"]
    body = body_of(content)
    read(compressed(content, body))
    refused_before_seal(monkeypatch, read, compressed(content, body[:32] + struct.pack("<Q", 3) + body[40:] * 3))


def test_no_more_is_decompressed_than_is_due(readers):
    content, _ = readers["addend"]
    assert len(seal_format._uncompressed(compressed(content, bytes(1 << 24)), 1000)) == 1016


@pytest.mark.parametrize("kind", ["request", "addend", "public key", "rotation", "relinearisation"])
def test_a_damaged_object_is_read_or_refused(readers, kind):
    content, read = readers[kind]
    whole, draw = body_of(content), random.Random(0)
    for _ in range(20 * SCALE):
        body, header = whole.copy(), bytearray(content[:8])
        part = draw.choice([header, body, body, body, body])
        at = draw.choice([draw.randrange(200), -1 - draw.randrange(90)]) % len(part)
        part[at] = draw.choice([0, 1, 2, 3, 255, draw.randrange(256)])
        with contextlib.suppress(ProtocolError):
            read(compressed(bytes(header), body[: draw.choice([at, None, None, None, None])]))
