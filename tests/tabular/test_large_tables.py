"""Whole jobs on tables that are spilled in parts."""

from unittest import mock

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hushfit
from hushfit.data import Dataset, Scope
from hushfit.errors import InputError
from hushfit.io.table import read_table
from hushfit.ledger import Ledger
from hushfit.parts import Parts
from hushfit.table_model.fit import groups
from hushfit.tabular.training import job

from support.brief_training import few_steps
from support.clinic import clinic, train
from support.in_parts import small_parts, spilled


@pytest.fixture(autouse=True)
def never_whole():
    """No job here may load a spilled table whole."""
    whole = Parts.in_memory.func

    def in_memory(parts):
        assert parts.is_held
        return whole(parts)

    with mock.patch.object(Parts, "in_memory", property(in_memory)):
        yield


def stays(rows=6000):
    return clinic(rows)[0].with_columns(
        patient_id=pl.format("P{}", pl.int_range(pl.len()) * 7 % (rows // 2) + 10_000),
        year=2020 + pl.int_range(pl.len()) % 5,
    )


@pytest.mark.parametrize("unit", [None, "patient_id"])
def test_a_run_in_groups_learns_verifies_and_is_audited_however_its_table_is_cut(tmp_path, unit):
    table = stays() if unit else stays().drop("patient_id")
    few_rows = mock.patch.multiple(groups, _GROUPS_FROM=0, _ROWS_A_PASS=(1000, 1500))
    with small_parts(30_000), few_rows:
        run = hushfit.train(table, "readmitted", unit=unit, epsilon=2, out=tmp_path / "run", holdout="year >= 2024")
    assert run.label.groups > 1 and not run.audit.failed
    assert f"into {run.label.groups} groups" in (tmp_path / "run/internal/report.html").read_text()
    hushfit.verify_run(tmp_path / "run")

    fresh, chances = clinic(3000, seed=1)
    truth = fresh["readmitted"] == "Yes"
    predicted = run.predict(fresh.with_columns(year=2022))["p_Yes"]
    assert roc_auc_score(truth, predicted) > roc_auc_score(truth, chances) - 0.03
    with small_parts(17_000):
        assert not hushfit.audit_run(tmp_path / "run", table.reverse(), references=2, canaries=1000).failed
        with pytest.raises(InputError, match="isn't the table"):
            hushfit.audit_run(tmp_path / "run", table[1:])


def test_an_evaluation_by_parts_finds_the_model_s_quality():
    run = train(clinic(4000)[0], "readmitted")
    fresh = clinic(8000, seed=2)[0].rename(str.upper)
    with small_parts(30_000):
        found = hushfit.evaluate(run, fresh, epsilon=3, budget="fresh", distinct=True)
    exact = roc_auc_score(fresh["READMITTED"] == "Yes", run.predict(fresh)["p_Yes"])
    assert found.metrics["auc"] == pytest.approx(exact, abs=0.02)


def test_the_same_rows_are_chosen_when_a_refusal_lies_in_another_part():
    table = stays(600).with_columns(consent=pl.Series(np.where(np.arange(600) % 97 == 96, "no", "yes")))
    scope = Scope(unit="patient_id", consent="consent", where="age < 80 and ward != Bone")
    refusing = table.filter(pl.col("consent") == "no")["patient_id"].implode()
    wanted = table.select(~pl.col("patient_id").is_in(refusing) & (pl.col("age") < 80) & (pl.col("ward") != "Bone"))
    held = Dataset.of(read_table(table), scope)
    with spilled(table, 600) as parts:
        rows = Dataset.of(parts, scope)
        positions = sorted(np.concatenate(list(rows.parts.map(lambda part: part.positions))))
        assert (rows.left_out, rows.unit_count) == (held.left_out, held.unit_count)
    assert positions == wanted.to_series().arg_true().to_list() == held.positions.tolist()


@pytest.mark.parametrize(
    ("last", "scope", "refusal"),
    [
        ({"patient_id": "P0"}, Scope(), "some of its values repeat"),
        ({"patient_id": None}, Scope(unit="patient_id"), "row 600 of"),
        ({"consent": "withdrawn"}, Scope(), "seems to record consent"),
        (
            {"consent": "no", "patient_id": "P0", "age": "1"},
            Scope(unit="patient_id", where="age > 9"),
            "record consent",
        ),
        ({"consent": "perhaps"}, Scope(unit="patient_id", consent="consent"), "row 600 of"),
        ({"age": "1,234"}, Scope(unit="patient_id", where="age > 9"), "row 600 of"),
    ],
)
def test_one_row_in_the_last_part_is_enough_for_a_refusal(last, scope, refusal):
    rows = [{"patient_id": f"P{row}", "consent": "yes", "age": "40"} for row in range(600)]
    with spilled(pl.DataFrame(rows), 600) as parts:
        assert Dataset.of(parts, scope).unit_count == 600
    with spilled(pl.DataFrame([*rows[:-1], rows[-1] | last]), 600) as parts, pytest.raises(InputError, match=refusal):
        Dataset.of(parts, scope)


@few_steps()
def test_a_rare_class_that_a_sample_misses_is_no_reason_to_refuse():
    table = clinic(6000, base=-4.5)[0]
    sample = job.TableJob.outcome_sample
    with small_parts(30_000), mock.patch.object(sample, "__defaults__", (20,)):
        assert train(table, "readmitted", epsilon=3).schema.task.kind == "binary"


def test_a_disk_that_would_fill_up_is_refused_before_the_charge():
    nearly_full = mock.patch("shutil.disk_usage", return_value=mock.Mock(free=10_000))
    with small_parts(30_000), nearly_full, pytest.raises(InputError, match="HUSHFIT_SCRATCH"):
        train(clinic(4000)[0], "readmitted")
    with Ledger.open() as ledger:
        assert not ledger.budgets()
