from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import hushfit
from hushfit.errors import InputError, PolicyError, ProtocolError
from hushfit.multiparty.psi import IdRules
from hushfit.net.channel import pair
from hushfit.privacy.gdp import mu_for
from hushfit.table_model.queries.local import LocalBackend
from hushfit.vertical import protocol
from hushfit.vertical.terms import VerticalOffer, agree

from support.split_tables import budgets, halves, table


def test_a_simulation_gives_a_usual_run_within_its_charge(tmp_path, monkeypatch):
    spent, steps = {}, []
    for name in ("ask", "common_keys"):

        def counting(backend, question, allowance, answer=getattr(LocalBackend, name)):  # noqa: B008
            assert getattr(question, "is_tally", True)
            spent[id(backend)] = spent.get(id(backend), 0) + allowance.mu_squared
            return answer(backend, question, allowance)

        monkeypatch.setattr(LocalBackend, name, counting)
    descend = protocol.descend
    monkeypatch.setattr(protocol, "descend", lambda *given: steps.append(given[3:5]) or descend(*given))

    run = hushfit.vertical.simulate(*halves(table()), id="id", target="left", epsilon=3, out=tmp_path / "run")
    assert budgets() == [(1, 0, 3)]
    (recipe, multiplier), whole = steps[0], mu_for(3, 1e-6) ** 2
    assert 0.999 * whole < 2 * max(spent.values()) + recipe.steps / multiplier**2 <= whole
    assert run.label.plan.divisor == recipe.divisor == pytest.approx(0.8 * run.schema.count)

    fresh = table(seed=1)
    auc = roc_auc_score(fresh["left"] == "yes", hushfit.load(tmp_path / "run").predict(fresh)["p_yes"])
    assert auc > 0.92
    assert run.metrics["auc"] == pytest.approx(auc, abs=0.2)
    assert len(hushfit.verify_run(tmp_path / "run").participants) == 3
    assert "same IDs" in (tmp_path / "run/release/README.md").read_text()
    hushfit.report(tmp_path / "run")


def test_linear_regression_where_one_side_has_only_the_target():
    # At ε = 3, noise swamps the held-out R² in about one run of six.
    run = hushfit.vertical.simulate(*halves(table(), "cost", ()), id="id", target="cost", epsilon=15)
    fresh = table(seed=1)
    r2 = r2_score(fresh["cost"], run.predict(fresh)["prediction"])
    assert r2 > 0.5
    assert run.metrics.get("r2", run.metrics.get("capped_r2")) == pytest.approx(r2, abs=0.3)


@pytest.mark.parametrize("obstacle", [None, "size", "packages"])
def test_a_simulation_plays_a_dealer_only_where_it_must(monkeypatch, obstacle):
    def stop(*programs, dealer):
        raise InputError(f"dealer: {dealer}")

    monkeypatch.setattr("hushfit.vertical.simulation.run_locally", stop)
    if obstacle == "size":
        monkeypatch.setattr("hushfit.vertical.simulation._MOST_WITH_NO_DEALER", 10)
    if obstacle == "packages":
        monkeypatch.setattr("hushfit.system.extras.find_spec", lambda module: None if module == "tenseal" else module)
    with pytest.raises(InputError, match=f"dealer: {obstacle is not None}"):
        hushfit.vertical.explore(*halves(table(1200)), id="id", target="left", epsilon=3)


def test_a_cost_that_is_often_zero_is_learned_as_an_ordinary_number():
    whole, fresh = (table(seed=seed).with_columns(cost=(pl.col("cost") - 50).clip(0)) for seed in (0, 1))
    run = hushfit.vertical.simulate(*halves(whole, "cost"), id="id", target="cost", epsilon=3)
    assert run.model.task.kind == "regression" and r2_score(fresh["cost"], run.predict(fresh)["prediction"]) > 0.4


def test_a_partner_whose_columns_all_prove_useless_still_gives_a_model():
    whole = table(1200)
    whole = whole.with_columns(note=pl.col("id") + "@example.org")
    tables = whole.select("id", "spend", "left"), whole.select("id", "note")
    run = hushfit.vertical.simulate(*tables, id="id", target="left", epsilon=3)
    assert roc_auc_score(whole["left"] == "yes", run.predict(whole)["p_yes"]) > 0.8
    assert any("all dropped" in warning for warning in run.unsaved.warnings)


