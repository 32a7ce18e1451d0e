"""Devices on their folders, with two real aggregators."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hushfit.device import Device
from hushfit.device.queries import read_query

from support.aggregators import running_task
from support.scripted_aggregators import PROFILE, RECORD, model_bytes


def until(device, wanted):
    due = time.monotonic() + 60
    while (status := device.take_part_now()["status"]) != wanted:
        assert time.monotonic() < due, status
        time.sleep(0.05)


def test_devices_enrol_upload_withdraw_and_return(tmp_path):
    with running_task(tmp_path, epsilon=100, held_out=0) as site, ThreadPoolExecutor(1) as trainer:
        tokens = site.tokens(3)
        first, second, third, thief = (Device(site.task, tmp_path / name, lifetime_epsilon=100) for name in "abcd")
        for device, token in zip((first, second, third), tokens, strict=True):
            device.consent(token)
            values = device.add_record(RECORD)["values"]
            until(device, "waiting")
        thief.consent(tokens[0])
        until(thief, "bad_token")
        assert second.withdraw_now() == {"told": True}
        second.consent(tokens[2])
        until(second, "bad_token")
        second.set_token(tokens[1])

        query, collector = read_query(PROFILE, site.task.plain), site.collector(uploads=3)
        collecting = trainer.submit(collector.collect, 0, PROFILE, query.width)
        backup = shutil.copytree(tmp_path / "a", tmp_path / "backup")
        until(first, "uploaded")
        # A restored backup has forgotten its spend, and the aggregators haven't.
        until(Device(site.task, backup, lifetime_epsilon=100), "refused")
        site.kill(1)
        until(second, "offline")
        site.start(1)
        until(second, "uploaded")
        until(third, "uploaded")
        collected = collecting.result(60)
        expected = 3 * query.contributions([[values]])[0]
        assert collected.total == pytest.approx(expected, abs=7 * collected.deviation)

        collector.publish(0, model_bytes(1))
        assert first.take_part_now()["model_updated"]
    assert first.predict(RECORD)["prediction"] == "yes"
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"555-0142" in path.read_bytes()]
