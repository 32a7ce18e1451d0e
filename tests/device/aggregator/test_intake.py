"""What an aggregator takes from devices, and what it refuses."""

import asyncio
import dataclasses

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hushfit.device import tokens
from hushfit.device.aggregator.intake import Intake
from hushfit.device.aggregator.service import Service
from hushfit.device.messages import ENROL, UPLOAD, WITHDRAW, Refusal, Token
from hushfit.errors import InputError

from support.aggregator_pair import WIDTH, Pair
from support.reports import Phone, some_integers, uploads

ROWS = some_integers(4, WIDTH)


def test_a_token_enrols_one_device_however_often_it_retries(pair):
    (phone,) = pair.phones(1)
    finder = Phone(pair.task, phone.token.text)
    announcement = pair.open()
    for role in (0, 1):
        assert pair.post(role, phone.enrolment(role)) is None
        assert pair.post(role, finder.enrolment(role)) is Refusal.TOKEN_USED
        assert pair.post(role, uploads([finder], announcement, ROWS[:1])[0][role]) is Refusal.NOT_ENROLLED
        assert pair.post(role, finder.withdrawal(role)) is Refusal.NOT_ENROLLED
    pair.upload(uploads([phone], announcement, ROWS[:1]))
    assert pair.close() == (ROWS[0].tolist(), [1, 1])


@pytest.mark.parametrize("role", [0, 1])
def test_what_one_aggregator_reads_is_of_no_use_at_the_other(pair, role):
    other = 1 - role
    phone = Phone(pair.task, next(tokens.issue(pair.task, 1)))
    seen = phone.sender.enrolment(role, phone.token).plaintext
    racing = dataclasses.replace(phone.sender.enrolment(other, phone.token), plaintext=seen)
    assert pair.post(other, phone.sealed(other, racing)) is Refusal.BAD_TOKEN

    assert pair.post(other, phone.enrolment(other)) is None
    letter = phone.sender.upload(other, pair.open(), bytes(16), b"", b"")
    forged = dataclasses.replace(letter, plaintext=seen[:32])
    assert pair.post(other, phone.sealed(other, forged)) is Refusal.NOT_ENROLLED


def test_only_the_makers_tokens_for_this_task_are_good(pair):
    good = Token.parse(next(tokens.issue(pair.task, 1)))
    for_another = next(tokens.issue(dataclasses.replace(pair.task, id="1"), 1))
    for text in (for_another, Token(bytes(16), good.signature).text, Token(good.seed, bytes(64)).text):
        assert pair.post(0, Phone(pair.task, text).enrolment(0)) is Refusal.BAD_TOKEN
    with pytest.raises(InputError, match="Only the task's maker"):
        tokens.issue(dataclasses.replace(pair.task, trainer_key="33" * 32), 1)


def test_a_token_survives_being_pasted_but_not_being_cut(pair):
    text = next(tokens.issue(pair.task, 1))
    assert Token.parse(f" {text[:60]}\r\n{text[60:]}\n").text == text
    for damaged in ("", text[:-1], text[:-4], text + "AAAA", "é" * 108, "B" + text[1:]):
        with pytest.raises(InputError, match="whole token"):
            Token.parse(damaged)


def test_a_device_is_counted_once_and_its_retry_is_always_acknowledged(pair):
    phones = pair.phones(1)
    announcement = pair.open()
    (first,), (second,) = (uploads(phones, announcement, ROWS[[each]]) for each in (0, 1))
    for role in (0, 1):
        together = Intake(pair.sides[role]).receive([first[role], first[role], second[role]])
        assert together == [None, None, Refusal.OTHER_REPORT]
        pair.start(role)
        assert pair.post(role, second[role]) is Refusal.OTHER_REPORT
    assert pair.close() == (ROWS[0].tolist(), [1, 1])
    pair.open(1)
    pair.upload([first])
    assert pair.close(1) == ([0] * WIDTH, [0, 0])


def test_a_share_opens_only_where_it_was_sealed_for(pair, tmp_path):
    (phone,) = pair.phones(1)
    ((leaders, helpers),) = uploads([phone], pair.open(), ROWS[:1])
    assert pair.post(0, helpers) is Refusal.MALFORMED
    # The round, the announcement, the device, the nonce and the public share.
    for place in (4, 5, 37, 53, 73):
        body = bytearray(leaders[1])
        body[place] ^= 1
        assert pair.post(0, (UPLOAD, bytes(body))) is Refusal.MALFORMED
    with Pair(tmp_path, dataclasses.replace(pair.task, id="1")) as another:
        another.open()
        assert another.post(0, leaders) is Refusal.MALFORMED
    assert pair.post(0, (WITHDRAW, phone.enrolment(0)[1])) is Refusal.MALFORMED
    assert pair.post(0, leaders) is None


def test_an_upload_must_answer_the_open_question(pair):
    phones = pair.phones(1)

    def outcome(number, **terms):
        return pair.post(0, uploads(phones, pair.opening(number, **terms)[0], ROWS[:1])[0][0])

    pair.open()
    assert outcome(0, query=b"another") is Refusal.OTHER_ANNOUNCEMENT
    assert outcome(1) is outcome(999) is Refusal.ROUND_NOT_OPEN
    pair.close()
    assert outcome(0) is Refusal.ROUND_CLOSED


def test_a_device_that_forgot_its_side_is_stopped_at_the_tasks_budget(pair):
    both_sides, held_out = pair.phones(2)
    for number, phones in enumerate([[both_sides, held_out], [both_sides]]):
        pair.upload(uploads(phones, pair.open(number), ROWS[: len(phones)]))
        pair.close(number)
    refused, taken = uploads([both_sides, held_out], pair.open(2), ROWS[:2])
    assert [pair.post(role, refused[role]) for role in (0, 1)] == [Refusal.BUDGET_SPENT] * 2
    pair.upload([taken])


def test_a_withdrawn_device_comes_back_only_by_enrolling_and_not_into_the_same_round(pair):
    (phone,) = pair.phones(1)
    (letters,) = uploads([phone], pair.open(), ROWS[:1])
    assert not any(Intake(pair.sides[0]).receive([letters[0], phone.withdrawal(0), phone.withdrawal(0)]))
    assert pair.post(1, phone.withdrawal(1)) is None
    assert pair.post(1, letters[1]) is Refusal.NOT_ENROLLED
    pair.upload([[phone.enrolment(role) for role in (0, 1)], letters])
    assert pair.close() == ([0] * WIDTH, [0, 0])
    pair.upload(uploads([phone], pair.open(1), ROWS[:1]))
    assert pair.close(1) == (ROWS[0].tolist(), [1, 1])


def test_a_full_disk_acknowledges_nothing_and_the_same_bytes_work_later(pair, capsys):
    rows = some_integers(1, 2000)
    (letters,) = uploads(pair.phones(1), pair.open(width=2000), rows)
    service, database = Service(pair.sides[1], None), pair.sides[1].store._db
    database.execute("PRAGMA max_page_count = 1")
    assert asyncio.run(service.receive(*letters[1])) is Refusal.BUSY
    assert "check the disk" in capsys.readouterr().err
    database.execute("PRAGMA max_page_count = 100000")
    pair.upload([letters])
    assert pair.close() == (rows[0].tolist(), [1, 1])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([ENROL, UPLOAD, WITHDRAW]), st.sampled_from([b"", b"\1"]), st.binary(max_size=200))
def test_any_bytes_are_refused_without_a_fault(pair, resource, version, rest):
    assert pair.post(0, (resource, version + rest)) is Refusal.MALFORMED
