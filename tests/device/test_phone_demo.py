"""`make phone`, with a visitor in two tabs."""

import contextlib
import os
import socket
from urllib.parse import urlsplit

import pytest

from support.phone_app import OPEN
from support.phone_browser import hurry
from support.phone_demo import RESTED, WORN_OUT, line_with, running_demo


def test_a_visitor_gets_a_model_and_pays_once_from_two_tabs_and_ctrl_c_leaves_nothing(browser, home, tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    demo = running_demo("--round-seconds", "600", "--people", "520", "--epsilon", "8", env=variables)
    with demo as (process, link), contextlib.closing(browser.new_context()) as context:
        url, token = link.split("#token=")
        posts = []
        context.on("request", lambda request: request.url.endswith("/upload") and posts.append(request.url))
        one, other = tabs = hurry(context.new_page()), hurry(context.new_page())
        for tab in tabs:
            tab.goto(f"{url}licences.txt")
            tab.evaluate(OPEN)
            tab.evaluate("device.ready")
        line_with(process, "for you")
        one.evaluate("(token) => device.consent(token)", token)
        other.evaluate("(values) => device.addRecord(values)", WORN_OUT | {"tired": "yes"})
        for tab in tabs:
            tab.evaluate("() => { self.visit = device.takePart() }")
        statuses = sorted(tab.evaluate("visit")["status"] for tab in tabs)
        # By its coin, a phone may be one of those that only test the model, in a few late rounds.
        budget = other.evaluate("device.budget()")
        paid = int(budget["rounds_total"] > 8)
        assert statuses == ["uploaded" if paid else "waiting", "waiting"]
        assert budget["rounds_done"] == paid and len(posts) == 2 * paid
        assert other.evaluate("device.consented") and other.evaluate("device.status()")["enrolled"]
        low, high = (one.evaluate("(values) => device.predict(values)", day) for day in (RESTED, WORN_OUT))
        assert low["probabilities"]["yes"] < high["probabilities"]["yes"]
        addresses = [url, *one.evaluate("device.about.aggregators")]
    assert process.returncode == 0 and not list(tmp_path.glob("hushfit-phone-*")) and not home.exists()
    for address in map(urlsplit, addresses):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((address.hostname, address.port))
