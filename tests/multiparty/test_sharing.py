import contextlib
import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from hushfit.errors import InputError
from hushfit.multiparty.sharing import (
    PRODUCT_LIMIT,
    UNIT,
    MaskedMatrix,
    Party,
    Shared,
    at_least,
    clamp,
    concatenate,
    relu,
    run_locally,
    sigmoid,
)
from hushfit.multiparty.sharing.comparison import at_least_each, rough_sigmoid

from support.sources import SOURCES, Both

EDGES = [-(2**62), -(2**62) + 1, -1, 0, 1, 2**62 - 1]
words = st.lists(st.integers(-(2**62), 2**62 - 1), max_size=20)


@pytest.fixture(scope="module", params=SOURCES)
def both(request):
    with contextlib.closing(Both(request.param)) as runner:
        yield runner


def opened(both, function):
    def program(party):
        return party.open(function(party))

    first, second = both(program)
    np.testing.assert_array_equal(first, second)
    return first


def on_words(both, function, integers, bits=20):
    """Floats can't hold 62 bits, so this adds up the shares itself."""
    values = np.array(integers, np.int64).view(np.uint64)
    share = np.random.default_rng(0).integers(0, 2**64, len(values), np.uint64)
    first, second = both(
        lambda party: function(party, Shared(share, 0, bits)),
        lambda party: function(party, Shared(values - share, 1, bits)),
    )
    return (first.words + second.words).view(np.int64)


def grid(seed, *shape):
    return np.random.default_rng(seed).integers(-(2**23), 2**23, shape) * UNIT


def test_local_arithmetic_is_exact(both):
    a, b = grid(0, 3, 4), grid(1, 4)

    def formula(x, y, join):
        return join([(1.5 - 3 * x + y).sum(0), -x.T[1] * np.array([1, -2, 3]) - 0.25, (b + x.sum()).reshape(4)])

    result = opened(both, lambda party: formula(party.input(0, a, a.shape), party.input(1, b, b.shape), concatenate))
    np.testing.assert_array_equal(result, formula(a, b, np.concatenate))


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [("multiply", *shapes) for shapes in [((), ()), ((5, 1), (3,)), ((0,), ())]]
    + [("matmul", *shapes) for shapes in [((4, 7), (7, 3)), ((7,), (7, 3)), ((4, 7), (7,)), ((7,), (7,))]],
)
@pytest.mark.parametrize("truncate", [False, True])
def test_products(both, name, left, right, truncate):
    a, b = grid(0, *left), grid(1, *right)
    result = opened(both, lambda p: getattr(p, name)(p.input(0, a, left), p.input(1, b, right), truncate=truncate))
    np.testing.assert_allclose(result, getattr(np, name)(a, b), rtol=0, atol=UNIT * truncate, strict=True)


@pytest.mark.parametrize("factor", [0, 1e-7, -0.3, 1, 12345.6, 1.5e6])
def test_scaling_keeps_twenty_significant_bits(both, factor):
    a = np.array([-PRODUCT_LIMIT + 1, -1, 0, 0.5, 1000])
    result = opened(both, lambda party: party.scale(party.input(1, a, a.shape), factor))
    np.testing.assert_allclose(result, a * factor, rtol=2 * UNIT, atol=UNIT)


def test_scaling_a_large_value_down(both):
    result = opened(both, lambda party: party.scale(party.input(0, 1e9, ()), 1 / 777))
    assert result == pytest.approx(1e9 / 777, rel=2 * UNIT)


def room(bits):
    """The first word past the documented range."""
    return 2 ** (62 - max(20 - bits, 0))


def within(limit):
    """Integers of every size below `limit`, with both ends."""
    sized = st.builds(
        lambda word, drop: int(Fraction(word, 2**drop)), st.integers(1 - limit, limit - 1), st.integers(0, 62)
    )
    return st.lists(sized, max_size=8).map(lambda words: [*words, 1 - limit, limit - 1, 0] * 8)


def are_neighbours(results, exact):
    return all(math.floor(due) <= result <= math.ceil(due) for result, due in zip(results.tolist(), exact, strict=True))


@given(st.data(), st.integers(0, 40), st.integers(1 - 2**20, 2**20 - 1), st.integers(-140, 41))
def test_scaling_is_right_wherever_its_result_is_in_range(both, data, bits, mantissa, exponent):
    factor = mantissa * Fraction(2) ** exponent
    integers = data.draw(within(max(int(room(bits) / max(abs(factor), 1)), 1)))
    for most in (math.inf, 2 ** min(42, 22 + bits), 2**43):
        bounded = [max(-most, min(word, most)) for word in integers]
        scale = partial(Party.scale, factor=float(factor), bound=most / 2**bits)
        exact = [word * 2 ** max(20 - bits, 0) * factor for word in bounded]
        assert are_neighbours(on_words(both, scale, bounded, bits), exact)


