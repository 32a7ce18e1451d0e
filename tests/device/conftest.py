import pytest


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that devices in this process would have waited before sending their reports."""
    asked = []

    async def pause(self, seconds):
        asked.append(seconds)

    monkeypatch.setattr("hushfit.device.native.transport.HttpTransport.pause", pause)
    return asked
