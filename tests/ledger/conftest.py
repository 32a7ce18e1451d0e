import pytest

from hushfit.ledger import Ledger


@pytest.fixture
def ledger(home):
    with Ledger.open() as opened:
        yield opened
