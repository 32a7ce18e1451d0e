"""The journal, under a small protocol that has a charge, a draw of each side's own, and a joint one."""

import os
import shutil

import pytest

import hushfit
from hushfit.data import Dataset, Scope
from hushfit.errors import InputError, PeerError, PolicyError, ProtocolError
from hushfit.io.table import ReadOptions
from hushfit.multiparty.resuming import Journal, reconnecting
from hushfit.multiparty.resuming.stored import StoredJournal
from hushfit.runs.spend import Spend
from hushfit.system.signing import PublicKey, own_key

from support.cut_links import Killed, Organisations
from support.split_tables import table

RUN = "20260101-0123456789"
MESSAGES = 9
WRITES = 4
ONE_CHARGE = [[(1, 0, 1)], [(1, 0, 1)]]


class Pair(Organisations):
    def __init__(self, *given):
        super().__init__(*given)
        self.saved = {}

    def open(self, side, option=1, contents=b"rows", abandon=False):
        spend = Spend(Dataset.open(table(30), Scope(), ReadOptions()), "test", 1)
        key = PublicKey.read(self.options(side)["peer_key"])
        return Journal.open(spend, "place", key, {"--option": option}, contents, abandon)

    def play(self, side, **options):
        def attempt(channel, is_first):
            journal.begin(channel, RUN)
            journal.pay()
            own = journal.keep("own", lambda: b"own " + os.urandom(8))
            journal.pin("own", theirs := channel.exchange(own, 99))
            half = journal.settle("joint", lambda: b"half " + bytes(sorted(_shared_nonce(channel))) + os.urandom(8))
            other = channel.exchange(half, 99)
            assert half[:21] == other[:21], "The halves are from different attempts."
            self.saved[side] = {own, theirs, half, other}
            return self.saved[side]

        with self.open(side, **options) as journal:
            return journal.run(self.options(side), attempt, self.saved.get(side), discloses=False)

    def cut(self, side, number, fault):
        self.fault = lambda *at: fault if at == (side, number) else None

    def check_nothing_was_drawn_twice(self):
        for sent in self.sent.values():
            for kind in (b"own ", b"half "):
                assert len({message for message in sent if message.startswith(kind)}) <= 1

    def check_whole(self):
        assert self.saved["a"] == self.saved["b"]
        assert self.books() == ONE_CHARGE
        self.check_nothing_was_drawn_twice()


def _shared_nonce(channel):
    nonce = os.urandom(8)
    return nonce + channel.exchange(nonce, 8)


@pytest.fixture
def pair(tmp_path, monkeypatch):
    return Pair(tmp_path, monkeypatch)


@pytest.fixture
def no_reconnecting(monkeypatch):
    monkeypatch.setattr(reconnecting, "MOST_BREAKS", 0)


@pytest.fixture
def broken(pair, no_reconnecting):
    """A run that broke off between the two halves of its last opening, which both sides have sent."""
    pair.cut("a", MESSAGES - 2, "killed")
    pair.both(pair.play)
    assert set(pair.saved) == {"b"}
    return pair


@pytest.fixture
def unconfirmed(pair, no_reconnecting):
    """Both sides have their results, but b didn't hear that."""
    pair.cut("b", MESSAGES - 1, "unanswered")
    pair.both(pair.play)
    pair.check_whole()
    assert pair.journals() == pair.journals("b") != []
    pair.saved.clear()
    return pair


def test_a_run_that_ends_leaves_no_journal(pair):
    pair.both(pair.play)
    pair.check_whole()
    assert len(pair.sent["a"]) == MESSAGES and not list(pair.home("a").glob("journals/*"))


@pytest.mark.parametrize("fault", ["lost", "unanswered"])
@pytest.mark.parametrize("number", range(1, MESSAGES - 1))
def test_the_sides_reconnect_after_a_cut_at_any_message(pair, number, fault):
    pair.cut("b", number, fault)
    assert [type(each) for each in pair.both(pair.play)] == [set, set]
    pair.check_whole()


