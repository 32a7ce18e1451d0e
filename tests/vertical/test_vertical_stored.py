import contextlib
from pathlib import Path

import numpy as np

from hushfit.errors import InputError
from hushfit.multiparty.resuming.stored import StoredJournal
from hushfit.multiparty.sharing import FRACTION_BITS
from hushfit.multiparty.sharing.ring import from_ring
from hushfit.runs.label import VerticalRecord
from hushfit.system.wire import decode
from hushfit.table_model.schema import Schema
from hushfit.vertical.opening import Half
from hushfit.vertical.profile import Profile
from hushfit.vertical.release import ModelShare

from support.damaged_messages import damaged_cbor

STORED = Path(__file__).parents[1] / "stored/vertical-shares-1"
JOURNAL = STORED.with_name("journal-1") / "journal.cbor"


def test_stored_shares_still_add_up_to_their_model():
    lead, other = (ModelShare.read(STORED / f"{name}.cbor") for name in "ab")
    weights = from_ring(lead.weights + other.weights, FRACTION_BITS)
    by_age = lead.features.effects(weights[: lead.widths[0]])[:-1]
    assert (lead.run, lead.number, other.number) == (other.run, 0, 1)
    assert np.corrcoef(by_age, lead.described.column("age").bins)[0, 1] > 0.8


def test_a_damaged_share_is_refused_or_the_same(tmp_path):
    sound = ModelShare.read(STORED / "a.cbor")
    for content in damaged_cbor(sound.to_bytes(), 150):
        (tmp_path / "share").write_bytes(content)
        with contextlib.suppress(InputError):
            assert ModelShare.read(tmp_path / "share").to_bytes() == sound.to_bytes()


def test_a_stored_journal_still_holds_its_openings():
    stored = StoredJournal.read(JOURNAL)
    assert Schema.model_validate_json(decode(stored.entries["profile"].content, Profile).learned).task.target == "left"
    assert decode(stored.entries["weights"].content, Half).words.dtype == np.uint64
    assert len(stored.entries["coins"].content) == len(stored.meeting) // 4 == 800


def test_a_damaged_journal_is_refused_or_the_same(tmp_path):
    sound = StoredJournal.read(JOURNAL)
    for content in damaged_cbor(JOURNAL.read_bytes(), 150):
        (tmp_path / "journal").write_bytes(content)
        with contextlib.suppress(InputError):
            assert StoredJournal.read(tmp_path / "journal") == sound


def test_a_label_from_before_there_was_a_choice_had_a_dealer():
    parties = [{"name": name, "public_key": "0" * 64, "columns": [name]} for name in "ab"]
    assert "a dealer" in VerticalRecord.model_validate({"parties": parties, "simulated": False}).trust
