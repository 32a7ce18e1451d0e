import polars as pl
import pytest

import hushfit
from hushfit.data import Scope
from hushfit.errors import PolicyError
from hushfit.io.table import ReadOptions, read_table
from hushfit.multiparty.own_ids import OwnIds
from hushfit.multiparty.psi import IdRules
from hushfit.multiparty.summing.people import People
from hushfit.vertical.job import IdOptions, people_of

RULES = IdRules.of(["email"])
READERS = {
    "psi": lambda table, **scope: OwnIds.read(table, ["email"], RULES, Scope(**scope), ReadOptions()).rows,
    "sum": lambda table, **scope: People.read(table, ["email"], "spent", RULES, Scope(**scope), ReadOptions()).rows,
    "vertical": lambda table, **scope: people_of(read_table(table), IdOptions(id="email", kind="email", **scope)),
}
PLAIN, NAMED = "pat@example.org", "Pat <pat@example.org>"


def table_with(*emails):
    emails = [*(f"person{number}@example.org" for number in range(20)), *emails]
    return pl.DataFrame({"email": emails, "spent": range(len(emails))})


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(("erased", "left"), [(PLAIN, [NAMED]), (NAMED, [PLAIN, NAMED])], ids=["removed", "held"])
def test_an_erased_person_isnt_matched_under_another_spelling(read, erased, left):
    hushfit.erase(table_with(PLAIN, NAMED), "email", [erased], budget="people")
    with pytest.raises(PolicyError, match=r"another spelling.*header: 21\."):
        read(table_with(*left), budget="people")
    hushfit.erase(table_with(PLAIN, NAMED), "email", [left[0]], budget="people")
    assert read(table_with(PLAIN, NAMED), budget="people").table.cells.height == 20


def test_another_budgets_erasure_binds_no_stranger():
    hushfit.erase(table_with(PLAIN), "email", [PLAIN], budget="people")
    strangers = pl.DataFrame({"email": [NAMED, *(f"other{number}@example.com" for number in range(9))], "spent": 1})
    assert READERS["sum"](strangers, budget="others", distinct=True).table.cells.height == 10
