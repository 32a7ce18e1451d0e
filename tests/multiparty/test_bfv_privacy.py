"""What a party receives in a product under BFV is independent of the other's columns and shares.

Noise is measured with the secret key and before the modulus is switched, which shows more than the wire does.
"""

import math

import numpy as np
import pytest
from scipy import stats

from hushfit.multiparty.bfv import products, scheme
from hushfit.multiparty.bfv.modulus import Modulus
from hushfit.multiparty.bfv.parameters import DEGREE, LARGEST_ERROR, Blocks
from hushfit.multiparty.bfv.scheme import Scheme, SecretKey
from hushfit.system import seal_format
from tests.support.bfv import multiply

pytest.importorskip("tenseal")
NEVER = 1e-9
PEOPLE = 2000
SCHEME = Scheme(56)
KEY = SecretKey(SCHEME)
NOTHING = np.zeros(0, np.uint64)


def integers(residues, bfv=SCHEME):
    primes = [prime.value() for prime in bfv.context.first_context_data().parms().coeff_modulus()]
    whole = math.prod(primes)
    parts = (
        row.astype(object) * (whole // p * pow(whole // p, -1, p)) for row, p in zip(residues, primes, strict=True)
    )
    return centred(sum(parts), whole)


def centred(numbers, whole):
    return (numbers + whole // 2) % whole - whole // 2


def times_small(numbers, small):
    """The product of two polynomials, modulo X^DEGREE + 1, by the definition."""
    total = np.zeros(2 * DEGREE, object)
    for shift in range(0, 180, 36):
        limb = numbers >> shift if shift == 144 else numbers >> shift & 2**36 - 1
        total[:-1] += np.convolve(limb.astype(float), small.astype(float)).astype(np.int64).astype(object) << shift
    return total[:DEGREE] - total[DEGREE:]


def noise_of(first, second, key, places=slice(None)):
    """The distance from each place's phase to the nearest scaled word."""
    bfv = key._scheme
    phase = integers(first, bfv) + times_small(integers(second, bfv), key.coefficients)[places]
    return (centred(phase << 64, bfv.modulus.value) / 2**64).astype(float)


def polynomials(query):
    residues = SCHEME.modulus.unpack(query[64:], DEGREE)
    return seal_format.ciphertext_parts(SCHEME.ciphertext(residues[None], query[:64]))[0]


@pytest.fixture
def unswitched(monkeypatch):
    """Each reply's two polynomials, just before its modulus is switched."""
    replies = []
    switched = Modulus.switched

    def record(self, residues):
        replies.append((residues[:, DEGREE:], residues[:, :DEGREE]))
        return switched(self, residues)

    monkeypatch.setattr(Modulus, "switched", record)
    return replies


def remove_flood(monkeypatch):
    monkeypatch.setattr(Scheme, "flood", lambda self, count: np.zeros((3, count), np.uint64))


def one_sided(entry, vector=(0, 0, 0, 0)):
    """Party 1's view of a product in which party 0 has all the columns."""
    return multiply([np.full((PEOPLE, 4), entry), np.zeros((PEOPLE, 0))], [np.zeros(4), vector])[1]


def reply_noise(entry, unswitched):
    _, _, keys = one_sided(entry)
    return noise_of(*unswitched[-1], keys.secret, Blocks.of(PEOPLE, 4).places(0)), keys


def check_errors(errors):
    assert np.abs(errors).max() <= LARGEST_ERROR
    assert abs(errors.mean()) < 0.25
    assert errors.std() == pytest.approx(math.sqrt(LARGEST_ERROR / 2), rel=0.06)


def test_keys_and_errors_are_those_that_the_standard_and_the_bound_assume():
    for ternary in (KEY.coefficients, scheme._ternary()):
        values, counts = np.unique(ternary, return_counts=True)
        assert values.tolist() == [-1, 0, 1]
        assert stats.chisquare(counts).pvalue > NEVER
    assert not np.array_equal(KEY.coefficients, SecretKey(SCHEME).coefficients)
    check_errors(noise_of(*polynomials(KEY.encrypt(NOTHING)), KEY))
    check_errors(scheme._errors())


def test_a_query_is_fresh_and_uniform_whatever_the_share():
    queries = [KEY.encrypt(np.full(DEGREE - 1, word, np.uint64)) for word in (0, 0, 2**63)]
    assert len({query[:64] for query in queries}) == 3
    for query in queries:
        assert len(query) == SCHEME.query_bytes
        first = (integers(polynomials(query)[0]) / SCHEME.modulus.value).astype(float)
        assert stats.kstest(first + 0.5, "uniform").pvalue > NEVER


@pytest.mark.parametrize("transposed", [False, True])
def test_the_bound_on_noise_holds_and_is_nearly_reached_by_the_worst_errors(monkeypatch, unswitched, transposed):
    remove_flood(monkeypatch)
    words = np.full((2047, 4), 8 << 20, np.uint64)
    side = products._Side(SCHEME, words.T if transposed else words)
    cut = Blocks(4, 2047, 4, 1024) if transposed else Blocks(2047, 4, 2047, 2)
    bound = cut.noise(16, transposed)
    honest = KEY.encrypt(np.random.default_rng(0).integers(0, 2**64, cut.width, np.uint64))
    first, second = polynomials(honest)
    push = np.floor(LARGEST_ERROR + 0.5 - noise_of(first, second, KEY)).astype(np.int64)
    worst = honest[:64] + SCHEME.modulus.pack(SCHEME.modulus.add(first, SCHEME.modulus.small(push)))
    public_key = SCHEME.query(KEY.encrypt(NOTHING))
    for query, least in ((honest, 0), (worst, 0.95)):
        terms = [(SCHEME.query(query), side.block(cut, 0, column)) for column in range(cut.queries)]
        SCHEME.reply(public_key, terms, cut.places(0), np.zeros(cut.outputs, np.uint64))
        assert least * bound < np.abs(noise_of(*unswitched[-1], KEY, cut.places(0))).max() <= bound


def test_noise_is_the_flood_whatever_the_matrix(unswitched):
    (empty, _), (full, keys) = reply_noise(0, unswitched), reply_noise(8, unswitched)
    assert stats.ks_2samp(empty, full).pvalue > NEVER
    for noise in (empty, full):
        assert stats.kstest(noise / 2**keys.scheme.flood_bits + 0.5, "uniform").pvalue > NEVER


def test_without_the_flood_noise_tells_two_matrices_apart(monkeypatch, unswitched):
    remove_flood(monkeypatch)
    assert stats.ks_2samp(reply_noise(0, unswitched)[0], reply_noise(8, unswitched)[0]).pvalue < NEVER


def test_every_bit_of_the_flood_is_a_coin():
    flood = integers(SCHEME.flood(4000)) + 2 ** (SCHEME.flood_bits - 1)
    assert 0 <= flood.min() <= flood.max() < 2**SCHEME.flood_bits
    bits = np.array([flood >> bit & 1 for bit in range(SCHEME.flood_bits)], float)
    assert np.abs(bits.mean(axis=1) - 0.5).max() < 0.06
    assert np.abs(np.corrcoef(bits) - np.eye(len(bits))).max() < 0.13


def test_a_reply_is_re_randomised_by_a_fresh_encryption_of_zero(monkeypatch, unswitched):
    drawn = []
    ternary = scheme._ternary
    monkeypatch.setattr(scheme, "_ternary", lambda: drawn.append(ternary()) or drawn[-1])
    key, query = KEY.encrypt(NOTHING), KEY.encrypt(NOTHING)
    terms = [(SCHEME.query(query), SCHEME.factor(np.array([3])))]
    errors = []
    for _ in range(2):
        SCHEME.reply(SCHEME.query(key), terms, slice(1), np.zeros(1, np.uint64))
        added = integers(unswitched[-1][1]) - 3 * integers(polynomials(query)[1])
        errors.append(centred(added - times_small(integers(polynomials(key)[1]), drawn[-1]), SCHEME.modulus.value))
        check_errors(errors[-1].astype(float))
    assert not np.array_equal(*drawn)
    assert not np.array_equal(*errors)


def is_uniform(words):
    return stats.chisquare(np.bincount(np.frombuffer(words, np.uint8), minlength=256)).pvalue > NEVER


@pytest.mark.parametrize("entry", [0, 8])
def test_a_reply_and_what_it_decrypts_to_are_uniform(entry):
    product, received, _ = one_sided(entry, (1, 2, 3, 4))
    assert is_uniform(product.words.tobytes())
    assert is_uniform(received[2])
    assert len(received[2]) == 8 + 10 * (DEGREE + PEOPLE)


def test_without_the_mask_a_reply_decrypts_to_the_product(monkeypatch):
    class Zeros:
        def words(self, count):
            return np.zeros(count, np.uint64)

    monkeypatch.setattr(products, "Keystream", Zeros)
    assert set(one_sided(8, (1, 2, 3, 4))[0].words.tolist()) == {80 << 20}


@pytest.mark.parametrize("transposed", [False, True])
def test_the_number_and_sizes_of_messages_depend_on_the_shape_alone(transposed):
    dense = np.random.default_rng(0).uniform(-1, 1, (2, 5000, 9))
    sparse = np.zeros_like(dense)
    sparse[:, 0, 0] = 16
    shares = np.zeros((2, 5000 if transposed else 18))
    sizes = [
        [[len(message) for message in received] for _, received, _ in multiply(blocks, shares, transposed=transposed)]
        for blocks in (dense, sparse, 0 * dense)
    ]
    assert sizes[0] == sizes[1] == sizes[2]
    assert len(sizes[0][0]) == 3
