from pathlib import Path

import pytest

import hushfit
from hushfit.system.paths import expanded

SOURCE = Path(hushfit.__file__).parent


def test_a_tilde_is_the_home_only_where_it_names_one():
    assert expanded("~/runs") == Path.home() / "runs"
    assert expanded("~draft.toml") == Path("~draft.toml")


def test_a_run_whose_name_starts_with_a_tilde_is_looked_for_like_any_other():
    with pytest.raises(hushfit.InputError, match="~draft"):
        hushfit.load("~draft")


def test_every_path_is_expanded_in_one_place():
    assert [path.name for path in SOURCE.rglob("*.py") if "expanduser" in path.read_text("utf-8")] == ["paths.py"]
