"""Cells that programs wrote are read by quick paths, which the standard library checks here."""

import datetime
from decimal import Decimal

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hushfit.io.cells import Shape, category_keys, count_shapes, parse_dates, parse_numbers, shapes
from hushfit.io.numbers import write_numbers
from hushfit.io.text import factorise, folded, per_distinct
from hushfit.io.typed import objects_text

cells = st.lists(st.none() | st.text("ab", max_size=3), max_size=30)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 10**6).map(lambda n: n / 1000)))
def test_a_typed_number_reads_back_under_either_mark(values):
    text = write_numbers(pl.Series(values, dtype=pl.Float64))
    assert not text.str.ends_with(".0").any()
    for mark in ".,":
        assert parse_numbers(text, mark).tolist() == values


@given(st.integers(1, 999), st.integers(0, 999), st.sampled_from(["", "-", "−"]))
def test_three_decimals_are_thousands_under_a_decimal_comma(whole, rest, sign):
    text = pl.Series([f"{sign}{whole}.{rest:03}"])
    minus = "-" if sign else ""
    assert parse_numbers(text, ".")[0] == float(f"{minus}{whole}.{rest:03}")
    assert parse_numbers(text, ",")[0] == int(f"{minus}{whole}{rest:03}")
    assert count_shapes(text)[Shape.AMBIGUOUS_POINT] == 1


@given(st.from_regex(r"[+-]?[0019]{1,5}(\.([0019]{1,2}|[0019]{4}))?", fullmatch=True))
def test_a_number_s_key_is_its_shortest_spelling(text):
    assert category_keys(pl.Series([text]))[0] == format((Decimal(text) + 0).normalize(), "f")


@given(st.lists(st.none() | st.from_regex(r"-?[019]{1,20}(\.[019]{1,20})?", fullmatch=True), min_size=1, max_size=9))
def test_a_column_of_bare_numbers_reads_as_it_does_beside_a_word(texts):
    alone, beside = (pl.Series(each, dtype=pl.String) for each in (texts, [*texts, "word"]))
    assert parse_numbers(alone, ".").tobytes() == parse_numbers(beside, ".")[:-1].tobytes()
    assert shapes(alone).tolist() == shapes(beside)[:-1].tolist()


@given(st.lists(st.none() | st.text(st.sampled_from(" 1.0é\0\ud800"), max_size=5), max_size=5))
def test_a_column_of_strings_reads_as_it_does_beside_a_number(values):
    assert objects_text(values, "A").to_list() == objects_text([*values, 1.5], "A").to_list()[:-1]


@given(st.datetimes(), st.sampled_from("T "), st.sampled_from(["", "Z", "+00:00"]))
def test_iso_times_agree_with_the_standard_library(moment, separator, zone):
    since = moment - datetime.datetime(1970, 1, 1)
    read = parse_dates(pl.Series([moment.isoformat(separator) + zone, moment.date().isoformat()]), "mdy")
    np.testing.assert_allclose(read, [since / datetime.timedelta(days=1), since.days], rtol=0, atol=1e-9)


@given(st.lists(st.text("aB1~ \t\n", max_size=6)))
def test_ascii_is_folded_as_python_would(texts):
    assert folded(pl.Series(texts, dtype=pl.String)).to_list() == [" ".join(text.lower().split()) for text in texts]


@given(cells | st.integers(254, 258).map(lambda count: [str(n) for n in range(count)] * 2))
def test_a_column_s_different_values_give_it_back(texts):
    values, codes = factorise(pl.Series(texts, dtype=pl.String))
    assert values.to_list() == list(dict.fromkeys(texts))
    assert [values[int(code)] for code in codes] == texts


def test_values_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(pl.Series, "hash", lambda cells: pl.Series([0] * len(cells), dtype=pl.UInt64))
    values, codes = factorise(pl.Series(["b", None, "a", "b"]))
    assert (values.to_list(), codes.tolist()) == (["b", None, "a"], [0, 1, 2, 0])


@given(cells)
def test_every_cell_but_null_gets_its_own_result(texts):
    def read(distinct):
        return pl.Series([len(text) for text in distinct], dtype=pl.Int64)

    expected = [None if text is None else len(text) for text in texts]
    assert per_distinct(pl.Series(texts, dtype=pl.String), read).to_list() == expected
