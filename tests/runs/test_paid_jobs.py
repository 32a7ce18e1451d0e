"""What holds for every job that is charged. tests/support/paid_jobs.py has the table of jobs."""

import ast
import dataclasses
import functools
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit.errors import HushfitError, PolicyError
from hushfit.ledger import Ledger
from hushfit.redact.masking import Policy, Rule
from hushfit.runs.spend import Spend
from hushfit.serving.refusals import Refusal
from hushfit.system.signing import own_key

from support.brief_training import few_steps
from support.noise_watch import GAUSSIAN_MODULES, watching
from support.operators import as_operator, run_as
from support.paid_jobs import BUDGET, EPSILON, ID, JOBS, TERMS, patients, train
from support.table_sites import at_home, charges

pytestmark = pytest.mark.filterwarnings("ignore::hushfit.training.advice.PlanWarning")
every_job = pytest.mark.parametrize("job", JOBS, ids=str)
REFUSED = (HushfitError, Refusal)
TABLE = patients()


@pytest.fixture(scope="module", autouse=True)
def _brief_runs():
    with few_steps(2), pytest.MonkeyPatch.context() as patch:
        patch.setattr("hushfit.vertical.protocol.steps_for", lambda _: 2)
        patch.setattr("hushfit.vertical.simulation._wants_dealer", lambda _: True)  # It is quicker than encryption.
        yield


def open_budget(cap=100):
    with Ledger.open() as ledger:
        ledger.create(BUDGET, cap)


def erase(table, ids):
    return hushfit.erase(table, ID, list(ids), budget=BUDGET).table


def weights(table):
    return Counter(table["weight"].cast(float))


@dataclasses.dataclass
class Attempt:
    watch: object
    out: Path
    notes: list | None = None
    error: Exception | None = None

    @property
    def said(self):
        """What a reader of the release, or of the result, is told."""
        return (self.out / "release/README.md").read_text() if self.notes is None else " ".join(self.notes)

    def assessment(self):
        return hushfit.report(self.out, out=self.out.with_name("assessment.csv"))


@pytest.fixture(scope="module")
def attempt(tmp_path_factory):
    """Runs a job under watch, and checks that it either paid before its first draw, or drew and wrote nothing."""

    def run(job, table, may_refuse=False, **options):
        folder, before = tmp_path_factory.mktemp("attempt"), charges()
        with watching(on_shares=job.matches_ids) as watch:
            done = Attempt(watch, folder / "run")
            try:
                done.notes = job.run(table, done.out, **({"unit": ID} if job.matches_ids else {}) | options)
            except REFUSED as error:
                if not may_refuse:
                    raise
                done.error = error
        if done.error:
            assert watch.paid is None, "Noise was drawn."
            assert not list(folder.iterdir())
        else:
            assert watch.paid == charges()
            assert len(watch.paid) == len(before) + job.payers
        return done

    return run


@pytest.fixture
def refusal(attempt, capsys):
    """What the operator is told when a job is refused for nothing. A site tells its own, and not the coordinator."""

    def run(job, table, **options):
        before = charges()
        capsys.readouterr()
        error = attempt(job, table, may_refuse=True, **options).error
        assert error is not None
        assert charges() == before
        return f"{error} {capsys.readouterr().err}"

    return run


def with_answers(table, refusing):
    return table.with_columns(consent=pl.when(refusing).then(pl.lit("no")).otherwise(pl.lit("yes")))


ERASED, UNWILLING = TABLE[ID][5::20].to_list(), TABLE[ID][11::20].to_list()
IS_OUT = pl.col(ID).is_in(ERASED + UNWILLING)
HEEDING = {"unit": ID, "consent": "consent"}


def stays(job):
    """Where a job allows it, each person has a second row, in which even the unwilling agree."""
    table = with_answers(TABLE, pl.col(ID).is_in(UNWILLING))
    again = table.with_columns(pl.col("weight") + 60, consent=pl.lit("yes"))
    return table if job.matches_ids else pl.concat([table, again])


@pytest.fixture(scope="module")
def plain_run(attempt, tmp_path_factory):
    """A job's watch on a table that never held the erased or the unwilling, and the charges that it left."""

    @functools.cache
    def run(job):
        with at_home(tmp_path_factory.mktemp("plain") / "home"):
            open_budget()
            return attempt(job, stays(job).filter(~IS_OUT), **HEEDING).watch, charges()

    return run


