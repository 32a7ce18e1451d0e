"""The assessment's wording, which is kept in one TOML file for each language."""

import functools
import re
import tomllib
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from hushfit.errors import InputError
from hushfit.system.terminal import plain

LANGUAGES = ("en", "zh")


class Words:
    """The assessment's phrases in one language. Call it with a key such as "state.met" and the facts to fill in.

    With `federated` or `on_devices`, a phrase that would be false of a real federation or real devices is replaced.
    """

    def __init__(self, language: str, federated: bool = False, on_devices: bool = False) -> None:
        if language not in LANGUAGES:
            raise InputError(f"There is no assessment in {language!r}. Choose from: {', '.join(LANGUAGES)}.")
        self.language = language
        self._instead = (
            wording_of(language)["instead" if federated else "on_devices"] if federated or on_devices else {}
        )

    def __call__(self, key: str, /, **facts: Any) -> str:
        group, name = key.split(".")
        return plain(self._instead.get(key, wording_of(self.language)[group][name]).format(**facts))

    def listing(self, names: Iterable[str]) -> str:
        return self("page.comma").join(names) or self("page.none")

    def quoted(self, names: Iterable[str]) -> str:
        return self.listing(self("page.quoted", name=name) for name in names)

    def conditions(self, tests: Iterable[str]) -> str:
        return self("page.and").join(self("page.quoted", name=test) for test in tests)

    def stored(self, text: str) -> str:
        """Translates a phrase that a run stores in English. An unknown one is kept, so that no caveat is lost."""
        for name, phrase in wording_of("en")["stored"].items():
            if found := re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>\\S+)", re.escape(phrase)), text):
                return self(f"stored.{name}", **found.groupdict())
        return plain(text)


@functools.cache
def wording_of(language: str) -> dict[str, dict[str, str]]:
    wording: dict[str, dict[str, str]] = {}
    for folder in (files(__package__), files(__package__) / "federation", files(__package__) / "devices"):
        for group, phrases in tomllib.loads((folder / f"{language}.toml").read_text(encoding="utf-8")).items():
            wording.setdefault(group, {}).update(phrases)
    return wording
