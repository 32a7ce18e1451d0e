"""Proposing a masking policy from a table's header and values. It is a guess, for a person to review."""

import numpy as np
import polars as pl

from hushfit.io.cells import Shape
from hushfit.masking.date_columns import birth_choice, date_choice, possible_births, split_dates
from hushfit.masking.sampled import Choice, Sampled
from hushfit.masking.survey import searched, surveyed
from hushfit.masking.vouching import are_chinese_names, are_ordinary, has_too_many_values, vouched
from hushfit.parts import Parts
from hushfit.redact.masking import Policy, Rule
from hushfit.redact.masking.actions import readable_share
from hushfit.table_model.identifiers import Hint, hint_for, names_people

_NAME_WORD = r"\p{Lu}[\p{Ll}'’][\p{L}'’-]*"
_NAME = rf"^{_NAME_WORD}[.,]?(?: \p{{Lu}}\.?)?(?: {_NAME_WORD}\.?){{1,3}}$"
_ONE_CASE_NAME = r"^\p{Lu}[\p{Lu}'’-]+,?(?: [\p{Lu}'’.-]+){1,3}$|^\p{Ll}[\p{Ll}'’-]+,?(?: [\p{Ll}'’.-]+){1,2}$"
_TITLED_NAME = r"^(?i:dr|mr|mrs|ms|miss|prof)\.? \p{L}"
_COORDINATES = r"^(?i:point ?)?[(\[]?[+-]?[0-9]{1,3}\.[0-9]{3,}°? ?[NSEW]?[,; ] ?[+-]?[0-9]{1,3}\.[0-9]{3,}"
_STRUCTURED = r"""^(?:\{\s*["']|\[\s*["'{\[]|<[\p{L}?!].*>|MSH\|)"""
_POSTCODE = r"^[A-Z]{1,2}[0-9][A-Z0-9]? [0-9][A-Z]{2}$|^[0-9]{5}-[0-9]{4}$|^[A-Z][0-9][A-Z] [0-9][A-Z][0-9]$"
_SEQUENCE = r"^(?i:[acgtun-]{20,})$|^[ACDEFGHIKLMNPQRSTVWY]{40,}$"
_SENTENCE = r"(?:\S+\s+){3}\S|\p{Han}.{9}"
_RESIDENT_ID = r"^[1-9][0-9]{5}(?:19|20)[0-9]{2}[01][0-9][0-3][0-9]{4}[0-9xX]$"

_PHONE: Choice = "phone numbers", {"action": "partial", "first": 3, "last": 4}
_EMAIL: Choice = "email addresses", {"action": "pseudonym", "domain": "email"}
_PERSON_ID: Choice = "a person's ID", {"action": "pseudonym", "domain": "person"}
_ADDRESS: Choice = "addresses", {"action": "city", "quasi": True}
_POSTCODES: Choice = "postcodes", {"action": "truncate", "length": 3, "quasi": True}
_NAMES: Choice = "people's names", {"action": "drop"}


def propose(parts: Parts, unit: str | None, names: bool) -> tuple[Policy, dict[str, str]]:
    """The policy, and the reason for each rule. Neither holds a cell's value, but both depend exactly on the data."""
    columns = [Sampled(values, parts.header.separator) for values in surveyed(parts)]
    ids = [column.name for column in columns if _is_person_id(column)]
    unit = unit or min(ids, key=lambda name: hint_for(name) is not Hint.PERSON_KEY, default=None)
    for column in columns:
        column.unit = unit
    settled = split_dates(columns) | {name: _PERSON_ID for name in (*ids, unit) if name is not None}
    choices = {each.name: settled.get(each.name) or _by_kind(each) for each in columns}
    # A sample tells what kind of column it is, but none is kept until all of its values have been searched.
    unsettled = [column for column in columns if choices[column.name] is None]
    for column, search in zip(unsettled, searched(parts, [each.name for each in unsettled]), strict=True):
        choices[column.name] = vouched(column, search, names)
    chosen = {name: choice for name, choice in choices.items() if choice}
    rules = {name: Rule(**settings) for name, (_, settings) in chosen.items()}
    return Policy(format=1, unit=unit, columns=rules), {name: reason for name, (reason, _) in chosen.items()}


def _is_person_id(column: Sampled) -> bool:
    hint = column.hint
    by_name = hint is Hint.PERSON_KEY or (names_people(column.name) and (hint or column.mostly("[0-9]")))
    return bool(by_name) or column.mostly(_RESIDENT_ID)


def _by_kind(column: Sampled) -> Choice | None:
    if column.mostly(_STRUCTURED) and column.header.label is None:
        return "JSON, XML or HL7", {"action": "redact"}
    found = birth_choice(column) or _by_name(column) or date_choice(column) or _by_values(column)
    found = found or _key_or_text(column) or possible_births(column)
    return found and _working(column, found)


def _working(column: Sampled, choice: Choice) -> Choice:
    """The choice if its rule can read the sample, or else a stricter one."""
    reason, settings = choice
    if settings["action"] == "partial":
        for each in (settings, settings | {"first": 0}, settings | {"first": 0, "last": 2}):
            if readable_share(column.sample, Rule(**each)) >= 0.9:
                return reason, each
        return column.as_key(reason)
    if settings["action"] in ("date", "city", "band"):
        tries = [settings, settings | {"to": "year"}] if settings["action"] == "date" else [settings]
        works = (each for each in tries if readable_share(column.sample.head(200), Rule(**each)) >= 0.5)
        return next(((reason, each) for each in works), (f"{reason} that can't be made coarser", {"action": "drop"}))
    return choice


