import types

import pytest

from hushfit.device.client.pace import Pace


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The clock of the devices in this process. Only their waits and the test move it, and nothing really waits."""
    clock = types.SimpleNamespace(now=0.0)

    async def sleep(self, seconds, *, is_long):
        clock.now += seconds

    monkeypatch.setattr(Pace, "now", lambda self: clock.now)
    monkeypatch.setattr(Pace, "sleep", sleep)
    return clock
