"""Vertical training over links that break."""

import contextlib
import itertools
import os
import socket
import threading

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import hushfit
from hushfit.errors import HushfitError, PeerError, PolicyError
from hushfit.multiparty.resuming import reconnecting
from hushfit.multiparty.sharing import deal
from hushfit.net.channel import Channel
from hushfit.runs.folder import Destination
from hushfit.system import wire
from hushfit.system.signing import own_key
from hushfit.vertical import protocol, training
from hushfit.vertical.release import ModelShare

from support.command_line import run_command
from support.cut_links import Killed, Organisations
from support.split_tables import halves, table

ONE_CHARGE = [[(1, 0, 8)], [(1, 0, 8)]]
# A cut at each of the hundreds of messages takes minutes, so only EVERY_CUT=1 does that.
IS_THOROUGH = bool(os.environ.get("EVERY_CUT"))


class Partners(Organisations):
    def __init__(self, folder, monkeypatch):
        super().__init__(folder, monkeypatch)
        self.tables = dict(zip("ab", halves(table(1000)), strict=True))
        self.dealings = 0
        self._waiting, self._lock = [], threading.Lock()
        (folder / "d.pem").write_text(self.by("d", own_key).to_pem())
        monkeypatch.setattr(training, "dealer_channel", lambda *given: self._dealer())

    @contextlib.contextmanager
    def _dealer(self):
        own, dealers = socket.socketpair()
        with self._lock:
            self._waiting.append(Channel(dealers, "a party"))
            if len(self._waiting) == 2:
                self.dealings += 1
                threading.Thread(target=_deal, args=self._waiting, daemon=True).start()
                self._waiting = []
        with Channel(own, "the dealer", 20) as channel:
            yield channel

    def train(self, side, out="run", dealt=True, patience=20, **options):
        given = {"id": "id", "epsilon": 8, "target": "left" if side == "a" else None, "progress": False}
        given |= {"dealer": "127.0.0.1:2", "dealer_key": self.folder / "d.pem"} if dealt else {}
        given |= self.options(side, patience) | options
        return hushfit.vertical.train(self.tables[side], out=self.folder / f"{out}-{side}", **given)

    def kinds(self, side):
        """For each message sent, its fields, or None if it is raw bytes."""
        return [_fields(message) for message in self.sent[side]]

    def check_nothing_was_drawn_twice(self, answers=3):
        """One profile; the weights and the answers; the coins and the effects."""
        for side, sent in self.sent.items():
            for kind, count in {("learned", "share"): 1, ("bits", "words"): 1 + answers, ("values",): 2}.items():
                assert (
                    len({each for each, fields in zip(sent, self.kinds(side), strict=True) if fields == kind}) == count
                )

    def check_whole(self, runs):
        assert all(isinstance(run, hushfit.Run) for run in runs), runs
        assert len({(run.path / "release/model.safetensors").read_bytes() for run in runs}) == 1
        assert runs[0].metrics == runs[1].metrics
        fresh = table(500, seed=1)
        assert roc_auc_score(fresh["left"] == "yes", runs[0].predict(fresh)["p_yes"]) > 0.85
        self.check_nothing_was_drawn_twice()


def _deal(one, other):
    with one, other, contextlib.suppress(HushfitError):
        deal(one, other)


def _fields(message):
    with contextlib.suppress(ValueError, TypeError, AttributeError, MemoryError, OverflowError):
        return tuple(sorted(wire.parse(message).keys())) or None
    return None


@pytest.fixture
def partners(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "steps_for", lambda signal: 3)
    return Partners(tmp_path, monkeypatch)


