"""Where structure begins in a text. Finding that there is none is all that prose pays for the view."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from hushfit.redact.structure.columns import aligned_header
from hushfit.redact.structure.hl7 import SEGMENT
from hushfit.redact.structure.keys import label_if_key, label_of
from hushfit.redact.structure.markup import TAG, TIME
from hushfit.redact.structure.settings import Key, key_before
from hushfit.redact.structure.source import ENTITY, PERCENT, UNICODE_ESCAPE
from hushfit.redact.structure.tables import TIGHT, header_of

_SPACE = r"[ \t]{0,32}"
_EOL = r"(?:[\r\n]|\Z)"
# One leading character class lets the engine skip ahead quickly. An empty group names each kind.
_INLINE = re.compile(
    r"""[{\["'<&%\\:=：|/)\x1b](?:"""
    r"(?<=[^\s:=!<>0-9]:)(?![/\\:])(?P<colon>)|(?<=[^\s:=!<>][ 0-9]:)(?![/\\:0-9])(?P<spaced>)|(?<=：)(?P<wide>)"
    r"|(?<=[^=!<>]=)(?![=>])(?P<equals>)"
    rf"""|(?<=[{{\[])(?={_SPACE}(?:["']|{_EOL}|(?<=\[)[{{\[][{{\["'\s0-9]|(?<=\s)[{{\[]))(?P<json>)"""
    rf"""|(?<=["'])(?<![\w\\]["'])(?=[\w$@.-]{{1,40}}["']:{_SPACE}["'{{\[0-9tfn-])(?P<fragment>)"""
    rf"|(?<=<)(?={TAG[1:].replace('$', _EOL)})(?P<markup>)"
    rf"|(?<=&)(?={ENTITY[1:]})(?P<xml>)|(?<=%)(?={PERCENT[1:]})(?P<url>)|(?<=\\)(?=u[0-9a-fA-F]{{4}})(?P<python>)"
    r"|(?<=\))(?= ?(?:VALUES|[Vv]alues)[\s(])(?P<sql>)"
    r"|(?<=\x1b)(?=\[[0-9;]{0,20}m)(?P<colour>)"
    rf"|{SEGMENT}(?P<hl7>)"
    r"|(?:(?<=(?<![\w/])/home/)|(?<=(?<!\w)[/\\]Users[/\\])|(?<=\\\\Users\\\\))(?=\w)(?P<home>))"
)
# A trigger needs one of these characters.
_NEEDED = '{["<&%\\:=|/\r\n：'
_SIGN = re.compile(f"[{re.escape(_NEEDED)}]")
_SIGNS = bytes(chr(byte) in _NEEDED for byte in range(256))
_SQL = re.compile(r"\) ?(?:VALUES|[Vv]alues)")  # Its bracket is too common to be a sign.
_SQL_BYTES = re.compile(_SQL.pattern.encode())
LOOSE_ESCAPE = re.compile(f"{ENTITY}|{PERCENT}|{UNICODE_ESCAPE}")
# An ending that more text could turn into a trigger, or out of one.
_UNDECIDED = re.compile(
    rf"""(?:[{{\[]{_SPACE}[{{\[]?|["'][\w$@.-]{{0,40}}(?:["'](?::{_SPACE})?)?|[:=/\\]|= |[&%\\][\w#%]{{0,17}}"""
    r"|<[/?!]?[\w:.\[-]{0,64}(?:\s+[a-z-]{1,20}){0,3}(?:\s+[\w:.-]{0,64})?\s*/?"
    r"|\) ?[A-Za-z]{0,6}|\x1b\[?[0-9;]{0,20})\Z"
)
_LONGEST_UNDECIDED = 320
JSON_LINE = re.compile(
    r"""[ \t\ufeff]*(?:\[(?![0-9]+[:/-])\s*(?:[-0-9\[\]{]|true|false|null)|"(?:[^"\\]|\\.)*+"\s*$)"""
)
_HELD_LINE = re.compile(r"""[ \t\ufeff]*(?:["|]|\[\s*(?:[-0-9\[\]{tfn]|\Z)|\Z)""")
_LONE_ROW = re.compile(r"""[ \t\ufeff]*(?:\||".*[,;\t|])""")
_TIGHT = re.compile(TIGHT)
_LINE = re.compile(
    r"""[\r\n](?=[ \t\ufeff]*+(?P<held>["|]|\[\s*[-0-9\[\]{tfn])|(?P<row>[^\r\n,;\t|]{0,200}+[,;\t|][^\r\n]*+)[\r\n]"""
    r"|(?P<alone>[^\r\n]{2,48}+)[\r\n]"
    r"|(?P<wide>(?=COPY | *+\S++(?: \S++){0,3}+  )[^\r\n]++)[\r\n])"
)
_ASKING = re.compile(r"[?？请請Ppct](?:(?<=[?？请請])|(?<=[Pp])lease\b|(?<=c)onfirm\b|(?<=t)ell me\b)")
_ASKING_TO_END = re.compile(rf"{_ASKING.pattern}[^\r\n]*(?:\r\n?|\n)?")
_PUNCTUATION = re.compile(r"[.,;!?。，！？]")
_SENTENCES = re.compile(r"(?<=[.?!])\s+|(?<=[。？！])")
SPEAKER = re.compile(
    r"\s*(?:\[[^\]\r\n]{1,24}\] *)?[*_]*[^\W\d][\w .]{0,24}[:：][*_]*(?!\S[/\\])"
    rf"|{TIME}?<[\w.-]{{1,32}}> "
)


class Trigger(NamedTuple):
    start: int
    kind: str
    key: Key | None = None


def inline_triggers(text: str, start: int = 0, floor: int = 0, inherited: str | None = None) -> Iterator[Trigger]:
    """The places from `start` on at which a reader has work to do. No key begins before `floor`."""
    for match in _INLINE.finditer(text, start):
        kind = match.lastgroup or ""
        if kind not in ("colon", "spaced", "wide", "equals"):
            yield Trigger(match.start(), kind)
        elif key := key_before(text, match.start(), floor, inherited):
            yield Trigger(match.start(), "pair", key)


def line_triggers(text: str) -> Iterator[int]:
    """The starts of the lines that may open a table or a JSON value, or that are only a label."""
    for match in _LINE.finditer(f"\n{text}"):
        line = match["row"] or match["alone"] or match["wide"]
        if (
            match["held"]
            or (match["row"] and header_of(line))
            or lone_label(line)
            or ("  " in line and aligned_header(line))
            or line.startswith("COPY ")
        ):
            yield match.start()


def question_triggers(text: str) -> Iterator[int]:
    """The starts of the lines that ask for a detail."""
    floor = 0
    for rest in _ASKING_TO_END.finditer(text):
        start = max(floor, text.rfind("\n", floor, rest.start()) + 1, text.rfind("\r", floor, rest.start()) + 1)
        floor = rest.end()
        if question_in(text[start:floor]):
            yield start


def has_structure(text: str) -> bool:
    """If false, a reader would add the whole text as prose."""
    if not _SIGN.search(text) and not (")" in text and _SQL.search(text)):
        return False
    if (sign := _INLINE.search(text)) and next(inline_triggers(text, sign.start()), None):
        return True
    if "\n" not in text and "\r" not in text:
        return bool(JSON_LINE.match(text) or _LONE_ROW.match(text))
    return next(chain(line_triggers(text), question_triggers(text)), None) is not None


def with_structure(texts: Sequence[str]) -> set[int]:
    """The indices of the texts that `has_structure`. Most are ruled out in one pass over them all."""
    if len(texts) == 1:
        return {0} if has_structure(texts[0]) else set()
    joined = "\0".join(texts).replace("：", ":").encode("ascii", "replace")
    (ends,) = (np.frombuffer(joined + b"\0", np.uint8) == 0).nonzero()
    if len(ends) != len(texts):
        return {index for index, text in enumerate(texts) if has_structure(text)}
    (signs,) = np.frombuffer(joined.translate(_SIGNS), bool).nonzero()
    if rows := [word.start() for word in _SQL_BYTES.finditer(joined)]:
        signs = np.append(signs, rows)
    return {index for index in set(ends.searchsorted(signs).tolist()) if has_structure(texts[index])}


def lone_label(line: str) -> str | None:
    """The label of a line that is only a field's name, as above a form's box or a list."""
    line = line.strip()
    return label_if_key(line) if line.count(" ") < 3 and not _PUNCTUATION.search(line) else None


def question_in(line: str) -> str | None:
    """The label of what a line asks for at its end."""
    line = line[-400:]
    if not _ASKING.search(line):
        return None
    if speaker := SPEAKER.match(line):
        line = line[speaker.end() :]
    asking = [sentence for sentence in _SENTENCES.split(line.strip())[-3:] if _ASKING.search(sentence)]
    return next(filter(None, map(label_of, reversed(asking))), None)


def prose_until(line: str, start: int) -> tuple[int, bool]:
    """How much of an unfinished line is prose whatever follows, and whether the rest must wait for the line's end."""
    if start == 0 and (held := _HELD_LINE.match(line)):
        return 0, held.end() < len(line)
    if tight := _TIGHT.match(line):
        return start, tight.end() < len(line)
    undecided = _UNDECIDED.search(line, max(start, len(line) - _LONGEST_UNDECIDED))
    end = undecided.start() if undecided else len(line)
    trigger = next(inline_triggers(line, start), None)
    return (trigger.start, True) if trigger and trigger.start < end else (end, False)
