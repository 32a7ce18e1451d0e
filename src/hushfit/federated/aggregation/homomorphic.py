"""Secure aggregation under BFV encryption, where one site holds the key. See docs/internals/protocols.md."""

import math
import os
from collections.abc import Container, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from hushfit.errors import InputError, ProtocolError
from hushfit.federated.aggregation import bfv, ring
from hushfit.federated.aggregation.masking import masks
from hushfit.federated.aggregation.masking.keys import (
    agree,
    bind_cohort,
    bind_spec,
    check_member,
    check_usable,
    derive,
    statement,
    verify,
)
from hushfit.federated.aggregation.masking.messages import Bytes32, RoundStart, Signature
from hushfit.federated.aggregation.masking.sizing import check_threshold
from hushfit.federated.aggregation.masking.turns import Turns, gather, refuse_fewer
from hushfit.federated.aggregation.scheme import (
    Collector,
    Contributor,
    Exchange,
    Integers,
    Replies,
    RoundTerms,
    TooFewSites,
    Total,
    VectorSpec,
)
from hushfit.system.seal_format import save
from hushfit.system.wire import Message, decode, encode

_LIMB = np.dtype("<u4")


class KeyOffer(Message):
    """A site's signed keys for one round. `bfv` is the key holder's public key, and empty for the other sites."""

    pad_key: Bytes32
    bfv: bytes
    signature: Signature


class Encrypted(Message):
    """A site's padded and blinded vector under the key holder's key, with the seed of its blind."""

    ciphertexts: list[bytes]
    blind: Bytes32


class Opening(Message):
    """The sum of ciphertexts that the key holder is asked to decrypt, with the sites that are said to be in it."""

    ciphertexts: list[bytes]
    declared: dict[int, KeyOffer]


class Opened(Message):
    """The decrypted sum, without the pads and still blinded."""

    vector: bytes


@dataclass(frozen=True)
class Homomorphic:
    """Secure aggregation under homomorphic encryption.

    The coordinator adds ciphertexts, and the site `key_holder` decrypts once a round, under a fresh key.

    This assumes that the key holder and the coordinator don't collude: together they can read every site's vector. Then
    a malicious coordinator with c other colluding sites learns nothing but one sum, which includes the vectors of at
    least threshold − c honest sites that were all given the same `VectorSpec`. The key holder learns nothing, not even
    the sum, provided that it can't read the other sites' replies. It doesn't promise that the sum is correct.
    """

    key_holder: int

    def contributor(self, cohort: RoundTerms, site: int, key: Ed25519PrivateKey) -> Contributor:
        check_member(cohort, site, key)
        steps = _BfvSite(self._terms(cohort), site, key)
        return Turns([steps.offer], steps.encrypt, [steps.open] if site == self.key_holder else [])

    def collector(self, cohort: RoundTerms) -> Collector:
        return _BfvCollector(self._terms(cohort))

    def _terms(self, cohort: RoundTerms) -> "_Terms":
        check_threshold(len(cohort.keys), cohort.threshold)
        if self.key_holder not in cohort.keys:
            raise InputError(f"The key holder, site {self.key_holder}, must be one of the sites of the round.")
        bfv.load_tenseal()
        return _Terms(cohort, self.key_holder, bind_cohort(cohort, "homomorphic", self.key_holder))


@dataclass(frozen=True)
class _Terms:
    """A round's terms and its key holder, with the digest to which every key is bound."""

    cohort: RoundTerms
    holder: int
    digest: bytes

    def signed(self, site: int, pad_key: bytes, public: bytes) -> bytes:
        return statement("homomorphic keys", self.digest, site, pad_key, public)

    def check(self, site: int, offer: KeyOffer) -> KeyOffer:
        verify(self.cohort, site, offer.signature, self.signed(site, offer.pad_key, offer.bfv))
        check_usable(offer.pad_key)
        return offer


