"""People's names where there is no sentence: in file names, paths, identifiers and the headings of records."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hushfit.redact.names.lexicon import (
    FAMILY_NAMES,
    GIVEN_NAMES,
    LETTER,
    NEVER_NAMES,
    WORDS_AND_NAMES,
    Lexicon,
    listed,
)
from hushfit.redact.names.things import is_thing
from hushfit.redact.spans import Span

_CHUNK = re.compile(r"[\w./\\~%+-]+(?: (?=[A-Z][a-z]{1,24}[/\\_])[\w./\\~%+-]+)*")
_JOINED = re.compile(rf"_|[a-z][A-Z]|[/\\]{LETTER}|{LETTER}[/\\]|\w[.+]{LETTER}")
_WORD = re.compile(f"{LETTER}+")
_DOCUMENT = re.compile(rf"(?i:\.(?:{'|'.join(sorted(listed('documents')))}))\b")
_HOME = re.compile(
    r"(?:/home/|[/\\]Users[/\\]{1,2}|\\Documents and Settings\\{1,2}|(?i::[/\\]{1,2}users[/\\]{1,2})(?![a-z]\d))"
    r"(?P<account>[^\W\d_][\w.'-]{0,40}(?: [A-Z][\w'-]{1,30}(?=[/\\]))?)(?<![.'-])"
)
_WEB = re.compile(r"(?:https?://|www\.)\S*$")
_PAGE = re.compile(r"\.(?:html?|php|aspx?|jsp?|css|png|jpg)$")
_SHARED_ACCOUNTS = listed("shared_accounts", "jargon")
_RECORD_NAME = re.compile(r"\b([A-Z][A-Z'-]{1,24}), ?([A-Z]{2,20})(?: [A-Z])?\b")
_UNPRONOUNCEABLE = re.compile(r"(?i)^[b-df-hj-np-tv-xz]{3,}$")
_LONGEST_ABBREVIATION = 3
_LEAST_FOR_RECORD = 0.8
_LEAST_FOR_FULL_NAME = 0.7
_LEAST_FOR_WORD = 0.9


class Question(NamedTuple):
    """The span is a name if the model gives each of the first `asked` words at least the chance `least`."""

    span: Span
    words: list[str]
    asked: int
    least: float


def home_folders(text: str, lexicon: Lexicon) -> Iterator[Span]:
    """The account in /home/jsmith or C:\\Users\\jsmith, unless it is a shared one."""
    for match in _HOME.finditer(text):
        account = match["account"].lower()
        if account in _SHARED_ACCOUNTS or _PAGE.search(account):
            continue
        # A site's pages are at /home/about too.
        on_site = _WEB.search(text, max(0, match.start() - 100), match.start())
        if not on_site and (
            account in WORDS_AND_NAMES or len(account) < 4 or not lexicon.knows(account) or match[0][1] != "h"
        ):
            yield Span(*match.span("account"), "PERSON")


def questions(text: str, coded: bytearray, lexicon: Lexicon) -> Iterator[Question]:
    yield from _record_names(text, lexicon)
    for chunk in _CHUNK.finditer(text):
        if _JOINED.search(chunk[0]):
            yield from (q for q in _joined_names(text, chunk, lexicon) if not any(coded[q.span.start : q.span.end]))


def without_extension(text: str, span: Span) -> Span:
    extension = _DOCUMENT.search(text, span.start + 1, span.end)
    return span._replace(end=extension.start()) if extension and extension.end() == span.end else span


def is_code(word: str, lexicon: Lexicon) -> bool:
    """Whether a word is ordinary words run together as programmers do it: getUser, NullPointerException."""
    parts = [word[start:end] for start, end in _parts(word, 0, len(word))]
    coded = len(parts) > 2 or (
        len(parts) == 2 and ((len(parts[0]) > 1 and word[0].islower()) or parts[1] in ("Error", "Exception"))
    )
    return coded and word.isalpha() and not any(lexicon.is_strange(p) or p.lower() in GIVEN_NAMES for p in parts)


def _record_names(text: str, lexicon: Lexicon) -> Iterator[Question]:
    """Names as records write them: SMITH, MARY J."""
    for match in _RECORD_NAME.finditer(text):
        family, given = match[1].title(), match[2].title()
        if not (
            {family.lower(), given.lower()} & NEVER_NAMES or is_thing(text, Span(*match.span(1), "PERSON"), lexicon)
        ):
            yield Question(Span(*match.span(), "PERSON"), [given, family, "called", "."], 2, _LEAST_FOR_RECORD)


def _joined_names(text: str, chunk: re.Match[str], lexicon: Lexicon) -> Iterator[Question]:
    """Each two neighbouring parts that could be a full name, in either order, and single parts of a document's name."""
    parts = list(_parts(text, *chunk.span()))
    document = _DOCUMENT.search(text, *chunk.span())
    if document:
        parts = [part for part in parts if part[0] != document.start() + 1]
    for index, (start, end) in enumerate(parts):
        word = text[start:end].title()
        strange = lexicon.is_strange(word)
        if strange and document and (lexicon.is_proper(word) or text[start].isupper()):
            yield Question(Span(start, end, "PERSON"), [word], 1, _LEAST_FOR_WORD)
        if index + 1 == len(parts) or text[end : parts[index + 1][0]] not in ("", " ", "_", "-", ".", "+", "%20", "__"):
            continue
        other = text[slice(*parts[index + 1])].title()
        if not document and text[start].islower() and max(len(word), len(other)) <= _LONGEST_ABBREVIATION:
            continue
        span = Span(start, parts[index + 1][1], "PERSON")
        if _UNPRONOUNCEABLE.search(word) or _UNPRONOUNCEABLE.search(other):
            continue
        for given, family in ((word, other), (other, word)):
            strange_parts = lexicon.is_strange(given), lexicon.is_strange(family)
            fits = (strange_parts[0] or given.lower() in GIVEN_NAMES) and (
                strange_parts[1] or family.lower() in FAMILY_NAMES
            )
            if fits and (any(strange_parts) or document):
                yield Question(span, [given, family], 2, _LEAST_FOR_FULL_NAME)


def _parts(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The runs of letters, cut where a capital starts a new word, though not in McKay."""
    for word in _WORD.finditer(text, start, end):
        first = word.start()
        for at in range(first + 1, word.end()):
            rises = text[at - 1].islower() or text[at + 1 : min(at + 2, word.end())].islower()
            if text[at].isupper() and rises and text[first:at] not in ("Mc", "Mac", "O"):
                yield first, at
                first = at
        yield first, word.end()
