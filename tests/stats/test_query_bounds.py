"""One unit moves a statistic's query by no more than its bound, whatever the query's fields say."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushfit.io.table import Table
from hushfit.privacy.units import Units
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.queries.statistics import (
    ByBin,
    ByCategory,
    ByInterval,
    ClampedUnits,
    Counts,
    Crossed,
    EveryRow,
    HasValue,
    Sums,
    Tabulation,
    YesNo,
)
from hushfit.table_model.schema import Column

cells = st.sampled_from([None, "yes", "No", "1", "0", "2", "-1e300", "1e300", "2024-01-31", "a"])
lines = st.tuples(cells, cells)
names = st.sampled_from("xy")
points = st.sampled_from([-1e308, 0.0, 0.5, 1.0, 2.0, 19_753.0, 1e308])
edges = st.lists(points, min_size=1, max_size=4)  # In any order, and with repeats.
numerics = st.builds(Column, name=names, kind=st.sampled_from(["number", "date"])) | st.builds(
    YesNo, name=names, positive=cells
)
sides = st.one_of(
    st.builds(EveryRow),
    st.builds(HasValue, column=names),
    st.builds(ByCategory, column=names, names=st.lists(cells.filter(bool), max_size=3), with_other=st.booleans()),
    st.builds(ByBin, column=numerics, edges=edges, closed=st.booleans(), with_missing=st.booleans()),
    st.builds(ByInterval, column=numerics, cuts=edges),
)
partitions = sides | st.builds(Crossed, sides=st.lists(sides, max_size=3))
tabulations = st.builds(
    Tabulation, groups=partitions, cells=partitions, max_rows=st.integers(1, 3), once_per_group=st.booleans()
)
ranges = st.tuples(points, points)
queries = st.one_of(
    st.builds(Counts, tabulation=tabulations),
    st.builds(Sums, tabulation=tabulations, column=numerics, bounds=ranges, centre=points, size=st.floats(1e-300, 9)),
    st.builds(ClampedUnits, tabulation=tabulations, limits=st.lists(st.tuples(numerics, ranges), max_size=2)),
)


def rows_of(people):
    table = pl.DataFrame([line for own in people for line in own], dict.fromkeys("xy", pl.String), orient="row")
    owners = pl.Series([str(number) for number, own in enumerate(people) for _ in own], dtype=pl.String)
    return PrivateRows.unsplit(Table(table), Units.of_keys(owners))


@given(queries, st.lists(st.lists(lines, min_size=1, max_size=4), min_size=2, max_size=4))
def test_a_unit_adds_its_own_answer_which_is_within_the_bound(query, people):
    with np.errstate(over="ignore"):
        everyone, others, own = (query.exact(rows_of(some)) for some in (people, people[1:], people[:1]))
    assert np.array_equal(everyone, others + own)
    assert np.abs(own).sum() <= query.bound


def test_the_order_of_a_units_rows_decides_nothing():
    x = Column(name="x")
    once = Tabulation(groups=EveryRow(), cells=ByInterval(column=x, cuts=(5,)), max_rows=2, once_per_group=True)
    own = [("1", None), ("4", None), ("8", None)]
    for query in (
        Counts(tabulation=once),
        Sums(tabulation=once, column=x, bounds=(0, 8), centre=0, size=8),
        ClampedUnits(tabulation=once.model_copy(update={"max_rows": 3}), limits=((x, (0, 2)),)),
    ):
        assert np.array_equal(query.exact(rows_of([own])), query.exact(rows_of([own[::-1]])))


def test_crossed_sides_count_as_a_pivot_table_does():
    people = [[("a", "1"), ("a", "5"), ("b", "5")], [("b", "7"), ("c", "1"), ("a", None)]]
    by_x = ByCategory(column="x", names=("a", "b"))
    by_y = ByBin(column=Column(name="y"), edges=(5,), closed=False, with_missing=False)
    query = Counts(tabulation=Tabulation(groups=Crossed(sides=(by_x, by_y)), cells=EveryRow(), max_rows=4))
    assert query.exact(rows_of(people)).tolist() == [1, 1, 0, 2]


def test_a_table_too_large_to_number_its_cells_is_refused():
    wide = ByInterval(column=Column(name="x"), cuts=range(5000))
    with pytest.raises(ValueError, match="too many cells"):
        Tabulation(groups=Crossed(sides=(wide, wide)), cells=EveryRow(), max_rows=1)


def test_a_row_s_place_among_disordered_cuts_depends_on_no_other_row():
    values = [str(value) for value in np.random.default_rng(0).integers(0, 20, 60)]
    cuts = ByInterval(column=Column(name="x"), cuts=(15, 3, 9, 1, 18, 6, 12))
    alone = [cuts.places(rows_of([[(value, None)]]))[0] for value in values]
    assert cuts.places(rows_of([[(value, None) for value in values]])).tolist() == alone
