"""Products under BFV are exact, are sized for every job, and stop clearly on bad input or a bad peer."""

import math
import sys

import numpy as np
import pytest

from hushfit.errors import InputError, PeerError, ProtocolError
from hushfit.multiparty.bfv import BfvKeys, EncryptedProducts, check_products, parameters, products, require_bfv
from hushfit.multiparty.bfv.parameters import DEGREE, Blocks
from hushfit.multiparty.bfv.scheme import Scheme, SecretKey
from hushfit.multiparty.sharing import Shared
from hushfit.net.channel import pair
from hushfit.vertical.terms import LEAST_PEOPLE, MOST_PEOPLE
from tests.support.bfv import both, multiply

seal = pytest.importorskip("tenseal.sealapi")
EXTREMES = np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64)


def check_exact(blocks, shares, transposed, **options):
    (first, *_), (second, *_) = multiply(blocks, shares, transposed=transposed, **options)
    matrix = np.rint(np.hstack(blocks) * 2**20).astype(np.int64).astype(object)
    expected = (matrix.T if transposed else matrix) @ (shares[0].astype(object) + shares[1].astype(object))
    assert first.bits == 40
    assert first.shape == expected.shape
    assert (first.words + second.words).tolist() == (expected % 2**64).tolist()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("people", "widths", "vectors"),
    [
        (1, (1, 1), ()),
        (0, (2, 1), ()),
        (5, (2, 1), (0,)),
        (300, (0, 3), (2,)),
        (300, (3, 0), (3,)),
        (DEGREE - 1, (1, 2), ()),
        (DEGREE, (1, 2), ()),
        (3001, (37, 11), ()),
        (3, (DEGREE + 5, 2), ()),
    ],
)
def test_products_are_those_of_integers(people, widths, vectors, transposed):
    random = np.random.default_rng(0)
    blocks = [random.uniform(-15, 15, (people, width)) / math.sqrt(width or 1) for width in widths]
    shares = random.integers(0, 2**64, (2, people if transposed else sum(widths), *vectors), np.uint64)
    check_exact(blocks, shares, transposed)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("entry", "norm"), [(0, 0), (8, 16), (-8, 16), (2**19, 2**20), (-(2**19), 2**20)])
def test_products_are_exact_at_the_extremes(entry, norm, transposed):
    blocks = [np.full((500, 4), entry), np.full((500, 1), 2 * entry)]
    shares = np.broadcast_to(EXTREMES, (2, 500 if transposed else 5, 5))
    check_exact(blocks, shares, transposed, norm=norm, sized=norm <= 16)


def test_bounds_on_memory_change_no_result(monkeypatch):
    monkeypatch.setattr(products, "_KEPT_BLOCKS", 1)
    monkeypatch.setattr(products, "_CIPHERTEXTS_AT_ONCE", 10)
    random = np.random.default_rng(1)
    blocks = random.uniform(-1, 1, (2, 5000, 5))
    shares = random.integers(0, 2**64, (2, 10, 5), np.uint64)
    check_exact(blocks, shares, False)
    assert len(multiply(blocks, shares)[0][1]) == 1 + 2 * 3


