"""Whether the words around a stretch of English say that it is a person or a thing."""

import re

from hushfit.redact.names.lexicon import TITLES, listed


def _any(words: frozenset[str]) -> str:
    return "|".join(sorted(words))


_REACH = 48
_TITLED = re.compile(rf"(?i:\b(?:{_any(TITLES - {'miss', 'ms'})})[.\s]{{1,8}})$")
_INTRODUCED = re.compile(r"(?i:\b(?:name is|name's|name:|named|call me|dear|hi|hello|hey),?)\s{1,8}$")
_BEFORE = re.compile(
    rf"(?i:\b(?:(?:{_any(listed('before_people') | TITLES)})[,:.]?|i am|i['’]m|this is|name is"
    rf"|(?:{_any(listed('before_to_people'))})(?: \w+){{0,2}} (?:to|with|from|by))) {{1,2}}$"
)
_AFTER = re.compile(
    rf"(?i:,? (?:(?:just|also|then|has|had|never) )?(?:{_any(listed('after_people'))})\b"
    r"|['’]s (?:wife|husband|son|daughter|m[ou]m|mother|dad|father|birthday|phone|address|desk)\b| and (?:I|his|her)\b)"
)
_BEFORE_THING = re.compile(
    rf"(?i:\b(?:{_any(listed('before_things'))}|\d+|(?:{_any(listed('before_of_things'))}) (?:of|with|for|from))) $"
)


def is_introduced(text: str, start: int) -> bool:
    """Whether a title or a greeting comes just before."""
    since = max(0, start - 20)
    return bool(_TITLED.search(text, since, start) or _INTRODUCED.search(text, since, start))


def acts_as_person(text: str, end: int) -> bool:
    return bool(_AFTER.match(text, end))


def expects_person(text: str, start: int, end: int) -> bool:
    return acts_as_person(text, end) or bool(_BEFORE.search(text, max(0, start - _REACH), start))


def expects_thing(text: str, start: int) -> bool:
    return bool(_BEFORE_THING.search(text, max(0, start - _REACH), start))
