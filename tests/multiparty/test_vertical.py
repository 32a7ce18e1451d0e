import contextlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import hushfit
from hushfit.errors import InputError, PeerError, PolicyError, ProtocolError
from hushfit.io.channel import pair
from hushfit.io.signing import own_key
from hushfit.ledger import Ledger
from hushfit.multiparty.psi import IdRules
from hushfit.privacy.gdp import mu_for
from hushfit.tables.central import CentralSurvey
from hushfit.workflows.vertical import protocol
from hushfit.workflows.vertical.terms import Offer, agree


def table(count=2500, seed=0):
    generator = np.random.default_rng(seed)
    age, spend, plan = generator.normal(size=count), generator.normal(size=count), generator.integers(0, 3, count)
    risk = age + 1.5 * spend + (plan == 1) + generator.normal(0, 0.5, count)
    return pl.DataFrame(
        {
            "id": [f"p{seed}x{number * 7919:08d}" for number in range(count)],
            "age": (45 + 10 * age).round(1),
            "spend": (100 + 20 * spend).round(2),
            "plan": np.array(["basic", "plus", "gold"])[plan],
            "left": np.where(risk > 0.5, "yes", "no"),
            "cost": (50 + 10 * risk).round(2),
        }
    )


def halves(whole, target="left", own=("age",)):
    """Each side lacks some of the other's people, and has its own order."""
    return whole.select("id", *own, target)[100:], whole.select("id", "spend", "plan")[:-100].reverse()


def budgets():
    with Ledger.open() as ledger:
        return [(each.runs, each.looks, each.spent_epsilon) for each in ledger.budgets()]


def test_a_simulation_gives_a_usual_run_within_its_charge(tmp_path, monkeypatch):
    spent, steps = {}, []
    for name in ("ask", "common_keys"):

        def counting(survey, question, allowance, answer=getattr(CentralSurvey, name)):  # noqa: B008
            assert getattr(question, "is_tally", True)
            spent[id(survey)] = spent.get(id(survey), 0) + allowance.mu_squared
            return answer(survey, question, allowance)

        monkeypatch.setattr(CentralSurvey, name, counting)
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
    run = hushfit.vertical.simulate(*halves(table(), "cost", ()), id="id", target="cost", epsilon=3)
    fresh = table(seed=1)
    r2 = r2_score(fresh["cost"], run.predict(fresh)["prediction"])
    assert r2 > 0.5
    assert run.metrics["r2"] == pytest.approx(r2, abs=0.6)


def test_a_partner_whose_columns_all_prove_useless_still_gives_a_model():
    whole = table(1200)
    tables = whole.select("id", "spend", "left"), whole.select("id", same=1)
    run = hushfit.vertical.simulate(*tables, id="id", target="left", epsilon=3)
    assert roc_auc_score(whole["left"] == "yes", run.predict(whole.with_columns(same=1))["p_yes"]) > 0.8
    assert any("all dropped" in warning for warning in run.draft.warnings)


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
        (lambda a, b: (a, b), {"drop": ["nothing"]}, "Neither table"),
    ],
)
def test_bad_input_is_refused_before_the_charge(change, options, message):
    with pytest.raises(InputError, match=message):
        hushfit.vertical.simulate(
            *change(*halves(table(1500))), **{"id": "id", "target": "left", "epsilon": 3} | options
        )
    assert budgets() == []


