"""Writing and reading a task."""

import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushfit
from hushfit.device import Device, Task
from hushfit.device.aggregator.keys import card_text
from hushfit.device.task import Aggregator, Round
from hushfit.errors import InputError
from hushfit.system.signing import own_key

from support.devices import make_task
from support.scripted_aggregators import MemoryStorage

SCHEMA = """
[columns]
sleep = { bounds = [0, 12] }
day = { kind = "date", bounds = ["2024-01-01", "2026-12-31"] }
job = { categories = ["desk", "shifts"] }
note = { words = ["coffee", "头痛"] }
secret = "dropped"
tired = { categories = ["no", "yes"] }
"""
LABELS = """
title = { en = "Sleep diary", zh = "睡眠日记" }
purpose = '''To predict
a tired day.'''
[columns]
SLEEP = { en = "Hours of sleep", zh = "睡眠时长" }
job = { en = "Your job", categories = { desk = { zh = "办公室" } } }
"""
LEADER, HELPER = make_task().aggregators
INIT = "device init schema.toml --target tired --out task.json"
PARTIES = "--maker Acme --purpose Sleep --aggregator a.json --aggregator b.json"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"schema.toml": SCHEMA, "a.json": card_text(LEADER), "b.json": card_text(HELPER)}.items():
        Path(name).write_text(text, encoding="utf-8")


def init(schema="schema.toml", target="tired", **options):
    given = {"aggregators": ["a.json", "b.json"], "maker": "Acme", "purpose": "Sleep."} | options
    return hushfit.device.init(schema, target, **given)


def test_init_writes_a_task_that_a_device_can_use(cli):
    Path("labels.toml").write_text(LABELS, encoding="utf-8")
    words = f"{INIT} --maker Acme --labels labels.toml --aggregator a.json --aggregator b.json --epsilon 2".split()
    status, out, _ = cli(*words)
    assert status == 0 and "To predict a tired day." in out and "ε = 2" in out
    task = Task.read("task.json")
    assert (task.trainer_key, task.aggregators) == (own_key().hex, (LEADER, HELPER))
    assert "secret" not in Path("task.json").read_text(encoding="utf-8")
    assert len(task.plain.column("sleep").bins) > 5
    form = {field["name"]: field for field in Device(task, MemoryStorage()).form()}
    assert [field["kind"] for field in form.values()] == ["number", "date", "category", "text", "category"]
    assert form["sleep"]["label"]["zh"] == "睡眠时长" and form["day"]["max"] == "2026-12-31"
    assert form["job"]["category_labels"]["desk"] == {"en": "desk", "zh": "办公室"}
    assert [name for name, field in form.items() if field["outcome"]] == ["tired"]
    assert cli(*words)[0] == 2 and Task.read("task.json") == task


def test_one_error_lists_all_that_is_missing(cli):
    Path("schema.toml").write_text('[columns]\nsleep = "number"\njob = "category"\ntired = {categories = ["n", "y"]}')
    status, _, said = cli(*INIT.split())
    assert status == 2 and not Path("task.json").exists()
    for wanted in ("'sleep': its bounds", "'job': its categories", "--maker", "--purpose", "device keys"):
        assert wanted in said


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"aggregators": ["a.json", "a.json"]}, "same key"),
        ({"aggregators": [LEADER, dataclasses.replace(HELPER, key=LEADER.key[:-2] + "91")]}, "same key"),
        ({"aggregators": [LEADER, dataclasses.replace(HELPER, signing_key=LEADER.signing_key)]}, "same key"),
        ({"aggregators": [LEADER, dataclasses.replace(HELPER, key="00" * 32)]}, "no real key"),
        ({"aggregators": "a.json"}, "two aggregators"),
        ({"aggregators": ["a.json", "schema.toml"]}, "aggregator's card"),
        ({"target": "tierd"}, "tired"),
        ({"target": "note"}, "text"),
        ({"target": "note: coffee"}, "text"),
        ({"epsilon": float("nan")}, "ε must lie"),
        ({"noise": "none"}, "aggregators or local"),
        ({"maker": "Acme\u202e"}, "one line"),
        ({"labels": {"columns": {"slep": "Sleep"}}}, "no column"),
        ({"labels": {"columns": {"job": {"categories": {"farm": "Farm"}}}}}, "category"),
        ({"labels": {"columns": {"job": {"fr": "Métier"}}}}, "language"),
        ({"labels": {"titel": "Sleep"}}, "holds only"),
    ],
)
def test_init_refuses(options, error):
    with pytest.raises(InputError, match=error):
        init(**options)


