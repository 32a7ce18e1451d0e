"""The grid, judged on people whom it never saw, for weights in the clear and in shares."""

import numpy as np
import pytest

from hushfit.errors import PolicyError, ProtocolError
from hushfit.multiparty.sharing import FRACTION_BITS, run_locally
from hushfit.table_model.encoding import Term
from hushfit.table_model.schema import Column
from hushfit.vertical.scoring.grid import NO_PART, public_grid
from hushfit.vertical.scoring.shared_model import secret_grid
from hushfit.vertical.scoring.terms import agree_on_grid

from support.joint_scores import both_sides


def category(shares, effects):
    column = Column(name="c", categories=[f"v{at}" for at in range(len(shares))], shares=[*shares, 0, 0])
    return Term(column), np.append(effects - np.dot(shares, effects), [0, 0])


def number(slope):
    return Term(Column(name="n", bins=range(25), shares=[0.04] * 25 + [0])), slope * np.append(np.arange(-12, 13), 0)


ORDINARY = [category([0.2] * 5, each) for each in np.random.default_rng(0).normal(0, 0.4, (6, 5))]
BINARY = category([0.48, 0.52], [0, 2])


def in_the_clear(columns):
    return public_grid([term for term, _ in columns], np.concatenate([effects for _, effects in columns]))


def in_shares(columns):
    weights = np.concatenate([effects for _, effects in columns])
    mask = np.random.default_rng(0).integers(0, 2**64, len(weights), np.uint64)

    def program(party):
        share = party.input(0, weights, weights.shape, FRACTION_BITS)
        share = share.holding(share.words + (mask if party.number else -mask))
        return secret_grid(party, [term for term, _ in columns], [np.eye(len(each)) for _, each in columns], share)

    one, other = run_locally(program, program)
    assert one == other
    return one


def bands_and_levels(grid, columns):
    generator = np.random.default_rng(1)
    levels = [generator.choice(len(effects), 200_000, p=term.shares) for term, effects in columns]
    return grid.bands_of(sum(effects[own] for (_, effects), own in zip(columns, levels, strict=True))), levels


def agreed(grid, theirs=None):
    both_sides(lambda end: agree_on_grid(end, grid), lambda end: agree_on_grid(end, theirs or grid))


@pytest.fixture(params=[in_the_clear, in_shares])
def grid_of(request):
    return request.param


@pytest.mark.parametrize(
    "first",
    [ORDINARY[0], category([0.995, 0.005], [0, 9]), category([0.9, 0.1], [0, 3]), category([0.48, 0.52], [0, 1])],
    ids=["ordinary", "rare and extreme", "uncommon and strong", "even and strong"],
)
def test_no_band_is_small_or_gives_away_a_cell(grid_of, first):
    columns = [first, *ORDINARY[1:]]
    bands, levels = bands_and_levels(grid := grid_of(columns), columns)
    sizes = np.bincount(bands)
    assert len(sizes) == len(grid.values) > 2 and sizes.min() > 0.04 * len(bands)
    for (term, _), own in zip(columns, levels, strict=True):
        for level in np.flatnonzero(term.shares < 0.6):
            assert (np.bincount(bands, own == level) / sizes).max() < 1 - 0.4 * (1 - term.shares[level]) + 0.06
    agreed(grid)


def test_a_lone_number_is_not_narrowed_to_a_fifth_of_the_people(grid_of):
    bands, _ = bands_and_levels(grid := grid_of([number(0.1)]), [number(0.1)])
    assert np.bincount(bands).min() > 0.25 * len(bands) and grid.kept > 0.7


@pytest.mark.parametrize("columns", [[BINARY], [category([0.97, 0.03], [0, 1])]], ids=["even", "rare"])
def test_a_single_binary_column_is_refused(grid_of, columns):
    with pytest.raises(PolicyError, match="too few columns"):
        agreed(grid_of(columns))


def test_a_column_that_outweighs_the_rest_is_refused(grid_of):
    with pytest.raises(PolicyError, match="outweighs"):
        agreed(grid_of([category([0.48, 0.52], [0, 12]), *ORDINARY]))


def test_a_sender_whose_columns_were_all_dropped_has_nothing_to_hide():
    assert public_grid([], np.zeros(0)) == NO_PART
    agreed(NO_PART)


def test_the_two_sides_must_find_the_same_grid():
    with pytest.raises(ProtocolError, match="different grids"):
        agreed(in_the_clear(ORDINARY), theirs=in_the_clear(ORDINARY[1:]))