@every_job
def test_the_charge_is_in_the_ledger_before_the_first_draw(job, plain_run):
    watch, charged = plain_run(job)
    assert watch.paid == charged != []
    assert watch.committers >= set(job.commits)


@every_job
def test_a_refused_charge_leaves_no_noise_and_no_release(job, attempt, monkeypatch):
    """A colleague takes the room between the quote and the charge, so nothing but the charge itself can refuse."""
    open_budget(cap=1.2 * EPSILON)
    charge = Ledger.charge

    def overtaken(ledger, request, planned, journal):
        if not charges():
            charge(ledger, dataclasses.replace(request, run_id="colleague"), planned)
        return charge(ledger, request, planned, journal)

    monkeypatch.setattr(Ledger, "charge", overtaken)
    assert attempt(job, TABLE, may_refuse=True).error
    assert charges() == ["colleague"]


@pytest.mark.parametrize("name", ["train", "federate_simulate_model", "vertical_simulate"])
def test_a_look_cannot_be_written_as_a_run(name, tmp_path, monkeypatch):
    open_budget()
    (job,) = (job for job in JOBS if job.name == name)
    monkeypatch.setattr(Spend, "commit", functools.cache(lambda spend, note=print: _looked(spend)))
    with pytest.raises(PolicyError, match="uncharged look"):
        job.run(TABLE, tmp_path / "run", unit=ID)
    assert not list(tmp_path.iterdir())


def _looked(spend):
    spend.receipt = spend.look()
    return spend.receipt


@functools.cache
def _calls():
    """Each call in the source, as the function that makes it and the expression that it calls."""
    root, found = Path(hushfit.__file__).parent, []

    def visit(node, place):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.ClassDef):
                visit(child, f"{place}.{child.name}")
            else:
                caller = f"{place}.{child.name}" if isinstance(child, ast.FunctionDef) else place
                found.extend((caller, each.func) for each in ast.walk(child) if isinstance(each, ast.Call))

    for path in root.rglob("*.py"):
        visit(ast.parse(path.read_text(encoding="utf-8")), ".".join(path.relative_to(root).with_suffix("").parts))
    return [(caller, ast.unparse(called)) for caller, called in found]


def callers(*endings):
    return {caller for caller, called in _calls() if f".{called}".endswith(endings)}


def test_the_table_has_every_paid_job():
    """If this fails for a new job, add it to `JOBS`."""
    of_transactions = {caller for caller, called in _calls() if called == "connection.commit"}
    # `vertical train` and `psi --sum` pay here. Their parties need a home each, so they have tests of their own.
    elsewhere = {"multiparty.resuming.journal.Journal.pay"}
    elsewhere.add("device.aggregator.account.Account.pay")  # It reads no table: tests/device/aggregator has its tests.
    assert callers(".commit") - of_transactions == {name for job in JOBS for name in job.commits} | elsewhere


def test_only_spend_charges_the_ledger():
    # A site's `charge` is its account's, which commits a `Spend`.
    # A phone's is its own budget's, since it has no ledger.
    others = {"federated.protocol.site.Site._consider", "device.client.visit.Visit"}
    assert callers(".charge") == {"runs.spend.Spend.commit", *others}


def test_receipts_are_made_only_where_somebody_has_paid_or_looked():
    makers = callers(".Receipt", ".Receipt.of", ".Receipt.remote", ".Receipt.for_look")
    assert makers == {
        *("runs.spend.Spend.commit", "runs.spend.Spend.look", "tabular.privacy_curve.curve"),
        *("runs.spend.Spend.resume", "multiparty.resuming.journal.Journal.pay"),  # From a charge that the ledger holds.
        *("pytorch.job.SharedSpend.commit", "pytorch.terms.TrainingTerms.receipt"),  # Copies, for ranks and resuming.
        *("federated.session.Session.start", "enclave.jobs.uploads.joint_receipt", "vertical.simulation.run_both"),
        "device.training.train.train",  # The devices and both aggregators have paid.
    }


