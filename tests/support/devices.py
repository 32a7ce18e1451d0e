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
