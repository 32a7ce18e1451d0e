"""Pins our use of SEAL's byte format to what SEAL itself saves and loads."""

import numpy as np
import pytest

from hushfit.errors import InputError
from hushfit.multiparty.bfv.scheme import Scheme
from hushfit.system import seal_format

seal = pytest.importorskip("tenseal.sealapi")
zstandard = pytest.importorskip("zstandard")
CONTEXT = Scheme(58).context
ENCRYPTOR = seal.Encryptor(CONTEXT, seal.KeyGenerator(CONTEXT).secret_key())


def uncompressed(item):
    saved = seal_format.save(item)
    body = zstandard.ZstdDecompressor().decompressobj().decompress(saved[16:])
    return saved[:5] + bytes(3) + (16 + len(body)).to_bytes(8, "little") + body


def words_of(ciphertext):
    return [ciphertext[index] for index in range(2 * 3 * 8192)]


def test_a_plaintext_is_written_as_seal_writes_it():
    content = seal_format.plaintext_bytes(np.array([5, 0, 0xABC], np.uint64))
    assert content == uncompressed(seal.Plaintext("ABCx^2 + 5"))
    assert seal_format.load(seal.Plaintext(), CONTEXT, content).to_string() == "ABCx^2 + 5"


def test_a_ciphertext_is_read_and_written_as_seal_does():
    ciphertext = seal.Ciphertext()
    ENCRYPTOR.encrypt_zero_symmetric(ciphertext)
    residues, seed = seal_format.ciphertext_parts(ciphertext)
    assert (residues.shape, seed) == ((2, 3, 8192), b"")
    assert residues.ravel().tolist() == words_of(ciphertext)
    content = seal_format.ciphertext_bytes(CONTEXT.first_parms_id(), residues)
    assert content == uncompressed(ciphertext)
    assert words_of(seal_format.load(seal.Ciphertext(), CONTEXT, content)) == words_of(ciphertext)


def test_a_seeded_ciphertext_is_read_and_written_as_seal_does():
    seeded = ENCRYPTOR.encrypt_symmetric(seal.Plaintext("7"))
    residues, seed = seal_format.ciphertext_parts(seeded)
    assert (residues.shape, len(seed)) == ((1, 3, 8192), 64)
    content = seal_format.ciphertext_bytes(CONTEXT.first_parms_id(), residues, seed)
    assert content == uncompressed(seeded)
    ours, theirs = (seal_format.load(seal.Ciphertext(), CONTEXT, form) for form in (content, seal_format.save(seeded)))
    assert words_of(ours) == words_of(theirs)


@pytest.mark.parametrize("place", [0, 3, 5])
def test_another_format_is_refused(monkeypatch, place):
    saved = bytearray(seal_format.save(seal.Plaintext()))
    saved[place] += 1
    monkeypatch.setattr(seal_format, "save", lambda item: bytes(saved))
    with pytest.raises(InputError, match="Install TenSEAL"):
        seal_format.minor_version.__wrapped__()
