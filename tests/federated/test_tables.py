"""Whole federated runs on tables, with a short plan."""

import datetime
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import hushfit
from hushfit import federate
from hushfit.errors import InputError, PolicyError
from hushfit.federated.protocol.checkpoint import CoordinatorCheckpoint
from hushfit.federated.protocol.coordinator import Coordinator
from hushfit.federated.session import Agreement
from hushfit.federated.site_runs import read_record
from hushfit.federated.tables.messages import TableQuery
from hushfit.ledger import Ledger
from hushfit.system.wire import decode

from support.brief_training import shorten_plans
from support.claims import OUTCOMES, assert_finds_the_rate, claims
from support.clinic import clinic, release_bytes
from support.command_line import exit_status
from support.table_sites import SCHEMA, Trial, charges, clinics

simulate = functools.partial(federate.simulate, epsilon=3, audit=False, progress=False)
NEW, _ = clinic(2000, seed=9)
STORED = Path(__file__).parents[1] / "stored" / "federated-run-1"


@pytest.fixture(autouse=True)
def _short_plan(monkeypatch):
    shorten_plans(monkeypatch, 16)


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(line):
        return exit_status(*line.split()), *capfd.readouterr()

    return run


def auc(run):
    return roc_auc_score(NEW["readmitted"] == "Yes", run.predict(NEW)["p_Yes"])


def assert_usable(command, run, lang="en"):
    NEW.write_csv("new.csv")
    assert command(f"verify {run}")[0] == 0
    status, out, _ = command(f"predict {run} new.csv")
    assert status == 0 and len(out.splitlines()) == len(NEW) + 1
    status, _, error = command(f"report {run} --lang {lang} --out {lang}.md")
    assert status == 0, error


def test_a_simulation_from_the_command_line_to_its_report_and_a_refusal(command):
    tables = [table.with_columns(agreed=pl.col("age") != 40) for table in clinics(1000)]
    for name, table in zip("abc", tables, strict=True):
        table.write_csv(f"{name}.csv")
    pl.concat(tables).write_csv("all.csv")
    line = (
        "federate simulate a.csv b.csv c.csv --target readmitted --epsilon 3 --drop dose --drop ward --consent agreed"
    )
    line += " --json --out"
    status, out, error = command(f"{line} run")
    assert status == 0 and json.loads(out)["epsilon"] == 3, error
    assert_usable(command, "run")
    status, _, error = command("audit run all.csv --references 2 --canaries 1000")
    assert status == 0, error
    assert command(f"{line} second")[0] == 3 and len(charges()) == 1


def test_a_real_run_charges_each_site_and_shows_no_cell(command, tmp_path):
    trial = Trial(tmp_path)
    marked = [table.with_columns(ward=pl.col("ward") + " ward", note=pl.lit("canary-text")) for table in clinics()]
    trial.join_all(marked, epsilon=3)
    run = trial.train(epsilon=3, drop=["dose", "weight"])
    assert run.schema.column("ward").categories == ("bone ward", "heart ward", "lung ward")
    assert trial.charges() == [[run.label.run]] * 3 and charges() == []
    assert [site.name for site in run.label.federation.sites] == ["site-0", "site-1", "site-2"]
    sent = b"".join(trial.sent).lower()
    assert b"readmitted" in sent and b" ward" not in sent and b"canary" not in sent
    assert not (trial.hub.path / "unfinished-run").exists()

    assert_usable(command, "run", "zh")
    marked[0].write_csv("one.csv")
    status, _, error = command("audit run one.csv")
    assert status == 2 and "hold-out split" in error, error


@pytest.mark.parametrize(
    "options",
    [{"aggregation": "sparse"}, {"aggregation": "unmasked"}, {"aggregation": "homomorphic", "key_holder": "site 2"}],
    ids=lambda options: options["aggregation"],
)
def test_every_aggregation_learns(options):
    run = simulate(clinics(), "readmitted", schema=SCHEMA, **options)
    assert auc(run) > 0.78 and run.label.federation.aggregation == options["aggregation"]
    assert run.label.federation.lost_rounds == 0


def test_multiclass_with_labels_that_are_found_by_the_sum():
    def banded(table):
        return table.select("age", band=np.array(["青年", "Middle", "Old"])[np.digitize(table["age"], [44, 70])])

    run = simulate([banded(table) for table in clinics()], "band")
    assert set(run.schema.task.classes) == {"青年", "Middle", "Old"}
    assert (run.predict(NEW)["prediction"] == banded(NEW)["band"]).mean() > 0.8


