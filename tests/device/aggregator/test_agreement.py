"""Which reports end up in a batch, whatever is lost on the way, and what a lying peer or trainer can't get."""

import random
import shutil

import pytest

from hushfit.device.aggregator import agreement
from hushfit.device.calls import Close, Exchange, Exchanged, Open, Verifier
from hushfit.device.messages import PublishedModel
from hushfit.errors import PolicyError, ProtocolError
from hushfit.system.signing import private_key

from support.aggregator_pair import WIDTH
from support.reports import inflated, some_integers, uploads

ROWS = some_integers(40, WIDTH)


def batch_of(places):
    return ROWS[list(places)].sum(axis=0).tolist(), [len(places)] * 2


@pytest.mark.parametrize("seed", range(6))
def test_the_batch_is_exact_through_any_order_of_losses_restarts_and_withdrawals(pair, seed, monkeypatch):
    monkeypatch.setattr("hushfit.device.aggregator.rounds._REPORTS_AT_ONCE", 3)
    chance = random.Random(seed)
    phones = pair.phones(len(ROWS))
    announcement = pair.open()
    letters = uploads(phones[:36], announcement, ROWS[:36]) + uploads(phones[36:], announcement, ROWS[36:], inflated)
    events = [(place, role, letters[place][role]) for place in range(40) for role in (0, 1) if chance.random() < 0.9]
    events += chance.sample(events, 15)
    withdrawing = {place: chance.randrange(2) for place in chance.sample(range(40), 10)}
    expected = {place for place in range(36) if {(place, 0), (place, 1)} <= {event[:2] for event in events}}
    events += [(place, role, phones[place].withdrawal(role)) for place, role in withdrawing.items()]
    chance.shuffle(events)
    in_flight = None
    for _, role, letter in events:
        pair.post(role, letter)
        if in_flight and chance.random() < 0.7:  # Letters arrive while the leader waits for a reply.
            agreement.take_reply(pair.sides[0], *in_flight)
        in_flight = None
        if chance.random() < 0.02:
            pair.start(chance.randrange(2))
        if chance.random() < 0.5:
            request = agreement.next_exchange(pair.sides[0])
            in_flight = request, agreement.answer_exchange(pair.sides[1], request)
    assert pair.close() == batch_of(expected - withdrawing.keys())


def test_the_cut_off_is_exact_though_a_reply_is_lost_and_a_liar_comes_first(pair):
    phones = pair.phones(10)
    announcement = pair.open(uploads=4)
    pair.upload(uploads(phones[:1], announcement, ROWS[:1], inflated) + uploads(phones[1:], announcement, ROWS[1:10]))
    pair.exchange()
    pair.exchange(is_reply_lost=True)
    pair.start(0)
    pair.settle()
    assert [rounds.taking_uploads() for rounds in pair.sides.values()] == [None, None]
    assert pair.close() == batch_of([1, 2, 3, 4])


def test_a_share_leaves_the_disk_when_it_is_withdrawn_or_its_round_closes(pair, monkeypatch):
    monkeypatch.setattr("hushfit.device.aggregator.store._CLEARING_SECONDS", 0)
    phones = pair.phones(2)
    pair.upload(uploads(phones, pair.open(), ROWS[:2]))
    pair.settle()
    shares = [next(pair.sides[role].store.counted_shares(2)) for role in (0, 1)]

    def on_disk():
        content = b"".join(path.read_bytes() for path in pair.folder.glob("*.db*"))
        return [[share in content for share in own] for own in shares]

    assert on_disk() == [[True, True]] * 2
    pair.post(1, phones[0].withdrawal(1))
    pair.settle()
    assert on_disk() == [[False, True]] * 2
    pair.upload(uploads(pair.phones(1), pair.open(), ROWS[2:3]))  # Or the sum would be that one share.
    pair.close()
    assert on_disk() == [[False, False]] * 2


def test_the_helper_checks_each_proof_for_itself_and_counts_a_report_once(pair):
    phones = pair.phones(3)
    announcement = pair.open()
    pair.upload(uploads(phones[:2], announcement, ROWS[:2]) + uploads(phones[2:], announcement, ROWS[2:3], inflated))
    good, other, false = (pair.sides[0].store.report_of(phone.token.device) for phone in phones)
    proposed = [good, good, false, good.model_copy(update={"device": other.device})]
    request = Exchange(round=0, after=0, proposed=proposed, dropped=[], is_closing=False)
    assert agreement.answer_exchange(pair.sides[1], request).accepted == [True, True, False, False]
    assert pair.sides[1].store.in_batch() == 1


