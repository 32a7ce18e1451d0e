"""`federate.evaluate` and a site's own quality, against scikit-learn on the same rows."""

import json
import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import hushfit
from hushfit import federate
from hushfit.errors import InputError, PolicyError
from hushfit.federated.evaluation import own_quality
from hushfit.federated.measuring.signed import MODEL, checked_result
from hushfit.federated.protocol import messages
from hushfit.federated.protocol.site_filter import SiteFilter
from hushfit.federated.tables.site_table import SiteTable
from hushfit.ledger import Ledger
from hushfit.runs.label import ScopeRecord
from hushfit.runs.run import Run
from hushfit.system.run_layout import RESULT
from hushfit.table_model.cells import encode, outcomes_of
from hushfit.table_model.queries.rows import PrivateRows
from hushfit.tabular.evaluation.exact import exact_figures

from support.brief_training import few_steps
from support.clinic import clinic, train
from support.measuring import away, joined, parts_of, rich_trial
from support.table_models import TASKS, levelled, random_model
from support.table_sites import SCHEMA, at_home, clinics

JOB = """
format = 1
purpose = "Check the model"
target = "readmitted"
epsilon = 20
[columns]
age = "number"
ward = { categories = ["Bone", "Heart", "Lung"] }
readmitted = { categories = ["No", "Yes"] }
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with at_home(tmp_path_factory.mktemp("trainer")), few_steps():
        return train(clinic(5000, 9)[0], "readmitted", epsilon=3, schema=SCHEMA)


def evaluate(trial, run, **options):
    with trial.coordinating() as hub:
        return federate.evaluate(hub, run, **{"epsilon": 20} | options)


def by_scikit_learn(run, table):
    chances, truth = run.predict(table)["p_Yes"].to_numpy(), (table["readmitted"] == "Yes").to_numpy()
    return {
        "auc": metrics.roc_auc_score(truth, chances),
        "accuracy": metrics.accuracy_score(truth, chances > 0.5),
        "brier": metrics.brier_score_loss(truth, chances),
        "mean_prediction": chances.mean(),
        "observed_rate": truth.mean(),
    }


def is_close(found, exact):
    """The AUC comes from a histogram, whose bins add to its error."""
    return found.metrics == {name: pytest.approx(exact[name], abs=0.02 if name == "auc" else 0.008) for name in exact}


def last_said(trial):
    said = {}
    trial.watch = lambda _, request: said.update({type(part): part for part in parts_of(request)})
    return said


def looks():
    with Ledger.open() as ledger:
        entries = [entry for budget in ledger.budgets() for entry in ledger.history(budget.name)]
    return [entry.details["model"] for entry in entries if entry.kind == "look" and entry.action == own_quality.LOOK]


def test_quality_matches_the_pooled_table_and_each_site_then_sees_its_own(tmp_path, run, capsys):
    tables = [table.with_columns(pl.col("age") + 25) for table in clinics()]
    coded = tables[2].with_columns(pl.col("readmitted").str.slice(0, 1))  # Y and N
    trial = joined(tmp_path, [*tables[:2], coded])
    said = last_said(trial)
    found = evaluate(trial, run, out=tmp_path / "page.html")

    assert is_close(found, by_scikit_learn(run, pl.concat(tables)))
    assert "age" in found.drifted and found.drift["ward"].distance.value < 0.05
    assert trial.charges() == [[found.id]] * 3
    assert (found.sites, found.epsilon) == (("site-0", "site-1", "site-2"), 20)
    assert "site-0, site-1 and site-2" in (tmp_path / "page.html").read_text()

    terms = said[messages.Proposal].terms
    files = checked_result(said[messages.Farewell].release, terms)[0]
    assert json.loads(files[RESULT])["metrics"]["auc"]["value"] == found.metrics["auc"]
    assert (terms.job.target, terms.job.chosen["model"]) == ("readmitted", run.label.run) and MODEL in files
    with trial.home(2):
        table = SiteTable.open(coded, {"budget": "own"})
        own = own_quality.look_after_run(table, SiteFilter(terms=terms), files, stays_connected=False)
        assert own.metrics == pytest.approx(by_scikit_learn(run, tables[2]), abs=1e-6)
        assert looks() == [run.label.run]
    assert f"{own.metrics['auc']:.3f}" in capsys.readouterr().err


def test_after_a_drop_out_the_figures_are_those_of_the_sites_that_stayed(tmp_path, run):
    tables = [*clinics()[:2], clinic(6000, 2, base=2)[0]]
    trial = joined(tmp_path, tables)
    away(trial, 2, 4)  # It has given its histogram of scores, and not its means.
    found = evaluate(trial, run)
    assert is_close(found, by_scikit_learn(run, pl.concat(tables[:2])))
    assert (found.sites, found.left_out) == (("site-0", "site-1"), ("site-2",))
    assert "After drop-outs" in " ".join(found.notes)
    assert trial.charges() == [[found.id]] * 3


@pytest.mark.parametrize(("words", "is_doubted"), [(("back", "home"), True), (("Y", "N"), False)])
def test_an_evaluation_gives_no_quality_if_a_site_lacks_the_class(tmp_path, words, is_doubted):
    with at_home(tmp_path / "trainer"), few_steps(2):
        run = train(clinic(2000, 9)[0], "readmitted", positive="Yes", epsilon=3, schema=SCHEMA)
    *tables, last = clinics(500)
    last = last.with_columns(pl.col("readmitted").replace(["Yes", "No"], words))
    found = evaluate(joined(tmp_path, [*tables, last]), run)
    assert ("the model's class" in found.notes[0]) == is_doubted
    assert (not found.metrics and not found.to_dict()["thresholds"]) == is_doubted


def test_without_any_target_only_drift_is_measured(tmp_path, run):
    found = evaluate(joined(tmp_path, [table.drop("readmitted") for table in clinics()]), run)
    assert not found.metrics and set(found.drift) == {"age", "ward"}
    assert found.score_drift.distance.value < 0.15


def test_with_a_job_file_mapped_sites_are_measured_and_a_model_in_other_codes_is_refused(tmp_path, run):
    (job := tmp_path / "job.toml").write_text(JOB)
    tables = clinics()
    trial = rich_trial(tmp_path)
    codes = {"readmitted": {"from": "outcome", "codes": {"back": "Yes", "gone": "No"}}}
    coded = tables[0].with_columns(pl.col("readmitted").replace({"Yes": "back", "No": "gone"}))
    coded = coded.rename({"readmitted": "outcome"})
    site = {"job": job, "mapping": {"format": 1, "columns": codes}, "budget": "own"}
    trial.join(0, coded, **site)
    for number in (1, 2):
        trial.join(number, tables[number], job=job, budget="own")
    for old, new, why in [('"Heart"', '"H"', "the value 'Heart'"), ('age = "number"', "", "column 'age'")]:
        (other := tmp_path / "other.toml").write_text(JOB.replace(old, new))
        with pytest.raises(InputError, match=why):
            evaluate(trial, run, job=other)
    assert is_close(evaluate(trial, run, job=job), by_scikit_learn(run, pl.concat(tables)))
    with trial.home(0):
        assert federate.quality(run, coded, **site).metrics == pytest.approx(by_scikit_learn(run, tables[0]), abs=1e-6)
        with pytest.raises(InputError, match="readmitted"):
            federate.quality(run, coded, budget="own")


def test_the_runs_own_limits_hold_at_the_sites_before_any_charge(tmp_path, run):
    tables = clinics(600)
    trial = joined(tmp_path, [*tables[:2], tables[2].drop("ward")])

    def having(**scope):
        return Run(run.label.model_copy(update={"scope": ScopeRecord(**scope)}), run.model)

    for model, options, why in [
        (run, {}, "site-2.*'ward'"),
        (having(consent="agreed"), {"sites": "site-0,site-1"}, "consent in 'agreed'"),
        (having(where=("age >= 65",)), {"sites": "site-0,site-1"}, "age >= 65"),
    ]:
        with pytest.raises(InputError, match=why):
            evaluate(trial, model, **options)
    assert trial.charges() == [[], [], []]
    found = evaluate(trial, having(where=("age >= 65",)), sites="site-0,site-1", no_where=True)
    assert "Reading others at site-1 can look like drift" in " ".join(found.notes)


def test_a_site_sees_its_held_out_people_and_refuses_a_run_that_it_revoked(tmp_path, monkeypatch):
    tables = clinics()
    trial = joined(tmp_path, tables)
    said, held_out, units_in = last_said(trial), [], PrivateRows.units_in

    def noting(rows, split):
        units = units_in(rows, split)
        if split.name == "held out" and rows.column("age").cast(pl.Int64).equals(tables[0]["age"]):
            held_out.append(units.rows)
        return units

    with few_steps(), monkeypatch.context() as patch:
        patch.setattr(PrivateRows, "units_in", noting)
        run = trial.train(epsilon=5, schema=SCHEMA)
    expected = by_scikit_learn(run, tables[0][held_out[-1]])
    site_filter = SiteFilter(terms=said[messages.Proposal].terms, held_out_share=run.label.held_out_share)
    files = said[messages.Farewell].release
    clock = [0.0]
    monkeypatch.setattr(own_quality, "time", _Clock(clock))

    with trial.home(0):
        table = SiteTable.open(tables[0], {"budget": "own"})
        after = own_quality.look_after_run(table, site_filter, files, stays_connected=True)
        asked = federate.quality(run.path, tables[0], budget="own")
        assert after == asked and (asked.people, asked.rows) == ("held out", len(held_out[-1]))
        assert asked.metrics == pytest.approx(expected, abs=1e-6)
        everyone = federate.quality(run.path, tables[0], everyone=True, budget="own")
        assert everyone.rows == 2000 and "look better than it is" in str(everyone)

        # Whether the figures come, take too long or fail, the site is busy for as long and has one more look.
        busy = [clock[0] - 0.01]
        for fault in ({"_ROWS_AT_ONCE": 2}, {"exact_figures": None}):
            clock[0] = 0
            with monkeypatch.context() as patch:
                for name, value in fault.items():
                    patch.setattr(own_quality, name, value)
                assert own_quality.look_after_run(table, site_filter, files, stays_connected=True) is None
            busy.append(clock[0] - 0.01)
        assert busy == pytest.approx([own_quality.QUIET_SECONDS] * 3)
        assert looks() == [run.label.run] * 5
        hushfit.revoke(run.label.run, "A patient's name")

    trial.join_all(tables, epsilon=20, budget="own")
    with pytest.raises(PolicyError, match="site-0: This site has revoked") as refusal:
        evaluate(trial, run)
    assert "patient" not in str(refusal.value)
    with trial.home(1):
        assert len(trial.charges()[1]) == 1


def test_a_connected_site_does_not_wait_for_a_step_that_it_cannot_stop():
    stuck = threading.Event()
    with pytest.raises(own_quality._TooSlow):
        own_quality._in_time(stuck.wait, ends=0)
    stuck.set()


class _Clock:
    """Time in which each look at the clock takes a hundredth of a second."""

    def __init__(self, now):
        self.now = now

    def monotonic(self):
        self.now[0] += 0.01
        return self.now[0]

    def sleep(self, seconds):
        self.now[0] += seconds


@pytest.mark.parametrize("kind", ["multiclass", "regression", "count", "survival"])
def test_exact_figures_match_scikit_learn(kind):
    rng = np.random.default_rng(0)
    task = TASKS[kind]
    model = random_model([levelled("a", bins=[0, 1, 2])], task)
    model = replace(model, mix=0 * model.mix)
    drawn = {"multiclass": rng.choice(["a", "b", "病"], 300), "regression": rng.normal(5e6, 1e6, 300)}
    table = pl.DataFrame(
        {
            "a": rng.uniform(0, 2, 300).round(1),
            "y": drawn.get(kind, rng.poisson(3, 300)),
            "years": rng.uniform(0.1, 3, 300).round(2),
            "seen": rng.integers(0, 2, 300),
        }
    )
    cells = table.cast(pl.String)
    places = encode(cells, model.schema)
    found = exact_figures(task, model.expectations(model.scores(places)), outcomes_of(cells, model.schema))
    predictions, y = model.predictions(places), table["y"].to_numpy()
    guess, years, seen = predictions[:, 0], table["years"].to_numpy(), table["seen"].to_numpy()

    if kind == "multiclass":
        expected = {
            "accuracy": metrics.accuracy_score(y, np.array(task.classes)[predictions.argmax(1)]),
            "brier": metrics.brier_score_loss(y, predictions, scale_by_half=True),
        }
    elif kind == "regression":
        scorers = {"r2": metrics.r2_score, "rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
        expected = {name: score(y, guess) for name, score in scorers.items()}
    elif kind == "count":
        area = metrics.roc_auc_score([0] * 300 + [1] * 300, [*guess, *guess], sample_weight=[*years, *y])
        expected = {"gini": 2 * area - 1, "predicted_mean": np.mean(guess * years), "observed_mean": y.mean()}
    else:
        times = np.where((seen == 1) & (y == 0), 0.125, y)
        pairs = [np.sign(guess[i] - guess[j]) for i in np.flatnonzero(seen) for j in np.flatnonzero(times > times[i])]
        expected = {"concordance": (np.mean(pairs) + 1) / 2, "observed_events": seen.mean()}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
