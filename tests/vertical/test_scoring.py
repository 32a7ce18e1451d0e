"""Joint scoring between two processes, each with its own home."""

import functools
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

import hushfit
from hushfit.errors import ProtocolError
from hushfit.io.table import ReadOptions, read_table
from hushfit.ledger import Ledger
from hushfit.table_model.cells import encode
from hushfit.vertical.opening import swap_numbers
from hushfit.vertical.scoring.opened_model import OpenedScorer

from support.joint_scores import SHOP, both_sides, customers
from support.operators import as_operator, exchange_keys, jointly, run_as
from support.split_tables import halves, table

NEW = customers(1000, seed=1)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    @functools.cache
    def trained(target):
        folder, whole = tmp_path_factory.mktemp(target), customers(2500, seed=0)
        quickly = mock.patch("hushfit.vertical.simulation._wants_dealer", return_value=True)
        with mock.patch.dict(os.environ, HUSHFIT_HOME=str(folder / "home")), quickly:
            halves = whole.select("id", "age", target), whole.select("id", *SHOP)
            hushfit.vertical.simulate(*halves, id="id", target=target, epsilon=3, out=folder / "run")
        return folder / "run"

    return trained


@pytest.fixture(scope="module")
def shares(tmp_path_factory):
    folder, whole = tmp_path_factory.mktemp("shares"), customers(1800, seed=0)
    exchange_keys(folder, "abd")
    whole.select("id", "age", "left").write_csv(folder / "a.csv")
    whole.select("id", *SHOP).write_csv(folder / "b.csv")
    both = "--id id --epsilon 3 --keep-shared"
    jointly(folder, f"train a.csv --target left --out ra {both}", f"train b.csv --out rb {both}")
    return f"{folder}/ra bank.csv", f"{folder}/rb shop.csv"


@pytest.fixture
def folder(tmp_path, runs):
    shutil.copytree(runs("left"), tmp_path / "run")
    NEW.select("id", "age").write_csv(tmp_path / "bank.csv")
    NEW.select("id", *SHOP).reverse().write_csv(tmp_path / "shop.csv")
    exchange_keys(tmp_path, "abd")
    return tmp_path


def meet(folder, both="", bank="run bank.csv", shop="run shop.csv", dealt=False):
    (folder / "out.csv").unlink(missing_ok=True)
    return jointly(folder, f"score {bank} --id id --out out.csv {both}", f"score {shop} --id id {both}", dealt=dealt)


def result(folder, *given, **options):
    for done in meet(folder, *given, **options):
        assert done.status == 0, done.err
    return pl.read_csv(folder / "out.csv", infer_schema_length=None)


def refused(folder, words, *given, **options):
    for done in meet(folder, *given, **options)[:2]:
        assert done.status == 3 and words in " ".join(done.err.split()), done.err
    assert not (folder / "out.csv").exists()


def decoded(release, scores):
    """The receiver's attack: take off its own part, and pick the shop's row whose effects add up nearest the rest.

    Returns whether each cell is right.
    """
    model = hushfit.load(release).model
    places = encode(NEW.cast(pl.String), model.schema)
    assert [term.column.name for term in model.terms] == ["age", *SHOP]
    own, *theirs = (each[:, 0].astype(float) for each in model.by_term(model.effects))
    rest = logit(scores["p_yes"].to_numpy()) - model.bias[0] - np.interp(places[:, 0], range(len(own)), own)
    sums = functools.reduce(np.add.outer, (each[:5] for each in theirs)).ravel()
    order = np.argsort(sums)
    nearest = order[np.searchsorted((sums[order][1:] + sums[order][:-1]) / 2, rest)]
    return np.column_stack(np.unravel_index(nearest, (5,) * 8)) == places[:, 1:]


def test_exact_scores_give_away_the_rows_and_the_default_does_not(folder):
    exact, rounded = result(folder, "--exact"), result(folder)
    # Two rows in 390,625 can have the same sum to float32's last digit.
    assert decoded(folder / "run/release", exact).all(axis=1).mean() > 0.97
    right = decoded(folder / "run/release", rounded)
    assert right.all(axis=1).mean() < 0.005 and right.mean() < 0.3  # A blind guess gets 0.2 of the cells.

    steps = 16 * logit(rounded["p_yes"].to_numpy())
    assert np.allclose(steps, np.rint(steps), atol=1e-6) and rounded["id"].equals(NEW["id"])
    before, after = (roc_auc_score(NEW["left"] == "yes", each["p_yes"]) for each in (exact, rounded))
    assert before > 0.75 and after > before - 0.01


