"""A run on tables that another release began. 0.1.0 made the sample, whose `in-training` has only what changed."""

import csv
import shutil
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from hushfit import federate
from hushfit.errors import InputError, ProtocolError
from hushfit.federated.protocol.coordinator import Coordinator
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.messages import Proposal, SiteQuery, SiteReply, SiteRequest
from hushfit.federated.protocol.site_filter import QueryCost, SiteFilter
from hushfit.federated.results.checks import checked_result
from hushfit.federated.site_runs import read_record
from hushfit.federated.tables.messages import QUERIES_VERSION, Batch, BatchPart, TableQuery
from hushfit.system.wire import decode, encode
from hushfit.table_model.queries.definitions import UnitCount

from support.brief_training import shorten_plans
from support.command_line import exit_status
from support.table_sites import Trial

STORED = Path(__file__).parents[1] / "stored" / "paused-federation-1"
OPTIONS = {"epsilon": 3, "drop": ["ward"], "schema": {"columns": {"readmitted": {"categories": ["No", "Yes"]}}}}


class Crash(Exception):
    pass


@pytest.fixture(autouse=True)
def _short_plan(monkeypatch):
    shorten_plans(monkeypatch, 16)


def paused(path, stage):
    trial = Trial(path, 2)
    shutil.rmtree(path / "federation")
    for layer in ("in-profile", stage):
        shutil.copytree(STORED / layer, path, dirs_exist_ok=True)
    for each in path.rglob("*"):  # Git keeps no modes, and keys must be private.
        each.chmod(0o700 if each.is_dir() else 0o600)
    rejoin(trial)
    return trial


def rejoin(trial):
    trial.join_all([trial.path / f"site-{site}.csv" for site in range(2)], epsilon=3, unit="patient")


def record_of(trial):
    return read_record(next(trial.path.glob("home-0/federation/*.cbor")))


def train_until(trial, sums, monkeypatch):
    total, asked = Coordinator.total, []

    def crashing(self, query):
        if len(asked) == sums:
            raise Crash
        asked.append(query)
        return total(self, query)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Coordinator, "total", crashing)
        trial.train(**OPTIONS)


def test_a_run_of_the_first_release_goes_on_with_what_is_left_of_its_charge(tmp_path, monkeypatch):
    trial = paused(tmp_path, "in-profile")
    before = record_of(trial).tab
    whole, spent = before.terms.mu_squared, before.spent["all"][0]
    with trial.coordinating() as hub:
        preview = federate.dry_run(hub, "readmitted", **OPTIONS)
    assert preview.obstacle is None
    with pytest.raises(InputError, match="had other options"):
        trial.train(**OPTIONS | {"drop": ["age"]})

    # A crash in its training must resume it, and not begin it once more.
    train_until(trial, 12, monkeypatch)
    assert "training" in record_of(trial).tab.spent
    rejoin(trial)
    run = trial.train(**OPTIONS)

    label, record = run.label, record_of(trial)
    assert trial.charges() == [[before.terms.run]] * 2 and (label.run, label.epsilon) == (before.terms.run, 3)
    table = pl.read_csv(tmp_path / "site-0.csv")
    assert roc_auc_score(table["readmitted"] == "Yes", run.predict(table)["p_Yes"]) > 0.85
    assert label.federation.lost_rounds == 0 and record.tab.finished

    assert (label.stages[0].name, label.stages[0].share) == ("earlier attempt", pytest.approx(spent / whole))
    for units, (paid, _) in record.tab.spent.items():
        stated = whole * sum(stage.share for stage in label.stages if stage.units == units)
        assert 0.8 * stated < paid <= stated
    first, *_, last = csv.DictReader((tmp_path / "run/internal/accounting.csv").read_text().splitlines())
    assert float(first["mu_squared"]) >= record.tab.spent["all"][0] and float(last["epsilon"]) == 3
    assert [source.mu_squared for source in run.schema.learned_by] == [whole]
    assert exit_status("verify", str(tmp_path / "run")) == 0
    checked_result(record, {file.name: file.read_bytes() for file in (tmp_path / "run/release").iterdir()})


def test_a_later_change_to_the_queries_strands_no_run(tmp_path, monkeypatch):
    trial = paused(tmp_path, "in-profile")
    train_until(trial, 2, monkeypatch)
    tab = record_of(trial).tab
    for module in ("site_task", "tables.coordinator", "tables.restart"):
        monkeypatch.setattr(f"hushfit.federated.{module}.QUERIES_VERSION", QUERIES_VERSION + 1)
    rejoin(trial)
    label = trial.train(**OPTIONS).label
    assert label.stages[0].share == pytest.approx(tab.spent["all"][0] / tab.terms.mu_squared)
    assert trial.charges() == [[label.run]] * 2 and label.federation.lost_rounds == 0


def test_with_too_little_left_the_run_stays_as_the_first_release_left_it(tmp_path):
    def stored():
        return {file: file.read_bytes() for file in tmp_path.rglob("*.cbor") if file.name != "cover.cbor"}

    trial = paused(tmp_path, "in-training")
    before = stored()
    with pytest.raises(InputError, match=r"Only \d+% of its charge is left.*`abandon=True`"):
        trial.train(**OPTIONS)
    assert stored() == before and [len(each) for each in trial.charges()] == [1, 1]


def test_a_coordinator_gains_nothing_by_beginning_again(tmp_path):
    trial = paused(tmp_path, "in-training")
    old = record_of(trial).tab
    left = old.terms.mu_squared - old.spent["all"][0] - old.spent["training"][0]
    terms = old.terms.model_copy(update={"job": Job(kind="train", target="readmitted")})
    count = TableQuery(columns=("readmitted",), question=Batch(parts=(BatchPart(question=UnitCount(), weight=1),)))

    def accepts(part):
        request = SiteRequest(ticket=b"", run=terms.run, parts=(part,))
        return isinstance(decode(trial._deliver(0, encode(request)), SiteReply).parts[0], bytes)

    def answers(number, share):
        cost = QueryCost.once(terms.allowance.share(share * left / terms.mu_squared))
        return accepts(SiteQuery(number=number, content=count.content, price=cost))

    def begins_again(at, **changes):
        return accepts(Proposal(terms=terms.model_copy(update=changes), commit=True, restart_at=at))

    assert not answers(100, 0.1) and not begins_again(100, job=Job(kind="stats"))
    assert begins_again(0) and list(record_of(trial).tab.spent) == ["all"]
    assert not answers(old.question, 0.1) and not answers(100, 1.01) and answers(100, 0.6)
    assert not begins_again(101, mu_squared=2 * terms.mu_squared)
    assert not begins_again(101, job=Job(kind="train", target="ward"))
    assert begins_again(101) and not answers(101, 0.6) and answers(101, 0.39)


@pytest.mark.parametrize("side", ["training", "held out"])
def test_neither_side_keeps_what_the_other_spent_or_its_unused_steps(side):
    old = read_record(next(STORED.glob("in-training/home-0/federation/*.cbor"))).tab
    plan, _ = old.series
    assert old.steps_left > 0 and "held out" not in old.spent
    with pytest.raises(ProtocolError, match="cost more"):
        old.started_over().after(100, plan, 1, side, old.held_out_share)
    held_out = SiteFilter(terms=old.terms).after(0, plan, 1, "held out", 0.1)
    with pytest.raises(ProtocolError, match="cost more"):
        held_out.started_over().after(100, plan, 1, side, 0.9)
