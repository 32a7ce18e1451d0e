import copy
import csv
import datetime
import io
import json
import re
import shutil
import sqlite3
import string
import warnings
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from markdown_it import MarkdownIt

import hushfit
from hushfit import InputError
from hushfit.audit.findings import Finding
from hushfit.compliance.advice.advise import advise
from hushfit.compliance.assessment.answers import QUESTIONS
from hushfit.compliance.assessment.checklist import TOPICS, fill_in
from hushfit.compliance.assessment.language import Words, wording_of
from hushfit.compliance.assessment.report import report
from hushfit.compliance.erasure import erase
from hushfit.ledger import Ledger, inventory_records
from hushfit.runs.internal import SavedRun
from hushfit.runs.report.pages import curve_page
from hushfit.system.signing import own_key
from hushfit.tabular.privacy_curve import curve

from support.brief_training import few_steps
from support.clinic import clinic, train
from support.signed_runs import forge
from support.toy import training

STORED = Path(__file__).parents[1] / "stored" / "assessment-1"
NEEDS_LEDGER = ("charged", "cap", "erasure", "retention")
DATES = {"assessed_on": "2020-01-31", "keep_until": "2999-12-31", "review_on": "2999-12-31"}
TABLE = clinic()[0].with_columns(
    sex=pl.Series(["f", "m"] * 2000), full_name=pl.Series([f"person {number}" for number in range(4000)])
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assessed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUSHFIT_HOME", str(folder / "home"))
        hushfit.train(TABLE, target="readmitted", budget="clinic", out=folder / "run")
        advise(["recipient", "thief"], "pooled", "low", "health", run=folder / "run")
    return folder


@pytest.fixture
def run(original, home, tmp_path):
    shutil.copytree(original / "home", home)
    return shutil.copytree(original / "run", tmp_path / "run")


@pytest.fixture
def assess(run, tmp_path):
    """The checklist with every question answered, except as changed. Markdown spares the charts."""

    def assess(folder=run, keys=(), **changes):
        answers = dict.fromkeys(QUESTIONS, "Stated.") | DATES | changes
        (tmp_path / "answers.toml").write_text("".join(f"{key} = {json.dumps(answers[key])}\n" for key in answers))
        (tmp_path / "out.md").unlink(missing_ok=True)
        return report(folder, answers=tmp_path / "answers.toml", out=tmp_path / "out.md", keys=keys)

    return assess


def keys_of(assessment, state):
    return {item.key for item in assessment.having(state)}


def refilled(assessment, **changes):
    records = replace(assessment.records, **changes)
    return {item.key: item for item in fill_in(records, Words("en"))}


def test_an_honest_run_with_every_answer_is_ready(assess):
    assessment = assess()
    assert assessment.standing == "ready" and len(assessment.items) == 26
    assert {"provenance", "timing", "guarantee", "accounting", *NEEDS_LEDGER} <= keys_of(assessment, "met")
    assert assessment["parties"].state == "answered"
    assert assessment["masking"].state == "untested" and "full_name" in assessment["masking"].evidence[1]
    assert keys_of(assess(dpo=" ", review_on="2020-01-01"), "open") == {"parties", "advice"}


def test_a_second_home_verifies_a_signed_assessment(cli, run, tmp_path, monkeypatch):
    page, author = tmp_path / "dpia.md", own_key()
    assessment = report(run, out=page, sign=True)
    monkeypatch.setenv("HUSHFIT_HOME", str(tmp_path / "reviewer"))
    found = hushfit.verify_assessment(page, author)
    assert (found.run, found.standing, found.trusted) == (assessment.records.label.run, "unfinished", True)
    assert "its signer is unknown" in cli("verify", page).out and not (tmp_path / "reviewer").exists()
    with pytest.raises(hushfit.VerificationError, match="isn't a key that you gave"):
        hushfit.verify_assessment(page, own_key())
    page.write_text(page.read_text() + "Approved.")
    with pytest.raises(hushfit.VerificationError, match="changed after"):
        hushfit.verify_assessment(page, author)
    (tmp_path / "dpia.md.dsse.json").unlink()
    with pytest.raises(hushfit.VerificationError, match="no signature"):
        hushfit.verify_assessment(page, author)


def test_a_stored_signature_verifies():
    assert hushfit.verify_assessment(STORED / "signed.md").standing == "ready"


def test_the_first_report_leaves_a_template_that_the_next_one_uses(cli, run):
    first, path = json.loads(cli("report", run, "--lang", "zh", "--json").out), run / "internal" / "answers.toml"
    assert (run / "internal" / "assessment-zh.html").is_file() and "处理目的" in path.read_text()
    assert all(each["answer"] is None for item in first["items"] for each in item["statements"])

    text = path.read_text().replace('necessity = ""', 'necessity = """必要\n第二行"""')
    path.write_bytes(edited := text.replace("\n", "\r\n").encode("utf-8-sig"))
    second = report(run, out=run.parent / "list.csv")
    assert second["necessity"].statements[0].answer == "必要\n第二行" and path.read_bytes() == edited
    assert second["provenance"].state == "met"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'dpo = ""\n\npurpse = "x"', "line 3.*Did you mean 'purpose'"),
        (b'dpo = ""\n[extra]\na = 1', "line 2.*'extra'"),
        (b'dpo = ""\npurpose = no quotes\n', "valid TOML.*line 2"),
        (b'dpo = ""\npurpose = """open', "valid TOML.*line 2"),
        (b'assessed_on = "31/01/2025"', "line 1.*must be a date"),
        (b"dpo = true", "line 1.*must be text"),
        (b'dpo = ""\nlaws = "gdpr, hipaa"', "line 2.*'HIPAA'"),
        (b"format = 2", "Upgrade"),
        (b"format = 0", "line 1.*must be 1"),
        ('dpo = "张三"\n'.encode() + 'purpose = "李四"'.encode("gbk"), "UTF-8"),
    ],
)
def test_bad_answers_are_refused_with_their_line(run, tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        report(run, answers=tmp_path / "bad.toml")


def test_bad_options_write_nothing(run, tmp_path):
    (tmp_path / "mine.md").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    for options, message in [
        ({"lang": "fr"}, "en, zh"),
        ({"laws": ["gdpr", "ccpa"]}, "'CCPA'"),
        ({"out": tmp_path / "a.pdf"}, ".html"),
        ({"out": tmp_path / "mine.md"}, "already exists"),
        ({"out": run / "release" / "a.html"}, "exact results"),
        ({"answers": tmp_path / "absent.toml"}, "Can't read"),
    ]:
        with pytest.raises(InputError, match=message):
            report(run, **options)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_tampered_file_fails_and_no_item_believes_the_run(cli, run, assess):
    (run / "release" / "README.md").write_text("changed")
    assessment = assess()
    assert keys_of(assessment, "failed") == {"provenance"} and "README.md" in assessment["provenance"].evidence[0]
    assert keys_of(assessment, "met") == {"cap", "erasure", "retention"}
    printed = cli("report", run, "--lang", "zh")
    assert printed.status == 4 and "provenance" in printed.err
    assert not english_in(printed.out + printed.err.replace("Error: ", ""))
    assert "README.md" in printed.out and "暂不应批准" in (run / "internal/assessment-zh.html").read_text()


@pytest.mark.parametrize(
    ("change", "item"),
    [({"epsilon": 0.5}, "guarantee"), ({"mu": 0.1}, "guarantee"), ({"randomness": "seed 0"}, "randomness")],
)
def test_a_false_label_fails_its_own_item(run, assess, change, item):
    forge(run / "release", label=lambda label: label.update(change))
    assert assess()[item].state == "failed"


def test_a_failed_audit_stays_failed(run, assess):
    clipping = {"units": 8, "compared": True}
    SavedRun(run).add({"clipping": Finding("Broken.", clipping, contradicts=True)})
    assert {"contribution", "accounting"} <= keys_of(assess(), "failed")
    SavedRun(run).add({"clipping": Finding("Fine.", clipping)})
    assert assess()["accounting"].state == "failed"


def test_attacks_that_succeed_fail_their_items(assess):
    honest = assess(extraction_findings="", inference_findings="")

    def state(item, test, change, **more):
        audit = copy.deepcopy(honest.records.audit)
        change(audit.setdefault(test, {}))
        return refilled(honest, audit=audit, **more)[item].state

    assert state("inference", "membership", lambda found: found["private"].update(contradicts=True)) == "failed"
    assert state("inference", "membership", lambda found: found["private"].update(auc_interval=[0.52, 0.6])) == "open"
    assert state("inference", "attribute", lambda found: found["sex"]["private"].update(contradicts=True)) == "failed"
    assert state("extraction", "inversion", lambda found: found["private"].update(p_value=5e-4, leaks=True)) == "open"
    secrets = {"secrets": [{}], "extracted": 1, "leaks": True}
    assert state("extraction", "memorised_text", lambda found: found.update(secrets), schema=None) == "failed"
    assert state("subgroups", "subgroups", lambda found: found["groups"][0].update(high=0.8, baseline=0.9)) == "failed"
    ranking = {"others": {"AUC": {"high": 0.7, "baseline": 0.8}}}
    assert state("subgroups", "subgroups", lambda found: found["groups"][0].update(ranking)) == "failed"
    error = {"measure": "mean absolute error", "groups": [{"column": "a", "group": "b", "low": 13, "baseline": 10}]}
    assert state("subgroups", "subgroups", lambda found: found.update(error)) == "failed"


def test_minimisation_is_met_only_when_an_audit_finds_every_column_needed(assess):
    assessment = assess(spare_columns="", giveaway_columns="", kept_identifiers="")
    spare = {"columns": ["dose", "weight"], "measure": "AUC", "with_all": 0.8, "without": 0.799}
    lean = {"minimisation": spare | {"columns": []}}

    def item(audit, **answers):
        return refilled(assessment, audit=audit, answers=answers)["columns"]

    assert [item(audit).state for audit in (None, lean, {"minimisation": spare})] == ["untested", "met", "open"]
    assert "without 2 of its 5 columns: “dose”, “weight”" in item({"minimisation": spare}).evidence[0]
    assert item({"minimisation": spare}, spare_columns="The law asks for them.").state == "answered"
    telling = item(lean | {"giveaways": {"columns": [{"column": "ward", "by": "value"}]}})
    assert telling.state == "open" and "“ward”" in telling.evidence[0]


@pytest.mark.parametrize(("lang", "pipl"), [("en", "PIPL"), ("zh", "《个人信息保护法》")])
def test_only_the_laws_that_are_named_are_cited(run, tmp_path, lang, pipl):
    def cited(**options):
        assessment = report(run, lang=lang, **options)
        page, *lists = assessment.to_html(), assessment.to_markdown(), assessment.to_csv()
        found = [{law for law in ("GDPR", "EDPB", pipl) if law in text} for text in (page, *lists)]
        assert found[0] == found[1] == found[2]
        return found[0], assessment["retention"].references

    (tmp_path / "laws.toml").write_text('laws = "PIPL"')
    assert cited() == (set(), "")
    laws, retention = cited(answers=tmp_path / "laws.toml")
    assert laws == {pipl} and re.findall(r"\d+", retention) == ["19"]
    assert cited(answers=tmp_path / "laws.toml", laws="gdpr")[0] == {"GDPR", "EDPB"}


def test_subgroups_with_one_figure_each_are_still_shown(assess):
    line = {"column": "sex", "group": "f", "units": 99, "value": 0.8, "low": 0.7, "high": 0.9, "baseline": 0.81}
    assessment = assess()
    records = replace(assessment.records, audit={"subgroups": {"measure": "accuracy", "groups": [line]}})
    assert "80.0% (70.0% to 90.0%)" in replace(assessment, records=records).to_html()


def test_dates_fail(assess):
    assert keys_of(assess(assessed_on="2999-01-01"), "failed") == {"timing"}
    assert keys_of(assess(keep_until="2020-01-01"), "failed") == {"retention"}
    assert keys_of(assess(keep_until=""), "open") == {"retention"}
    with Ledger.open() as ledger:
        inventory_records.set_facts(ledger, "clinic", {"retain_until": datetime.date(2020, 1, 1)})
    assert keys_of(assess(), "failed") == {"retention"}


@few_steps()
def test_an_erasure_fails_the_runs_before_it(assess, tmp_path):
    erase(TABLE, "full_name", ["person 7"])
    assert keys_of(assess(), "failed") == {"erasure"}
    with Ledger.open() as ledger:
        ledger.governance.extend("clinic", 2, "A retrain")
    train(TABLE, target="readmitted", out=tmp_path / "again")
    assert assess(tmp_path / "again")["erasure"].state == "met"
    assert "within ε = 5 at δ = 2e-06" in (tmp_path / "again/internal/report.html").read_text()


@few_steps()
def test_a_kept_identifier_and_earlier_looks_need_explaining(run, assess, tmp_path):
    train(TABLE.rename({"ward": "surname"}), target="readmitted", keep=["surname"], budget="clinic", out=tmp_path / "b")
    assert keys_of(assess(tmp_path / "b", kept_identifiers=""), "failed") == {"columns", "masking"}
    assert assess(tmp_path / "b")["columns"].state == "answered"
    # The first run's audit was a look.
    assert [assess(each, earlier_looks="")["charged"].state for each in (run, tmp_path / "b")] == ["met", "open"]


def damage(home, statement):
    database = sqlite3.connect(home / "ledger.db", isolation_level=None)
    database.execute(statement)
    database.close()


def test_a_ledger_that_has_lost_entries_is_refused(assess, home):
    damage(home, "DELETE FROM entries WHERE id >= (SELECT id FROM entries WHERE kind = 'charge')")
    with pytest.raises(hushfit.VerificationError, match="lacks entries"):
        assess()


def test_a_broken_ledger_fails(assess, home):
    damage(home, "UPDATE entries SET mu_squared = mu_squared / 2 WHERE kind = 'charge'")
    assessment = assess()
    assert keys_of(assessment, "failed") == {"cap", "charged"}
    assert keys_of(assessment, "unchecked") == {"erasure", "retention"}


def test_spending_is_added_up_again_and_extensions_count(assess):
    def with_eight_runs(assessment):
        ledger = assessment.records.ledger
        return refilled(assessment, ledger=replace(ledger, entries=list(ledger.entries) * 8))["cap"]

    assert with_eight_runs(assess()).state == "failed"
    with Ledger.open() as ledger:
        ledger.governance.extend("clinic", 2, "A new study")
    extended = with_eight_runs(assess())
    assert extended.state == "met" and "A new study" in extended.evidence[1]


def test_elsewhere_the_ledger_cant_be_checked_and_the_key_is_unknown(assess, tmp_path, monkeypatch):
    key = own_key()
    monkeypatch.setenv("HUSHFIT_HOME", str(tmp_path / "elsewhere"))
    assessment = assess()
    assert keys_of(assessment, "unchecked") == set(NEEDS_LEDGER) and assessment.standing == "unfinished"
    assert assessment["provenance"].state == "open" and assess(keys=[key])["provenance"].state == "met"


@pytest.mark.filterwarnings("ignore::hushfit.training.PlanWarning")
def test_a_pytorch_run(assess, tmp_path):
    job = training(steps=3)
    list(job)
    job.save(tmp_path / "net", audit=False)
    assessment = assess(tmp_path / "net", data_version="")
    assert not assessment.failed and keys_of(assessment, "open") == {"provenance", "threat_model"}
    assert "hushfit advise --run" in assessment["threat_model"].evidence[0]
    assert keys_of(assessment, "untested") == {"inference", "extraction", "subgroups", "contribution", "masking"}
    page = report(tmp_path / "net", lang="zh").path.read_text()
    assert not english_in(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", page))


@few_steps()
def test_scope_cohorts_and_a_warm_start_are_told_and_checked(run, assess, tmp_path):
    def year(seed):
        number = pl.int_range(pl.len())
        return clinic(2000, seed=seed)[0].with_columns(
            patient_id=pl.format("y{}-{}", pl.lit(seed), number), agreed=pl.lit("yes"), month=number % 4
        )

    options = {"target": "readmitted", "unit": "patient_id", "epsilon": 2.5, "consent": "agreed", "progress": False}
    first = train(year(1), **options, budget="old", cohort="2025", public=clinic(200, seed=9)[0], out=tmp_path / "a")
    scope = {"where": "age >= 20", "holdout": "month = 3", "cohort": "2026", "warm_start": first}
    train(year(2), **options, **scope, budget="new", out=tmp_path / "b")
    hushfit.evaluate(first, year(3), budget="new", cohort="2027", epsilon=3)

    assessment = assess(tmp_path / "b")
    assert not assessment.failed and set(NEEDS_LEDGER) <= keys_of(assessment, "met")
    assert keys_of(assess(tmp_path / "b", public_table=""), "open") == {"origin", "threat_model"}
    for lang in ("en", "zh"):
        items = {item.key: " ".join(item.evidence) for item in fill_in(assessment.records, Words(lang))}
        assert all(fact in items["origin"] for fact in ("age >= 20", "month = 3", "“2026”", first.label.run))
        assert "“agreed”" in items["purpose"] and "“2026”" in items["charged"] and "“2027”" in items["cap"]
    assert not english_in(" ".join(items.values()))

    # The earlier run was charged to another budget, whose people the model still rests on.
    erase(year(1), "patient_id", ["y1-7"])
    hushfit.revoke(first.path, "Wrong labels")
    later = assess(tmp_path / "b")
    assert keys_of(later, "failed") == {"erasure", "recipients"}
    assert "without a warm start" in later["erasure"].evidence[0] and "Wrong labels" in later["recipients"].evidence[0]
    assert refilled(assessment, built_on={first.label.run: None})["erasure"].state == "untested"


def test_a_curve_is_kept_only_with_its_own_run(run, assess):
    with pytest.raises(InputError, match="predicts 'readmitted'"):
        curve(TABLE, "ward", run=run)
    with pytest.raises(InputError, match="belongs to the budget"):
        curve(clinic(seed=5)[0], "readmitted", run=run)
    points = curve(TABLE, "readmitted", epsilons=[1], run=run, progress=False)["points"]
    assert [each["quality"] for each in assess().records.curve["points"]] == [each["quality"] for each in points]
    kept = json.loads(SavedRun(run).get("curve.json")) | {"left_out": [0.1, 0.3]}
    SavedRun(run).put("curve.json", json.dumps(kept).encode())
    assert all("No model is shown at ε = 0.1, 0.3" in page for page in (curve_page(kept), assess().to_html()))
    SavedRun(run).put("curve.json", b'{"format": 1}')
    with pytest.raises(InputError, match=r"curve\.json is damaged"):
        assess()


def test_both_languages_have_the_same_keys_and_blanks():
    def blanks(language):
        return {
            (group, key): {name for _, name, _, _ in string.Formatter().parse(text) if name}
            for group, texts in wording_of(language).items()
            for key, text in texts.items()
        }

    english, chinese = blanks("en"), blanks("zh")
    assert english.keys() == chinese.keys()
    # An error's own message is in English, so the Chinese names the command that shows it.
    assert {key for key in english if english[key] != chinese[key]} == {("provenance", "failed"), ("ledger", "broken")}
    assert set(QUESTIONS) == wording_of("en")["question"].keys() == wording_of("en")["hint"].keys()
    assert [topic.key for topic in TOPICS] == list(wording_of("en")["item"])
    assert Words("zh").stored("A caveat from a later release.") == "A caveat from a later release."


def test_users_text_stays_text(assess, browser):
    text = '=1+1 <img src=x onerror="alert(1)"> | [a](http://example.invalid) **b** {purpose}\n# c\x1b[2J'
    assessment, shown = assess(purpose=text), text.replace("\x1b", "\\x1b")

    page = browser.new_page()
    page.set_content(assessment.to_html())
    assert page.locator("#purpose dd").first.inner_text() == shown and not page.locator("img").count()
    page.set_content(MarkdownIt("commonmark").enable("table").render(assessment.to_markdown()))
    assert shown.replace("\n", " ") in page.locator("td").all_inner_texts() and not page.locator("img, a").count()
    rows = list(csv.reader(io.StringIO(assessment.to_csv())))
    assert ["Purpose", "'" + shown] in [row[3:5] for row in rows] and {len(row) for row in rows} == {6}


def english_in(text):
    """Runs of three English words, outside the commands to type."""
    return re.findall(r"[A-Za-z]+ [a-z]+ [a-z]+", re.sub(r"hushfit \w+.*", "", text))


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_page_in_a_browser(run, browser, lang):
    shutil.copy(STORED / "curve.json", run / "internal")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assessment = report(run, lang=lang, laws=["gdpr", "pipl"], answers=STORED / "answers.toml")
    page, requests = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(assessment.path.as_uri())
    assert len(requests) == 1 and page.locator("svg").count() == 4
    verdicts = page.locator("#verdicts")
    assert verdicts.bounding_box()["height"] < 780
    assert all(item.title in verdicts.inner_text() for item in assessment.items)
    assert assessment["timing"].state == "met" and "a nurse can call" in page.inner_text("#purpose")

    text = page.inner_text("body")
    assert not re.search(r"compliant|anonymous|合规", text)
    if lang == "zh":
        for answer in assessment.records.answers.values():
            text = text.replace(answer, "")
        assert not english_in(text)
        assert not re.search("[a-z]{2}", "".join(page.locator("#roc svg text, #curve svg text").all_text_contents()))
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
