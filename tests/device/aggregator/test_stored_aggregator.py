"""What version 1 wrote still opens: a leader's store in the middle of its second round, cards, receipts and a token."""

import contextlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

from hushfit.device.aggregator.keys import read_card
from hushfit.device.aggregator.store import Store
from hushfit.device.calls import Answer
from hushfit.device.messages import Token
from hushfit.device.receipts import check_receipts
from hushfit.system import wire

STORED = Path(__file__).parents[2] / "stored/aggregator-1"
RECEIPTS = json.loads((STORED / "receipts.json").read_text())


def test_the_store_and_the_token(tmp_path):
    device = Token.parse((STORED / "token.txt").read_text()).device
    with contextlib.closing(Store(Path(shutil.copy(STORED / "store.db", tmp_path)))) as store:
        assert wire.decode(store.answer(0), Answer).receipt == RECEIPTS[0]
        assert (store.current().number, store.current().uploads, store.in_batch()) == (1, 5, 2)
        assert store.enrolled(device).spent > 0
        assert store.report_of(device) is not None


def test_the_cards_and_the_receipts():
    cards = [read_card(STORED / f"{name}.json") for name in ("leader", "helper")]
    task = SimpleNamespace(digest=bytes.fromhex(RECEIPTS[0]["task"]), rounds=range(3), aggregators=cards)
    assert check_receipts(task, RECEIPTS) == [0]
