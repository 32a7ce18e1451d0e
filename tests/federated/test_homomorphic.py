import functools
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hushfit.errors import InputError, ProtocolError
from hushfit.federated.aggregation import bfv, masking, ring
from hushfit.federated.aggregation.homomorphic import Encrypted, Homomorphic, KeyOffer, Opened, Opening
from hushfit.federated.aggregation.local_sum import LocalRound
from hushfit.federated.aggregation.masking import masks
from hushfit.federated.aggregation.scheme import TooFewSites, VectorSpec
from hushfit.federated.protocol.roster import MOST_SITES
from hushfit.system.seal_format import load, save
from hushfit.system.wire import decode, encode

from support.secure_rounds import Tampered, assert_exact, at, corruptions, vectors_for

SITES, HOLDER = (1, 4, 5, 9, 30), 5
SCHEME = Homomorphic(HOLDER)
VECTORS = vectors_for(SITES)
SPEC = VectorSpec(b"model", 9, 32)
START = encode(masking.messages.RoundStart(version=1))


def total_of(ciphertexts):
    return save(functools.reduce(bfv.add, map(bfv.read, ciphertexts)))


@pytest.mark.parametrize(("bits", "width"), [(2, 5), (13, 4096), (32, 4097), (33, 2049), (64, 5000)])
def test_the_sum_is_exact_at_any_width_with_dropouts(bits, width):
    vectors = vectors_for(SITES, width, bits)
    assert_exact(LocalRound(SCHEME, SITES, 3).run(vectors, bits, {1: -2, 30: 0}), vectors, (4, 5, 9), bits)


def test_the_parameters_hold_the_largest_rosters_sum():
    secret = bfv.SecretKey()
    public = bfv.PublicKey(secret.public)
    # Eight times one sum is noisier than a sum of eight times as many fresh ciphertexts, so this is the harder case.
    count = MOST_SITES // 8 + 1
    part = total_of(public.encrypt([2**32 - 1, 1]) for _ in range(count))
    assert secret.decrypt(bfv.read(total_of([part] * 8)))[:2] == [8 * count * (2**32 - 1), 8 * count]


@pytest.mark.parametrize("drops", [{HOLDER: -2}, {HOLDER: 0}, {HOLDER: 1}, {1: 0, 4: 0, 9: -2}])
def test_the_round_needs_the_key_holder_and_the_threshold(drops):
    with pytest.raises(TooFewSites):
        LocalRound(SCHEME, SITES, 3).run(VECTORS, 32, drops)


@pytest.mark.parametrize("ciphertexts", [[], [b""], [b"junk"], [save(bfv.load_tenseal().Ciphertext())]])
def test_a_malformed_ciphertext_is_a_dropout(ciphertexts):
    spoil = at(0, 1, lambda _: encode(Encrypted(ciphertexts=ciphertexts, blind=bytes(32))))
    assert_exact(Tampered(SCHEME, SITES, 3, reply=spoil).run(VECTORS, 32), VECTORS, SITES[1:])


@settings(max_examples=40)
@given(st.sampled_from([(-2, 1), (0, 1), (0, HOLDER), (1, HOLDER)]), st.sampled_from(["request", "reply"]), corruptions)
def test_corrupt_bytes_give_a_dropout_or_the_end_of_the_round(where, direction, corrupt):
    try:
        total = Tampered(SCHEME, SITES, 3, **{direction: at(*where, corrupt)}).run(VECTORS, 32)
    except TooFewSites:
        assert where != (-2, 1)
    else:
        assert set(total.sites) >= set(SITES[1:])


class Coordinator:
    def __init__(self, specs=None, vectors=VECTORS):
        self.local = LocalRound(SCHEME, SITES, 3)
        self.sites = self.local.contributors
        self.offers = {site: decode(self.sites[site].answer(START), KeyOffer) for site in SITES}
        key, self.spec = encode(self.offers[HOLDER]), replace(SPEC, width=len(vectors[HOLDER]))
        self.sent = {
            site: decode(self.sites[site].contribute(key, (specs or {}).get(site, self.spec), values), Encrypted)
            for site, values in vectors.items()
        }

    def decrypted(self, added, declared, times=1):
        total = total_of(self.sent[site].ciphertexts[0] for site in added * times)
        opening = Opening(ciphertexts=[total], declared={site: self.offers[site] for site in declared})
        return np.frombuffer(decode(self.sites[HOLDER].answer(encode(opening)), Opened).vector, "<u4").copy()

    def matches(self, added, declared):
        words = self.decrypted(added, declared)
        masks.apply(words, [masks.Mask(self.sent[site].blind).undone() for site in added])
        return words == ring.to_words(sum(VECTORS[site] for site in added), 9, 32)


def test_only_the_declared_sum_comes_out():
    assert Coordinator().matches((1, 4, 9), (1, 4, 9)).all()
    assert not Coordinator().matches((1,), (1, 4, 9)).any()
    assert not Coordinator({4: replace(SPEC, digest=b"other")}).matches((1, 4, 9), (1, 4, 9)).any()


def test_the_key_holder_sees_no_sum():
    play = Coordinator(vectors=dict.fromkeys(SITES, np.zeros(4096, np.int64)))
    assert len({sent.blind for sent in play.sent.values()}) == len(SITES)
    words = play.decrypted(SITES, SITES)
    assert stats.chisquare(np.bincount(words.view(np.uint8), minlength=256)).pvalue > 1e-9


def test_the_key_holder_refuses_too_few_sites_too_large_a_sum_and_a_second_request():
    with pytest.raises(ProtocolError, match="only 2 sites"):
        Coordinator().decrypted((1, 4), (1, 4))
    with pytest.raises(ProtocolError, match="isn't a sum"):
        Coordinator().decrypted(SITES, SITES, times=9)
    play = Coordinator()
    play.decrypted(SITES, SITES)
    with pytest.raises(ProtocolError, match="out of turn"):
        play.decrypted(SITES[1:], SITES[1:])


@pytest.mark.parametrize(("site", "reason"), [(4, "didn't sign"), (77, "isn't in this round")])
def test_the_key_holder_refuses_a_fake_site(site, reason):
    play = Coordinator()
    play.offers[site] = play.offers[9]
    with pytest.raises(ProtocolError, match=reason):
        play.decrypted((1,), (1, 9, site))


@pytest.mark.parametrize("field", ["pad_key", "bfv", None])
def test_a_site_refuses_a_swapped_or_replayed_key(field):
    local = LocalRound(SCHEME, SITES, 3)
    earlier = SCHEME.contributor(replace(local.cohort, round=7), HOLDER, local.keys[HOLDER])
    old, offer = (decode(holder.answer(START), KeyOffer) for holder in (earlier, local.contributors[HOLDER]))
    shown = offer.model_copy(update={field: getattr(old, field)}) if field else old
    local.contributors[1].answer(START)
    with pytest.raises(ProtocolError, match="didn't sign"):
        local.contributors[1].contribute(encode(shown), SPEC, VECTORS[1])


def test_the_public_key_carries_no_secret():
    content = Coordinator().offers[HOLDER].bfv
    key = load(bfv.load_tenseal().PublicKey(), bfv._context(), content)
    assert save(key) == content


def test_a_missing_holder_or_library_is_explained(monkeypatch):
    with pytest.raises(InputError, match="key holder"):
        LocalRound(Homomorphic(2), SITES, 3)
    monkeypatch.setitem(sys.modules, "tenseal", None)
    with pytest.raises(InputError, match=r"hushfit\[encrypted\]"):
        LocalRound(SCHEME, SITES, 3)