def test_regression_by_person():
    def visits(table, site):
        people = table.select("age", cost=10.0 * pl.col("age") + pl.col("weight")).with_row_index("patient")
        return pl.concat([people, people]).with_columns(patient=site + pl.col("patient").cast(pl.String))

    run = simulate([visits(table, site) for table, site in zip(clinics(), "abc", strict=True)], "cost", unit="patient")
    assert run.schema.count == pytest.approx(6000, rel=0.1) and run.schema.rows_per_unit >= 2
    assert r2_score(visits(NEW, "")["cost"][: len(NEW)], run.predict(NEW)["prediction"]) > 0.8


@pytest.mark.parametrize(("target", "options", "kind"), OUTCOMES)
def test_real_sites_learn_every_kind_of_target(target, options, kind, tmp_path):
    trial = Trial(tmp_path, 2)
    trial.join_all(
        [claims(5000, seed)[0].select("power", "age", target, *options.values()) for seed in (0, 1)], epsilon=3
    )
    run = trial.train(target, epsilon=3, increasing=["power"], **options)
    assert run.model.task.kind == kind and run.label.federation.lost_rounds == 0
    assert_finds_the_rate(run)


def test_a_wide_tables_profile_takes_few_sums(monkeypatch):
    generator, total, kinds = np.random.default_rng(0), Coordinator.total, []

    def counted(self, query):
        kinds.append(decode(query.content, TableQuery).question.kind)
        return total(self, query)

    monkeypatch.setattr(Coordinator, "total", counted)
    more = [{f"x{number}": generator.normal(size=2000) for number in range(20)} for _ in range(3)]
    run = simulate([table.with_columns(**own) for table, own in zip(clinics(), more, strict=True)], "readmitted")
    assert kinds.count("batch") <= 12 and len(run.schema.features) > 20


def test_sites_that_write_their_files_differently(tmp_path):
    """The outcome follows from a date and a dose that read otherwise by another site's habits."""
    rng, paths = np.random.default_rng(0), [tmp_path / f"{name}.csv" for name in ("us", "uk", "de")]

    def stays(rows):
        # Most days are 12 or under, and so could be months.
        days = np.where(rng.random(rows) < 0.7, rng.integers(1, 13, rows), rng.integers(13, 29, rows))
        months, doses = rng.integers(1, 13, rows), rng.integers(1000, 3000, rows) / 1000
        doses = np.where(rng.random(rows) < 0.7, doses, doses.round(1))
        seen = [datetime.date(2021, month, day) for month, day in zip(months, days, strict=True)]
        outcome = np.where((months > 6) & (doses > 1.5), "Rückfall", "Gesund")
        return pl.DataFrame({"seen": seen, "dose": doses, "outcome": outcome})

    stays(6000).write_csv(paths[0], date_format="%m/%d/%Y")
    british = stays(6000).select(pl.col("outcome", "dose", "seen").name.to_uppercase())
    paths[1].write_text(british.write_csv(date_format="%d/%m/%Y", separator="\t"), "utf-16")
    german = stays(6000).with_columns(own=1).write_csv(date_format="%d.%m.%Y", separator=";", decimal_comma=True)
    paths[2].write_text(german, "cp1252")

    run, new = simulate(paths, "outcome"), stays(2000)
    assert run.schema.task.classes == ("Gesund", "Rückfall")
    assert [column.name for column in run.schema.columns] == ["seen", "dose", "outcome"]
    assert sum(np.array(run.schema.column("dose").shares)[:-1][np.array(run.schema.column("dose").bins) > 5]) < 0.03
    assert roc_auc_score(new["outcome"] == "Rückfall", run.predict(new)["p_Rückfall"]) > 0.95
    assert run.metrics["auc"] > 0.95


def few_with_long_labels(table):
    return table[:300].with_columns(pl.col("readmitted") + " within thirty days")


def with_ids(table):
    return table.with_row_index("patient")


@pytest.mark.parametrize(
    ("spoil", "options", "why"),
    [
        (lambda a, b, c: [a, b.drop("readmitted"), c], {}, "site 2: .*readmitted"),
        (lambda a, b, c: [a, b, c.clear()], {}, "site 3"),
        (lambda a, b, c: [a, b, a], {}, "same rows"),
        (lambda a, b, c: [a], {}, "2 to 999 sites"),
        (lambda *all_: [*map(with_ids, all_)], {"unit": "patient"}, "more than one site"),
        (lambda a, b, c: [with_ids(a), b, c], {"unit": "patient"}, "site 2: .*patient"),
        (lambda *all_: [*map(few_with_long_labels, all_)], {"epsilon": 1}, "under the sites' noise"),
        (lambda *all_: all_, {"min_sites": 1}, "`min_sites=`"),
    ],
)
def test_bad_input_costs_nothing(spoil, options, why):
    with pytest.raises(InputError, match=why):
        simulate(spoil(*clinics()), "readmitted", **options)
    assert charges() == []


