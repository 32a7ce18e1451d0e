"""What a device keeps, and shows to its owner."""

import csv
import dataclasses
import datetime
import errno
import io
import json
import math
import os
import shutil
import stat
import traceback
import types
from pathlib import Path

import numpy as np
import pytest

from hushfit.device import Device, RecordError, Task
from hushfit.device.client import log, records
from hushfit.device.client.form import checked
from hushfit.device.fields import Field
from hushfit.errors import InputError, PolicyError

from support.devices import SCHEMA, make_task
from support.scripted_aggregators import RECORD, MemoryStorage, Scripted, model_bytes

PHONE = "415-555-0142"
STORED = Path(__file__).parents[1] / "stored" / "phone-1"


@pytest.fixture
def site():
    return Scripted()


def on_disk(folder):
    return "".join(path.read_bytes().decode(errors="replace") for path in folder.iterdir())


def with_columns(*columns):
    return SCHEMA | {"columns": [*SCHEMA["columns"], *columns]}


def test_nothing_is_stored_or_sent_before_consent(site, tmp_path):
    site.announce(0)
    device = Device(site.task, tmp_path / "phone", site)
    assert device.take_part_now()["status"] == "no_consent"
    for harmless in ("consent_text", "form", "status", "records", "log", "export", "budget", "erase", "warm_up"):
        json.dumps(getattr(device, harmless)())
    device.withdraw_now()
    for call, argument in [("add_record", RECORD), ("predict", RECORD), ("set_language", "zh")]:
        with pytest.raises(PolicyError):
            getattr(device, call)(argument)
    with pytest.raises(PolicyError):
        device.set_token(site.token())
    with pytest.raises(InputError, match="whole token"):
        device.consent("cut short")
    assert not site.requests and not list(tmp_path.iterdir())


def test_an_invitations_whole_link_serves_as_its_token():
    site = Scripted()
    device = Device(site.task, MemoryStorage(), site)
    device.consent(f"https://diary.example.org/#token={site.token()}\n")
    assert device.status()["has_token"]


@pytest.mark.parametrize(("language", "label"), [("en", "Hours of sleep"), ("zh", "睡眠时长")])
def test_the_consent_text_says_what_the_task_does(language, label):
    def text(**changes):
        said = Device(make_task(**changes), MemoryStorage()).consent_text(language)
        return " ".join(section["text"] for section in said["sections"])

    for fact in ("Example Health", label, "Leader", "http://127.0.0.1:8702", "coffee", "ε = 1", "2.8", "1,000,000"):
        assert fact in text()
    assert "20.1" in text(epsilon=3)
    assert text(noise="local") != text()
    with pytest.raises(ValueError, match="masking"):
        text(schema=SCHEMA | {"masking": {"labels": ["EMAIL"]}})
    assert "{maker} <b>" in text(maker="{maker} <b>")


def test_a_changed_task_asks_again_and_ends_the_earlier_consent(site):
    first = site.device(storage := MemoryStorage())
    first.add_record(RECORD)
    second = Device(dataclasses.replace(site.task, epsilon=2), storage, site)
    assert second.status() | {"consented": False, "changed": True, "records": 1} == second.status()
    assert second.take_part_now()["status"] == "no_consent"
    second.consent()
    assert not first.status()["consented"]


def test_another_makers_task_has_its_own_records(site):
    site.device(storage := MemoryStorage()).add_record(RECORD)
    other = Device(make_task(), storage)
    other.consent()
    assert other.records() == []