def test_a_bad_masking_pattern_is_found_before_a_phone_meets_it():
    Path("schema.toml").write_text('masking = { patterns = { ID = "(" } }\n' + SCHEMA, encoding="utf-8")
    with pytest.raises(InputError, match="ID"):
        init()


def test_a_time_to_an_event_has_two_outcomes():
    schema = {"columns": {"age": {"bounds": [0, 99]}, "days": {"bounds": [0, 365]}, "left": {}}}
    assert [field.name for field in init(schema, "days", event="left").fields if field.outcome] == ["days", "left"]


@pytest.mark.parametrize(
    "url",
    [
        *(
            "http://stats.example.org",
            "http://127.0.0.1.example.org",
            "http://localhost@example.org",
            "ftp://localhost",
        ),
        *("https://a.example.org/../b", "https://a.example.org?b", "https://a.example.org:70000", "https://a\n"),
    ],
)
def test_an_aggregator_has_a_plain_address_with_tls(url):
    with pytest.raises(InputError):
        Aggregator("A", url, LEADER.key, LEADER.signing_key)


@pytest.mark.parametrize("side", ["everybody", "training", "held_out"])
def test_rounds_that_cost_more_than_epsilon_are_refused(side):
    document = json.loads(make_task().to_json())
    document["rounds"].append(dataclasses.asdict(Round("one more", side, 1e-6)))
    with pytest.raises(InputError, match="cost more than its ε"):
        Task.from_json(json.dumps(document))
    document["rounds"].append({"name": "a refund", "side": side, "mu_squared": -1})
    with pytest.raises(InputError, match="above 0"):
        Task.from_json(json.dumps(document))


def test_the_digest_follows_the_content_alone():
    task = init()
    text = task.to_json().decode()
    for saved in (text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"), json.dumps(json.loads(text))):
        assert Task.from_json(saved).digest == task.digest
    assert Task.from_json(text.replace("coffee", "toffee")).digest != task.digest != init().digest
    with pytest.raises(InputError, match="newer Hushfit"):
        Task.from_json(text.replace("task-1", "task-2"))


def places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


@given(st.sampled_from([None, True, -1, 10**400, float("nan"), "", "\ud800", [], [[]], {}, {"en": 1}]))
def test_a_damaged_task_is_refused_clearly_or_works(junk):
    whole = make_task().to_json()
    for *path, last in list(places(json.loads(whole)))[1:]:
        part = document = json.loads(whole)
        for key in path:
            part = part[key]
        part[last] = junk
        try:
            device = Device(Task.from_json(json.dumps(document)), MemoryStorage())
        except InputError:
            continue
        json.dumps([device.consent_text("zh"), device.form(), device.budget()], allow_nan=False)


@pytest.mark.parametrize("other", ["https://a.example:8443", "https://a.example/helper", "https://a.example."])
def test_two_aggregators_on_one_host_are_one(other):
    leader, helper = make_task().aggregators
    leader = dataclasses.replace(leader, url="https://a.example")
    make_task(aggregators=(leader, dataclasses.replace(helper, url="https://b.example")))
    with pytest.raises(InputError, match="same key or host"):
        make_task(aggregators=(leader, dataclasses.replace(helper, url=other)))
