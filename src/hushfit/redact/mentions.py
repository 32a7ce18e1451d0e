"""Finding later mentions of known values, whatever their case or spacing, in linear time."""

import re
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hushfit.redact.normalise import code_points

CAPACITY = 10_000
_LONGEST = 512
_HEAD = 4
_SLOTS = 1 << 18

_LETTERS = ((0x41, 0x5A), (0x61, 0x7A), (0xC0, 0xD6), (0xD8, 0xF6), (0xF8, 0x1FFF))
_SYLLABLES = ((0x3040, 0xD7A3), (0xF900, 0xFAFF))
_LETTER, _SYLLABLE = ("".join(f"{chr(a)}-{chr(b)}" for a, b in ranges) for ranges in (_LETTERS, _SYLLABLES))
# A value is known by its tokens, so neither case nor spacing matters. Each Han character is a token.
_TOKEN = re.compile(rf"[0-9]{{1,{_LONGEST + 1}}}|[{_LETTER}]{{1,{_LONGEST + 1}}}|[{_SYLLABLE}]")
_NOT_IN_TOKENS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_GAP = re.compile(rf"[^0-9{_LETTER}{_SYLLABLE}\r\n]{{0,3}}")
_WORD = re.compile(rf"[{_LETTER}]+(?:'[{_LETTER}]{{2,}})?|[{_SYLLABLE}]+")
_JOINED_BEFORE = re.compile(r"(?<=[A-Za-z0-9])|(?<=[0-9][.,:/-])|(?<=[$£€¥])")
_JOINED_AFTER = re.compile(r"[A-Za-z0-9]|[.,:/-][0-9]")
_NAMES = ("PERSON", "PLACE", "ORGANISATION")
_NOT_PARTS = {
    *("mr", "mrs", "ms", "miss", "mx", "dr", "prof", "sir", "madam", "jr", "sr", "st", "md", "rn", "phd", "ii", "iii"),
    *("van", "von", "der", "den", "de", "del", "della", "di", "da", "dos", "du", "la", "le", "bin", "ibn", "al", "el"),
    *("the", "of", "and", "an", "to", "do", "he", "so", "no", "my", "in", "on", "it"),
}

_KINDS = np.zeros(0x10000, np.uint8)
_HASHED = np.ones(0x10000, np.uint32)  # Letters beyond ASCII are all alike here, which saves folding their case.
_KINDS[ord("0") : ord("9") + 1] = 1
for _kind, _ranges in ((2, _LETTERS), (3, _SYLLABLES)):
    for _first, _last in _ranges:
        _KINDS[_first : _last + 1] = _kind
_HASHED[:128] = np.arange(128) | 32
_HASHED[_KINDS == 3] = np.flatnonzero(_KINDS == 3)


class Entry(NamedTuple):
    """One way to mention a value. If it is `exact`, nothing else counts; if it is a `word`, it needs its capital."""

    key: str
    label: str
    exact: str | None = None
    word: bool = False
    lower_case: bool = False


class Mention(NamedTuple):
    end: int
    label: str
    is_name: bool


UNDECIDED = Mention(-1, "", False)
"""More text could change the answer."""


