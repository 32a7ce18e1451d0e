"""The assessment, the report and the card of a federated run, as a site, the coordinator or a stranger reads them."""

import csv
import io
import json
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism
from markdown_it import MarkdownIt

import hushfit
from hushfit.compliance.assessment.answers import QUESTIONS
from hushfit.compliance.assessment.checklist import fill_in
from hushfit.compliance.assessment.federation import collusion
from hushfit.compliance.assessment.language import Words, wording_of
from hushfit.compliance.erasure import erase
from hushfit.federated.transport import deployment
from hushfit.ledger import Ledger
from hushfit.ledger.records import AccessRequest
from hushfit.runs.label import SiteRecord
from hushfit.runs.report import pages
from hushfit.system.signing import own_key

from support.brief_training import few_steps
from support.clinic import clinic
from support.measuring import parts_of
from support.standing_sites import Standing, without_waits
from support.table_sites import SCHEMA, Trial, at_home

STORED = Path(__file__).parents[1] / "stored"
DECLARED = {"columns": {name: SCHEMA["columns"][name] for name in ("age", "ward", "readmitted")}}
TABLES = [
    clinic(800, n)[0].select(*DECLARED["columns"], patient=pl.format(f"p{n}-{{}}", pl.int_range(pl.len())))
    for n in range(6)
]
MARKUP = "=1+1 <img src=x onerror=alert(1)> | [a](b) **c** {name}"
NAMES = ["North", "South", "East", "West", MARKUP, "Late"]
PURPOSE = f"Plan follow-up calls. {MARKUP}"
NEEDS_LEDGER = ("charged", "cap", "erasure", "retention")
FEDERATED_ITEMS = {"sites", "exchange", "erasure_across_sites", "collusion", "aggregation", "assumptions"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """North goes by consent, South looks twice and ignores consent, and East trusts nobody.

    The fifth site drops out, and the sixth never joins.
    """
    path = tmp_path_factory.mktemp("federated")
    trial = Trial(path, 2)
    cards = [deployment.create_site(path / f"site-{number}", name) for number, name in enumerate(NAMES)]
    trial.hub = hub = deployment.create_hub(path / "hub", "127.0.0.1:1", cards)
    offered = (hub.path / "federation.json", hub.federation.fingerprint)
    trial.folders = [deployment.accept(card.parent, *offered) for card in cards]
    with trial.home(1), Ledger.open() as ledger:
        ledger.create("ours", 3, unit="patient")
        for run in ("a", "b"):
            ledger.record_look(AccessRequest(budget="ours", fingerprint=None, action="curve", run_id=run))
    own = [{"consent": "agreed"}, {"ignore_consent": True}, {"trust_nobody": True}, {}, {}]
    for site, options in enumerate(own):
        table = TABLES[site].with_columns(agreed=pl.lit("yes")) if site == 0 else TABLES[site]
        trial.join(site, table, epsilon=3, unit="patient", budget="ours", **options)
    heard = []

    def until_it_drops(request, handle=trial._handlers[4]):
        heard.append(request)
        return handle(request) if len(heard) < 12 else None

    trial._handlers |= {4: until_it_drops, 5: lambda request: None}
    with few_steps(3), at_home(path / "coordinator"):
        run = trial.train(epsilon=1, schema=DECLARED, purpose=PURPOSE)
        key = own_key()
    shutil.copytree(run.path / "release", path / "copy" / "release")
    return SimpleNamespace(path=path, run=run, release=path / "copy", key=key)


@pytest.fixture
def assess(made, tmp_path):
    """The assessment that a site draws up from its copy of the release, on a copy of its home."""

    def assess(number=0, **options):
        if not (home := tmp_path / f"home-{number}").exists():
            shutil.copytree(made.path / f"home-{number}", home)
        (tmp_path / "out.md").unlink(missing_ok=True)
        with at_home(home):
            return hushfit.report(made.release, out=tmp_path / "out.md", keys=[made.key], **options)

    return assess


def said(assessment, key):
    return " ".join(assessment[key].evidence)


def asked(assessment, key):
    return {each.key for each in assessment[key].statements}


def with_record(label, **changes):
    return label.model_copy(update={"federation": label.federation.model_copy(update=changes)})


def refilled(assessment, language="en", **changes):
    records = replace(assessment.records, **changes)
    words = Words(language, federated=True)
    return replace(assessment, items=fill_in(records, words), records=records, words=words)


def gaussian_epsilon(mu, delta):
    return from_gaussian_mechanism(1 / mu, value_discretization_interval=1e-3).get_epsilon_for_delta(delta)


def english_in(text):
    return re.findall(r"[A-Za-z]+ [a-z]+ [a-z]+", re.sub(r"hushfit \w+.*", "", text.replace(PURPOSE, "")))


def test_a_site_is_told_of_the_job_the_sites_and_the_flow_in_every_format(made, assess):
    assessment = assess(laws="gdpr, pipl")
    record = made.run.label.federation
    assert assessment.to_dict()["site"] == "North" and len(assessment.items) == 32
    assert PURPOSE in said(assessment, "purpose") and "“readmitted”" in said(assessment, "purpose")
    assert 0 < record.dropouts[0].missed_sums < record.sums
    assert f"“{MARKUP}” missed {record.dropouts[0].missed_sums}" in said(assessment, "sites")
    assert "paid nothing: “Late”" in said(assessment, "sites")
    assert "at least 4 of 5 sites" in said(assessment, "aggregation")
    assert assessment["sites"].references == "GDPR Art. 26, 28(3); PIPL Art. 20, 21"
    assert asked(assessment, "sites") == {"joint_controllers", "coordinator"}
    for text in (assessment.to_html(), assessment.to_markdown(), assessment.to_csv(), str(assessment)):
        assert "the site “North”, in a federation of 5 sites" in text
    for text in (assessment.to_html(), assessment.to_markdown(), assessment.to_csv()):
        assert "Stays at each site" in text and "fingerprint with each other" in text
        assert not re.search("trained on a table|Only the release folder|would be in the internal|--sensitive", text)


def test_a_site_is_never_shown_anothers_consent_looks_or_noise_as_its_own(assess):
    north, south, east = map(assess, range(3))
    assert "This site read only rows with consent, going by “agreed”" in said(north, "purpose")
    assert "Another site was told to ignore" in said(north, "purpose")
    assert "This site was told to ignore" in said(south, "purpose") and "no consent column" in said(east, "purpose")
    assert ["ignored_consent" in asked(each, "purpose") for each in (north, south)] == [False, True]

    assert "0 before the run" in said(north, "charged") and "all the sites together: 2" in said(north, "charged")
    assert "2 before the run" in said(south, "charged") and "“curve” (2, last on" in said(south, "charged")
    assert ["earlier_looks" in asked(each, "charged") for each in (north, south)] == [False, True]

    assert "This site added one share" in said(north, "aggregation") and north["collusion"].state == "open"
    assert "This site added the full noise" in said(east, "aggregation") and east["collusion"].state == "met"


def test_the_figures_for_collusion_and_for_two_sites_match_an_independent_accountant(made, assess):
    label = made.run.label
    assessment = assess()
    assert "up to 1 of the 4 other sites" in assessment["collusion"].evidence[0]
    stated = re.findall(r"at most ([\d.]+\d)", said(assessment, "collusion") + said(assessment, "assumptions"))
    # Three shares make the full noise. Two colluders leave two hidden, and three can isolate a site.
    expected = [gaussian_epsilon(label.mu * factor, label.delta) for factor in (math.sqrt(3 / 2), math.sqrt(3), 2)]
    assert all(0 <= float(shown) - true < 0.03 for shown, true in zip(stated, expected, strict=True))


@pytest.mark.parametrize(
    ("size", "threshold", "colluders", "aggregation", "coalitions"),
    [
        (5, 4, 1, "masks", [(2, 2), (3, 1)]),
        (3, 3, 1, "masks", [(2, 1)]),
        (3, 3, 0, "masks", [(1, 2), (2, 1)]),
        # From 34 on, two lists of 67 need share no honest site.
        (100, 67, 10, "masks", [(11, 56), (33, 34), (34, 1)]),
        (100, 67, 10, "sparse", [(11, 1)]),
    ],
)
def test_what_larger_coalitions_leave_hidden(made, size, threshold, colluders, aggregation, coalitions):
    terms = {"most_in_a_sum": size, "least_in_a_sum": threshold, "colluders": colluders, "aggregation": aggregation}
    found = collusion.larger_coalitions(with_record(made.run.label, **terms).federation)
    assert [(each.sites, each.shares) for each in found] == coalitions


@pytest.mark.parametrize(
    ("changes", "sums", "colluding"),
    [
        ({"aggregation": "sparse"}, "only if the coordinator follows", "with no colluder at all"),
        ({"aggregation": "homomorphic", "key_holder": "West"}, "a key of “West”", "“West” held the decryption key"),
        ({"aggregation": "homomorphic", "key_holder": "North"}, "a key of “North”", "the others rely on it"),
        ({"aggregation": "unmasked", "noise_shared_among": 1}, "No secure aggregation", "all the other sites collude"),
        ({"colluders": 0, "noise_shared_among": 4}, "any 4 of their shares", "allows for no colluding site"),
        ({"most_in_a_sum": 4, "least_in_a_sum": 3, "noise_shared_among": 2}, "first 4 sites", "1 of the 2"),
    ],
)
def test_each_aggregation_is_described_as_itself(assess, changes, sums, colluding):
    assessment = assess()
    label = with_record(assessment.records.label, **changes)
    english = refilled(assessment, label=label)
    assert sums in said(english, "aggregation") and colluding in said(english, "collusion")
    is_masked = label.federation.aggregation in ("masks", "sparse")
    card = pages.model_card(label, assessment.records.schema)
    assert ("under masks" in english.to_html()) == ("under masks" in card) == is_masked
    assert not english_in(refilled(assessment, "zh", label=label).to_csv())


@pytest.mark.parametrize(
    "changes",
    [
        {"noise_shared_among": 4},
        {"noise_shared_among": 1},
        {"noise_shared_among": 1, "algorithm": "federated averaging of local DP-SGD"},
        {"aggregation": "unmasked"},
        {"aggregation": "magic"},
        {"least_in_a_sum": 2},
    ],
)
def test_terms_that_misstate_the_noise_fail(assess, changes):
    assessment = assess()
    changed = refilled(assessment, label=with_record(assessment.records.label, **changes))
    assert {item.key for item in changed.having("failed")} == {"aggregation", "collusion"}
    assert "rely on this release" in changed.to_html()


def test_a_label_for_another_job_or_without_this_site_fails(assess):
    assessment = assess()
    records = assessment.records
    entries = [replace(each, details=each.details | {"job": "0" * 64}) for each in records.ledger.entries]
    assert refilled(assessment, ledger=replace(records.ledger, entries=entries))["purpose"].state == "failed"

    rekeyed = SiteRecord(name="North", public_key="ab" * 32, full_noise=False)
    label = with_record(records.label, sites=(rekeyed, *records.label.federation.sites[1:]))
    assert refilled(assessment, label=label, site=None)["charged"].state == "failed"
    entries = [replace(each, details=each.details | {"site_key": "ab" * 8}) for each in records.ledger.entries]
    rotated = refilled(assessment, label=label, site=rekeyed, ledger=replace(records.ledger, entries=entries))
    assert "charged to “ours”" in said(rotated, "charged")


def test_an_erasure_fails_only_the_site_that_received_it(made, assess, tmp_path):
    assert not assess(3).failed
    with at_home(tmp_path / "home-3"):
        erased = erase(TABLES[3], "patient", ["p3-7"], budget="ours")
    assert any(made.run.label.run in note and "other sites" in note for note in erased.notes)
    west = assess(3)
    assert west["erasure"].state == "failed" and "every site to retire this model" in said(west, "erasure")
    assert not assess(0).failed and "Hushfit tells neither" in said(west, "erasure_across_sites")


def test_answers_from_before_still_open_and_the_new_questions_finish_it(assess, tmp_path):
    earlier = assess(answers=STORED / "assessment-1" / "answers.toml")
    assert FEDERATED_ITEMS - {item.key for item in earlier.having("open")} == {"aggregation"}
    assert earlier["parties"].statements[0].answer == "An example hospital"
    questions = assess().answers_path.read_text()
    assert all(f'\n{key} = ""' in questions for key in QUESTIONS if key != "independent_aggregators")
    dates = {"assessed_on": "2020-01-01", "keep_until": "2999-01-01", "review_on": "2999-01-01"}
    (tmp_path / "all.toml").write_text("\n".join(f'{key} = "{dates.get(key, "Said.")}"' for key in QUESTIONS))
    assert assess(answers=tmp_path / "all.toml").standing == "ready"


def test_the_coordinator_speaks_for_no_site_and_its_pages_tell_of_the_federation(made, tmp_path):
    with at_home(made.path / "coordinator"):
        assessment = hushfit.report(shutil.copytree(made.run.path, tmp_path / "run"))
    assert {assessment[key].state for key in NEEDS_LEDGER} == {"unchecked"}
    page = assessment.path.read_text()
    assert "coordinator&#39;s assessment" in page and "At least one site was told to ignore" in page
    assert not re.search("This site|hushfit (audit|curve DATA)|No masking is recorded", page)
    for name in ("release/README.md", "internal/report.html"):
        text = (made.run.path / name).read_text()
        assert all(
            fact in text for fact in ("Plan follow-up calls", "up to 1 of the sites", "dropped out", "part: “Late”")
        )
        assert "<img src=x" not in text and "simulat" not in text


def test_a_stored_run_doesnt_claim_that_nobody_dropped_out(tmp_path):
    assessment = hushfit.report(shutil.copytree(STORED / "federated-run-1" / "run", tmp_path / "run"), lang="zh")
    assert not assessment.failed and not english_in(assessment.to_csv())
    assert "doesn't record whether" in said(refilled(assessment), "sites")


def test_sites_that_share_a_ledger_must_say_which_they_are(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHFIT_HOME", str(tmp_path / "home"))
    trial = Trial(tmp_path)
    trial.home = lambda site: at_home(tmp_path / "home")
    for site in range(3):
        trial.join(site, TABLES[site], unit="patient", budget=f"budget-{site}")
    with Ledger.open() as ledger:
        ledger.create("budget-1", 3, unit="patient")
        ledger.governance.add_member("budget-1", own_key(), "Ada", "owner")
        with at_home(tmp_path / "approver"):
            approver = own_key()
        ledger.governance.add_member("budget-1", approver, "Bo", "approver")
        ledger.governance.set_rules("budget-1", approval_above=0.5)
    with few_steps(3):
        with pytest.raises(hushfit.HushfitError):
            trial.train(schema=DECLARED, patience=1)
        with monkeypatch.context() as patch, at_home(tmp_path / "approver"):
            patch.setenv("HUSHFIT_LEDGER", f"sqlite:///{tmp_path / 'home' / 'ledger.db'}")
            with Ledger.open() as ledger:
                ledger.governance.approve(ledger.governance.requests()[0].id)
        run = trial.train(schema=DECLARED)
    release = shutil.copytree(run.path / "release", tmp_path / "copy")

    def items(folder, name, *more):
        printed = cli("report", folder, "--out", tmp_path / name, "--json", *more)
        return {item["key"]: item for item in json.loads(printed.out)["items"]}

    unnamed = items(release, "a.md")
    assert {unnamed[key]["state"] for key in NEEDS_LEDGER} == {"unchecked"} and "--site" in str(unnamed["cap"])
    for folder, name in ((release, "b.md"), (run.path, "c.md")):
        named = items(folder, name, "--site", "SITE-1")
        assert named["cap"]["state"] == "met" and set(re.findall(r"budget-\d", str(named))) == {"budget-1"}
        assert "Bo approved this charge, at the request of Ada." in named["charged"]["evidence"]
    assert "share this ledger" in named["cap"]["evidence"][-1]
    assert "no second person" in str(items(release, "d.md", "--site", "site-2")["charged"])
    refused = cli("report", release, "--out", tmp_path / "e.md", "--site", "site-9")
    assert refused.status == 2 and "'site-0'" in refused.err and not list(tmp_path.glob("e.*"))


def test_naming_a_site_doesnt_borrow_anothers_ledger(assess):
    other = assess(0, site="South")
    assert {other[key].state for key in NEEDS_LEDGER} == {"unchecked"} and "“South”" in other["cap"].evidence[0]
    assert "“agreed”" not in other.to_markdown()


def test_a_standing_site_is_told_of_its_approval_and_of_the_looks_that_it_took(tmp_path):
    with without_waits(), few_steps(3):
        trial = Standing(tmp_path).start_all()
        run = trial.run()
        trial.idle(1)
    [copy] = trial.results(1).glob("*/release")
    with trial.home(1):
        assessment = hushfit.report(copy, out=tmp_path / "a.md")
        whole = hushfit.report(copy.parent, answers=tmp_path / "a.answers.toml", out=tmp_path / "b.md")
    assert whole.to_dict()["counts"] == assessment.to_dict()["counts"]
    assert not assessment.failed and assessment.to_dict()["site"] == "site-1"
    assert "“Plan follow-up calls”" in said(assessment, "purpose")
    assert run.label.federation.job_digest[:16] in said(assessment, "purpose")
    charged = said(assessment, "charged")
    assert "standing approval “" in charged and "“federate check” (1," in charged and "“federate quality”" in charged
    assert not english_in(refilled(assessment, "zh").to_csv().replace("Plan follow-up calls", ""))


def test_statistics_have_no_assessment_and_leave_no_model_to_retrain(tmp_path):
    trial = Trial(tmp_path)
    trial.join_all(TABLES[:3], unit="patient", budget="ours")
    heard = []
    trial.watch = lambda site, request: heard.extend(parts_of(request))
    with trial.coordinating() as hub:
        hushfit.federate.stats(hub, "count", epsilon=1)
    (tmp_path / "counted").mkdir()
    for name, content in heard[-1].release.items():
        (tmp_path / "counted" / name).write_bytes(content)
    with trial.home(0):
        with pytest.raises(hushfit.InputError, match="only a trained model"):
            hushfit.report(tmp_path / "counted", out=tmp_path / "a.md")
        erased = erase(TABLES[0], "patient", ["p0-7"], budget="ours")
    assert [each.runs for each in erased.budgets] == [()] and "federation" not in " ".join(erased.notes)


def test_a_simulation_is_never_described_as_a_real_federation(tmp_path):
    with few_steps(3):
        options = {"unit": "patient", "schema": DECLARED, "audit": False, "progress": False}
        run = hushfit.federate.simulate(TABLES[:3], "readmitted", out=tmp_path / "run", **options)
    assessment = hushfit.report(run.path)
    assert not FEDERATED_ITEMS & {item.key for item in assessment.items}
    assert assessment["cap"].state == "met" and "joint_controllers" not in assessment.answers_path.read_text()
    others = [(run.path / name).read_text() for name in ("release/README.md", "internal/report.html")]
    for text in (assessment.to_html(), assessment.to_markdown(), assessment.to_csv(), *others):
        assert re.search("(not a|no) real federation", text)
        assert not re.search("Stays at each site|coordinator saw|own ledger|trained across", text)
    assert not english_in(hushfit.report(run.path, lang="zh").to_csv())
    with pytest.raises(hushfit.InputError, match="has no site"):
        hushfit.report(run.path, site="site 1")


@pytest.mark.filterwarnings("ignore::hushfit.training.PlanWarning")
@pytest.mark.parametrize("algorithm", ["shared_steps", "unit_averaging", "site_averaging"])
def test_a_pytorch_federation(tmp_path, algorithm):
    torch = pytest.importorskip("torch")
    from support import toy

    protect = {"protect": "site"} if algorithm == "site_averaging" else {}
    fedavg = {} if algorithm == "shared_steps" else {"algorithm": "fedavg", "local_steps": 2, "local_lr": 0.5}
    trial = Trial(tmp_path)
    for site in range(3):
        with trial.joining(site) as folder:
            data = toy.points(400, site)
            hushfit.federate.join_model(folder, torch.nn.Linear(5, 2), toy.loss, data, budget="scans", **protect)
    model = torch.nn.Linear(5, 2)
    options = {"epsilon": 1, "steps": 4, "batch_size": 300, "clip": 0.5, "min_sites": 3, **fedavg, **protect}
    with trial.coordinating() as hub:
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        run = hushfit.federate.train_model(hub, model, optimizer, out=tmp_path / "run", progress=False, **options)
    with trial.home(2):
        assessment = hushfit.report(shutil.copytree(run.path / "release", tmp_path / "copy"), out=tmp_path / "a.html")
    assert not assessment.failed and assessment.records.site.name == "site-2"
    assert wording_of("en")["sums"][algorithm] in assessment["aggregation"].evidence
    assert "parameters that are trained" in said(assessment, "exchange") and "column" not in said(
        assessment, "exchange"
    )
    assert ("whole update is clipped to a norm of 0.5" in said(assessment, "contribution")) == bool(protect)
    assert ("whole data too" in (run.path / "release" / "README.md").read_text()) == bool(protect)
    assert not english_in(refilled(assessment, "zh").to_csv())
    declared = refilled(assessment, label=with_record(run.label, noise_shared_among=1))["collusion"]
    assert declared.state == ("met" if algorithm == "unit_averaging" else "failed")

    # Two shares make the full noise. Under "fedavg" for units, the steps' noise isn't shared.
    label, plan = run.label, run.label.plan
    noise = plan.noise_multiplier / (1 if algorithm == "unit_averaging" else math.sqrt(2))
    grid = {"value_discretization_interval": 1e-3}
    whole = from_gaussian_mechanism(noise, sampling_prob=plan.sampling_rate, **grid).self_compose(plan.steps)
    if counted := sum(stage.share for stage in label.stages if stage.name == "count"):
        whole = whole.compose(from_gaussian_mechanism(1 / math.sqrt(2 * counted * label.mu**2), **grid))
    true = whole.get_epsilon_for_delta(label.delta)
    [shown] = re.findall(r"at most ([\d.]+\d)", said(assessment, "collusion"))
    assert true <= float(shown) < 1.25 * true


def test_every_replacement_stands_for_a_sentence_and_needs_no_other_facts():
    for language in ("en", "zh"):
        wording = wording_of(language)
        for key, text in wording["instead"].items():
            group, name = key.split(".")
            assert set(re.findall(r"\{(\w+)", text)) <= set(re.findall(r"\{(\w+)", wording[group][name]))


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_peers_text_stays_text_and_the_picture_fits(assess, browser, lang):
    assessment = assess(4, lang=lang)
    page = browser.new_page(viewport={"width": 380, "height": 800})
    page.set_content(assessment.to_html())
    assert MARKUP in page.inner_text("#viewpoint") and PURPOSE in page.inner_text("#purpose")
    assert not page.locator("img").count() and page.evaluate("document.documentElement.scrollWidth") == 380
    widths = page.locator("#flow g text").evaluate_all("texts => texts.map(text => text.getBBox().width)")
    assert len(widths) == 16 and max(widths) < 170
    page.set_content(MarkdownIt("commonmark").enable("table").render(assessment.to_markdown()))
    assert PURPOSE in page.inner_text("body") and not page.locator("img, a").count()
    rows = list(csv.reader(io.StringIO(assessment.to_csv())))
    assert {len(row) for row in rows} == {6} and not any(cell.startswith("=") for row in rows for cell in row)
