"""Sites whose tables differ in their names, codes and formats, with a job file and without."""

import contextlib
import datetime
import functools
import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hushfit
from hushfit import federate
from hushfit.errors import InputError
from hushfit.federated.jobs.job_file import JobFile
from hushfit.federated.protocol.job import Job
from hushfit.federated.protocol.site_filter import QueryCost
from hushfit.federated.tables.classes import two_spellings
from hushfit.federated.tables.messages import Batch, BatchPart, OwnClass, TableQuery
from hushfit.federated.tables.site import TrainingQueries
from hushfit.federated.tables.site_table import SiteTable
from hushfit.ledger import Ledger
from hushfit.privacy.gdp import PrivacyCost
from hushfit.table_model.queries.definitions import DistinctValues, UnitCount
from hushfit.table_model.queries.local import LocalBackend

from support.brief_training import shorten_plans
from support.command_line import exit_status
from support.servers import STORED_RUN, served
from support.table_sites import Trial, charges

simulate = functools.partial(federate.simulate, audit=False, progress=False)
JOB = """
format = 1
purpose = "Plan follow-up calls"
target = "readmitted"
positive = "yes"
epsilon = 3
unit = "patient"

[columns]
number_inpatient = { bins = [0, 1, 2, 3, 4] }
sex = { categories = ["female", "male"] }
glucose = { bins = [70, 100, 130, 160], bounds = [40, 400], measured_in = "mg/dL" }
admitted = { bins = ["2021-01-01", "2021-12-31"] }
readmitted = { categories = ["no", "yes"] }
"""
WEST = {
    "date_order": "mdy",
    "columns": {
        "patient": "MRN",
        "number_inpatient": "Earlier stays",
        "sex": {"codes": {"1": "male", "2": "female"}},
        "glucose": {"factor": 18, "decimal": ","},
        "readmitted": {"from": "Outcome", "codes": {"R": "yes", "H": "no"}},
    },
}


@pytest.fixture(autouse=True)
def _in_a_folder(monkeypatch, tmp_path):
    shorten_plans(monkeypatch, 12)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text(JOB)


def stays(rows, seed):
    """Earlier stays and an admission after June make a readmission likely."""
    rng = np.random.default_rng(seed)
    earlier, months, days = rng.integers(0, 5, rows), rng.integers(1, 13, rows), rng.integers(1, 20, rows)
    chance = 1 / (1 + np.exp(3 - earlier - 2 * (months > 6)))
    return pl.DataFrame(
        {
            "patient": [f"{seed}-{row}" for row in range(rows)],
            "number_inpatient": earlier,
            "sex": rng.choice(["female", "male"], rows),
            "glucose": rng.integers(70, 160, rows),
            "admitted": [datetime.date(2021, *each) for each in zip(months, days, strict=True)],
            "readmitted": np.where(rng.random(rows) < chance, "yes", "no"),
        }
    )


def as_west(table):
    return table.select(
        MRN="patient",
        **{"Earlier stays": "number_inpatient"},
        Sex=pl.col("sex").replace({"male": "1", "female": "2"}),
        glucose=(pl.col("glucose") / 18).map_elements(lambda value: f"{value:.3f}".replace(".", ","), pl.String),
        admitted=pl.col("admitted").dt.strftime("%m/%d/%Y"),
        Outcome=pl.col("readmitted").replace({"yes": "R", "no": "H"}),
    )


def spelt(table, yes, no):
    return table.with_columns(pl.col("readmitted").replace({"yes": yes, "no": no}))


def small(rows, seed):
    return stays(rows, seed).select("number_inpatient", "sex", "readmitted")


def looks():
    with Ledger.open() as ledger:
        entries = [entry for budget in ledger.budgets() for entry in ledger.history(budget.name)]
    return [entry.action for entry in entries if entry.kind == "look"]


def auc(run, new, **options):
    return roc_auc_score(new["readmitted"] == "yes", run.predict(new, **options)["p_yes"])