def _by_name(column: Sampled) -> Choice | None:
    topics, hint, kind = column.topics, column.hint, column.format.kind
    label, shape = column.header.label, column.header.shape
    # Flags and counts, such as has_phone, are short.
    is_long = column.mostly(r"^.{5}") and not column.mostly(r"^(?i:true|false)$", 0.4)
    if label == "SECRET" and column.mostly(r"^.{3}") and (kind != "number" or shape == "code" or column.is_varied):
        return "secrets", {"action": "drop"}
    if ("device" in topics or label in ("PLATE", "DRIVING_LICENCE")) and is_long and len(column.sample) > 2:
        return "a device or an account", {"action": "pseudonym", "domain": "device"}
    if label == "EMAIL" and is_long and (hint is Hint.CONTACT or column.mostly("@")):
        return _EMAIL
    if hint is Hint.CONTACT and is_long:
        is_card = label in ("CARD", "IBAN")
        return ("card numbers", {"action": "partial", "first": 0, "last": 4}) if is_card else _PHONE
    if label == "PHONE" and column.mostly(r"^\+?(?:[0-9][ ()./-]*){7,}$"):
        return _PHONE
    if shape == "postcode":
        return _POSTCODES
    is_address = (shape == "address" or "area" in topics) and kind == "category"
    if is_address and (is_long or hint is Hint.DETAIL or column.mostly(r"\p{Han}{3}|[0-9]")):
        return _ADDRESS
    if hint in (Hint.FULL_NAME, Hint.DETAIL) or (kind == "category" and _is_announced_as_names(column)):
        return _NAMES
    if kind == "number" and topics & {"age", "place"}:
        bands = {"width": 10, "top": 90} if "age" in topics else {"width": 0.5}
        reason = "ages" if "age" in topics else "coordinates"
        return reason, {"action": "band", **bands, "decimal": column.format.decimal, "quasi": True}
    return None


def _is_announced_as_names(column: Sampled) -> bool:
    if column.header.shape == "name" and len(column.sample) > 3:
        return True
    # A column named contact or user may hold a few kinds, such as "cellular", and not people.
    could_be_names = len(column.sample) >= 20 or column.mostly(r"^[\p{Lu}\p{Han}]") or column.header.shape == "name"
    is_announced = column.header.is_for_a_person or names_people(column.name)
    return is_announced and could_be_names and not are_ordinary(column.sample)


def _by_values(column: Sampled) -> Choice | None:
    if column.mostly(_COORDINATES, 0.2):
        return "coordinates", {"action": "drop"}
    if column.format.kind == "identifier":
        commonest = max((Shape.EMAIL, Shape.PHONE, Shape.ID_NUMBER), key=lambda shape: column.counts[shape])
        if commonest is Shape.ID_NUMBER:
            return column.as_key("long numbers or IDs")
        return _EMAIL if commonest is Shape.EMAIL else _PHONE
    if column.mostly(_SEQUENCE):
        return "sequences", {"action": "truncate", "length": 10}
    if column.mostly(_POSTCODE):
        return _POSTCODES
    if column.format.kind != "category" or column.topics & {"quasi", "text"}:
        return None
    if _look_like_names(column):
        return _NAMES
    if column.mostly(r"^[0-9]+\w? \p{Lu}.*,|[路街道巷弄村].{0,6}[0-9]+号"):
        from hushfit.redact.addresses import city_of  # Its patterns are slow to compile.

        few = column.sample.head(100)
        return _ADDRESS if 2 * sum(city_of(each) is not None for each in few) > len(few) else None
    return None


def _look_like_names(column: Sampled) -> bool:
    if column.mostly(_TITLED_NAME):
        return True
    if "category" in column.topics or are_ordinary(column.sample):
        return False
    if are_chinese_names(column.sample) and (len(column.sample) > 3 or column.is_varied):
        return True
    if column.mostly(_NAME, 0.7) and (len(column.sample) >= 20 or column.is_varied):
        return True
    return column.mostly(f"{_NAME}|{_ONE_CASE_NAME}", 0.7) and column.is_open


def _key_or_text(column: Sampled) -> Choice | None:
    if column.hint in (Hint.KEY, Hint.SERIAL) and column.is_varied:
        return column.as_key("a key")
    if "amount" not in column.topics:
        if _is_fixed_width(column.sample) and column.is_open:
            return column.as_key("long numbers or IDs")
        if column.header.shape in ("number", "long number", "card") and column.mostly(r"^(?:\D*[0-9]){5}[^.,]*$"):
            return column.as_key("the numbers of a document or an account")
    if column.format.kind != "category":
        return None
    if "text" in column.topics:
        # A bare name gives the names model no context, so it would miss some.
        are_bare = column.mostly(f"{_NAME}|{_ONE_CASE_NAME}") or are_chinese_names(column.sample)
        if len(column.sample) >= 10 and are_bare:
            return column.as_key("free text, mostly bare names")
    if "text" in column.topics or (column.mostly(_SENTENCE, 0.2) and column.is_open):
        return "free text", {"action": "redact"}
    return column.as_key("many different values") if has_too_many_values(column) else None


def _is_fixed_width(sample: pl.Series) -> bool:
    """Whether its numbers have one length, as phone and account numbers do and measurements don't."""
    widths = sample.str.extract(r"^([0-9]{7,})(?:\.0)?$").drop_nulls().str.len_bytes()
    return bool(np.bincount(widths.to_numpy(), minlength=1).max() > 0.7 * len(sample))