def scoring(run, columns, receives):
    """One side's step that opens the scores, as a function of its channel."""
    scorer = OpenedScorer(hushfit.load(run), read_table(NEW.select(columns), ReadOptions()), None, receives)

    def step(channel):
        with scorer.over(channel):
            return scorer.scores(np.arange(len(NEW)), scorer.grid())

    return step


def test_the_sender_sends_only_a_band_and_the_receiver_nothing(runs):
    sent, _ = both_sides(lambda end: swap_numbers(end, np.zeros(0), len(NEW)), scoring(runs("left"), SHOP, False))
    assert set(sent) <= set(range(20)) and np.bincount(sent.astype(int)).min() > 15
    heard, _ = both_sides(lambda end: swap_numbers(end, sent, 0), scoring(runs("left"), "age", True))
    assert not len(heard)


@pytest.mark.parametrize("bands", [np.full(1000, 20), np.full(1000, 0.5), np.full(1000, -1), np.zeros(999)])
def test_bands_that_make_no_sense_give_no_scores(runs, bands):
    with pytest.raises(ProtocolError):
        both_sides(scoring(runs("left"), "age", True), lambda end: swap_numbers(end, bands, 0))


def test_neither_a_threshold_nor_its_own_columns_take_the_receiver_past_the_band(folder):
    seen = {}
    for age, terms in ((30, ""), (61, ""), (45, "--above 0.3"), (47, "--above 0.52")):
        NEW.select("id", age=age).write_csv(folder / "bank.csv")
        seen[str(age)] = result(folder, terms, shop="run shop.csv --most-scores 4")[:, -1]
    shop = OpenedScorer(hushfit.load(folder / "run"), read_table(NEW.select(SHOP), ReadOptions()), None, False)
    bands = shop.grid().bands_of(shop._parts)
    assert pl.DataFrame(seen).with_columns(band=bands).n_unique() == len(set(bands)) <= 20
    assert seen["47"].n_unique() == 2


@pytest.mark.parametrize(("target", "column", "above"), [("left", "p_yes", 0.5), ("cost", "prediction", -0.7)])
def test_an_exact_decision_is_that_of_the_plain_model_and_is_logged(folder, runs, target, column, above):
    shutil.copytree(runs(target), folder / "model")
    found = result(folder, f"--above {above} --exact", "model bank.csv", "model shop.csv")
    plain = hushfit.load(folder / "model").predict(NEW)[column]
    assert found.columns == ["id", "above"] and 0.1 < found["above"].mean() < 0.9
    assert ((found["above"] == (plain >= above)) | ((plain - above).abs() < 1e-5)).all()
    with as_operator(folder, "b"), Ledger.open() as ledger:
        assert f"at least {above}" in str(ledger.history(ledger.budgets()[0].name)[-1])


