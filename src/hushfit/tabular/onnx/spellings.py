"""RE2 patterns for the spellings that `keys_of` gives one key.

ONNX can't rewrite text except through the machine's locale, so the patterns list the spellings instead. They may miss
a rare one, which `doubts` then finds. They must never match a cell that has another key: the encoder counts on no cell
matching two categories.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal

import polars as pl

from hushfit.io.keys import ETC, MISSING, PADDING, WHOLE_DIGITS
from hushfit.io.text import folded, trimmed

_LONGEST_PATTERN = 10_000  # Well within the memory that RE2 allows a pattern.
_SCIENTIFIC_DIGITS = 30  # After the point. `canonical_numbers` reads no more.
SPARE_ZEROS = 6
_PLAIN_FORMS = ("<wide>", "<narrow>")
# Whole Unicode classes, once for each group, would exhaust that memory. These join the letter before them: accents,
# Hangul's vowels and finals, and kana's voicing marks.
JOINING = r"\x{300}-\x{36f}\x{1161}-\x{11c2}\x{3099}\x{309a}\x{ff9e}\x{ff9f}"
NO_NUMBER = r"[!-+\-/:-~\x{c0}-\x{2af}\x{386}-\x{167f}\x{3400}-\x{d7ff}\x{ff0d}\x{ff0f}\x{ff1a}-\x{ff5e}]"


def missing_spellings() -> list[str]:
    return [_text(marker) for marker in (*MISSING, ETC)]


def category_spellings(name: str, key: str) -> str:
    """The spellings of a key. The category's own name is always among them, however rare its characters."""
    key = key.replace("ß", "ẞ")  # ß itself folds to ss, so this one was a capital.
    stop = f"{_text('.')}?"
    pattern = (_number(key) or _text(key)) + ("" if key.endswith(".") else stop)
    own = trimmed(pl.Series([name]))
    if _text(own.item()) == _text(key):
        return pattern
    return f"{pattern}|{_text(own.item())}{'' if folded(own).item().endswith('.') else stop}"


def group_spellings(group: str, prefix: int) -> str:
    """The codes of a group, with whatever follows them."""
    start = group.removesuffix(ETC)
    mark = forms_of(".,") + ETC
    digit = forms_of("0123456789")
    space = forms_of(" ")
    marks = f"{one_of(mark)}*"
    pieces = [
        _run_of_s(len(run[0]), marks, is_cut=run.end() == prefix) if run[0][0] == "s" else _text(run[0])
        for run in re.finditer("s+|.", start, re.DOTALL)
    ]
    begun = marks + marks.join(pieces)
    end = f"(?:{one_of(space)}(?s:.*))?"
    if not re.fullmatch("[0-9.]+", start):
        # An accent that follows would make the last letter another.
        return begun + (f"(?:[^{JOINING}](?s:.*))?" if len(start) == prefix else marks + end)
    digits = f"{one_of(digit + mark)}*"
    number = _numbered_codes(start, prefix, one_of(mark), digits) + end
    if len(start) < prefix or "." in start:
        return number
    # The digits may also begin a code that is no number, such as 01234-5678.
    return f"{number}|{begun}{digits}{NO_NUMBER}(?s:.*)"


def _run_of_s(length: int, marks: str, is_cut: bool) -> str:
    """A pattern for a run of the letter s. ß counts as two, and the prefix may end in the middle of it."""
    one = _character("s")
    if length == 1:
        return f"(?:{one}|ß)" if is_cut else one
    rest = marks + _run_of_s(length - 2, marks, is_cut) if length > 2 else ""
    shifted = f"|{one}{marks}ß" if length == 3 or (length == 2 and is_cut) else ""
    return f"(?:(?:{one}{marks}{one}|ß){rest}{shifted})"


def _numbered_codes(start: str, prefix: int, mark: str, digits: str) -> str:
    whole, _, fraction = start.partition(".")
    bare = whole.lstrip("0")
    zero = _text("0")
    padded = len(whole) == min(prefix, WHOLE_DIGITS) and bare != whole
    written = f"{zero}{{0,{len(whole) - len(bare)}}}{_text(bare)}" if padded else _text(whole)
    if not bare and padded:  # With no digit at all, it must at least begin with a mark.
        written = f"(?:{zero}{{1,{len(whole)}}})"
    zeros = prefix - len(whole) - len(fraction)
    kept = "".join(f"{_text(each)}{mark}*" for each in fraction)
    after = f"{mark}+{kept}(?:(?:{zero}{mark}*){{0,{zeros}}}|(?:{zero}{mark}*){{{zeros}}}{digits})"
    options = [f"{written}(?:{after}){'' if fraction else '?'}"]
    if padded and not bare:
        options.append(after)
    if len(whole) == prefix:
        options.append(_text(whole) + digits)
    return f"(?:{'|'.join(options)})"