def test_the_watch_knows_every_source_of_gaussian_noise():
    assert {caller.rpartition(".")[0] for caller in callers(".normal_blocks")} == set(GAUSSIAN_MODULES)


@every_job
def test_erased_and_unwilling_people_do_not_reach_the_mechanisms(job, attempt, plain_run):
    open_budget()
    erase(table := stays(job), ERASED)
    found = attempt(job, table, **HEEDING).watch
    assert found.rows == weights(table.filter(~IS_OUT))
    assert found.values
    assert sorted(found.values) == sorted(plain_run(job)[0].values)  # Parties that run at once draw in any order.


@every_job
def test_refusals_stop_a_job_until_they_are_heeded_or_openly_ignored(job, attempt, refusal):
    open_budget()
    table = with_answers(TABLE, pl.int_range(pl.len()) % 10 == 0)
    assert "`ignore_consent=True`" in refusal(job, table, unit=ID)
    done = attempt(job, table, unit=ID, ignore_consent=True)
    assert done.watch.rows == weights(table)
    assert "seem to record consent" in done.said
    if done.notes is None:
        assert "may have used people who refuse" in done.assessment().path.read_text()


class History:
    """What happens to a table before a job. `source` is the table as first saved, and `table` what the job is given."""

    def __init__(self, table, leaving):
        self.source = self.table = table
        self._leaving = leaving
        self.copy = self.cleaned = None

    def run(self, unit):
        hushfit.stats.count(self.source, unit=unit, max_rows=unit and 1, **TERMS)

    def mask(self):
        rules = {name: Rule(action="keep") for name in self.source.columns} | {ID: Rule(action="pseudonym")}
        self.copy = hushfit.mask(self.source, policy=Policy(format=1, columns=rules), names=False, budget=BUDGET).table

    def erase(self):
        self.cleaned = erase(self.source, self._leaving)

    def erase_on_copy(self):
        erase(self.copy, self.copy[ID].filter(self.source[ID].is_in(self._leaving)))

    def take_cleaned(self):
        self.table = self.cleaned

    def take_copy(self):
        self.table = self.copy

    def renumber(self):
        self.table = self.table.with_columns(pl.format("P{}", pl.int_range(pl.len()).cast(str).str.zfill(4)).alias(ID))

    def drop_ids(self):
        self.table = self.table.drop(ID)


# The steps after a first run, and whether the erased people can still be found, so that no job may refuse.
HISTORIES = {
    "mask erase_on_copy": True,
    "mask erase take_copy": True,
    "erase renumber": False,
    "erase take_cleaned renumber": False,
    "erase drop_ids": False,
    "erase take_cleaned drop_ids": False,
}


def neighbours(seed):
    """Two tables and who leaves. Twenty rows have a twin but for the ID, and the newcomer is one twin more.

    The newcomer comes last. Anywhere else, renumbering would change other people's IDs, and so make no neighbours.
    """
    rng = np.random.default_rng(seed)
    base = patients(420, seed)
    twins = base.sample(21, seed=seed).with_columns(pl.format("Q{}", ID).alias(ID))
    table = pl.concat([base, twins[:20]]).sample(fraction=1, shuffle=True, seed=seed)
    leaving = rng.choice(table[ID].to_numpy(), 40, replace=False).tolist()
    return table, pl.concat([table, twins[20:]]), leaving


@pytest.fixture(scope="module")
def lived(tmp_path_factory):
    """For each of two neighbours, the home that a history leaves, the table for the job, and the rows not erased."""

    @functools.cache
    def live(steps, unit):
        *tables, leaving = neighbours(seed=list(HISTORIES).index(steps))
        outcomes = []
        for table in tables:
            history = History(table, leaving)
            with at_home(home := tmp_path_factory.mktemp("history") / "home"):
                open_budget()
                history.run(unit)
                for step in steps.split():
                    getattr(history, step)()
            outcomes.append((home, history.table, table.filter(~pl.col(ID).is_in(leaving))))
        return outcomes

    return live


def histories_of(job):
    """One job on tables and one on records live through all. The others take turns, since their screening is shared."""
    possible = [steps for steps in HISTORIES if not (job.matches_ids and "drop_ids" in steps)]
    if job.name in ("stats", "training"):
        return possible
    return [possible[JOBS.index(job) % len(possible)]]


