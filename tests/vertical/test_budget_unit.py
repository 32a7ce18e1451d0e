"""A firm whose budget protects another unit than the ID that it shares with its partner."""

import polars as pl
import pytest

import hushfit
from hushfit.errors import InputError, PolicyError
from hushfit.vertical.job import VerticalJob, VerticalOptions

TABLE = pl.DataFrame({"email": [f"p{n}@example.org" for n in range(600)], "card": range(600), "visits": [1, 2] * 300})


def job(table=TABLE, **options):
    return VerticalJob.read(table, VerticalOptions(id="email", kind="email", budget="people", **options))


@pytest.mark.parametrize("unit", ["card", "row"])
def test_the_unit_that_the_ledger_asks_for_can_be_given(unit):
    hushfit.stats.count(TABLE, unit=unit, budget="people", epsilon=0.5)
    with pytest.raises(PolicyError, match=f"Use `unit='{unit}'`"):
        job().spend("vertical train").quote()
    named = job(unit=unit)
    assert named.spend("vertical train").quote()[0].unit == unit
    assert {column.name for column in named.declared.columns} == {"card", "visits"} - {unit}


def test_a_unit_with_two_ids_is_refused():
    with pytest.raises(InputError, match=r"'card' repeat.*: 300"):
        job(TABLE.with_columns(pl.col("card") // 2), unit="card")