@given(st.data(), st.integers(0, 40), st.integers(0, 40), st.sampled_from(["multiply", "matmul", "masked"]))
def test_a_product_is_right_up_to_its_limit_or_refused(both, data, left_bits, right_bits, kind):
    kind = "matmul" if kind == "masked" and not both.has_dealer else kind
    left_bits = 20 if kind == "masked" else left_bits
    bits = left_bits + right_bits
    factor = data.draw(st.integers(-(2**20), 2**20))
    integers = data.draw(within(min(2 ** (22 + bits) // max(abs(factor), 1), room(right_bits))))

    def product(party, x):
        value = [[factor * 2.0**-left_bits]]
        if kind == "masked":
            return MaskedMatrix.mask(party, value, 1, (1, 0)).times(x[None])[0]
        return getattr(party, kind)(party.input(0, value, (1, 1), left_bits), x[None])[0]

    if bits > 40:
        with pytest.raises(InputError, match="Truncate them first"):
            on_words(both, product, integers, right_bits)
    else:
        exact = [Fraction(word * factor, 2 ** max(bits - 20, 0)) for word in integers]
        assert are_neighbours(on_words(both, product, integers, right_bits), exact)


def test_a_square_at_32_bits_is_refused_until_it_is_truncated(both):
    def square(party, bits):
        x = party.truncate(party.input(0, 2.7, (), 32), bits)
        return party.multiply(x, x)

    with pytest.raises(InputError, match="32 and 32 fraction bits"):
        opened(both, lambda party: square(party, 32))
    assert opened(both, lambda party: square(party, 20)) == pytest.approx(7.29, abs=1e-5)


@given(st.data(), st.integers(0, 40))
def test_piecewise_functions_are_right_at_any_bits(both, data, bits):
    widen = 2 ** max(20 - bits, 0)
    integers = data.draw(within(room(bits)))
    # Floats hold these limits exactly.
    low, high = sorted(data.draw(st.integers(1 - 2**42, 2**42 - 1)) * 2**20 for _ in range(2))
    step = 2.0 ** -max(bits, 20)
    clamped = on_words(both, lambda party, x: clamp(party, x, low * step, high * step, 1e308), integers, bits)
    assert clamped.tolist() == [min(max(word * widen, low), high) for word in integers]
    chances = on_words(both, sigmoid, integers, bits) * UNIT
    assert np.abs(chances - expit(np.array(integers) * 2.0**-bits)).max() < 0.01


@pytest.mark.parametrize(
    "operation",
    [
        lambda party: party.input(0, 1, (), 41),
        lambda party: party.constant(1, -1),
        lambda party: party.constant(2**42, 0),
        lambda party: party.scale(party.constant(1), np.nan),
        lambda party: party.scale(party.constant(1), 1e300),
    ],
)
def test_what_could_only_overflow_is_refused(both, operation):
    with pytest.raises(InputError):
        opened(both, operation)


@given(words, st.integers(1, 62))
def test_truncation_gives_a_neighbour_everywhere_in_its_range(both, integers, shift):
    values = np.array((integers + EDGES) * 200)
    result = on_words(both, lambda party, x: party.truncate(x, 0), values, shift)
    assert np.all((result == values >> shift) | (result == -(-values >> shift)))


def test_truncation_is_unbiased(both):
    assert on_words(both, lambda party, x: party.truncate(x, 0), [1] * 40_000, 2).mean() == pytest.approx(
        0.25, abs=0.015
    )


@given(words)
def test_comparison_is_exact_over_the_whole_range(both, integers):
    values = np.array((integers + EDGES) * 21)
    np.testing.assert_array_equal(on_words(both, at_least, values), values >= 0)
    np.testing.assert_array_equal(on_words(both, relu, values), np.maximum(values, 0))


@given(st.integers(0, 50), st.integers(-1, 0), st.integers(-(2**30), 2**30), st.integers(0, 2**30))
def test_clamp_is_exact_up_to_its_bound(both, power, step, low, span):
    bound, high = 2**power + step, low + span
    values = np.clip([-bound, bound, 0, low - 1, low, low + 1, high - 1, high, high + 1] * 20, -bound, bound)
    result = on_words(both, lambda party, x: clamp(party, x, low * UNIT, high * UNIT, bound * UNIT), values)
    np.testing.assert_array_equal(result, np.clip(values, low, high))
    result = on_words(both, lambda party, x: at_least(party, x, bound=bound * UNIT), values)
    np.testing.assert_array_equal(result, values >= 0)


@pytest.mark.parametrize(("bound", "rounds"), [(None, 6), (4095, 5), (0.06, 4)])
def test_a_bound_saves_rounds(bound, rounds):
    def program(party):
        before = party.rounds
        relu(party, party.constant([0.01]), bound)
        return party.rounds - before

    assert run_locally(program, program) == (rounds, rounds)


@pytest.mark.parametrize("bits", [20, 40])
def test_sigmoid_is_close_and_never_leaves_the_unit_interval(both, bits):
    a = np.concatenate([np.linspace(-8, 8, 6401), [-4e6, 4e6, 0]]).reshape(4, -1)
    result = opened(both, lambda party: sigmoid(party, party.input(0, a, a.shape, bits)))
    assert np.abs(result - expit(a)).max() < 0.01
    assert (result.min(), result.max()) == (0, 1)


@pytest.mark.parametrize("widths", [(3, 4), (7, 0), (0, 7)])
@pytest.mark.parametrize("vectors", [(), (2,)])
def test_a_masked_matrix_multiplies_at_the_cost_of_the_vectors(widths, vectors):
    a, v = grid(0, 500, 7) / 8 // UNIT * UNIT, grid(1, 7, *vectors)

    def program(party):
        matrix = MaskedMatrix.mask(party, np.split(a, widths[:1], axis=1)[party.number], 500, widths)
        x, before = party.input(1, v, v.shape), party.bytes
        matrix.times(x, truncate=False)
        assert party.bytes - before < 8 * v.size + 40
        block = matrix[100:][20:50]
        scores = block.times(x)
        return [(party.open(scores), party.open(block.T.times(scores))) for _ in party.repeat(3)][-1]

    scores, back = run_locally(program, program, 10)[0]
    np.testing.assert_allclose(scores, a[120:150] @ v, rtol=0, atol=UNIT)
    np.testing.assert_allclose(back, a[120:150].T @ scores, rtol=0, atol=UNIT)


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**42])
def test_a_value_that_does_not_fit_is_refused(both, value):
    with pytest.raises(InputError, match="Rescale"):
        opened(both, lambda party: party.input(1, [value], (1,)))


def test_selection_is_exact_and_broadcasts(both):
    a, flags = grid(0, 5, 7), grid(1, 7) > 0
    result = opened(both, lambda p: p.select(at_least(p, p.input(1, flags - 0.5, (7,))), p.input(0, a, a.shape)))
    np.testing.assert_array_equal(result, a * flags)
    with pytest.raises(InputError, match="bits=0"):
        opened(both, lambda party: party.select(party.constant(1), party.constant(1)))


def test_truncating_an_input_is_unbiased_though_one_share_is_zero(both):
    result = opened(both, lambda party: party.truncate(party.input(0, np.full(40_000, 0.25), (40_000,)), 0))
    assert result.mean() == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize("count", [1, 5, 70])
def test_comparison_with_many_thresholds(both, count):
    cuts = grid(0, count)
    a = np.concatenate([cuts, cuts - UNIT, [-4e12, 4e12]])
    result = opened(both, lambda party: at_least_each(party, party.input(1, a, a.shape), cuts))
    np.testing.assert_array_equal(result, a >= cuts[:, None])


@pytest.mark.parametrize(("bits", "bound"), [(20, 4e12), (40, 4e6), (40, 70_000), (40, 9)])
def test_the_rough_sigmoid_is_right_on_average_and_for_large_scores(both, bits, bound):
    large = np.concatenate([2.0 ** np.arange(3, 42), [bound]])
    a = np.tile(np.clip(np.concatenate([np.linspace(-9, 9, 61), large, -large]), -bound, bound), (400, 1))
    result = opened(both, lambda party: rough_sigmoid(party, party.input(0, a, a.shape, bits), bound))
    assert np.abs(result - expit(a)).max() < 0.07
    assert np.abs((result - expit(a)).mean(0)).max() < 0.012
    assert (result.min(), result.max()) == (0, 1)


@pytest.mark.parametrize("bound", [0, 70_000])
def test_the_rough_sigmoid_keeps_to_the_unit_interval_past_its_bound(both, bound):
    anything = np.random.default_rng(3).integers(-(2**62), 2**62, 5000)
    result = on_words(both, partial(rough_sigmoid, bound=bound), anything, 40)
    assert 0 <= result.min() <= result.max() <= 2**20


def test_a_truncated_overflow_is_still_small_enough_to_clamp(both):
    anything = np.random.default_rng(4).integers(-(2**63), 2**63, 5000)
    assert np.abs(on_words(both, Party.truncate, anything, 40)).max() * UNIT < 7 * PRODUCT_LIMIT