def opened(table, mapping=None, **options):
    return SiteTable.open(table, {"mapping": mapping, **options}, JobFile.read("job.toml"))


def checked(table, mapping=None, **options):
    (site := opened(table, mapping, **options)).check_cells(JobFile.read("job.toml"))
    return site


NEW = stays(2000, 9)


def test_a_mapped_table_is_the_clean_one_and_names_nothing_else():
    clean = stays(300, 0)
    west = checked(as_west(clean).with_columns(hiv=pl.lit("no")), WEST, where="hiv = no")
    assert west.table.cells.drop("glucose").equals(opened(clean).table.cells.drop("glucose"))
    assert np.allclose(west.table.cells["glucose"].cast(pl.Float64), clean["glucose"], atol=0.01)
    assert (west.unit, west.rows.unit, west.scope.where) == ("patient", "MRN", ())
    assert set(west.columns) == set(clean.columns) and west.table.cells["patient"].is_null().all()
    assert looks() == ["federate check"]


def test_a_resumed_run_must_have_the_same_mapping():
    table = as_west(stays(50, 0))
    first, again, other = (opened(table, each).contents for each in (WEST, dict(WEST), WEST | {"date_order": "dmy"}))
    assert first == again != other


def test_unmapped_cells_are_missing_and_never_negative():
    site = opened(spelt(stays(50, 0), "Y", "no").drop("sex"))
    assert set(site.table.cells["readmitted"]) == {"no", None}
    assert site.lacking == ("sex",) and site.table.cells["sex"].is_null().all()


def with_dates(form):
    return lambda table: table.with_columns(pl.col("admitted").dt.strftime(form))


@pytest.mark.parametrize(
    ("spoil", "mapping", "why", "is_mended"),
    [
        (lambda t: spelt(t, "Y", "N"), {}, "'readmitted', 400 rows have a value that isn't among", True),
        (lambda t: t.with_columns(pl.col("sex").str.slice(0, 1)), {}, "such as '[fm]', '[fm]'", "guessed"),
        (lambda t: spelt(t, "1", "0"), {}, "such as '[01]', '[01]'", "guessed"),
        (lambda t: t.rename({"number_inpatient": "ENC number inpatient"}), {}, "from 'ENC number", "guessed"),
        (lambda t: t.rename({"number_inpatient": "number_outpatient"}), {}, "may be 'number_outpatient'", False),
        (with_dates("%m/%d/%Y"), {}, "The others have month first", True),
        (with_dates("%m/%d/%Y"), {"date_order": "dmy"}, "have month first, and not", True),
        (with_dates("%m/01/%Y"), {}, "No other cell shows", False),
        (with_dates("%d%m%Y"), {}, "isn't a date", False),
        (lambda t: t.rename({"glucose": "BZ"}), {}, "may be 'BZ'", False),
        (lambda t: t.with_columns(pl.col("glucose") / 18), {}, "outside the dictionary's range.*mg/dL", False),
        (lambda t: t.with_columns(pl.format("{} units", "glucose")), {}, "isn't a number", False),
        (lambda t: t.with_columns(pl.format("{},000", "glucose")), {}, "State its decimal", False),
        (lambda t: spelt(t, "yes", None), {}, "what an empty cell means", False),
        (lambda t: t.with_columns(pl.col("sex").replace("male", None)), {}, "'sex' has one value", False),
        (lambda t: t.drop("readmitted"), {"absent": "readmitted"}, "can't do without", False),
        (lambda t: t.with_columns(readmitted=pl.Series(["no"] * 400).scatter(7, "Y")), {}, "row 8", False),
    ],
)
def test_cells_that_would_give_a_wrong_model_are_refused_with_a_draft(spoil, mapping, why, is_mended):
    clean = stays(400, 0)
    with pytest.raises(InputError, match=why) as refusal:
        checked(spoil(clean), mapping)
    assert looks() == ["federate check"] and charges() == []
    draft = str(refusal.value).split("\n\n", 1)[1]
    if is_mended is not True:
        with pytest.raises(InputError, match=why):
            checked(spoil(clean), tomllib.loads(draft))
    if is_mended:
        assert checked(spoil(clean), accepted(draft)).table.cells.equals(opened(clean).table.cells)