class _BfvSite:
    """A site's steps in a homomorphic round."""

    def __init__(self, terms: _Terms, site: int, key: Ed25519PrivateKey) -> None:
        self._terms = terms
        self._site = site
        self._key = key

    def offer(self, request: bytes) -> KeyOffer:
        decode(request, RoundStart)
        self._pad_key = X25519PrivateKey.generate()
        pad_key = self._pad_key.public_key().public_bytes_raw()
        public = b""
        if self._site == self._terms.holder:
            self._secret = bfv.SecretKey()
            public = self._secret.public
        signature = self._key.sign(self._terms.signed(self._site, pad_key, public))
        return KeyOffer(pad_key=pad_key, bfv=public, signature=signature)

    def encrypt(self, request: bytes, spec: VectorSpec, values: Integers) -> Encrypted:
        words = ring.to_words(values, spec.width, spec.bits)
        holder = self._terms.check(self._terms.holder, decode(request, KeyOffer))
        self._spec = spec
        self._topic = bind_spec(self._terms.digest, spec)
        # The pad keeps the coordinator from having one vector decrypted as the sum. The blind hides from the key holder
        # what the carries between limbs and the ciphertexts' noise would tell it.
        blind = os.urandom(32)
        masks.apply(words, [self._pad(self._site, holder), masks.Mask(blind)])
        limbs = words.astype(_wide_word(spec)).view(_LIMB)
        rows = np.pad(limbs, (0, -len(limbs) % bfv.SLOTS)).reshape(-1, bfv.SLOTS)
        public = bfv.PublicKey(holder.bfv)
        return Encrypted(ciphertexts=[public.encrypt(row.tolist()) for row in rows], blind=blind)

    def open(self, request: bytes) -> Opened:
        opening = decode(request, Opening)
        spec = self._spec
        refuse_fewer(len(opening.declared), self._terms.cohort.threshold, "a sum")
        pads = [self._pad(site, self._terms.check(site, offer)).undone() for site, offer in opening.declared.items()]
        rows = [self._secret.decrypt(vector) for vector in _load(opening.ciphertexts, spec)]
        per_word = _wide_word(spec).itemsize // _LIMB.itemsize
        sums = np.array(rows, np.uint64).ravel()[: spec.width * per_word]
        if (sums >> 32 >= len(pads)).any():
            raise ProtocolError("What the coordinator sent for decryption isn't a sum of the sites that it declared.")
        joined = sums if per_word == 1 else sums[0::2] + (sums[1::2] << 32)
        words = joined.astype(ring.word(spec.bits))
        masks.apply(words, pads)
        return Opened(vector=ring.pack(words, spec.bits))

    def _pad(self, site: int, other: KeyOffer) -> masks.Mask:
        return masks.Mask(derive(agree(self._pad_key, other.pad_key), "pad", self._topic, site))


class _BfvCollector:
    """The coordinator's side of a homomorphic round."""

    def __init__(self, terms: _Terms) -> None:
        self._terms = terms

    def set_up(self) -> Generator[Exchange, Replies, None]:
        cohort = self._terms.cohort
        requests = dict.fromkeys(cohort.keys, encode(RoundStart(version=1)))
        self._offers = yield from gather(requests, cohort.threshold, self._read_offer)
        self._require_holder(self._offers)

    def collect(self, spec: VectorSpec) -> Generator[Exchange, Replies, Total]:
        holder = self._terms.holder
        sums = list[Any]()

        def add(site: int, reply: bytes) -> masks.Mask:
            encrypted = decode(reply, Encrypted)
            vectors = _load(encrypted.ciphertexts, spec)
            sums[:] = map(bfv.add, vectors, sums) if sums else vectors
            return masks.Mask(encrypted.blind).undone()

        requests = dict.fromkeys(self._offers, encode(self._offers[holder]))
        blinds = yield from gather(requests, self._terms.cohort.threshold, add)
        self._require_holder(blinds)
        opening = Opening(ciphertexts=list(map(save, sums)), declared={site: self._offers[site] for site in blinds})

        def read_opened(site: int, reply: bytes) -> ring.Words:
            return ring.unpack(decode(reply, Opened).vector, spec.width, spec.bits).copy()

        opened = yield from gather({holder: encode(opening)}, 1, read_opened)
        masks.apply(opened[holder], blinds.values())
        return Total(ring.to_signed(opened[holder], spec.bits), tuple(blinds))

    def _read_offer(self, site: int, reply: bytes) -> KeyOffer:
        offer = self._terms.check(site, decode(reply, KeyOffer))
        if site == self._terms.holder:
            bfv.PublicKey(offer.bfv)
        return offer

    def _require_holder(self, present: Container[int]) -> None:
        if self._terms.holder not in present:
            raise TooFewSites(f"The key holder, site {self._terms.holder}, dropped out. Try again when it is up.")


def _wide_word(spec: VectorSpec) -> np.dtype[Any]:
    return ring.word(max(spec.bits, 8 * _LIMB.itemsize))


def _load(ciphertexts: list[bytes], spec: VectorSpec) -> list[Any]:
    if len(ciphertexts) != math.ceil(spec.width * _wide_word(spec).itemsize / _LIMB.itemsize / bfv.SLOTS):
        raise ProtocolError("A peer sent the wrong number of ciphertexts for this round.")
    return [bfv.read(content) for content in ciphertexts]