OFFER = Offer(
    run="20260101-0123456789",
    epsilon=1,
    delta=1e-6,
    mu_squared=0.05,
    slack=1e-8,
    looks=0,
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


def test_a_partner_that_dies_in_training_leaves_no_run(tmp_path, monkeypatch):
    descend = protocol.descend

    def dying(party, *rest):
        if party.number:
            raise PeerError("gone")
        return descend(party, *rest)

    monkeypatch.setattr(protocol, "descend", dying)
    with pytest.raises((PeerError, PolicyError), match=r"stopped|broke off"):
        hushfit.vertical.simulate(*halves(table(1200)), id="id", target="left", epsilon=3, out=tmp_path / "out/run")
    assert not list((tmp_path / "out").glob("*"))
    assert budgets() == [(1, 0, 3)]


class Three:
    """Two parties and a dealer, each a process with its own home."""

    def __init__(self, folder):
        self.folder = folder
        for name in "abd":
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("HUSHFIT_HOME", str(folder / f"home-{name}"))
                (folder / f"{name}.pem").write_text(own_key().to_pem())

    def run(self, commands):
        with contextlib.ExitStack() as stack:
            processes = []
            for name, command in commands.items():
                process = subprocess.Popen(
                    [sys.executable, "-m", "hushfit", *command.split()],
                    cwd=self.folder,
                    env=os.environ | {"HUSHFIT_HOME": str(self.folder / f"home-{name}")},
                    stdout=subprocess.PIPE,
                    text=True,
                )
                processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            outputs = [process.communicate(timeout=180)[0] for process in processes]
            assert [process.returncode for process in processes] == [0] * len(processes)
            return outputs

    def jointly(self, a, b, dealt=True):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            port, dealer = one.getsockname()[1], other.getsockname()[1]
        common = "--id id --patience 60" + f" --dealer 127.0.0.1:{dealer} --dealer-key d.pem" * dealt
        commands = {
            "a": f"vertical {a} {common} --connect 127.0.0.1:{port} --peer-key b.pem",
            "b": f"vertical {b} {common} --listen {port} --peer-key a.pem",
        }
        dealing = {"d": f"vertical dealer --listen {dealer} --party-key a.pem --party-key b.pem --patience 60"}
        return self.run(commands | (dealing if dealt else {}))


@pytest.fixture
def three(tmp_path):
    for prefix, whole in (("", table(1800)), ("new-", table(500, seed=1))):
        for name, half in zip("ab", halves(whole), strict=True):
            half.write_csv(tmp_path / f"{prefix}{name}.csv")
    return Three(tmp_path)


def test_three_processes_train_and_score(three, tmp_path, monkeypatch):
    three.jointly("train a.csv --target left --epsilon 3 --out ra", "train b.csv --epsilon 3 --out rb")
    assert len({(tmp_path / run / "release/model.safetensors").read_bytes() for run in ("ra", "rb")}) == 1
    for name in "ab":
        monkeypatch.setenv("HUSHFIT_HOME", str(tmp_path / f"home-{name}"))
        assert budgets() == [(1, 0, 3)]
        assert len({each.public_key for each in hushfit.verify_run(tmp_path / f"r{name}").participants}) == 2
        assert not json.loads((tmp_path / f"r{name}/release/label.json").read_text())["vertical"]["simulated"]

    # A column named like one of the sender's is not the receiver's to claim.
    pl.read_csv(tmp_path / "new-b.csv").with_columns(age=1).write_csv(tmp_path / "new-b.csv")
    three.jointly("score ra new-a.csv", "score rb new-b.csv --out scores.csv", dealt=False)
    assert (0, 1, 0) in budgets()
    scores, shared = pl.read_csv(tmp_path / "scores.csv"), table(500, seed=1)[100:-100].reverse()
    assert scores["id"].equals(shared["id"])
    assert np.allclose(scores["p_yes"], hushfit.load(tmp_path / "ra").predict(shared)["p_yes"], atol=1e-5)


def test_a_model_that_stays_shared_scores_new_people(three, tmp_path):
    both = "--epsilon 3 --keep-shared"
    three.jointly(f"train a.csv --target left {both} --out ra", f"train b.csv {both} --out rb")
    for run in ("ra", "rb"):
        assert [(file.name, file.stat().st_mode & 0o77) for file in (tmp_path / run).iterdir()] == [("share.cbor", 0)]
    three.jointly("score ra new-a.csv --out scores.csv", "score rb new-b.csv")
    scores = pl.read_csv(tmp_path / "scores.csv").join(table(500, seed=1), on="id")
    assert scores.height == 300
    assert roc_auc_score(scores["left"] == "yes", scores["p_yes"]) > 0.88
