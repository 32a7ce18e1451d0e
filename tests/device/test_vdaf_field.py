import itertools

import numpy as np
import pytest

from hushfit.device.vdaf import MAX_WIDTH, field, xof
from hushfit.device.vdaf.circuit import BoundedNorm

from support.plain_prio3 import Q, basis, roots, to_bytes

EDGES = [0, 1, 2, 2**16 - 1, 2**32 - 1, 2**32, 2**32 + 1, 2**48, Q // 2, Q // 2 + 1, 2**63, Q - 2**32, Q - 2, Q - 1]


def elements(*shape):
    return np.random.default_rng(shape).integers(0, Q, shape, np.uint64)


def same(found, exact):
    return found.dtype == np.uint64 and found.tolist() == (exact % Q).tolist()


def test_arithmetic_matches_python_on_every_pair_of_edge_and_random_elements():
    a, b = np.array(list(itertools.product(EDGES + elements(100).tolist(), repeat=2)), np.uint64).T
    x, y = a.astype(object), b.astype(object)
    assert same(field.add(a, b), x + y)
    assert same(field.subtract(a, b), x - y)
    assert same(field.multiply(a, b), x * y)
    assert same(field.total(np.stack([a, b, b])), np.stack([x, y, y]).sum(axis=1))


def test_signed_integers_come_back():
    integers = np.array([0, 1, -1, 2**32, -(2**32), Q // 2, -(Q // 2)])
    assert same(field.from_integers(integers), integers.astype(object))
    assert field.to_integers(field.from_integers(integers)).tolist() == integers.tolist()


def test_products_of_matrices_are_exact_at_the_most_terms():
    extremes = np.array([*EDGES, 0xFFFE_FFFF_FFFF_FFFF, 0xFFFF_FFFE_FFFF_FFFF], np.uint64)
    a = np.vstack([elements(3, field.MOST_TERMS), np.tile(extremes[:, None], field.MOST_TERMS)])
    assert same(field.matmul(a[None], a.T[None])[0], a.astype(object) @ a.T.astype(object))
    small = np.array([[2**10], [-(2**10)], [1]]).repeat(field.MOST_TERMS, axis=1)
    assert same(field.combine(small, a.T), small.astype(object) @ a.T.astype(object))


def test_no_width_needs_more_terms_than_are_exact():
    for width in [*range(1, 500), *range(500, MAX_WIDTH, 97), MAX_WIDTH]:
        circuit = BoundedNorm(width)
        for gadget in (circuit.bits, circuit.squares):
            assert gadget.calls < gadget.order <= 1024
            assert gadget.chunk <= field.MOST_TERMS


@pytest.mark.parametrize("order", [2, 4, 32])
def test_lagrange_weights_match_the_textbook_on_and_off_the_roots(order):
    points = [*EDGES, *roots(2 * order)]
    assert field.lagrange(np.array(points, np.uint64), order).tolist() == [basis(roots(order), t) for t in points]


def test_words_that_are_not_elements_are_skipped(monkeypatch):
    words = {
        b"a": to_bytes(range(50)),
        b"b": to_bytes([7]) + Q.to_bytes(8, "little") + b"\xff" * 64 + to_bytes(range(50)),
    }
    monkeypatch.setattr(xof, "stream", lambda message, size: words[message[-1:]][:size])
    rows = xof.Xof(b"").expand(xof.Usage.PROOF_SHARE, [bytes(32)] * 2, [b"a", b"b"], 3)
    assert rows.tolist() == [[0, 1, 2], [7, 0, 1]]
