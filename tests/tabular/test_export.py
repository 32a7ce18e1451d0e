import datetime
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pyrage
import pytest

import hushfit
from hushfit import InputError, VerificationError
from hushfit.io.keys import MISSING
from hushfit.io.table import ReadOptions
from hushfit.runs.predict import predict_table
from hushfit.table_model.cells import places_of
from hushfit.table_model.model import TableModel
from hushfit.table_model.prefixes import keys_of
from hushfit.table_model.schema import Schema, Task
from hushfit.tabular.onnx.model import to_onnx

from support.clinic import clinic, train
from support.table_models import TASKS, levelled, random_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as onnxruntime loads.
import onnxruntime

STORED = Path(__file__).parents[1] / "stored/table-run-1"
HORIZON = 250.0


def run_onnx(exported, table, horizon=HORIZON):
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""}
    feed = {}
    for each in json.loads({entry.key: entry.value for entry in exported.metadata_props}["inputs"]):
        cells = pl.Series(np.full(table.height, horizon)) if each["column"] is None else table[each["column"]]
        feed[each["name"]] = (cells.fill_null("") if each["kind"] == "category" else cells.cast(pl.Float64)).to_numpy()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options).run(None, feed)


def assert_agrees(exported, model, table):
    horizon = HORIZON if model.task.kind == "survival" else None
    expected, got = predict_table(model, table, ReadOptions(), horizon=horizon), run_onnx(exported, table)
    if model.task.has_log_link:
        np.testing.assert_allclose(np.transpose(got), expected, rtol=1e-5)
    elif model.task.classes is None:
        np.testing.assert_allclose(got[0], expected["prediction"], rtol=0, atol=1e-5 * model.task.spread)
    else:
        assert got[0].tolist() == expected["prediction"].to_list()
        np.testing.assert_allclose(got[1], expected.select(f"p_{name}" for name in model.task.classes), 0, 1e-5)


@pytest.mark.parametrize(("kind", "width"), list(zip(TASKS, [0, 3, 3, 0, 2, 1], strict=True)))
def test_every_kind_of_model_and_column_agrees_with_predict(kind, width):
    rng, rows = np.random.default_rng(1), 2000
    columns = [
        levelled("prediction", bins=np.linspace(-3, 3, 1000).tolist()),
        levelled("prediction_", bins=[1]),
        levelled("v0", kind="date", bins=[-4000, 0, 19000]),
        levelled("病房", categories=["Heart", "Lung", "1"]),
        levelled("horizon", categories=[]),
    ]
    edges = [np.nan, np.inf, -np.inf, 1e300, -1e300, -3, 3, 1]
    days = [None, datetime.date(2000, 2, 29), datetime.date(1900, 3, 1), datetime.date(1969, 12, 31)]
    table = pl.DataFrame(
        {
            "prediction": np.append(edges, rng.normal(0, 2, rows - len(edges))),
            "prediction_": rng.choice(edges, rows),
            "v0": pl.concat([pl.Series(days), pl.Series(rng.integers(-40000, 40000, rows - 4)).cast(pl.Date)]),
            "病房": rng.choice(["Heart", " LUNG ", "1.0", "?", "", "Unseen"], rows),
            "years": rng.choice([*edges[:3], 0, -1, 0.25, 50], rows),
            "horizon": rng.choice(["x", "NA"], rows),
        }
    )
    model = random_model(columns, TASKS[kind], width, [(0, 5), (3, 4), (1, 6), (0, 1, 2), (2, 4, 5)])
    assert_agrees(to_onnx(model, {}), model, table)
    assert_agrees(to_onnx(model, {}), model, table[:1])
    assert len(run_onnx(to_onnx(model, {}), table[:0])[0]) == 0


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_model_with_no_column_answers_for_each_row(task):
    model = random_model([], task, 2)
    assert_agrees(to_onnx(model, {}), model, pl.DataFrame({"years": [1, 2, None]}))


def test_each_row_may_have_a_horizon_of_its_own():
    model = random_model([levelled("x", bins=[0, 1])], TASKS["survival"])
    horizons = [0, 50, 100, 399, 2000, -1, np.nan]
    risks, chances = run_onnx(to_onnx(model, {}), pl.DataFrame({"x": [0.5] * 7}), np.array(horizons))
    events = [0, 0.1, 0.2, 0.2 + 299 * 5e-4, 0.35 + 1.6, np.nan, np.nan]
    np.testing.assert_allclose(chances, 1 - np.exp(-risks * events))


@pytest.mark.parametrize("name", ["regression-run-1", "enclave-1", "federated-run-1/run", "table-run-2"])
def test_stored_runs_export(name, tmp_path):
    run = hushfit.load(STORED.parent / name)
    rows = pl.read_csv(STORED.parent / Path(name).parts[0] / "expected.csv", try_parse_dates=True)
    assert_agrees(onnx.load(hushfit.export(run, tmp_path / "model.onnx")), run.model, rows)


