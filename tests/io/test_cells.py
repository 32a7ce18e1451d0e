import datetime
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushfit.io.cells import (
    CellReadings,
    ColumnFormat,
    Shape,
    category_keys,
    count_shapes,
    guess_format,
    identity_format,
    parse_dates,
    parse_numbers,
    shapes,
    spellings,
)


def column(*cells):
    return pl.Series(cells, dtype=pl.String)


def counts(**by_shape):
    return np.array([by_shape.get(shape.name.lower(), 0) for shape in Shape], dtype=float)


def identity_keys(cells):
    readings = CellReadings.for_ledger(cells)
    return readings.identities(identity_format(readings.identity_counts()))


def days(*moment):
    return datetime.datetime(*moment, tzinfo=datetime.UTC).timestamp() / 86400


@pytest.mark.parametrize("decimal", [".", ","])
def test_a_number_that_shows_its_format_is_read_by_it(decimal):
    expected = {
        "1.5": 1.5, "1,5": 1.5, "0,125": 0.125, "1234.567": 1234.567, "1.234,5": 1234.5, "1,234.5": 1234.5,
        "1,234,567": 1234567, "1.234.567": 1234567, "12,34,567": 1234567, "1\u202f234,5": 1234.5, "1'234.50": 1234.5,
        "1e3": 1000, "1,234E+02": 123.4, "$1,200.00": 1200, "-$5": -5, "12,5 €": 12.5, "(5)": -5, "5-": -5,
        "−3": -3, "１２．５": 12.5, "12%": 0.12, ".5": 0.5, "+7": 7, "70 kg": 70, "35岁": 35,
    }  # fmt: skip
    assert dict(zip(expected, parse_numbers(column(*expected), decimal), strict=True)) == pytest.approx(expected)


def test_a_spreadsheets_accounting_format_is_read_and_the_ledgers_keys_stay():
    cells = column(" $(1,200.50)", " $ (5.00) ", "(2,5) €", " $-   ", "- €", " $5.00 ")
    assert parse_numbers(cells, ".").tolist() == [-1200.5, -5, -2.5, 0, 0, 5]
    assert guess_format(count_shapes(cells)).kind == "number"
    assert np.isnan(parse_numbers(column("$(-5)", "$()", "$(5", "$--", "-"), ".")).all()
    assert identity_keys(column("$(5.00)")).to_list() == ["$(5.00)"]


def test_only_ambiguous_numbers_follow_the_decimal_mark():
    assert parse_numbers(column("1.234", "-1,234"), ".").tolist() == [1.234, -1234]
    assert parse_numbers(column("1.234", "-1,234"), ",").tolist() == [1234, -1.234]


def test_what_is_no_finite_number_is_missing():
    cells = column(None, "?", "inf", "1e999", "11th", "5k", "1-2", "(5", "--5", "1,2,3", "1.2.3", "10²", "<30", "12 34")
    assert np.isnan(parse_numbers(cells, ".")).all()


@pytest.mark.parametrize("order", ["dmy", "mdy"])
def test_a_date_that_shows_its_order_is_read_by_it(order):
    cells = column(
        *("2024-01-31", "2024/1/31", "2024年1月31日", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024"),
        *("31-JAN-24", "31JAN2024", "January 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31T02:00:00+02:00"),
        "1/31/2024 12:00 AM",
    )
    assert parse_dates(cells, order).tolist() == [days(2024, 1, 31)] * len(cells)


def test_ambiguous_dates_follow_the_order_and_impossible_ones_are_missing():
    assert parse_dates(column("01/02/2024"), "dmy")[0] == days(2024, 2, 1)
    assert parse_dates(column("01/02/2024"), "mdy")[0] == days(2024, 1, 2)
    assert np.isnan(parse_dates(column("2023-02-29", "13/13/2024", "0000-00-00", "2024", "may", None), "dmy")).all()


@given(st.datetimes(datetime.datetime(1000, 1, 1)))
def test_dates_agree_with_the_standard_library(moment):
    moment = moment.replace(microsecond=0)
    cells = column(moment.isoformat(), moment.strftime("%d/%m/%Y %I:%M:%S %p"), moment.strftime("%b %d, %Y %H:%M:%S"))
    assert parse_dates(cells, "dmy") == pytest.approx(days(*moment.timetuple()[:6]), abs=1e-7, rel=0)


@pytest.mark.parametrize(
    "same",
    [
        ("New York", " new  YORK ", "New\xa0York", "Ｎｅｗ York", "New York."),
        ("Straße", "STRASSE"),
        ("Zürich", "Zu\u0308rich"),
        ("1", "1.0", "1,0", "01", "+1", "1.000000000000000000e+00"),
        ("250.83", "250,830"),
    ],
)
def test_spellings_of_a_category_share_a_key(same):
    keys = category_keys(column(*same))
    assert keys.n_unique() == 1
    assert not keys.has_nulls()


def test_different_people_keep_different_keys():
    ids = column("110101199003071234", "110101199003071235", "1", "1,000", "10", "100", "1e2", "12e345", "12e346", "-1")
    assert category_keys(ids).n_unique() == len(ids)


def test_missing_tokens_are_null_but_none_is_an_answer():
    cells = column("", "?", "NA", "n/a", "NaN", "NULL", "#N/A", None, " None ")
    assert category_keys(cells).to_list() == [None] * 8 + ["none"]
    assert spellings(cells).to_list() == [None] * 8 + ["None"]


def test_each_shape_has_its_examples():
    examples = {
        Shape.MISSING: [None, "?"],
        Shape.INTEGER: ["0", "100", "1 234", "149190"],
        Shape.SMALL_INTEGER: ["12", "-3", "$99"],
        Shape.DECIMAL_POINT: ["1.5", "0.123", "1,234,567"],
        Shape.DECIMAL_COMMA: ["1,5", "1.234,5"],
        Shape.AMBIGUOUS_POINT: ["1.234"],
        Shape.AMBIGUOUS_COMMA: ["$1,234"],
        Shape.DATE: ["2024-01-02", "05/05/2024"],
        Shape.DATE_DAY_FIRST: ["13/01/2024"],
        Shape.DATE_MONTH_FIRST: ["01/13/2024"],
        Shape.DATE_AMBIGUOUS: ["01/02/2024"],
        Shape.EMAIL: ["a.b@example.org"],
        Shape.PHONE: ["+44 20 7946 0958", "(212) 555-0147", "13800138000", "020 7946 0958"],
        Shape.ID_NUMBER: [
            *("11010519491231002X", "078-05-1120", "GB82 WEST 1234 5698 7654 32", "4111 1111 1111 1111"),
            "123e4567-e89b-12d3-a456-426614174000",
        ],
        Shape.TEXT: ["None", "[0-10)", "V57"],
    }
    assert set(examples) == set(Shape)
    for shape, cells in examples.items():
        assert shapes(column(*cells)).tolist() == [shape] * len(cells), cells


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (counts(integer=90, text=5, missing=900), ColumnFormat("number")),
        (counts(integer=50, text=50), ColumnFormat("category")),
        (counts(decimal_comma=9, ambiguous_point=90), ColumnFormat("number", ",")),
        (counts(integer=9, ambiguous_point=9), ColumnFormat("number", ",")),
        (counts(ambiguous_point=90), ColumnFormat("number", ".")),
        (counts(date_ambiguous=40, date_month_first=60), ColumnFormat("date", date_order="mdy")),
        (counts(phone=90, integer=10), ColumnFormat("identifier")),
        (counts(phone=10, integer=90), ColumnFormat("number")),
        (counts(missing=5), ColumnFormat("empty")),
    ],
)
def test_format_from_exact_counts(seen, expected):
    assert guess_format(seen) == expected


