import json

import numpy as np
import polars as pl
import pytest

import hushfit
from hushfit.data import Scope
from hushfit.errors import BudgetError, HushfitError, InputError, PeerError, PolicyError
from hushfit.io.table import ReadOptions
from hushfit.ledger import Ledger
from hushfit.multiparty.psi import IdRules
from hushfit.multiparty.summing import protocol
from hushfit.multiparty.summing.people import People
from hushfit.net.channel import Channel
from hushfit.system.signing import own_key
from hushfit.system.wire import parse

from support.command_line import run_command
from support.operators import exchange_keys, run_as, start_as
from support.ports import free_ports

# Each of 100 people spends 10 and 20, but the first spends far more, and the second has no number.
SALES = pl.DataFrame(
    {
        "code": [f"c-{number}" for number in range(100)] + [f"C-{number}" for number in range(100)] + [None],
        "spent": ["9,000.00", "n/a", *["10"] * 98, "20", "", *["20.0"] * 98, "77"],
    }
)
OFFERS = pl.DataFrame({"code": [f"c-{number}" for number in [*range(60), *range(60), *range(200, 230)]]})
TOTAL = 50 + 0 + 58 * 30
TERMS = {"bounds": (0, 50), "epsilon": 50, "progress": False}


@pytest.fixture
def partner(tmp_path):
    """Starts the command on a table, with its own keys and ledger, and gives it with the way to reach it."""
    exchange_keys(tmp_path, ["partner"])
    (tmp_path / "own.pem").write_text(own_key().to_pem())

    def start(table, options=""):
        table.write_csv(tmp_path / "theirs.csv")
        (port,) = free_ports(1)
        terms = "--sum spent --bounds 0 50 --epsilon 50"
        command = f"psi theirs.csv --id code {terms} --listen {port} --peer-key own.pem --patience 60 {options}"
        way = {"connect": f"127.0.0.1:{port}", "peer_key": tmp_path / "partner.pem", "patience": 60}
        return start_as(tmp_path, "partner", command), way

    for run in (lambda text: run_command(*text.split()), lambda text: run_as(tmp_path, "partner", text)):
        assert run("budget create people --epsilon 100 --unit code").status == 0
    return lambda table, options="": start(table, f"--budget people {options}")


def spent(tmp_path):
    """This side's ε and the partner's."""
    command = "budget show people --json"
    shown = (run_command(*command.split()), run_as(tmp_path, "partner", command))
    return [round(json.loads(each.out)["spent_epsilon"], 3) for each in shown]


def check(result):
    for figure, exact, reach in zip(result.figures, (60, TOTAL, TOTAL / 60), (3, 110, 1.5), strict=True):
        assert figure.low <= figure.value <= figure.high
        assert figure.value == pytest.approx(exact, abs=reach)


def test_both_sides_get_the_same_figures_and_both_pay(partner, tmp_path):
    process, way = partner(SALES, "--json --out figures.csv")
    result = hushfit.psi_sum(OFFERS, "code", "spent", budget="people", **TERMS, **way)
    check(result)
    theirs = json.loads(process.result().out)
    assert theirs["figures"] == result.to_dict()["figures"]
    assert (theirs["run"], theirs["unit"], theirs["epsilon"]) == (result.run, "code", 50)
    assert pl.read_csv(tmp_path / "figures.csv")["statistic"].to_list() == ["count", "sum spent", "mean spent"]
    assert spent(tmp_path) == [50, 50]
    with Ledger.open() as ledger:
        assert ledger.status("people").looks == 0


def test_the_holder_is_named_if_both_have_the_column(partner):
    process, way = partner(OFFERS.with_columns(spent=1), "--holder partner")
    check(hushfit.psi_sum(SALES, "code", "Spent", budget="people", **TERMS, **way))
    assert "95% interval" in process.result().out


@pytest.mark.parametrize(
    ("table", "changes", "error", "words"),
    [
        (SALES, {"bounds": (0, 51)}, PolicyError, "differ on --?bounds|differ on .bounds"),
        (SALES, {"epsilon": 49}, PolicyError, "differ on .*epsilon"),
        (SALES, {"ignore_zeros": True}, PolicyError, "rules for IDs"),
        (OFFERS, {}, InputError, "Neither side"),
    ],
)
def test_terms_that_differ_cost_nothing(partner, tmp_path, table, changes, error, words):
    process, way = partner(table)
    with pytest.raises(error, match=words):
        hushfit.psi_sum(OFFERS, "code", "spent", budget="people", **TERMS | changes, **way)
    assert process.result().status in (2, 3)
    assert spent(tmp_path) == [0, 0]
    with Ledger.open() as ledger:
        assert ledger.status("people").looks == 0


def test_a_partner_that_asks_for_the_exact_intersection_gets_nothing(partner, tmp_path):
    process, way = partner(SALES)
    with pytest.raises(HushfitError):
        hushfit.psi(OFFERS, "code", budget="people", **way)
    assert "isn't running `hushfit psi --sum`" in process.result().err
    assert spent(tmp_path) == [0, 0]


