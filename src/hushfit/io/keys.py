"""What categories are compared by, for one value at a time and without Polars.

`cells.category_keys` and `table_model.prefixes.keys_of` give the same keys for a whole column, in Polars' own
expressions, which a phone can't run. A property test holds the two forms equal.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal

# White space, and the invisible marks that exports leave around a value: NUL, BOM, zero widths, directions.
PADDING = " \t\n\r\v\f\0\x1a\x85\xa0\u1680\u2028\u2029\u202f\u205f\u2060\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x2010))
)
# `none` and `unknown` are answers that people give, so they stay.
MISSING = [
    *("", "?", ".", "..", "...", "--", "—", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "<na>", "\\n"),
    *("#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"),
]
LONGEST_PREFIX = 20
# Ends a group's name. It folds to points, which don't count, so the name is itself a code of its group.
ETC = "…"
# ICD-9 has three digits before the point, and a spreadsheet turns 038.9 into 38.9.
WHOLE_DIGITS = 3
BOOLEAN_WORDS = {"0": "false", "1": "true"}
_OTHER_SPELLING = BOOLEAN_WORDS | {word: digit for digit, word in BOOLEAN_WORDS.items()}


def with_both_spellings(places: Mapping[str, int]) -> dict[str, int]:
    """The place of each key, which a boolean's other spelling shares unless it has one of its own."""
    return {other: places[key] for key, other in _OTHER_SPELLING.items() if key in places} | dict(places)


def with_other_spellings(keys: Sequence[str]) -> list[str]:
    """These keys, and the other spelling of each that is a boolean."""
    return [*keys, *(_OTHER_SPELLING[key] for key in keys if key in _OTHER_SPELLING)]


def key_of(value: str, prefix: int | None = None) -> str | None:
    """What a value is compared by: its group if there's a prefix, else its category. None for a missing value."""
    text = re.sub("([0-9])([⁰¹²³⁴-⁹])", r"\1^\2", value)
    text = re.sub(r"[^\S\x1c-\x1f]+", " ", unicodedata.normalize("NFKC", text).upper()).strip(PADDING).lower()
    if text in MISSING:
        return None
    return _shortest(re.sub(r"([^. ])\.\Z", r"\1", text)) if prefix is None else _group(text, prefix) + ETC


def _shortest(text: str) -> str:
    if re.fullmatch("[+-]?[1-9][0-9]{0,2}[.,]000", text):  # 1,000 may be a thousand.
        return text.replace(",", ".")
    if re.fullmatch("[+-]?[0-9](?:[.,][0-9]{1,30})?e[+-][0-9]{1,2}", text):
        text = format(Decimal(text.replace(",", ".")), "f")
    if not (number := re.fullmatch("([+-]?)([0-9]+)(?:[.,]([0-9]+))?", text)):
        return text
    sign, whole, fraction = number.groups("")
    size = f"{whole.lstrip('0') or 0}.{fraction}".rstrip("0").removesuffix(".")
    return "-" + size if sign == "-" and size != "0" else size


def _group(text: str, prefix: int) -> str:
    code = text.partition(" ")[0].replace(",", ".").replace("ς", "σ")
    if not re.fullmatch("[0-9.]*", code):
        return code.replace(".", "")[:prefix]
    whole, _, fraction = code.partition(".")
    whole = whole.zfill(min(prefix, WHOLE_DIGITS))[:prefix]
    return f"{whole}.{fraction.replace('.', '')[: prefix - len(whole)].rstrip('0')}".rstrip(".")
