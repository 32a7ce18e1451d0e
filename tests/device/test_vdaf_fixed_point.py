import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from hushfit.device.vdaf import NORM, BoundedSum

from support.proofs import seed_the_system

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def rounded(vectors):
    return BoundedSum(np.shape(vectors)[1]).fixed_point(vectors)


def unit_vectors(width):
    spike = np.r_[1.0, np.full(width - 1, 0.001)]
    vectors = np.stack([np.ones(width), spike, np.random.default_rng(0).normal(size=width)])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@given(arrays(st.sampled_from([np.float16, np.float32, np.float64, np.int64]), array_shapes(min_dims=2, max_dims=2)))
def test_any_values_end_within_the_bound(vectors):
    with np.errstate(all="raise"):
        assert (np.square(rounded(vectors)).sum(axis=1) <= NORM**2).all()


@pytest.mark.parametrize("byte", [b"\0", b"\x80", b"\xff"])
@pytest.mark.parametrize("width", [1, 2, 49, 150, 65_536])
def test_the_bound_holds_however_the_coins_fall(monkeypatch, byte, width):
    monkeypatch.setattr("os.urandom", lambda size: byte * size)
    vectors = np.vstack([unit_vectors(width) * scale for scale in (1 - 1e-16, 1, -1 - 3e-16, 1e308)])
    assert (np.square(rounded(vectors)).sum(axis=1) <= NORM**2).all()


def test_a_row_that_is_not_finite_counts_as_zeros_and_a_huge_one_keeps_its_direction():
    rows = [[np.nan, 0.5], [0.5, np.inf], [-np.inf, np.inf], [-1.7e308, 0], [5e-324, 0], [0, 1]]
    assert rounded(rows).tolist() == [[0, 0], [0, 0], [0, 0], [-NORM, 0], [0, 0], [0, NORM]]


def test_rounding_inside_the_bound_is_unbiased_and_independent(monkeypatch):
    seed_the_system(monkeypatch)
    exact = np.array([0.02, -0.3, 0.5, 17.25, -300.9])
    found = rounded(np.tile(exact / NORM, (40_000, 1)))
    assert np.abs(found - exact).max() < 1
    assert np.abs(found.mean(axis=0) - exact).max() < 0.01
    assert np.abs(np.corrcoef(found.T) - np.eye(5)).max() < 0.025


@pytest.mark.parametrize("width", [2, 150, 1000])
def test_at_the_bound_the_bias_is_a_few_thousandths_of_the_norm(monkeypatch, width):
    seed_the_system(monkeypatch)
    for vector in unit_vectors(width):
        mean = rounded(np.tile(3 * vector, (2000, 1))).mean(axis=0) / NORM
        assert np.linalg.norm(mean - vector) < 0.003