def test_a_last_row_that_reads_as_a_total_is_not_silently_left_out(tmp_path):
    first, second = halves(table(1200))
    rows = second.select("plan", id=pl.int_range(1000, 2100), spend="spend").write_csv()
    (tmp_path / "b.csv").write_text(rows + "Total,2100,49\n")
    with pytest.raises(InputError, match="looks like a total"):
        hushfit.vertical.simulate(first, tmp_path / "b.csv", id="id", target="left")


def test_exploring_is_recorded_and_not_charged():
    found = hushfit.vertical.explore(*halves(table(1200)), id="id", target="left", epsilon=3)
    assert 0 < found.gap < 0.01
    assert budgets() == [(0, 1, 0)]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda a, b: (a.vstack(a[:1].with_columns(pl.col("id").str.to_uppercase())), b), {}, "repeat"),
        (lambda a, b: (a, b.with_columns(age=1)), {}, "Both sides have a column"),
        (lambda a, b: (a[:700], b[:-650]), {}, "too few people"),
        (lambda a, b: (a, b), {"target": "plan"}, "more classes"),
        (lambda a, b: (a, b.join(a.filter(left="no"), on="id", how="semi")), {}, "single value"),
        (lambda a, b: (a, b), {"task": "amount"}, "two classes or an ordinary number"),
        (lambda a, b: (a, b), {"exposure": "age"}, "exposure"),
        (lambda a, b: (a, b), {"drop": ["nothing"]}, "Neither table"),
    ],
)
def test_bad_input_is_refused_before_the_charge(change, options, message):
    with pytest.raises(InputError, match=message):
        hushfit.vertical.simulate(
            *change(*halves(table(1500))), **{"id": "id", "target": "left", "epsilon": 3} | options
        )
    assert budgets() == []


OFFER = VerticalOffer(
    run="20260101-0123456789",
    epsilon=1,
    delta=1e-6,
    mu_squared=0.05,
    slack=1e-8,
    looks=0,
    ignores_consent=False,
    keep_shared=False,
    rules=IdRules(),
    is_lead=True,
    columns=("y",),
)


@pytest.mark.parametrize(
    ("difference", "error"),
    [
        ({"epsilon": 2}, PolicyError),
        ({"keep_shared": True}, PolicyError),
        ({"rules": IdRules(match_case=True)}, PolicyError),
        ({"is_lead": True}, InputError),
        ({"mu_squared": 5}, ProtocolError),
    ],
)
def test_both_sides_refuse_terms_that_differ(difference, error):
    theirs = OFFER.model_copy(update={"is_lead": False, "columns": ("x",)} | difference)
    one, other = pair()
    with one, other, ThreadPoolExecutor(2) as threads:
        for side in [threads.submit(agree, one, OFFER), threads.submit(agree, other, theirs)]:
            assert type(side.exception()) is error


def test_only_people_with_consent_take_part_and_a_schemas_prefix_holds(monkeypatch):
    whole = table(1500).with_columns(agreed=pl.int_range(1500) % 5 > 0)
    whole = whole.with_columns(plan=pl.col("plan").str.slice(0, 2) + pl.int_range(1500).cast(str))
    first, second = halves(whole)
    offered, intersect = [], protocol.intersect
    monkeypatch.setattr(protocol, "intersect", lambda *given: offered.append(len(given[2])) or intersect(*given))
    second, schema = second.join(whole.select("id", "agreed"), on="id"), {"columns": {"plan": {"prefix": 2}}}
    run = hushfit.vertical.simulate(first, second, id="id", target="left", epsilon=3, consent="agreed", schema=schema)
    assert sorted(offered) == [1120, 1400]
    assert [column.name for column in run.schema.columns] == ["age", "left", "spend", "plan"]
    assert run.label.scope.consent == "agreed"
    assert sorted(run.schema.column("plan").categories) == ["ba…", "go…", "pl…"]
