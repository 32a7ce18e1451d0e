from pathlib import Path

import numpy as np

from hushfit.multiparty.sharing import FRACTION_BITS
from hushfit.multiparty.sharing.ring import from_ring
from hushfit.workflows.vertical.release import ModelShare


def test_stored_shares_still_add_up_to_their_model():
    lead, other = (ModelShare.read(Path(__file__).parents[1] / f"stored/vertical-shares-1/{s}.cbor") for s in "ab")
    weights = from_ring(lead.weights + other.weights, FRACTION_BITS)
    by_age = lead.features.effects(weights[: lead.widths[0]])[:-1]
    assert (lead.run, lead.number, other.number) == (other.run, 0, 1)
    assert np.corrcoef(by_age, lead.described.column("age").bins)[0, 1] > 0.8