def test_only_masked_text_in_declared_columns_is_stored(site, tmp_path):
    device = site.device(folder := tmp_path / "phone")
    record = device.add_record(RECORD | {"mobile": PHONE, PHONE: "x"})
    assert record["values"] == {"sleep": 6.5, "job": "desk", "note": "Headache. Ring me on [PHONE].", "tired": "yes"}
    assert record["masked"] == {"note": ["PHONE"]} and device.records() == [record]
    site.publish(1, model_bytes(1))
    device.take_part_now()
    shown = json.dumps([device.predict(RECORD), device.predict(record["id"])]) + device.export() + device.export("csv")
    assert "555-0142" not in shown + on_disk(folder)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_every_fault_is_named_and_no_value_is_quoted():
    extra = [
        {"name": "day", "kind": "date", "bounds": ["2020-01-01", "2030-01-01"], "bins": ["2025-01-01"]},
        {"name": "steps", "kind": "number", "bins": [10, 1000], "whole_numbers": True},
    ]
    device = Scripted(schema=with_columns(*extra)).device()
    wrong = dict.fromkeys(("sleep", "job", "day"), PHONE) | {"note": PHONE * 200, "steps": PHONE.replace("-", "")}
    with pytest.raises(RecordError) as caught:
        device.add_record(wrong)
    codes = {name: each["code"] for name, each in caught.value.fields.items()}
    assert codes == {"sleep": "number", "job": "category", "day": "date", "note": "long", "steps": "range"}
    assert "0142" not in str(caught.value.fields) + "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None and device.records() == []

    for name, typed, kept in [
        ("sleep", " ７。５ ", 7.5),
        ("sleep", np.int64(7), 7),
        ("sleep", math.nan, None),
        ("sleep", "0.13800138765", 0.138001388),
        ("steps", "1,200", 1200),
        ("job", "DESK ", "desk"),
        ("day", "2024年1月31日", "2024-01-31"),
        ("day", datetime.datetime(2024, 1, 31, 8), "2024-01-31"),
        ("note", "half \ud83d", "half ?"),
    ]:
        assert device.add_record({name: typed})["values"][name] == kept
    for name, typed in [("sleep", "7,5,1"), ("sleep", 10**400), ("sleep", "inf"), ("steps", 1.5), ("day", "2024-02-30"),
                        ("day", "2019-12-31"), ("note", [PHONE]), ("job", 10**5000)]:  # fmt: skip
        with pytest.raises(RecordError):
            device.add_record({name: typed})


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        *[("36,6", 36.6), ("0,500", 0.5), ("７２，５０", 72.5), ("1 234,50", 1234.5), ("-1.234,5", -1234.5)],
        *[("1,234.5", 1234.5), ("1.250", 1.25), ("1,250", "separator"), ("1,2.5", "number"), ("1 2", "number")],
    ],
)
def test_a_comma_is_read_as_it_was_meant_or_asked_about(typed, kept):
    column = {"name": "cost", "kind": "number", "bounds": [-5000, 5000], "bins": [1]}
    device = Scripted(schema=with_columns(column)).device()
    try:
        assert device.add_record({"cost": typed})["values"]["cost"] == kept
    except RecordError as error:
        assert error.fields["cost"]["code"] == kept


@pytest.mark.parametrize(
    ("most", "whole", "typed", "kept"),
    [
        *[(30_000, True, "8,000", 8000), (30_000, True, "8.000", "separator"), (30_000, True, "45,000", "range")],
        *[(30_000, False, "45,000", "separator"), (24, False, "6,500", 6.5), (120, True, "45,000", "range")],
    ],
)
def test_thousands_are_never_taken_for_units(most, whole, typed, kept):
    field = Field("steps", "number", {}, {}, (), (0, most), whole, False)
    task = types.SimpleNamespace(fields=[field])
    try:
        assert checked(task, {"steps": typed})[0]["steps"] == kept
    except RecordError as error:
        assert error.fields["steps"]["code"] == kept


def test_consent_can_be_withdrawn_on_a_full_disk(site, tmp_path, monkeypatch):
    device = site.device(tmp_path)
    device.take_part_now()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        patch.setattr("hushfit.device.native.storage.sync", lambda _: None)
        assert device.withdraw_now() == {"told": False} and not device.status()["consented"]
    site.announce(0)
    assert device.take_part_now()["status"] == "no_consent"
    assert site.sent(0, "withdraw") and site.sent(1, "withdraw") and not site.sent(0)


def test_agreeing_to_a_task_with_fewer_columns_drops_the_others(tmp_path):
    first = Scripted(schema=with_columns({"name": "ward", "kind": "category", "categories": ["oncology", "none"]}))
    first.device(tmp_path).add_record(RECORD | {"ward": "oncology"})
    later = Device(Scripted().task, tmp_path)
    assert "oncology" in on_disk(tmp_path)
    later.consent()
    assert "oncology" not in on_disk(tmp_path) and later.records()[0]["values"]["sleep"] == 6.5


