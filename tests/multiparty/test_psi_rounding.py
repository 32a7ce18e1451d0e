import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit.errors import InputError
from hushfit.multiparty.psi.rounding import check_rounding


def numbers(digits, count=300):
    return [
        int("".join(map(str, [4, *row]))) for row in np.random.default_rng(digits).integers(0, 10, (count, digits - 1))
    ]


def in_a_spreadsheet(number):
    return int(str(number)[:15].ljust(len(str(number)), "0"))


def said(cells, capsys):
    check_rounding(pl.Series([cell and str(cell) for cell in cells], dtype=pl.String))
    return " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("digits", [16, 18, 20])
@pytest.mark.parametrize("form", ["{}", "{}.00", " {:,} ", "'{}", "00{}"])
def test_a_column_that_a_spreadsheet_rounded_is_refused(digits, form, capsys):
    cells = [form.format(in_a_spreadsheet(number)) for number in numbers(digits, 10)]
    with pytest.raises(InputError, match="only zeros after the 15th"):
        said([*cells, "11010119900307451X", "17", None], capsys)


@pytest.mark.parametrize(
    "cells",
    [
        numbers(18)[:290] + [in_a_spreadsheet(number) for number in numbers(18)[290:]],
        numbers(16)[:200] + [in_a_spreadsheet(number) for number in numbers(16)[200:]],
        [4111111111111110],
        [f"{float(number):.1f}" for number in numbers(18)],
        [str(number)[:17] + "00" for number in numbers(19)],
    ],
)
def test_ids_that_may_have_been_rounded_bring_a_warning(cells, capsys):
    assert "look rounded" in said(cells, capsys)


@pytest.mark.parametrize(
    "cells",
    [
        *(numbers(digits) for digits in (15, 16, 17, 18, 19, 39, 400)),
        range(10**17, 10**17 + 5000),
        [f"{number * 1000:020}" for number in range(300)],
        [f'="{in_a_spreadsheet(number)}"' for number in numbers(18)],
        [f"192.168.{number}.100.1000000" for number in range(300)],
        [None],
    ],
)
def test_whole_ids_pass_in_silence(cells, capsys):
    assert said(cells, capsys) == ""


def test_psi_refuses_rounded_ids_before_it_connects(tmp_path):
    table = pl.DataFrame({"id": [str(in_a_spreadsheet(number)) for number in numbers(16)]})
    with pytest.raises(InputError, match="only zeros after the 15th"):
        hushfit.psi(table, "id", peer_key=tmp_path / "absent.pem", connect="127.0.0.1:1")
