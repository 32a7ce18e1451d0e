"""`hushfit audit` must find again the sides that the run had, whatever chose its rows."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit import InputError
from hushfit.io.table import Table
from hushfit.parts import Parts
from hushfit.runs.label import ScopeRecord
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.table_model.schema import read_schema
from hushfit.tabular.attacks import _side_claim
from hushfit.tabular.audit import _as_chosen

from support.brief_training import shorten_plans
from support.clinic import clinic, train


def visits(people, seed):
    """Two rows a person, with a `dose` that tells each row from all others."""
    count, chance = 2 * len(people), np.random.default_rng(seed)
    return clinic(count, seed)[0].with_columns(
        patient=pl.Series(np.repeat(people, 2)),
        dose=pl.Series(chance.permutation(count) / 8),
        agreed=pl.Series(chance.choice(["yes", "no", None], count, p=[0.9, 0.05, 0.05]).tolist()),
        seen=pl.Series(chance.choice(["13/01/2024", "01/02/2024", "01/09/2024"], count)),
        code=pl.Series(chance.choice(["250.1", "250.8", "401.9", "401.1"], count)),
    )


class Stopped(Exception):
    pass


@pytest.fixture
def sides(monkeypatch):
    """By side: the doses that training was given, and then those of the rows that the audit would attack."""
    shorten_plans(monkeypatch)
    trained, real = {}, PrivateRows.units_in

    def side(self, asked):
        units = real(self, asked)
        if "dose" in self.table.cells:  # The audit's own rows have no cells.
            trained[asked.name] = set(self.table.cells["dose"][units.rows])
        return units

    def audited(run, table):
        found = {}
        with monkeypatch.context() as patch, pytest.raises(Stopped):
            patch.setattr(PrivateRows, "units_in", real)  # Or the audit's sides would replace training's.
            patch.setattr("hushfit.tabular.audit.audit_table", lambda _, __, rows, *___: stop(found, rows))
            hushfit.audit_run(run, table)
        doses, rows = found["rows"].cells["dose"], found["rows"]
        return set(doses[rows.source[rows.trained_on]]), set(doses[rows.source[~rows.trained_on]])

    def stop(found, rows):
        found["rows"] = rows
        raise Stopped

    monkeypatch.setattr(PrivateRows, "units_in", side)
    return trained, audited


def test_filters_consent_cohorts_and_a_warm_start_leave_the_audit_the_runs_own_sides(sides, tmp_path, monkeypatch):
    (trained, audited), january = sides, visits(range(10_000, 12_000), seed=0)
    options = {
        "budget": "clinic",
        "unit": "patient",
        "epsilon": 2,
        "where": "age >= 30",
        "consent": "agreed",
        "holdout": "seen >= 2024-07-01",
        "prefix": ["code=3"],
        "drop": ["seen"],
        "schema": {"columns": [{"name": "seen", "kind": "date", "date_order": "dmy"}]},
        "progress": False,
    }
    train(january, "readmitted", cohort="january", out=tmp_path / "a", **options)
    first = trained["training"], trained["held out"]

    newcomers = visits(range(20_000, 22_000), seed=1).with_columns(pl.col("dose") + 1000)
    both = pl.concat([january, newcomers])
    train(both, "readmitted", cohort="february", warm_start=tmp_path / "a", out=tmp_path / "b", **options)
    assert audited(tmp_path / "b", both.reverse()) == (trained["training"], trained["held out"])
    assert min(map(float, trained["training"])) >= 1000 and len(trained["held out"]) > 100
    assert audited(tmp_path / "a", january.reverse()) == first

    monkeypatch.setenv("HUSHFIT_LEDGER", f"sqlite:///{tmp_path / 'other.db'}")
    with pytest.raises(InputError, match="ledger that paid"):
        hushfit.audit_run(tmp_path / "b", both)


def test_a_warm_start_on_the_same_people_is_split_afresh_and_held_to_no_less_than_it_cost(sides, tmp_path):
    (trained, audited), table = sides, visits(range(1200), seed=0).drop("patient", "agreed", "seen", "code")
    train(table, "readmitted", epsilon=2, out=tmp_path / "a", progress=False)
    held_out_before = trained["held out"]
    label = train(table, "readmitted", warm_start=tmp_path / "a", out=tmp_path / "b", progress=False).label
    assert audited(tmp_path / "b", table) == (trained["training"], trained["held out"])
    # Independent coins: were the sides kept, the earlier model would tell them apart, beyond this run's claim.
    assert len(held_out_before & trained["held out"]) / len(held_out_before) == pytest.approx(0.15, abs=0.12)
    assert _side_claim(label).mu >= label.mu > label.charged.mu_squared**0.5

    audit = hushfit.audit_run(tmp_path / "b", table, references=2, canaries=1000, progress=False)
    assert not audit.failed and "this run alone" in audit["membership"]["private"]["verdict"]
    assert audit["empirical_epsilon"]["claimed_epsilon"] == label.epsilon > 2


def test_an_old_runs_audit_takes_no_row_for_a_member_that_its_release_read_otherwise():
    lines = [
        ("$5.00", "true", "1"),
        ("$(5.00)", "true", "2"),
        ("$ -", "true", "3"),
        ("7", "1", "4"),
        ("7", "true", "$ -"),
    ]
    table = Table(pl.DataFrame(lines, ["paid", "insured", "cost"], orient="row"))
    schema = read_schema({"task": {"target": "cost"}})

    def audited(release):
        label = SimpleNamespace(
            hushfit=release,
            scope=ScopeRecord(where=("paid < 10", "insured = true")),
            charged=SimpleNamespace(cohorts=None),
            budget="clinic",
            unit="row",
        )
        return _as_chosen(Parts.held(table), label, schema).positions.tolist()

    assert audited("0.1.0") == [0]
    assert audited("0.2.0") == [0, 1, 2, 3, 4]
