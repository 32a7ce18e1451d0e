"""The count of how often each person has been scored."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import hushfit
from hushfit.errors import InputError
from hushfit.multiparty.psi import IdRules
from hushfit.system.home import home
from hushfit.system.keys import secret
from hushfit.system.wire import parse
from hushfit.vertical.scoring import repeats
from hushfit.vertical.scoring.repeats import ScoreCounts, admit

from support.damaged_messages import damaged_cbor

STORED = Path(__file__).parents[1] / "stored/score-counts-1"


def admitted(*ids, most=2, partner="partner", kinds=(), **rules):
    return admit(pl.DataFrame({"id": ids}), "id", IdRules.of(kinds, **rules), partner, most).tolist()


def entries_in(path):
    return ScoreCounts.model_validate(parse(path.read_bytes())).entries


def test_each_person_and_partner_has_its_own_count():
    assert admitted("ann", "bob") == admitted("cat", "ann") == [True, True]
    assert admitted("bob", "ANN", "dan") == [True, False, True]
    assert admitted("ann", partner="other") == [True]
    # A refusal isn't counted.
    assert admitted("ann", most=3) + admitted("ann", most=3) == [True, False]


def test_another_id_column_does_not_start_the_count_again():
    people = pl.DataFrame({"Member": ["017", "18"], "email": ["ann@example.org", "bob@example.org"]})
    assert admit(people[:1], "Member", IdRules(), "partner", 1).tolist() == [True]
    assert admit(people, "email", IdRules.of(["email"]), "partner", 1).tolist() == [False, True]
    assert admitted("17", "18", "19", most=1) == [False, False, True]


def test_a_count_lapses_a_year_after_the_first_score_so_regular_scoring_goes_on(monkeypatch):
    for day, expected in ((0, True), (182, True), (364, False), (365, True), (547, True), (729, False), (730, True)):
        monkeypatch.setattr(repeats, "_today", lambda day=day: 20_000 + day)
        assert admitted("ann") == [expected]


def test_erasing_a_person_removes_them_from_every_count():
    phones = pl.DataFrame({"phone": ["(202) 555-0143", "(202) 555-0199"], "age": [30, 40]})
    for partner in ("one", "other"):
        admitted(*phones["phone"], partner=partner, kinds=["phone"], region="US")
    hushfit.erase(phones, "phone", "(202) 555-0143")
    files = sorted((home() / "scoring").glob("*.cbor"))
    assert [entries_in(path).shape[1] for path in files] == [2, 2]
    assert admitted(*phones["phone"], partner="one", most=1) == [True, False]

    files[0].write_bytes(b"damaged")
    assert any(files[0].name in note for note in hushfit.erase(phones, "phone", "(202) 555-0199").notes)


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
    one, other = (home() / "scoring").iterdir()
    assert b"example" not in one.read_bytes() and entries_in(one)[0, 0] != entries_in(other)[0, 0]


def test_stored_counts_still_hold_and_damage_never_resets_them(monkeypatch):
    monkeypatch.setattr(repeats, "_today", lambda: 20_000)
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
