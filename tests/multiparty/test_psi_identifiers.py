import polars as pl
import pytest

from hushfit.errors import InputError
from hushfit.io.table import read_table
from hushfit.multiparty.psi import IdRules, keys_of

PHONE, EMAIL = {"kinds": ("phone",), "region": "US"}, {"kinds": ("email",)}


def keys(cells, **rules):
    return keys_of([pl.Series(cells, dtype=pl.String)], IdRules(**rules)).to_list()


@pytest.mark.parametrize(
    ("spellings", "rules"),
    [
        (["AB-12", " ab-12\t", "ＡＢ－１２", "A\u200bB\u00ad–12", "\ufeffab-12"], {}),
        (["José Straße", "JOSE\u0301 \u00a0STRASSE"], {}),
        (["123", "123.0", "123.00", "123,0", '="123"', "１２３"], {}),
        (["7", "007", "7.0"], {"ignore_zeros": True}),
        (["A-1", "a 1", "A.1", "A1"], {"ignore_punctuation": True}),
        (["(202) 555-0143", "+1 202 555 0143", "2025550143.0", "1-202-555-0143", "'+12025550143"], PHONE),
        (["ann@example.org", "Ann <ANN@Example.org>", "mailto:ann@example.org"], EMAIL),
        (["ann@example.org", "ann@example.org;", "Ann < ann@example.org >,", "'ann@example.org'"], EMAIL),
    ],
)
def test_spellings_of_one_id_meet(spellings, rules):
    (key,) = set(keys(spellings, **rules))
    assert key is not None


@pytest.mark.parametrize(
    ("ids", "rules"),
    [
        (["7", "007", "0", "7.1", "7.10", "7.000", "-7", "1e17", "A-1", "A 1", "A1", "jose", "josé"], {}),
        (["110101199003074514", "110101199003074515"], {}),
        (["aB", "Ab"], {"match_case": True}),
        (["202 555 0143", "202 555 0143 ext. 2", "+44 20 2555 0143"], PHONE),
        (["a.b@example.org", "ab@example.org", "ab+x@example.org"], EMAIL),
    ],
)
def test_different_ids_stay_apart(ids, rules):
    assert len(set(keys(ids, **rules)) - {None}) == len(ids)


@pytest.mark.parametrize(
    ("cells", "rules"),
    [
        ([None, "", " ", "\u200b", "N/A", "Missing", "NULL", "unknown", "未知", "-", "***"], {}),
        (["1.1E+17", "1,10101E+17", "1e+17", "1.1e17"], {"ignore_punctuation": True}),
        (["110.1E+15", "1,1 E+17", "1.E+17", "'1.1E+17", '="1.1E+17"', "4.111111111111111e+15"], {}),
        (["555-0143", "call me", "9999999999", None], PHONE),
        (["ann", "ann@", "a@example.org; b@example.org"], EMAIL),
    ],
)
def test_unusable_ids_have_no_key(cells, rules):
    assert keys(cells, **rules) == [None] * len(cells)


def test_the_parts_of_an_id_cannot_run_together():
    found = keys_of([pl.Series(["ab", "a", "a1:b", "a", "a"]), pl.Series(["c", "bc", "c", "b1:c", None])], IdRules())
    assert found[:4].n_unique() == 4
    assert found.is_null().to_list() == [False] * 4 + [True]


@pytest.mark.parametrize("rules", [{"kinds": ("phone",)}, PHONE | {"region": "QQ"}, {"kinds": ("text", "text")}])
def test_rules_that_do_not_fit_are_refused(rules):
    with pytest.raises(InputError):
        keys(["1"], **rules)


def test_a_long_id_stored_as_a_float_has_no_key():
    cells = read_table(pl.DataFrame({"id": [123.0, 110101199003074514.0]})).cells["id"]
    assert keys(cells) == [*keys(["123"]), None]
