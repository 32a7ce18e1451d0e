"""Whether and when a report leaves tells nothing of the records, even if the task or question is made to be slow."""

import types

import pytest

from hushfit.device.client import visit
from hushfit.device.queries import Query
from hushfit.errors import InputError

from support.devices import SCHEMA, make_task
from support.scripted_aggregators import RECORD, Scripted


def task_with(*patterns):
    return make_task(schema=SCHEMA | {"masking": {"patterns": {f"P{i}": each for i, each in enumerate(patterns)}}})


@pytest.mark.parametrize(
    "patterns",
    [
        [r"HIV(?:a?|b?){60}\d"],
        [r"HIV" + "(?:|)" * 60 + r"\d"],
        [r"HIV(.*)*\d"],
        [r"HIV.*.*.*\d"],
        [r"HIV(?=(.+)+\d)"],
        [r"HIV(?>(.+)+\d)"],
        [r"HIV(?:){1000000000}"],
        [r"(.+)\1"],
        ["HIV(?:a?|b?)\u200b{60}x"],
        ["HIV.*" + "()" * 500 + "x"],
        [r"HIV.{0,900}\d"] * 20,
    ],
)
def test_a_pattern_that_could_hold_a_phone_up_on_one_word_is_refused(patterns):
    with pytest.raises(InputError, match="give them away"):
        task_with(*patterns)


def test_so_is_a_list_of_allowed_texts_that_would():
    with pytest.raises(InputError, match="Allow fewer"):
        make_task(schema=SCHEMA | {"masking": {"allow": [f"{number:0100}" for number in range(1000)]}})


def test_usual_patterns_are_allowed_together():
    task_with(r"M[0-9]{6}", r"code \w+", r"(?i)\b(?:ward|bed) ?(?P<hide>\d{1,4})\b", r"\w{1,20}@\w{1,20}", r"ID-\d+\b")


@pytest.mark.parametrize("records", [0, 1, 30, 200])
def test_a_report_leaves_at_the_same_moment_however_slow_its_records_are(records, pauses, monkeypatch):
    site, now, used, contributions = Scripted(), [100.0], [], Query.contributions
    device = site.device()
    for _ in range(records):
        device.add_record(RECORD)

    def slowly(self, held):
        used.append(len(held[0]))
        now[0] += 0.04 * used[-1]
        assert not site.sent(0) + site.sent(1)
        return contributions(self, held)

    monkeypatch.setattr(Query, "contributions", slowly)
    monkeypatch.setattr(visit, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    site.announce(0)
    assert device.take_part_now()["status"] == "uploaded"
    assert now[0] + sum(pauses) == pytest.approx(105)
    assert used[-1] == min(records, 48) and site.last_vector().any() == bool(records)