def forms_of(characters: str) -> str:
    return "".join(_forms().get(character, character) for character in characters)


def whole_cell_patterns(spellings: Iterable[str]) -> Iterator[str]:
    """A few patterns that between them match any of these spellings, with padding around it."""
    batches: list[list[str]] = []
    room = 0
    for spelling in spellings:
        if len(spelling) >= room:
            batches.append([])
            room = _LONGEST_PATTERN
        batches[-1].append(spelling)
        room -= len(spelling) + 1
    for batch in batches:
        yield f"{one_of(PADDING)}*(?:{'|'.join(batch)}){one_of(PADDING)}*"


def _number(key: str) -> str | None:
    zero = _text("0")
    mark = f"(?:{_text('.')}|{_text(',')})"
    if re.fullmatch(r"[+-]?[1-9][0-9]{0,2}\.000", key):  # Perhaps thousands, and so a key of its own.
        return f"{_text(key[:-4])}{mark}{zero}{{3}}"
    if not (parts := re.fullmatch(r"(-?)([0-9]+)(?:\.([0-9]+))?", key)):
        return None
    minus, whole, fraction = parts.groups()
    sign = _text("-") if minus else f"(?:{_text('+')}|{_text('-')})?" if key == "0" else f"{_text('+')}?"
    digits = _text(whole)
    if fraction:
        plain = f"{zero}*{digits}{mark}{_text(fraction)}{zero}*"
    elif whole == "0" or len(whole) > 3:
        plain = f"{zero}*{digits}(?:{mark}{zero}+)?"
    else:
        plain = f"{zero}+{digits}(?:{mark}{zero}+)?|{digits}(?:{mark}(?:{zero}{{1,2}}|{zero}{{4,}}))?"
    return f"{sign}(?:{'|'.join([plain, *_scientific(key)])})"


def _scientific(key: str) -> list[str]:
    """The spellings of a number's size in the form 1.5e+03, if it has any."""
    mantissa, _, power = f"{Decimal(key):e}".lstrip("-").partition("e")
    first, _, rest = mantissa.partition(".")
    rest = rest.rstrip("0")
    exponent = int(power)
    if first == "0" or len(rest) > _SCIENTIFIC_DIGITS or abs(exponent) > 99:
        return []
    zero = _text("0")
    mark = one_of(forms_of(".,"))
    # RE2 writes out counted repeats, so a mantissa with more spare zeros than these is left to `doubts`.
    zeros = min(SPARE_ZEROS, _SCIENTIFIC_DIGITS - len(rest))
    fraction = f"{mark}{_text(rest)}{zero}{{0,{zeros}}}" if rest else f"(?:{mark}{zero}{{1,{zeros}}})?"
    sign = one_of(forms_of("+" if exponent > 0 else "-" if exponent else "+-"))
    padding = f"{zero}?" if abs(exponent) < 10 else ""
    return [f"{_text(first)}{fraction}{_text('e')}{sign}{padding}{_text(str(abs(exponent)))}"]


def _text(text: str) -> str:
    return "".join(
        f"(?:{_character('s') * 2}|ß)" if piece in ("ss", "ß") else _character(piece)
        for piece in re.findall("ss|.", text, re.DOTALL)
    )


@functools.cache
def _character(character: str) -> str:
    forms = _forms().get(character, character)
    if " " in forms:
        return f"{one_of(forms)}+"
    apart = sorted({text for form in forms if len(text := unicodedata.normalize("NFD", form)) > 1})
    if not apart:
        return one_of(forms)
    return f"(?:{'|'.join([one_of(forms), *(''.join(map(_escaped, text)) for text in apart)])})"


def is_plain(character: str) -> bool:
    """Whether a character is listed among the forms of the one that it folds to. Listing all would exhaust RE2."""
    form = unicodedata.decomposition(character)
    return character <= "\uffff" and (character.isspace() or not form.startswith("<") or form.startswith(_PLAIN_FORMS))


@functools.cache
def _forms() -> dict[str, str]:
    """For a character, all those that differ from it only in case or width."""
    characters = [character for character in map(chr, (*range(0xD800), *range(0xE000, 0x10000))) if is_plain(character)]
    groups: dict[str, str] = {}
    # Between bars, a space isn't trimmed.
    for character, text in zip(characters, folded("|" + pl.Series(characters) + "|"), strict=True):
        if len(text) == 3:
            groups[text] = groups.get(text, "") + character
    return {character: group for group in groups.values() if len(group) > 1 for character in group}


def one_of(characters: str) -> str:
    return f"[{''.join(map(_escaped, characters))}]"


def _escaped(character: str) -> str:
    return character if character.isalnum() else f"\\x{{{ord(character):x}}}"