def levels_in_onnx(column, cells):
    """From a model whose prediction is the level."""
    schema = Schema(task=Task(target="y"), columns=(column, levelled("y", bins=[0])))
    tensors = [[0], np.arange(column.levels)[:, None], [], np.zeros((column.levels, 0)), np.zeros((0, 1))]
    model = TableModel(schema, *(np.asarray(tensor, np.float32) for tensor in tensors))
    return run_onnx(to_onnx(model, {}), pl.DataFrame({column.name: cells}))[0].tolist()


def test_spellings_reach_the_level_that_predict_gives_them():
    names = ["Heart", "a b", "Straße", "École", "ΟΔΟΣ", "心脏", "<=50K", "(a|b)*\\", "10²", "102", "NA.", "x..", "n.a"]
    names += ["0", "1", "-1", "1.000", "1000", "2.5", "250.01", "007", "İzmir", "m²"]
    cells = [*names, *MISSING, "STRASSE", "e\u0301cole", "οδος", "ＨＥＡＲＴ", "a \t b", "ab", "hearts", "None", "x"]
    cells += ["-0", "+0.000", "1,0", "1.00", "1,000", "+1.000", "01.000", "1.0000", "-1.000", "-01.0", "1000.000"]
    cells += ["2,50", "02.5", "2.05", "25", "7", "１", "10", "250.010"]
    cells = [form for cell in cells for form in (cell, cell.upper(), f"\ufeff {cell}\xa0\n", f"{cell}.", f"{cell}..")]
    cells += ["1e+03", "1.0E+3", "2,5e+00", "-1.000e-0", "2.5001e+02", "1e3", "1e+003", "1e-03"]
    cells += map("".join, np.random.default_rng(0).choice([*"00012.,-+5 ", "", "", ""], (20000, 6)))
    column = levelled("c", categories=names)
    expected = places_of(pl.Series(cells), column).tolist()
    differing = {
        cell
        for cell, level, found in zip(cells, expected, levels_in_onnx(column, cells), strict=True)
        if level != found
    }
    # These are no category, but their rare characters keep the export from telling.
    assert differing == {f"{name}.." for name in ("10²", "m²", "İzmir", "e\u0301cole")}


def test_a_row_whose_spelling_cannot_be_told_gets_no_prediction():
    model = random_model([levelled("c", categories=["1000", "fine", "สู่"])], TASKS["binary"])
    cells = ["ﬁne", "0.1e+04", "Zoë", "№ 5", "ผู้ป่วย", "கொடு", "हिन्दी", "한국"]
    classes, chances = run_onnx(to_onnx(model, {}), pl.DataFrame({"c": cells}))
    assert (classes == "").tolist() == np.isnan(chances[:, 0]).tolist() == [True] * 2 + [False] * 6


@pytest.mark.parametrize("prefix", [None, 2, 3])
def test_rare_spellings_are_matched_or_refused_and_never_misread(prefix):
    rng = np.random.default_rng(0)
    pieces = [*"fFisSßẞeEéệÊ120.,+ ²µμİıǰΣςｅ…‥½№€𝐞𐐀𐐨ｶカガﾞ가각ำาொொا", "ﬁ", "e+0", "na", "\ufeff"]
    pieces += [*"\u0301\u0302\u0307\u0323\u3099\u1100\u1161\u11a8\u0e39\u0e48\u0e4d\u0653\u064e\u1dc2"]
    cells = pl.Series(["".join(rng.choice(pieces, rng.integers(1, 5))) for _ in range(30000)]).unique().sort()
    # The keys that have most spellings, each under one of them.
    keyed = pl.DataFrame({"cell": cells, "key": keys_of(cells, prefix)}).drop_nulls()
    common = keyed.group_by("key").agg(pl.len(), pl.first("cell")).sort("len", "key", descending=True).head(300)
    names = common["cell"] if prefix is None else common["key"].filter(keys_of(common["key"], prefix) == common["key"])
    column = levelled("c", prefix=prefix, categories=names.to_list())
    cells = cells.append(names)
    expected, got = places_of(cells, column), np.array(levels_in_onnx(column, cells))
    assert [ascii(cell) for cell in cells.filter((got != expected) & ~np.isnan(got))] == []
    assert prefix or np.array_equal(got[-len(names) :], np.arange(len(names)))
    assert np.mean(got[expected < len(names)] == expected[expected < len(names)]) > 0.3


def test_a_thousand_long_categories():
    names = [f"Diagnosis {number} of the régional classification" for number in range(1000)]
    assert levels_in_onnx(levelled("c", categories=names), [*map(str.upper, names), "x", "?"]) == list(range(1002))