def test_a_record_gets_its_outcome_later_and_can_be_deleted(site):
    device = site.device()
    first, second = (device.add_record(RECORD | {"tired": ""}) for _ in range(2))
    assert device.set_outcome(first["id"], {"tired": "No", "note": PHONE})["values"] == first["values"] | {
        "tired": "no"
    }
    with pytest.raises(RecordError):
        device.set_outcome(first["id"], PHONE)
    device.delete_record(second["id"])
    assert [record["values"]["tired"] for record in device.records()] == ["no"]
    assert device.add_record(RECORD)["id"] != second["id"]
    for id in (second["id"], "../spend", None):
        with pytest.raises(InputError, match="No record has that ID"):
            device.delete_record(id)


def test_predictions_are_offline_and_logged():
    site = Scripted(labels={"tired": {"categories": {"yes": {"zh": "是"}}}})
    device = site.device()
    assert device.predict(RECORD) is None
    site.publish(1, model_bytes(1))
    assert device.take_part_now()["model_updated"]
    site.replies["model"] = site.replies["round"] = OSError()
    assert device.take_part_now()["status"] == "offline"
    site.requests.clear()
    assert device.predict(RECORD)["probabilities"]["yes"] == pytest.approx(1 / (1 + math.exp(-1)))
    assert [entry["kind"] for entry in device.log()] == ["consent", "model", "prediction"]
    assert "“是”" in device.log()[-1]["text"]["zh"] and not site.requests


def test_a_class_passes_the_output_filter_and_is_no_formula():
    classes = ["no", f"=Ring {PHONE}"]
    columns = [*SCHEMA["columns"][:-1], {"name": "tired", "kind": "category", "categories": classes}]
    schema = SCHEMA | {"columns": columns, "task": {"target": "tired", "classes": classes}}
    site = Scripted(schema=schema, title={"en": "@SUM(A1)"})
    site.publish(1, model_bytes(1, schema))
    (device := site.device()).take_part_now()
    assert device.predict({})["prediction"] == "=Ring [PHONE]"
    row = list(csv.DictReader(io.StringIO(device.export("csv").removeprefix("\ufeff"))))[-1]
    assert (row["prediction"], row["task"]) == ("'=Ring [PHONE]", "'@SUM(A1)")


def test_erasure_leaves_the_spend_and_nothing_of_a_record(site, tmp_path):
    device = site.device(folder := tmp_path / "phone")
    device.add_record(RECORD)
    site.announce(0)
    site.replies["upload"] = OSError()
    assert device.take_part_now()["status"] == "offline" and device.status()["unsent"]
    (folder / ".hushfit-0.partial").write_text("Headache, from a write that was killed")
    (folder / "log-of-mine.txt").write_text("mine")
    before = device.budget()
    device.erase()
    assert {path.name.split("-")[0] for path in folder.iterdir()} == {"consent", "enrolment", "spend.hushfit", "log"}
    assert "Headache" not in on_disk(folder) and (device.records(), device.log()) == ([], [])
    site.requests.clear()
    assert device.take_part_now()["status"] == "waiting" and not site.sent(0) + site.sent(1)
    assert device.budget() == before and before["rounds_done"] == 1


def test_the_limits(site, monkeypatch):
    monkeypatch.setattr(records, "MOST_RECORDS", 3)
    monkeypatch.setattr(log, "MOST_ENTRIES", 200)
    device = site.device(storage := MemoryStorage())
    with pytest.raises(InputError, match="at most 3 records"):
        for _ in range(4):
            device.add_record({})
    with storage.lock():
        for number in range(650):
            log.append(storage, "model", model=number)
    kept = [entry["model"] for entry in device.log()]
    assert 200 <= len(kept) <= 400 and kept == list(range(650))[-len(kept) :]


def test_a_stored_device_still_opens(tmp_path):
    folder = shutil.copytree(STORED / "device", tmp_path / "phone")
    task = Task.read(STORED / "task.json")
    assert (folder / f"consent-{task.digest.hex()}.hushfit").exists()
    device = Device(task, folder)
    assert device.status() | {"consented": True, "enrolled": True, "unsent": True} == device.status()
    assert device.predict(device.records()[0]["id"])["prediction"] == "yes"
    assert device.budget()["rounds_done"] == 1 and "upload" in [entry["kind"] for entry in device.log()]
