"""A small task for devices."""

from hushfit.device.task import Aggregator, Round, Task
from hushfit.privacy.gdp import mu_for

SCHEMA = {
    "format": 3,
    "task": {"target": "tired", "classes": ["no", "yes"]},
    "columns": [
        {"name": "sleep", "kind": "number", "bounds": [0, 14], "bins": [4, 6, 8, 10]},
        {"name": "job", "kind": "category", "categories": ["desk", "shifts", "outdoors"]},
        *(
            {"name": f"note: {word}", "kind": "category", "categories": ["no", "yes"], "mention": ["note", word]}
            for word in ("coffee", "headache")
        ),
        {"name": "tired", "kind": "category", "categories": ["no", "yes"]},
    ],
}
# Sets of masking patterns that a task must refuse, and one that it must allow.
SLOW_PATTERNS = [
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
]
USUAL_PATTERNS = [
    r"M[0-9]{6}",
    r"code \w+",
    r"(?i)\b(?:ward|bed) ?(?P<hide>\d{1,4})\b",
    r"\w{1,20}@\w{1,20}",
    r"ID-\d+\b",
]


def make_task(**changes) -> Task:
    half = mu_for(changes.get("epsilon", 1), changes.get("delta", 1e-6)) ** 2 / 2
    fields = {
        "id": "0" * 32,
        "title": {"en": "Sleep diary", "zh": "睡眠日记"},
        "maker": "Example Health",
        "purpose": {"en": "To predict a tired day."},
        "schema": SCHEMA,
        "labels": {"sleep": {"label": {"en": "Hours of sleep", "zh": "睡眠时长"}}},
        "epsilon": 1,
        "delta": 1e-6,
        "noise": "aggregators",
        "held_out": 0.1,
        "rounds": (
            Round("profile", "everybody", half),
            Round("fit", "training", half),
            Round("test", "held_out", half),
        ),
        "aggregators": (
            Aggregator("Leader", "http://127.0.0.1:8701", "11" * 32, "44" * 32),
            Aggregator("Helper", "http://127.0.0.1:8702", "22" * 32, "55" * 32),
        ),
        "trainer_key": "33" * 32,
    }
    return Task(**fields | changes)