@pytest.mark.parametrize("table", [SALES, OFFERS], ids=["holder", "counter"])
@pytest.mark.parametrize("field", ["entries", "count"])
def test_a_broken_link_costs_nothing_more_and_opens_nothing_new(partner, tmp_path, monkeypatch, table, field):
    """The link breaks just after a padded length, or a noisy count, has come."""
    seen, move = [], Channel._move

    def breaking(self, framed, most):
        received = move(self, framed, most)
        if 0 < len(received) < 200 and field.encode() in received:
            seen.append(parse(received))
            if len(seen) == 1:
                self._connection.shutdown(2)
                raise PeerError("The connection broke off.")
        return received

    monkeypatch.setattr(Channel, "_move", breaking)
    process, way = partner(OFFERS if table is SALES else SALES, "--json")
    result = hushfit.psi_sum(table, "code", "spent", budget="people", **TERMS, **way)
    check(result)
    assert json.loads(process.result().out)["figures"] == result.to_dict()["figures"]
    first, again = seen
    assert first == again if field == "count" else first["entries"] == again["entries"] and first != again
    assert spent(tmp_path) == [50, 50]


def test_a_stopped_run_resumes_only_on_the_same_totals(partner, tmp_path, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    process, way = partner(OFFERS)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(protocol.SecretKey, "decrypt", stop)
        hushfit.psi_sum(SALES, "code", "spent", budget="people", **TERMS, **way)
    assert process.result().status != 0
    with pytest.raises(HushfitError, match="abandon"):
        hushfit.psi_sum(SALES.slice(1), "code", "spent", budget="people", **TERMS, **way)
    process, way = partner(OFFERS)
    check(hushfit.psi_sum(SALES.reverse(), "code", "spent", budget="people", **TERMS, **way))
    assert process.result().status == 0
    assert spent(tmp_path) == [50, 50]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"bounds": None}, InputError, "needs"),
        ({"bounds": (5, 5)}, InputError, "the lower first"),
        ({"bounds": (0, float("nan"))}, InputError, "the lower first"),
        ({"bounds": 5}, InputError, "the lower first"),
        ({"holder": "both"}, InputError, "me or partner"),
        ({"epsilon": 0.02}, InputError, "noise hides"),
        ({"budget": "small"}, BudgetError, "small"),
        ({"budget": "by-row", "epsilon": 1}, HushfitError, "unit"),
        ({"match_case": True}, InputError, "several IDs"),
        ({"out": "figures.doc"}, InputError, "csv"),
    ],
)
def test_what_cant_work_is_refused_before_the_partner_is_sought(tmp_path, changes, error, words):
    exchange_keys(tmp_path, ["partner"])
    with Ledger.open() as ledger:
        ledger.create("small", 1, unit="code")
        ledger.create("by-row", 1, unit="row")
    way = {"listen": free_ports(1)[0], "peer_key": tmp_path / "partner.pem", "patience": 0.1}
    with pytest.raises(error, match=words):
        hushfit.psi_sum(SALES, "code", "spent", **TERMS | {"epsilon": 2} | changes, **way)


@pytest.mark.parametrize("options", ["--epsilon 1", "--where a>1", "--sum x --size-only", "--sum x --learner me"])
def test_options_of_the_exact_and_the_noisy_job_dont_mix(options):
    status, _, message = run_command(*f"psi a.csv --id code --peer-key a.pem --listen 1 {options}".split())
    assert status == 2 and "--sum" in message


def totals_of(table, names=("code",), decimal=None, **scope):
    rules = IdRules.of(["text"] * len(names), ignore_zeros=True)
    people = People.read(table, names, "spent", rules, Scope(**scope), ReadOptions(), decimal=decimal)
    return dict(zip((key.split(":")[-1] for key in people.keys), people.totals, strict=True))


FIVE = pl.DataFrame({"code": list("abcde"), "spent": "1", "agreed": "yes"})


def with_rows(*rows):
    return pl.concat([FIVE, pl.DataFrame(rows, schema=FIVE.schema, orient="row")])


def test_a_person_has_one_total_however_their_id_is_spelt():
    totals = totals_of(with_rows(("x7", "", "yes"), ("007", "$2.50", "yes"), ("7", "-1", "yes"), ("7", "?", "yes")))
    assert totals["7"] == 1.5 and np.isnan(totals["x7"])


def test_accounting_amounts_are_summed_and_filtered_alike():
    table = with_rows(("f", " $(5.00)", "yes"), ("g", " $ -  ", "yes"), ("h", "$9.00", "yes"))
    assert totals_of(table, where="spent < 2") == dict.fromkeys("abcde", 1) | {"f": -5, "g": 0}


def test_erased_and_unwilling_people_are_left_out():
    table = with_rows(("07", "1", "yes"), ("7", "1", "no"), ("gone-9", "1", "yes"))
    hushfit.erase(table, "code", ["gone-9"], budget="people")
    assert list(totals_of(table, consent="agreed", budget="people")) == list("abcde")


def test_a_refusal_in_a_row_without_an_id_holds_for_its_unit():
    table = with_rows(("f", "1", "yes"), (None, "1", "no")).with_columns(who=pl.Series(list("1234566")))
    assert list(totals_of(table, consent="agreed", unit="who")) == list("abcde")


def test_other_cells_never_decide_how_a_cell_is_read():
    assert totals_of(with_rows(("f", "1,234", "yes"), ("g", "2.5", "yes")))["f"] == 1234
    doubtful = with_rows(("f", "1,234", "yes"), ("g", "2,5", "yes"))
    with pytest.raises(InputError, match="two ways"):
        totals_of(doubtful)
    assert totals_of(doubtful, decimal=",")["f"] == 1.234
    assert "f" in totals_of(doubtful, decimal=",", where="spent < 2")


def test_a_column_of_words_is_refused():
    with pytest.raises(InputError, match="too few numbers"):
        totals_of(FIVE.with_columns(spent=pl.lit("much")))
