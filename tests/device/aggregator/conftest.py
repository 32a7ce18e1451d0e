import pytest

from support.aggregator_pair import Pair, no_noise


@pytest.fixture
def noisy_pair(tmp_path):
    with Pair(tmp_path) as both:
        yield both


@pytest.fixture
def pair(noisy_pair, monkeypatch):
    """Without noise, so that a sum shows exactly which reports are in it."""
    monkeypatch.setattr("hushfit.device.aggregator.rounds.draw_noise", no_noise)
    return noisy_pair
