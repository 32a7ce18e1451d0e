"""The word lists of words.toml."""

import tomllib
from importlib.resources import files

from hushfit.redact.alternatives import alternatives, in_any_case

_LISTS = tomllib.loads(files(__package__).joinpath("words.toml").read_text(encoding="utf-8"))


def words(name: str) -> list[str]:
    return [word.replace("_", " ") for word in _LISTS[name].split()]


def any_of(name: str) -> str:
    """A pattern for one word of a list, the longest first."""
    return alternatives(words(name))


def any_case_of(name: str) -> str:
    return in_any_case(words(name))