def test_the_sides_reconnect_if_neither_heard_the_last_message(pair):
    pair.fault = lambda side, number: "lost" if number == MESSAGES - 1 else None
    pair.both(pair.play)
    pair.check_whole()
    assert not pair.journals()


def test_a_journal_left_by_a_lost_last_message_gives_way_to_a_new_run(unconfirmed):
    (path,) = unconfirmed.journals()
    old = path.read_bytes()
    first, second = unconfirmed.both(lambda side: unconfirmed.play(side, contents=b"next month"))
    assert first == second and [books[0][0] for books in unconfirmed.books()] == [2, 2]
    path.parent.mkdir()
    path.write_bytes(old)
    with pytest.raises(PolicyError, match="already ended"):
        unconfirmed.by("b", unconfirmed.play, "b")


def test_repeating_a_finished_run_clears_its_journal_and_charges_nothing(unconfirmed):
    assert "has now ended" in str(unconfirmed.both(unconfirmed.play)[1])
    assert not unconfirmed.journals() and unconfirmed.books() == ONE_CHARGE


def test_a_new_run_does_not_replace_a_journal_that_the_partner_needs(broken):
    errors = broken.both(lambda side: broken.play(side, option=2 if side == "b" else 1))
    broken.saved.clear()
    assert "isn't resuming" in str(errors[0])
    broken.both(broken.play)
    broken.check_whole()


@pytest.mark.parametrize("number", range(MESSAGES - 1))
def test_a_side_that_was_killed_at_any_message_resumes(pair, no_reconnecting, number):
    pair.cut("a", number, "killed")
    assert isinstance(pair.both(pair.play)[0], Killed)
    pair.both(pair.play)
    pair.check_whole()
    assert not pair.journals()


@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize("number", range(WRITES))
def test_a_side_that_was_killed_at_any_write_resumes(pair, no_reconnecting, monkeypatch, number, is_written):
    write, count = StoredJournal.write, iter(range(99))

    def dying(stored, path):
        if not path.is_relative_to(pair.home("a")) or next(count) != number:
            return write(stored, path)
        if is_written:
            write(stored, path)
        raise Killed

    monkeypatch.setattr(StoredJournal, "write", dying)
    assert isinstance(pair.both(pair.play)[0], Killed)
    pair.both(pair.play)
    pair.check_whole()


def test_a_journal_is_for_its_owner_alone(broken):
    for path in broken.journals():
        assert [each.stat().st_mode & 0o77 for each in (path, *path.parents[:2])] == [0, 0, 0]


@pytest.mark.parametrize(
    ("change", "words"), [({"option": 2}, "another value of --option"), ({"contents": b"new"}, "other rows")]
)
def test_a_changed_run_is_refused_and_can_still_be_resumed(broken, change, words):
    with pytest.raises(PolicyError, match=words):
        broken.by("a", lambda: broken.play("a", **change))
    broken.both(broken.play)
    broken.check_whole()


def test_another_partner_is_refused(broken):
    (broken.folder / "b.pem").write_text(broken.by("c", own_key).to_pem())
    with pytest.raises(PolicyError, match="peer_key"):
        broken.by("a", broken.play, "a")


def test_two_processes_cannot_resume_one_journal(broken):
    def twice():
        with broken.open("a"), broken.open("a"):
            pass

    with pytest.raises(InputError, match="Another process"):
        broken.by("a", twice)


def test_a_partner_that_claims_to_lack_an_opening_gets_no_other(broken, monkeypatch):
    held = Journal._held

    def denying(journal, name):
        return (None, False) if name == "joint" and "home-a" in str(journal._path) else held(journal, name)

    monkeypatch.setattr(Journal, "_held", denying)
    broken.saved.clear()
    assert "can't be drawn twice" in str(broken.both(broken.play)[1])
    broken.check_nothing_was_drawn_twice()