def test_no_site_is_charged_when_one_cannot_take_part(tmp_path):
    trial, tables = Trial(tmp_path), clinics()
    trial.join_all(tables)
    with pytest.raises(PolicyError, match="allows at most ε = 1"):
        trial.train(epsilon=2)
    with pytest.raises(InputError, match="empty"):
        trial.join(1, tables[1].clear())
    trial.join(1, tables[1], drop=["readmitted"])
    with pytest.raises(InputError, match=r"site-1: .*readmitted"):
        trial.train()
    with trial.home(1), Ledger.open() as ledger:
        ledger.create("secret-project", 0.5)
    trial.join(1, tables[1], budget="secret-project")
    with pytest.raises(PolicyError, match="site-1: This site's ledger") as refusal:
        trial.train()
    assert "secret" not in str(refusal.value)
    assert trial.charges() == [[]] * 3 and not (tmp_path / "run").exists()


class Crash(Exception):
    pass


def test_a_run_with_unlike_budgets_resumes_after_every_part_has_crashed(tmp_path, monkeypatch):
    trial, tables = Trial(tmp_path), clinics()
    for site, cap in enumerate((3, 5, 20)):
        with trial.home(site), Ledger.open() as ledger:
            ledger.create("patients", cap)
    trial.join_all(tables, epsilon=3, budget="patients")
    total, asked, crashes = Coordinator.total, {}, []

    def total_or_crash(self, query):
        # A sum that is read back must answer the very question that is asked again.
        assert asked.setdefault(self.asked, query) == query
        if self.asked in (2, 20) and self.asked not in crashes:
            crashes.append(self.asked)
            raise Crash
        return total(self, query)

    monkeypatch.setattr(Coordinator, "total", total_or_crash)
    options = {"epsilon": 3, "drop": ["dose", "weight"]}
    with pytest.raises(Crash):
        trial.train(**options)
    with pytest.raises(InputError, match="`abandon=True`"):
        trial.train(epsilon=2)
    trial.join_all(tables, epsilon=3, budget="patients")
    while not (tmp_path / "run").exists():
        try:
            run = trial.train(**options)
        except Crash:
            assert not (tmp_path / "run").exists()
    assert len(crashes) >= 2 and auc(run) > 0.78 and run.label.federation.lost_rounds == 0
    assert trial.charges() == [[run.label.run]] * 3
    assert b"patients" not in release_bytes(tmp_path / "run" / "release")


def test_a_lost_sum_of_the_profile_is_asked_for_again_within_the_charge(tmp_path, monkeypatch):
    trial, total = Trial(tmp_path), Coordinator.total
    trial.join_all(clinics(), epsilon=3)

    def losing_one(self, query):
        found = total(self, query)
        return None if self.asked == 3 else found

    monkeypatch.setattr(Coordinator, "total", losing_one)
    run = trial.train(epsilon=3, drop=["dose", "weight"])
    assert run.schema.column("age").bins and run.schema.column("ward").categories == ("bone", "heart", "lung")
    assert auc(run) > 0.78 and run.label.federation.lost_rounds == 0


def test_a_site_of_another_release_is_refused_before_any_charge(tmp_path, monkeypatch):
    trial = Trial(tmp_path, 2)
    with monkeypatch.context() as patch:
        patch.setattr("hushfit.federated.site_task.QUERIES_VERSION", 1)
        trial.join_all(clinics()[:2])
    with pytest.raises(InputError, match="site-0 runs another release"):
        trial.train()
    assert trial.charges() == [[], []]


def test_a_stored_filter_checkpoint_and_run_still_open(command, home):
    shutil.copytree(STORED / "run", "run")
    assert_usable(command, "run")
    run = hushfit.load("run")
    assert auc(run) > 0.78 and len(run.label.federation.sites) == 3

    checkpoint = CoordinatorCheckpoint(Path(shutil.copytree(STORED / "unfinished-run", "memo")))
    terms, first = checkpoint.read("agreement", Agreement).terms, checkpoint.outcome(0)
    assert checkpoint.epoch == 1 and terms.run == run.label.run and checkpoint.transcript(1).question.number == 1
    assert first.heading.encoding.to_floats(first.total, 1)[0] == run.schema.count

    site_filter = read_record(
        STORED / "federation" / f"{terms.run}-{run.label.federation.sites[0].public_key[:16]}.cbor"
    ).tab
    assert (
        site_filter.terms == terms
        and site_filter.finished
        and set(site_filter.spent) == {"all", "training", "held out"}
    )
