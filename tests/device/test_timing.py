"""Whether and when a report leaves tells nothing of the records, even if the task or question is made to be slow."""

import sys

import pytest

from hushfit.device import RecordError, encoding
from hushfit.device.client import answer, visit
from hushfit.device.client.pace import Pace
from hushfit.device.queries import Query, read_query
from hushfit.errors import InputError

from support.devices import SCHEMA, SLOW_PATTERNS, USUAL_PATTERNS, make_task
from support.scripted_aggregators import PROFILE, RECORD, MemoryStorage, Scripted


def task_with(*patterns):
    return make_task(schema=SCHEMA | {"masking": {"patterns": {f"P{i}": each for i, each in enumerate(patterns)}}})


@pytest.mark.parametrize("patterns", SLOW_PATTERNS)
def test_a_pattern_that_could_hold_a_phone_up_on_one_word_is_refused(patterns):
    with pytest.raises(InputError, match="give them away"):
        task_with(*patterns)


def test_usual_patterns_are_allowed_together():
    task_with(*USUAL_PATTERNS)


def test_a_label_cant_swell_the_notes_that_have_one_word():
    with pytest.raises(InputError, match="2,000 characters"):
        make_task(schema=SCHEMA | {"masking": {"patterns": {"X" * 100_000: "HIV"}}})
    device = Scripted(schema=SCHEMA | {"masking": {"patterns": {"X" * 1900: "HIV"}}}).device()
    with pytest.raises(RecordError, match="Shorten"):
        device.add_record({"note": "HIV and " * 200})
    assert not device.records()


def slowed(function, clock, seconds):
    def slowly(*given):
        clock.now += seconds(*given)
        return function(*given)

    return slowly


def times_of_requests(site, device, clock):
    """From the start of a visit that uploads. The last is the visit's end."""
    times, fetch, start = [], site.fetch, clock.now

    async def timed(*request):
        times.append(clock.now - start)
        return await fetch(*request)

    site.fetch = timed
    site.announce(0)
    assert device.take_part_now()["status"] == "uploaded"
    return [*times, clock.now - start]


@pytest.mark.parametrize("records", [0, 1, 30, 200])
@pytest.mark.parametrize("slow", ["query", "text", "storage"])
def test_every_request_leaves_at_the_same_moment_however_slow_the_records_are(records, slow, clock, monkeypatch):
    site = Scripted()
    device = site.device(storage := MemoryStorage())
    for _ in range(records):
        device.add_record(RECORD | {"note": None})
    owner, name, seconds = {
        "query": (Query, "contributions", lambda _, held: 0.1 * len(held[0])),
        "text": (answer, "words_in", lambda *_: 0.3),
        "storage": (storage, "lock", lambda: records / 4000),
    }[slow]
    monkeypatch.setattr(owner, name, slowed(getattr(owner, name), clock, seconds))
    # The model, two enrolments, the round, two shares and the end. A trial on blank records delays every device alike.
    share = 8.5 + 1.6 * (slow == "query")
    assert times_of_requests(site, device, clock) == pytest.approx([0.5, 1, 1.5, 2, share, share + 0.5, share + 1])
    assert site.last_vector().any() == bool(records)


NOTES = [f"note {number}" for number in range(30)]
WORDS = [SCHEMA["columns"][2] | {"name": f"{each}: a", "mention": [each, "a"]} for each in NOTES]
MANY_NOTES = SCHEMA | {"columns": SCHEMA["columns"] + WORDS}


def test_one_record_with_many_slow_texts_doesnt_outlast_the_wait(clock, monkeypatch):
    site = Scripted(schema=MANY_NOTES)
    device = site.device()
    device.add_record(RECORD | dict.fromkeys(NOTES, "a"))
    monkeypatch.setattr(encoding, "mentions", slowed(encoding.mentions, clock, lambda texts, *_: any(texts)))
    assert times_of_requests(site, device, clock)[4] == pytest.approx(8.5)


def test_a_records_texts_are_bounded_together():
    device = Scripted(schema=MANY_NOTES).device()
    device.add_record(dict.fromkeys(NOTES[:2], "it is " * 333))
    with pytest.raises(RecordError, match="too much text"):
        device.add_record(dict.fromkeys(NOTES[:3], "it is " * 333))


def test_the_trial_on_blank_records_needs_nothing_that_a_real_one_may_have_loaded(monkeypatch):
    schema = make_task().plain
    monkeypatch.setitem(sys.modules, "hushfit.redact.redactor", None)
    assert not read_query(PROFILE, schema).contributions([[{}]]).any()


@pytest.mark.parametrize("records", [0, 1, 20])
def test_a_query_too_slow_for_a_few_records_is_given_none(records, clock, monkeypatch):
    site = Scripted()
    device = site.device()
    for _ in range(records):
        device.add_record(RECORD | {"note": None})
    monkeypatch.setattr(Query, "contributions", slowed(Query.contributions, clock, lambda _, held: len(held[0])))
    assert times_of_requests(site, device, clock)[4] == pytest.approx(8.5 + 16) and not site.last_vector().any()


def test_a_query_that_is_slow_to_read_doesnt_use_up_the_time_for_the_records(clock, monkeypatch):
    site = Scripted()
    device = site.device()
    device.add_record(RECORD)
    monkeypatch.setattr(visit, "read_query", slowed(visit.read_query, clock, lambda *_: 5.75))
    monkeypatch.setattr(Query, "contributions", slowed(Query.contributions, clock, lambda *_: 1))
    assert times_of_requests(site, device, clock)[4] == pytest.approx(8.5 + 5.75 + 1) and site.last_vector().any()


def test_another_process_finds_nothing_to_send_early(monkeypatch):
    site, unsent = Scripted(), []
    device = site.device()

    async def looking(self):
        unsent.append(device.status()["unsent"])

    monkeypatch.setattr(Pace, "after_answer", looking)
    site.announce(0)
    assert device.take_part_now()["status"] == "uploaded" and unsent == [False]


def test_with_time_enough_all_records_count():
    site = Scripted()
    device = site.device()
    records = [device.add_record(RECORD | {"sleep": each / 6})["values"] for each in range(70)]
    query = read_query(PROFILE, site.task.plain)
    assert answer.answer(query, records, Pace()) == pytest.approx(query.contributions([records]))