def accepted(draft):
    return tomllib.loads(re.sub("^# (.*a guess)$", r"\1", draft, flags=re.MULTILINE))


def with_columns(**entries):
    Path("job.toml").write_text(JOB + "".join(f"{name} = {entry}\n" for name, entry in entries.items()))


@pytest.mark.parametrize(
    ("entry", "values", "is_refused"),
    [
        ('{ bounds = [0, 250], measured_in = "cm" }', [1.55, 1.7, 1.82, 1.9], True),
        ("{ bins = [0, 150, 170, 190] }", [1.55, 1.7, 1.82, 1.9], True),
        ('{ bounds = [0, 600], measured_in = "mg/dL" }', [4, 5, 7, 12], True),
        ('{ bounds = [0, 250], measured_in = "cm" }', [155, 170, 182, 190], False),
        ("{ bounds = [0, 100] }", [0, 0, 1, 2], False),
    ],
)
def test_numbers_in_a_smaller_unit_are_refused_and_counts_are_not(entry, values, is_refused):
    with_columns(size=entry)
    table = stays(400, 0).with_columns(size=pl.Series(values * 100))
    with pytest.raises(InputError, match="far smaller than") if is_refused else contextlib.nullcontext():
        checked(table)
    checked(table, {"columns": {"size": {"factor": 1}}})


AGES = pl.Series("age", np.random.default_rng(0).choice([20, 35, 77, 88, 97], 400), pl.Float64)
every_entry = pytest.mark.parametrize("entry", ["{ bounds = [18, 98] }", "{ bins = [18, 40, 60] }", '"number"'])


@every_entry
def test_ages_that_only_look_like_codes_pass(entry):
    with_columns(age=entry)
    checked(stays(400, 0).with_columns(AGES))


@every_entry
@pytest.mark.parametrize("code", [999, -1, 9999.9, 888])
def test_a_code_for_unknown_among_numbers_is_refused_until_the_mapping_speaks_of_it(entry, code):
    with_columns(age=entry)
    table = stays(400, 0).with_columns(AGES.clone().scatter(range(20), code))
    with pytest.raises(InputError, match=f"{code} would count as a measurement") as refusal:
        checked(table)
    assert checked(table, accepted(str(refusal.value).split("\n\n", 1)[1])).table.cells["age"].null_count() == 20
    assert checked(table, {"columns": {"age": {"codes": {code: code}}}}).table.cells["age"].null_count() == 0


def test_a_code_for_unknown_is_seen_through_a_factor():
    table = stays(400, 0).with_columns((pl.col("glucose") / 18).round(1))
    with pytest.raises(InputError, match="99 would count"):
        checked(table.with_columns(table["glucose"].scatter(range(12), 99)), {"columns": {"glucose": {"factor": 18}}})


def test_a_site_without_the_class_says_which_code_would_mean_it():
    table = spelt(stays(400, 0), "late", "never")
    checked(table, {"columns": {"readmitted": {"codes": {"late": "no", "never": "no", "soon": "yes"}}}})
    with pytest.raises(InputError, match="gives all values of 'readmitted' the class 'no'"):
        checked(table, {"columns": {"readmitted": {"codes": {"late": "no", "never": "no"}}}})