def test_a_closed_round_gives_one_answer_whatever_the_leader_and_the_trainer_say(noisy_pair):
    pair = noisy_pair
    phones = pair.phones(3)
    pair.upload(uploads(phones, pair.open(), ROWS[:3]))
    own = [pair.sides[0].store.report_of(phone.token.device) for phone in phones]
    pair.close()
    first = pair.sides[1].answer(0)
    pair.start(1)
    helper = pair.sides[1]
    assert not helper.open(pair.opening()[1])
    request = Exchange(round=0, after=0, proposed=own, dropped=[own[0].device], is_closing=True)
    assert agreement.answer_exchange(helper, request).offers == []
    assert not agreement.answer_close(helper, Close(round=0, checksum=b""))
    with pytest.raises(ProtocolError, match="asked only once"):
        helper.open(pair.opening(query=b"another")[1])
    assert helper.answer(0) == first

    pair.open(1)
    assert not any(agreement.answer_exchange(helper, request.model_copy(update={"round": 1})).accepted)


def test_a_lying_helper_cant_fill_the_leaders_disk(pair):
    (phone,) = pair.phones(1)
    pair.open()
    leader = pair.sides[0]

    def offer(device, share):
        reply = Exchanged(accepted=[], offers=[Verifier(device=device, header=bytes(32), share=share)], until=1)
        agreement.take_reply(leader, agreement.next_exchange(leader), reply)
        return leader.store.offer_of(device)

    assert offer(bytes(16), b"share") is None
    with pytest.raises(ProtocolError, match="doesn't fit"):
        offer(phone.token.device, bytes(1 << 20))
    assert offer(phone.token.device, b"share")


def test_batches_that_differ_are_not_released(pair):
    pair.upload(uploads(pair.phones(2), pair.open(uploads=2), ROWS[:2]))
    pair.settle()
    with pytest.raises(ProtocolError, match="different batches"):
        agreement.answer_close(pair.sides[1], Close(round=0, checksum=bytes(32)))
    assert pair.sides[1].answer(0) is None


def test_only_the_tasks_rounds_open_one_at_a_time_and_by_the_trainers_key(pair):
    helper = pair.sides[1]
    signed = pair.opening()[1].signed
    with pytest.raises(ProtocolError, match="isn't signed"):
        helper.open(Open(signed=signed + b"!", seconds=None, uploads=None))
    with pytest.raises(ProtocolError, match="only 3 rounds"):
        helper.open(pair.opening(3)[1])
    with pytest.raises(ProtocolError, match="1 to 65,536 values"):
        helper.open(pair.opening(width=1 << 30)[1])
    pair.open()
    with pytest.raises(ProtocolError, match="must close"):
        helper.open(pair.opening(1)[1])


def test_the_latest_signed_model_is_kept(pair):
    def signed(serial):
        model = PublishedModel(serial, b"weights")
        return private_key().sign(model.to_sign(pair.task.digest)) + model.encode()

    for serial in (1, 2, 0):
        pair.sides[0].publish(signed(serial))
    with pytest.raises(ProtocolError, match="isn't signed"):
        pair.sides[0].publish(signed(3) + b"!")
    pair.start(0)
    assert pair.sides[0].model == signed(2)


def test_no_copy_of_the_store_gets_a_round_released_twice(noisy_pair, tmp_path):
    pair = noisy_pair
    pair.upload(uploads(pair.phones(2), pair.open(), ROWS[:2]))
    pair.stop(1)
    shutil.copy(pair.path(1), tmp_path / "backup")
    pair.start(1)
    twin = type(pair.sides[1].store)(shutil.copy(tmp_path / "backup", tmp_path / "twin"))
    running = type(pair.sides[1])(pair.task, pair.sides[1].identity, twin, pair.sides[1]._account)
    pair.close()

    running.close()
    with pytest.raises(PolicyError, match="already been released"):
        running.answer(0)
    twin.close()

    pair.stop(1)
    for rewind in (lambda: shutil.copy(tmp_path / "backup", pair.path(1)), pair.path(1).unlink):
        rewind()
        with pytest.raises(PolicyError, match="gone further than its store"):
            pair.start(1)
