import random

import polars as pl
import pytest

import hushfit
from hushfit.errors import HushfitError
from hushfit.io.table import Table
from hushfit.masking.proposal import propose
from hushfit.parts import Parts
from hushfit.redact import Redactor

FIRST = ["John", "Mary", "Priya", "Ahmed", "Olga", "Wei", "Carlos", "Emma", "Liam", "Noor"]
LAST = ["Smith", "Okafor", "Patel", "Nguyen", "Garcia", "Brown", "Ivanov", "Khan"]


def held(cells):
    return Parts.held(Table(cells))


def five_rows_each(header, value):
    draw = random.Random(1)
    return pl.DataFrame([{"customer_id": str(n), header: str(value(draw))} for n in range(35)] * 5)


@pytest.mark.parametrize(
    ("header", "value", "action"),
    [
        ("a", lambda r: f"{r.choice(LAST)}, {r.choice(FIRST)}".upper(), "drop"),
        ("a", lambda r: f"{r.choice(FIRST)} {r.choice(LAST)}".lower(), "drop"),
        ("a", lambda r: f"Dr {r.choice(LAST)}", "drop"),
        ("a", lambda r: f"{r.uniform(51, 52):.5f},{r.uniform(-1, 0):.5f}", "drop"),
        ("a", lambda r: f"XJH{r.randrange(10**9)}", "pseudonym"),
        ("Home", lambda r: r.randrange(4152000000, 4159999999), "pseudonym"),
        ("salary", lambda r: r.randrange(10**6, 10**7), "keep"),
        ("birth_serial", lambda r: r.randrange(15000, 35000), "date"),
        ("birth_ts", lambda r: r.randrange(10**8, 10**9), "date"),
        ("birth_month", lambda r: r.randint(1, 12), "drop"),
        ("birth_weight", lambda r: r.randrange(2500, 4500), "keep"),
        ("Mother_maiden", lambda r: r.choice(LAST), "drop"),
        ("小区", lambda r: r.choice(["阳光花园", "望京西园"]), "drop"),
        ("摘要", lambda r: r.choice(["工资", "转账-王建国"]), "redact"),
    ],
)
def test_details_are_found_when_people_have_several_rows(header, value, action):
    policy, _ = propose(held(five_rows_each(header, value)), None, names=False)
    assert policy.columns[header].action == action


@pytest.mark.parametrize(
    ("header", "value", "masked"),
    [
        ("Phone", "415-555-0142", "********0142"),
        ("出生年月", "1985.03", "1985"),
        ("CSRQ", "19850302", "1985"),
        ("BIRTHDT", "19850302", "1985"),
        ("入院时间", "2023年3月5日 14时", "2023"),
    ],
)
def test_a_proposed_rule_can_read_its_column(header, value, masked):
    assert set(hushfit.mask(five_rows_each(header, lambda _: value), names=False).table[header]) == {masked}


def test_kept_text_is_searched_for_names_or_says_that_it_was_not():
    table = held(five_rows_each("a", lambda r: r.choice(["rent", "food", "gift for Mary Smith"])))
    assert propose(table, None, names=False)[1]["a"].endswith("not searched for names")
    try:
        Redactor()
    except HushfitError as error:
        pytest.skip(str(error))
    assert propose(table, None, names=True)[0].columns["a"].action == "redact"
    months = held(five_rows_each("a", lambda r: r.choice(["jan", "feb", "mar", "oct", "nov", "dec"])))
    assert propose(months, None, names=True)[0].columns["a"].action == "keep"