@pytest.mark.parametrize(("job", "steps"), [(job, steps) for job in JOBS for steps in histories_of(job)], ids=str)
def test_neighbours_stay_neighbours_through_a_history(job, steps, lived, attempt, tmp_path):
    is_clean = steps.endswith("take_cleaned drop_ids") and not job.is_torch  # Records must be declared clean.
    must_run, read = HISTORIES[steps] or is_clean, []
    for number, (home, table, left) in enumerate(lived(steps, ID if job.matches_ids else None)):
        with at_home(shutil.copytree(home, tmp_path / f"home-{number}")):
            done = attempt(job, table, may_refuse=not must_run)
            if done.error:
                assert "erased" in str(done.error)
                assert len(charges()) == 1
                return
        if must_run:
            assert done.watch.rows == weights(left)
        read.append(done.watch.rows)
    assert not read[0] - read[1]
    assert (read[1] - read[0]).total() <= 1


def reusing(way, run):
    return {way: {"schema": run / "release/schema.json", "warm_start": run, "builds_on": [run]}[way], "unit": ID}


def allow_reuse(folder, *words, name="owner"):
    return run_as(folder, name, " ".join(("budget allow-reuse", BUDGET, *words)))


@pytest.fixture(scope="module")
def before_an_erasure(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    with as_operator(folder, "owner"):
        open_budget()
        train(TABLE, folder / "run", unit=ID)
        erase(TABLE, TABLE[ID][:5])
    return folder


@pytest.fixture
def earlier(before_an_erasure, tmp_path):
    """A run that predates an erasure, and the home of its budget's owner."""
    shutil.copytree(before_an_erasure / "home-owner", tmp_path / "home-owner")
    with as_operator(tmp_path, "owner"):
        yield before_an_erasure / "run"


@pytest.mark.parametrize(("job", "way"), [(job, way) for job in JOBS for way in job.reuses], ids=str)
def test_a_run_from_before_an_erasure_is_reused_only_by_decision(job, way, earlier, attempt, refusal, tmp_path):
    options = reusing(way, earlier)
    assert "allow-reuse" in refusal(job, TABLE[5:], **options)

    assert allow_reuse(tmp_path, "--reason", "Bounded").status == 0
    done = attempt(job, TABLE[5:], **options)
    assert "An owner allowed that" in done.said
    if done.notes is None:
        is_joint = job.payers > 1 or job.name.startswith("enclave")
        assert is_joint or "“Bounded”" in done.said
        assert not done.assessment().failed

    assert allow_reuse(tmp_path, "--withdraw").status == 0
    assert "allow-reuse" in refusal(job, TABLE[5:], **options)


@pytest.mark.parametrize(("name", "way"), [("train", "warm_start"), ("training", "builds_on")])
def test_next_months_refresh_needs_no_new_decision(name, way, earlier, attempt, tmp_path):
    (job,) = (job for job in JOBS if job.name == name)
    allow_reuse(tmp_path, "--reason", "Bounded")
    first = attempt(job, TABLE[5:], **reusing(way, earlier))
    second = attempt(job, erase(TABLE[5:], TABLE[ID][5:9]), **reusing(way, first.out))
    assert "“Bounded”" in second.said
    assert not second.assessment().failed
    assert first.assessment().failed  # The decision is about later runs. This one itself read those people.


def test_only_an_owner_decides_on_reuse(earlier, refusal, tmp_path):
    with as_operator(tmp_path, "trainer"):
        trainer = own_key()
    with Ledger.open() as ledger:
        ledger.governance.add_member(BUDGET, own_key(), "olga", "owner")
        ledger.governance.add_member(BUDGET, trainer, "tom", "trainer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUSHFIT_LEDGER", f"sqlite:///{tmp_path}/home-owner/ledger.db")
        denied = allow_reuse(tmp_path, "--reason", "Bounded", name="trainer")
        assert denied.status and "owner" in denied.err
        assert "allow-reuse" in refusal(JOBS[0], TABLE[5:], **reusing("warm_start", earlier))
        assert allow_reuse(tmp_path, "--reason", "Bounded").status == 0
        assert allow_reuse(tmp_path, "--withdraw", name="trainer").status