@pytest.mark.parametrize(
    ("cells", "separators", "expected"),
    [
        (["1", "1.015", "1.025"], [",", ";", "\t", None], [1, 1.015, 1.025]),
        (["1", "1,015", "1,025"], [",", ";", "\t", None], [1, 1.015, 1.025]),
        (["0", "100", "33.333"], [","], [0, 100, 33.333]),
        (["5", "950", "1.234"], [";", "\t", None], [5, 950, 1234]),
        (["0", "2.174"], [";"], [0, 2174]),
        (["0", "5", "950", "1,234"], [",", ";", "\t", None], [0, 5, 950, 1234]),
    ],
)
@pytest.mark.parametrize("noise", [0, 20])
def test_an_ambiguous_mark_beside_integers(cells, separators, expected, noise):
    seen = 300 * np.bincount(shapes(column(*cells)), minlength=len(Shape)) + noise
    for separator in separators:
        assert (
            parse_numbers(column(*cells), guess_format(seen, noise, separator=separator).decimal).tolist() == expected
        )


def test_identity_keys_stay_as_ledgers_hold_them():
    assert identity_keys(column(*["1", "1.015"] * 20)).to_list()[:2] == ["1", "1015"]


def test_counts_within_the_noise_are_no_evidence():
    seen = counts(ambiguous_comma=500, decimal_point=25, date_day_first=20, text=-30)
    default = ColumnFormat("number", ",", "mdy")
    assert guess_format(seen, noise=10, default=default) == default
    assert guess_format(seen, default=default) == ColumnFormat("number", ".", "dmy")


def test_two_cells_do_not_overrule_a_known_decimal_mark():
    assert guess_format(counts(integer=1, ambiguous_point=1), default=ColumnFormat("number", ".")).decimal == "."


def test_identity_survives_saving_again():
    assert identity_keys(column("0.1", "1234.5", "7", "Paris", "?")).equals(
        identity_keys(column("0,10000000149011612", "1.234,50", "7,0", "PARIS", None))
    )
    dates = identity_keys(column("2024-01-31", "2024-02-01"))
    assert dates.equals(identity_keys(column("1/31/2024", "2/1/2024 00:00")))
    assert dates.n_unique() == 2
    assert identity_keys(column("16777216", "16777217", "110101199003071234", "110101199003071235")).n_unique() == 4


PIECES = [*"0123456789.,-/:+e%$() ", "2024", "234", "12/", "jan", "e+99", "e999", "年", "٣", "\0", "9" * 30]
any_cell = st.none() | st.text(max_size=8) | st.lists(st.sampled_from(PIECES), max_size=7).map("".join)


@given(st.lists(any_cell, max_size=12), st.lists(any_cell, max_size=12))
def test_a_cell_reads_the_same_whatever_is_beside_it_and_never_warns(first, second):
    readers = [
        category_keys,
        spellings,
        shapes,
        lambda cells: parse_numbers(cells, ","),
        lambda cells: parse_dates(cells, "mdy"),
    ]
    with warnings.catch_warnings(action="error"):
        assert len(identity_keys(column(*first, "1e300"))) == len(first) + 1
        for read in readers:
            apart = [*read(column(*first)), *read(column(*second))]
            np.testing.assert_equal(list(read(column(*first, *second))), apart)