def two_kinds_of_people(folder):
    """The shop's columns all go together, as the grid doesn't expect: everyone has one of two rows."""
    scores = hushfit.load(folder / "run").predict(NEW.with_columns(age=45))["p_yes"]
    rows = NEW.select(SHOP)[[scores.arg_min(), scores.arg_max()] * (len(NEW) // 2)]
    rows.with_columns(NEW["id"]).write_csv(folder / "shop.csv")


def test_columns_that_go_together_are_refused_before_anyone_is_met(folder):
    two_kinds_of_people(folder)
    done = run_as(folder, "b", "vertical score run shop.csv --id id --peer-key a.pem")
    assert done.status == 3 and "give away this table's 'kind" in " ".join(done.err.split())


@pytest.mark.parametrize("dealt", [True, False])
def test_in_shares_they_are_refused_too_however_few_the_receiver_asks_for(folder, shares, dealt):
    two_kinds_of_people(folder)
    NEW.select("id", "age")[:50].write_csv(folder / "bank.csv")
    refused(folder, "nearly everyone in one band", "", *shares, dealt=dealt)
    assert not (folder / "home-b/scoring").exists()


def test_the_receivers_choice_of_people_cannot_decide_the_refusal(folder, shares):
    two_kinds_of_people(folder)
    alike = pl.read_csv(folder / "shop.csv")[:200]
    others = customers(3800, seed=2).select(*SHOP, id=pl.format("other{}", pl.int_range(pl.len())))
    pl.concat([alike, others], how="vertical_relaxed").write_csv(folder / "shop.csv")
    assert result(folder, "", *shares, dealt=True)["p_yes"].count() == 200


def test_a_regression_is_rounded_too(folder, runs):
    shutil.copytree(runs("cost"), folder / "model")
    found = result(folder, "", "model bank.csv", "model shop.csv")["prediction"]
    plain = hushfit.load(folder / "model").predict(NEW)["prediction"]
    assert found.n_unique() < 150 and 0.97 < np.corrcoef(found, plain)[0, 1] < 0.9999


@pytest.mark.parametrize(("bank", "shop"), [("--above 0.3", "--above 0.4"), ("", "--above 0.4"), ("--exact", "")])
def test_both_sides_must_name_what_is_opened(folder, bank, shop):
    refused(folder, "No ID was sent", bank=f"run bank.csv {bank}", shop=f"run shop.csv {shop}")
    assert not (folder / "home-b/scoring").exists()


def test_people_past_the_limit_get_no_result_and_newcomers_do(folder, runs):
    limited = "shop.csv --most-scores 1"
    NEW.select("id", "age")[:600].write_csv(folder / "monday.csv")
    assert result(folder, "--above 0.5", "run monday.csv", f"run {limited}")["above"].count() == 600

    shutil.copytree(folder / "run/release", folder / "copy")
    NEW.select(*SHOP, pl.col("id").str.to_uppercase()).write_csv(folder / "shop.csv", separator=";")
    tuesday = result(folder, "", shop=f"copy {limited}")
    assert tuesday["p_yes"].is_null().to_list() == [True] * 600 + [False] * 400
    plain = hushfit.load(folder / "run").predict(NEW)["p_yes"]
    assert np.corrcoef(tuesday["p_yes"][600:], plain[600:])[0, 1] > 0.97
    shutil.copytree(runs("cost"), folder / "retrained")
    refused(folder, "--most-scores", "--exact --ignore-punctuation", "retrained bank.csv", f"retrained {limited}")


def test_nothing_is_sent_if_the_count_cannot_be_written(folder):
    (folder / "home-b/scoring").write_text("a file in the folder's place")
    bank, shop = meet(folder)
    assert bank.status and "Can't write" in shop.err and not (folder / "out.csv").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--above 1", "between 0 and 1"),
        ("--above nan", "is a number"),
        ("--most-scores 0", "1 or more"),
        ("--most-scores 9 --out out.csv", "belongs to the sender"),
        ("--dealer 127.0.0.1:1", "both --dealer and"),
    ],
)
def test_bad_terms_are_refused_before_anyone_is_met(folder, options, words):
    done = run_as(folder, "a", f"vertical score run bank.csv --id id --peer-key b.pem {options}")
    assert done.status == 2 and words in done.err


@pytest.mark.parametrize("dealt", [True, False])
def test_a_model_in_shares_rounds_and_decides(folder, shares, dealt):
    NEW.select("id", age=50)[:400].write_csv(folder / "bank.csv")
    exact, rounded = (result(folder, each, *shares, dealt=True)["p_yes"] for each in ("--exact", ""))
    # Each of at most 16 bands is rounded up or down to a step.
    assert exact.n_unique() > 380 and rounded.n_unique() <= 32
    assert np.corrcoef(exact, rounded)[0, 1] > 0.97 and abs((exact - rounded).mean()) < 0.015
    # This threshold would split the top band, whose people must all get the same answer.
    top = rounded == rounded.max()
    cut = exact.filter(top).median() if dealt else 0.5
    decided = result(folder, f"--above {cut}", *shares, dealt=dealt)["above"]
    assert decided.filter(top).n_unique() == 1
    assert ((decided == (rounded >= cut)).to_numpy() | (np.abs(logit(rounded.to_numpy()) - logit(cut)) < 0.07)).all()


def test_stored_shares_of_version_1_are_scored_on_a_grid(folder):
    whole = table(600, seed=1)
    for name, half in zip("ab", halves(whole), strict=True):
        (folder / name).mkdir()
        shutil.copy(Path(__file__).parents[1] / f"stored/vertical-shares-1/{name}.cbor", folder / name / "share.cbor")
        half.write_csv(folder / f"{name}.csv")
    scores = result(folder, "", "a a.csv", "b b.csv", dealt=True).join(whole, on="id")
    assert scores.height == 400 and roc_auc_score(scores["left"] == "yes", scores["p_yes"]) > 0.85
