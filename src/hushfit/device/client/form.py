"""The form for a record, and checking what was typed into it. No error quotes a value."""

import contextlib
import datetime
import math
import numbers
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from hushfit.device.client.wording import fault
from hushfit.device.encoding import category_of, mask_text
from hushfit.device.fields import Field
from hushfit.device.task import Task
from hushfit.errors import InputError

LONGEST_TEXT = 2000
# Placeholders lengthen a text, and a task's own could do so until reading it again outlasts a round's wait.
# For all of a record's texts together, since a device must read them, and its whole storage, in a fixed time.
_LONGEST_MASKED = 2 * LONGEST_TEXT
# Fewer than a phone number has, which could otherwise be kept as a number's decimals.
_DIGITS = 9
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
# For each decimal mark, a whole part whose thousands the other mark or a space sets apart.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{others}]\d{{3}})+(?:[{mark}]\d*)?", re.ASCII)
    for mark, others in ((".", ", '"), (",", ". '"))
}
_DATE = re.compile(r"(\d{4})[-/.年](\d\d?)[-/.月](\d\d?)日?", re.ASCII)

Value = float | str | None


class RecordError(InputError):
    """A record can't be kept. `fields` has each faulty column's `code`, and its message under `en` and `zh`."""

    def __init__(self, fields: dict[str, dict[str, str]]) -> None:
        super().__init__(" ".join(f"{name!r}: {each['en']}" for name, each in fields.items()))
        self.fields = fields


class _Fault(Exception):
    """Carries a fault's code, and never the value."""


def form(task: Task) -> list[dict[str, Any]]:
    """What a screen needs to draw each of the task's fields."""
    return [
        {
            "name": field.name,
            "label": field.label,
            "kind": field.kind,
            "categories": list(field.categories) if field.kind == "category" else None,
            "category_labels": field.categories,
            "min": field.bounds[0] if field.bounds else None,
            "max": field.bounds[1] if field.bounds else None,
            "whole": field.whole,
            "outcome": field.outcome,
            "max_length": LONGEST_TEXT if field.kind == "text" else None,
        }
        for field in task.fields
    ]


def checked(task: Task, typed: Mapping[str, Any]) -> tuple[dict[str, Value], dict[str, list[str]]]:
    """The declared columns as they may be stored, and the kinds of detail that were masked in each text."""
    if not isinstance(typed, Mapping):
        raise InputError("A record is a dictionary of values, by their columns' names.")
    values: dict[str, Value] = {}
    faults = {}
    for field in task.fields:
        try:
            values[field.name] = _value(task, field, typed.get(field.name))
        except _Fault as found:
            faults[field.name] = fault(found.args[0], field, LONGEST_TEXT)
    if faults:
        raise RecordError(faults)
    masked, room = {}, _LONGEST_MASKED
    for field in task.fields:
        if field.kind == "text" and isinstance(text := values[field.name], str):
            values[field.name], spans = mask_text(text, field.name, task.plain)
            if (room := room - len(str(values[field.name]))) < 0:
                raise RecordError({field.name: fault("swollen", field, LONGEST_TEXT)})
            if spans:
                masked[field.name] = [span.label for span in spans]
    return values, masked


def _value(task: Task, field: Field, typed: Any) -> Value:
    if isinstance(typed, str):
        if len(typed) > LONGEST_TEXT:
            raise _Fault("long" if field.kind == "text" else field.kind)
        typed = typed.encode(errors="replace").decode().strip() or None  # Half an emoji can't be stored.
    if typed is None or (isinstance(typed, float) and math.isnan(typed)):
        return None
    if field.kind == "number":
        return _number(field, typed)
    if field.kind == "date":
        return _date(field, typed)
    if field.kind == "category":
        return _category(task, field, typed)
    if not isinstance(typed, str):
        raise _Fault("text")
    return typed


def _number(field: Field, typed: Any) -> float:
    if isinstance(typed, str):
        typed = _typed_number(field, _plain(typed))
    if not isinstance(typed, numbers.Real):
        raise _Fault("number")
    assert field.bounds
    if not field.bounds[0] <= typed <= field.bounds[1]:
        raise _Fault("range")
    if (number := float(typed)).is_integer():
        return number
    if field.whole:
        raise _Fault("whole")
    return float(f"{number:.{_DIGITS}g}")


def _typed_number(field: Field, text: str) -> float:
    """A number with a decimal point or comma, since a phone's number pad has only its own country's."""
    readings = []
    for mark, grouped in _GROUPED.items():
        digits = re.sub(rf"[^\d{mark}+-]", "", text) if grouped.fullmatch(text) else text
        if _NUMBER.fullmatch(digits := digits.replace(mark, ".")):
            readings.append(float(digits))
    if not readings:
        raise _Fault("number")
    if len(set(readings)) == 1:
        return readings[0]
    # "1,250" or "1.250". Choosing the reading that is in range would turn a slip such as 45,000 into 45.
    fraction, thousands = sorted(readings, key=abs)
    assert field.bounds
    has_thousands = max(abs(float(bound)) for bound in field.bounds) >= 1000
    if "," in text and field.whole:
        return thousands
    if has_thousands and ("," in text or field.whole):
        raise _Fault("separator")
    return fraction


def _date(field: Field, typed: Any) -> str:
    day = None
    if isinstance(typed, datetime.date):
        day = typed.isoformat()[:10]
    elif isinstance(typed, str) and (parts := _DATE.fullmatch(_plain(typed))):
        with contextlib.suppress(ValueError):
            day = datetime.date(*map(int, parts.groups())).isoformat()
    if day is None:
        raise _Fault("date")
    if field.bounds and not field.bounds[0] <= day <= field.bounds[1]:
        raise _Fault("range")
    return day


def _category(task: Task, field: Field, typed: Any) -> str:
    name = None
    if isinstance(typed, str | bool) or (isinstance(typed, int | float | np.number) and -1e18 < typed < 1e18):
        name = category_of(str(typed), task.plain.column(field.name))
    if name is None:
        raise _Fault("category")
    return name


def _plain(text: str) -> str:
    """Text with a Chinese keyboard's full-width digits and full stop, and a typeset minus, as ASCII."""
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("。", ".")