class Values:
    """The entries of a memory, and the search for their mentions in normalised text."""

    def __init__(self, capacity: int = CAPACITY) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._lengths: dict[str, dict[int, int]] = {}  # For each head, how many keys have each length.
        self._heads: np.ndarray | None = None
        self._expected: list[str] = []

    def __len__(self) -> int:
        return len(self._entries)

    def expect(self, value: str, label: str) -> list[Entry]:
        """A value's entries. From now on `candidates` lets them through, though they aren't yet learned."""
        entries = entries_of(value, label)
        self._expected += [entry.key[:_HEAD] for entry in entries]
        return entries

    def learn(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if earlier := self._entries.pop(entry.key, None):
                entry = earlier._replace(lower_case=earlier.lower_case or entry.lower_case) if entry.word else entry
            else:
                self._count(entry.key, 1)
            self._entries[entry.key] = entry
            if len(self._entries) > self._capacity:
                self._count(self._entries.popitem(last=False)[0], -1)

    def _count(self, key: str, change: int) -> None:
        lengths = self._lengths.setdefault(key[:_HEAD], {})
        if count := lengths.pop(len(key), 0) + change:
            lengths[len(key)] = count
        elif not lengths:
            del self._lengths[key[:_HEAD]]

    def candidates(self, text: str, start: int, end: int) -> list[int]:
        """The places in a range at which a mention may start, judged by the next few letters and digits."""
        if self._expected:
            self._heads = np.zeros(_SLOTS, bool) if self._heads is None else self._heads
            self._heads[[_slot(head) for head in set(self._expected)]] = True
            self._expected.clear()
        if self._heads is None or start >= end:
            return []
        left = max(0, start - 1)
        codes = code_points(text[left : end + 4 * _HEAD])
        kinds = _KINDS.take(codes, mode="clip")
        (places,) = kinds.nonzero()
        opens = kinds == 3
        opens[0] = left == start
        opens[1:] |= kinds[1:] != kinds[:-1]
        (firsts,) = opens.take(places).nonzero()
        hashed = _HASHED.take(codes.take(places))
        likely = firsts > len(places) - _HEAD
        slots = hashed.take(firsts)
        for step in range(1, _HEAD):
            slots = (slots * 127 + hashed.take(firsts + step, mode="clip")) & (_SLOTS - 1)
            likely |= self._heads.take(slots)
        found = places.take(firsts[likely]) + left
        return list(found[found < end].tolist())

    def mention(self, text: str, start: int, last: bool) -> Mention | None:
        """The longest mention that begins at `start`. Unless the text is the `last`, more may follow it."""
        best = None
        key, position, count = "", start, 0
        longest = _HEAD if self._entries else 0
        while longest and (token := _TOKEN.match(text, position)):
            key += _folded(token[0])
            count += 1
            if len(key) >= _HEAD:
                longest = max(self._lengths.get(key[:_HEAD], (0,)))
            if len(key) > longest:
                break
            gap = _GAP.match(text, token.end())
            assert gap is not None
            position = gap.end()
            if position == len(text) and not last:
                return UNDECIDED
            entry = self._entries.get(key)
            if entry and (end := _end_of(entry, text, start, token.end(), count)):
                best = Mention(end, entry.label, entry.label in _NAMES)
        return best


def _slot(head: str) -> int:
    slot = 0
    for character in head:
        slot = (slot * 127 + _HASHED.item(ord(character))) % _SLOTS
    return slot


def _folded(token: str) -> str:
    return token.replace("İ", "I").lower()


def _end_of(entry: Entry, text: str, start: int, end: int, tokens: int) -> int | None:
    """Where a mention with an entry's letters and digits ends, if it is one."""
    written = text[start:end]
    if entry.exact is not None:
        is_joined = _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end)
        return end if written == entry.exact and not is_joined else None
    if entry.word:
        is_whole = tokens == 1 or _WORD.fullmatch(written)
        is_cased = written[0].isupper() or entry.lower_case
        return end if is_whole and is_cased and not text.startswith("'t", end) else None
    # A Chinese name has no spaces within it, so "王，明" is no mention.
    return None if entry.label in _NAMES and "," in written and not written.isascii() else end


def entries_of(value: str, label: str) -> list[Entry]:
    """What to look for once `value` is found. Short values are left out, since they would match by chance."""
    tokens = _TOKEN.findall(value) if len(value) <= 2 * _LONGEST else []
    key = _folded("".join(tokens))
    if not 2 <= len(key) <= _LONGEST:
        return []
    if label in _NAMES:
        return _entries_of_name(value, key, label)
    if len(key) < 4 or (label == "BIRTH_DATE" and len(key) < 6):
        return []
    if len(key) < 6 or (len(tokens) == 1 and key.isalpha()):
        return [Entry(key, label, exact=value[value.index(tokens[0]) : value.rindex(tokens[-1]) + len(tokens[-1])])]
    entries = [Entry(key, label)]
    # A number is often repeated without its country code or its first letters.
    for skipped in (1, 2) if label not in ("BIRTH_DATE", "ADDRESS", "IP_ADDRESS") else ():
        if len(rest := "".join(tokens[skipped:])) >= 7 and rest.isdigit():
            entries.append(Entry(rest, label))
    return entries


def _entries_of_name(value: str, key: str, label: str) -> list[Entry]:
    words = _WORD.findall(value)
    entries = [Entry(key, label)] if len(words) > 1 else []
    for word in words if label == "PERSON" or len(words) == 1 else ():
        part = _folded(word.replace("'", ""))
        if len(part) < 2 or part in _NOT_PARTS:
            continue
        if word[0] < chr(_SYLLABLES[0][0]):
            is_caseless = word.upper() == word.lower()
            entries.append(
                Entry(part, label, word=True, lower_case=is_caseless or (word.islower() and len(words) == 1))
            )
        else:
            entries.append(Entry(part, label))
            if label == "PERSON" and len(words) == 1 and len(part) == 3:
                entries.append(Entry(part[1:], label))
    return entries


def may_recur(value: str, label: str, rest: str) -> bool:
    """A quick test for short texts: if false, the value has no mention in `rest`."""
    if len(rest) < 2:
        return False
    squeezed = _squeezed(rest)
    if label in _NAMES:
        return any(entry.key in squeezed for entry in entries_of(value, label))
    # Every entry is the whole key, or an ending of more than six characters.
    key = _squeezed(value)
    return len(key) >= 4 and key[-6:] in squeezed


def _squeezed(text: str) -> str:
    """A text's tokens, folded and joined."""
    if text.isascii():
        return text.encode().translate(None, _NOT_IN_TOKENS).decode().lower()
    return _folded("".join(_TOKEN.findall(text)))
