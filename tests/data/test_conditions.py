import re

import numpy as np
import polars as pl
import pytest

from hushfit import InputError
from hushfit.data.conditions import Condition, check_publishable, parse_conditions
from hushfit.io.table import Table, read_table
from hushfit.table_model.schema import read_schema

from support.in_parts import holds

TABLE = read_table(
    pl.DataFrame(
        {
            "age": ["17", "18", "18,5", "?", "old"],
            "band": ["<30", ">30", "[70-80)", "[80-90)", None],
            "Ward name": ["Ear and Throat", "HEART ", "OR", "Alzheimer's", "heart or lung"],
            "age>65": ["no", "yes", "no", "no", "no"],
            "in and out": ["1.0", "01", "2", "2", "2"],
            "年龄": ["１７", "18", "19", "20", "21"],
            "seen": ["2024-06-30 23:59:59", "2024-07-01", "13/07/2024", "01/02/2024", "2024-06-30T12:00"],
            "cost": ["1,234", "5", "$2,000.50", "0.5", None],
        }
    )
)


def passing(text, table=TABLE, **columns):
    schema = read_schema({"columns": columns})
    return np.flatnonzero(np.all([holds(each, table, schema) for each in parse_conditions([text], table)], 0)).tolist()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("age >= 18", [1, 2]),
        ("AGE<18", [0]),
        ("age ≤ 18.0", [0, 1]),
        ("age == 18.0", [1]),
        ("age != 18", [0, 2, 4]),
        ("age is missing", [3]),
        ("band IS NOT  MISSING and age > 17", [1, 2]),
        ("band = <30", [0]),
        ("band=>30", [1]),
        ("band in ([70-80), [80-90)) and age is missing", [3]),
        ("band not in ('<30', >30)", [2, 3]),
        ("ward name = 'ear and throat'", [0]),
        ('"Ward name" in [heart, OR]', [1, 2]),
        ("Ward name = Alzheimer's", [3]),
        ('Ward name = "heart or lung"', [4]),
        ("age>65 = yes", [1]),
        ("in and out in (1) and 年龄>=18", [1]),
        ("seen <= 2024-06-30", [0, 3, 4]),
        ("seen > 2024-06-30", [1, 2]),
        ("seen >= 2024-06-30 12:00", [0, 1, 2, 4]),
        ("cost > 1", [0, 1, 2]),
    ],
)
def test_a_condition_picks_its_rows_and_its_text_parses_back(text, rows):
    assert passing(text) == rows
    conditions = parse_conditions([text], TABLE)
    assert parse_conditions([each.text for each in conditions], TABLE) == conditions


def test_any_name_and_value_survive_being_published():
    rng = np.random.default_rng(0)
    pieces = [*"a1\"'`“,()[=<|或", " and ", " or ", " in (", " is missing", "not "]
    for _ in range(100):
        name, *values = (f"{''.join(rng.choice(pieces, 3))}x".strip() for _ in range(3))
        table = read_table(pl.DataFrame({name: values}))
        for condition in (Condition(name, "not in", tuple(values)), Condition(name, "=", (values[0],))):
            assert parse_conditions([condition.text], table) == [condition]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("Ward name = heart or lung", "no `or`"),
        ("Ward name = 'heart' OR age > 3", "no `or`"),
        ("band in (a) or age in (1)", "no `or`"),
        ("band = a || b", "no `or`"),
        ("band is missing or age > 3", "no `or`"),
        ("Ward name = Ear and Throat", "in quotes"),
        ("Ward name = heart, lung", "in (a, b)"),
        ("band = a && age > 3", "`and`"),
        ("age > 3 and", "Write a column"),
        ("age => 18", ">="),
        ("age === 18", "in quotes"),
        ("band = 'a", "in quotes"),
        ("band in (a, b", "closing bracket"),
        ("band in ()", "left out"),
        ("band = NA", "is missing"),
        ("agee > 3", "Did you mean 'age'"),
        ("", "Write a column"),
        ("age > 1,000", "1234.5"),
        ("age > inf", "1234.5"),
        ("seen > 01/07/2024", "2024-07-01"),
        ("seen > 2024-02-30", "2024-07-01"),
        ("band > 30", "is a number"),
        ("age > 2024-01-01", "is a date"),
        ("Ward name != haert", "spelling"),
    ],
)
def test_what_could_be_misread_is_refused_with_a_remedy(text, remedy):
    with pytest.raises(InputError, match=re.escape(remedy)):
        passing(text)


def test_other_rows_never_settle_how_a_cell_is_read():
    # 13/07/2024 and $2,000.50 show their columns' formats, but each is one person's cell.
    for text, cell, field in (("seen >= 2024-01-15", "seen", "date_order"), ("cost > 100", "cost", "decimal")):
        with pytest.raises(InputError, match=f"{cell}.*row [14] of the data.*{field}"):
            passing(text)
    with pytest.raises(InputError, match="date_order"):
        passing("seen >= 2024-01-15", seen={"date_order": "ymd"})
    assert passing("seen < 2024-01-15", SEEN={"date_order": "mdy"}) == [3]
    assert passing("seen < 2024-01-15", seen={"date_order": "dmy"}) == []
    assert passing("cost > 100", cost={"decimal": "."}) == [0, 2]
    assert passing("cost > 100", cost={"decimal": ","}) == [2]


@pytest.mark.parametrize("name", ["Case", "patient_id", "email", "last_name", "id", "姓名"])
def test_a_condition_cannot_publish_a_person(name):
    with pytest.raises(InputError, match="could name a person") as refusal:
        check_publishable(Condition(name, "!=", ("8123",)), "case")
    assert "8123" not in str(refusal.value)
    check_publishable(Condition(name, "is not missing"), "case")
    check_publishable(Condition("discharge_disposition_id", "!=", ("11",)), "case")
    check_publishable(Condition("student", "=", ("yes",)), "case")


def test_a_spreadsheets_serial_day_is_compared_as_the_date_that_the_model_reads():
    table = read_table(pl.DataFrame({"day": ["2024-08-01", "45505", "20240801", "45400"], "n": ["1", "2", "3", "4"]}))
    assert passing("day >= 2024-07-01", table) == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("smoker = true", [0, 1]),
        ("smoker = 1", [0, 1]),
        ("smoker != false", [0, 1, 4]),
        ("smoker in (0, 2)", [2, 3, 4]),
    ],
)
def test_a_boolean_is_the_same_as_a_word_and_as_a_digit(text, rows):
    assert passing(text, read_table(pl.DataFrame({"smoker": ["True", "1", "false", "0.0", "2", None]}))) == rows


def test_the_work_grows_no_faster_than_the_clauses(monkeypatch):
    folded = []
    monkeypatch.setattr("hushfit.data.conditions.fold_name", lambda name: folded.append(name) or name)
    text = " and ".join(f"x > {limit}" for limit in range(30))
    assert len(parse_conditions([text], Table(pl.DataFrame({"x": ["1"]})))) == 30
    assert len(folded) <= 4 * 30
