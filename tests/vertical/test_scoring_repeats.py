"""The count of how often each person has been scored."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from hushfit.errors import InputError
from hushfit.multiparty.psi import IdRules
from hushfit.system.home import home
from hushfit.system.keys import secret
from hushfit.system.wire import parse
from hushfit.vertical.scoring.repeats import admit

from support.damaged_messages import damaged_cbor

STORED = Path(__file__).parents[1] / "stored/score-counts-1"


def admitted(*ids, most=2, model="model", partner="partner", kinds=(), **rules):
    return admit(pl.Series(ids), IdRules.of(kinds, **rules), model, partner, most).tolist()


def test_each_person_model_and_partner_has_its_own_count():
    assert admitted("ann", "bob") == admitted("cat", "ann") == [True, True]
    assert admitted("bob", "ANN", "dan") == [True, False, True]
    assert admitted("ann", model="other") == admitted("ann", partner="other") == [True]
    # A refusal isn't counted.
    assert admitted("ann", most=3) + admitted("ann", most=3) == [True, False]


def test_neither_new_rules_nor_a_new_spelling_start_the_count_again():
    assert admitted("(202) 555-0143", most=1, kinds=["phone"], region="US") == [True]
    assert admitted("+1 202 555 0143", most=1, kinds=["phone"], region="US") == [False]
    assert admitted("(202) 555-0143", most=1, ignore_punctuation=True, match_case=True) == [False]


def test_commands_at_the_same_time_share_one_limit():
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda _: admitted("ann", most=5)[0], range(24))) == 5


def test_the_file_holds_no_id_and_no_hash_that_another_file_has():
    admitted("ann@example.org")
    admitted("ann@example.org", partner="other")
    one, other = (path.read_bytes() for path in (home() / "scoring").iterdir())
    assert b"example" not in one and parse(one)["marks"] != parse(other)["marks"]


def test_stored_counts_still_hold_and_damage_never_resets_them():
    shutil.copytree(STORED, home(), dirs_exist_ok=True)
    (path,) = (home() / "scoring").iterdir()
    sound = path.read_bytes()
    assert admitted("ann", "bob") == [False, True]
    for content in damaged_cbor(sound, 100):
        path.write_bytes(content)
        try:
            assert admitted("ann") == [False]
        except InputError as error:
            assert "backup" in str(error) or "newer" in str(error)


def test_a_lost_key_does_not_start_the_count_again():
    admitted("ann")
    (home() / "keys/scoring.key").unlink()
    secret("scoring")
    with pytest.raises(InputError, match="keys/scoring"):
        admitted("ann")