@pytest.mark.parametrize("bits", parameters.PRIME_BITS)
def test_residues_agree_with_integers(bits):
    scheme = Scheme(bits)
    modulus = scheme.modulus
    whole = modulus.value
    primes = [prime.value() for prime in scheme.context.first_context_data().parms().coeff_modulus()]
    assert whole == math.prod(primes)
    assert scheme.context.key_context_data().total_coeff_modulus_bit_count() <= 218
    assert scheme.context.first_context_data().qualifiers().sec_level == seal.SEC_LEVEL_TYPE.TC128
    assert 2**scheme.flood_bits / (whole / 2**64) == pytest.approx(0.5, rel=1e-6)

    words = np.concatenate([EXTREMES, np.random.default_rng(bits).integers(0, 2**64, 195, np.uint64)])
    nearest = [(word * whole + 2**63) >> 64 for word in words.tolist()]
    assert modulus.scaled(words).tolist() == [[number % prime for number in nearest] for prime in primes]

    numbers = [whole - 1, whole // 2, *nearest[:-2]]
    residues = np.array([[number % prime for number in numbers] for prime in primes], np.uint64)
    for number, digits in zip(numbers, modulus.switched(residues), strict=True):
        assert ((number << 80) // whole - int.from_bytes(digits.tobytes(), "little")) % 2**80 in (0, 1)
    packed = modulus.pack(residues)
    assert len(packed) == modulus.packed_bytes(200) == 3 * 200 * bits // 8
    assert np.array_equal(modulus.unpack(packed, 200), residues)
    residues[2, -1] = primes[2]
    assert modulus.unpack(modulus.pack(residues), 200) is None


def test_decryption_is_exact_for_the_heaviest_key_and_digits(monkeypatch):
    key = SecretKey(Scheme(52))
    monkeypatch.setattr(key, "_spectrum", sys.modules[SecretKey.__module__]._spectrum(np.ones(DEGREE)))
    words, noise = key.phase(b"\xff" * 10 * DEGREE + bytes(10 * DEGREE), slice(None))
    # Every coefficient of the second polynomial is -1, and the terms past X^DEGREE change sign.
    assert not words.any()
    assert noise.tolist() == [DEGREE - 2 * (place + 1) for place in range(DEGREE)]


@pytest.mark.parametrize("people", [1, LEAST_PEOPLE, 2000, DEGREE, 29_000, 200_000, MOST_PEOPLE])
def test_keys_cover_a_whole_run_of_any_size(people):
    for features in {1, 7, 149, min(parameters.MOST_ENTRIES // people, 100_000)}:
        check_products(people, features)
        cuts = Blocks.of(people, features), Blocks.of(features, people)
        exposure = cuts[0].exposure(16, False) + cuts[1].exposure(16, True)
        assert 64 * exposure / 2 ** parameters.flood_bits(parameters.prime_bits_for(people, features)) <= 2**-43
        for cut in cuts:
            assert cut.height * cut.width < DEGREE
            assert cut.queries + cut.replies < 600


def test_too_large_a_job_is_refused():
    with pytest.raises(InputError, match="too many to train on with no dealer"):
        check_products(MOST_PEOPLE, 1000)


def test_keys_stop_before_the_flood_is_used_up():
    def program(channel, number):
        matrix = EncryptedProducts(BfvKeys(channel, number, 200, 2), np.zeros((200, 2)), (2, 2), 2**9)
        vector = Shared(np.zeros(4, np.uint64), number)
        allowed = parameters.most_exposure(parameters.prime_bits_for(200, 2)) // Blocks.of(200, 2).exposure(2**9, False)
        assert 0 < allowed < 10
        for _ in range(allowed):
            matrix.times(vector)
        with pytest.raises(InputError, match="too many or too large to hide"):
            matrix.times(vector)
        assert channel.traffic.rounds == 1 + 2 * allowed

    both(program)


@pytest.mark.parametrize("module", ["tenseal", "zstandard"])
def test_a_missing_package_is_named_with_its_remedy(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"(?s)no dealer needs hushfit\[.*install.*{module}.*give both sides a"):
        require_bfv()


def test_bad_input_is_refused_before_anything_is_sent():
    def program(channel, number):
        keys = BfvKeys(channel, number)
        for columns, norm, message in [
            (np.zeros((3, 1)), 1, "needs 2 columns"),
            (np.full((3, 2), 0.71), 1, "stated norm"),
            (np.zeros((3, 2)), math.nan, "stated norm"),
            (np.zeros((3, 2)), 2**21, "stated norm"),
            (np.full((3, 2), math.nan), 1, "missing"),
        ]:
            with pytest.raises(InputError, match=message):
                EncryptedProducts(keys, columns, (2, 2), norm)
        with pytest.raises(InputError, match="can't multiply"):
            EncryptedProducts(keys, np.zeros((3, 2)), (2, 2), 1).times(Shared(np.zeros(3, np.uint64), number))
        assert channel.traffic.rounds == 1

    both(program)


DAMAGE = {
    "short": lambda message: message[:-1],
    "long": lambda message: message + b"\0",
    "empty": lambda message: b"",
    "another step": lambda message: bytes(8) + message[8:],
    "all ones": lambda message: message[:8] + b"\xff" * (len(message) - 8),
    "random": lambda message: message[:8] + np.random.default_rng(0).bytes(len(message) - 8),
}


# Random residues are a true key or query of something, and a reply of all ones is a true one of zeros.
@pytest.mark.parametrize(
    ("damage", "turn"),
    [(name, turn) for name in DAMAGE for turn in range(3) if name != ("all ones" if turn == 2 else "random")],
)
def test_nonsense_stops_the_product(damage, turn):
    def program(channel, number):
        if number:
            exchange = channel.exchange
            channel.exchange = lambda message, most: exchange(
                DAMAGE[damage](message) if channel.traffic.rounds == turn else message, most
            )
        matrix = EncryptedProducts(BfvKeys(channel, number), np.ones((300, 2)), (2, 2), 2)
        matrix.times(Shared(np.zeros(4, np.uint64), number))
        assert number, "The party that was sent nonsense got a result."

    with pytest.raises(ProtocolError, match="the peer"):
        both(program)


def test_parties_that_differ_on_the_matrix_stop():
    def program(channel, number):
        matrix = EncryptedProducts(BfvKeys(channel, number), np.ones((300 + number, 2)), (2, 2), 2)
        matrix.times(Shared(np.zeros(4, np.uint64), number))

    with pytest.raises(ProtocolError, match="same job"):
        both(program)


def test_a_peer_that_stalls_or_stops_is_reported():
    near, far = pair(0.2)
    with near:
        with far, pytest.raises(PeerError, match="Nothing has come"):
            BfvKeys(near, 0)
        with pytest.raises(PeerError, match="broke off"):
            BfvKeys(near, 0)