@pytest.fixture
def broken(partners, monkeypatch):
    """A run whose lead was killed as it trained."""
    monkeypatch.setattr(reconnecting, "MOST_BREAKS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(protocol, "descend", _die)
        partners.both(partners.train)
    assert len(partners.journals()) == 2
    return partners


def _die(*given, **options):
    raise Killed


def test_a_cut_at_any_message_costs_no_second_charge_and_no_second_draw(partners, monkeypatch):
    partners.check_whole(partners.both(partners.train))
    kinds = partners.kinds("a")
    first = kinds.index(("mark", "step"))
    if IS_THOROUGH:
        numbers = range(first, len(kinds) - 1)
    else:
        openings = [number for number, kind in enumerate(kinds) if kind == ("bits", "words")]
        profile = kinds.index(("learned", "share"))
        numbers = [profile, profile + 21, openings[0], openings[2] - 5]
    for number in numbers:
        (folder := partners.folder / str(number)).mkdir()
        again = Partners(folder, monkeypatch)
        again.fault = lambda side, at, cut=("ab"[number % 2], number): "unanswered" if (side, at) == cut else None
        again.check_whole(again.both(again.train))
        assert again.books() == ONE_CHARGE and not again.journals() and len(again.sent["a"]) > len(kinds)


@pytest.mark.parametrize("keep_shared", [False, True])
def test_with_no_dealer_a_run_resumes_and_says_that_none_was_trusted(partners, keep_shared):
    partners.fault = lambda side, number: "lost" if (side, number) == ("b", 60) else None
    results = partners.both(lambda side: partners.train(side, dealt=False, keep_shared=keep_shared))
    assert partners.books() == ONE_CHARGE and not partners.dealings
    if keep_shared:
        one, other = (ModelShare.read(folder / "share.cbor").weights for folder in results)
        assert abs((one + other).view("i8")).max() < 1 << 28
        return
    partners.check_whole(results)
    label = results[0].label
    assert not label.vertical.has_dealer and "dealer" not in " ".join(label.not_covered)
    assert "No third party took part" in partners.by("a", run_command, "verify", str(results[0].path)).out
    for page in ("release/README.md", "internal/report.html"):
        assert "No third party took part" in (results[0].path / page).read_text()
    for lang, words, dealer in (("en", "departs from the protocol.", "the dealer"), ("zh", "偏离协议。", "分发方")):
        page = partners.by("a", _assessment, results[0], lang)
        assert words in page and dealer not in page


def _assessment(run, lang="en"):
    return hushfit.report(run.path, lang=lang).path.read_text()


@pytest.mark.parametrize("keep_shared", [False, True])
def test_a_side_that_failed_to_save_gets_its_result_later_without_the_dealer(partners, monkeypatch, keep_shared):
    def train(side):
        return partners.train(side, keep_shared=keep_shared)

    publish = Destination.publish_files
    with monkeypatch.context() as patch:
        patch.setattr(
            Destination,
            "publish_files",
            lambda to, *a, **k: (_die if to.path.name == "run-a" else publish)(to, *a, **k),
        )
        assert isinstance(partners.both(train)[1], PeerError if keep_shared else hushfit.Run)
    results = partners.both(train)
    assert partners.books() == ONE_CHARGE and partners.dealings == 1 and not partners.journals()
    if keep_shared:
        one, other = (ModelShare.read(folder / "share.cbor").weights for folder in results)
        assert abs((one + other).view("i8")).max() < 1 << 28
    else:
        partners.check_whole(results)


def test_a_regression_resumes_between_its_metrics(partners):
    partners.tables["a"] = halves(table(1000), "cost")[0]
    halves_sent = itertools.count()
    train = {"a": {"target": "cost"}, "b": {}}

    def fault(side, number):
        is_after_a_half = side == "a" and number and _fields(partners.sent["a"][-1]) == ("bits", "words")
        return "lost" if is_after_a_half and next(halves_sent) == 1 else None

    partners.fault = fault
    one, other = partners.both(lambda side: partners.train(side, **train[side]))
    assert one.metrics == other.metrics and partners.books() == ONE_CHARGE and partners.dealings == 2
    partners.check_nothing_was_drawn_twice(answers=2)


def test_a_run_resumes_on_rows_in_another_order_and_names_its_dealer(broken):
    broken.tables["b"] = broken.tables["b"].sample(fraction=1, shuffle=True, seed=0)
    broken.check_whole(runs := broken.both(broken.train))
    assert broken.books() == ONE_CHARGE
    verified = broken.by("a", hushfit.verify_run, runs[0].path)
    assert verified.vertical.dealer_key == broken.by("d", own_key).hex and verified.ledger_entry_hash
    assert "colludes with the dealer" in broken.by("a", _assessment, runs[0])


def test_changes_to_an_unfinished_run_are_refused_before_the_partner_is_met(broken):
    def refusal(**options):
        with pytest.raises(PolicyError) as caught:
            broken.by("b", lambda: broken.train("b", **options))
        return caught.value.as_written

    sent, rows = len(broken.sent["b"]), broken.tables["b"]
    assert "--epsilon" in refusal(epsilon=7)
    assert "--dealer-key" in refusal(dealt=False)
    assert "--drop" in refusal(drop=["plan"])
    for changed in (rows[1:], rows.with_columns(pl.col("spend").shift(1))):
        broken.tables["b"] = changed
        assert "other rows" in refusal()
    broken.tables["b"] = rows
    rows.write_csv(broken.folder / "b.csv")
    erasing = ["erase", str(broken.folder / "b.csv"), "--column", "id", "--id", rows["id"][200]]
    erasing += ["--out", str(broken.folder / "rest.csv")]
    assert (done := broken.by("b", run_command, *erasing)).status == 0, done.err
    assert "erased" in refusal()
    assert len(broken.sent["b"]) == sent
    assert str(broken.journals("b")[0].parent) in done.err


def test_a_wipe_deletes_the_journals_of_its_budget_alone(broken):
    def wipe(name):
        assert broken.by("b", run_command, "erase", "--wipe", "--budget", name, "--yes").status == 0

    (own,) = broken.by("b", hushfit.inventory)
    broken.by("b", run_command, "budget", "create", "other", "--epsilon", "1")
    wipe("other")
    assert broken.journals("b")
    wipe(own.name)
    assert not list(broken.home("b").glob("journals/*"))


def test_a_journal_holds_no_id(broken):
    assert not any(b"p0x0" in path.read_bytes() for path in broken.journals())


def test_sides_that_differ_on_the_dealer_stop_before_any_id_is_sent(partners):
    for error in partners.both(lambda side: partners.train(side, dealt=side == "a")):
        assert isinstance(error, PolicyError) and "Both leave it out" in str(error)
    assert partners.books() == [[], []] and len(partners.sent["a"]) == 1
