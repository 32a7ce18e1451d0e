"""The word lists of words.toml."""

import tomllib
from importlib.resources import files

_LISTS = tomllib.loads(files(__package__).joinpath("words.toml").read_text(encoding="utf-8"))


def words(language: str, name: str) -> tuple[str, ...]:
    return tuple(_LISTS[language][name].split())