def test_the_operator_is_told_what_no_check_can_judge(capsys):
    table = stays(400, 0).with_columns(glucose=pl.lit(123))
    checked(table, {"columns": {"sex": {"codes": {"w": "female"}}}})
    said = capsys.readouterr().err
    assert "Each row has its own 'patient'" in said and "'glucose' 120 mg/dL" in said and "mapping's code 'w'" in said
    checked(table.with_columns(patient=pl.Series(range(400)) // 100))
    assert "the 400 rows belong to 4 people" in capsys.readouterr().err


def test_strays_and_a_lacking_column_pass_and_no_rare_cell_is_quoted(capsys):
    table = stays(400, 0).rename({"glucose": "height"})
    checked(table.with_columns(table["sex"].scatter(3, "Jane Roe")), {"absent": ["glucose"]})
    said = capsys.readouterr().err
    assert "lacks 'glucose'" in said and "1 row has a value" in said and "Jane" not in said


def test_a_simulation_with_mappings_learns_what_the_clean_tables_teach_and_predicts_through_them(capfd):
    stays(1500, 0).write_csv("north.csv")
    stays(1500, 1).drop("glucose").write_csv("south.csv")
    as_west(stays(3000, 2)).write_csv("west.csv", separator=";")
    line = "federate simulate north.csv south.csv west.csv --job job.toml --out run --no-audit --mapping west=west.toml"
    Path("west.toml").write_text('format = 1\n[columns]\npatient = "MRN"\n')
    assert exit_status(*line.split()) == 2 and charges() == [] and looks() == ["federate check"]
    assert "west: The table doesn't fit" in capfd.readouterr().err

    run = simulate(["north.csv", "south.csv", "west.csv"], job="job.toml", mapping={"west": WEST}, audit=True)
    assert auc(run, NEW) > 0.82 and len(charges()) == 1 and not run.audit.failed
    own = run.predict(as_west(NEW), mapping=WEST)["p_yes"]
    assert np.allclose(own, run.predict(NEW)["p_yes"], atol=1e-3)
    lacking = run.predict(NEW.drop("glucose"), mapping={"absent": ["glucose"]})
    assert lacking.equals(run.predict(NEW.with_columns(glucose=None)))
    assert hushfit.explain(run, as_west(NEW[:5]), mapping=WEST)["prediction"].equals(run.predict(NEW[:5])["prediction"])

    as_west(NEW).write_csv("new.csv")
    measured = hushfit.evaluate(run, "new.csv", mapping=WEST, epsilon=3, budget="new", distinct=True)
    assert measured.metrics["auc"] == pytest.approx(auc(run, NEW), abs=0.06)


def test_y_and_n_at_one_site_are_yes_and_no_and_its_header_and_lacking_column_cost_nobody(tmp_path, capsys):
    trial = Trial(tmp_path)
    odd = spelt(small(2500, 2), "Y", "N").rename({"number_inpatient": "number inpatient"}).drop("sex")
    trial.join_all([small(1000, 0).with_columns(own=1), small(1000, 1), odd], epsilon=3)
    with trial.coordinating() as hub:
        run = federate.train(hub, "readmitted", positive="yes", epsilon=3, out="run")
    assert [column.name for column in run.schema.features] == ["number_inpatient", "sex"]
    assert run.schema.task.classes == ("no", "yes")
    risks = run.predict(odd.with_columns(sex=None))["p_yes"]
    assert risks.mean() == pytest.approx((odd["readmitted"] == "Y").mean(), abs=0.07) and auc(run, NEW) > 0.75
    said = capsys.readouterr().err
    assert said.index("Left out 'own' of site-0") < said.index("site-2 lacks 'sex'") < said.index("Charged")


@pytest.mark.parametrize("words", [("Y", "N"), ("1", "0")])
def test_a_simulation_finds_one_pair_of_classes(words):
    run = simulate([small(2500, 0), spelt(small(1500, 1), *words)], "readmitted", epsilon=3)
    assert run.schema.task.classes == ("no", "yes") and run.schema.column("readmitted").shares[2] == 0
    assert run.predict(NEW)["p_yes"].mean() == pytest.approx(0.5, abs=0.07) and looks() == []


@pytest.mark.parametrize(
    ("spoil", "options", "why"),
    [
        (lambda t: spelt(t, "back", "home"), {"positive": "yes"}, "'readmitted', .*'(back|home)'"),
        (lambda t: spelt(t, "Y", None), {}, "site 2 has one class and otherwise empty"),
        (lambda t: spelt(t, "2", "1"), {}, "'readmitted'"),
        (lambda t: t.with_columns(pl.col("sex").str.slice(0, 1)), {}, "'sex', site 2 has '[fm]', '[fm]' where site 1"),
        (lambda t: t.with_columns(pl.format("[{}]", "number_inpatient")), {}, "'number_inpatient'"),
        (with_dates("%m/%d/%Y"), {}, "'admitted', the sites differ in their date_order, and site 2"),
        (with_dates("%m/%d/%Y"), {"schema": {"columns": {"admitted": {"date_order": "dmy"}}}}, "schema's date_order"),
    ],
)
def test_a_simulation_refuses_sites_that_differ_as_a_recorded_look(spoil, options, why):
    tables = [with_dates("%d/%m/%Y")(stays(5000, 0)), spoil(stays(157, 1))]
    with pytest.raises(InputError, match=why):
        simulate([table.drop("patient") for table in tables], "readmitted", epsilon=3, **options)
    assert charges() == [] and looks() == ["federate check"]


@pytest.mark.parametrize(
    ("values", "positive", "mapping", "is_refused"),
    [
        ({"back": 200, "home": 200}, "yes", None, True),
        ({"Y": 200, None: 200}, "yes", None, True),
        ({"Y": 200, None: 200}, "yes", {"columns": {"y": {"codes": {"Y": "yes"}}}}, True),
        ({"Y": 200, None: 200}, "yes", {"columns": {"y": {"codes": {"": "no"}}}}, False),
        ({"Y": 200, None: 200}, "yes", {"columns": {"y": {"codes": {"": ""}}}}, False),
        ({"home": 400}, "yes", None, True),
        ({"1": 200, "2": 200}, "yes", None, True),
        ({"Y": 200, "N": 200}, "back", None, True),
        ({"Y": 200, "N": 200}, "yes", None, False),
        ({"0": 400}, "yes", None, False),
        ({"home": 400}, "back", None, False),
        ({"NO": 200, ">30": 200}, "<30", {"columns": {"y": {"codes": {"<30": "<30"}}}}, False),
        ({"back": 4, "home": 4}, "yes", None, False),
    ],
)
def test_a_site_checks_its_common_classes_and_no_rare_value_changes_that(values, positive, mapping, is_refused):
    for rare in ([], [positive]):
        cells = [*rare, *(value for value, count in values.items() for _ in range(count))]
        table = SiteTable.open(pl.DataFrame({"y": cells, "x": 1}), {"mapping": mapping})
        assert (own_class(table, positive, QueryCost.once(PrivacyCost(1, 1e-9)))[0] > 100) == is_refused
    assert looks() == []


def own_class(table, positive, price, *others):
    questions = (OwnClass(column="y", positive=positive, is_event=False), *others)
    batch = Batch(parts=tuple(BatchPart(question=each, weight=1) for each in questions))
    queries = TrainingQueries(table, Job(kind="train", target="y"), bytes(32), {})
    return queries.read(TableQuery(columns=("y",), question=batch).content).compute(price)


def test_a_job_that_names_its_class_lets_no_other_be_read_as_it():
    table = SiteTable.open(pl.DataFrame({"y": ["yes", "no"], "x": 1}), {})
    batch = Batch(parts=(BatchPart(question=UnitCount(), weight=1),))
    query = TableQuery(columns=("y",), same_class=(("no", "yes"),), question=batch).content
    with pytest.raises(hushfit.errors.ProtocolError, match="fixes the target's classes"):
        TrainingQueries(table, Job(kind="train", target="y", positive="yes"), bytes(32), {}).read(query)


def test_a_site_reads_no_cell_for_same_class_until_the_question_is_charged_and_paced(monkeypatch):
    table = SiteTable.open(pl.DataFrame({"y": ["died", "dead", "alive"], "x": 1}), {})
    read = []
    monkeypatch.setattr("hushfit.federated.tables.yes_no.category_keys", lambda cells: read.extend(cells) or cells)
    batch = Batch(parts=(BatchPart(question=DistinctValues(column="y"), weight=1),))
    query = TableQuery(columns=("y",), same_class=(("died", "dead"),), question=batch).content
    job = TrainingQueries(table, Job(kind="train", target="y"), bytes(32), {}).read(query)
    assert "alive" not in read
    job.compute(QueryCost.once(PrivacyCost(1, 1e-9)))
    assert "alive" in read


def test_a_sites_check_of_its_class_draws_with_just_its_share_of_the_price(monkeypatch):
    costs = []
    monkeypatch.setattr(LocalBackend, "common_keys", lambda _, query, cost: costs.append(cost) or {})
    price = QueryCost(mu_squared=0.8, slack=8e-9, noise_multiplier=3, steps=4)
    values = own_class(SiteTable.open(pl.DataFrame({"y": ["a"] * 100, "x": 1}), {}), "a", price, UnitCount())
    assert [(cost.mu_squared, cost.slack) for cost in costs] == [pytest.approx((0.1, 1e-9), rel=1e-6, abs=0)]
    assert values == pytest.approx([0, 100 * 0.5**0.5])


@pytest.mark.parametrize(("words", "remedy"), [(("back", "home"), "name that class"), (("Y", None), '"" = "no"')])
def test_a_site_that_lacks_the_class_pauses_the_run_and_only_after_the_charge(tmp_path, capsys, words, remedy):
    trial = Trial(tmp_path, 2)
    trial.join_all([small(1000, 0), spelt(small(1000, 1), *words)], epsilon=3)
    with pytest.raises(InputError, match=r"doesn't seem to have the class 'yes'.*abandon.*mapping"):
        trial.train(positive="yes", epsilon=3)
    assert remedy in capsys.readouterr().err and not (tmp_path / "run").exists()
    with trial.home(1):
        assert looks() == []
    paid = trial.charges()
    run = trial.train(positive="yes", epsilon=3)
    assert paid == trial.charges() == [[run.label.run]] * 2


def test_a_class_that_was_changed_in_a_pause_is_checked_too(tmp_path):
    trial = Trial(tmp_path, 2)
    trial.join_all([small(1500, 0), spelt(small(1500, 1), "back", "home")], epsilon=8)
    with pytest.raises(InputError, match="and not 'yse'"):
        trial.train(positive="yse", epsilon=8)
    with pytest.raises(InputError, match="doesn't seem to have the class 'yes'"):
        trial.train(positive="yes", epsilon=8)


def test_the_check_of_a_class_takes_no_sum_of_its_own_and_passes_other_words_for_yes(tmp_path, monkeypatch):
    batches, read = [], TrainingQueries._job
    monkeypatch.setattr(TrainingQueries, "_job", lambda self, query: batches.append(query) or read(self, query))
    trial = Trial(tmp_path, 2)
    trial.join_all([small(1000, 0), spelt(small(1000, 1), "Y", "N")], epsilon=3)
    assert trial.train(positive="yes", epsilon=3).schema.task.classes == ("no", "yes")
    kinds = [[part.question.kind for part in each.parts] for each in batches if isinstance(each, Batch)]
    assert [each for each in kinds if "own class" in each] == [[UnitCount().kind, "own class"]] * 2


@pytest.mark.parametrize(
    ("words", "options", "said"),
    [
        (("back", "home"), {"target": "readmitted", "positive": "yes"}, "'(back|home)'.*mapping"),
        (("x", None), {"target": "readmitted"}, "otherwise empty cells"),
        (("Y", "N"), {"positive": "yes"}, "checks the column"),
    ],
)
def test_an_operator_who_names_the_target_is_refused_before_connecting(tmp_path, words, options, said):
    trial = Trial(tmp_path, 2)
    with pytest.raises(InputError, match=said):
        trial.join(0, spelt(small(60, 0), *words), **options)
    trial.join(1, spelt(small(60, 1), "Y", "N"), target="readmitted", positive="yes")
    with trial.home(1):
        assert looks() == ["federate check"]
    assert trial.charges() == [[], []]


def test_a_dropped_name_is_withheld_in_both_of_its_readings():
    table = stays(50, 0).with_columns(gender="sex", sex=pl.lit("free text"))
    site = opened(table, {"columns": {"sex": "gender"}}, drop=["sex"])
    assert site.withheld == {"sex", "gender"} and "sex" not in site.columns and site.table.cells["sex"].is_null().all()


def test_a_filter_on_a_mapped_column_is_not_sent():
    table = as_west(stays(200, 0))
    for job in (None, JobFile.read("job.toml")):
        site = SiteTable.open(table, {"mapping": WEST, "where": ["Sex = 1", "Outcome = R"]}, job)
        assert site.scope.where == () and set(site.table.cells["sex"]) == {"male"}
    assert len(opened(stays(200, 0), where=["sex = male"]).scope.where) == 1


def test_two_spellings_of_a_class_pause_a_run_which_goes_on_with_them_as_one(tmp_path):
    words = ("Yes", "No", "ausgefallen", "getilgt")
    trial = Trial(tmp_path, 2)
    first, second = small(1500, 0), small(1500, 1)
    trial.join_all([spelt(first, *words[:2]), spelt(second, *words[2:])], epsilon=8)
    with pytest.raises(InputError, match=r"spell one class in two ways.*same_class="):
        trial.train(epsilon=8)
    assert not (tmp_path / "run").exists()
    with pytest.raises(InputError, match="and not 'gone'"):
        trial.train(epsilon=8, same_class=[f"{words[2]}=gone"])
    run = trial.train(epsilon=8, same_class=[f"{words[2]}={words[0].upper()}", f"{words[3]}={words[1]}"])
    assert run.schema.task.classes == (words[1], words[0])
    # Both sites' people count, and under the right class.
    shares = run.schema.column("readmitted").shares
    assert sum(shares[:2]) > 0.9
    true = (spelt(pl.concat([first, second]), "1", "0")["readmitted"] == "1").mean()
    assert run.predict(first)[f"p_{words[0]}"].mean() == pytest.approx(true, abs=0.06)
    assert [len(charges) for charges in trial.charges()] == [1, 1]


def test_classes_that_only_look_alike_are_told_from_two_spellings():
    for classes in (["yes", "no", "died"], ["<30", ">30", "NO"], ["1.5", "15"], ["-1", "1"], ["A", "B", "AB", "O"]):
        assert two_spellings(classes) is None, classes
    for classes in (
        ["dead", "alive", "died", "survived"],
        ["yes", "no", "1", "2"],
        ["came back", "came_back"],
        ["F", "M", "Female", "Male"],
    ):
        assert two_spellings(classes) is not None, classes


def test_numbered_classes_beside_named_ones_are_two_spellings():
    assert two_spellings(["never", "0", "late", "1", "early", "2"]) == ("0", "never")
    assert two_spellings(["1", "2", "3", "other"]) is None
    assert two_spellings(["1", "2", "2a", "2b"]) is None


def test_a_days_batch_is_never_read_in_another_sites_formats(capfd):
    def costly(table):
        return table.select("admitted", "readmitted", cost=10.0 ** (pl.col("number_inpatient") * 1.3))

    british, american = (with_dates(form)(costly(stays(4000, n))) for n, form in enumerate(("%d/%m/%Y", "%m/%d/%Y")))
    run = simulate([british, american[:3000]], "readmitted", epsilon=8, out="run")
    december, february = (
        run.predict(pl.DataFrame({"admitted": [day], "cost": 5})) for day in ("2021-12-02", "2021-02-12")
    )
    assert december["p_yes"][0] > february["p_yes"][0] + 0.1

    batch = pl.DataFrame({"admitted": ["12/02/2021"], "cost": 5})
    for model in (run, hushfit.load("run")):
        with pytest.raises(InputError, match="day first or month first"):
            model.predict(batch)
    assert run.predict(batch, date_order="mdy").equals(december)
    assert run.predict(batch, mapping={"date_order": "dmy"}).equals(february)
    with pytest.raises(InputError, match=r"mapping doesn't fit.*day first"):
        run.predict(pl.DataFrame({"admitted": ["12/02/2021", "25/02/2021"], "cost": 5}), mapping={"date_order": "mdy"})

    batch.with_columns(cost=pl.lit("5,000")).write_csv("batch.csv")
    with pytest.raises(InputError, match="which mark is the decimal one"):
        run.predict("batch.csv", date_order="mdy")
    Path("us.toml").write_text('format = 1\ndate_order = "mdy"\ndecimal = ","\n')
    capfd.readouterr()
    assert exit_status("predict", "run", "batch.csv", "--mapping", "us.toml") == 0
    assert pl.read_csv(capfd.readouterr().out.encode())["p_yes"][0] == pytest.approx(december["p_yes"][0])


def test_a_server_reads_its_callers_rows_through_a_mapping():
    Path("own.toml").write_text(
        'format = 1\nabsent = ["weight"]\n[columns]\nage = { from = "Months", factor = 0.125 }\n'
        'ward = { codes = { K = "Heart" } }\n'
    )
    row = {"age": 70, "dose": 2.5, "ward": "Heart", "weight": None}
    expected = hushfit.load(STORED_RUN).predict(pl.DataFrame([row]))["p_Yes"][0]
    with served(run=STORED_RUN, mapping="own.toml", detail="exact") as client:
        answer = client.post("/v1/predict", json={"row": {"months": 560, "dose": 2.5, "ward": "k"}}).json()
        unreadable = client.post("/v1/predict", json={"row": {"Months": "1,234", "dose": 2.5, "ward": "K"}})
    assert answer["predictions"][0]["probabilities"]["Yes"] == pytest.approx(expected, abs=1e-9)
    assert unreadable.status_code == 422


def test_a_code_with_two_spellings_is_drafted_once():
    with_columns(age="{ bounds = [18, 90] }")
    table = stays(400, 0).with_columns(age=pl.Series(["30", "60", "999", "999.0"] * 100))
    with pytest.raises(InputError, match="'age', 999 would count") as refusal:
        checked(table)
    assert checked(table, accepted(str(refusal.value).split("\n\n", 1)[1])).table.cells["age"].null_count() == 200


def test_ages_that_run_on_past_the_bounds_are_no_codes():
    with_columns(age="{ bounds = [60, 95] }")
    checked(stays(400, 0).with_columns(age=pl.Series([*range(80, 100)] * 20)))


def test_a_tick_box_that_writes_na_is_refused_until_the_mapping_speaks_of_that():
    table = spelt(stays(400, 0), "yes", "NA")
    with pytest.raises(InputError, match="what an empty cell means") as refusal:
        checked(table, {"columns": {"readmitted": {"codes": {"": "no"}}}})
    draft = tomllib.loads(str(refusal.value).split("\n\n", 1)[1].replace('# codes."na" = ""', 'codes."na" = "no"'))
    assert checked(table, draft).table.cells["readmitted"].null_count() == 0


def test_an_input_with_one_value_and_a_listed_code_for_unknown_is_no_tick_box():
    table = stays(400, 0).with_columns(pl.col("sex").replace("male", "9"))
    checked(table, {"columns": {"sex": {"missing": ["9"]}}})
