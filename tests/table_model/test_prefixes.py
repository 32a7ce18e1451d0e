import asyncio

import numpy as np
import polars as pl
import pytest

from hushfit import InputError
from hushfit.io.table import ReadOptions, read_table
from hushfit.runs.predict import predict_table
from hushfit.serving.predictor import BatchPredictor
from hushfit.table_model.cells import places_of
from hushfit.table_model.declaration import declare
from hushfit.table_model.prefixes import keys_of, parse_prefixes
from hushfit.table_model.schema import Column, Schema, read_schema
from hushfit.tabular.fake import draw_rows

from support.clinic import train


@pytest.mark.parametrize(
    ("prefix", "group", "codes"),
    [
        (3, "250…", ["250.83", "250.00", "250.0", "250", "250,83", "25083", " ２５０.１", "250.1 Diabetes"]),
        (3, "038…", ["038.9", "38.9", "38", "0389"]),
        (3, "389…", ["389", "389.1"]),
        (3, "e11…", ["E11.9", "e119", "E11"]),
        (4, "e119…", ["E11.9", "e119", "E11.90"]),
        (4, "038.1…", ["038.11", "38.19"]),
        (4, "250…", ["250", "250.00", "250.02"]),
        (3, "012…", ["01234", "01299-5678"]),
        (2, "01…", ["01067", "01999"]),
        (4, "m1…", ["M1 1AA", "m1"]),
        (2, "na…", ["NA12"]),
        (3, None, ["?", "N/A", "", None]),
    ],
)
def test_codes_fall_in_the_group_that_people_expect(prefix, group, codes):
    assert set(keys_of(pl.Series([*codes, group], dtype=pl.String), prefix)) == {group}


def test_typed_numbers_join_their_written_codes():
    frame = pl.DataFrame({"a": [38.9, 250.0, 8.123], "b": pl.Series([38.9, 250.83, 8], dtype=pl.Float32)})
    for cells in read_table(frame).cells:
        assert keys_of(cells, 3).to_list() == ["038…", "250…", "008…"]


@pytest.mark.parametrize("prefix", [1, 2, 3, 5])
def test_a_group_is_a_code_of_itself_whatever_the_other_cells(prefix):
    rng = np.random.default_rng(0)
    codes = pl.Series(["".join(rng.choice([*"0019.,eΣß -?…İ²", "na"], rng.integers(1, 7))) for _ in range(3000)])
    groups = keys_of(codes, prefix)
    assert keys_of(groups, prefix).to_list() == groups.to_list()
    assert [keys_of(codes[row : row + 1], prefix)[0] for row in range(20)] == groups[:20].to_list()


@pytest.mark.parametrize(
    "items", [["a"], ["=3"], ["a=0"], ["a=x"], ["a=3,"], ["a=21"], ["a=2", "A=3"], {"a": 2.5}, {"a": True}]
)
def test_bad_prefixes_are_refused(items):
    with pytest.raises(InputError, match="`prefix="):
        parse_prefixes(items)


def test_declaring_prefixes():
    table = read_table(pl.DataFrame({"Code": ["1"], "x=y": ["2"], "y": ["a"]}))

    def declared(prefix, drop=(), **columns):
        options = {"unit": None, "positive": None, "task": None, "keep": (), "categorical": ()}
        schema = read_schema({"columns": columns})
        return declare(table, schema, target="y", drop=drop, prefix=parse_prefixes(prefix), **options)

    groups = {"prefix": 3, "categories": [38, "V57"]}
    assert declared(["code=3"], code=groups).column("Code").categories == ("038…", "v57…")
    assert declared(["code = 2", "x=y=1"], code=groups).features == [
        Column(name="Code", kind="category", prefix=2),
        Column(name="x=y", kind="category", prefix=1),
    ]
    for arguments, problem in (([["y=1"]], "target"), ([["code=1"], ["code"]], "both"), ([["z=1"]], "no column")):
        with pytest.raises(InputError, match=problem):
            declared(*arguments)
    for column in ({"prefix": 3, "categories": ["250.1", "250.2"]}, {"prefix": 3, "kind": "number"}, {"prefix": 0}):
        with pytest.raises(InputError, match="prefix"):
            declared([], code=column)
    assert "prefix" not in Schema(columns=(Column(name="a"),)).model_dump_json()


def test_a_model_learns_groups_whose_codes_are_each_too_rare():
    rng, rows = np.random.default_rng(0), 3000
    starts = rng.choice(["038", "389", "NAN"], rows)
    table = pl.DataFrame(
        {
            "code": [f"{start}.{row}" for row, start in enumerate(starts)],
            "ward": rng.choice(["a", "b"], rows),
            "ill": np.where(rng.random(rows) < np.where(starts == "038", 0.9, 0.1), "yes", "no"),
        }
    )
    model = train(table, target="ill", epsilon=3, schema={"columns": {"code": {"prefix": 3}}}).model
    column = read_schema(model.schema.model_dump()).column("code")
    assert (column.prefix, column.categories) == (3, ("038…", "389…", "nan…"))

    new = [{"code": code, "ward": "a"} for code in ("38.9", "038", "389.9", "nan1", "V57", None)]
    predicted = predict_table(model, pl.DataFrame(new), ReadOptions()).drop("prediction").to_numpy()
    assert predicted[0, 1] == predicted[1, 1] > 0.6 > 0.4 > predicted[2, 1]
    predictor = BatchPredictor(model)
    np.testing.assert_allclose(
        asyncio.run(predictor.predict(predictor.cells_of(new))).predictions, predicted, atol=1e-6
    )

    even = column.knowing(shares=[0.2] * 5)
    fake = draw_rows(Schema(columns=(even,)), 300, rng)["code"]
    assert "038" in fake
    assert set(places_of(fake, even)) == {0, 1, 2, 3, 4}
