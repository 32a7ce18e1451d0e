"""The rules by which two organisations' spellings of one ID become the same text."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import phonenumbers
import polars as pl
from pydantic import Field, ValidationError

from hushfit.errors import InputError
from hushfit.io.text import folded, per_distinct, plain
from hushfit.system.wire import Message

IdKind = Literal["text", "phone", "email"]

# What a spreadsheet leaves of a long number. Many people's IDs end up the same.
_ROUNDED = r"(?i)^'?[+-]?[0-9]{1,3}(?:[.,][0-9]+ ?e\+?|[.,]? ?e\+)[0-9]+$"

# Beyond what is missing in any column: as an ID, each of these would join strangers.
_PLACEHOLDERS = [
    *("missing", "unknown", "none", "nil", "undefined", "blank", "(blank)", "empty", "tbd", "redacted"),
    *("not available", "not applicable", "not provided", "无", "未知", "不详", "空"),
]


class IdRules(Message):
    """How IDs are normalised before they are compared.

    `kinds` has one entry for each column of the ID, or none if all are text.
    """

    kinds: tuple[IdKind, ...] = ()
    region: Annotated[str, Field(pattern=r"^[A-Z]{2}$")] | None = None
    match_case: bool = False
    ignore_zeros: bool = False
    ignore_punctuation: bool = False

    @classmethod
    def of(cls, kinds: Sequence[str], region: str | None = None, **flags: Any) -> Self:
        """The rules that a user's options give."""
        try:
            return cls.model_validate({"kinds": kinds, "region": region and region.upper(), **flags})
        except ValidationError:
            raise InputError("--kind is text, phone or email, and --region two letters, such as US.") from None


def keys_of(columns: list[pl.Series], rules: IdRules) -> pl.Series:
    """One text for each row's ID, and null if any part is blank or unusable. A key depends on its row alone."""
    kinds: Sequence[IdKind] = rules.kinds or ["text"] * len(columns)
    if not columns or len(kinds) != len(columns):
        raise InputError("Name the ID's columns with --id. Give --kind once for each, in the same order, or never.")
    if "phone" in kinds and rules.region not in phonenumbers.SUPPORTED_REGIONS:
        raise InputError("Phone numbers need --region: the country of those that have no +, such as US, GB or CN.")
    parts = [_part(column.cast(pl.String), kind, rules) for column, kind in zip(columns, kinds, strict=True)]
    # With each part's length in front, ("ab", "c") can't pass for ("a", "bc").
    counted = [part.str.len_bytes().cast(pl.String) + ":" + part for part in parts]
    return sum(counted[1:], counted[0]).alias("key")


def _part(cells: pl.Series, kind: IdKind, rules: IdRules) -> pl.Series:
    read = {"text": _text, "phone": _phones, "email": _emails}[kind]
    return per_distinct(cells, lambda distinct: read(_cleaned(distinct), rules))


def _cleaned(cells: pl.Series) -> pl.Series:
    text = cells.str.replace_all(r"\p{Default_Ignorable_Code_Point}", "").str.normalize("NFKC")
    text = text.str.replace_all(r"\s+", " ").str.strip_chars().str.replace_all(r"[\p{Pd}−]", "-")
    text = text.str.replace(r'^="([^"]*)"$', "${1}")  # How exports keep a spreadsheet from reading an ID as a number.
    is_missing = plain(text).is_in(_PLACEHOLDERS).fill_null(True)
    unusable = is_missing | text.str.contains(_ROUNDED) | ~text.str.contains(r"[\p{L}\p{N}]")
    return text.set(unusable, None).str.replace(r"^([+-]?[0-9]+)[.,]0{1,2}$", "${1}")


def _text(text: pl.Series, rules: IdRules) -> pl.Series:
    text = text if rules.match_case else folded(text)
    if rules.ignore_punctuation:
        text = text.str.replace_all(r"[\s\p{P}]", "")
    return text.str.replace(r"^0+([0-9])", "${1}") if rules.ignore_zeros else text


def _emails(text: pl.Series, rules: IdRules) -> pl.Series:
    # What an address keeps of the list that it was copied from.
    bare = text.str.to_lowercase().str.strip_chars(" ,;").str.replace(r"^[^<>@]*<(.*)>$", "${1}").str.strip_chars()
    address = bare.str.replace(r"""^["'](.*)["']$""", "${1}").str.strip_prefix("mailto:")
    return address.str.extract(r"^([^@ ]+@[^@ ]+\.[^@ .]+)\.?$")


def _phones(text: pl.Series, rules: IdRules) -> pl.Series:
    def international(cell: str) -> str | None:
        try:
            number = phonenumbers.parse(cell, rules.region)
        except phonenumbers.NumberParseException:
            return None
        is_whole = phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE
        # Forms that demand a number are filled with 0000000000 or 9999999999.
        if not is_whole or len(set(str(number.national_number))) == 1:
            return None
        extension = f"x{number.extension}" if number.extension else ""
        return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164) + extension

    return pl.Series([cell and international(cell) for cell in text], dtype=pl.String)