def test_a_partner_that_comes_back_without_the_run_is_not_matched_again(pair):
    def play(side):
        if side == "a":
            with pytest.raises(Killed):
                pair.play(side)
        return pair.play(side, abandon=side == "a")

    pair.fault = lambda *at: {("a", 1): "killed", ("b", 1): "unanswered"}.get(at)
    assert "came back without" in str(pair.both(play)[1])
    assert pair.books() == [[], []]


def test_a_partner_that_changes_what_it_sent_is_refused(broken, monkeypatch):
    keep = Journal.keep
    monkeypatch.setattr(Journal, "keep", lambda *given: keep(*given) + b"!" * ("home-b" in str(given[0]._path)))
    assert isinstance(broken.both(broken.play)[0], ProtocolError)


@pytest.mark.parametrize("copied_at", [2, 5, 6])
def test_older_copies_of_both_journals_buy_no_second_draw(pair, no_reconnecting, copied_at):
    pair.cut("a", copied_at, "lost")
    pair.both(pair.play)
    copies = {path: path.read_bytes() for path in pair.journals()}
    # Whatever was written but not sent is made again.
    for path in copies:
        (stored := StoredJournal.read(path)).entries.pop("joint", None)
        stored.write(path)
    # Both halves go out, and neither side hears that the other has saved.
    pair.fault = lambda side, number: "lost" if pair.sent[side][-1].startswith(b"half ") else None
    pair.both(pair.play)
    pair.fault = lambda side, number: None
    pair.saved.clear()
    for path, content in copies.items():
        path.write_bytes(content)
    errors = pair.both(pair.play)
    assert all(isinstance(each, PolicyError | PeerError) for each in errors) and "must be a copy" in str(errors)
    assert pair.books() == ONE_CHARGE
    pair.check_nothing_was_drawn_twice()


def test_a_copy_of_a_finished_journal_is_refused(broken):
    shutil.copytree(broken.home("a") / "journals", broken.folder / "copy")
    broken.both(broken.play)
    shutil.copytree(broken.folder / "copy", broken.home("a") / "journals", dirs_exist_ok=True)
    with pytest.raises(PolicyError, match="already ended"):
        broken.by("a", broken.play, "a")
    assert not broken.journals() and broken.books() == ONE_CHARGE


def test_a_journal_is_no_use_with_another_ledger(broken, monkeypatch):
    monkeypatch.setenv("HUSHFIT_LEDGER", f"sqlite:///{broken.folder}/other.db")
    with pytest.raises(PolicyError, match="didn't charge"):
        broken.by("a", broken.play, "a")


def test_both_sides_must_abandon_a_run_and_then_pay_for_a_new_one(broken):
    broken.saved.clear()
    first, second = broken.both(lambda side: broken.play(side, abandon=side == "b"))
    assert "partner is resuming" in str(second) and "isn't resuming" in str(first)
    assert broken.books() == ONE_CHARGE
    first, second = broken.both(lambda side: broken.play(side, abandon=True))
    assert first == second and [books[0][0] for books in broken.books()] == [2, 2]


def test_a_draw_that_fails_is_never_tried_again(pair, monkeypatch):
    def hidden():
        raise InputError("The noise hid it.")

    keep = Journal.keep
    monkeypatch.setattr(Journal, "keep", lambda journal, name, make: keep(journal, name, hidden))
    pair.both(pair.play)
    assert not pair.journals()


def test_a_revoked_run_is_not_resumed(broken):
    broken.by("a", lambda: hushfit.revoke(RUN, reason="A mistake."))
    with pytest.raises(PolicyError, match="revoked"):
        broken.by("a", broken.play, "a")


def test_damage_to_a_journal_shows_and_it_can_be_abandoned(broken):
    (path,) = broken.journals("a")
    half = StoredJournal.read(path).entries["joint"].content
    path.write_bytes(path.read_bytes().replace(half, half[::-1]))
    with pytest.raises(InputError, match="damaged"):
        broken.by("a", broken.play, "a")
    Journal.abandon(path)
    assert not path.exists()