def test_a_trained_run_exports_the_same_sealed_or_not(tmp_path):
    table = clinic(2000)[0].with_columns(seen=(pl.int_range(2000) % 700 + 19000).cast(pl.Date))
    run = train(table, "readmitted", epsilon=3, out=tmp_path / "run")
    exported = onnx.load(hushfit.export(run.path, tmp_path / "a.onnx"))
    assert_agrees(exported, run.model, table)
    said = {entry.key: entry.value for entry in exported.metadata_props}
    assert set(said) == {"format", "task", "target", "classes", "inputs", "run", "epsilon", "delta", "unit"}
    assert (float(said["epsilon"]), float(said["delta"])) == (run.epsilon, run.label.delta)
    assert (said["run"], said["unit"]) == (run.label.run, run.label.unit)
    assert json.loads(said["classes"]) == list(run.model.task.classes)

    identity = pyrage.x25519.Identity.generate()
    (key := tmp_path / "key.txt").touch(0o600)
    key.write_text(f"{identity}\n")
    sealed = hushfit.seal(run.path, str(identity.to_public()), out=tmp_path / "run.age", release_only=True)
    assert hushfit.export(sealed, tmp_path / "b.onnx", identity=key).read_bytes() == (tmp_path / "a.onnx").read_bytes()


def test_refusals_write_nothing(tmp_path, monkeypatch):
    (taken := tmp_path / "taken.onnx").write_text("mine")
    with pytest.raises(InputError, match="never overwrites"):
        hushfit.export(STORED, taken)
    assert taken.read_text() == "mine"

    shutil.copytree(STORED / "release", tmp_path / "run/release")
    (tmp_path / "run/internal").mkdir()
    (tmp_path / "run/internal/FAILED.txt").touch()
    with pytest.raises(VerificationError, match="failed its audit"):
        hushfit.export(tmp_path / "run", tmp_path / "new.onnx")

    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"hushfit\[onnx\]"):
        hushfit.export(STORED, tmp_path / "new.onnx")
    assert not (tmp_path / "new.onnx").exists()


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_documented_example_needs_neither_torch_nor_hushfit(tmp_path):
    python("-m", "hushfit", "export", STORED, "--out", tmp_path / "model.onnx")
    manual = (Path(__file__).parents[2] / "docs/guides/using-a-model.md").read_text()
    example = manual.split("```python\n")[-1].split("```")[0]
    script = f"import sys\nsys.modules.update(torch=None, hushfit=None)\n{example}print(probabilities.tolist())"
    printed = python("-c", script, cwd=tmp_path, env=os.environ | {"LC_ALL": "C"})
    rows = pl.DataFrame({"age": [71, 45], "dose": [2.5, None], "ward": ["Heart", "Eye"], "weight": [80.0, 62.5]})
    np.testing.assert_allclose(json.loads(printed), hushfit.load(STORED).predict(rows)["p_No", "p_Yes"], 0, 1e-5)


def test_predicting_in_python_imports_no_torch():
    script = "import sys, hushfit; print(len(hushfit.load(sys.argv[1]).predict(sys.argv[2])), 'torch' in sys.modules)"
    rows = pl.read_csv(STORED / "expected.csv").height
    assert python("-c", script, STORED, STORED / "expected.csv").split() == [str(rows), "False"]


@pytest.mark.parametrize("prefix", [2, 3, 5])
def test_groups_of_codes_are_matched_as_predict_matches_them(prefix):
    rng = np.random.default_rng(prefix)
    pieces = [*"0000112..,eEs -", "１", "．", "ß", "病", "É", "na"]
    codes = pl.Series(["".join(rng.choice(pieces, rng.integers(0, 8))) for _ in range(3000)] + MISSING)
    groups = keys_of(codes, prefix).drop_nulls().unique().sort()
    column = levelled("code", prefix=prefix, categories=groups.sample(min(len(groups) - 2, 100), seed=0).to_list())
    cells = [*codes, *column.categories]
    expected, got = places_of(pl.Series(cells), column), levels_in_onnx(column, cells)
    differing = [(cell, found) for cell, level, found in zip(cells, expected, got, strict=True) if level != found]
    assert all(np.isnan(found) and re.search("s[.,．]*ß", cell) for cell, found in differing)
    assert set(expected) == set(range(column.levels))


def test_an_export_reads_both_spellings_of_a_boolean():
    known = {"words": ["False", "True"], "digits": ["0", "1", "2"], "both": ["1", "false", "true"]}
    model = random_model([levelled(name, categories=each) for name, each in known.items()], TASKS["binary"])
    cells = ["true", " FALSE", "1", "0.0", "1e+00", "2", "truer", "10", None]
    assert_agrees(to_onnx(model, {}), model, pl.DataFrame(dict.fromkeys(known, cells)))
