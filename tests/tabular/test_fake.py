from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import hushfit
from hushfit.io.table import ReadOptions, read_table
from hushfit.table_model.cells import places_of
from hushfit.table_model.encoding import level_weights
from hushfit.table_model.schema import Column, read_schema

from support.clinic import clinic, train
from support.table_models import TASKS, levelled, random_model

STORED = Path(__file__).parents[1] / "stored/table-run-1"
SCHEMA = {
    "columns": [
        {"name": "gain", "bins": [0, 3000, 9000], "whole_numbers": True, "shares": [0.8, 0.05, 0.1, 0.05]},
        {"name": "dose", "bins": [1.001, 1.2, 2.5], "decimal": ",", "shares": [0.3, 0.5, 0.2, 0]},
        {"name": "day", "kind": "date", "bins": ["2020-01-01", "2021-01-01"], "shares": [0.5, 0.3, 0.2]},
        {"name": "病区", "categories": ["心", "(Other)"], "shares": [0.5, 0.2, 0.2, 0.1]},
    ]
}


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_written_rows_read_back_with_the_schemas_shares(tmp_path, name):
    rows = hushfit.fake_rows(SCHEMA, 20_000, out=tmp_path / name, seed=0)
    assert rows.dtypes == [pl.Int64, pl.Float64, pl.Date, pl.String]
    assert (rows["gain"] == 0).sum() > 15_000
    assert rows["dose"].n_unique() > 100
    cells = read_table(tmp_path / name, ReadOptions()).cells
    for column in read_schema(SCHEMA).columns:
        shares = level_weights(places_of(cells[column.name], column), column.levels) / len(cells)
        assert np.allclose(shares, column.shares, atol=0.012)


def test_predict_and_a_dry_run_accept_them_and_no_real_id_is_among_them(cli, tmp_path):
    table = clinic()[0].with_columns(patient_id=pl.format("P{}", pl.int_range(4000) // 2), surname=pl.lit("Li"))
    run = train(table, "readmitted", unit="patient_id", epsilon=2, out=tmp_path / "run", progress=False)
    out = str(tmp_path / "fake.csv")
    fake = ["fake", f"{tmp_path}/run/release/schema.json", "--rows", "4000", "--out", out]
    assert cli(*fake).status == 0
    rows = pl.read_csv(out)
    assert rows.columns == table.columns
    assert rows["patient_id"].str.starts_with("fake-").all()
    assert rows["patient_id"].n_unique() == len(run.predict(out)) == 4000
    assert set(rows["readmitted"].drop_nulls()) == {"Yes", "No"}
    dry = ["train", out, "--target", "readmitted", "--unit", "patient_id", "--budget", "fake", "--dry-run"]
    assert cli(*dry, "--out", f"{tmp_path}/next").status == 0


@pytest.mark.parametrize(
    ("kind", "options"),
    [("count", {"exposure": "years"}), ("amount", {"weight": "years"}), ("survival", {"event": "seen"})],
)
def test_rows_for_a_log_link_are_sensible_and_train_the_same_kind_of_model(kind, options):
    schema = random_model([levelled("x", bins=[0, 1])], TASKS[kind]).schema
    bins = {"count": [0, 1, 2, 3], "amount": [0, 80.5, 900, 40_000], "survival": [-3, 30, 200, 900]}[kind]
    own = [
        Column(name="y", bins=bins, shares=[0.7, 0.2, 0.06, 0.03, 0.01]),
        Column(name="years", bins=[-0.01, 0.5, 2], bounds=(0, 8), shares=[0.1, 0.6, 0.3, 0]),
    ]
    columns = [next((each for each in own if each.name == column.name), column) for column in schema.columns]
    if kind == "survival":
        columns[-1] = Column(name="seen", categories=["0", "1"], shares=[0.6, 0.4, 0, 0])
    rows = hushfit.fake_rows(schema.model_copy(update={"columns": tuple(columns)}), 4000, seed=0)
    assert min(rows.select(cs.numeric()).min().row(0)) >= 0
    if kind != "survival":
        assert (rows["y"] == 0).sum() == pytest.approx(2800, abs=100)
    if kind == "count":
        assert rows["y"].dtype.is_integer()
        assert rows.filter(pl.col("years") == 0)["y"].max() == 0
        assert rows.filter(pl.col("years") > 1)["y"].mean() > 2 * rows.filter(pl.col("years") < 0.5)["y"].mean()
    assert train(rows, "y", epsilon=3, **options).model.task.kind == kind


def test_bad_requests_are_refused(tmp_path):
    for count in (0, 2.5, 10**9):
        with pytest.raises(hushfit.InputError, match="`n=`"):
            hushfit.fake_rows(STORED, count)
    with pytest.raises(hushfit.InputError, match="how common"):
        hushfit.fake_rows({"columns": {"age": "number"}}, 5)
    (tmp_path / "kept.csv").write_text("kept")
    with pytest.raises(hushfit.InputError, match="already exists"):
        hushfit.fake_rows(STORED, 5, out=tmp_path / "kept.csv")
